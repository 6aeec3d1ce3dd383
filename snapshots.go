package cellar

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

const (
	maxForks        = 1000
	maxSnapshotName = 256
	// savingTimeout bounds a save with its wait for running cells, and a resume.
	savingTimeout = 15 * time.Minute
)

// Snapshot describes a sandbox's kernels, writable files and installed packages,
// saved at one moment between cells. It outlasts its sandbox, and only its own tenant can use it.
type Snapshot struct {
	ID string
	// Name is the caller's own. Where a snapshot is asked for, a name stands for the newest that has it.
	Name string
	// Sandbox, Key, Environment and Metadata are those of the sandbox that it was taken of.
	Sandbox, Key, Environment string
	Metadata                  map[string]string
	Created                   time.Time
	// Expires is when it is deleted, unless it is used again.
	Expires time.Time
	// Size is in bytes, and includes what it shares with other snapshots.
	Size int64
	// Missing names what it does not hold, such as a socket or a running command.
	Missing []string
}

// Snapshot saves the sandbox as it is when no cell or foreground command is
// running, and waits for that. The name may be empty. Use the snapshot with
// [Spec.Snapshot] or [Sandbox.Rollback]. A paused sandbox stays paused.
func (s *Sandbox) Snapshot(ctx context.Context, name string) (Snapshot, error) {
	if len(name) > maxSnapshotName || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) {
		return Snapshot{}, errorf(ErrInvalid, "the snapshot's name is malformed: give at most %d bytes of UTF-8, with no control characters", maxSnapshotName)
	} else if err := s.manager.capabilities.require(FeatureSnapshots); err != nil {
		return Snapshot{}, err
	}
	return s.manager.keeper.snapshot(ctx, s, name)
}

// Fork makes count copies of the sandbox, up to 1,000, or none if it fails. Each
// has the same spec, no key, and its own limits and random seeds. They outlive their source.
func (s *Sandbox) Fork(ctx context.Context, count int) ([]*Sandbox, error) {
	if count < 1 || count > maxForks {
		return nil, errorf(ErrInvalid, "cannot make %d forks: ask for 1 to %d", count, maxForks)
	} else if err := s.manager.capabilities.require(FeatureSnapshots); err != nil {
		return nil, err
	}
	forks, err := s.manager.keeper.fork(ctx, s, count)
	if err != nil {
		for _, fork := range forks {
			_ = fork.Close()
		}
		return nil, err
	}
	return forks, nil
}

// Rollback gives the sandbox the variables, files and packages of one of its
// tenant's snapshots, a lasting workspace included. Running cells and commands are
// cancelled. A name stands for the newest snapshot of this sandbox or its key, if one has it.
// If the snapshot is missing or damaged, or its files cannot fit, the sandbox is left as it was.
func (s *Sandbox) Rollback(ctx context.Context, snapshot string) error {
	if err := cmp.Or(s.manager.checkSnapshot(snapshot), ctx.Err()); err != nil {
		return err
	}
	if !isID(snapshot) || len(snapshot) != idLength { // another conversation may have used the same name
		all, err := s.manager.Snapshots(ctx)
		if err != nil {
			return err
		}
		for _, other := range slices.Backward(all) {
			if other.Name == snapshot && (other.Sandbox == s.ID() || other.Key != "" && other.Key == s.request.Key) {
				return s.manager.keeper.rollBack(ctx, s, other.ID)
			}
		}
	}
	return s.manager.keeper.rollBack(ctx, s, snapshot)
}

// Pause saves the sandbox once no cell, foreground command or transfer is in
// progress, and frees its memory. Its next use resumes it. Until then it counts
// against no cap, has no deadline, and is kept for [Config.Retention].
//
// Background commands stay frozen in memory, and go on at the resume. If a
// restart or a lack of room drops them, the next result names them.
func (s *Sandbox) Pause(ctx context.Context) error {
	if err := s.manager.capabilities.require(FeatureSnapshots); err != nil {
		return err
	}
	return s.manager.keeper.pause(ctx, s)
}

// Snapshots describes the tenant's snapshots, oldest first.
func (m *Manager) Snapshots(ctx context.Context) ([]Snapshot, error) {
	if err := m.capabilities.require(FeatureSnapshots); err != nil {
		return nil, err
	}
	all, err := m.keeper.snapshots(ctx, m)
	if err != nil {
		return nil, err
	}
	all = append([]Snapshot{}, all...)
	slices.SortFunc(all, func(a, b Snapshot) int { return cmp.Or(a.Created.Compare(b.Created), cmp.Compare(a.ID, b.ID)) })
	return all, nil
}

// DeleteSnapshot deletes a snapshot. Sandboxes that were made from it are not affected.
func (m *Manager) DeleteSnapshot(ctx context.Context, snapshot string) error {
	if err := m.checkSnapshot(snapshot); err != nil {
		return err
	}
	return m.keeper.deleteSnapshot(ctx, m, snapshot)
}

func (m *Manager) checkSnapshot(snapshot string) error {
	if snapshot == "" || len(snapshot) > maxSnapshotName {
		return errorf(ErrInvalid, "the snapshot is not named: give its id or its name")
	}
	return m.capabilities.require(FeatureSnapshots)
}

// Erase deletes all that a key has stored: its sandbox, whether running or paused,
// the snapshots that were taken of it, and its lasting workspace. Forks are sandboxes of their own, and stay.
func (m *Manager) Erase(ctx context.Context, key string) error {
	if key == "" {
		return errorf(ErrInvalid, "the key is empty: give the conversation's id")
	}
	release, err := m.closeKey(ctx, key)
	if err != nil {
		return err
	}
	defer release()
	m.mu.Lock()
	m.ended.take(m.tenant, "", key)
	m.mu.Unlock()
	failures := []error{m.keeper.forgetKey(m, key)}
	if path, err := m.WorkspacePath(key); err == nil {
		failures = append(failures, m.removeWorkspace(path))
	}
	if m.capabilities.Has(FeatureSnapshots) {
		all, err := m.keeper.snapshots(ctx, m)
		failures = append(failures, err)
		for _, snapshot := range all {
			if snapshot.Key != key {
				continue
			} else if err := m.keeper.deleteSnapshot(ctx, m, snapshot.ID); !errors.Is(err, ErrNoSnapshot) {
				failures = append(failures, err)
			}
		}
	}
	return errors.Join(failures...)
}

// closeKey closes the key's sandbox, and keeps another from being made until release.
func (m *Manager) closeKey(ctx context.Context, key string) (release func(), _ error) {
	query, err := m.request(key, Spec{})
	if err != nil {
		return nil, err
	}
	query.ID = ""
	for {
		sandbox, release, err := m.claim(ctx, key)
		if err == nil && sandbox == nil {
			if sandbox, err = m.keeper.find(ctx, m, query); isGone(err) {
				return release, nil
			}
			release()
		}
		if err == nil {
			err = sandbox.Close()
		}
		if err != nil {
			return nil, err
		}
	}
}
