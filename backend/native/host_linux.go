package native

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/forked"
)

// checkKernel asks for mount_setattr (5.12) and for RLIMIT_NPROC to count by user namespace (5.14).
func checkKernel() error {
	if runtime.GOARCH != "amd64" && runtime.GOARCH != "arm64" {
		return fmt.Errorf("%w: the native back end runs on amd64 and arm64, not %s: use backend/remote", cellar.ErrUnsupported, runtime.GOARCH)
	}
	var name unix.Utsname
	if err := unix.Uname(&name); err != nil {
		return err
	}
	release := unix.ByteSliceToString(name.Release[:])
	var major, minor int
	if _, err := fmt.Sscanf(release, "%d.%d", &major, &minor); err != nil || major < 5 || major == 5 && minor < 14 {
		return fmt.Errorf("%w: the native back end needs Linux 5.14 or later, and this is %s: upgrade it, or use backend/remote", cellar.ErrUnsupported, release)
	}
	return nil
}

// refusals are how a system says that it allows no namespaces, or nothing in them.
var refusals = []string{"operation not permitted", "permission denied", "unshare: no space left on device", "unshare: invalid argument"}

// explainStep blames namespaces for a failed start only if they can be its cause.
func explainStep(failure string) error {
	lower := strings.ToLower(failure)
	refused := slices.ContainsFunc(refusals, func(ending string) bool { return strings.HasSuffix(lower, ending) })
	// A launcher is born in its namespaces, so there ENOSPC and EINVAL are about them too.
	launching := !strings.HasPrefix(failure, "step ") && (strings.HasSuffix(lower, "no space left on device") || strings.HasSuffix(lower, "invalid argument"))
	if refused || launching {
		return explainNamespaces(failure)
	}
	if err := forked.ExplainShortage(failure); err != nil {
		return err
	}
	return fmt.Errorf("cannot make a sandbox: a step of its start-up failed (%s)", failure)
}

// explainNamespaces adds the likeliest fix to a failure to make or use namespaces.
func explainNamespaces(failure string) error {
	setting := func(name string) string {
		value, _ := os.ReadFile("/proc/sys/" + strings.ReplaceAll(name, ".", "/"))
		return strings.TrimSpace(string(value))
	}
	exists := func(path string) bool {
		_, err := os.Stat(path)
		return err == nil
	}
	fix := "check that this system lets a process make user namespaces and mount in them"
	switch {
	case setting("user.max_user_namespaces") == "0":
		fix = "user namespaces are off: run `sudo sysctl user.max_user_namespaces=15000`"
	case setting("kernel.unprivileged_userns_clone") == "0" && os.Geteuid() != 0:
		fix = "user namespaces are for root only: run `sudo sysctl kernel.unprivileged_userns_clone=1`"
	case exists("/.dockerenv") || exists("/run/.containerenv"):
		fix = "a container's default seccomp and AppArmor profiles and its masked /proc refuse this: start the container with the flags in deploy/docker/run"
	case setting("kernel.apparmor_restrict_unprivileged_userns") == "1" && os.Geteuid() != 0:
		fix = "AppArmor restricts user namespaces: run `sudo cellar doctor --fix` (docs/docker.md has the profile for a program that embeds Cellar)"
	}
	return fmt.Errorf("cannot make a sandbox (%s): %s", failure, fix)
}
