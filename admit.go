package cellar

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"strings"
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
	own := spec.over(Spec{})
	spec = spec.over(m.defaults())
	if err := spec.normalize(); err != nil {
		return Request{}, err
	}
	needs := spec.needs()
	if m.config.WorkspaceDir != "" {
		needs = append(needs, FeatureWorkspaces)
	}
	if m.config.StateDir != "" {
		needs = append(needs, FeatureSnapshots)
	}
	if err := cmp.Or(m.checkStateSettings(), m.checkStateHidden(spec.Mounts), m.capabilities.require(needs...)); err != nil {
		return Request{}, err
	}
	own.Mounts = spec.Mounts[len(m.config.Spec.Mounts):] // with their paths made absolute
	if spec.Network.Only && (!m.capabilities.ClosesNetwork() || m.capabilities.Network.Enabled()) {
		return Request{}, errorf(ErrUnsupported, "the %s back end cannot narrow a sandbox's network: do without that, or use another back end", m.capabilities.Name)
	}
	spec.Network = spec.Network.over(m.capabilities.Network)
	asked := spec.Limits
	spec.Limits = asked.or(m.capabilities.Limits).or(DefaultLimits())
	return Request{ID: newID(), Key: key, Tenant: m.tenant, Spec: spec, Asked: asked, Logger: m.config.Logger, Keeping: m.keeping(own), own: own}, nil
}

// newRequest is request for a sandbox that is about to be made, perhaps from a snapshot.
func (m *Manager) newRequest(ctx context.Context, key string, spec Spec) (_ Request, err error) {
	if spec.Snapshot = cmp.Or(spec.Snapshot, m.config.Spec.Snapshot); spec.Snapshot != "" {
		if err = m.checkSnapshot(spec.Snapshot); err == nil {
			spec, err = m.keeper.inherit(ctx, m, spec)
		}
		if err != nil {
			return Request{}, err
		}
	}
	return m.request(key, spec)
}

const idLength = 24

func newID() string { return strings.ToLower(rand.Text()[:idLength]) }

func (m *Manager) create(ctx context.Context, request Request) (*Sandbox, error) {
	return m.admit(ctx, EventMade, func(ctx context.Context) (*Sandbox, error) {
		begun, err := m.memory.admit(ctx, m, "", newSandboxMemory)
		if err != nil {
			return nil, err
		}
		defer begun()
		sandbox, err := m.keeper.make(ctx, m, request)
		if err == nil {
			m.account.mu.Lock()
			m.account.made++
			m.account.mu.Unlock()
			sandbox.request.Spec.Snapshot, sandbox.request.own.Snapshot = "", "" // a reset does not go back to it
		}
		return sandbox, err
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
		if sandbox.instance != nil {
			sandbox.instance.Detach()
		}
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
	defer sandbox.unlock()
	// One that is found lives on, though this process may have let go of it as idle.
	if last := m.ended.take(m.tenant, id, key); last != nil && event == EventMade {
		sandbox.replaced = replacement{last.id.name, last.cause, true}
	}
	if sandbox.placed = sandbox.instance != nil; sandbox.placed {
		m.count(1)
		sandbox.move(phaseRunning, event, nil)
	} else {
		sandbox.move(phasePaused, event, nil)
	}
	m.all[sandbox], m.byID[id] = struct{}{}, sandbox
	if key != "" {
		m.byKey[key] = sandbox
	}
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
	m.freePlace(sandbox)
}
