package cellar

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"
)

const (
	maxCommands = 64 // running in the background, in one sandbox
	// A sandbox remembers this many ended commands, and this many bytes of their output.
	maxEndedCommands, maxEndedOutput = 256, 8 << 20
	// detachGrace is the wait for commands to be killed in a sandbox that lives on.
	detachGrace = 5 * time.Second
)

var errKilled = errors.New("killed")

// Command is a shell command that runs in the background. It is safe for concurrent use.
type Command struct {
	sandbox *Sandbox
	line    string
	stop    context.CancelCauseFunc
	feed    *feed
	done    chan struct{}

	pid    int // guarded by sandbox.mu, and constant once it is not 0
	result *Result
	err    error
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
func (s *Sandbox) Start(ctx context.Context, command string, options ...Option) (*Command, error) {
	running := make(chan struct{})
	c := &Command{sandbox: s, line: command, done: make(chan struct{})}
	execution, settings, err := s.prepare(Execution{Code: command, Shell: true, Started: func(pid int) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if c.pid == 0 {
			c.pid = max(pid, 1)
			close(running)
		}
	}}, options)
	if err = cmp.Or(err, ctx.Err()); err != nil {
		return nil, err
	}
	if _, err := s.enter(); err != nil {
		return nil, err
	}
	defer s.leave()

	life, stop := context.WithCancelCause(context.WithoutCancel(ctx))
	c.stop, c.feed = stop, newFeed(settings.output, s.request.Spec.Limits.Output)
	settings.output, settings.stopping, execution.Live = c.feed.publish, c.feed.hurry, true
	if err := s.addCommand(c); err != nil {
		stop(nil)
		return nil, err
	}
	go func() {
		defer stop(nil)
		c.result, c.err = s.perform(life, execution, settings)
		if errors.Is(c.err, context.Canceled) {
			c.err = cmp.Or(context.Cause(life), c.err)
		}
		s.retireCommand(c)
		close(c.done)
	}()

	ctx, cancel := context.WithTimeout(ctx, controlTimeout)
	defer cancel()
	select {
	case <-running:
	case <-ctx.Done():
		c.Kill()
		return nil, ctx.Err()
	case <-c.done:
		if c.PID() == 0 {
			return nil, cmp.Or(c.err, s.check(), errors.New("the command was cut off as it started, and may have run: check before starting it again"))
		}
	}
	return c, nil
}

// Commands returns the background commands that are running, oldest first.
// Where several managers share a sandbox, each knows only those that it started.
func (s *Sandbox) Commands() []*Command {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(s.commands), func(c *Command) bool { return c.pid == 0 })
}

// Command returns the background command with this pid, or nil. Of those that
// have ended it finds the last 256, or fewer if their output is over 8 MiB.
func (s *Sandbox) Command(pid int) *Command {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range slices.Backward(slices.Concat(s.endedCommands, s.commands)) {
		if c.pid == pid && pid != 0 {
			return c
		}
	}
	return nil
}

func (s *Sandbox) addCommand(c *Command) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.commands) >= maxCommands {
		return errorf(ErrFull, "the sandbox already has %d background commands: kill one, or wait for one to end", maxCommands)
	}
	s.commands = append(s.commands, c)
	return nil
}

func (s *Sandbox) retireCommand(c *Command) {
	s.mu.Lock()
	defer s.mu.Unlock()
	at := slices.Index(s.commands, c)
	if at < 0 { // a reset has dropped it
		return
	}
	s.commands = slices.Delete(s.commands, at, at+1)
	if c.pid == 0 {
		return
	}
	held := 0
	for i, older := range slices.Backward(s.endedCommands) {
		if held += older.size(); held+c.size() > maxEndedOutput || len(s.endedCommands)-i >= maxEndedCommands {
			s.endedCommands = slices.Delete(s.endedCommands, 0, i+1)
			break
		}
	}
	s.endedCommands = append(s.endedCommands, c)
}

// size is about what an ended command keeps in memory.
func (c *Command) size() int {
	size := len(c.line) + c.feed.size()
	if c.result != nil {
		size += len(c.result.Stdout) + len(c.result.Stderr)
	}
	return size
}

// awaitCommands gives commands that have been told to stop a moment to do so.
func awaitCommands(commands []*Command) {
	limit := time.After(detachGrace)
	for _, c := range commands {
		select {
		case <-c.done:
		case <-limit:
			return
		}
	}
}

// PID returns the id of the command's process, and of its process group, as
// other code in the sandbox sees it.
func (c *Command) PID() int {
	c.sandbox.mu.Lock()
	defer c.sandbox.mu.Unlock()
	return c.pid
}

// Line returns the command line.
func (c *Command) Line() string { return c.line }

// Done is closed when the command has ended. Waiting on it does not count as use of the sandbox.
func (c *Command) Done() <-chan struct{} { return c.done }

// Kill sends SIGKILL to the command's process group, and does not wait. The
// result has [StatusCancelled]. A command that has ended is left as it is.
func (c *Command) Kill() { c.stop(errKilled) }

// Wait returns the command's result once it has ended, as often as it is
// called. If ctx ends first, it returns the context's error and the command runs on.
func (c *Command) Wait(ctx context.Context) (*Result, error) { return c.Follow(ctx, nil) }

// Follow is [Command.Wait] that passes output to listen as it comes. Output
// that nobody was listening to comes first: the end of it, within Limits.Output.
//
// Several callers may follow one command. It waits for the slowest, but one
// that holds it up for five seconds is dropped and gets ErrFull.
func (c *Command) Follow(ctx context.Context, listen func(Output)) (*Result, error) {
	s := c.sandbox
	if _, err := s.enter(); err == nil {
		defer s.leave()
		defer s.keepRenewing(ctx)()
	} else if !isGone(err) { // in a sandbox that has gone, the result is on its way
		return nil, err
	}
	if listen != nil {
		if err := c.feed.follow(ctx, c.done, listen); err != nil {
			return nil, err
		}
	}
	select {
	case <-c.done:
	case <-ctx.Done():
	}
	select {
	case <-c.done:
	default:
		return nil, ctx.Err()
	}
	if c.err != nil {
		return nil, c.err
	}
	result := *c.result // so that one caller's changes stay its own
	return &result, nil
}

// keepRenewing tells a sandbox that keeps its own TTL that it is in use, until stop.
func (s *Sandbox) keepRenewing(ctx context.Context) (stop func()) {
	if s.manager.finder == nil {
		return func() {}
	}
	ctx, stop = context.WithCancel(ctx)
	go func() {
		for ctx.Err() == nil {
			_ = s.Renew(ctx, 0) // if the sandbox ends for it, the command's result says so
			select {
			case <-ctx.Done():
			case <-time.After(max(s.Info().Limits.TTL/3, 100*time.Millisecond)):
			}
		}
	}()
	return stop
}
