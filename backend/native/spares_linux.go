package native

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/cellar/cellar"
)

const (
	// maxShapes bounds how many sets of limits one template keeps spares for.
	maxShapes = 4
	// refillDelay lets a sandbox's first cell have the processors before its replacement does.
	refillDelay = 5 * time.Millisecond
)

// shape holds what a sandbox is confined to when it is forked. The rest of a spec can come later.
type shape struct {
	memory, disk int64
	processes    int
	cpus         float64
}

func (s shape) request() cellar.Request {
	return cellar.Request{Spec: cellar.Spec{Limits: cellar.Limits{Memory: s.memory, Disk: s.disk, Processes: s.processes, CPUs: s.cpus}}}
}

// spares keeps sandboxes that are forked, confined and rehearsed, and have run no one's code.
type spares struct {
	template *template

	mu     sync.Mutex
	pools  []*pool // the one used last is last
	closed bool
}

type pool struct {
	shape   shape
	ready   []*sandbox
	filling *attempt
	dropped bool
}

// poolFor returns nil if the request cannot be served by a spare. The caller holds mu.
func (s *spares) poolFor(request cellar.Request) *pool {
	spec := &request.Spec
	if s.closed || s.template.backend.spares == 0 || len(spec.Mounts) > 0 || request.Workspace != "" || spec.FreshInterpreter {
		return nil
	}
	found := &pool{shape: shape{spec.Limits.Memory, spec.Limits.Disk, spec.Limits.Processes, spec.Limits.CPUs}}
	if i := slices.IndexFunc(s.pools, func(p *pool) bool { return p.shape == found.shape }); i >= 0 {
		found = s.pools[i]
		s.pools = slices.Delete(s.pools, i, i+1)
	} else if len(s.pools) == maxShapes {
		s.pools[0].drop()
		s.pools = slices.Delete(s.pools, 0, 1)
	}
	s.pools = append(s.pools, found)
	return found
}

// take returns a spare for the request, or nil, and starts to replace it.
func (s *spares) take(request cellar.Request) *sandbox {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := s.poolFor(request)
	if p == nil {
		return nil
	}
	defer s.refill(p, refillDelay)
	for len(p.ready) > 0 {
		spare := p.ready[0]
		p.ready = slices.Delete(p.ready, 0, 1)
		if spare.Err() == nil {
			return spare
		}
		_ = spare.Close(context.Background())
	}
	return nil
}

// fill waits until the request's pool is full.
func (s *spares) fill(ctx context.Context, request cellar.Request) error {
	s.mu.Lock()
	p := s.poolFor(request)
	if p == nil {
		s.mu.Unlock()
		return nil
	}
	try := s.refill(p, 0)
	s.mu.Unlock()
	select {
	case <-try.done:
		return try.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// refill starts to fill the pool, unless that is under way. The caller holds mu and the template.
func (s *spares) refill(p *pool, delay time.Duration) *attempt {
	if p.filling != nil {
		return p.filling
	}
	t := s.template
	try := &attempt{done: make(chan struct{})}
	p.filling = try
	t.hold()
	t.backend.background.Go(func() {
		defer t.release()
		defer close(try.done)
		time.Sleep(delay)
		s.mu.Lock()
		defer s.mu.Unlock()
		for try.err == nil && !p.dropped && len(p.ready) < t.backend.spares {
			s.mu.Unlock()
			spare, err := t.newSpare(p.shape)
			s.mu.Lock()
			if try.err = err; err == nil {
				p.ready = append(p.ready, spare)
			}
		}
		p.filling = nil
		if p.dropped {
			p.drop()
		}
	})
	return try
}

func (t *template) newSpare(shape shape) (*sandbox, error) {
	ctx, cancel := context.WithTimeout(t.backend.life, forkTimeout)
	defer cancel()
	spare, err := t.fork(ctx, shape.request())
	if err != nil {
		return nil, err
	}
	if err := spare.Rehearse(ctx); err != nil {
		_ = spare.Close(ctx)
		return nil, err
	}
	return spare, nil
}

func (p *pool) drop() {
	for _, spare := range p.ready {
		_ = spare.Close(context.Background()) // it has no mounts, so this does not wait
	}
	p.ready, p.dropped = nil, true
}

func (s *spares) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range s.pools {
		p.drop()
	}
	s.pools, s.closed = nil, true
}
