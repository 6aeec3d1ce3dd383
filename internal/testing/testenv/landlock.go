package testenv

import (
	"os/exec"
	"runtime"
	"testing"
)

// landlockProbe shares no code with the product, so that a fault there is a failure and never a skip.
const landlockProbe = `
import ctypes, pathlib, sys
if ctypes.CDLL(None).syscall(444, None, 0, 1) < 2:
    sys.exit("Landlock is missing, or older than Linux 5.19's")
yama = pathlib.Path("/proc/sys/kernel/yama/ptrace_scope")
if yama.exists() and int(yama.read_text()) > 1:
    sys.exit("Yama forbids ptrace")
`

// NeedLandlock ends a test on a machine that cannot run the landlock back end.
func NeedLandlock(t testing.TB) {
	t.Helper()
	if runtime.GOOS != "linux" || runtime.GOARCH != "amd64" && runtime.GOARCH != "arm64" {
		Unavailable(t, "the landlock back end does not run on %s/%s", runtime.GOOS, runtime.GOARCH)
	}
	if output, err := exec.Command(Python(t), "-I", "-S", "-c", landlockProbe).CombinedOutput(); err != nil {
		Unavailable(t, "this machine cannot run the landlock back end: %v: %s", err, output)
	}
}
