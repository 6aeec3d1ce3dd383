package testenv

import (
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"testing"
)

// namespaceProbe asks the machine for what the native back end needs. It shares
// no code with the product, so that a fault there is a failure and never a skip.
const namespaceProbe = `
import ctypes, os, re, sys
if tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) < (5, 14):
    sys.exit("Linux is older than 5.14")
libc = ctypes.CDLL(None, use_errno=True)
def call(name, *args):
    if getattr(libc, name)(*args):
        sys.exit(f"{name}: {os.strerror(ctypes.get_errno())}")
maps = {"setgroups": "deny", "uid_map": f"0 {os.geteuid()} 1", "gid_map": f"0 {os.getegid()} 1"}
call("unshare", 0x10000000 | 0x20000 | 0x20000000 | 0x40000000)  # user, mount, PID and network
for name, text in maps.items():
    with open("/proc/self/" + name, "w") as file:
        file.write(text)
if os.fork():
    sys.exit(os.wait()[1] != 0)
call("mount", b"tmpfs", b"/tmp", b"tmpfs", ctypes.c_ulong(0), None)
call("mount", b"proc", b"/tmp", b"proc", ctypes.c_ulong(2 | 4 | 8), None)  # nosuid, nodev, noexec
`

// ProbeNamespaces returns why python cannot make namespaces and mount in them, or "".
// prepare may set who runs it.
func ProbeNamespaces(python string, prepare ...func(*exec.Cmd)) string {
	if runtime.GOOS != "linux" || runtime.GOARCH != "amd64" && runtime.GOARCH != "arm64" {
		return "this is " + runtime.GOOS + "/" + runtime.GOARCH
	}
	probe := exec.Command(python, "-I", "-S", "-c", namespaceProbe)
	for _, change := range prepare {
		change(probe)
	}
	if output, err := probe.CombinedOutput(); err != nil {
		return err.Error() + ": " + string(output)
	}
	return ""
}

// NeedNamespaces ends a test on a machine that cannot run the native back end.
// After it, any failure to make that back end is the product's.
func NeedNamespaces(t testing.TB) {
	t.Helper()
	if why := ProbeNamespaces(Python(t)); why != "" {
		Unavailable(t, "this machine cannot run the native back end: %s", why)
	}
}

// GuestFeatures are those of every back end that has a stream to the guest.
const GuestFeatures = "state kernels languages watching streaming interrupt shell stdin background files env functions signals kernel_options "

// WantFeatures fails unless each of the words in wanted is declared. The conformance
// suite runs only the cases of declared features, so it would pass without one.
func WantFeatures[F ~string](t testing.TB, declared []F, wanted string) {
	t.Helper()
	for _, name := range strings.Fields(wanted) {
		if !slices.Contains(declared, F(name)) {
			t.Errorf("the back end no longer declares %s", name)
		}
	}
}
