package cellar

import (
	"context"
	"time"
)

// keeper is whoever knows which sandboxes exist, and ends the idle ones: this
// process, or a cluster that several share. All that differs between them is here.
type keeper interface {
	// find returns a sandbox that this manager does not hold, or ErrNotFound.
	find(ctx context.Context, m *Manager, query Request) (*Sandbox, error)
	list(ctx context.Context, m *Manager) ([]Info, error)
	// letGo gives the cause with which to end a sandbox that this process has no more use for.
	letGo(s *Sandbox, cause error) error
	// interruptOthers stops a cell that another process may have started.
	interruptOthers(ctx context.Context, instance Instance, kernel string) error
	// keepAlive counts as use of the sandbox until ctx ends.
	keepAlive(ctx context.Context, s *Sandbox)
	keepsDeadlines() bool
}

func keeperOf(backend Backend) keeper {
	if finder, ok := backend.(Finder); ok {
		return cluster{finder}
	}
	return thisProcess{}
}

// thisProcess keeps sandboxes that end with their manager.
type thisProcess struct{}

func (thisProcess) find(context.Context, *Manager, Request) (*Sandbox, error) {
	return nil, ErrNotFound
}

func (thisProcess) list(_ context.Context, m *Manager) (infos []Info, _ error) {
	for _, sandbox := range m.held() {
		if sandbox.check() == nil {
			infos = append(infos, sandbox.Info())
		}
	}
	return infos, nil
}

func (thisProcess) letGo(_ *Sandbox, cause error) error                     { return cause }
func (thisProcess) interruptOthers(context.Context, Instance, string) error { return nil }
func (thisProcess) keepAlive(context.Context, *Sandbox)                     {}
func (thisProcess) keepsDeadlines() bool                                    { return true }

// cluster keeps the sandboxes of a [Finder], which other processes may be using too.
type cluster struct{ Finder }

// detached marks the cause of an ending after which the sandbox lives on.
type detached struct{ error }

func (d detached) Unwrap() error { return d.error }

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

func (cluster) keepsDeadlines() bool { return false }
