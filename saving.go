package cellar

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/cellar/cellar/internal/snapshots"
)

// task is work on a sandbox's saved state. There is one at a time.
type task struct {
	from   phase
	cancel context.CancelFunc
	done   chan struct{}
}

// beginTask starts a transition that has the saved state to itself. The caller holds mu.
func (s *Sandbox) beginTask(ctx context.Context, transition phase) (context.Context, *task) {
	ctx, cancel := context.WithTimeout(ctx, savingTimeout)
	s.task = &task{s.phase, cancel, make(chan struct{})}
	s.move(transition, "", nil)
	return ctx, s.task
}

// awaitTask is beginTask, once there is no other task and the sandbox is ready.
func (s *Sandbox) awaitTask(ctx context.Context, transition phase, ready func() bool) (_ context.Context, t *task, err error) {
	if err := s.check(); err != nil {
		return nil, nil, err
	}
	waiting, cancel := context.WithTimeout(ctx, savingTimeout)
	defer cancel()
	err = s.when(waiting, func() bool {
		if s.settled() && s.task == nil && ready() {
			ctx, t = s.beginTask(ctx, transition)
		}
		return t != nil
	})
	if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
		err = errorf(ErrFull, "the sandbox was never between cells in %v: interrupt its code, and try again", savingTimeout)
	}
	return ctx, t, err
}

// finish ends a task, and its transition unless that is over.
func (s *Sandbox) finish(t *task, at phase, event EventKind) {
	defer s.announce()
	s.mu.Lock()
	defer s.unlock()
	if s.phase != phaseResetting { // which began after the task's own, and waits for it
		s.move(at, event, nil)
	}
	if s.phase == phasePaused && s.instance == nil && s.saved.folder != nil {
		s.saved.folder.Release()
	}
	s.task = nil
	t.cancel()
	close(t.done)
}

// save brings the saved state up to date once the sandbox is ready, and passes it to then while it cannot change.
func (s *Sandbox) save(ctx context.Context, ready func() bool, then func(storedState) error) error {
	ctx, task, err := s.awaitTask(ctx, phaseSaving, ready)
	if err != nil {
		return err
	}
	var state *storedState
	if err = s.saved.hold(ctx, s); err == nil && task.from == phasePaused {
		state, err = readState(s.saved.folder)
	} else if err == nil {
		state, err = s.capture(ctx, sync.OnceFunc(func() {
			s.mu.Lock()
			defer s.unlock()
			s.move(phaseRunning, "", nil)
		}))
	}
	if err == nil {
		err = then(*state)
	}
	s.finish(task, task.from, "")
	return s.explainTask(err)
}

// saveSettings stores a durable sandbox's spec and times at once, and leaves the rest of its saved state as it is.
func (s *Sandbox) saveSettings(ctx context.Context) error {
	if !s.saved.durable {
		return nil
	}
	ctx, task, err := s.awaitTask(ctx, phaseSaving, func() bool { return true })
	if err != nil {
		return err
	}
	var state *storedState
	if err = s.saved.hold(ctx, s); err == nil {
		state, err = readState(s.saved.folder)
	}
	if err == nil {
		now := s.describe()
		state.Spec, state.TTL, state.Deadline, state.expires = now.Spec, now.TTL, now.Deadline, now.expires
		err = storeError(state.write(s.saved.folder))
	}
	s.finish(task, task.from, "")
	return s.explainTask(err)
}

// explainTask is explain for a task's error. A sandbox's ending cancels its task, which the caller did not ask for.
func (s *Sandbox) explainTask(err error) error {
	if errors.Is(err, context.Canceled) {
		return cmp.Or(s.check(), err)
	}
	return s.explain(err)
}

// capture saves the instance, and calls captured once the sandbox can be used
// again. The caller has the task and holds the folder. If it fails, the older state stands.
func (s *Sandbox) capture(ctx context.Context, captured func()) (*storedState, error) {
	folder, state, began := s.saved.folder, s.describe(), time.Now()
	s.mu.Lock()
	instance, changes, lines, from := s.instance, s.changes, s.commandLines(), s.resumedFrom
	s.mu.Unlock()
	if from != nil && s.request.Workspace == "" { // nobody has seen it since, so that state still stands
		state.contents, state.parts, state.News, state.FromSnapshot = from.contents, from.parts, from.News, from.FromSnapshot
		return state, storeError(state.write(folder))
	}
	if changes == 0 && s.request.Workspace == "" { // it is as new
		return state, storeError(state.write(folder))
	}
	limits := &s.request.Spec.Limits
	if s.saved.unrecorded { // a save that fails makes the instance send all its parts the next time
		_, _ = instance.Save(ctx, noParts{})
	}
	parts := &partWriter{writer: folder.NewWriter(), captured: captured, limit: snapshots.SizeLimit(limits.Memory, limits.Disk)}
	saved, err := instance.Save(ctx, parts)
	if s.saved.unrecorded = err == nil; err == nil {
		state.Manifest, err = parts.Add(bytes.NewReader(saved.Manifest))
	}
	if err = cmp.Or(parts.failure, err); err != nil {
		folder.Abandon()
		return nil, storeError(err)
	}
	if len(saved.Commands) > 0 {
		lines = saved.Commands
	}
	state.Missing, state.Commands, state.parts = snapshots.Bounded(saved.Missing), snapshots.Bounded(lines), parts.writer.Parts
	state.FileBytes, state.OwnWorkspace = min(saved.FileBytes, limits.Disk), s.request.Workspace == ""
	state.Runtime, _ = instance.Inspect(ctx) // without it, a paused sandbox only lists less
	if err := state.write(folder); err != nil {
		return nil, storeError(err)
	}
	s.saved.unrecorded = false
	s.mu.Lock()
	defer s.mu.Unlock()
	s.saveRest = min(2*time.Since(began), maxSaveRest) // so that saving takes at most a third of its time
	if s.changes != changes {
		return state, nil
	}
	goesOn := (saved.Busy || len(lines) > 0) && s.phase != phasePausing
	if s.setBehind(goesOn); goesOn {
		s.saveRest = max(s.saveRest, busySaveDelay)
		s.saveSoon()
	}
	return state, nil
}

// commandLines needs mu.
func (s *Sandbox) commandLines() (lines []string) {
	for _, process := range s.processes {
		lines = append(lines, process.line)
	}
	return lines
}
