//go:build !unix

package guest

import "os/exec"

func DetachFromTerminal(*exec.Cmd) {}
