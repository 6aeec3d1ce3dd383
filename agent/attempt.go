package agent

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/cellar/cellar"
)

// outcome is what the model gets back for one piece of code.
type outcome struct {
	text   string
	images []Part
	failed bool
}

const (
	notRun     = "The run was stopped before this code, which did not run."
	mayHaveRun = "No result came back, and it is not known whether this code ran: check what it left before you run it again."
)

// attempt takes code through the policy and the sandbox. An error ends the
// run, and the outcome then says whether the code may have run.
func (r *run) attempt(ctx context.Context, code Code) (outcome, error) {
	if err := ctx.Err(); err != nil {
		return outcome{text: notRun, failed: true}, err
	}
	r.emit(Event{Kind: EventCode, Code: new(code)})
	if r.Policy != nil {
		if err := r.Policy(ctx, code); ctx.Err() != nil {
			return outcome{text: notRun, failed: true}, ctx.Err()
		} else if err != nil {
			return r.refuse(fmt.Errorf("refused: %w", err)), nil
		}
	}
	result, err := r.execute(ctx, code)
	switch {
	case errors.Is(err, cellar.ErrInvalid), errors.Is(err, cellar.ErrTooLarge):
		return r.refuse(err), nil
	case errors.Is(err, cellar.ErrExpired), errors.Is(err, cellar.ErrLost): // the model goes on in the next sandbox
		reason := clipped(err.Error(), maxHintText)
		r.notify("no result: %s", reason)
		r.count(false)
		return outcome{text: mayHaveRun + "\n" + reason, failed: true}, nil
	case err != nil: // such as a connection that broke while the code ran
		return outcome{text: mayHaveRun, failed: true}, err
	}
	r.emit(Event{Kind: EventResult, Result: result})
	saved := r.saveArtifacts(ctx, result)
	r.count(result.Status == cellar.StatusOK)
	text := FormatResultUnseen(result, unsaved(result, saved), saved...)
	return outcome{text: text, images: r.imagesToShow(ctx, saved), failed: result.Status != cellar.StatusOK}, nil
}

func (r *run) refuse(why error) outcome {
	reason := clipped(why.Error(), maxHintText)
	r.notify("not run: %s", reason)
	r.count(false)
	return outcome{text: "Not run: " + reason, failed: true}
}

func (r *run) execute(ctx context.Context, code Code) (*cellar.Result, error) {
	var options []cellar.Option
	if r.listen != nil {
		options = append(options, cellar.WithOutput(func(output cellar.Output) { r.emit(Event{Kind: EventOutput, Output: &output}) }))
	}
	if r.Stateless {
		files, err := r.jobFiles()
		if err != nil {
			return nil, err
		}
		return r.Manager.RunOnce(ctx, cellar.Job{Code: code.Source, Files: files}, options...)
	}
	// The sandbox may have died or expired while the model or the policy took its time.
	sandbox, err := r.Manager.Sandbox(ctx, r.conversation.Key)
	if err != nil {
		return nil, err
	}
	if r.sandbox = sandbox; sandbox.ID() != r.conversation.Sandbox.ID {
		if err := r.meetSandbox(ctx); err != nil {
			return nil, err
		}
	}
	run := r.sandbox.Run
	if code.Shell {
		run = r.sandbox.Shell
	}
	result, err := run(ctx, code.Source, append(options, cellar.WithCheckpoint())...)
	if err == nil && result.State == cellar.StateLost && r.told {
		result.Hint = strings.TrimSpace(strings.Replace(result.Hint, r.loss, "", 1))
	} else if err == nil && result.State == cellar.StateLost {
		result.Hint = sentences(result.Hint, r.restored)
	}
	if !code.Shell {
		r.restored = ""
	}
	return result, err
}

// emitOutput gives listeners the output of code that did not stream.
func (r *run) emitOutput(result *cellar.Result) {
	for _, output := range []cellar.Output{{Kind: cellar.OutputStdout, Text: result.Stdout}, {Kind: cellar.OutputStderr, Text: result.Stderr}} {
		if output.Text != "" {
			r.emit(Event{Kind: EventOutput, Output: &output})
		}
	}
}
