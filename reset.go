package cellar

import (
	"context"
	"errors"
)

var errReset = errorf(ErrClosed, "the sandbox was reset during the call")

// Reset makes the sandbox as new, with the same id: its variables, processes,
// packages and files go, and running calls are cancelled. Mounts and a
// workspace under [Config.WorkspaceDir] keep their files.
func (s *Sandbox) Reset(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	var saving *task
	old, err := s.whenRunning(ctx, false, func() error {
		if err := s.countCall(uses); err != nil {
			return err
		}
		s.move(phaseResetting, "", nil)
		s.dropWork(errReset)
		saving = s.task
		return nil
	})
	if errors.Is(err, errPaused) {
		return s.replaceState(ctx, "", errReset, EventReset)
	} else if err != nil {
		return err
	}
	defer s.leave(uses)
	if saving != nil {
		<-saving.done
	}
	if err = old.Reset(ctx); errors.Is(err, ErrUnsupported) {
		err = s.remake(ctx, old)
	}
	if err == nil {
		err = s.clearSaved(ctx)
	}
	event := EventReset
	if err != nil {
		event = ""
	}
	s.arrive(phaseRunning, event)
	return s.explain(err)
}

// clearSaved ends a reset, so that neither a crash nor a later save brings the old state back.
func (s *Sandbox) clearSaved(ctx context.Context) error {
	s.mu.Lock()
	if s.changes = 0; s.saved.folder == nil || s.phase == phaseEnded {
		s.mu.Unlock()
		return nil
	}
	_, task := s.beginTask(ctx, phaseResetting)
	s.setBehind(false)
	s.mu.Unlock()
	defer s.finish(task, phaseResetting, "")
	_, err := s.adopt("")
	return err
}

// dropWork stops and forgets all that runs in the present instance. The caller holds mu.
func (s *Sandbox) dropWork(cause error) {
	for _, process := range s.processes {
		process.stop(cause) // also one that has yet to start
	}
	s.cancelRunning(cause)
	s.resumedFrom = nil
	s.replaced.untold, s.news, s.processes, s.endedProcesses = false, nil, nil, nil
	for name, kernel := range s.kernels {
		kernel.started, kernel.cell = false, 0
		s.dropIfUnused(name)
	}
}

// remake resets a sandbox whose back end cannot do that in place.
func (s *Sandbox) remake(ctx context.Context, old Instance) error {
	// The back end must stay open until the new instance is the sandbox's, or closed.
	ctx, release, err := s.manager.hold(ctx)
	if err != nil {
		return err
	}
	defer release()
	var instance Instance
	if err = s.closeInstance(old); err == nil {
		instance, err = s.manager.backend.Create(ctx, *s.latest())
	}
	if err != nil {
		_ = s.end(errorf(ErrLost, "the sandbox could not be made again after a reset: %v", err))
		return err
	}
	s.mu.Lock()
	cause := s.cause
	s.instance = instance
	s.mu.Unlock()
	if cause != nil { // it ended in the meantime, and closed only the old instance
		return errors.Join(cause, s.closeInstance(instance))
	}
	return nil
}
