//go:build !linux

package vm

import (
	"context"
	"errors"
	"os/exec"
	"strconv"

	"github.com/cellar/cellar/internal/guest/boot"
)

type confinement struct{}

func findConfinement(context.Context, string) confinement { return confinement{} }

func (confinement) describe() string { return "no confinement on this system" }

// start runs a command that is killed when this process ends, and returns a channel for the outcome of its Wait.
// With no parent-death signal here, a shell waits for the end of a pipe that only this process holds.
func (confinement) start(command *exec.Cmd, _ []access) (<-chan error, error) {
	command.Env, command.Dir = []string{}, "/"
	boot.DetachFromTerminal(command)
	if err := command.Start(); err != nil {
		return nil, err
	}
	watcher := exec.Command("/bin/sh", "-c", `read -r _; kill -9 "$0"`, strconv.Itoa(command.Process.Pid))
	boot.DetachFromTerminal(watcher)
	_, err := watcher.StdinPipe() // which its Wait closes
	if err == nil {
		err = watcher.Start()
	}
	if err != nil {
		return nil, errors.Join(err, command.Process.Kill(), command.Wait())
	}
	ended := make(chan error, 1)
	go func() {
		err := command.Wait()
		_, _ = watcher.Process.Kill(), watcher.Wait()
		ended <- err
	}()
	return ended, nil
}
