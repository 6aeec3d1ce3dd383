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

// Kernel is an interpreter whose variables last between cells. The kernels
// of one sandbox share its files and limits, and run side by side.
type Kernel struct {
	sandbox *Sandbox
	name    string
}

// Kernel returns the kernel with this name, which starts with its first cell.
// A name is up to 64 letters, digits, dots, dashes and underscores; "" stands
// for [DefaultKernel]. It runs Python unless a language and a colon come first,
// as in "bash:default". A sandbox has at most 32 kernels.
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
	return s.call(ctx, uses|reads, controlTimeout, func(ctx context.Context, instance Instance) error {
		if s.cancelCell(k.name) {
			return nil
		}
		return s.manager.keeper.interruptOthers(ctx, instance, k.name)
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
	_, leave, err := s.enter(ctx)
	if err != nil {
		return err
	}
	defer leave()
	endTurn, err := k.awaitTurn(ctx)
	if err != nil {
		return err
	}
	defer endTurn()
	return s.use(ctx, controlTimeout, func(ctx context.Context, instance Instance) error {
		err := instance.Control(ctx, k.name, action)
		if err == nil && action != KernelCheckpoint {
			s.mu.Lock()
			s.kernels[k.name].started, s.kernels[k.name].cell = action != KernelClose, 0
			s.mu.Unlock()
		}
		return err
	})
}

func (k *Kernel) validate() error {
	const allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"
	if k.name == DefaultKernel {
		return nil
	}
	language, name := splitKernel(k.name)
	if len(name) > 64 || strings.Trim(name, allowed) != "" || strings.Trim(name, ".") == "" {
		return errorf(ErrInvalid, "kernel name %.70q is malformed: use up to 64 letters, digits, dots, dashes and underscores", k.name)
	}
	if language != Python {
		return k.sandbox.manager.capabilities.require(FeatureLanguages)
	}
	return k.sandbox.manager.capabilities.require(FeatureKernels)
}

// kernelQueue orders the calls to one kernel. It takes one of the sandbox's
// places for kernels while the kernel is started or a call is in the queue.
type kernelQueue struct {
	turn    chan struct{} // full while a call has its turn
	calls   int
	started bool
	cell    int // the number of its last one
}

func newKernelQueue() *kernelQueue { return &kernelQueue{turn: make(chan struct{}, 1)} }

func (s *Sandbox) noteCell(kernel string, cell int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if queue := s.kernels[kernel]; queue != nil && cell > 0 {
		queue.cell = cell
	}
}

// dropIfUnused frees a kernel's place. The caller holds mu.
func (s *Sandbox) dropIfUnused(name string) {
	if queue := s.kernels[name]; queue.calls == 0 && !queue.started {
		delete(s.kernels, name)
	}
}

// awaitTurn queues for the kernel.
func (k *Kernel) awaitTurn(ctx context.Context) (endTurn func(), _ error) {
	if err := errors.Join(ctx.Err(), k.validate()); err != nil {
		return nil, err
	}
	s := k.sandbox
	s.mu.Lock()
	queue := s.kernels[k.name]
	if queue == nil && len(s.kernels) >= maxKernels {
		s.mu.Unlock()
		return nil, errorf(ErrFull, "the sandbox already has %d kernels: close one, or reuse it", maxKernels)
	} else if queue == nil {
		queue = newKernelQueue()
		s.kernels[k.name] = queue
	}
	queue.calls++
	s.mu.Unlock()
	leaveQueue := func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		queue.calls--
		s.dropIfUnused(k.name)
	}
	select {
	case queue.turn <- struct{}{}:
		return func() {
			<-queue.turn
			leaveQueue()
		}, nil
	case <-ctx.Done():
		leaveQueue()
		return nil, ctx.Err()
	}
}
