//go:build !unix

package codemode

import "os/exec"

func keepFromTerminal(*exec.Cmd) {}
