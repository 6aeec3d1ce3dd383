package cellar

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"
)

const (
	maxProcesses = 64 // running in the background, in one sandbox
	// A sandbox remembers this many ended commands, and this many bytes of their output.
	maxEndedProcesses, maxEndedOutput = 256, 8 << 20
	// detachGrace is the wait for commands to be killed in a sandbox that lives on.
	detachGrace = 5 * time.Second
)

var errKilled = errors.New("killed")

// Command is the earlier name of [Process].
type Command = Process

// Signal names a signal as kill(1) does, such as "SIGHUP".
type Signal string

// The usual signals. SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGSTOP, SIGCONT and SIGWINCH can be sent too.
const (
	SignalInterrupt Signal = "SIGINT"
	SignalTerminate Signal = "SIGTERM"
	SignalKill      Signal = "SIGKILL"
)

var signals = []Signal{SignalInterrupt, SignalTerminate, SignalKill, "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGSTOP", "SIGCONT", "SIGWINCH"}

// Process is a shell command that runs in the background: it takes input and
// signals, and can be waited for. It is safe for concurrent use.
type Process struct {
	sandbox *Sandbox
	line    string
	stop    context.CancelCauseFunc
	feed    *feed
	input   *inputPipe
	done    chan struct{}

	terminal atomic.Pointer[TerminalSize] // nil without one

	pid    int // guarded by sandbox.mu, and constant once it is not 0
	result *Result
	err    error
	cutOff error // why it was told to stop, if it was
}

// Start starts a command line as [Sandbox.Shell] does, and returns once it
// runs. The context bounds only the start: if it ends first, whatever had begun
// is killed. A sandbox runs at most 64 such commands at once.
//
// The command has no time limit unless [WithTimeout] gives one. It is killed
// when the sandbox is reset or ends, or the manager closes. Running does not
// count as use of the sandbox, so its idle TTL still ends it; waiting for the
// command does count. Files that it changes are listed in the result of the
// next cell or foreground command.
func (s *Sandbox) Start(ctx context.Context, command string, options ...Option) (*Process, error) {
	running := make(chan struct{})
	p := &Process{sandbox: s, line: command, done: make(chan struct{})}
	execution, settings, err := s.prepare(Execution{Code: command, Shell: true, Started: func(pid int) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if p.pid == 0 {
			p.pid = max(pid, 1)
			close(running)
		}
	}}, options)
	if err = cmp.Or(err, ctx.Err()); err != nil {
		return nil, err
	}
	_, leave, err := s.begin(ctx, uses|changes)
	if err != nil {
		return nil, err
	}
	defer leave()

	if p.input = settings.input; p.input == nil {
		p.input = newInputPipe()
		p.input.close()
	}
	life, stop := context.WithCancelCause(context.WithoutCancel(ctx))
	p.stop, p.feed = stop, newFeed(settings.output, s.request.Spec.Limits.Output)
	p.terminal.Store(settings.terminal)
	p.feed.replays = settings.terminal != nil
	settings.output, settings.stopping, execution.Live = p.feed.publish, p.feed.stopWaiting, true
	take, release := s.manager.account.holdInBackground()
	settings.room.reserve, settings.room.onCut = take, p.feed.lower
	if !take(int64(len(command))) {
		err = errorf(ErrFull, "this tenant's background commands hold too much of the server's memory: kill some")
	} else {
		err = s.addProcess(p)
	}
	if err != nil {
		stop(nil)
		release()
		return nil, err
	}
	go func() {
		defer stop(nil)
		p.result, p.err = s.perform(life, execution, settings)
		if p.cutOff = context.Cause(life); errors.Is(p.err, context.Canceled) {
			p.err = cmp.Or(p.cutOff, p.err)
		}
		p.input.close()
		s.retireProcess(p)
		release()
		close(p.done)
	}()

	ctx, cancel := context.WithTimeout(ctx, controlTimeout)
	defer cancel()
	select {
	case <-running:
	case <-ctx.Done():
		p.Kill()
		return nil, ctx.Err()
	case <-p.done:
		if p.PID() == 0 {
			return nil, cmp.Or(p.err, s.check(), p.cutOff, errors.New("the command was cut off as it started, and may have run: check before starting it again"))
		}
	}
	return p, nil
}

// Commands returns the background commands that are running, oldest first.
// Where several managers share a sandbox, each knows only those that it started.
func (s *Sandbox) Commands() []*Process {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(s.processes), func(p *Process) bool { return p.pid == 0 })
}

// Command returns the background command with this pid, or nil. Of those that
// have ended it finds the last 256, or fewer if their output is over 8 MiB.
func (s *Sandbox) Command(pid int) *Process {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range slices.Backward(slices.Concat(s.endedProcesses, s.processes)) {
		if p.pid == pid && pid != 0 {
			return p
		}
	}
	return nil
}

func (s *Sandbox) addProcess(p *Process) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.processes) >= maxProcesses {
		return errorf(ErrFull, "the sandbox already has %d background commands: kill one, or wait for one to end", maxProcesses)
	}
	s.processes = append(s.processes, p)
	return nil
}

func (s *Sandbox) retireProcess(p *Process) {
	s.mu.Lock()
	defer s.mu.Unlock()
	at := slices.Index(s.processes, p)
	if at < 0 { // a reset has dropped it
		return
	}
	s.processes = slices.Delete(s.processes, at, at+1)
	if p.pid == 0 {
		return
	} else if s.phase == phaseRunning && !s.leaving {
		s.noteChange()
	}
	held := 0
	for i, older := range slices.Backward(s.endedProcesses) {
		if held += older.size(); held+p.size() > maxEndedOutput || len(s.endedProcesses)-i >= maxEndedProcesses {
			s.endedProcesses = slices.Delete(s.endedProcesses, 0, i+1)
			break
		}
	}
	s.endedProcesses = append(s.endedProcesses, p)
}

// size is about what an ended command keeps in memory.
func (p *Process) size() int {
	size := len(p.line) + p.feed.size()
	if p.result != nil {
		size += len(p.result.Stdout) + len(p.result.Stderr)
	}
	return size
}

// awaitProcesses gives commands that have been told to stop a moment to do so.
func awaitProcesses(processes []*Process) {
	limit := time.After(detachGrace)
	for _, p := range processes {
		select {
		case <-p.done:
		case <-limit:
			return
		}
	}
}

// PID returns the id of the command's process, and of its process group, as
// other code in the sandbox sees it.
func (p *Process) PID() int {
	p.sandbox.mu.Lock()
	defer p.sandbox.mu.Unlock()
	return p.pid
}

// Line returns the command line.
func (p *Process) Line() string { return p.line }

// Done is closed when the command has ended. Waiting on it does not count as use of the sandbox.
func (p *Process) Done() <-chan struct{} { return p.done }

// Kill sends SIGKILL to the command's process group, and does not wait. The
// result has [StatusCancelled]. A command that has ended is left as it is.
func (p *Process) Kill() { p.stop(errKilled) }

// Signal sends a signal to the command's process group, and does not wait for
// it to act. [SignalKill] is [Process.Kill]. A command that has ended is left as it is.
func (p *Process) Signal(ctx context.Context, signal Signal) error {
	if !slices.Contains(signals, signal) {
		return errorf(ErrInvalid, "the signal %.20q cannot be sent: give one of %v", signal, signals)
	} else if signal == SignalKill {
		p.Kill()
		return nil
	} else if err := p.sandbox.manager.capabilities.require(FeatureSignals); err != nil {
		return err
	}
	return p.sandbox.use(ctx, controlTimeout, func(ctx context.Context, instance Instance) error {
		if !slices.Contains(p.sandbox.Commands(), p) { // its pid may be another's by now
			return nil
		}
		return instance.Signal(ctx, p.PID(), signal)
	})
}

// Write adds to the input of a command that was started [WithOpenInput]. It
// waits while the command does not read, and hands over all of data or none.
// Once the input is closed, it returns ErrInputClosed.
func (p *Process) Write(ctx context.Context, data []byte) error {
	if _, leave, err := p.sandbox.enter(ctx); err == nil { // a frozen command would never read it
		leave()
	} else if !isGone(err) {
		return err
	}
	return p.input.send(ctx, slices.Clone(data))
}

// CloseInput ends the command's input, after what has been written.
// A terminal's program does not notice: type Ctrl-D for that.
func (p *Process) CloseInput() { p.input.close() }

// Wait returns the command's result once it has ended, as often as it is
// called. If ctx ends first, it returns the context's error and the command runs on.
func (p *Process) Wait(ctx context.Context) (*Result, error) { return p.Follow(ctx, nil) }

// Follow is [Process.Wait] that passes output to listen as it comes. Output
// that nobody was listening to comes first: the end of it, within Limits.Output.
//
// Several callers may follow one command. It waits for the slowest, but one
// that holds it up for five seconds is dropped and gets ErrFull.
func (p *Process) Follow(ctx context.Context, listen func(Output)) (*Result, error) {
	s := p.sandbox
	if _, leave, err := s.enter(ctx); err == nil {
		defer leave()
		waiting, stop := context.WithCancel(ctx)
		defer stop()
		s.manager.keeper.keepAlive(waiting, s)
	} else if !isGone(err) { // in a sandbox that has gone, the result is on its way
		return nil, err
	}
	if listen != nil {
		if err := p.feed.follow(ctx, p.done, listen); err != nil {
			return nil, err
		}
	}
	select {
	case <-p.done:
	case <-ctx.Done():
	}
	select {
	case <-p.done:
	default:
		return nil, ctx.Err()
	}
	if p.err != nil {
		return nil, p.err
	}
	result := *p.result // so that one caller's changes stay its own
	return &result, nil
}
