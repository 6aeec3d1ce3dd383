//go:build !unix

package boot

import "os/exec"

func DetachFromTerminal(*exec.Cmd) {}
