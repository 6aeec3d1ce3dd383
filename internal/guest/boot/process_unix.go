//go:build unix

package boot

import (
	"os/exec"
	"syscall"
)

// DetachFromTerminal keeps Ctrl-C, and the terminal itself, away from the guest.
func DetachFromTerminal(command *exec.Cmd) { command.SysProcAttr = &syscall.SysProcAttr{Setsid: true} }
