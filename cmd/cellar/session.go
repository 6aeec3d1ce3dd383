package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/cellar/cellar"
)

// session is the sandbox of one `cellar run`, and where its results go.
type session struct {
	cmd         *cobra.Command
	manager     *cellar.Manager
	key         string
	lasting     bool
	kept        bool // the sandbox outlasts the command
	snapshot    string
	language    cellar.Language
	attachments []attachment
	json        bool
	saver       *saver
	// endLines makes each cell's output end its line, as a prompt needs.
	endLines bool
	// stateless runs the cell as a job, on a back end that keeps no state.
	stateless bool

	sandbox *cellar.Sandbox
	ran     int
}

// open makes the sandbox, or its successor if it has expired or died.
func (s *session) open(ctx context.Context) error {
	if s.stateless {
		return nil
	}
	sandbox, created, err := s.manager.Open(ctx, s.key, cellar.Spec{Snapshot: s.snapshot})
	if err != nil {
		return stopCause(ctx, err)
	}
	first := s.sandbox == nil
	if first && !created && s.snapshot != "" {
		return fmt.Errorf("the key %q has a sandbox already: leave out --snapshot, or use `cellar sandbox rollback`", s.key)
	}
	s.sandbox = sandbox
	if first || created && !s.lasting {
		return attach(ctx, sandbox, s.attachments)
	}
	return nil
}

func (s *session) close() {
	if s.sandbox == nil || s.kept {
		return
	}
	if err := s.sandbox.Close(); err != nil {
		printError(s.cmd.ErrOrStderr(), err)
	}
}

// run runs a cell, prints its result and saves its files. It reports whether
// all of that went well. After an error, no further cell should be run.
func (s *session) run(ctx context.Context, code string, checkpoint bool) (ok bool, err error) {
	if err := s.open(ctx); err != nil {
		return false, err
	}
	cellCtx, stop := context.WithCancel(ctx)
	defer stop()
	var unwritable error
	printer := newPrinter(s.cmd.OutOrStdout(), s.cmd.ErrOrStderr())
	printer.closed = func(err error) {
		unwritable = err
		stop()
	}
	options := []cellar.Option{cellar.WithLanguage(s.language)}
	if !s.json {
		options = append(options, cellar.WithOutput(printer.output))
	}
	if checkpoint {
		options = append(options, cellar.WithCheckpoint())
	}
	result, files, err := s.execute(cellCtx, code, options)
	if err != nil {
		return false, stopCause(ctx, err)
	}
	s.ran++

	if s.endLines {
		_ = errors.Join(printer.stdout.EndLine(), printer.stderr.EndLine())
	}
	if s.json {
		unwritable = printJSON(s.cmd.OutOrStdout(), result)
	} else if unwritable == nil {
		printer.outcome(result)
	}
	// What an interrupted cell wrote is saved too.
	unsaved := s.saver.save(context.WithoutCancel(ctx), files, result)
	if unsaved != nil {
		printError(s.cmd.ErrOrStderr(), unsaved)
	}
	return result.Status == cellar.StatusOK && unsaved == nil, unwritable
}

func (s *session) execute(ctx context.Context, code string, options []cellar.Option) (*cellar.Result, fileSource, error) {
	if s.stateless {
		return runJob(ctx, s.manager, code, s.attachments, options)
	}
	result, err := s.sandbox.Run(ctx, code, options...)
	if errors.Is(err, cellar.ErrExpired) { // a service may say so only when it is called; the cell did not run
		if err = s.open(ctx); err == nil {
			result, err = s.sandbox.Run(ctx, code, options...)
		}
	}
	return result, s.sandbox, err
}
