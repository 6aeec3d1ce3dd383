package cellar

import (
	"context"
	"errors"
	"sync/atomic"
	"time"
)

// finalKillDelay is how long a back end has to stop code before its sandbox is destroyed.
const finalKillDelay = 15 * time.Second

var (
	errTimeout      = errors.New("timeout")
	errInterrupted  = errors.New("interrupted")
	errInput        = errors.New("input failed")
	errUnresponsive = errorf(ErrLost, "the sandbox stopped answering and was destroyed")
)

// running is a cell or a command in progress.
type running struct {
	kernel     string // "" for a command
	background bool
	cancel     context.CancelCauseFunc
}

// outcome is what came of handing an execution to an instance.
type outcome struct {
	instance Instance
	result   *Result
	stopped  error // why the code was told to stop, if it was
}

// supervise runs an execution under its deadline, and destroys a sandbox that does not stop it.
func (s *Sandbox) supervise(ctx context.Context, execution Execution, listener *listener, stopping func()) (o outcome, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	call := &running{execution.Kernel, execution.Background(), cancel}
	if o.instance, err = s.whenRunning(ctx, true, func() error {
		s.running[call] = struct{}{}
		if kernel := s.kernels[execution.Kernel]; kernel != nil {
			kernel.started = true
		}
		return nil
	}); err != nil {
		return o, err
	}
	if execution.Timeout > 0 {
		defer time.AfterFunc(execution.Timeout, func() { cancel(errTimeout) }).Stop()
	}
	if execution.Stdin != nil {
		execution.Stdin = &watchedInput{execution.Stdin, cancel}
	}

	returned := make(chan struct{})
	returnsWithin := func(limit time.Duration) bool {
		select {
		case <-returned:
			return true
		case <-time.After(limit):
			return false
		}
	}
	stopWatching := context.AfterFunc(ctx, func() {
		if stopping != nil {
			stopping()
		}
		// Time that the back end spent waiting for the caller's listener is not held against it.
		before := listener.busy.Load()
		if !returnsWithin(finalKillDelay) && !returnsWithin(min(listener.mute()-time.Duration(before), finalKillDelay)) {
			_ = s.end(errUnresponsive)
		}
	})
	defer func() {
		stopWatching()
		close(returned)
		s.mu.Lock()
		delete(s.running, call)
		s.mu.Unlock()
	}()

	o.result, err = o.instance.Execute(ctx, execution)
	o.stopped = context.Cause(ctx)
	return o, err
}

// listener passes output to a caller's function, and knows how long that has held the back end up.
type listener struct {
	listen func(Output)  // or nil
	turn   chan struct{} // full during a call
	busy   atomic.Int64
	muted  atomic.Bool
}

func newListener(listen func(Output)) *listener {
	return &listener{listen: listen, turn: make(chan struct{}, 1)}
}

func (l *listener) pass(output Output) {
	if l.listen == nil {
		return
	}
	l.turn <- struct{}{}
	defer func(began time.Time) {
		l.busy.Add(int64(time.Since(began)))
		<-l.turn
	}(time.Now())
	if !l.muted.Load() {
		l.listen(output)
	}
}

// mute waits for the call in progress, allows no more, and returns how long they all took.
func (l *listener) mute() time.Duration {
	l.muted.Store(true)
	l.turn <- struct{}{}
	<-l.turn
	return time.Duration(l.busy.Load())
}

// cancelRunning stops every cell and command. The caller holds mu.
func (s *Sandbox) cancelRunning(cause error) {
	for call := range s.running {
		call.cancel(cause)
	}
}

// cancelForeground leaves the background commands. The caller holds mu.
func (s *Sandbox) cancelForeground(cause error) {
	for call := range s.running {
		if !call.background {
			call.cancel(cause)
		}
	}
}

// cancelCell stops the kernel's cell, and reports whether it had one.
func (s *Sandbox) cancelCell(kernel string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for call := range s.running {
		if call.kernel == kernel {
			call.cancel(errInterrupted)
			return true
		}
	}
	return false
}
