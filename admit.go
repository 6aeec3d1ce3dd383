package cellar

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"slices"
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
	return Request{ID: strings.ToLower(rand.Text()[:24]), Key: key, Tenant: m.tenant, Spec: spec, Asked: asked, Logger: m.config.Logger}, nil
}

func (m *Manager) create(ctx context.Context, request Request) (*Sandbox, error) {
	return m.admit(ctx, EventMade, func(ctx context.Context) (*Sandbox, error) {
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
		return sandbox, nil
	})
}

// admit holds a place while open makes or finds a sandbox, and then registers that.
// Only a new sandbox is held to the caps: one that exists must stay within reach, if only to be closed.
func (m *Manager) admit(ctx context.Context, event EventKind, open func(context.Context) (*Sandbox, error)) (*Sandbox, error) {
	ctx, release, err := m.hold(ctx)
	if err != nil {
		return nil, err
	}
	defer release()
	if event == EventMade {
		if err := m.reserve(); err != nil {
			return nil, err
		}
	}
	sandbox, err := open(ctx)
	if err != nil && m.closing.Err() != nil {
		err = errManagerClosed
	}
	m.mu.Lock()
	if event == EventMade { // registering takes the place for good
		m.count(-1)
	}
	registered, closed := sandbox, m.closing.Err() != nil
	if err == nil {
		registered = m.register(sandbox, event)
	}
	m.mu.Unlock()
	if err != nil {
		return nil, err
	} else if registered != sandbox { // it was found twice at once
		sandbox.instance.Detach()
		return registered, nil
	}
	sandbox.announce()
	if sandbox.request.Workspace != "" {
		go sandbox.watchWorkspace()
	}
	if closed {
		_ = m.endAll([]*Sandbox{sandbox})
		return nil, errManagerClosed
	}
	return sandbox, nil
}

// register returns the sandbox, or the one that has its id already. The caller holds mu.
func (m *Manager) register(sandbox *Sandbox, event EventKind) *Sandbox {
	id, key := sandbox.request.ID, sandbox.request.Key
	if twin := m.byID[id]; twin != nil {
		return twin
	}
	sandbox.mu.Lock()
	defer sandbox.mu.Unlock()
	// One that is found lives on, though this process may have let go of it as idle.
	if last := m.ended.take(m.tenant, id, key); last != nil && event == EventMade {
		sandbox.replaced = replacement{last.id.name, last.cause, true}
	}
	sandbox.move(phaseRunning, event, nil)
	m.all[sandbox], m.byID[id] = struct{}{}, sandbox
	if key != "" {
		m.byKey[key] = sandbox
	}
	m.count(1)
	m.work.Add(1) // until it has ended
	return sandbox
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

// reserve takes a place under the caps.
func (m *Manager) reserve() error {
	if m.takePlace() == nil {
		return nil
	}
	// Sandboxes that died unseen would otherwise keep their places for their TTL.
	m.mu.Lock()
	sandboxes := slices.Collect(maps.Keys(m.all))
	m.mu.Unlock()
	for _, sandbox := range sandboxes {
		_ = sandbox.check()
	}
	for {
		if err := m.takePlace(); err == nil || !m.evictOne() {
			return err
		}
	}
}

func (m *Manager) takePlace() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch quota := m.quotas[m.tenant]; {
	case m.total >= m.config.MaxSandboxes:
		return errorf(ErrFull, "the cap of %d live sandboxes is reached: close one, wait for one to expire, or raise the cap", m.config.MaxSandboxes)
	case quota > 0 && m.live >= quota:
		return errorf(ErrFull, "the quota of %d live sandboxes is used up: close one, or wait for one to expire", quota)
	}
	m.count(1)
	return nil
}

// count needs mu.
func (m *Manager) count(places int) {
	m.total += places
	m.live += places
}

// forget drops a sandbox that has been removed, and remembers why if that is news to its user.
func (m *Manager) forget(sandbox *Sandbox, cause error) {
	id, key := sandbox.request.ID, sandbox.request.Key
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.all, sandbox)
	delete(m.byID, id)
	if m.byKey[key] == sandbox {
		delete(m.byKey, key)
	}
	if !errors.Is(cause, ErrClosed) {
		m.ended.add(m.tenant, id, key, cause)
	}
	m.count(-1)
}
