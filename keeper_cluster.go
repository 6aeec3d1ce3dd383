package cellar

import (
	"cmp"
	"context"
	"time"
)

// cluster keeps the sandboxes of a [Finder], which other processes may be using too.
type cluster struct{ Finder }

func (cluster) make(ctx context.Context, m *Manager, request Request) (*Sandbox, error) {
	instance, err := m.backend.Create(ctx, request)
	if err != nil {
		return nil, err
	}
	request.ID = cmp.Or(instance.ID(), request.ID)
	return newSandbox(m, request, instance, time.Now()), nil
}

func (c cluster) find(ctx context.Context, m *Manager, query Request) (*Sandbox, error) {
	return m.admit(ctx, EventAttached, func(ctx context.Context) (*Sandbox, error) {
		instance, info, err := c.Find(ctx, query)
		if err != nil {
			return nil, err
		}
		query.ID, query.Key = info.ID, info.Key
		query.Spec.Environment, query.Spec.Metadata = info.Environment, info.Metadata
		query.Spec.Limits = info.Limits.or(query.Spec.Limits)
		return newSandbox(m, query, instance, info.Created), nil
	})
}

func (c cluster) list(ctx context.Context, m *Manager) ([]Info, error) {
	infos, err := c.List(ctx, m.tenant)
	for i := range infos {
		infos[i].Tenant, infos[i].Backend, infos[i].Unenforced = m.tenant, m.capabilities.Name, m.capabilities.Unenforced()
	}
	return infos, err
}

func (cluster) letGo(s *Sandbox, cause error) error {
	if s.request.OneCell { // nobody will look for it
		return cause
	}
	return detached{cause}
}

func (cluster) release(s *Sandbox, left remains) error {
	if endingOf(left.cause) != EventDetached {
		return s.closeInstance(left.instance)
	}
	awaitProcesses(left.processes)
	left.instance.Detach()
	return nil
}

func (cluster) interruptOthers(ctx context.Context, instance Instance, kernel string) error {
	return instance.Control(ctx, kernel, KernelInterrupt)
}

func (cluster) keepAlive(ctx context.Context, s *Sandbox) {
	go func() {
		for ctx.Err() == nil {
			_ = s.Renew(ctx, 0) // if the sandbox ends for it, the caller's own call says so
			select {
			case <-ctx.Done():
			case <-time.After(max(s.Info().Limits.TTL/3, 100*time.Millisecond)):
			}
		}
	}()
}

func (cluster) keepsDeadlines() bool             { return false }
func (cluster) forgetKey(*Manager, string) error { return nil }

// inherit leaves the spec to a back end whose own server fills it in.
func (c cluster) inherit(ctx context.Context, m *Manager, spec Spec) (Spec, error) {
	describer, ok := c.Finder.(interface {
		SnapshotSpec(ctx context.Context, tenant, snapshot string) (Spec, error)
	})
	if !ok {
		return spec, nil
	}
	stored, err := describer.SnapshotSpec(ctx, m.tenant, spec.Snapshot)
	if err != nil {
		return Spec{}, err
	}
	return m.inheriting(spec, stored.Snapshot, storedSpec{Spec: stored})
}

func (cluster) refresh(ctx context.Context, s *Sandbox) {
	if s.Info().Paused {
		_, _ = s.Usage(ctx)
	}
}

func (c cluster) snapshotter() (Snapshotter, error) {
	if snapshotter, ok := c.Finder.(Snapshotter); ok {
		return snapshotter, nil
	}
	return nil, unsupported("keep snapshots")
}

// ask makes one call to the Snapshotter about a sandbox.
func (c cluster) ask(ctx context.Context, s *Sandbox, call func(context.Context, Snapshotter, Instance) error) error {
	snapshotter, err := c.snapshotter()
	if err != nil {
		return err
	}
	return s.call(ctx, uses, savingTimeout, func(ctx context.Context, instance Instance) error { return call(ctx, snapshotter, instance) })
}

func (c cluster) snapshot(ctx context.Context, s *Sandbox, name string) (snapshot Snapshot, err error) {
	err = c.ask(ctx, s, func(ctx context.Context, snapshotter Snapshotter, instance Instance) error {
		snapshot, err = snapshotter.Snapshot(ctx, instance, name)
		return err
	})
	return snapshot, err
}

func (c cluster) fork(ctx context.Context, s *Sandbox, count int) (forks []*Sandbox, err error) {
	// Sandboxes that are found are held to no cap, so the forks take their places first.
	m, places := s.manager, 0
	defer func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.count(-places)
	}()
	for ; places < count; places++ {
		if err := m.reserve(); err != nil {
			return nil, err
		}
	}
	var ids []string
	err = c.ask(ctx, s, func(ctx context.Context, snapshotter Snapshotter, instance Instance) error {
		ids, err = snapshotter.Fork(ctx, instance, count)
		return err
	})
	query := s.request
	for _, id := range ids {
		query.ID, query.Key = id, ""
		fork, failure := c.find(context.WithoutCancel(ctx), m, query) // if only to close it
		if err = cmp.Or(err, failure); failure == nil {
			forks = append(forks, fork)
		}
	}
	return forks, err
}

func (c cluster) rollBack(ctx context.Context, s *Sandbox, snapshot string) error {
	return c.ask(ctx, s, func(ctx context.Context, snapshotter Snapshotter, instance Instance) error {
		return snapshotter.Rollback(ctx, instance, snapshot)
	})
}

func (c cluster) pause(ctx context.Context, s *Sandbox) error {
	return c.ask(ctx, s, func(ctx context.Context, snapshotter Snapshotter, instance Instance) error {
		return snapshotter.Pause(ctx, instance)
	})
}

func (c cluster) pausedElsewhere(instance Instance) bool {
	snapshotter, ok := c.Finder.(Snapshotter)
	return ok && snapshotter.Paused(instance)
}

func (c cluster) snapshots(ctx context.Context, m *Manager) ([]Snapshot, error) {
	snapshotter, err := c.snapshotter()
	if err != nil {
		return nil, err
	}
	return snapshotter.Snapshots(ctx, m.tenant)
}

func (c cluster) deleteSnapshot(ctx context.Context, m *Manager, snapshot string) error {
	snapshotter, err := c.snapshotter()
	if err != nil {
		return err
	}
	return snapshotter.DeleteSnapshot(ctx, m.tenant, snapshot)
}
