//go:build unix

package codemode

import (
	"os/exec"
	"syscall"
)

// keepFromTerminal keeps Ctrl-C, which is meant for a cell, from ending the server.
func keepFromTerminal(command *exec.Cmd) { command.SysProcAttr = &syscall.SysProcAttr{Setsid: true} }
