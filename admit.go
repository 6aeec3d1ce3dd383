package cellar

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"strings"
	"time"
)

// claim returns the key's live sandbox or, with release, the sole right to make it.
func (m *Manager) claim(ctx context.Context, key string) (existing *Sandbox, release func(), err error) {
	for {
		m.mu.Lock()
		sandbox, busy := m.byKey[key], m.pending[key]
		if sandbox == nil && busy == nil {
			done := make(chan struct{})
			m.pending[key] = done
			m.mu.Unlock()
			return nil, func() {
				m.mu.Lock()
				delete(m.pending, key)
				m.mu.Unlock()
				close(done)
			}, nil
		}
		m.mu.Unlock()
		if sandbox != nil {
			if sandbox.touch() == nil {
				return sandbox, nil, nil
			}
			busy = sandbox.removed
		}
		select {
		case <-busy:
		case <-ctx.Done():
			return nil, nil, ctx.Err()
		}
	}
}

// request checks a spec against the back end and fills in the defaults.
func (m *Manager) request(key string, spec Spec) (Request, error) {
	spec = spec.over(m.config.Spec)
	if err := spec.normalize(); err != nil {
		return Request{}, err
	}
	needs := spec.needs()
	if m.config.WorkspaceDir != "" {
		needs = append(needs, FeatureWorkspaces)
	}
	if err := m.capabilities.require(needs...); err != nil {
		return Request{}, err
	}
	if spec.Network.Only && (!m.capabilities.ClosesNetwork() || m.capabilities.Network.Enabled()) {
		return Request{}, errorf(ErrUnsupported, "the %s back end cannot narrow a sandbox's network: do without that, or use another back end", m.capabilities.Name)
	}
	spec.Network = spec.Network.over(m.capabilities.Network)
	asked := spec.Limits
	spec.Limits = asked.or(m.capabilities.Limits).or(DefaultLimits())
	return Request{ID: strings.ToLower(rand.Text()[:24]), Key: key, Tenant: m.tenant, Spec: spec, Asked: asked}, nil
}

func (m *Manager) create(ctx context.Context, request Request) (*Sandbox, error) {
	return m.admit(ctx, func(ctx context.Context) (*Sandbox, error) {
		if m.config.WorkspaceDir != "" && request.Key != "" {
			var err error
			if request.Workspace, err = m.makeWorkspace(request.Key); err != nil {
				return nil, err
			}
		}
		instance, err := m.backend.Create(ctx, request)
		if err != nil {
			return nil, err
		}
		request.ID = cmp.Or(instance.ID(), request.ID)
		sandbox := newSandbox(m, request, instance, time.Now())
		if request.Workspace != "" {
			sandbox.meter.begin(request.Workspace, request.Spec.Limits.Disk)
		}
		m.mu.Lock()
		sandbox.predecessor = m.ended.takeKey(request.Key)
		m.mu.Unlock()
		return sandbox, nil
	})
}

// attach finds a sandbox that another process made.
func (m *Manager) attach(ctx context.Context, query Request) (*Sandbox, error) {
	return m.admit(ctx, func(ctx context.Context) (*Sandbox, error) {
		instance, info, err := m.finder.Find(ctx, query)
		if err != nil {
			return nil, err
		}
		// It lives on, though this process may have let go of it as idle.
		m.mu.Lock()
		_ = m.ended.takeKey(info.Key)
		delete(m.ended.byID, info.ID)
		m.mu.Unlock()
		query.ID, query.Key = info.ID, info.Key
		query.Spec.Environment, query.Spec.Metadata = info.Environment, info.Metadata
		query.Spec.Limits = info.Limits.or(query.Spec.Limits)
		return newSandbox(m, query, instance, info.Created), nil
	})
}

// admit holds a place under the caps while open runs, and then registers its sandbox.
func (m *Manager) admit(ctx context.Context, open func(context.Context) (*Sandbox, error)) (*Sandbox, error) {
	err := m.reserve()
	if errors.Is(err, ErrFull) {
		m.endTheDead()
		err = m.reserve()
	}
	if err != nil {
		return nil, err
	}
	ctx, release, err := m.hold(ctx)
	if err != nil {
		m.unreserve()
		return nil, err
	}
	defer release()
	sandbox, err := open(ctx)
	if err != nil {
		m.unreserve()
		if m.closing.Err() != nil {
			err = errManagerClosed
		}
		return nil, err
	}

	m.mu.Lock()
	if twin := m.byID[sandbox.request.ID]; twin != nil { // attached twice at once
		m.mu.Unlock()
		sandbox.instance.Detach()
		m.unreserve()
		return twin, nil
	}
	m.byID[sandbox.request.ID] = sandbox
	if key := sandbox.request.Key; key != "" {
		m.byKey[key] = sandbox
	}
	closed := m.closing.Err() != nil
	m.mu.Unlock()
	sandbox.start()
	if closed {
		_ = sandbox.end(errManagerClosed, m.finder != nil)
		return nil, errManagerClosed
	}
	return sandbox, nil
}

var errManagerClosed = errorf(ErrClosed, "the sandbox manager is closed")

// hold keeps the back end open until release. Its context ends when the manager begins to close.
func (s *shared) hold(ctx context.Context) (_ context.Context, release func(), err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closing.Err() != nil {
		return nil, nil, errManagerClosed
	}
	s.work.Add(1)
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(s.closing, cancel)
	return ctx, func() {
		stop()
		cancel()
		s.work.Done()
	}, nil
}

func (m *Manager) reserve() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case m.closing.Err() != nil:
		return errManagerClosed
	case m.total >= m.config.MaxSandboxes:
		return errorf(ErrFull, "the cap of %d live sandboxes is reached: close one, wait for one to expire, or raise the cap", m.config.MaxSandboxes)
	case m.quota > 0 && m.live >= m.quota:
		return errorf(ErrFull, "the quota of %d live sandboxes is used up: close one, or wait for one to expire", m.quota)
	}
	m.total++
	m.live++
	m.work.Add(1)
	return nil
}

// endTheDead frees the places of sandboxes that died unseen, which would otherwise keep them for their TTL.
func (s *shared) endTheDead() {
	s.mu.Lock()
	sandboxes := s.sandboxes()
	s.mu.Unlock()
	for _, sandbox := range sandboxes {
		sandbox.mu.Lock()
		instance := sandbox.instance // not current(), which waits for a reset
		sandbox.mu.Unlock()
		if errors.Is(instance.Err(), ErrLost) {
			_ = sandbox.check()
		}
	}
}

func (m *Manager) unreserve() {
	m.mu.Lock()
	m.total--
	m.live--
	m.mu.Unlock()
	m.work.Done()
}

// forget drops a sandbox that has been removed, and remembers why if that is news to its user.
func (m *Manager) forget(sandbox *Sandbox, cause error) {
	id, key := sandbox.request.ID, sandbox.request.Key
	m.mu.Lock()
	delete(m.byID, id)
	if m.byKey[key] == sandbox {
		delete(m.byKey, key)
	}
	if !errors.Is(cause, ErrClosed) {
		m.ended.add(id, key, cause)
	}
	m.mu.Unlock()
	m.unreserve()
}
