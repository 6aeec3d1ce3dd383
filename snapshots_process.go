package cellar

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/cellar/cellar/internal/snapshots"
)

// How this process keeps snapshots: each is a copy, in hard links, of a sandbox's saved state.

func (thisProcess) snapshot(ctx context.Context, s *Sandbox, name string) (snapshot Snapshot, err error) {
	isStale := s.saveLastingWorkspace(context.WithoutCancel(ctx)) != nil
	err = s.save(ctx, func() bool { return s.changing == 0 }, func(state storedState) error {
		if isStale && s.Info().Paused {
			state.Missing = append(state.Missing, "what the host has changed in the workspace since the sandbox was paused")
		}
		snapshot, err = s.copyToSnapshot(state, name)
		return err
	})
	return snapshot, err
}

// saveLastingWorkspace resumes a paused sandbox for a moment, since the host may have changed those files meanwhile.
func (s *Sandbox) saveLastingWorkspace(ctx context.Context) error {
	s.mu.Lock()
	paused := s.phase == phasePaused
	s.mu.Unlock()
	if !paused || s.request.Workspace == "" {
		return nil
	} else if err := s.wake(ctx); err != nil {
		return err
	}
	return s.pauseIdle(ctx, time.Now())
}

// copyToSnapshot takes the sandbox's saved state. The caller has the task.
func (s *Sandbox) copyToSnapshot(state storedState, name string) (Snapshot, error) {
	state.Source, state.ID, state.Name = state.ID, newID(), name
	state.Created, state.expires = time.Now(), time.Now().Add(s.manager.config.Retention)
	state.Missing, state.Commands, state.Loss = state.missing(), nil, ""
	folder := s.saved.store.Folder(snapshots.Snapshots, state.ID)
	defer folder.Release()
	err := folder.Create()
	if err == nil {
		err = state.copy(s.saved.folder, folder)
	}
	if err != nil {
		_ = folder.Remove()
		return Snapshot{}, storeError(err)
	}
	return state.snapshot(), nil
}

func (k thisProcess) fork(ctx context.Context, s *Sandbox, count int) ([]*Sandbox, error) {
	m, spec := s.manager, s.latest().own
	snapshot, err := k.snapshot(ctx, s, "")
	if err != nil {
		return nil, err
	}
	defer func() { _ = k.deleteSnapshot(ctx, m, snapshot.ID) }()
	spec.Snapshot, spec.Limits.TTL = snapshot.ID, s.Info().Limits.TTL
	forks := make([]*Sandbox, count)
	makers, ctx := errgroup.WithContext(ctx)
	makers.SetLimit(2 * runtime.GOMAXPROCS(0))
	for i := range forks {
		makers.Go(func() error {
			request, err := m.request("", spec)
			if err = cmp.Or(ctx.Err(), err); err == nil {
				forks[i], err = m.create(ctx, request)
			}
			return err
		})
	}
	err = makers.Wait()
	return slices.DeleteFunc(forks, func(fork *Sandbox) bool { return fork == nil }), err
}

func (thisProcess) inherit(_ context.Context, m *Manager, spec Spec) (Spec, error) {
	_, state, err := m.findSnapshot(spec.Snapshot)
	if err != nil {
		return Spec{}, err
	}
	return m.inheriting(spec, state.ID, state.Spec)
}

func (thisProcess) snapshots(_ context.Context, m *Manager) (all []Snapshot, _ error) {
	if m.config.StateDir == "" && !m.store.opened() {
		return nil, nil
	}
	store, err := m.tenantStore()
	if err != nil {
		return nil, err
	}
	for _, id := range store.List(snapshots.Snapshots) {
		if state, err := readState(store.Folder(snapshots.Snapshots, id)); err == nil && time.Now().Before(state.expires) {
			all = append(all, state.snapshot())
		}
	}
	return all, nil
}

func (thisProcess) deleteSnapshot(_ context.Context, m *Manager, snapshot string) error {
	folder, _, err := m.findSnapshot(snapshot)
	if err != nil && !errors.Is(err, ErrDamaged) {
		return err
	}
	return folder.Remove()
}

// findSnapshot takes an id or a name. A snapshot that is in use does not expire.
func (m *Manager) findSnapshot(snapshot string) (*snapshots.Folder, *storedState, error) {
	store, err := m.tenantStore()
	if err != nil {
		return nil, nil, err
	}
	id := snapshot
	if !isID(id) || !store.Folder(snapshots.Snapshots, id).Exists() {
		all, err := m.Snapshots(context.Background())
		if all = slices.DeleteFunc(all, func(other Snapshot) bool { return other.Name != snapshot }); len(all) == 0 {
			return nil, nil, cmp.Or(err, errNoSnapshot(snapshot))
		}
		id = all[len(all)-1].ID
	}
	folder := store.Folder(snapshots.Snapshots, id)
	state, err := readState(folder)
	if errors.Is(err, fs.ErrNotExist) || err == nil && !time.Now().Before(state.expires) {
		return nil, nil, errNoSnapshot(snapshot)
	}
	if retention := m.config.Retention; err == nil && time.Until(state.expires) < retention-retention/10 && folder.Hold() == nil {
		defer folder.Release()
		state.expires = time.Now().Add(retention)
		_ = state.write(folder) // if that fails, it keeps the time that it had
	}
	return folder, state, err
}

func errNoSnapshot(snapshot string) error {
	return errorf(ErrNoSnapshot, "%s", snapshots.NoSnapshot(snapshot))
}

// adopt makes a snapshot the sandbox's saved state or, for "", leaves it none. The caller has the folder to itself.
func (s *Sandbox) adopt(snapshot string) (*storedState, error) {
	state := s.describe()
	state.Cells, state.News, state.Loss = nil, nil, ""
	if snapshot == "" {
		return state, storeError(state.write(s.saved.folder))
	}
	from, source, err := s.manager.findSnapshot(snapshot)
	if err != nil {
		return nil, err
	}
	state.contents, state.parts, state.News, state.FromSnapshot = source.contents, source.parts, source.News, true
	if err = state.copy(from, s.saved.folder); errors.Is(err, fs.ErrNotExist) {
		return nil, errNoSnapshot(snapshot)
	}
	return state, storeError(err)
}

var errRolledBack = errorf(ErrClosed, "the sandbox was rolled back during the call")

func (thisProcess) rollBack(ctx context.Context, s *Sandbox, snapshot string) error {
	if _, state, err := s.manager.findSnapshot(snapshot); err != nil {
		return err
	} else if err := state.checkRoom(&s.request.Spec.Limits); err != nil {
		return err
	} else if err := s.replaceState(ctx, snapshot, errRolledBack, EventRolledBack); err != nil {
		return err
	}
	// With no room to resume just now, it has been rolled back all the same.
	if err := s.wake(ctx); !errors.Is(err, ErrFull) {
		return err
	}
	return nil
}

// replaceState drops all that the sandbox has, and leaves it paused with a snapshot's state, or none.
func (s *Sandbox) replaceState(ctx context.Context, snapshot string, cause error, event EventKind) error {
	ctx, task, err := s.awaitTask(ctx, phaseRollingBack, func() bool { return true })
	if err != nil {
		return err
	}
	if err = s.saved.hold(ctx, s); err == nil {
		_, err = s.adopt(snapshot)
	}
	if err != nil {
		s.finish(task, task.from, "")
		return err
	}
	s.mu.Lock()
	s.dropWork(cause)
	s.behind = true // whatever this process knows, an earlier one may have left the mark
	s.setBehind(false)
	s.pausedUntil = time.Now().Add(s.manager.config.Retention)
	s.mu.Unlock()
	s.dropInstance()
	s.finish(task, phasePaused, event)
	return nil
}
