package forked

import (
	"context"
	"fmt"
	"maps"
	"math"
	"runtime"
	"slices"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/guest/boot"
)

const (
	// templateLife bounds how long new sandboxes share one address layout and hash seed, as forks of a template do.
	templateLife = time.Hour
	// A slot that has been idle for idleSlotLife is dropped, unless it is among the keptSlots used last.
	keptSlots    = 8
	idleSlotLife = 10 * time.Minute
)

// Key tells apart sandboxes that may not share a template.
type Key struct {
	Tenant      string
	Environment *boot.Environment
	Threads     int // libraries size their thread pools when they are imported
	// Reach names host folders that must be known when the template starts.
	Reach string
}

// slot holds a key's template, which is replaced when it dies, stalls or grows old. backend.mu guards it.
type slot struct {
	current  *template
	starting *attempt
	lastUsed time.Time
}

// attempt is the start of one template, which any number of callers can wait for.
type attempt struct {
	done chan struct{}
	err  error
}

// template returns the request's template, which the caller releases, and starts one if need be.
func (b *Backend) template(ctx context.Context, request cellar.Request) (*template, error) {
	b.log.Use(request.Logger)
	environment, err := boot.Pick(b.environments, request.Spec.Environment)
	if err != nil {
		return nil, err
	}
	threads := min(runtime.NumCPU(), max(2, int(math.Ceil(request.Spec.Limits.CPUs))))
	key := Key{Tenant: request.Tenant, Environment: environment, Threads: threads}
	if b.config.Reach != nil {
		key.Reach = b.config.Reach(request)
	}
	for {
		b.mu.Lock()
		if b.life.Err() != nil {
			b.mu.Unlock()
			return nil, fmt.Errorf("%w: the back end is closed", cellar.ErrClosed)
		}
		s := b.slot(key)
		current := s.current
		usable := current != nil && current.alive() && !current.stalled.Load()
		if s.starting == nil && (!usable || time.Since(current.started) > templateLife) {
			b.startTemplate(key, s)
		}
		starting := s.starting
		if usable { // an old one serves until its successor is ready
			current.hold()
			current.tenant.Store(&key.Tenant)
		}
		b.mu.Unlock()
		if usable {
			return current, nil
		}
		select {
		case <-starting.done:
			if starting.err != nil {
				return nil, starting.err
			}
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// slot finds or makes the key's slot. The caller holds mu.
func (b *Backend) slot(key Key) *slot {
	if first := b.unclaimed; first != nil && first.Environment == key.Environment && first.Threads == key.Threads && first.Reach == key.Reach {
		unused := b.slots[*first]
		delete(b.slots, *first)
		b.slots[key], b.unclaimed = unused, nil
	}
	s := b.slots[key]
	if s == nil {
		b.endIdleSlots()
		s = &slot{}
		b.slots[key] = s
	}
	s.lastUsed = time.Now()
	return s
}

// endIdleSlots keeps tenants that come and go from leaving a template each. The caller holds mu.
func (b *Backend) endIdleSlots() {
	keys := slices.SortedFunc(maps.Keys(b.slots), func(x, y Key) int { return b.slots[y].lastUsed.Compare(b.slots[x].lastUsed) })
	for _, key := range keys[min(keptSlots, len(keys)):] {
		s := b.slots[key]
		if s.starting != nil || time.Since(s.lastUsed) < idleSlotLife || b.unclaimed != nil && *b.unclaimed == key {
			continue
		}
		delete(b.slots, key)
		if s.current != nil {
			b.background.Go(s.current.retire)
		}
	}
}

// startTemplate uses no caller's context, since other callers may wait for it too. The caller holds mu.
func (b *Backend) startTemplate(key Key, s *slot) {
	try := &attempt{done: make(chan struct{})}
	s.starting = try
	b.background.Go(func() {
		defer close(try.done)
		var retired *template
		started, err := b.newTemplateWithWhatLoads(key)
		b.mu.Lock()
		try.err, s.starting = err, nil
		if err == nil && b.life.Err() == nil {
			retired, s.current = s.current, started
		} else if err == nil {
			retired = started
		}
		b.mu.Unlock()
		if err != nil && b.life.Err() == nil { // no caller hears of it while an old template still serves
			b.log.Warn("cannot start a template", "error", err)
		}
		if retired != nil {
			retired.retire()
		}
	})
}

// newTemplateWithWhatLoads leaves out default preloads until a template starts, as only speed depends on them.
func (b *Backend) newTemplateWithWhatLoads(key Key) (*template, error) {
	started, err := newTemplate(b, key)
	if err == nil || b.life.Err() != nil {
		return started, err
	}
	fewer, module := key.Environment.WithFewerPreloads(err)
	if fewer == nil {
		return nil, err
	}
	cause := err
	key.Environment = fewer
	if started, err = b.newTemplateWithWhatLoads(key); err == nil {
		b.log.LeftOut(module + ": " + cause.Error())
	}
	return started, err
}
