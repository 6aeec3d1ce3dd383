package landlock

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/forked"
	"github.com/cellar/cellar/internal/linux/landlock"
)

const (
	// oldestABI came with Linux 5.19, as did a wait for the broker that signals leave alone.
	oldestABI = 2
	// abiVariable lowers the version that is used, so that tests can stand for older kernels.
	abiVariable = "CELLAR_TEST_LANDLOCK_ABI"
)

// checkHost returns the version of Landlock to use, or why sandboxes cannot be confined here.
func checkHost() (int, error) {
	refuse := func(format string, arguments ...any) (int, error) {
		return 0, fmt.Errorf("%w: the landlock back end "+format, append([]any{cellar.ErrUnsupported}, arguments...)...)
	}
	if runtime.GOARCH != "amd64" && runtime.GOARCH != "arm64" {
		return refuse("runs on amd64 and arm64, not %s: use backend/remote", runtime.GOARCH)
	}
	abi, err := landlock.ABI()
	if lower, malformed := strconv.Atoi(os.Getenv(abiVariable)); malformed == nil {
		abi = min(abi, lower)
	}
	scope, _ := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope")
	switch level := strings.TrimSpace(string(scope)); {
	case errors.Is(err, unix.EOPNOTSUPP):
		return refuse("needs Landlock, which is turned off: add landlock to the kernel's lsm= boot option")
	case err != nil:
		return refuse("needs Landlock, which this kernel lacks or a seccomp profile hides (%v): use Linux 5.19 or later without gVisor, and a current container engine", err)
	case abi < oldestABI:
		return refuse("needs Landlock's ABI %d, and this kernel has %d, under which no file can move to another folder: use Linux 5.19 or later", oldestABI, abi)
	case level == "2" || level == "3":
		return refuse("reads its own children's memory, which kernel.yama.ptrace_scope=%s forbids: set it to 1", level)
	case unix.PtraceCont(0, 0) != unix.ESRCH:
		return refuse("traces its own children, and a seccomp profile forbids that: allow ptrace, as the default profiles of Docker and containerd do")
	}
	return abi, nil
}

// findUsers gives sandboxes ids of their own if root has kept what it takes to hand those out, and to clean up after them.
func findUsers() (*forked.Users, error) {
	const needed = 1<<unix.CAP_SETUID | 1<<unix.CAP_SETGID | 1<<unix.CAP_KILL | 1<<unix.CAP_CHOWN | 1<<unix.CAP_DAC_OVERRIDE | 1<<unix.CAP_FOWNER
	var sets [2]unix.CapUserData
	if err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0]); err != nil {
		return nil, fmt.Errorf("cannot read this process's capabilities: %w", err)
	}
	if sets[0].Effective&needed != needed {
		return new(forked.Users), nil
	}
	return forked.FindUsers()
}

// explainStep words a failed step of a launcher.
func explainStep(failure string) error {
	if err := forked.ExplainShortage(failure); err != nil {
		return err
	}
	if strings.HasPrefix(failure, "step try_broker") && strings.HasSuffix(failure, "busy") {
		return fmt.Errorf("%w: the landlock back end needs a seccomp listener, and another program already has one on this process: run Cellar outside that program", cellar.ErrUnsupported)
	}
	return fmt.Errorf("cannot make a sandbox: a step of its start-up failed (%s)", failure)
}
