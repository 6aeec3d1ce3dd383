package cellar

import (
	"context"
	"time"
)

// maxCalls bounds the calls that run or wait in one sandbox.
const maxCalls = 1024

// access says what a call does to its sandbox, and so what must wait for it.
type access int

const (
	uses     access = 1 << iota // the sandbox is not idle meanwhile
	changes                     // it cannot be saved meanwhile, and is saved afterwards
	reads                       // it cannot be paused meanwhile
	commands                    // though it changes, a save in the background does not wait for it, and names it instead
)

var errPaused = errorf(ErrPaused, "the sandbox is paused, and looking does not resume it: use it first")

// whenRunning waits for any transition, resumes the sandbox if that is wanted, and then calls act with mu held.
func (s *Sandbox) whenRunning(ctx context.Context, resume bool, act func() error) (instance Instance, err error) {
	if err := s.check(); err != nil {
		return nil, err
	}
	var attempt *resumption
	if ended := s.when(ctx, func() bool {
		switch {
		case s.leaving:
			err = errManagerClosed
		case s.phase == phaseRunning:
			instance, err = s.instance, act()
		case attempt != nil && attempt.err != nil:
			err = attempt.err
		case s.phase == phasePaused && !resume:
			err = errPaused
		default:
			if s.phase == phasePaused {
				s.startResuming()
			}
			if resume && s.phase == phaseResuming {
				attempt = s.resumption
			}
			return false
		}
		return true
	}); ended != nil {
		return nil, ended
	}
	return instance, err
}

// begin starts a call, which leave ends. One that only reads does not resume a paused sandbox.
func (s *Sandbox) begin(ctx context.Context, how access) (_ Instance, leave func(), _ error) {
	instance, err := s.whenRunning(ctx, how != reads, func() error { return s.countCall(how) })
	return instance, func() { s.leave(how) }, err
}

// enter begins a call that keeps the sandbox from going idle while it waits for something.
func (s *Sandbox) enter(ctx context.Context) (_ Instance, leave func(), _ error) {
	return s.begin(ctx, uses)
}

// countCall needs mu.
func (s *Sandbox) countCall(how access) error {
	if how&uses != 0 && s.calls >= maxCalls {
		return errorf(ErrFull, "the sandbox already has %d calls running or waiting: wait for one to end", maxCalls)
	}
	s.count(how, 1)
	return nil
}

func (s *Sandbox) leave(how access) {
	s.mu.Lock()
	defer s.unlock()
	s.count(how, -1)
}

// count needs mu.
func (s *Sandbox) count(how access, step int) {
	if how&uses != 0 {
		s.calls += step
		s.lastUsed = time.Now()
	}
	if how&changes != 0 {
		s.changing += step
		s.noteChange()
	}
	if how&(reads|changes) != 0 {
		s.resumedFrom = nil
	}
	if how&commands != 0 {
		s.commanding += step
	}
	if how&reads != 0 {
		s.reading += step
	}
}

// touch counts as use, without a call.
func (s *Sandbox) touch() error {
	s.mu.Lock()
	s.lastUsed = time.Now() // first, so that it cannot expire just after the check
	s.mu.Unlock()
	return s.check()
}

// wake resumes the sandbox if it is paused.
func (s *Sandbox) wake(ctx context.Context) error {
	return s.call(ctx, uses, controlTimeout, func(context.Context, Instance) error { return nil })
}

// use makes one call that counts as use, and may change the sandbox.
func (s *Sandbox) use(ctx context.Context, limit time.Duration, call func(context.Context, Instance) error) error {
	return s.call(ctx, uses|changes, limit, call)
}

// call makes one call to the instance, within a time limit.
func (s *Sandbox) call(ctx context.Context, how access, limit time.Duration, call func(context.Context, Instance) error) error {
	instance, leave, err := s.begin(ctx, how)
	if err != nil {
		return err
	}
	defer leave()
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return s.explain(call(ctx, instance))
}
