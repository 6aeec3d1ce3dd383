//go:build !unix

package guest

import "os/exec"

func detachFromTerminal(*exec.Cmd) {}
