package cellar

import (
	"context"
	"errors"
	"slices"
	"time"
)

// closeTimeout is how long a back end has to destroy a sandbox.
const closeTimeout = 30 * time.Second

// phase is where a sandbox is in its life.
type phase int

const (
	phaseStarting phase = iota
	phaseRunning
	phasePaused
	phaseEnded

	// The rest are transitions: calls that arrive wait for the next phase.

	phaseResetting
	phaseSaving // only until the moment has been captured
	phasePausing
	phaseResuming
	phaseRollingBack
)

// moves lists the phases that can follow each phase.
var moves = map[phase][]phase{
	phaseStarting:    {phaseRunning, phasePaused, phaseEnded},
	phaseRunning:     {phaseResetting, phaseSaving, phasePausing, phaseRollingBack, phaseEnded},
	phasePaused:      {phaseResuming, phaseSaving, phasePausing, phaseRollingBack, phaseEnded},
	phaseResetting:   {phaseRunning, phaseEnded},
	phaseSaving:      {phaseRunning, phasePaused, phaseEnded},
	phasePausing:     {phaseRunning, phasePaused, phaseEnded},
	phaseResuming:    {phaseRunning, phasePaused, phaseEnded},
	phaseRollingBack: {phaseRunning, phasePaused, phaseEnded},
}

// move is the one place where a sandbox changes phase. It reports false if the
// present phase does not lead there, as when the sandbox has ended meanwhile.
// The caller holds mu, releases it with unlock, and calls announce afterwards if it gives an event.
func (s *Sandbox) move(to phase, event EventKind, cause error) bool {
	if !slices.Contains(moves[s.phase], to) {
		return false
	}
	if running := to == phaseRunning || to == phaseSaving && !s.paused; running == s.tally.counted.IsZero() {
		s.countUse(running)
	}
	s.phase = to
	s.moves++
	switch to {
	case phaseRunning, phasePaused:
		s.paused = to == phasePaused
	case phaseEnded:
		s.cause = cause
		s.cancelRunning(cause)
	}
	s.setTimer()
	if event != "" {
		s.events = append(s.events, Event{Kind: event, Time: time.Now(), Sandbox: s.info(), Totals: s.tally.Totals, Cause: cause})
	}
	return true
}

// arrive is move for a caller that does not hold mu.
func (s *Sandbox) arrive(at phase, event EventKind) {
	defer s.announce()
	s.mu.Lock()
	defer s.unlock()
	s.move(at, event, nil)
}

// settled reports whether no transition is under way. The caller holds mu.
func (s *Sandbox) settled() bool { return s.phase == phaseRunning || s.phase == phasePaused }

// waiter is a call of when.
type waiter struct {
	try  func() bool
	done chan error
}

// when calls try, with mu held, now and after each change until it reports true.
// So what try finds and what it begins are one step, and no call slips in between.
// If the sandbox ends first, when returns the cause.
func (s *Sandbox) when(ctx context.Context, try func() bool) error {
	s.mu.Lock()
	if cause := s.cause; cause != nil || try() {
		s.unlock()
		return cause
	}
	w := &waiter{try, make(chan error, 1)}
	s.waiters = append(s.waiters, w)
	s.mu.Unlock()
	select {
	case err := <-w.done:
		return err
	case <-ctx.Done():
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if at := slices.Index(s.waiters, w); at >= 0 {
		s.waiters = slices.Delete(s.waiters, at, at+1)
		return ctx.Err()
	}
	return <-w.done
}

// unlock releases mu after a change that a waiter may be waiting for. They have their turns in order.
func (s *Sandbox) unlock() {
	for again := len(s.waiters) > 0; again; {
		before := len(s.waiters)
		s.waiters = slices.DeleteFunc(s.waiters, func(w *waiter) bool {
			if s.cause == nil && !w.try() {
				return false
			}
			w.done <- s.cause
			return true
		})
		again = len(s.waiters) < before
	}
	s.mu.Unlock()
}

// check returns why the sandbox has ended, or nil. It notices an instance that has died.
func (s *Sandbox) check() error {
	s.mu.Lock()
	instance, phase, moves, cause := s.instance, s.phase, s.moves, s.cause
	s.mu.Unlock()
	var death error
	switch phase {
	case phaseRunning:
		death = instance.Err()
	case phasePaused:
		death = s.saved.check()
	}
	if death == nil {
		return cause
	}
	_ = s.endIf(func() error {
		if s.moves != moves { // a transition has closed that instance on purpose
			return nil
		}
		return death
	})
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.cause
}

// explain turns a back end's report that the sandbox is gone into the reason it went.
func (s *Sandbox) explain(err error) error {
	if !isGone(err) {
		return err
	}
	if cause := s.when(context.Background(), s.settled); cause != nil {
		return cause
	} else if cause := s.check(); cause != nil {
		return cause
	}
	if !errors.Is(err, ErrClosed) { // which only a transition gives on a live sandbox
		_ = s.end(err)
	}
	return err
}

// Close destroys the sandbox and its saved state, and cancels its running calls. Its snapshots stay.
func (s *Sandbox) Close() error {
	return s.end(errorf(ErrClosed, "sandbox %s was closed", s.request.ID))
}

// end removes the sandbox for the given cause, and returns when it is gone.
func (s *Sandbox) end(cause error) error { return s.endIf(func() error { return cause }) }

// endIf ends the sandbox if decide gives a cause. That runs with mu held, so no call slips in after the decision.
func (s *Sandbox) endIf(decide func() error) error {
	s.mu.Lock()
	if s.phase == phaseEnded {
		s.mu.Unlock()
		<-s.removed
		return nil
	}
	cause := decide()
	if cause == nil {
		s.unlock()
		return nil
	}
	left := remains{s.instance, s.processes, s.task, cause}
	s.processes = nil
	s.move(phaseEnded, endingOf(cause), cause)
	s.unlock()

	err := s.manager.keeper.release(s, left)
	s.manager.forget(s, cause)
	close(s.removed)
	s.announce()
	s.manager.work.Done()
	return err
}

// remains is what a sandbox had when it ended.
type remains struct {
	instance  Instance // nil if it was paused
	processes []*Process
	task      *task
	cause     error
}

// closeInstance takes nil too.
func (s *Sandbox) closeInstance(instance Instance) error {
	if instance == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	err := instance.Close(ctx)
	if err != nil {
		s.logFailure("cannot remove a sandbox", err)
	} else {
		s.tidyWorkspace()
	}
	return err
}

func (s *Sandbox) logFailure(message string, err error) {
	s.request.log().Error(message, "sandbox", s.request.ID, "tenant", s.request.Tenant, "error", err)
}
