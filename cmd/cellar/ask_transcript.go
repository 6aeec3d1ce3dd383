//go:build !slim

package main

import (
	"fmt"
	"io"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cellar/cellar/agent"
	"github.com/cellar/cellar/internal/text/bytesize"
	"github.com/cellar/cellar/internal/text/terminal"
)

// transcript prints an agent's events as they happen.
type transcript struct {
	*printer
	out   io.Writer
	store *agent.DirectoryStore
	json  bool
	// started says that the model has replied to the present question.
	started bool
	last    agent.EventKind
}

func newTranscript(cmd *cobra.Command, store *agent.DirectoryStore, json bool) *transcript {
	return &transcript{printer: newPrinter(cmd.OutOrStdout(), cmd.ErrOrStderr()), out: cmd.OutOrStdout(), store: store, json: json}
}

// begin starts a question. If stdout closes, stop is called: nobody would read the answer.
func (t *transcript) begin(stop func(error)) { t.closed, t.started, t.last = stop, false, "" }

func (t *transcript) end() {
	_ = t.stdout.EndLine()
	_ = t.stderr.EndLine()
}

func (t *transcript) show(event agent.Event) {
	t.started = t.started || event.Kind != agent.EventNotice
	if event.Kind == agent.EventArtifact {
		t.note(fmt.Sprintf("saved %s (%s)", filepath.Join(t.store.Dir, event.Artifact.Name), bytesize.Format(event.Artifact.Size)))
	}
	if t.json {
		if err := printJSON(t.out, event); err != nil {
			t.closed(err)
		}
		return
	}
	switch event.Kind {
	case agent.EventText:
		t.print(event.Kind, event.Text)
	case agent.EventCode:
		t.print(event.Kind, listing(*event.Code))
	case agent.EventOutput:
		t.output(*event.Output)
	case agent.EventResult:
		t.end()
		t.outcome(event.Result)
		t.last = event.Kind
	case agent.EventNotice:
		if t.note(event.Text); t.last != "" {
			t.last = event.Kind
		}
	}
}

// print leaves a blank line between prose and code.
func (t *transcript) print(kind agent.EventKind, text string) {
	if kind != t.last && kind == agent.EventText {
		if text = strings.TrimLeft(text, "\r\n"); text == "" {
			return
		}
	}
	if t.last != "" && kind != t.last {
		t.end()
		text = "\n" + text
	}
	t.last = kind
	if err := t.stdout.Print(text); err != nil {
		t.closed(fmt.Errorf("cannot write to standard output: %w", innermost(err)))
	}
}

func (t *transcript) note(text string) {
	t.end()
	_ = t.stderr.PrintLines(terminal.Line(strings.ReplaceAll(text, "\n", "; ")))
}

// showForConfirmation repeats the code on stderr if the user has not seen it.
func (t *transcript) showForConfirmation(code agent.Code) {
	if t.json || !isTerminalFile(t.out) {
		_ = t.stderr.PrintLines(listing(code))
	}
}

// listing marks every line of code, so that none can pass for prose or for a prompt.
func listing(code agent.Code) string {
	first, later := ">>> ", "... "
	if code.Shell {
		first, later = "$ ", "> "
	}
	return first + strings.ReplaceAll(terminal.Escape(strings.Trim(code.Source, "\n")), "\n", "\n"+later) + "\n"
}
