package cgroup

import (
	"errors"
	"strconv"
	"strings"
)

// capStep is how far a tenant's cap must move before it is written again.
const capStep = 4 << 20

// A tenant is the cgroup above one tenant's Groups. Linux shares the CPU equally
// among siblings, so a tenant gets no more of it by having more sandboxes.
type tenant struct {
	name   string // never reused within the Tree
	groups int
	cap    int64
}

// joinTenant returns the cgroup for one more of a tenant's Groups. The caller holds mu for reading.
func (t *Tree) joinTenant(name string) (*tenant, error) {
	t.tenantsMu.Lock()
	defer t.tenantsMu.Unlock()
	joined := t.tenants[name]
	if joined == nil {
		joined = &tenant{name: "tenant-" + strconv.FormatUint(t.lastGroup.Add(1), 10)}
		for _, p := range t.parents {
			err := p.dir.mkdir(joined.name)
			if controllers := p.dir.words("cgroup.subtree_control"); err == nil && len(controllers) > 0 {
				err = p.dir.write(joined.name+"/cgroup.subtree_control", "+"+strings.Join(controllers, " +"))
			}
			if err != nil {
				return nil, errors.Join(err, remove(t.parents, joined.name, closeWait))
			}
		}
		if t.tenants == nil {
			t.tenants = map[string]*tenant{}
		}
		t.tenants[name] = joined
	}
	joined.groups++
	return joined, nil
}

// leaveTenant removes a tenant's cgroup after its last Group.
func (t *Tree) leaveTenant(name string) error {
	t.tenantsMu.Lock()
	left := t.tenants[name]
	left.groups--
	last := left.groups == 0
	if last {
		delete(t.tenants, name)
	}
	t.tenantsMu.Unlock()
	if !last {
		return nil
	}
	return remove(t.parents, left.name, closeWait)
}

// TenantMemory returns the bytes that each tenant's Groups hold, or nil if the Tree cannot tell.
func (t *Tree) TenantMemory() map[string]int64 {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if t.memory == nil || t.closed {
		return nil
	}
	folders := map[string]string{}
	t.tenantsMu.Lock()
	for name, each := range t.tenants {
		folders[name] = each.name
	}
	t.tenantsMu.Unlock()
	held := map[string]int64{}
	for name, folder := range folders {
		held[name] = t.memory.dir.memoryHeld(folder)
	}
	return held
}

// CapTenant limits the memory of a tenant's Groups together, so that what Linux kills for it is that tenant's.
// It does its best: v1 refuses a cap below what they hold by now.
func (t *Tree) CapTenant(name string, bytes int64) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	t.tenantsMu.Lock()
	capped := t.tenants[name]
	t.tenantsMu.Unlock()
	if t.memory == nil || t.closed || capped == nil {
		return
	}
	t.capping.Lock()
	defer t.capping.Unlock()
	if max(bytes-capped.cap, capped.cap-bytes) >= capStep &&
		t.memory.dir.write(capped.name+"/"+t.pick("memory.limit_in_bytes", "memory.max"), strconv.FormatInt(bytes, 10)) == nil {
		capped.cap = bytes
	}
}
