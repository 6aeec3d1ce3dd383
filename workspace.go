package cellar

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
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
	if err != nil {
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
	return folder.Remove(path)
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
		s.measureWorkspace(!used)
		wait = max(busyWorkspacePoll, 4*time.Since(measured)) // a large tree must not cost a core
	}
}

// workspaceMeter is what is known of a lasting workspace's size.
type workspaceMeter struct {
	mu      sync.Mutex
	size    int64
	ceiling int64 // growth from above this ends the sandbox
}

func (m *workspaceMeter) begin(path string, limit int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.size = folder.Size(path)
	m.ceiling = max(limit, m.size) + limit
}

// measureWorkspace reports whether the workspace has grown past its limit, and
// if so stops the code. Growth while it is unused has no code to stop but the sandbox.
func (s *Sandbox) measureWorkspace(unused bool) bool {
	limit := s.request.Spec.Limits.Disk
	s.meter.mu.Lock()
	previous, size := s.meter.size, folder.Size(s.request.Workspace)
	s.meter.size = size
	runaway := previous > s.meter.ceiling
	s.meter.mu.Unlock()
	if size <= limit || size <= previous {
		return false
	}
	_ = s.endIf(func() error {
		if runaway || unused && s.calls == 0 && len(s.running) == 0 {
			return errorf(ErrLost, "the sandbox was destroyed because it kept writing past its disk limit of %s", bytesize.Format(limit))
		}
		s.cancelRunning(s.workspaceFull())
		return nil
	})
	return true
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
	for _, file := range result.Files {
		room -= min(file.Size, limit) + folder.EntryCost
	}
	if (room < 0 || result.DroppedFiles > 0) && s.measureWorkspace(false) {
		return s.workspaceFull()
	}
	return nil
}

func (s *Sandbox) workspaceFull() error {
	return errorf(ErrDiskFull, "the workspace is over its disk limit of %s: remove files to make room", bytesize.Format(s.request.Spec.Limits.Disk))
}

// withinWorkspaceLimit fails an upload that would take a lasting workspace over its limit.
func (s *Sandbox) withinWorkspaceLimit(content io.Reader) io.Reader {
	return &boundedReader{content, s.request.Spec.Limits.Disk - folder.Size(s.request.Workspace), s.workspaceFull()}
}

type boundedReader struct {
	io.Reader
	room int64
	full error
}

func (b *boundedReader) Read(p []byte) (int, error) {
	n, err := b.Reader.Read(p)
	if b.room -= int64(n); b.room < 0 {
		return 0, b.full
	}
	return n, err
}
