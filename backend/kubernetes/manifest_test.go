package kubernetes

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/spares"
	"github.com/cellar/cellar/internal/testing/testenv"
)

const privileges = `
import os
status = dict(line.split(":\t") for line in open("/proc/self/status").read().splitlines() if ":\t" in line)
(os.getuid() > 0, int(status["CapBnd"], 16), status["NoNewPrivs"], status["Seccomp"], bool(os.statvfs("/").f_flag & os.ST_RDONLY))`

func TestThePodIsRestrictedAndHasNoToken(t *testing.T) {
	t.Parallel()
	n := newNamespace(t)
	n.apply(`{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: other}, handler: runc}`)
	manager := n.replica(func(c *Config) { c.RuntimeClass = "other" })
	sandbox := open(t, manager, "", cellar.Spec{Limits: cellar.Limits{Memory: 512 << 20, Disk: 126 << 20, CPUs: 0.5}})
	wantValue(t, sandbox, privileges, "(True, 0, '1', '2', True)")
	const hasToken = "import os\nos.path.exists('/var/run/secrets/kubernetes.io/serviceaccount/token')"
	wantValue(t, sandbox, hasToken, "False")
	wantValue(t, sandbox, "os.access('/root/termination-log', os.W_OK)", "False")
	wantValue(t, sandbox, "os.path.samefile('/mnt/data', '/workspace')", "True")

	pod, err := n.admin.getPod(t.Context(), n.podOf(sandbox))
	must(t, err)
	limits := pod.Spec.Containers[0].Resources.Limits
	if *pod.Spec.RuntimeClassName != "other" || limits.Memory().String() != "1Gi" || limits.Cpu().String() != "500m" || pod.Labels[labelID] != sandbox.ID() {
		t.Errorf("the pod has the class %s, the limits %v and the labels %v", *pod.Spec.RuntimeClassName, limits, pod.Labels)
	}

	// The controls: the namespace refuses a looser pod, and a pod that asks for a token has one.
	maker := &backend{config: Config{Reserve: 0.005}, environments: map[string]cellar.Environment{"": {Image: testenv.BareImage}}}
	size := spares.Shape{Memory: 256 << 20, Disk: 16 << 20, CPUs: 1}
	control := maker.manifest("control", size)
	control.Spec.Containers[0].SecurityContext = &corev1.SecurityContext{}
	wantError(t, n.admin.pods.create(t.Context(), control), nil, "violates PodSecurity")

	control = maker.manifest("control", size)
	control.Spec.AutomountServiceAccountToken = nil
	control.Spec.Containers[0].Command = []string{"test", "-e", "/var/run/secrets/kubernetes.io/serviceaccount/token"}
	must(t, n.admin.pods.create(t.Context(), control))
	n.awaitEnd("control")
	if phase := n.kubectl("get", "pod", "control", "-o", "jsonpath={.status.phase}"); phase != "Succeeded" {
		t.Errorf("the control found no token: its pod %s", phase)
	}
}
