package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"
	"time"
)

var (
	errInterrupted = errors.New("interrupted")
	errTerminated  = errors.New("terminated")
)

var signals = make(chan os.Signal, 2)

var interruptHandler atomic.Pointer[func()]

// onInterrupt has the next Ctrl-C call handle, instead of ending the command.
func onInterrupt(handle func()) (restore func()) {
	interruptHandler.Store(&handle)
	return func() { interruptHandler.Store(nil) }
}

var hangUpListener atomic.Pointer[chan<- struct{}]

// onHangUp has SIGHUP sent to listener from now on, if it has room, instead of ending the command.
func onHangUp(listener chan<- struct{}) {
	hangUpListener.Store(&listener)
	signal.Notify(signals, syscall.SIGHUP) // under nohup too
}

// watchSignals returns a context that ends at the first signal to stop, so that
// the command can clean up. Ctrl-C after that exits at once.
func watchSignals() context.Context {
	ctx, cancel := context.WithCancelCause(context.Background())
	// With SIGPIPE caught, a closed stdout is a write error and not sudden death.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // as under nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
	go func() {
		for received := range signals {
			if listener := hangUpListener.Load(); received == syscall.SIGHUP && listener != nil {
				select {
				case *listener <- struct{}{}:
				default:
				}
			} else if received != os.Interrupt {
				cancel(errTerminated)
			} else if handle := interruptHandler.Swap(nil); handle != nil {
				(*handle)()
			} else if ctx.Err() == nil {
				cancel(errInterrupted)
			} else {
				os.Exit(int(exitFailed))
			}
		}
	}()
	return ctx
}

// exitIfStuck ends the process if it is still there long after ctx ended, as it
// would be when nobody reads its stdout. cleanUp gets as long again.
func exitIfStuck(ctx context.Context, cleanUp func()) (done func()) {
	const patience = 20 * time.Second
	finished := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		select {
		case <-finished:
		case <-time.After(patience):
			time.AfterFunc(patience, func() { os.Exit(int(exitFailed)) })
			cleanUp()
			os.Exit(int(exitFailed))
		}
	})
	return func() {
		stop()
		close(finished)
	}
}

// unlessStopped waits for a read that takes no context, and abandons it when ctx ends.
func unlessStopped[T any](ctx context.Context, read func() (T, error)) (T, error) {
	type outcome struct {
		value T
		err   error
	}
	done := make(chan outcome, 1)
	go func() {
		value, err := read()
		done <- outcome{value, err}
	}()
	select {
	case got := <-done:
		return got.value, got.err
	case <-ctx.Done():
		var none T
		return none, context.Cause(ctx)
	}
}

// stopCause replaces an error that came of ctx ending with the reason it ended.
func stopCause(ctx context.Context, err error) error {
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}
