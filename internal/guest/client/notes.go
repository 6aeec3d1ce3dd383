package client

import (
	"os"
	"runtime"
	"strings"
)

// SnapshotNote returns the note for [cellar.FeatureSnapshots]. The obstacle, if any, is why memory cannot be captured.
func SnapshotNote(obstacle string) string {
	if obstacle == "" {
		return "with each kernel's memory, threads and open files"
	}
	return "only the files and the variables that pickle, since " + obstacle
}

// ArchitectureObstacle says why memory cannot be captured on an architecture, or returns "".
func ArchitectureObstacle(architecture string) string {
	if architecture == "amd64" || architecture == "x86_64" {
		return ""
	}
	return "memory is captured only on amd64"
}

// HostObstacle says why memory cannot be captured on this Linux, or returns "".
func HostObstacle() string {
	setting, _ := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope") // without Yama there is none
	if scope := strings.TrimSpace(string(setting)); scope == "2" || scope == "3" {
		return "kernel.yama.ptrace_scope is " + scope + ", and capturing memory needs 0 or 1"
	}
	return ArchitectureObstacle(runtime.GOARCH)
}
