package cellar

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/cellar/cellar/internal/disk/folder"
	"github.com/cellar/cellar/internal/text/bytesize"
)

// How often a lasting workspace is measured, while its sandbox is in use and while it is not.
const (
	busyWorkspacePoll = 100 * time.Millisecond
	idleWorkspacePoll = time.Second
)

// WorkspacePath returns the host folder that is, or would be, the key's lasting
// workspace. What is in it is untrusted, links included: open it with [os.OpenRoot].
func (m *Manager) WorkspacePath(key string) (string, error) {
	if m.config.WorkspaceDir == "" || key == "" {
		return "", errorf(ErrInvalid, "there is no lasting workspace: that needs a workspace directory and a key")
	}
	// A readable part of the key, then a hash that keeps apart all keys and
	// tenants. Stored workspaces depend on this form.
	readable := strings.Map(func(r rune) rune {
		if r >= 'a' && r <= 'z' || r >= 'A' && r <= 'Z' || r >= '0' && r <= '9' {
			return r
		}
		return '_'
	}, key)
	sum := sha256.Sum256(fmt.Appendf(nil, "%d:%s%s", len(m.tenant), m.tenant, key))
	return filepath.Abs(filepath.Join(m.config.WorkspaceDir, fmt.Sprintf("%.40s-%x", readable, sum[:16])))
}

// makeWorkspace returns "" where there is to be no lasting workspace.
func (m *Manager) makeWorkspace(key string) (string, error) {
	if m.config.WorkspaceDir == "" || key == "" {
		return "", nil
	}
	path, err := m.WorkspacePath(key)
	if err == nil {
		err = os.MkdirAll(path, 0o700)
	}
	if errors.Is(err, syscall.ENOSPC) {
		m.noteShortage(refusedForDisk, "")
		return "", errHostDisk
	} else if err != nil {
		return "", fmt.Errorf("cannot make a workspace: %w; name a workspace directory that this user can write", err)
	}
	return path, nil
}

// RemoveWorkspace closes the key's sandbox, if it has one, and deletes its
// folder under [Config.WorkspaceDir].
func (m *Manager) RemoveWorkspace(ctx context.Context, key string) error {
	path, err := m.WorkspacePath(key)
	if err != nil {
		return err
	}
	release, err := m.closeKey(ctx, key)
	if err != nil {
		return err
	}
	defer release()
	return m.removeWorkspace(path)
}

func (m *Manager) removeWorkspace(path string) error {
	m.noteWorkspace(path, 0)
	return folder.Remove(path)
}

// WorkspaceSize measures the key's lasting workspace. It returns [io/fs.ErrNotExist] if there is none.
func (m *Manager) WorkspaceSize(key string) (int64, error) {
	path, err := m.WorkspacePath(key)
	if err != nil {
		return 0, err
	} else if _, err := os.Lstat(path); err != nil {
		return 0, errorf(fs.ErrNotExist, "the key %.80q has no lasting workspace", key)
	}
	return folder.Size(path), nil
}

// tidyWorkspace makes a lasting workspace that no instance is using fit for the next.
func (s *Sandbox) tidyWorkspace() {
	if path := s.request.Workspace; path != "" {
		s.manager.noteWorkspace(path, folder.Tidy(path))
	}
}

// watchWorkspace holds a workspace on the host's disk to the disk limit, which
// no file system does for it. Code that grows it past the limit is interrupted,
// and a sandbox that goes on to twice the limit is destroyed. Code that only
// reads or deletes still runs, so the user can make room.
func (s *Sandbox) watchWorkspace() {
	wait, measured := busyWorkspacePoll, time.Now()
	for {
		select {
		case <-s.removed:
			return
		case <-time.After(wait):
		}
		used := false
		if s.when(context.Background(), func() bool {
			used = s.calls > 0 || s.lastUsed.After(measured)
			return s.phase == phaseRunning
		}) != nil {
			return
		}
		if !used && time.Since(measured) < idleWorkspacePoll {
			continue
		}
		measured = time.Now()
		_ = s.measureWorkspace(!used)                         // it has stopped the code, which reports the error
		wait = max(busyWorkspacePoll, 4*time.Since(measured)) // a large tree must not cost a core
	}
}

// workspaceMeter is what is known of a lasting workspace's size.
type workspaceMeter struct {
	mu      sync.Mutex
	size    int64
	ceiling int64 // growth from above this ends the sandbox
}

func (m *workspaceMeter) begin(path string, limit int64) (size int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.size = folder.Size(path)
	m.ceiling = max(limit, m.size) + limit
	return m.size
}

// measureWorkspace returns an error if the workspace has grown past its limit or the
// tenant's room, and then stops the code. Growth while it is unused has no code to stop but the sandbox.
func (s *Sandbox) measureWorkspace(unused bool) (full error) {
	limit := s.request.Spec.Limits.Disk
	s.meter.mu.Lock()
	previous, size := s.meter.size, folder.Size(s.request.Workspace)
	s.meter.size = size
	runaway := previous > s.meter.ceiling
	s.meter.mu.Unlock()
	s.manager.noteWorkspace(s.request.Workspace, size)
	if size <= previous {
		return nil
	} else if size > limit {
		full = s.workspaceFull()
	} else if full = s.manager.checkDisk(s.request.Workspace, 0); full == nil {
		return nil
	} else if errors.Is(full, ErrServerFull) {
		s.manager.noteShortage(stoppedForDisk, s.ID())
	}
	_ = s.endIf(func() error {
		switch {
		case !runaway && (!unused || s.calls > 0 || len(s.running) > 0):
			s.cancelRunning(full)
			return nil
		case size > limit:
			return errorf(ErrLost, "the sandbox was destroyed because it kept writing past its disk limit of %s", bytesize.Format(limit))
		}
		return errorf(ErrLost, "the sandbox was destroyed because it kept writing when %v", full)
	})
	return full
}

// overfilledBy checks on a result whose files may have taken a lasting workspace
// over its limit, so that its own code is told and not the next.
func (s *Sandbox) overfilledBy(result *Result) error {
	if s.request.Workspace == "" || len(result.Files) == 0 {
		return nil
	}
	limit := s.request.Spec.Limits.Disk
	s.meter.mu.Lock()
	room := limit - s.meter.size
	s.meter.mu.Unlock()
	var written int64
	for _, file := range result.Files {
		written += min(file.Size, limit) + folder.EntryCost
	}
	if written > room || result.DroppedFiles > 0 || s.manager.checkDisk(s.request.Workspace, written) != nil {
		return s.measureWorkspace(false)
	}
	return nil
}

func (s *Sandbox) workspaceFull() error {
	return errorf(ErrDiskFull, "the workspace is over its disk limit of %s: remove files to make room", bytesize.Format(s.request.Spec.Limits.Disk))
}
