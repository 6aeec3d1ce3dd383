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
	phaseResetting // a transition: calls that arrive wait for the next phase
	phaseEnded
)

// moves lists the phases that can follow each phase.
var moves = map[phase][]phase{
	phaseStarting:  {phaseRunning, phaseEnded},
	phaseRunning:   {phaseResetting, phaseEnded},
	phaseResetting: {phaseRunning, phaseEnded},
}

// move is the one place where a sandbox changes phase. It reports false if the
// present phase does not lead there, as when the sandbox has ended meanwhile.
// The caller holds mu, and calls announce afterwards if it gives an event.
func (s *Sandbox) move(to phase, event EventKind, cause error) bool {
	if !slices.Contains(moves[s.phase], to) {
		return false
	}
	s.phase = to
	close(s.moved)
	s.moved = make(chan struct{})
	if to == phaseEnded {
		s.cause = cause
		s.cancelRunning(cause)
	}
	s.setTimer()
	if event != "" {
		s.events = append(s.events, Event{Kind: event, Time: time.Now(), Sandbox: s.info(), Cause: cause})
	}
	return true
}

// arrive is move for a caller that does not hold mu.
func (s *Sandbox) arrive(at phase, event EventKind) {
	defer s.announce()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.move(at, event, nil)
}

// whenRunning waits for any transition, and then calls act with mu held, so that no other can begin in between.
func (s *Sandbox) whenRunning(ctx context.Context, act func() error) (Instance, error) {
	for {
		if err := s.check(); err != nil {
			return nil, err
		}
		s.mu.Lock()
		if s.phase == phaseRunning {
			defer s.mu.Unlock()
			return s.instance, act()
		}
		moved, ended := s.moved, s.cause
		s.mu.Unlock()
		if ended != nil {
			return nil, ended
		}
		select {
		case <-moved:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// check returns why the sandbox has ended, or nil. It notices an instance that has died.
func (s *Sandbox) check() error {
	s.mu.Lock()
	instance, running, moved, cause := s.instance, s.phase == phaseRunning, s.moved, s.cause
	s.mu.Unlock()
	if !running {
		return cause
	}
	death := instance.Err()
	if death == nil {
		return nil
	}
	_ = s.endIf(func() error {
		if s.moved != moved { // a transition has closed that instance on purpose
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
	if _, _, cause := s.look(context.Background()); cause != nil {
		return cause
	}
	if !errors.Is(err, ErrClosed) { // which only a transition gives on a live sandbox
		_ = s.end(err)
	}
	return err
}

// Close destroys the sandbox, and cancels its running calls.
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
		s.mu.Unlock()
		return nil
	}
	event, instance, processes := endingOf(cause), s.instance, s.processes
	s.processes = nil
	s.move(phaseEnded, event, cause)
	s.mu.Unlock()

	var err error
	if event == EventDetached {
		awaitProcesses(processes)
		instance.Detach()
	} else {
		err = s.closeInstance(instance)
	}
	s.manager.forget(s, cause)
	close(s.removed)
	s.announce()
	s.manager.work.Done()
	return err
}

func (s *Sandbox) closeInstance(instance Instance) error {
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	err := instance.Close(ctx)
	if err != nil {
		s.request.Log().Error("cannot remove a sandbox", "sandbox", s.request.ID, "tenant", s.request.Tenant, "error", err)
	}
	return err
}
