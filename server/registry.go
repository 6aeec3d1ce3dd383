package server

import "sync"

// registry holds things in progress that later requests refer to by id.
type registry[T any] struct {
	mu      sync.Mutex
	entries map[string]T
}

// add reports false if the id is taken.
func (r *registry[T]) add(id string, entry T) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, taken := r.entries[id]; taken {
		return false
	}
	if r.entries == nil {
		r.entries = map[string]T{}
	}
	r.entries[id] = entry
	return true
}

func (r *registry[T]) get(id string) (entry T, ok bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	entry, ok = r.entries[id]
	return entry, ok
}

// take removes an entry and returns it, to one caller only.
func (r *registry[T]) take(id string) (entry T, ok bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	entry, ok = r.entries[id]
	delete(r.entries, id)
	return entry, ok
}
