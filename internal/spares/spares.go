// Package spares keeps sandboxes that are started and have run no one's code.
package spares

import (
	"context"
	"slices"
	"sync"
	"time"
)

// maxShapes bounds how many kinds of sandbox have spares. The one used longest ago gives way.
const maxShapes = 4

// Sandbox is what a [Pool] holds.
type Sandbox interface {
	Err() error
	Close(ctx context.Context) error
}

// Pool keeps spares for each shape: all that must be settled when a sandbox starts.
type Pool[K comparable, S Sandbox] struct {
	// Delay lets a sandbox's first cell have the processors before its replacement does. Set it before use.
	Delay time.Duration

	size  int
	start func(context.Context, K) (S, error)

	life       context.Context
	end        context.CancelFunc
	background sync.WaitGroup

	mu      sync.Mutex
	shelves []*shelf[K, S] // the one used last is last
}

type shelf[K comparable, S Sandbox] struct {
	shape   K
	ready   []S
	filling *attempt
	dropped bool
}

type attempt struct {
	done chan struct{}
	err  error
}

// New returns a pool that keeps size spares of each shape that it is asked for.
// The context given to start ends when the pool is closed.
func New[K comparable, S Sandbox](size int, start func(context.Context, K) (S, error)) *Pool[K, S] {
	p := &Pool[K, S]{Delay: 50 * time.Millisecond, size: size, start: start}
	p.life, p.end = context.WithCancel(context.Background())
	return p
}

// Take returns a live spare if one is ready. Call [Pool.Refill] once the caller has its sandbox.
func (p *Pool[K, S]) Take(shape K) (spare S, ok bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, s := range p.shelves {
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

// Refill starts to make up the shape's spares.
func (p *Pool[K, S]) Refill(shape K) { p.refill(shape, p.Delay) }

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

func (p *Pool[K, S]) refill(shape K, delay time.Duration) *attempt {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.size <= 0 || p.life.Err() != nil {
		return nil
	}
	s := p.shelfFor(shape)
	if s.filling == nil {
		try := &attempt{done: make(chan struct{})}
		s.filling = try
		p.background.Go(func() {
			defer close(try.done)
			time.Sleep(delay)
			try.err = p.fill(s)
		})
	}
	return s.filling
}

// fill stops at the first failure, so that a broken engine is not asked over and over.
func (p *Pool[K, S]) fill(s *shelf[K, S]) error {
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

// The caller of shelfFor, drop and discard holds mu.

func (p *Pool[K, S]) shelfFor(shape K) *shelf[K, S] {
	found := &shelf[K, S]{shape: shape}
	if i := slices.IndexFunc(p.shelves, func(s *shelf[K, S]) bool { return s.shape == shape }); i >= 0 {
		found = p.shelves[i]
		p.shelves = slices.Delete(p.shelves, i, i+1)
	} else if len(p.shelves) == maxShapes {
		p.drop(p.shelves[0])
		p.shelves = slices.Delete(p.shelves, 0, 1)
	}
	p.shelves = append(p.shelves, found)
	return found
}

func (p *Pool[K, S]) drop(s *shelf[K, S]) {
	for _, spare := range s.ready {
		p.discard(spare)
	}
	s.ready, s.dropped = nil, true
}

func (p *Pool[K, S]) discard(spare S) {
	p.background.Go(func() { _ = spare.Close(context.Background()) })
}

// Close destroys the spares, and waits until they are gone.
func (p *Pool[K, S]) Close() {
	p.mu.Lock()
	p.end()
	for _, s := range p.shelves {
		p.drop(s)
	}
	p.shelves = nil
	p.mu.Unlock()
	p.background.Wait()
}
