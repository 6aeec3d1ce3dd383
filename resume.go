package cellar

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/cellar/cellar/internal/disk/folder"
	"github.com/cellar/cellar/internal/snapshots"
)

// resumption is one attempt to resume. All the calls that wait for it share its error.
type resumption struct{ err error }

// startResuming needs mu. The resume goes on if the caller that began it gives up, since others may be waiting.
func (s *Sandbox) startResuming() {
	attempt := &resumption{}
	s.resumption = attempt
	ctx, task := s.beginTask(s.manager.closing, phaseResuming)
	go func() {
		err := s.resume(ctx)
		if err == nil {
			s.finish(task, phaseRunning, EventResumed)
			return
		}
		var ending error
		switch {
		case s.manager.closing.Err() != nil:
			err = errManagerClosed
		case errors.Is(err, ErrDamaged):
			ending = &explained{errors.Join(ErrLost, ErrDamaged), fmt.Sprintf("the sandbox could not be resumed: %v", err)}
			err = ending
		case isGone(err): // said of the new instance, and not true of the sandbox
			err = fmt.Errorf("cannot resume the sandbox: %s; try again, or reset it", err.Error())
		}
		s.mu.Lock()
		attempt.err = err
		s.mu.Unlock()
		if ending != nil {
			go func() { _ = s.end(ending) }()
			<-ctx.Done() // the ending cancels the task, so no call finds the sandbox paused in between
		}
		s.finish(task, phasePaused, "")
	}()
}

func (s *Sandbox) resume(ctx context.Context) error {
	if s.refusal != nil {
		return fmt.Errorf("the saved sandbox cannot run with today's settings: %w", s.refusal)
	} else if err := s.saved.hold(ctx, s); err != nil {
		return cmp.Or(s.saved.check(), err)
	}
	state, err := readState(s.saved.folder)
	if errors.Is(err, fs.ErrNotExist) {
		return errorf(ErrDamaged, "its saved state has been deleted")
	} else if err != nil {
		return err
	} else if s.thaw(ctx, state) {
		return nil
	} else if err := s.manager.occupy(ctx, s); err != nil {
		return err
	}
	var instance Instance
	begun, err := s.manager.memory.admit(ctx, s.manager, s.ID(), max(s.memoryAtPause.Load(), newSandboxMemory))
	if err == nil {
		instance, err = s.instantiate(ctx, state)
		begun()
	}
	if err == nil {
		s.mu.Lock()
		if err = s.cause; err == nil {
			s.instance, instance = instance, nil
		}
		s.mu.Unlock()
		_ = s.closeInstance(instance)
	}
	if err != nil {
		s.manager.vacate(s)
	}
	return err
}

// thaw resumes a sandbox whose commands are frozen, and reports whether it could.
func (s *Sandbox) thaw(ctx context.Context, state *storedState) bool {
	s.mu.Lock()
	frozen := s.instance
	s.mu.Unlock()
	if frozen == nil {
		return false
	}
	saved, err := state.saved(s.saved.folder)
	var missing []string
	if err == nil {
		missing, err = frozen.Thaw(ctx, saved, s.saved.folder)
	}
	if err != nil {
		s.logFailure("cannot thaw a sandbox's commands", err)
		s.dropInstance()
		return false
	}
	s.takeUp(state, slices.Concat(state.Missing, snapshots.Bounded(missing)))
	return true
}

// instantiate makes an instance that has the state.
func (s *Sandbox) instantiate(ctx context.Context, state *storedState) (_ Instance, err error) {
	var saved Saved
	if state.Manifest != "" {
		if saved, err = state.saved(s.saved.folder); err != nil {
			return nil, err
		}
	}
	workspace := s.request.Workspace
	s.tidyWorkspace()
	saved.KeepWorkspace = workspace != "" && !state.FromSnapshot && !isEmptyFolder(workspace)
	if workspace != "" && state.FromSnapshot && state.Manifest == "" { // the snapshot is of an unused sandbox
		if err := errors.Join(folder.Remove(workspace), os.Mkdir(workspace, 0o700)); err != nil {
			return nil, err
		}
	}
	request := *s.latest()
	request.Restoring = state.Manifest != ""
	instance, err := s.manager.backend.Create(ctx, request)
	if err != nil {
		return nil, err
	}
	var missing []string
	if state.Manifest != "" {
		parts := &partReader{folder: s.saved.folder}
		if missing, err = instance.Restore(ctx, saved, parts); err != nil {
			_ = s.closeInstance(instance)
			return nil, cmp.Or(parts.damage(), state.checkRoom(&request.Spec.Limits), err)
		}
	}
	if workspace != "" {
		s.manager.noteWorkspace(workspace, s.meter.begin(workspace, s.request.Spec.Limits.Disk))
	}
	missing = slices.DeleteFunc(missing, func(name string) bool { return slices.Contains(state.Missing, name) })
	if saved.KeepWorkspace && state.OwnWorkspace {
		missing = append(missing, "the files in /workspace as they were saved, since the key's lasting workspace has others")
	}
	if snapshots.InPart(missing) && !state.FromSnapshot {
		s.keepOriginal(ctx, *state)
	}
	s.takeUp(state, slices.Concat(state.missing(), snapshots.Bounded(missing)))
	s.mu.Lock()
	defer s.mu.Unlock()
	if state.Manifest != "" {
		s.resumedFrom = state
	}
	return instance, nil
}

// keepOriginal makes a snapshot of a state that came back only in part, as under
// another Python. The next save would replace it, and the right one can still have it all.
func (s *Sandbox) keepOriginal(ctx context.Context, state storedState) {
	all, _ := s.manager.Snapshots(ctx) // without them, it only hides an earlier one's name
	name := snapshots.OriginalName(s.ID(), func(name string) bool {
		return slices.ContainsFunc(all, func(other Snapshot) bool { return other.Name == name })
	})
	if _, err := s.copyToSnapshot(state, name); err != nil {
		s.logFailure("cannot keep the state that a sandbox came back from in part", err)
	}
}

// takeUp makes the manager's side of the sandbox match the state that its instance now has.
func (s *Sandbox) takeUp(state *storedState, missing []string) {
	behind := s.saved.durable && s.saved.folder.Behind()
	s.mu.Lock()
	defer s.mu.Unlock()
	for name, kernel := range s.kernels {
		kernel.started = false
		s.dropIfUnused(name)
	}
	for name, cell := range state.Cells {
		s.kernels[name] = cmp.Or(s.kernels[name], newKernelQueue())
		s.kernels[name].started, s.kernels[name].cell = true, cell
	}
	s.behind, s.lastUsed, s.changes = behind, time.Now(), 0
	s.news = state.News.With(state.Cells, missing, behind)
	switch {
	case state.Manifest != "":
		s.changes = 1
	case behind:
		s.news, s.replaced.untold = nil, true
		s.replaced.cause = errors.New("the process that held the last one ended before it had been saved")
	}
	if state.Loss != "" {
		s.replaced.cause, s.replaced.untold = errors.New(state.Loss), true
	}
	if state.FromSnapshot && s.request.Workspace != "" { // so that a restart does not replace the files again
		s.saveSoon()
	}
}

func isEmptyFolder(path string) bool {
	dir, err := os.Open(path)
	if err != nil {
		return false
	}
	defer func() { _ = dir.Close() }()
	names, _ := dir.Readdirnames(1)
	return len(names) == 0
}
