package vm

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/cellar/cellar/internal/linux/landlock"
	"github.com/cellar/cellar/internal/linux/seccomp"
)

// With no user mapped, QEMU has no capability in these.
const namespaces = unix.CLONE_NEWUSER | unix.CLONE_NEWPID | unix.CLONE_NEWNET | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS

// confinement is what holds code that has broken out of its machine into QEMU. It is settled once, and then a step that fails aborts.
type confinement struct {
	namespaces bool
	landlock   int // its version, or 0
}

func findConfinement(ctx context.Context, program string) confinement {
	trial := exec.CommandContext(ctx, program, "--version")
	trial.SysProcAttr = &syscall.SysProcAttr{Cloneflags: namespaces}
	version, _ := landlock.ABI()
	return confinement{trial.Run() == nil, version}
}

func (c confinement) describe() string {
	parts := []string{"its seccomp sandbox", "no sockets", "no namespaces, which this machine refuses", "the user's files, as there is no Landlock"}
	if c.namespaces {
		parts[2] = "its own namespaces"
	}
	if c.landlock > 0 {
		parts[3] = "only its machine's files"
	}
	return strings.Join(parts, ", ")
}

// start runs a command that is killed when this process ends, and returns a channel for the outcome of its Wait.
//
// Both Landlock and the parent-death signal go by thread. So one thread confines itself, starts the
// command, waits for it and ends. The caller's binary is never run again.
func (c confinement) start(command *exec.Cmd, files []access) (<-chan error, error) {
	command.Env, command.Dir = []string{}, "/"
	command.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
	if c.namespaces {
		command.SysProcAttr.Cloneflags = namespaces
	}
	started, ended := make(chan error), make(chan error, 1)
	onOwnThread(func() {
		err := c.confineThread(command.Path, files)
		if err == nil {
			err = command.Start()
		}
		if started <- err; err == nil {
			ended <- command.Wait()
		}
	})
	return ended, <-started
}

// onOwnThread calls run on a thread that ends with it. The main thread would not.
func onOwnThread(run func()) {
	locked := make(chan struct{})
	go func() {
		if runtime.LockOSThread(); unix.Gettid() != os.Getpid() {
			close(locked)
			run()
			return
		}
		onOwnThread(run)
		runtime.UnlockOSThread()
		close(locked)
	}()
	<-locked
}

func (c confinement) confineThread(program string, files []access) error {
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return fmt.Errorf("cannot confine QEMU: %w", err)
	}
	if c.landlock > 0 {
		ruleset, err := landlock.Policy{ABI: c.landlock, Rules: rules(program, files)}.Ruleset()
		if err != nil {
			return err
		}
		defer func() { _ = ruleset.Close() }()
		if _, _, errno := unix.Syscall(unix.SYS_LANDLOCK_RESTRICT_SELF, ruleset.Fd(), 0, 0); errno != 0 {
			return fmt.Errorf("cannot confine QEMU with Landlock: %w", errno)
		}
	}
	filter := seccomp.Unconnected()
	loaded := unix.SockFprog{Len: uint16(len(filter) / unix.SizeofSockFilter), Filter: (*unix.SockFilter)(unsafe.Pointer(&filter[0]))}
	if _, _, errno := unix.Syscall(unix.SYS_PRCTL, unix.PR_SET_SECCOMP, unix.SECCOMP_MODE_FILTER, uintptr(unsafe.Pointer(&loaded))); errno != 0 {
		return fmt.Errorf("cannot confine QEMU with seccomp: %w", errno)
	}
	return nil
}

// rules let QEMU load its libraries and firmware, and open its machine's files.
func rules(program string, files []access) (all []landlock.Rule) {
	prefix := filepath.Dir(filepath.Dir(program))
	for _, path := range []string{
		program, prefix + "/lib", prefix + "/share/qemu", "/usr", "/lib", "/lib64", "/nix/store",
		"/etc/ld.so.cache", "/sys/devices/system/cpu", "/dev/urandom",
	} {
		if _, err := os.Stat(path); err == nil {
			all = append(all, landlock.Rule{Path: path, Access: landlock.Read})
		}
	}
	for _, file := range append(files, access{os.DevNull, true}) {
		all = append(all, landlock.Rule{Path: file.path, Access: map[bool]landlock.Access{false: landlock.Read, true: landlock.Use}[file.write]})
	}
	return all
}
