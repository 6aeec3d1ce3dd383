package native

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
	// templateLife is how long sandboxes go on sharing one address layout and hash seed.
	templateLife = time.Hour
	// Beyond the keptLines that were used last, a line that has been idle for idleLineLife ends.
	keptLines    = 8
	idleLineLife = 10 * time.Minute
)

// lineKey tells apart sandboxes that may not share a template.
type lineKey struct {
	tenant      string
	environment *boot.Environment
	threads     int // libraries size their pools at import
}

// line is a succession of templates. backend.mu guards it.
type line struct {
	current  *template
	starting *attempt
	lastUsed time.Time
}

type attempt struct {
	done chan struct{}
	err  error
}

// template returns the request's template, which the caller releases, and starts one if need be.
func (b *backend) template(ctx context.Context, request cellar.Request) (*template, error) {
	environment, err := boot.Pick(b.environments, request.Spec.Environment)
	if err != nil {
		return nil, err
	}
	threads := min(runtime.NumCPU(), max(2, int(math.Ceil(request.Spec.Limits.CPUs))))
	key := lineKey{request.Tenant, environment, threads}
	for {
		b.mu.Lock()
		if b.life.Err() != nil {
			b.mu.Unlock()
			return nil, fmt.Errorf("%w: the back end is closed", cellar.ErrClosed)
		}
		l := b.line(key)
		current := l.current
		usable := current != nil && current.alive() && !current.stalled.Load()
		if l.starting == nil && (!usable || time.Since(current.started) > templateLife) {
			b.startTemplate(key, l)
		}
		starting := l.starting
		if usable { // an old one serves until its successor is ready
			current.hold()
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

// line finds or makes the key's line. The caller holds mu.
func (b *backend) line(key lineKey) *line {
	if first := b.unclaimed; first != nil && first.environment == key.environment && first.threads == key.threads {
		unused := b.lines[*first]
		delete(b.lines, *first)
		b.lines[key], b.unclaimed = unused, nil
	}
	l := b.lines[key]
	if l == nil {
		b.endIdleLines()
		l = &line{}
		b.lines[key] = l
	}
	l.lastUsed = time.Now()
	return l
}

// endIdleLines keeps tenants that come and go from leaving a template each. The caller holds mu.
func (b *backend) endIdleLines() {
	keys := slices.SortedFunc(maps.Keys(b.lines), func(x, y lineKey) int { return b.lines[y].lastUsed.Compare(b.lines[x].lastUsed) })
	for _, key := range keys[min(keptLines, len(keys)):] {
		l := b.lines[key]
		if l.starting != nil || time.Since(l.lastUsed) < idleLineLife || b.unclaimed != nil && *b.unclaimed == key {
			continue
		}
		delete(b.lines, key)
		if l.current != nil {
			b.background.Go(l.current.retire)
		}
	}
}

// startTemplate runs apart from any caller, since others may come to wait for it. The caller holds mu.
func (b *backend) startTemplate(key lineKey, l *line) {
	try := &attempt{done: make(chan struct{})}
	l.starting = try
	b.background.Go(func() {
		defer close(try.done)
		var retired *template
		started, err := newTemplate(b, key)
		b.mu.Lock()
		try.err, l.starting = err, nil
		if err == nil && b.life.Err() == nil {
			retired, l.current = l.current, started
		} else if err == nil {
			retired = started
		}
		b.mu.Unlock()
		if retired != nil {
			retired.retire()
		}
	})
}
