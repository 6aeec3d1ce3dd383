package cellar

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/cellar/cellar/internal/bytesize"
)

// finalKillDelay is how long a back end has to stop code before its sandbox is destroyed.
const finalKillDelay = 15 * time.Second

var (
	errTimeout      = errors.New("timeout")
	errInterrupted  = errors.New("interrupted")
	errUnresponsive = errorf(ErrLost, "the sandbox stopped answering and was destroyed")
)

// running is a cell or a command in progress.
type running struct {
	kernel string // "" for a command
	cancel context.CancelCauseFunc
}

// Shell runs a command line with bash (or sh, if there is none) in the
// workspace. Commands run side by side with cells and with each other, and keep
// no directory or variables from one to the next.
func (s *Sandbox) Shell(ctx context.Context, command string, options ...Option) (*Result, error) {
	return s.execute(ctx, Execution{Code: command, Shell: true}, options)
}

// Job is one cell for a sandbox of its own.
type Job struct {
	Code string
	// Files are written to the workspace first. Only Path and Content count.
	Files []File
	// Spec is laid over the manager's default.
	Spec Spec
}

// RunOnce runs a job in a fresh sandbox, which it then destroys. The result
// carries the contents of the files that the cell made or changed.
func (m *Manager) RunOnce(ctx context.Context, job Job, options ...Option) (*Result, error) {
	job.Spec.NoRecovery = true
	request, err := m.request("", job.Spec)
	if err == nil {
		err = validateCode(job.Code, request.Spec.Limits)
	}
	if err == nil && len(job.Files) > 0 {
		err = m.capabilities.require(FeatureFiles)
	}
	if err != nil {
		return nil, err
	}
	request.OneCell = true
	sandbox, err := m.create(ctx, request)
	if err != nil {
		return nil, err
	}
	// A failure to clean up must not cost the caller a result that cannot be had again.
	defer func() { _ = sandbox.Close() }()
	for _, file := range job.Files {
		if err := sandbox.WriteFile(ctx, file.Path, bytes.NewReader(file.Content)); err != nil {
			return nil, err
		}
	}
	return sandbox.Run(ctx, job.Code, append([]Option{WithFileContents()}, options...)...)
}

func validateCode(code string, limits Limits) error {
	if len(code) > limits.Code {
		return errorf(ErrTooLarge, "the code is %d bytes, over the limit of %s for one cell: split it, or put its data in a file",
			len(code), bytesize.Format(int64(limits.Code)))
	}
	if !utf8.ValidString(code) {
		return errorf(ErrInvalid, "the code is not valid UTF-8: save it in that encoding")
	}
	return nil
}

func (s *Sandbox) validate(execution Execution) error {
	var needs []Feature
	switch {
	case execution.Timeout < 0:
		return errorf(ErrInvalid, "the timeout is negative: give a duration such as 60s")
	case execution.Shell && strings.ContainsRune(execution.Code, 0):
		return errorf(ErrInvalid, "the command holds a NUL byte: remove it")
	case execution.Shell:
		needs = append(needs, FeatureShell)
	case execution.Stdin != nil:
		return errorf(ErrInvalid, "a cell has no standard input: write the data to a file instead")
	}
	if execution.Stdin != nil {
		needs = append(needs, FeatureStdin)
	}
	if len(execution.Env) > 0 {
		needs = append(needs, FeatureEnv)
	}
	return cmp.Or(validateCode(execution.Code, s.request.Spec.Limits), validateEnv(execution.Env), s.manager.capabilities.require(needs...))
}

// execute is the path of every cell and command: check, queue, run, complete.
func (s *Sandbox) execute(ctx context.Context, execution Execution, options []Option) (result *Result, err error) {
	var settings settings
	for _, option := range options {
		option(&settings)
	}
	limits := &s.request.Spec.Limits
	execution.Env, execution.Stdin, execution.Live = settings.env, settings.stdin, settings.output != nil
	execution.Timeout = cmp.Or(settings.timeout, limits.Timeout)
	if execution.Shell {
		execution.Timeout = cmp.Or(settings.timeout, limits.ShellTimeout)
	}
	if err := s.validate(execution); err != nil {
		return nil, err
	}
	if _, err := s.enter(); err != nil {
		return nil, err
	}
	defer s.leave()
	if !execution.Shell {
		turn, err := s.Kernel(execution.Kernel).awaitTurn(ctx)
		if err != nil {
			return nil, err
		}
		defer func() { <-turn }()
	}
	if err := cmp.Or(ctx.Err(), s.check()); err != nil {
		return nil, err
	}
	if observe := s.manager.config.Observe; observe != nil {
		var finish func(*Result, error)
		ctx, finish = observe(ctx, Call{Sandbox: s.Info(), Code: execution.Code, Shell: execution.Shell, Kernel: execution.Kernel})
		defer func() { finish(result, err) }()
	}

	instance := s.current()
	collector := newCollector(limits, settings.output)
	execution.Output = collector.add
	started := time.Now()
	result, stopped, err := s.supervise(ctx, instance, execution)
	if err != nil {
		return nil, s.explain(err)
	}
	result.DurationMS = float64(time.Since(started).Microseconds()) / 1000
	collector.finish(result)
	facts := circumstances{
		spec: &s.request.Spec, execution: &execution, isolated: s.manager.capabilities.ClosesNetwork(),
		stopped: stopped, lasting: s.request.Workspace != "", oneCell: s.request.OneCell, predecessor: s.takePredecessor(execution.Shell),
	}
	facts.unread = s.completeFiles(ctx, instance, result, settings.fileContents)
	facts.overfull = s.overfilledBy(result)
	if result.Status != StatusOK || facts.overfull != nil {
		facts.ended = s.check()
	}
	facts.settle(result)
	if settings.checkpoint && !execution.Shell && !s.request.Spec.NoRecovery && s.manager.capabilities.Has(FeatureRecovery) {
		// The cell has run, so its result stands; a later restore names the cell it goes back to.
		_ = s.use(ctx, controlTimeout, func(ctx context.Context, instance Instance) error {
			return instance.Control(ctx, execution.Kernel, KernelCheckpoint)
		})
	}
	return result, nil
}

// supervise runs an execution under its deadline, and says why it was stopped, if it was.
func (s *Sandbox) supervise(ctx context.Context, instance Instance, execution Execution) (result *Result, stopped, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	deadline := time.AfterFunc(execution.Timeout, func() { cancel(errTimeout) })
	defer deadline.Stop()

	call := &running{execution.Kernel, cancel}
	s.mu.Lock()
	if cause := s.cause; cause != nil {
		s.mu.Unlock()
		return nil, nil, cause
	}
	s.running[call] = struct{}{}
	s.mu.Unlock()
	returned := make(chan struct{})
	stopWatching := context.AfterFunc(ctx, func() {
		select {
		case <-returned:
		case <-time.After(finalKillDelay):
			_ = s.end(errUnresponsive, false)
		}
	})
	defer func() {
		stopWatching()
		close(returned)
		s.mu.Lock()
		delete(s.running, call)
		s.mu.Unlock()
	}()

	result, err = instance.Execute(ctx, execution)
	return result, context.Cause(ctx), err
}

// cancelRunning stops every cell and command. The caller holds mu.
func (s *Sandbox) cancelRunning(cause error) {
	for call := range s.running {
		call.cancel(cause)
	}
}

// cancelCell stops the kernel's cell, and reports whether it had one.
func (s *Sandbox) cancelCell(kernel string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for call := range s.running {
		if call.kernel == kernel {
			call.cancel(errInterrupted)
			return true
		}
	}
	return false
}

// takePredecessor returns why the key's last sandbox ended, until a cell has been told.
func (s *Sandbox) takePredecessor(shell bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	cause := s.predecessor
	if !shell {
		s.predecessor = nil
	}
	return cause
}
