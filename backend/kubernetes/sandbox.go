package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cellar/cellar"
)

const (
	// Use is recorded in the lease ten times per TTL, within these bounds.
	shortestReport, longestReport = time.Second, time.Minute
	// reconnectDelay spaces out the connections to a pod that keeps dropping them.
	reconnectDelay = time.Second
)

// sandbox outlasts its connections: a stream through the API server can break
// while the pod lives on, and a reset by any process replaces the pod.
type sandbox struct {
	cellar.UnsupportedInstance
	backend   *backend
	id, lease string
	functions []cellar.Function

	// life ends, with the reason as its cause, when the sandbox does or this process lets go of it.
	life    context.Context
	end     context.CancelCauseFunc
	current atomic.Pointer[pod]
	podLock chan struct{} // held to replace current

	mu      sync.Mutex
	ttl     time.Duration
	calls   int
	unsaved time.Time // the last use, until it is in the lease
}

func (b *backend) newSandbox(r *record, functions []cellar.Function, first *pod) *sandbox {
	s := &sandbox{backend: b, id: r.ID, lease: r.leaseName(), functions: functions, podLock: make(chan struct{}, 1), ttl: r.Limits.TTL}
	s.life, s.end = context.WithCancelCause(context.Background())
	s.adopt(first)
	go s.keepReporting()
	return s
}

// adopt makes p the sandbox's connection, until either of them ends.
func (s *sandbox) adopt(p *pod) {
	s.current.Store(p)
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

func (s *sandbox) lockPod(ctx context.Context) error {
	select {
	case s.podLock <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-s.life.Done():
		return s.Err()
	}
}

// connection returns a live one, or why there is none.
func (s *sandbox) connection(ctx context.Context) (*pod, error) {
	if p := s.current.Load(); p.Err() == nil || s.Err() != nil {
		return p, s.Err()
	}
	if err := s.lockPod(ctx); err != nil {
		return nil, err
	}
	defer func() { <-s.podLock }()
	if p := s.current.Load(); p.Err() == nil || s.Err() != nil {
		return p, s.Err()
	}
	p, _, err := s.backend.reach(ctx, s.lease, s.id, s.functions)
	if err != nil {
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
	r, err := s.backend.cluster.updateRecord(ctx, s.lease, s.id, func(r *record) {
		if used.After(r.used) {
			r.used = used
		}
		if ttl != 0 {
			r.Limits.TTL = ttl
		}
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
	return s.do(ctx, func(p *pod) error { return p.KeepTTL(ctx, ttl) })
}

func (s *sandbox) Detach() { s.end(cellar.ErrClosed) }

// Close keeps the record of a sandbox that has ended by itself, for other processes to read.
func (s *sandbox) Close(ctx context.Context) error {
	defer s.Detach()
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
	if p := s.current.Load(); p.name == r.pod {
		return p.Close(ctx)
	}
	return cluster.removePod(ctx, r.pod)
}
