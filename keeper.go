package cellar

import "context"

// keeper is whoever knows which sandboxes exist, keeps what they save and ends the
// idle ones: this process, or a cluster that several share. All that differs between them is here.
type keeper interface {
	// make returns a new sandbox, which is not yet registered.
	make(ctx context.Context, m *Manager, request Request) (*Sandbox, error)
	// find returns a sandbox that this manager does not hold, or ErrNotFound.
	find(ctx context.Context, m *Manager, query Request) (*Sandbox, error)
	list(ctx context.Context, m *Manager) ([]Info, error)
	// letGo gives the cause with which to end a sandbox that this process has no more use for.
	letGo(s *Sandbox, cause error) error
	// release disposes of a sandbox that has ended.
	release(s *Sandbox, left remains) error
	// interruptOthers stops a cell that another process may have started.
	interruptOthers(ctx context.Context, instance Instance, kernel string) error
	// keepAlive counts as use of the sandbox until ctx ends.
	keepAlive(ctx context.Context, s *Sandbox)
	keepsDeadlines() bool

	// inherit fills in a spec from the snapshot that it names.
	inherit(ctx context.Context, m *Manager, spec Spec) (Spec, error)
	snapshot(ctx context.Context, s *Sandbox, name string) (Snapshot, error)
	fork(ctx context.Context, s *Sandbox, count int) ([]*Sandbox, error)
	rollBack(ctx context.Context, s *Sandbox, snapshot string) error
	pause(ctx context.Context, s *Sandbox) error
	// pausedElsewhere reports a pause that the sandbox's own phase does not show.
	pausedElsewhere(instance Instance) bool
	// refresh finds out whether another process has ended such a pause.
	refresh(ctx context.Context, s *Sandbox)
	snapshots(ctx context.Context, m *Manager) ([]Snapshot, error)
	deleteSnapshot(ctx context.Context, m *Manager, snapshot string) error
	// forgetKey drops the memory of a key whose sandbox is gone.
	forgetKey(m *Manager, key string) error
}

func keeperOf(backend Backend) keeper {
	if finder, ok := backend.(Finder); ok {
		return cluster{finder}
	}
	return thisProcess{}
}
