package cellar

import "time"

// SetEvictable is for a sandbox whose user may never come back. Once it has been
// idle for this long, it may be ended to make room when its own tenant asks for
// a sandbox and would get ErrFull. To its user, it has then expired.
// One that its TTL would pause is paused instead.
func (s *Sandbox) SetEvictable(idle time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.evictAfter = &idle
}

// evictableSince returns when the sandbox became evictable, if it is now. The caller holds mu.
func (s *Sandbox) evictableSince() (since time.Time, ok bool) {
	if s.evictAfter == nil || s.calls > 0 || s.phase != phaseRunning {
		return since, false
	}
	since = s.lastUsed.Add(*s.evictAfter)
	return since, !since.After(time.Now())
}

// evictOne ends the tenant's sandbox that has been evictable for longest, and reports whether there was one.
func (m *Manager) evictOne() bool {
	var chosen *Sandbox
	var earliest time.Time
	for _, s := range m.held() {
		s.mu.Lock()
		since, ok := s.evictableSince()
		s.mu.Unlock()
		if ok && (chosen == nil || since.Before(earliest)) {
			chosen, earliest = s, since
		}
	}
	if chosen == nil {
		return false
	}
	if chosen.pausesWhenIdle() {
		return chosen.pauseIdle(m.closing, time.Now()) == nil
	}
	_ = chosen.endIf(func() error {
		if _, ok := chosen.evictableSince(); !ok { // a call has come meanwhile
			return nil
		}
		return m.keeper.letGo(chosen, errorf(ErrExpired, "the sandbox was idle, and was ended to make room for another"))
	})
	return true
}
