package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/cellar/cellar"
)

const (
	// Use is recorded in the lease ten times per TTL, within these bounds.
	shortestReport, longestReport = time.Second, time.Minute
	// reconnectDelay spaces out the connections to a pod that keeps dropping them.
	reconnectDelay = time.Second
)

// sandbox outlasts its connections: a stream through the API server can break
// while the pod lives on, and a reset, a pause or a rollback by any process replaces the pod.
type sandbox struct {
	cellar.UnsupportedInstance
	backend   *backend
	id, lease string
	given     cellar.Request // with this process's host functions and secrets
	keeping   cellar.Keeping
	kept      bool // in a bucket

	// life ends, with the reason as its cause, when the sandbox does or this process lets go of it.
	life    context.Context
	end     context.CancelCauseFunc
	current atomic.Pointer[pod] // nil if it was found paused
	podLock chan struct{}       // held to replace current

	mu      sync.Mutex
	ttl     time.Duration
	calls   int
	unsaved time.Time // the last use, until it is in the lease

	// The rest is for a sandbox that is kept.
	self                              string       // names this value among the lease's users
	paused, partGone                  atomic.Bool  // when it last looked, and last saved
	changing, downloads, inBackground atomic.Int32 // calls and saves in progress
	untold                            atomic.Pointer[map[string]int]
	news                              sync.Map // by kernel, for the result that it has just given
	resuming                          singleflight.Group

	turnLock chan struct{} // held for what follows
	turn     turn
	tending  bool
	saveDue  time.Time
	saveRest time.Duration
}

// newSandbox takes no pod for a paused one.
func (b *backend) newSandbox(r *record, own cellar.Request, first *pod) *sandbox {
	s := &sandbox{
		backend: b, id: r.ID, lease: r.leaseName(), given: own, keeping: own.Keeping, kept: r.Kept != nil,
		podLock: make(chan struct{}, 1), turnLock: make(chan struct{}, 1), ttl: r.Limits.TTL, self: newID(),
	}
	s.life, s.end = context.WithCancelCause(context.Background())
	if s.paused.Store(first == nil); first != nil {
		s.adopt(first)
	}
	go s.keepReporting()
	return s
}

// adopt makes p the sandbox's connection, until either of them ends.
func (s *sandbox) adopt(p *pod) {
	p.FollowNetwork(s.storedNetwork)
	s.current.Store(p)
	s.paused.Store(false)
	since := time.Now()
	go func() {
		select {
		case <-s.life.Done():
			p.Detach()
		case <-p.Ended():
			time.Sleep(reconnectDelay - time.Since(since))
			_, _ = s.connection(s.life) // so that Err learns of an ending
		}
	}()
}

func (s *sandbox) lock(ctx context.Context, lock chan struct{}) error {
	select {
	case lock <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-s.life.Done():
		return s.Err()
	}
}

// connection returns a live one, or why there is none. It does not resume a paused sandbox.
func (s *sandbox) connection(ctx context.Context) (*pod, error) {
	if p := s.current.Load(); p != nil && p.Err() == nil || s.Err() != nil {
		return p, s.Err()
	}
	if err := s.lock(ctx, s.podLock); err != nil {
		return nil, err
	}
	defer func() { <-s.podLock }()
	if p := s.current.Load(); p != nil && p.Err() == nil || s.Err() != nil {
		return p, s.Err()
	}
	p, _, err := s.backend.reach(ctx, s.lease, s.id, s.given)
	if err != nil {
		if errors.Is(err, errPaused) {
			s.paused.Store(true)
		}
		return nil, s.learn(err)
	}
	s.adopt(p)
	return p, nil
}

// learn ends the sandbox if that is what an error from its record says.
func (s *sandbox) learn(err error) error {
	if _, ended := errors.AsType[*ending](err); ended {
		s.end(err)
	} else if errors.Is(err, cellar.ErrNotFound) {
		s.end(fmt.Errorf("%w by another process", cellar.ErrClosed))
	} else {
		return err
	}
	return s.Err()
}

func (s *sandbox) ID() string { return s.id }

func (s *sandbox) Err() error { return context.Cause(s.life) }

// use counts a call as use of the sandbox, until done.
func (s *sandbox) use() (done func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls++
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.calls--
		s.unsaved = time.Now()
	}
}

// keepReporting records use in the lease, away from any cell's path. The
// supervisor keeps the TTL itself; this is for listings and the sweep.
func (s *sandbox) keepReporting() {
	for {
		s.mu.Lock()
		interval := min(max(s.ttl/10, shortestReport), longestReport)
		s.mu.Unlock()
		select {
		case <-s.life.Done():
			return
		case <-time.After(interval):
		}
		s.mu.Lock()
		if s.calls > 0 {
			s.unsaved = time.Now()
		}
		used := s.unsaved
		s.mu.Unlock()
		if !used.IsZero() {
			_ = s.report(s.life, used, 0)
		}
	}
}

// report records a use, and a new TTL unless that is 0.
func (s *sandbox) report(ctx context.Context, used time.Time, ttl time.Duration) error {
	r, err := s.update(ctx, func(r *record) error {
		if used.After(r.used) {
			r.used = used
		}
		if ttl != 0 {
			r.Limits.TTL = ttl
		}
		return nil
	})
	if err != nil {
		return s.learn(err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ttl = r.Limits.TTL
	if !s.unsaved.After(used) {
		s.unsaved = time.Time{}
	}
	return nil
}

func (s *sandbox) Renew(ctx context.Context, ttl time.Duration) error {
	if err := s.report(ctx, time.Now(), ttl); err != nil {
		return err
	}
	return s.do(ctx, func(p *pod) error { return p.KeepTTL(ctx, podTTL(ttl, s.kept)) })
}

// Detach is also what the manager does at the TTL.
func (s *sandbox) Detach() {
	if s.kept && s.Err() == nil {
		s.part()
		defer s.backend.lookAfter(s.lease, s.id)
	}
	s.letGo()
}

func (s *sandbox) letGo() { s.end(cellar.ErrClosed) }

// Close keeps the record of a sandbox that has ended by itself, for other processes to read.
func (s *sandbox) Close(ctx context.Context) error {
	defer s.letGo()
	cluster := s.backend.cluster
	r, err := cluster.getRecord(ctx, s.lease, s.id)
	switch {
	case errors.Is(err, cellar.ErrNotFound):
		return nil
	case err != nil || r.Ending != nil:
		return err
	case r.outlived() != nil:
		if _, err := cluster.checkRecord(ctx, s.lease, s.id); !errors.Is(err, cellar.ErrExpired) && !errors.Is(err, cellar.ErrNotFound) {
			return err
		}
		return nil
	}
	// The record goes first, so that other processes do not take the sandbox for lost.
	if err := cluster.removeRecord(ctx, r.stored); err != nil {
		return err
	}
	if p := s.current.Load(); p != nil && p.name == r.pod {
		err = p.Close(ctx)
	} else {
		err = cluster.removePod(ctx, r.pod)
	}
	if s.letGo(); s.kept && cluster.bucket != nil {
		err = errors.Join(err, cluster.bucket.Tenant(r.Tenant).Remove(ctx, r.saves()))
	}
	return err
}
