package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"golang.org/x/term"

	"github.com/cellar/cellar"
)

// prompt reads cells from a terminal and runs them, until Ctrl-D.
func (s *session) prompt(ctx context.Context, stdin *os.File) error {
	screen := s.cmd.ErrOrStderr()
	if stdout, ok := s.cmd.OutOrStdout().(*os.File); ok && !s.json && term.IsTerminal(int(stdout.Fd())) {
		screen = stdout
	}
	_, _ = fmt.Fprintf(screen, "Cellar %s on the %s back end. A blank line ends a block, Ctrl-C interrupts, Ctrl-D quits.\n",
		version(), s.manager.Capabilities().Name)
	s.endLines = true
	editor := newEditor(stdin, screen)
	for warned := false; ; {
		code, err := editor.readCell(ctx)
		switch {
		case errors.Is(err, io.EOF), slices.Contains([]string{"exit", "exit()", "quit", "quit()"}, strings.TrimSpace(code)):
			return nil
		case errors.Is(err, errLineAbandoned) && warned:
			return nil
		case errors.Is(err, errLineAbandoned):
			_, _ = fmt.Fprintln(screen, "Press Ctrl-C again, or Ctrl-D, to quit.")
			warned = true
			continue
		case err == nil && strings.TrimSpace(code) != "":
			err = s.runInterruptibly(ctx, code)
		}
		warned = false
		if err != nil && ctx.Err() == nil {
			printError(s.cmd.ErrOrStderr(), err)
		}
		if ctx.Err() != nil || err != nil && !errors.Is(err, cellar.ErrTooLarge) && !errors.Is(err, errInterrupted) {
			return exitFailed
		}
	}
}

// runInterruptibly has a first Ctrl-C stop the cell and keep the session.
func (s *session) runInterruptibly(ctx context.Context, code string) error {
	ctx, interrupt := context.WithCancelCause(ctx)
	defer interrupt(nil)
	defer onInterrupt(func() { interrupt(errInterrupted) })()
	_, err := s.run(ctx, code, true)
	return err
}
