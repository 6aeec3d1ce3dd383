package cellar

import (
	"context"
	"log/slog"
	"maps"
	"sync"
	"time"
)

// Budget bounds what the sandboxes of all tenants take together, so that one
// tenant cannot cost another its sandboxes. A tenant may pass its [Share] while there is room.
//
// When memory runs short, the manager first pauses the sandboxes that have been idle for longest.
// Then new work waits, and after 5 s gets ErrFull with [ErrServerFull]. Only then are the
// sandboxes of the tenant that is furthest over its share ended, largest first. When the disk
// runs short, that tenant's uploads are refused and its code that writes is stopped.
type Budget struct {
	// Memory is in bytes. On a back end that is a [Gauge], it is never more
	// than what this process's cgroup or machine has left, and 0 stands for that.
	Memory int64
	// Disk is for lasting workspaces and saved state. It is never more
	// than what their file system has left, and 0 stands for that.
	Disk int64
}

// Share is a tenant's part of the [Budget], in bytes. For a zero field, it gets
// an equal part of what is left, beside the other tenants that have sandboxes.
type Share struct {
	Memory int64
	// Disk is a cap too, since stored files cannot be taken back.
	Disk int64
}

// SetShare gives the tenant a share from now on.
func (m *Manager) SetShare(share Share) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.shares[m.tenant] = share; share == (Share{}) {
		delete(m.shares, m.tenant)
	}
}

// AwaitMemory waits until the [Budget] has room for so many bytes, which the caller is about to allocate for
// the tenant. If no room comes, it returns ErrFull with ErrServerFull. Without a Budget it returns at once.
func (m *Manager) AwaitMemory(ctx context.Context, bytes int64) error {
	return m.memory.admitNow(ctx, m, "", bytes)
}

// Allotment compares the bytes in use (Used) with the bytes allowed (Of). Of is 0 without a [Budget].
type Allotment struct{ Used, Of int64 }

// Load is how full a manager is, with all its tenants.
type Load struct {
	Memory, Disk Allotment
	// Shortages counts what has been done for lack of room.
	Shortages map[Shortage]int64
}

// Shortage is something that was done because the server was full.
type Shortage struct {
	// Resource is "memory" or "disk", and Action is "paused", "refused" or "stopped".
	Resource, Action string
}

var (
	pausedForMemory  = Shortage{"memory", "paused"}
	refusedForMemory = Shortage{"memory", "refused"}
	stoppedForMemory = Shortage{"memory", "stopped"}
	refusedForDisk   = Shortage{"disk", "refused"}
	stoppedForDisk   = Shortage{"disk", "stopped"}
)

// Load measures all tenants together.
func (m *Manager) Load() Load {
	memory, disk := m.memory.latest(), m.divideDisk("")
	m.shortages.mu.Lock()
	defer m.shortages.mu.Unlock()
	counts := map[Shortage]int64{pausedForMemory: 0, refusedForMemory: 0, stoppedForMemory: 0, refusedForDisk: 0, stoppedForDisk: 0}
	maps.Copy(counts, m.shortages.counts)
	load := Load{Allotment{memory.used, memory.size()}, Allotment{Used: disk.used}, counts}
	if m.budgetsDisk() {
		load.Disk.Of = disk.size()
	}
	return load
}

type shortages struct {
	mu     sync.Mutex
	counts map[Shortage]int64
}

// noteShortage counts and logs one. The sandbox's id may be empty.
func (m *Manager) noteShortage(shortage Shortage, sandbox string) {
	m.shortages.mu.Lock()
	m.shortages.counts[shortage]++
	m.shortages.mu.Unlock()
	m.config.Logger.LogAttrs(context.Background(), slog.LevelWarn, ErrServerFull.Error(), slog.String("resource", shortage.Resource),
		slog.String("action", shortage.Action), slog.String("tenant", m.tenant), slog.String("sandbox", sandbox))
}

// shortageWait is how long new work waits for room.
const shortageWait = 5 * time.Second

// division is one resource at one moment, as it is divided among tenants.
type division struct {
	used, free int64
	// held has the tenants that hold any, or have sandboxes. given has the shares that were set.
	held, given map[string]int64
	// asked says that held is what the sandboxes last answered, which lags behind free.
	asked bool
}

func (d *division) size() int64 { return max(0, d.used+d.free) }

// floor is kept free, for what is taken between two looks.
func (d *division) floor() int64 { return min(d.size()/16, 512<<20) }

// shares returns the share of each tenant in held, and of one more.
func (d *division) shares(also string) map[string]int64 {
	shares := map[string]int64{also: 0}
	maps.Copy(shares, d.held)
	left, equals := d.size()-d.floor(), int64(0)
	for tenant := range shares {
		if left -= d.given[tenant]; d.given[tenant] == 0 {
			equals++
		}
	}
	for tenant := range shares {
		if shares[tenant] = d.given[tenant]; shares[tenant] == 0 {
			shares[tenant] = max(0, left) / equals
		}
	}
	return shares
}

// kept is what a tenant must leave free once it is over its share: room for the others to grow into theirs.
func (d *division) kept(tenant string, shares map[string]int64) int64 {
	var unused int64
	for other, share := range shares {
		if other != tenant {
			unused += max(0, share-d.held[other])
		}
	}
	return max(d.floor(), min(unused, d.size()/4))
}

// room is how much more the tenant may take now. It is negative if it has too much.
func (d *division) room(tenant string) int64 {
	shares := d.shares(tenant)
	return max(min(shares[tenant]-d.held[tenant], d.free-d.floor()), d.free-d.kept(tenant, shares))
}

// furthestOver returns the tenant that holds the most beyond its share, or is nearest to that.
func (d *division) furthestOver() (worst string, excess int64, found bool) {
	for tenant := range d.held {
		worst = tenant
	}
	shares := d.shares(worst)
	for tenant, held := range d.held {
		if over := held - shares[tenant]; held > 0 && (!found || over > excess) {
			worst, excess, found = tenant, over, true
		}
	}
	return worst, excess, found
}

// tenantsNow returns the tenants that exist, and the shares that were set.
func (s *shared) tenantsNow() (tenants map[*Manager]int, shares map[string]Share) {
	s.mu.Lock()
	defer s.mu.Unlock()
	tenants = map[*Manager]int{} // to the number of its places
	for _, pointer := range s.tenants {
		if tenant := pointer.Value(); tenant != nil {
			tenants[tenant] = tenant.live
		}
	}
	return tenants, maps.Clone(s.shares)
}
