package cellar

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"slices"
	"time"

	"github.com/cellar/cellar/internal/snapshots"
)

// thisProcess keeps sandboxes that run only while their manager does. With
// Config.StateDir, their saved state is there for the next one to find.
type thisProcess struct{}

// errKeyTaken means that another process has just made the key's sandbox.
var errKeyTaken = errors.New("the key has a sandbox")

func (thisProcess) make(ctx context.Context, m *Manager, request Request) (_ *Sandbox, err error) {
	if request.Workspace, err = m.makeWorkspace(request.Key); err != nil {
		return nil, err
	}
	s := newSandbox(m, request, nil, time.Now())
	state := s.describe()
	if request.Spec.Snapshot != "" || s.saved.durable {
		state, err = s.firstState(request.Spec.Snapshot)
	}
	if err == nil {
		s.instance, err = s.instantiate(ctx, state)
	}
	if err != nil {
		_ = s.saved.dispose(s.request, ErrClosed)
		return nil, err
	}
	s.request.ID = cmp.Or(s.instance.ID(), request.ID)
	return s, nil
}

func (thisProcess) find(ctx context.Context, m *Manager, query Request) (*Sandbox, error) {
	if m.config.StateDir == "" {
		return nil, ErrNotFound
	}
	store, err := m.tenantStore()
	if err != nil {
		return nil, err
	}
	id := query.ID
	if id == "" {
		id = store.SandboxOf(query.Key)
	}
	if !isID(id) {
		return nil, ErrNotFound
	}
	folder := store.Folder(snapshots.Sandboxes, id)
	state, err := readState(folder)
	switch {
	case errors.Is(err, ErrDamaged):
		return nil, errorf(ErrLost, "the sandbox could not be resumed: %v", err)
	case errors.Is(err, fs.ErrNotExist) && query.ID != "":
		return nil, ErrNotFound
	case errors.Is(err, fs.ErrNotExist), err == nil && state.expired(folder):
		return nil, errorf(ErrExpired, "the sandbox expired, and its saved state is gone")
	case err != nil:
		return nil, err
	}
	return m.admit(ctx, EventAttached, func(context.Context) (*Sandbox, error) {
		return m.pausedSandbox(folder, state, query)
	})
}

// pausedSandbox is the sandbox of a state that another process saved.
func (m *Manager) pausedSandbox(folder *snapshots.Folder, state *storedState, query Request) (*Sandbox, error) {
	// One that today's settings refuse must stay within reach, if only to be closed.
	request := query
	spec, refusal := m.revived(state.Spec)
	if refusal == nil {
		if request, refusal = m.request(state.Key, spec); refusal != nil {
			request = query
		}
	}
	request.ID, request.Key, request.own, request.Spec.Snapshot = state.ID, state.Key, spec, ""
	spec.late.bind(query.own.Functions)
	var err error
	if request.Workspace, err = m.makeWorkspace(state.Key); err != nil {
		return nil, err
	}
	s := newSandbox(m, request, nil, state.Created)
	s.saved.folder, s.refusal = folder, refusal
	s.ttl, s.deadline, s.pausedUntil = state.TTL, state.Deadline, state.expires
	if !time.Now().Before(s.pausedUntil) { // the process that holds it renews that when it pauses
		s.pausedUntil = time.Now().Add(m.config.Retention)
	}
	return s, nil
}

func (thisProcess) list(_ context.Context, m *Manager) (infos []Info, _ error) {
	held := map[string]bool{}
	for _, sandbox := range m.held() {
		if held[sandbox.ID()] = true; sandbox.check() == nil {
			infos = append(infos, sandbox.Info())
		}
	}
	if m.config.StateDir == "" {
		return infos, nil
	}
	store, err := m.tenantStore()
	if err != nil {
		return nil, err
	}
	for _, id := range slices.DeleteFunc(store.List(snapshots.Sandboxes), func(id string) bool { return held[id] }) {
		if state, err := readState(store.Folder(snapshots.Sandboxes, id)); err == nil && time.Now().Before(state.expires) {
			infos = append(infos, state.info(m))
		}
	}
	return infos, nil
}

func (thisProcess) letGo(s *Sandbox, cause error) error {
	if s.saved.durable {
		return detached{cause}
	}
	return cause
}

func (thisProcess) release(s *Sandbox, left remains) error {
	if left.task != nil {
		left.task.cancel()
	}
	err := s.closeInstance(left.instance)
	if left.task != nil {
		<-left.task.done
	}
	if failure := s.saved.dispose(s.request, left.cause); failure != nil {
		s.logFailure("cannot delete a sandbox's saved state", failure)
		return errors.Join(err, failure)
	}
	return err
}

func (thisProcess) forgetKey(m *Manager, key string) error {
	if m.config.StateDir == "" {
		return nil
	}
	store, err := m.tenantStore()
	if err != nil {
		return err
	}
	last := store.SandboxOf(key)
	if !isID(last) {
		return nil
	}
	// A folder that is still there is damaged or expired.
	if folder := store.Folder(snapshots.Sandboxes, last); folder.Hold() == nil {
		err = folder.Remove()
	}
	return errors.Join(err, store.SetKey(key, last, ""))
}

func (thisProcess) interruptOthers(context.Context, Instance, string) error { return nil }
func (thisProcess) keepAlive(context.Context, *Sandbox)                     {}
func (thisProcess) refresh(context.Context, *Sandbox)                       {}
func (thisProcess) keepsDeadlines() bool                                    { return true }
func (thisProcess) pausedElsewhere(Instance) bool                           { return false }
