package cellar

import (
	"context"
	"sync"
	"time"
)

const (
	// saveDelay is the least time from a change to the save that follows it in the background.
	saveDelay = 2 * time.Second
	// busySaveDelay is the least between the saves of a sandbox whose commands or threads go on by themselves.
	busySaveDelay = 10 * time.Second
	// maxSaveRest is the most, which a save that keeps failing comes to.
	maxSaveRest = 5 * time.Minute
	// maxTurn keeps a save that waits for a long cell from holding up the others.
	maxTurn = time.Second
)

// noteChange marks the saved state as behind the sandbox, before and after a call that changes it. The caller holds mu.
func (s *Sandbox) noteChange() {
	if s.phase == phaseRunning { // otherwise the call was cut off, and what it changed is gone
		s.changes++
		s.setBehind(true)
		s.saveSoon()
	}
}

// setBehind needs mu.
func (s *Sandbox) setBehind(behind bool) {
	if s.saved.durable && s.behind != behind && s.phase != phaseEnded {
		s.behind = behind
		s.saved.folder.SetBehind(behind)
	}
}

// saveSoon has a durable sandbox saved in the background. The caller holds mu.
func (s *Sandbox) saveSoon() {
	if s.saved.durable && s.saveTimer == nil && s.phase != phaseEnded {
		s.saveTimer = time.AfterFunc(max(saveDelay, s.saveRest), s.saveInBackground)
	}
}

func (s *Sandbox) saveInBackground() {
	ctx := s.manager.closing
	err := s.manager.inTurn(ctx, func() error {
		if s.Info().Paused {
			return nil
		}
		return s.save(ctx, func() bool { return s.changing == s.commanding }, func(storedState) error { return nil })
	})
	s.mu.Lock()
	defer s.mu.Unlock()
	if ctx.Err() != nil || s.phase == phaseEnded {
		return
	} else if err != nil {
		s.saveRest = min(2*max(s.saveRest, saveDelay), maxSaveRest)
		s.logFailure("cannot save a sandbox", err)
	}
	if s.saveTimer = nil; !s.paused && (s.behind || err != nil) {
		s.saveSoon()
	}
}

// inTurn bounds how many saves that nobody asked for begin at once.
func (s *shared) inTurn(ctx context.Context, save func() error) error {
	select {
	case s.saves <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	endTurn := sync.OnceFunc(func() { <-s.saves })
	defer endTurn()
	defer time.AfterFunc(maxTurn, endTurn).Stop()
	return save()
}
