// Package spares keeps sandboxes that are started and have run no one's code.
package spares

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/cellar/cellar/internal/warnings"
)

// maxShapes bounds how many kinds of sandbox have spares. The one used longest ago gives way.
const maxShapes = 4

// Sandbox is what a [Pool] holds.
type Sandbox interface {
	Err() error
	Close(ctx context.Context) error
}

// Pool keeps spares for each shape. A shape holds the settings that cannot change once a sandbox has started.
type Pool[K comparable, S Sandbox] struct {
	// Delay is the wait before a spare is replaced, which leaves the processors to its first cell. Set it before use.
	Delay time.Duration

	size  int
	start func(context.Context, K) (S, error)
	log   *warnings.Log

	life       context.Context
	end        context.CancelFunc
	background sync.WaitGroup

	mu     sync.Mutex
	groups []*group[K, S] // from least to most recently used
}

// group holds the spares of one shape.
type group[K comparable, S Sandbox] struct {
	shape   K
	ready   []S
	filling *attempt
	dropped bool
}

// attempt is one run of fill, which any number of callers can wait for.
type attempt struct {
	done chan struct{}
	err  error
}

// New returns a pool that keeps size spares of each shape that it is asked for.
// The context given to start ends when the pool is closed.
func New[K comparable, S Sandbox](size int, log *warnings.Log, start func(context.Context, K) (S, error)) *Pool[K, S] {
	p := &Pool[K, S]{Delay: 50 * time.Millisecond, size: size, log: log, start: start}
	p.life, p.end = context.WithCancel(context.Background())
	return p
}

// Take returns a live spare if one is ready.
func (p *Pool[K, S]) Take(shape K) (spare S, ok bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, s := range p.groups {
		for s.shape == shape && len(s.ready) > 0 {
			first := s.ready[0]
			s.ready = slices.Delete(s.ready, 0, 1)
			if first.Err() == nil {
				return first, true
			}
			p.discard(first)
		}
	}
	return spare, false
}

// Fill waits until the shape has all its spares.
func (p *Pool[K, S]) Fill(ctx context.Context, shape K) error {
	try := p.refill(shape, 0)
	if try == nil {
		return nil
	}
	select {
	case <-try.done:
		return try.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// refill starts to make the missing spares, unless that is under way. It returns nil if the pool keeps none.
func (p *Pool[K, S]) refill(shape K, delay time.Duration) *attempt {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.size <= 0 || p.life.Err() != nil {
		return nil
	}
	s := p.groupFor(shape)
	if s.filling == nil {
		try := &attempt{done: make(chan struct{})}
		s.filling = try
		p.background.Go(func() {
			defer close(try.done)
			time.Sleep(delay)
			if try.err = p.fill(s); try.err != nil && p.life.Err() == nil {
				p.log.Warn("cannot make a spare sandbox", "error", try.err)
			}
		})
	}
	return s.filling
}

// fill stops at the first failure, so that a broken engine is not asked over and over.
func (p *Pool[K, S]) fill(s *group[K, S]) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	defer func() { s.filling = nil }()
	for !s.dropped && len(s.ready) < p.size {
		p.mu.Unlock()
		spare, err := p.start(p.life, s.shape)
		p.mu.Lock()
		if err != nil {
			return err
		}
		if s.dropped {
			p.discard(spare)
		} else {
			s.ready = append(s.ready, spare)
		}
	}
	return nil
}

// The caller of groupFor, drop and discard holds mu.

func (p *Pool[K, S]) groupFor(shape K) *group[K, S] {
	found := &group[K, S]{shape: shape}
	if i := slices.IndexFunc(p.groups, func(s *group[K, S]) bool { return s.shape == shape }); i >= 0 {
		found = p.groups[i]
		p.groups = slices.Delete(p.groups, i, i+1)
	} else if len(p.groups) == maxShapes {
		p.drop(p.groups[0])
		p.groups = slices.Delete(p.groups, 0, 1)
	}
	p.groups = append(p.groups, found)
	return found
}

func (p *Pool[K, S]) drop(s *group[K, S]) {
	for _, spare := range s.ready {
		p.discard(spare)
	}
	s.ready, s.dropped = nil, true
}

func (p *Pool[K, S]) discard(spare S) {
	p.background.Go(func() { p.log.Removal(spare.Close(context.Background())) })
}

// Close destroys the spares, and waits until they are gone.
func (p *Pool[K, S]) Close() {
	p.mu.Lock()
	p.end()
	for _, s := range p.groups {
		p.drop(s)
	}
	p.groups = nil
	p.mu.Unlock()
	p.background.Wait()
}
