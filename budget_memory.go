package cellar

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/cellar/cellar/internal/text/bytesize"
)

const (
	// Memory is looked at often enough for code that fills this many bytes a second, within these bounds.
	fastestGrowth             = 8 << 30
	shortestLook, longestLook = 20 * time.Millisecond, 250 * time.Millisecond
	// newSandboxMemory is about what a sandbox takes before it has run anything.
	newSandboxMemory = 16 << 20
)

// memoryBudget measures the memory in rounds, and lets work begin when there is room for it. A nil one lets all work begin.
type memoryBudget struct {
	*shared
	gauge Gauge // or nil
	wake  chan struct{}
	// These belong to the goroutine that watches.
	pauses []*pause
	stop   stop
	// calm is when memory was last not pressing, or a sandbox was last ended.
	calm time.Time

	mu       sync.Mutex
	last     division
	next     chan struct{} // closed when the next round ends
	easing   bool          // sandboxes are being paused
	promised int64         // to work that is beginning, and may not show yet
	spent    int64         // by such work since the last round
	waiting  map[*wish]struct{}
}

// wish is work that waits for room.
type wish struct {
	tenant string
	need   int64
	since  time.Time
}

func newMemoryBudget(s *shared) *memoryBudget {
	gauge, _ := s.backend.(Gauge)
	if s.config.Budget == nil || gauge == nil && s.config.Budget.Memory <= 0 {
		return nil
	}
	b := &memoryBudget{shared: s, gauge: gauge, wake: make(chan struct{}, 1), next: make(chan struct{}), waiting: map[*wish]struct{}{}}
	b.last, _ = b.measure()
	s.work.Go(b.watch)
	return b
}

func (b *memoryBudget) latest() division {
	if b == nil {
		return division{}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.last
}

func (b *memoryBudget) watch() {
	for {
		d, spare := b.measure()
		easing := b.relieve(&d, spare)
		b.setCaps(&d, spare)
		b.mu.Lock()
		close(b.next)
		b.last, b.next, b.easing, b.spent = d, make(chan struct{}), easing, 0
		b.mu.Unlock()
		wait := time.Duration(float64(d.free-d.floor()) / fastestGrowth * float64(time.Second))
		select {
		case <-b.closing.Done():
			return
		case <-b.wake:
		case <-time.After(min(max(wait, shortestLook), longestLook)):
		}
	}
}

// setCaps is for code that grows faster than we look: what Linux then kills must be the same tenant's.
// Within its share, a tenant may take what the machine can spare, and another's is taken back.
func (b *memoryBudget) setCaps(d *division, spare int64) {
	if b.gauge == nil {
		return
	}
	for tenant, held := range d.held {
		b.gauge.CapMemory(tenant, held+max(0, d.room(tenant), min(d.shares(tenant)[tenant]-held, spare))+d.floor()/4)
	}
}

// measure also returns what the machine can spare, whatever the budget.
func (b *memoryBudget) measure() (d division, spare int64) {
	reading, budget := MemoryReading{Available: 1 << 60}, b.config.Budget.Memory
	if b.gauge != nil {
		reading = b.gauge.Memory()
	}
	d = division{held: map[string]int64{}, given: map[string]int64{}, asked: reading.Tenants == nil}
	if d.asked {
		reading.Tenants = b.askSandboxes()
	}
	tenants, shares := b.tenantsNow()
	for tenant, places := range tenants {
		if name := tenant.tenant; places > 0 { // what the others hold is spares, or on its way back
			d.held[name] = reading.Tenants[name]
			d.used += d.held[name]
		}
	}
	for name, share := range shares {
		d.given[name] = share.Memory
	}
	margin := min(max(reading.Size/20, 48<<20), 512<<20) // for this process's own growth
	if d.free = reading.Available - margin; budget > 0 {
		d.free = min(d.free, budget-d.used)
	}
	return d, reading.Available - margin/2
}

// comfort is the free memory at which no sandbox is paused: enough for one cell to grow to its limit.
func (b *memoryBudget) comfort(d *division) int64 {
	limit := b.config.Spec.Limits.or(DefaultLimits()).Memory
	return d.floor() + min(max(limit, d.size()/8), d.size()/3)
}

// admit waits until the tenant has room for work that will take need bytes. The caller calls begun once those are taken.
func (b *memoryBudget) admit(ctx context.Context, m *Manager, sandbox string, need int64) (begun func(), err error) {
	if b == nil {
		return func() {}, nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	need = max(0, min(need, b.last.size()-2*b.last.floor())) // or it could never begin
	if b.last.free-b.promised-b.spent-need < max(b.comfort(&b.last), b.last.size()/4) {
		if err := b.await(ctx, &wish{m.tenant, need, time.Now()}); err != nil {
			if errors.Is(err, ErrServerFull) {
				m.noteShortage(refusedForMemory, sandbox)
			}
			return nil, err
		}
	}
	b.promised += need
	return func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.promised, b.spent = b.promised-need, b.spent+need
	}, nil
}

// admitNow is admit for work that takes its memory at once.
func (b *memoryBudget) admitNow(ctx context.Context, m *Manager, sandbox string, need int64) error {
	begun, err := b.admit(ctx, m, sandbox, need)
	if err == nil {
		begun()
	}
	return err
}

// await needs mu, and releases it while it waits.
func (b *memoryBudget) await(ctx context.Context, w *wish) error {
	b.waiting[w] = struct{}{}
	defer delete(b.waiting, w)
	select {
	case b.wake <- struct{}{}:
	default:
	}
	for {
		next := b.next
		b.mu.Unlock()
		var err error
		select {
		case <-next:
		case <-ctx.Done():
			err = ctx.Err()
		case <-b.closing.Done():
			err = errManagerClosed
		}
		b.mu.Lock()
		late, fits := time.Since(w.since) >= shortageWait, b.last.room(w.tenant)-b.promised-b.spent >= w.need
		switch {
		case err != nil, fits && (late || !b.easing):
			return err
		case late:
			return errorf(errors.Join(ErrFull, ErrServerFull), "%v: it has no memory for more work, and %s: close sandboxes, or try again later",
				ErrServerFull, b.last.standing(w.tenant))
		}
	}
}

// standing says how a tenant compares with its share.
func (d *division) standing(tenant string) string {
	return "this tenant holds " + bytesize.Format(d.held[tenant]>>20<<20) + " with a share of " + bytesize.Format(d.shares(tenant)[tenant]>>20<<20)
}
