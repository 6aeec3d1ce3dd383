package cloudrun

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/guest/boot"
	"github.com/cellar/cellar/internal/hosted/checks"
)

// Checks implements [checks.Checker].
func (b *backend) Checks() ([]checks.Step, func()) {
	var guest *sandbox
	steps := []checks.Step{
		{Name: "run Python", Try: func(ctx context.Context) error { return b.try(ctx, "pass") }},
		{Name: "write to /tmp", Try: func(ctx context.Context) error {
			return b.try(ctx, "import tempfile; tempfile.TemporaryDirectory(dir='/tmp').cleanup()", "--write")
		}},
		{Name: "talk to a named sandbox", Try: func(ctx context.Context) (err error) {
			guest, err = b.start(ctx, b.environments[""], cellar.Spec{})
			return err
		}},
		{Name: "delete a running sandbox", Try: func(ctx context.Context) error { return guest.tryDelete(ctx) }},
	}
	return steps, func() {
		if guest != nil {
			b.log.Removal(guest.close())
		}
	}
}

// try runs code that ends by itself.
func (b *backend) try(ctx context.Context, code string, flags ...string) error {
	arguments := append(append([]string{"do"}, flags...), "--", b.environments[""].Python, "-I", "-c", code)
	var log launcherLog
	command := exec.CommandContext(ctx, b.launcher, arguments...)
	command.Stderr, command.WaitDelay = &log, time.Second
	boot.DetachFromTerminal(command)
	if err := command.Run(); err != nil && !errors.Is(err, exec.ErrWaitDelay) {
		return fmt.Errorf("`sandbox %s` failed: %s; deploy the service with --sandbox-launcher and --execution-environment gen2",
			strings.Join(arguments[:1+len(flags)], " "), log.lastLine())
	}
	return nil
}

// tryDelete passes once the code has ended, however long the deletion then takes to return.
func (s *sandbox) tryDelete(ctx context.Context) error {
	deleted := make(chan error, 1)
	go func() { deleted <- s.delete() }()
	for limit := time.After(time.Minute); ; {
		select {
		case <-s.Ended():
			return nil
		case err := <-deleted:
			if err != nil {
				return err
			}
		case <-limit:
			return errors.New("a minute after `sandbox delete --force`, the sandbox was still connected, so code that ignores a timeout cannot be stopped")
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
