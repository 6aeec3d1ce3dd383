package main

import (
	"io"
	"strings"
)

// withFlags rewrites a library's message for the command's user: where it names
// a Go setting, the flag takes its place. A new setting with a flag gets a line here.
var withFlags = strings.NewReplacer(settingFlags...).Replace

var settingFlags = []string{
	"use backend/", "use --backend ",
	"Environment.Python", "--python",
	"Environment.Packages", "--with",
	"Environment.Image", "--image",
	"Environment.Dockerfile", "--dockerfile",
	"Limits.Memory", "--memory",
	"Limits.Disk", "--disk",
	"Limits.CPUs", "--cpus",
	"Network.PackageIndex", "--allow-pip",
	"Network.NPM", "--allow-npm",
	"Config.StateDir", "--state-dir",
	"Config.StateQuota", "--state-quota",
	"Config.Retention", "--retention",
	"Job.Files", "--file",
	"cloudrun.Config.AllowEgress", "--allow-egress",
	"cloudrun.Config.Launcher", "--sandbox-bin",
	"cloudrun.Config.Stateless", "--sandbox-stateless",
	"databricks.Config.Function", "--databricks-function",
	"databricks.Config.Host", "--databricks-host",
	"databricks.Config.Warehouse", "--databricks-warehouse",
	"kubernetes.Config.Bucket", "--kube-bucket",
	"kubernetes.Config.Kubeconfig", "--kubeconfig",
	"kubernetes.Config.Namespace", "--kube-namespace",
	"kubernetes.Config.Reserve", "--kube-reserve",
	"kubernetes.Config.StartTimeout", "--kube-start-timeout",
	"vertex.Config.BaseURL", "--vertex-base-url",
	"vertex.Config.Engine", "--vertex-engine",
	"vertex.Config.Location", "--vertex-location",
	"vertex.Config.Project", "--vertex-project",
	"vertex.Config.Sandbox", "--vertex-sandbox",
	"vm.Config.Accelerator", "--vm-accel",
	"vm.Config.Kernel", "--vm-kernel",
}

// flagWriter applies withFlags to each write, which must hold whole messages.
type flagWriter struct{ io.Writer }

func (w flagWriter) Write(message []byte) (int, error) {
	_, err := io.WriteString(w.Writer, withFlags(string(message)))
	return len(message), err
}
