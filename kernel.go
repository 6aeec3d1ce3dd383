package cellar

import (
	"context"
	"errors"
	"strings"
	"time"
)

// DefaultKernel names the kernel that [Sandbox.Run] uses.
const DefaultKernel = "default"

const (
	maxKernels     = 32
	controlTimeout = time.Minute // for a call that runs no user code
)

// Kernel is a Python interpreter whose variables last between cells. The kernels
// of one sandbox share its files and limits, and run side by side.
type Kernel struct {
	sandbox *Sandbox
	name    string
}

// Kernel returns the kernel with this name, which starts with its first cell.
// A name is up to 64 letters, digits, dots, dashes and underscores; "" stands
// for [DefaultKernel]. A sandbox has at most 32 kernels.
func (s *Sandbox) Kernel(name string) *Kernel {
	if name == "" {
		name = DefaultKernel
	}
	return &Kernel{s, name}
}

// Run runs a cell in the default kernel. See [Kernel.Run].
func (s *Sandbox) Run(ctx context.Context, code string, options ...Option) (*Result, error) {
	return s.Kernel(DefaultKernel).Run(ctx, code, options...)
}

// Checkpoint saves the default kernel's variables. See [Kernel.Checkpoint].
func (s *Sandbox) Checkpoint(ctx context.Context) error {
	return s.Kernel(DefaultKernel).Checkpoint(ctx)
}

// Run runs a cell, after the cells that were given to this kernel before it.
// If ctx ends while the cell waits, Run returns the context's error; if it ends
// while the cell runs, the cell is interrupted and its result is returned.
func (k *Kernel) Run(ctx context.Context, code string, options ...Option) (*Result, error) {
	return k.sandbox.execute(ctx, Execution{Code: code, Kernel: k.name}, options)
}

// Interrupt stops the running cell, if there is one, as its timeout would.
func (k *Kernel) Interrupt(ctx context.Context) error {
	if err := k.validate(); err != nil {
		return err
	}
	s := k.sandbox
	return s.use(ctx, controlTimeout, func(ctx context.Context, instance Instance) error {
		if s.cancelCell(k.name) || s.manager.finder == nil {
			return nil
		}
		return instance.Control(ctx, k.name, KernelInterrupt) // another process may have started one
	})
}

// Checkpoint makes the present variables the ones that a crash goes back to.
// A kernel does that by itself after a few idle milliseconds, so this matters
// only between cells that follow each other at once. Where there is no
// recovery, it does nothing.
func (k *Kernel) Checkpoint(ctx context.Context) error {
	if k.sandbox.request.Spec.NoRecovery || !k.sandbox.manager.capabilities.Has(FeatureRecovery) {
		return k.sandbox.check()
	}
	return k.control(ctx, KernelCheckpoint)
}

// Restart stops any running cell and drops the kernel's variables. Files stay.
func (k *Kernel) Restart(ctx context.Context) error {
	k.sandbox.cancelCell(k.name)
	return k.control(ctx, KernelRestart)
}

// Close stops any running cell and ends the kernel.
func (k *Kernel) Close(ctx context.Context) error {
	k.sandbox.cancelCell(k.name)
	return k.control(ctx, KernelClose)
}

// control acts on the kernel in its turn.
func (k *Kernel) control(ctx context.Context, action KernelAction) error {
	s := k.sandbox
	if _, err := s.enter(); err != nil {
		return err
	}
	defer s.leave()
	turn, err := k.awaitTurn(ctx)
	if err != nil {
		return err
	}
	defer func() { <-turn }()
	err = s.use(ctx, controlTimeout, func(ctx context.Context, instance Instance) error {
		return instance.Control(ctx, k.name, action)
	})
	if err == nil && action == KernelClose {
		s.mu.Lock()
		delete(s.kernels, k.name)
		s.mu.Unlock()
	}
	return err
}

func (k *Kernel) validate() error {
	const allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"
	if k.name == DefaultKernel {
		return nil
	}
	if len(k.name) > 64 || strings.Trim(k.name, allowed) != "" || strings.Trim(k.name, ".") == "" {
		return errorf(ErrInvalid, "kernel name %.70q is malformed: use up to 64 letters, digits, dots, dashes and underscores", k.name)
	}
	return k.sandbox.manager.capabilities.require(FeatureKernels)
}

// awaitTurn queues for the kernel. The caller ends its turn by receiving from the channel.
func (k *Kernel) awaitTurn(ctx context.Context) (<-chan struct{}, error) {
	if err := errors.Join(ctx.Err(), k.validate()); err != nil {
		return nil, err
	}
	s := k.sandbox
	for {
		s.mu.Lock()
		turn := s.kernels[k.name]
		if turn == nil && len(s.kernels) < maxKernels {
			turn = make(chan struct{}, 1)
			s.kernels[k.name] = turn
		}
		s.mu.Unlock()
		if turn == nil {
			return nil, errorf(ErrFull, "the sandbox already has %d kernels: close one, or reuse it", maxKernels)
		}
		select {
		case turn <- struct{}{}:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		s.mu.Lock()
		current := s.kernels[k.name] == turn
		s.mu.Unlock()
		if current {
			return turn, nil
		}
		<-turn // the kernel was closed while this call waited: queue for its successor
	}
}
