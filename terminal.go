package cellar

import (
	"context"
	"slices"
)

const maxTerminalSide = 10_000

// TerminalSize is the size of a terminal, in characters.
type TerminalSize struct {
	Cols int `json:"cols"`
	Rows int `json:"rows"`
}

func (t TerminalSize) validate() error {
	if min(t.Cols, t.Rows) < 1 || max(t.Cols, t.Rows) > maxTerminalSide {
		return errorf(ErrInvalid, "a terminal cannot have %d columns and %d rows: give 1 to %d of each", t.Cols, t.Rows, maxTerminalSide)
	}
	return nil
}

// WithTerminal runs a background command in a pseudo-terminal. An empty command
// line starts an interactive shell. [Process.Write] types, and all that the
// terminal shows comes as stdout. Every follower first gets the end of that, within
// Limits.Output, so one that comes back can draw the screen again.
func WithTerminal(size TerminalSize) Option {
	return func(s *settings) { s.terminal, s.input = &size, newInputPipe() }
}

// Terminal returns the size of the command's terminal, if it has one.
func (p *Process) Terminal() (size TerminalSize, ok bool) {
	if size := p.terminal.Load(); size != nil {
		return *size, true
	}
	return TerminalSize{}, false
}

// Resize changes the size of the command's terminal. A command that has ended is left as it is.
func (p *Process) Resize(ctx context.Context, size TerminalSize) error {
	if _, ok := p.Terminal(); !ok {
		return errorf(ErrInvalid, "the command has no terminal to resize: start it with one")
	} else if err := size.validate(); err != nil {
		return err
	}
	return p.sandbox.call(ctx, uses|reads, controlTimeout, func(ctx context.Context, instance Instance) error {
		if !slices.Contains(p.sandbox.Commands(), p) { // its pid may be another's by now
			return nil
		}
		err := instance.Resize(ctx, p.PID(), size)
		if err == nil {
			p.terminal.Store(&size)
		}
		return err
	})
}
