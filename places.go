package cellar

import (
	"context"
	"slices"
	"time"
)

// A sandbox has a place under the caps while it holds memory.

// reserve takes a place, and makes room for it if that costs nobody their state.
func (m *Manager) reserve() error {
	if m.takePlace() == nil {
		return nil
	}
	// Sandboxes that died unseen would otherwise keep their places for their TTL.
	for _, sandbox := range m.placeHolders() {
		_ = sandbox.check()
	}
	for {
		err := m.takePlace()
		if err == nil || !slices.ContainsFunc(m.placeHolders(), (*Sandbox).dropFrozen) && !m.evictOne() {
			return err
		}
	}
}

// placeHolders returns the sandboxes whose places the tenant could use, idle for longest first.
func (m *Manager) placeHolders() (holders []*Sandbox) {
	m.mu.Lock()
	quota := m.quotas[m.tenant]
	for sandbox := range m.all {
		if sandbox.placed && (sandbox.manager == m || quota == 0 || m.live < quota) {
			holders = append(holders, sandbox)
		}
	}
	m.mu.Unlock()
	used := map[*Sandbox]time.Time{}
	for _, sandbox := range holders {
		sandbox.mu.Lock()
		used[sandbox] = sandbox.lastUsed
		sandbox.mu.Unlock()
	}
	slices.SortFunc(holders, func(a, b *Sandbox) int { return used[a].Compare(used[b]) })
	return holders
}

func (m *Manager) takePlace() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch quota := m.quotas[m.tenant]; {
	case m.total >= m.config.MaxSandboxes:
		return errorf(ErrFull, "the cap of %d live sandboxes is reached: close one, wait for one to expire, or raise the cap", m.config.MaxSandboxes)
	case quota > 0 && m.live >= quota:
		return errorf(ErrFull, "the quota of %d live sandboxes is used up: close one, or wait for one to expire", quota)
	}
	m.count(1)
	return nil
}

// count needs mu.
func (m *Manager) count(places int) {
	m.total += places
	m.live += places
}

// occupy gives a place to a sandbox that is resuming. Its caller need not know
// that it was paused, so rather than refuse, it pauses an idle one that would pause anyway.
func (m *Manager) occupy(ctx context.Context, sandbox *Sandbox) error {
	err := m.reserve()
	if err != nil {
		since := time.Now()
		for _, other := range m.placeHolders() {
			if other.pausesWhenIdle() && other.isIdle() && other.pauseIdle(ctx, since) == nil {
				if err = m.takePlace(); err == nil {
					break
				}
			}
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	sandbox.placed = err == nil
	return err
}

func (s *Sandbox) isIdle() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.phase == phaseRunning && s.calls == 0
}

func (m *Manager) vacate(sandbox *Sandbox) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.freePlace(sandbox)
}

// freePlace needs mu.
func (m *Manager) freePlace(sandbox *Sandbox) {
	if sandbox.placed {
		sandbox.placed = false
		m.count(-1)
	}
}
