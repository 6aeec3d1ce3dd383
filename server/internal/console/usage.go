package console

import (
	"context"
	"maps"
	"math"
	"sync"
	"time"

	"github.com/cellar/cellar"
)

const (
	// usageLife is how long a reading serves, however many consoles are open.
	usageLife = 1500 * time.Millisecond
	// usagePace makes that longer for a crowd, so that a list costs at most 200 readings a second.
	usagePace = 5 * time.Millisecond
	// usageWidth bounds the readings that one request has under way.
	usageWidth = 32
	// usageWait is how long a request waits for new readings. Later ones serve the next request.
	usageWait    = 250 * time.Millisecond
	usageTimeout = 10 * time.Second
	// usageMemory is how long the reading of a sandbox that nobody watches is kept.
	usageMemory = time.Minute
)

// usage leaves out what the back end does not know.
type usage struct {
	MemoryBytes int64   `json:"memory_bytes,omitempty"`
	DiskBytes   *int64  `json:"disk_bytes,omitempty"`
	CPUSeconds  float64 `json:"cpu_seconds,omitempty"`
	// CPUShare is the number of cores in use between the last two readings.
	CPUShare *float64 `json:"cpu_share,omitempty"`
}

func (u usage) percent() int {
	if u.CPUShare == nil {
		return 0
	}
	return int(math.Round(*u.CPUShare * 100))
}

// meter measures sandboxes while they are watched.
type meter struct {
	mu       sync.Mutex
	readings map[string]*reading // by sandbox id
}

type reading struct {
	usage
	taken time.Time
	// pending is closed when the next reading is in. It is nil if none is under way.
	pending chan struct{}
}

// read returns the usage of each sandbox. One that does not answer holds up no other.
func (m *meter) read(ctx context.Context, manager *cellar.Manager, ids ...string) []usage {
	readings, awaited := m.refresh(manager, ids)
	ctx, cancel := context.WithTimeout(ctx, usageWait)
	defer cancel()
	for _, pending := range awaited {
		select {
		case <-pending:
		case <-ctx.Done():
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	usages := make([]usage, len(ids))
	for i, reading := range readings {
		usages[i] = reading.usage
	}
	return usages
}

func (m *meter) refresh(manager *cellar.Manager, ids []string) (readings []*reading, awaited []chan struct{}) {
	m.mu.Lock()
	defer m.mu.Unlock()
	life, turns := max(usageLife, time.Duration(len(ids))*usagePace), make(chan struct{}, usageWidth)
	maps.DeleteFunc(m.readings, func(_ string, r *reading) bool { return r.pending == nil && time.Since(r.taken) > life+usageMemory })
	for _, id := range ids {
		r := m.readings[id]
		if r == nil {
			r = &reading{}
			m.readings[id] = r
		}
		if r.pending == nil && time.Since(r.taken) > life {
			r.pending = make(chan struct{})
			awaited = append(awaited, r.pending)
			go func() {
				turns <- struct{}{}
				m.take(manager, id, r)
				<-turns
			}()
		}
		readings = append(readings, r)
	}
	return readings, awaited
}

func (m *meter) take(manager *cellar.Manager, id string, r *reading) {
	next := measure(manager, id)
	m.mu.Lock()
	defer m.mu.Unlock()
	now := time.Now()
	if r.CPUSeconds > 0 && next.CPUSeconds >= r.CPUSeconds {
		next.CPUShare = new((next.CPUSeconds - r.CPUSeconds) / now.Sub(r.taken).Seconds())
	}
	close(r.pending)
	*r = reading{usage: next, taken: now}
}

// measure gives no figures for a sandbox that has ended or does not answer.
func measure(manager *cellar.Manager, id string) usage {
	ctx, cancel := context.WithTimeout(context.Background(), usageTimeout)
	defer cancel()
	sandbox, err := manager.Get(ctx, id)
	if err != nil {
		return usage{}
	}
	used, err := sandbox.Usage(ctx)
	if err != nil || used == (cellar.Usage{}) {
		return usage{}
	}
	return usage{MemoryBytes: used.Memory, DiskBytes: &used.Disk, CPUSeconds: used.CPUTime.Seconds()}
}
