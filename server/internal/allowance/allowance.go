// Package allowance bounds the memory that many calls hold together. A server
// gives each call a share of a pool, and whatever would take in something large
// for that call asks the share first.
package allowance

import (
	"sync"
	"sync/atomic"
)

// Share is one call's part of a pool. One without a pool allows anything.
type Share struct {
	// Pool counts the bytes of all its shares.
	Pool *atomic.Int64
	// Limit bounds the pool, except for a share that is alone in it.
	Limit int64
	// Free is how much of this share is not counted.
	Free int64

	mu       sync.Mutex
	taken    int64
	released bool
}

// Take reports whether the call may hold size bytes more, until Release. It never waits.
func (s *Share) Take(size int64) bool {
	if s.Pool == nil {
		return true
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	counted := s.counted()
	for growth := max(0, s.taken+size-s.Free) - counted; growth > 0; {
		all := s.Pool.Load()
		if s.released || all+growth > s.Limit && all > counted {
			return false
		}
		if s.Pool.CompareAndSwap(all, all+growth) {
			break
		}
	}
	s.taken += size
	return true
}

func (s *Share) counted() int64 { return max(0, s.taken-s.Free) }

// Release gives back all that was taken. From then on, only the free part can be had.
func (s *Share) Release() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if counted := s.counted(); counted > 0 {
		s.Pool.Add(-counted)
	}
	s.taken, s.released = 0, true
}
