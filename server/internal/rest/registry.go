package rest

import (
	"sync"

	"github.com/cellar/cellar/server/internal/tenancy"
)

// registry holds things in progress that their tenant's later requests refer to by id.
type registry[T any] struct {
	mu      sync.Mutex
	entries map[registryKey]T
}

type registryKey struct {
	tenant *tenancy.Tenant
	id     string
}

// add reports false if the id is taken.
func (r *registry[T]) add(tenant *tenancy.Tenant, id string, entry T) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, taken := r.entries[registryKey{tenant, id}]; taken {
		return false
	}
	if r.entries == nil {
		r.entries = map[registryKey]T{}
	}
	r.entries[registryKey{tenant, id}] = entry
	return true
}

func (r *registry[T]) get(tenant *tenancy.Tenant, id string) (entry T, ok bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	entry, ok = r.entries[registryKey{tenant, id}]
	return entry, ok
}

// take removes an entry and returns it, to one caller only.
func (r *registry[T]) take(tenant *tenancy.Tenant, id string) (entry T, ok bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	entry, ok = r.entries[registryKey{tenant, id}]
	delete(r.entries, registryKey{tenant, id})
	return entry, ok
}
