package forked

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/guest/client"
)

var errServerFull = fmt.Errorf("%w: it was killed because %w", cellar.ErrLost, cellar.ErrServerFull)

// Memory implements [cellar.Gauge].
func (b *Backend) Memory() cellar.MemoryReading {
	size, available := b.cgroups.Room()
	return cellar.MemoryReading{Size: size, Available: available, Tenants: b.cgroups.TenantMemory()}
}

// CapMemory implements [cellar.Gauge].
func (b *Backend) CapMemory(tenant string, bytes int64) { b.cgroups.CapTenant(tenant, bytes) }

// groupFigures is what a sandbox's cgroup says of it.
type groupFigures struct {
	kills    int64
	ownLimit bool // the kills were for the sandbox's own cap
	cpu      time.Duration
}

func (s *sandbox) figures() groupFigures {
	read := groupFigures{kills: s.group.OOMKills(), cpu: s.group.CPUTime()}
	read.ownLimit = read.kills > 0 && s.group.ReachedOwnLimit()
	if last := s.last.Load(); last != nil { // which is stored before the cgroup goes
		return *last
	}
	return read
}

// Execute adds what only the host can see: kills by the hard cap of the sandbox, or by one above it.
func (s *sandbox) Execute(ctx context.Context, execution cellar.Execution) (*cellar.Result, error) {
	result, err := s.Instance.Execute(ctx, execution)
	if err != nil || result.Status == cellar.StatusOK && result.Recovery == nil {
		return result, s.explain(err)
	}
	if read := s.figures(); s.oomKills.Swap(read.kills) < read.kills {
		if client.WasKilled(result) {
			result.Status = cellar.StatusOutOfMemory
		}
		result.ServerFull = !read.ownLimit
	}
	return result, nil
}

// Err says so if the sandbox was lost to the server's lack of memory.
func (s *sandbox) Err() error { return s.explain(s.Instance.Err()) }

func (s *sandbox) explain(err error) error {
	if errors.Is(err, cellar.ErrLost) {
		if read := s.figures(); read.kills > 0 && !read.ownLimit {
			return errServerFull
		}
	}
	return err
}

// MemoryHeld implements [cellar.Meter].
func (s *sandbox) MemoryHeld() int64 { return s.group.Memory() }

// CPUTime implements [cellar.Meter].
func (s *sandbox) CPUTime() time.Duration {
	cpu := s.group.CPUTime()
	if last := s.last.Load(); last != nil {
		return last.cpu
	}
	return cpu
}

// Usage prefers the cgroup's figures to the guest's.
func (s *sandbox) Usage(ctx context.Context) (cellar.Usage, error) {
	return s.CompleteUsage(ctx, cellar.Usage{Memory: s.MemoryHeld(), CPUTime: s.CPUTime()})
}
