//go:build unix

package guest

import (
	"os/exec"
	"syscall"
)

// detachFromTerminal keeps Ctrl-C, and the terminal itself, away from the guest.
func detachFromTerminal(command *exec.Cmd) { command.SysProcAttr = &syscall.SysProcAttr{Setsid: true} }
