package vm

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/cellar/cellar/internal/guest/client"
	"github.com/cellar/cellar/internal/spares"
)

const startTimeout = 5 * time.Minute

// sandbox is a copy of a saved machine.
type sandbox struct {
	*client.Instance
	machine *machine
}

func (b *backend) start(ctx context.Context, e *environment, s shape) (*sandbox, error) {
	return b.startPlan(ctx, b.planFor(e, s))
}

// startPlan returns a sandbox whose guest has not been configured.
func (b *backend) startPlan(ctx context.Context, p plan) (*sandbox, error) {
	folder, err := b.savedMachine(ctx, p)
	if err != nil {
		return nil, err
	}
	m, err := b.launch(p, folder, false)
	if err != nil {
		return nil, err
	}
	limited, cancel := context.WithTimeoutCause(ctx, startTimeout, fmt.Errorf("the machine did not start within %v: check this one's load", startTimeout))
	defer cancel()
	spare := context.AfterFunc(limited, m.kill)
	instance, err := m.resume(limited, folder, p.limits)
	if spare() && err == nil {
		b.log.LeftOut(instance.LeftOut())
		return &sandbox{instance, m}, nil
	}
	return nil, cmp.Or(ctx.Err(), context.Cause(limited),
		fmt.Errorf("cannot start from the saved machine (%v): %s; remove %s to have another made", err, m.lastWords(), folder)) //nolint:errorlint // no sandbox was lost
}

func (m *machine) resume(ctx context.Context, folder string, limits limits) (*client.Instance, error) {
	greeting, err := os.ReadFile(filepath.Join(folder, greetingName))
	if err != nil {
		return nil, err
	}
	state, err := os.Open(filepath.Join(folder, stateName))
	if err != nil {
		return nil, err
	}
	if err := errors.Join(m.monitor.restore(state), state.Close()); err != nil {
		return nil, err
	}
	if err := m.wake(ctx, object{"limits": limits}); err != nil {
		return nil, err
	}
	return client.Connect(ctx, struct {
		io.Reader
		io.WriteCloser
	}{io.MultiReader(bytes.NewReader(greeting), m.guest), m.guest})
}

func (b *backend) newSpare(ctx context.Context, wanted shape) (*sandbox, error) {
	s, err := b.start(ctx, b.environments[wanted.Environment], wanted)
	if err != nil || wanted.Fresh {
		return s, err
	}
	return spares.Rehearsed(ctx, s, startTimeout)
}

// Close does not wait for QEMU to go. Closing the back end does.
func (s *sandbox) Close(context.Context) error {
	s.Detach()
	s.machine.kill()
	return nil
}
