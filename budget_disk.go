package cellar

import (
	"cmp"
	"context"
	"errors"
	"io"
	"path"
	"strings"

	"github.com/cellar/cellar/internal/disk/folder"
	"github.com/cellar/cellar/internal/text/bytesize"
)

// uploadStep is how much of an upload is admitted at a time.
const uploadStep = 1 << 20

var errHostDisk = errorf(errors.Join(ErrFull, ErrDiskFull, ErrServerFull),
	"%v: its disk has no room left, whatever this sandbox's own limit: remove files, or try again later", ErrServerFull)

// noteWorkspace keeps the size of a lasting workspace on the tenant's account. 0 takes it off.
func (m *Manager) noteWorkspace(path string, size int64) {
	a := &m.account
	a.mu.Lock()
	defer a.mu.Unlock()
	size = min(size, 1<<50)
	a.workspaceBytes += size - a.workspaces[path]
	if a.workspaces[path] = size; size == 0 {
		delete(a.workspaces, path)
	}
}

func (m *Manager) diskHeld() (held int64) {
	if m.store.opened() {
		if store, err := m.tenantStore(); err == nil {
			held = store.Used()
		}
	}
	m.account.mu.Lock()
	defer m.account.mu.Unlock()
	return held + m.account.workspaceBytes
}

// divideDisk measures the file system of a folder: by default, that of the lasting workspaces or the saved state.
func (s *shared) divideDisk(dir string) division {
	d := division{held: map[string]int64{}, given: map[string]int64{}}
	tenants, shares := s.tenantsNow()
	for tenant, places := range tenants {
		if held := tenant.diskHeld(); held > 0 || places > 0 {
			d.held[tenant.tenant] = held
			d.used += held
		}
	}
	for name, share := range shares {
		d.given[name] = share.Disk
	}
	d.free = folder.Room(cmp.Or(dir, s.config.WorkspaceDir, s.config.StateDir))
	if budget := s.config.Budget; budget != nil && budget.Disk > 0 {
		d.free = min(d.free, budget.Disk-d.used)
	}
	return d
}

// checkDisk returns why the tenant may not put need bytes more in a folder.
func (m *Manager) checkDisk(dir string, need int64) error {
	if m.config.Budget == nil {
		return nil
	}
	d := m.divideDisk(dir)
	if given := d.given[m.tenant]; given > 0 && d.held[m.tenant]+need > given {
		return errorf(ErrDiskFull, "this tenant's workspaces and saved state are over its share of %s: remove some", bytesize.Format(given))
	}
	if d.room(m.tenant) < need {
		return errorf(errors.Join(ErrFull, ErrDiskFull, ErrServerFull), "%v: its disk is running out, and %s: remove files, or try again later",
			ErrServerFull, d.standing(m.tenant))
	}
	return nil
}

// admittedUpload holds an upload to the budget, and to the limit of a lasting workspace.
type admittedUpload struct {
	io.Reader
	ctx     context.Context
	sandbox *Sandbox
	lasting bool

	before, admitted, read int64 // the first is the workspace's size
}

func (s *Sandbox) admitUpload(ctx context.Context, name string, content io.Reader) *admittedUpload {
	upload := &admittedUpload{Reader: content, ctx: ctx, sandbox: s, lasting: s.isLasting(name)}
	if upload.lasting {
		upload.before = folder.Size(s.request.Workspace)
	}
	return upload
}

// isLasting reports whether a clean path is in a workspace on the host's disk.
func (s *Sandbox) isLasting(name string) bool { return s.request.Workspace != "" && !path.IsAbs(name) }

func (u *admittedUpload) Read(p []byte) (int, error) {
	n, err := u.Reader.Read(p)
	if u.read += int64(n); u.lasting && u.before+u.read > u.sandbox.request.Spec.Limits.Disk {
		return 0, u.sandbox.workspaceFull()
	} else if u.read <= u.admitted {
		return n, err
	}
	s, need := u.sandbox, int64(n)
	if u.admitted > 0 { // a small file asks for no more than its size
		need += uploadStep
	}
	u.admitted = u.read + uploadStep
	if u.lasting {
		s.meter.mu.Lock()
		s.manager.noteWorkspace(s.request.Workspace, max(s.meter.size, u.before+u.read-int64(n)))
		s.meter.mu.Unlock()
		if refusal := s.manager.checkDisk(s.request.Workspace, need); refusal != nil {
			return 0, refusal
		}
	} else if refusal := s.manager.memory.admitNow(u.ctx, s.manager, s.ID(), need); refusal != nil {
		return 0, refusal
	}
	return n, err
}

// blameDisk tells the host's lack of room from the sandbox's. No file system holds a lasting workspace to its limit.
func (s *Sandbox) blameDisk(name string, err error) error {
	if _, ours := errors.AsType[*explained](err); !ours && errors.Is(err, ErrDiskFull) && s.isLasting(name) {
		err = errHostDisk
	}
	if errors.Is(err, ErrDiskFull) && errors.Is(err, ErrServerFull) {
		s.manager.noteShortage(refusedForDisk, s.ID())
	}
	return err
}

// filledHostDisk reports whether code failed for lack of room in one of the host's folders, and not in its own scratch space.
func (s *Sandbox) filledHostDisk(ctx context.Context, instance Instance, result *Result) bool {
	evidence := tail(result.Stderr) + tail(result.Stdout)
	if result.Error != nil {
		evidence += tail(result.Error.Message)
	}
	if !strings.Contains(evidence, "No space left on device") && !strings.Contains(evidence, "disk is full") {
		return false
	}
	limit := s.request.Spec.Limits.Disk
	short := s.request.Workspace != "" && folder.Room(s.request.Workspace) < limit
	for _, mount := range s.request.Spec.Mounts {
		short = short || !mount.ReadOnly && folder.Room(mount.Host) < limit
	}
	if !short {
		return false
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), controlTimeout)
	defer cancel()
	usage, _ := instance.Usage(ctx)
	return usage.Disk < limit/10*9
}

// blameServer marks and counts a result that the server's lack of room has cut short.
func (s *Sandbox) blameServer(ctx context.Context, instance Instance, result *Result, facts *resultFacts) {
	switch {
	case errors.Is(facts.ended, ErrServerFull): // which was counted as it ended
	case result.ServerFull:
		s.manager.noteShortage(stoppedForMemory, s.ID())
	case errors.Is(facts.overLimit, ErrServerFull), errors.Is(facts.stopped, ErrServerFull):
	case result.Status == StatusError && s.filledHostDisk(ctx, instance, result):
		facts.hostDiskFull = true
		s.manager.noteShortage(stoppedForDisk, s.ID())
	default:
		return
	}
	result.ServerFull = true
}

func (s *shared) budgetsDisk() bool {
	return s.config.Budget != nil && s.config.WorkspaceDir+s.config.StateDir != ""
}
