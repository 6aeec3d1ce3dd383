package cellar

import (
	"context"
	"fmt"
	"sync"
	"time"
)

var errDropped = errorf(ErrClosed, "the command was ended while its sandbox was paused")

func (thisProcess) pause(ctx context.Context, s *Sandbox) error {
	return s.pauseWhen(ctx, func() bool { return s.changing+s.reading == 0 }, func() bool {
		s.deadline = time.Time{}
		return true
	})
}

// pauseWhen pauses the sandbox once it is ready, if that is still wanted then. Both run with mu held.
func (s *Sandbox) pauseWhen(ctx context.Context, ready, wanted func() bool) error {
	unwanted := false
	ctx, task, err := s.awaitTask(ctx, phasePausing, func() bool {
		if !ready() {
			return false
		}
		unwanted = !wanted()
		return true
	})
	if err != nil {
		return err
	} else if unwanted || task.from == phasePaused {
		s.finish(task, task.from, "")
		return nil
	}
	var state *storedState
	s.memoryAtPause.Store(s.memoryHeld())
	if err = s.saved.hold(ctx, s); err == nil {
		state, err = s.capture(ctx, func() {})
	}
	if err != nil {
		s.mu.Lock()
		s.pauseFailed = time.Now()
		s.mu.Unlock()
		s.finish(task, phaseRunning, "")
		return s.explainTask(err)
	}
	s.mu.Lock()
	instance, leaving := s.instance, s.leaving
	s.pausedUntil = time.Now().Add(s.manager.config.Retention)
	s.mu.Unlock()
	if len(state.Commands) == 0 || leaving || instance.Freeze(ctx) != nil {
		s.dropInstance()
	}
	s.finish(task, phasePaused, EventPaused)
	return nil
}

// pauseIdle pauses a sandbox unless it has been used since then, or is in use. If it cannot be saved, it stays as it is.
func (s *Sandbox) pauseIdle(ctx context.Context, since time.Time) error {
	idle := func() bool { return s.calls == 0 && !s.lastUsed.After(since) }
	return s.pauseWhen(ctx, func() bool { return s.changing+s.reading == 0 || !idle() }, idle)
}

// dropInstance frees all that a paused sandbox holds. The caller has the task.
func (s *Sandbox) dropInstance() {
	s.mu.Lock()
	instance := s.instance
	if s.phase == phaseEnded { // the ending closes it
		instance = nil
	}
	for _, process := range s.processes {
		process.stop(errDropped)
	}
	s.instance = nil
	s.mu.Unlock()
	_ = s.closeInstance(instance)
	s.manager.vacate(s)
}

// dropFrozen ends the commands that a paused sandbox holds in memory, and reports whether it had any.
func (s *Sandbox) dropFrozen() bool {
	s.mu.Lock()
	if s.phase != phasePaused || s.instance == nil || s.task != nil {
		s.mu.Unlock()
		return false
	}
	_, task := s.beginTask(context.Background(), phasePausing)
	s.unlock()
	s.dropInstance()
	s.finish(task, phasePaused, "")
	return true
}

// saveAndLeave saves a durable sandbox for the next process, without waiting for its cells to end by themselves.
// One that has not changed since its last save goes after all that have, which unsaved counts.
func (s *Sandbox) saveAndLeave(unsaved *sync.WaitGroup) error {
	s.mu.Lock()
	s.leaving = true
	behind := s.behind
	s.cancelForeground(errManagerClosed) // the rest run until the save has named them
	s.unlock()
	if behind {
		defer unsaved.Done()
	} else {
		unsaved.Done()
		unsaved.Wait()
	}
	// An upload can go on for an hour, and is not worth the variables.
	ctx, cancel := context.WithTimeout(context.Background(), finalKillDelay)
	defer cancel()
	_ = s.when(ctx, func() bool { return s.changing == 0 })
	now := func() bool { return true }
	err := s.manager.inTurn(context.Background(), func() error { return s.pauseWhen(context.Background(), now, now) })
	if err == nil || isGone(err) {
		return nil
	}
	s.logFailure("cannot save a sandbox", err)
	return fmt.Errorf("cannot save sandbox %s: %w", s.request.ID, err)
}
