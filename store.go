package cellar

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"sync"
	"syscall"
	"time"

	"github.com/cellar/cellar/internal/disk/folder"
	"github.com/cellar/cellar/internal/snapshots"
)

const (
	defaultRetention  = 30 * 24 * time.Hour
	defaultStateQuota = 64 << 30
	// heldTimeout is the wait for another process to let go of a sandbox, as the old server does in a deploy.
	heldTimeout = time.Minute
)

// lazyStore is opened on first need, since most programs never save anything.
type lazyStore struct {
	mu    sync.Mutex
	store *snapshots.Store
}

func (l *lazyStore) opened() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.store != nil
}

func (l *lazyStore) close() error {
	if !l.opened() {
		return nil
	}
	return l.store.Close()
}

// tenantStore returns the tenant's share of the store.
func (m *Manager) tenantStore() (_ snapshots.Tenant, err error) {
	m.store.mu.Lock()
	defer m.store.mu.Unlock()
	if m.store.store == nil {
		err = m.openStore()
	}
	if err != nil {
		return snapshots.Tenant{}, err
	}
	return m.store.store.Tenant(m.tenant), nil
}

func (s *shared) openStore() error {
	ctx, release, err := s.hold(context.Background())
	if err != nil {
		return err
	}
	var store *snapshots.Store
	if dir := s.config.StateDir; dir == "" {
		store, err = snapshots.OpenTemporary(s.config.StateQuota)
	} else if store, err = snapshots.Open(dir, s.config.StateQuota); err != nil {
		err = fmt.Errorf("cannot keep state in %s: %w; give Config.StateDir a folder that this user owns", dir, err)
	}
	if err != nil {
		release()
		return err
	}
	s.store.store = store
	go func() {
		defer release()
		for ctx.Err() == nil {
			store.Sweep(ctx)
			select {
			case <-ctx.Done():
			case <-time.After(snapshots.SweepInterval):
			}
		}
	}()
	return nil
}

// storeError gives the store's failures the library's kinds.
func storeError(err error) error {
	switch {
	case errors.Is(err, snapshots.ErrDamaged):
		return errorf(ErrDamaged, "%v", err)
	case errors.Is(err, snapshots.ErrQuota):
		return errorf(ErrDiskFull, "%v: %s", err, snapshots.QuotaFix)
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		return errorf(ErrDiskFull, "the host's disk has no room for the saved state: make room there, and try again")
	}
	return err
}

// savedFolder is a sandbox's place in the store. It belongs to whoever has the sandbox's task.
type savedFolder struct {
	// durable says that the state outlasts this process. The folder is then there from the start.
	durable bool
	folder  *snapshots.Folder // nil until it is needed
	store   snapshots.Tenant
	// unrecorded says that the instance finished a save which could not be stored, and counts on parts that are gone.
	unrecorded bool
}

// check notices that another process has closed a paused sandbox.
func (f *savedFolder) check() error {
	if f.durable && !f.folder.Exists() {
		return errorf(ErrExpired, "the sandbox's saved state has been deleted")
	}
	return nil
}

// hold makes the folder if need be, and keeps other processes away from it.
func (f *savedFolder) hold(ctx context.Context, s *Sandbox) (err error) {
	if f.store, err = s.manager.tenantStore(); err != nil {
		return err
	} else if f.folder != nil {
		return f.await(ctx)
	}
	folder := f.store.Folder(snapshots.Sandboxes, s.request.ID)
	if err := folder.Create(); err != nil {
		return storeError(err)
	}
	f.folder = folder
	return nil
}

func (f *savedFolder) await(ctx context.Context) error {
	for limit := time.After(heldTimeout); ; {
		if err := f.folder.Hold(); !errors.Is(err, snapshots.ErrHeld) {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-limit:
			return errorf(ErrFull, "another process with the same state folder is running this sandbox: use it there, or try again when that one has paused it or ended")
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// dispose deletes an ended sandbox's state, unless its next user can go on from that.
func (f *savedFolder) dispose(request Request, cause error) error {
	if f.folder == nil {
		return nil
	}
	defer f.folder.Release()
	state, unread := readState(f.folder)
	switch event := endingOf(cause); {
	case event == EventDetached:
		return nil
	case event == EventLost && f.durable && unread == nil && state.Manifest != "" && !errors.Is(cause, ErrDamaged):
		return nil
	case event == EventExpired && !f.folder.Held() && unread == nil && !state.expired(f.folder) && errors.Is(cause, errRetention):
		return nil // another process has used it since
	}
	err := f.await(context.Background())
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	if err == nil {
		err = f.folder.Remove()
	}
	// After any other ending the key stays, so that its next user is told.
	if err == nil && f.durable && request.Key != "" && errors.Is(cause, ErrClosed) {
		if err = f.folder.Tenant().SetKey(request.Key, request.ID, ""); errors.Is(err, snapshots.ErrHeld) {
			return nil
		}
	}
	return err
}

// firstState stores a new sandbox, from a snapshot or empty, and gives it its key.
func (s *Sandbox) firstState(snapshot string) (*storedState, error) {
	if snapshot != "" && s.request.Workspace != "" && !isEmptyFolder(s.request.Workspace) {
		return nil, errorf(ErrInvalid, "the key's lasting workspace has files, which the snapshot would replace: use another key, or open the sandbox and roll it back")
	} else if err := s.saved.hold(context.Background(), s); err != nil {
		return nil, err
	}
	state, err := s.adopt(snapshot)
	if key, store := s.request.Key, s.saved.store; err == nil && s.saved.durable && key != "" {
		last := store.SandboxOf(key)
		if isID(last) {
			folder := store.Folder(snapshots.Sandboxes, last)
			if other, err := readState(folder); err == nil && !other.expired(folder) {
				return nil, errKeyTaken
			}
		}
		if err = store.SetKey(key, last, s.request.ID); errors.Is(err, snapshots.ErrHeld) {
			err = errKeyTaken
		}
	}
	return state, storeError(err)
}

func (s *shared) checkStateSettings() error {
	_, shared := s.backend.(Finder)
	switch config := &s.config; {
	case config.StateDir != "" && shared:
		return errorf(ErrUnsupported, "the %s back end keeps sandboxes itself, beyond this process: leave out Config.StateDir", s.capabilities.Name)
	case config.Retention < time.Second:
		return errorf(ErrInvalid, "the retention time of %v is negative or too short: give Config.Retention a second or more", config.Retention)
	case config.StateQuota < 0:
		return errorf(ErrInvalid, "the quota of saved state is negative: give Config.StateQuota a size in bytes")
	}
	return nil
}

// checkStateHidden refuses a mount that would show code every tenant's saved state.
func (s *shared) checkStateHidden(mounts []Mount) error {
	for _, mount := range mounts {
		if dir := s.config.StateDir; dir != "" && folder.Holds(mount.Host, dir) {
			return errorf(ErrInvalid, "cannot mount %q, which holds every sandbox's saved state: mount a narrower folder, or give Config.StateDir one outside it", mount.Host)
		}
	}
	return nil
}
