//go:build unix && !linux

package pyenv

import "syscall"

// Here the installer of a killed build runs to its end, in a stage that nothing uses.
func dieWithParent(*syscall.SysProcAttr) {}
