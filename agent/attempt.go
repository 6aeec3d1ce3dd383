package agent

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/cellar/cellar"
)

// outcome is what the model gets back for one piece of code.
type outcome struct {
	text   string
	images []Part
	failed bool
}

// modelCanMend lists the failures to start code that the model should hear of and get past.
var modelCanMend = []error{cellar.ErrInvalid, cellar.ErrTooLarge, cellar.ErrExpired, cellar.ErrLost}

// attempt takes code through the policy and the sandbox. An error means that it did not run.
func (r *run) attempt(ctx context.Context, code Code) (outcome, error) {
	if err := ctx.Err(); err != nil {
		return outcome{}, err
	}
	r.emit(Event{Kind: EventCode, Code: new(code)})
	if r.Policy != nil {
		if err := r.Policy(ctx, code); ctx.Err() != nil {
			return outcome{}, ctx.Err()
		} else if err != nil {
			return r.refuse(fmt.Errorf("refused: %w", err)), nil
		}
	}
	result, err := r.execute(ctx, code)
	if slices.ContainsFunc(modelCanMend, func(kind error) bool { return errors.Is(err, kind) }) {
		return r.refuse(err), nil
	} else if err != nil {
		return outcome{}, err
	}
	r.emit(Event{Kind: EventResult, Result: result})
	saved := r.saveArtifacts(ctx, result)
	r.count(result.Status == cellar.StatusOK)
	return outcome{text: FormatResult(result, saved...), images: r.imagesToShow(ctx, saved), failed: result.Status != cellar.StatusOK}, nil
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
	replaced := sandbox.ID() != r.sandbox.ID()
	if r.sandbox = sandbox; replaced {
		r.meetSandbox(ctx)
	}
	run := r.sandbox.Run
	if code.Shell {
		run = r.sandbox.Shell
	}
	result, err := run(ctx, code.Source, append(options, cellar.WithCheckpoint())...)
	if err == nil && (replaced || r.loss != "" && result.State == cellar.StateLost) {
		result.State, result.Hint = cellar.StateLost, sentences(result.Hint, r.loss)
	}
	if !code.Shell {
		r.loss = ""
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
