package cellar

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"regexp"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/cellar/cellar/internal/calling"
	"github.com/cellar/cellar/internal/text/bytesize"
)

// Shell runs a command line with bash (or sh, if there is none) in the
// workspace. Commands run side by side with cells and with each other, and keep
// no directory or variables from one to the next, unless [WithSession] is given.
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
	request, err := m.newRequest(ctx, "", job.Spec)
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

var sessionName = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[\w-]{1,64}$`) })

func (s *Sandbox) validate(execution Execution) error {
	var needs []Feature
	switch {
	case execution.Timeout < 0:
		return errorf(ErrInvalid, "the timeout is negative: give a time above 0, or none for the default")
	case execution.Shell && strings.ContainsRune(execution.Code, 0):
		return errorf(ErrInvalid, "the command holds a NUL byte: remove it")
	case execution.Shell && (execution.KernelDir != "" || execution.JSONForms):
		return errorf(ErrInvalid, "a command has no kernel: use WithDir for its folder")
	case execution.Shell:
		needs = append(needs, FeatureShell)
	case execution.Dir != "":
		return errorf(ErrInvalid, "a cell runs in its kernel's folder: change that with os.chdir")
	case execution.Stdin != nil:
		return errorf(ErrInvalid, "a cell has no standard input: write the data to a file instead")
	}
	if execution.Session != "" {
		if needs = append(needs, FeatureShellSessions); !execution.Shell || !sessionName().MatchString(execution.Session) {
			return errorf(ErrInvalid, `the session %.80q cannot be used: give a shell command one whose name has up to 64 letters, digits, "-" and "_"`, execution.Session)
		}
	}
	if execution.Terminal != nil {
		if err := cmp.Or(execution.Terminal.validate(), s.manager.capabilities.require(FeatureTerminals)); err != nil {
			return err
		}
	}
	if execution.Background() {
		needs = append(needs, FeatureBackground)
	}
	if execution.KernelDir != "" || execution.JSONForms {
		needs = append(needs, FeatureKernelOptions)
	}
	if execution.Stdin != nil {
		needs = append(needs, FeatureStdin)
	}
	if len(execution.Env) > 0 {
		needs = append(needs, FeatureEnv)
	}
	return cmp.Or(validateCode(execution.Code, s.request.Spec.Limits), validateEnv(execution.Env), validatePath(execution.Dir),
		validatePath(execution.KernelDir), s.manager.capabilities.require(needs...))
}

// prepare applies the options to an execution, and checks it.
func (s *Sandbox) prepare(execution Execution, options []Option) (Execution, *settings, error) {
	settings := &settings{}
	for _, option := range options {
		option(settings)
	}
	if err := execution.inLanguage(settings.language); err != nil {
		return execution, nil, err
	}
	execution.Env, execution.Stdin, execution.Live = settings.env, settings.stdin, settings.output != nil
	execution.KernelDir, execution.JSONForms = settings.kernelDir, settings.jsonForms
	execution.Terminal, execution.Session = settings.terminal, settings.session
	if settings.input != nil && !execution.Background() {
		return execution, nil, errorf(ErrInvalid, "only a background command can keep its input open or have a terminal: use Start, or WithStdin")
	} else if settings.input != nil {
		execution.Stdin = io.MultiReader(cmp.Or[io.Reader](settings.stdin, strings.NewReader("")), settings.input)
	}
	if settings.dir != "" {
		execution.Dir = path.Clean(settings.dir)
	}
	if clean, err := cleanPath(settings.dir); err == nil && settings.dir != "" {
		execution.Dir = clean
	}
	switch limits := &s.request.Spec.Limits; {
	case execution.Background():
		execution.Timeout = settings.timeout
	case execution.Shell:
		execution.Timeout = cmp.Or(settings.timeout, limits.ShellTimeout)
	default:
		execution.Timeout = cmp.Or(settings.timeout, limits.Timeout)
	}
	return execution, settings, s.validate(execution)
}

// execute is the path of every cell and foreground command: check, queue, perform.
func (s *Sandbox) execute(ctx context.Context, execution Execution, options []Option) (*Result, error) {
	execution, settings, err := s.prepare(execution, options)
	if err != nil {
		return nil, err
	}
	_, leave, err := s.enter(ctx)
	if err != nil {
		return nil, err
	}
	defer leave()
	if !execution.Shell {
		endTurn, err := s.Kernel(execution.Kernel).awaitTurn(ctx)
		if err != nil {
			return nil, err
		}
		defer endTurn()
	}
	return s.perform(ctx, execution, settings)
}

// perform runs an execution whose turn has come, and completes its result.
func (s *Sandbox) perform(ctx context.Context, execution Execution, settings *settings) (result *Result, err error) {
	if err := cmp.Or(ctx.Err(), s.check()); err != nil {
		return nil, err
	}
	if err := s.manager.memory.admitNow(ctx, s.manager, s.ID(), 0); err != nil {
		return nil, err
	}
	if !execution.Background() {
		how := changes
		if execution.Shell && execution.Trial == nil {
			how |= commands
		}
		_, leave, err := s.begin(ctx, how)
		if err != nil {
			return nil, err
		}
		defer leave()
	}
	if len(s.request.Spec.Functions) > 0 {
		ctx = calling.With(ctx, &calling.Cell{Sandbox: s.request.ID, Key: s.request.Key, Tenant: s.request.Tenant})
	}
	if observe := s.manager.config.Observe; observe != nil {
		var finish func(*Result, error)
		ctx, finish = observe(ctx, Call{
			Sandbox: s.Info(), Code: execution.Code, Shell: execution.Shell, Background: execution.Background(), Kernel: execution.Kernel,
			OneCell: s.request.OneCell, SandboxDone: s.removed, Listen: settings.addListener,
		})
		defer func() { finish(result, err) }()
	}

	listener := newListener(settings.output)
	room := &settings.room
	collector := newCollector(&s.request.Spec.Limits, room, listener.pass)
	execution.Output, execution.Reserve = collector.add, room.take
	started := time.Now()
	outcome, err := s.supervise(ctx, execution, listener, settings.stopping)
	result = outcome.result
	if outcome.stopped != nil && errors.Is(err, context.Canceled) {
		result, err = neverStarted(ctx, execution, outcome.stopped)
	}
	if err != nil {
		return nil, s.explain(err)
	}
	result.DurationMS = float64(time.Since(started).Microseconds()) / 1000
	collector.finish(result)
	s.countResult(result)
	facts := resultFacts{
		spec: &s.latest().Spec, execution: &execution, backend: &s.manager.capabilities, stopped: outcome.stopped,
		lasting: s.request.Workspace != "", durable: s.saved.durable, oneCell: s.request.OneCell, lossNotice: s.takeLossNotice(!execution.Shell),
	}
	if !isGone(outcome.stopped) && !execution.Background() {
		s.noteCell(execution.Kernel, result.Cell)
		facts.resumed, facts.resumeNotice = s.takeNews(execution.Kernel)
	}
	facts.unread = s.completeFiles(ctx, outcome.instance, result, settings.fileContents, execution.Reserve)
	facts.room = room
	facts.overLimit = s.overfilledBy(result)
	if result.Status != StatusOK || facts.overLimit != nil {
		facts.ended = s.check()
	}
	s.blameServer(ctx, outcome.instance, result, &facts)
	facts.complete(result)
	if settings.checkpoint && !execution.Shell && !s.request.Spec.NoRecovery && s.manager.capabilities.Has(FeatureRecovery) {
		// The cell has run, so its result stands; a later restore names the cell it goes back to.
		_ = s.use(ctx, controlTimeout, func(ctx context.Context, instance Instance) error {
			return instance.Control(ctx, execution.Kernel, KernelCheckpoint)
		})
	}
	return result, nil
}

// neverStarted is the outcome of code that was stopped before its back end could start it.
func neverStarted(ctx context.Context, execution Execution, stopped error) (*Result, error) {
	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case isGone(stopped):
		return nil, stopped
	case errors.Is(stopped, errTimeout):
		hint := fmt.Sprintf("None of the code ran, as it could not start within its timeout of %v. Try again.", execution.Timeout)
		return &Result{Status: StatusTimeout, Hint: hint}, nil
	}
	return &Result{Status: StatusCancelled, Hint: "None of the code ran, as it was stopped before it could start."}, nil
}
