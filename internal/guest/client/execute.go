package client

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/allowance"
	"github.com/cellar/cellar/internal/guest/wire"
	"github.com/cellar/cellar/internal/python/bundle"
	"github.com/cellar/cellar/internal/text/clip"
)

const (
	maxChangedFiles = 1000
	maxForms        = 64 // in one display
	maxHint         = 4096
	killed          = 128 + 9
)

// report is the supervisor's account of an execution.
type report struct {
	refusal
	Cell           int              `json:"cell"`
	ExitCode       *int             `json:"exit_code"` // a command's
	Died           *int             `json:"died"`      // the kernel's exit code
	Interrupted    bool             `json:"interrupted"`
	OutOfMemory    bool             `json:"out_of_memory"` // a process was killed for it
	State          cellar.State     `json:"state"`
	Recovery       *cellar.Recovery `json:"recovery"`
	TruncatedBytes int64            `json:"truncated_bytes"`
	Files          []cellar.File    `json:"files"`
	DroppedFiles   int              `json:"dropped_files"`
}

// outcome is the kernel's account of a cell, which the cell can forge.
type outcome struct {
	Error           *cellar.Exception `json:"error"`
	ExitCode        *int              `json:"exit_code"`
	OutOfMemory     bool              `json:"out_of_memory"`
	Hint            string            `json:"hint"`
	Notice          string            `json:"notice"`
	TruncatedBytes  int64             `json:"truncated_bytes"`
	DroppedDisplays int               `json:"dropped_displays"`
}

// Execute implements [cellar.Instance].
func (i *Instance) Execute(ctx context.Context, execution cellar.Execution) (*cellar.Result, error) {
	endCalls := func() {}
	if i.functions != nil && !execution.Shell {
		endCalls = i.functions.during(ctx, execution.Kernel)
		defer endCalls()
	}
	call, err := i.beginExecution(execution, allowance.Of(ctx))
	if err != nil {
		return nil, err
	}
	defer call.release()
	if execution.Stdin != nil {
		go func() {
			if sendAll(nil, call, execution.Stdin) == nil { // otherwise the command has ended, or the manager stops it
				_ = call.send(wire.End, nil)
			}
		}()
	}
	// The interrupt must not wait for a slow listener. Host functions end after
	// it, so that the cell sees the interrupt rather than their failure.
	defer context.AfterFunc(ctx, func() {
		_ = call.send(wire.Cancel, nil)
		endCalls()
	})()

	var kernel outcome
	for skipped := 0; ; {
		f, err := call.next(nil)
		if err != nil {
			status := cellar.StatusCrashed
			if errors.Is(err, cellar.ErrClosed) {
				status = cellar.StatusCancelled
			}
			return &cellar.Result{Status: status, State: cellar.StateLost}, nil
		}
		switch f.Kind {
		case wire.Stdout, wire.Stderr, wire.Display, wire.Value:
			if f.Payload == nil {
				skipped++
			} else {
				passOutput(execution, f)
			}
		case wire.Data:
			if pid, err := strconv.ParseInt(string(f.Payload), 10, 32); err == nil && execution.Started != nil {
				execution.Started(int(pid))
			}
		case wire.Outcome:
			if f.Payload == nil {
				kernel = outcome{Error: &cellar.Exception{Name: "RuntimeError", Message: "the cell's exception was too large for the server to take in now"}}
			} else if json.Unmarshal(f.Payload, &kernel) != nil {
				kernel = outcome{Error: &cellar.Exception{Name: "RuntimeError", Message: "the kernel sent a malformed outcome"}}
			}
		case wire.Done:
			kernel.DroppedDisplays = max(kernel.DroppedDisplays+skipped, skipped)
			return i.conclude(ctx, f.Payload, kernel)
		}
	}
}

func shellRequest(execution cellar.Execution) object {
	return object{"op": "shell", "env": execution.Env, "dir": execution.Dir, "stdin": execution.Stdin != nil, "background": execution.Started != nil}
}

func (i *Instance) beginExecution(execution cellar.Execution, share *allowance.Share) (*call, error) {
	if execution.Shell {
		return i.begin(shellRequest(execution), execution.Code, i.replyBacklog())
	}
	// A cell is the hot path, so the supervisor passes it on without parsing JSON.
	var env []byte
	if len(execution.Env) > 0 {
		env, _ = json.Marshal(execution.Env) // strings always encode
	}
	payload := make([]byte, 0, len(execution.Kernel)+len(env)+len(execution.Code)+2)
	payload = append(append(payload, execution.Kernel...), '\n')
	payload = append(append(append(payload, env...), '\n'), execution.Code...)
	return i.conn.start(wire.Cell, payload, i.replyBacklog(), share)
}

func passOutput(execution cellar.Execution, f wire.Frame) {
	switch f.Kind {
	case wire.Stdout:
		execution.Output(cellar.Output{Kind: cellar.OutputStdout, Text: string(f.Payload)})
	case wire.Stderr:
		execution.Output(cellar.Output{Kind: cellar.OutputStderr, Text: string(f.Payload)})
	case wire.Display:
		passDisplay(execution, cellar.OutputDisplay, f.Payload)
	case wire.Value:
		passDisplay(execution, cellar.OutputValue, f.Payload)
	}
}

func passDisplay(execution cellar.Execution, kind cellar.OutputKind, payload []byte) {
	if text, ok := between(payload, `{"text/plain":"`, `"}`); ok && !bytes.ContainsFunc(text, needsDecoding) {
		execution.Output(cellar.Output{Kind: kind, Display: cellar.Display{"text/plain": string(text)}})
		return
	}
	var forms bundle.Forms
	if wire.DecodeBounded(payload, &forms, 1, maxForms) == nil && len(forms) > 0 {
		execution.Output(cellar.Output{Kind: kind, Display: forms.Display()})
	}
}

// between spots the two messages that nearly every cell ends with, which then need no JSON decoder.
func between(payload []byte, prefix, suffix string) ([]byte, bool) {
	rest, hasPrefix := bytes.CutPrefix(payload, []byte(prefix))
	rest, hasSuffix := bytes.CutSuffix(rest, []byte(suffix))
	return rest, hasPrefix && hasSuffix
}

func needsDecoding(r rune) bool { return r < ' ' || r > '~' || r == '"' || r == '\\' }

func decodeReport(payload []byte) (report, error) {
	if digits, ok := between(payload, `{"cell":`, `}`); ok && len(digits) < 10 {
		if cell, err := strconv.Atoi(string(digits)); err == nil {
			return report{Cell: cell}, nil
		}
	}
	var r report
	err := wire.DecodeBounded(payload, &r, replyDepth, maxChangedFiles)
	return r, err
}

func (i *Instance) conclude(ctx context.Context, payload []byte, kernel outcome) (*cellar.Result, error) {
	r, err := decodeReport(payload)
	if err != nil {
		i.conn.fail(errors.New("it sent a malformed result"))
		return &cellar.Result{Status: cellar.StatusCrashed, State: cellar.StateLost}, nil // the code has run
	}
	if r.Errno == "ECANCELED" && ctx.Err() != nil {
		return nil, ctx.Err()
	} else if slices.Contains([]string{"ENOENT", "ENOTDIR", "EACCES", "ELOOP", "ENAMETOOLONG"}, r.Errno) { // a bad path
		return nil, fmt.Errorf("the sandbox could not start the code: %w", &r.refusal)
	} else if r.Errno != "" {
		return nil, fmt.Errorf("the sandbox could not start the code: %w; end some of its processes, or reset it", &r.refusal)
	}
	result := &cellar.Result{
		Status: cellar.StatusOK, Cell: r.Cell, Error: kernel.Error, ExitCode: cmp.Or(r.ExitCode, r.Died, kernel.ExitCode),
		TruncatedBytes:  min(max(0, r.TruncatedBytes), 1<<50) + min(max(0, kernel.TruncatedBytes), 1<<50),
		DroppedDisplays: min(max(0, kernel.DroppedDisplays), 1<<30), DroppedFiles: max(0, r.DroppedFiles),
		RefusedHosts: i.takeRefusals(),
	}
	for _, file := range r.Files {
		result.Files = append(result.Files, cellar.File{Path: file.Path, Size: file.Size})
	}
	if r.State == cellar.StateRestored || r.State == cellar.StateLost {
		result.State, result.Recovery = r.State, r.Recovery
	}
	failed := kernel.Error != nil || r.Died != nil || r.ExitCode != nil && *r.ExitCode != 0
	switch {
	case r.Interrupted:
		result.Status = cellar.StatusCancelled
	case kernel.OutOfMemory || failed && r.OutOfMemory:
		result.Status = cellar.StatusOutOfMemory
	case r.Died != nil:
		result.Status = cellar.StatusCrashed
	case failed:
		result.Status = cellar.StatusError
	case r.OutOfMemory:
		kernel.Notice = "A process that this code started was killed because the sandbox ran out of memory."
	}
	// A hint from here replaces the manager's, which matter more when anything else went wrong.
	if result.State == "" && result.Status == cellar.StatusOK {
		result.Hint = kernel.Notice
	} else if result.State == "" && result.Status == cellar.StatusError {
		result.Hint = kernel.Hint
	}
	result.Hint, _ = clip.Middle(result.Hint, maxHint)
	return result, nil
}

// WasKilled reports whether a result could be the work of the out-of-memory killer.
func WasKilled(result *cellar.Result) bool {
	failed := result.Status == cellar.StatusCrashed || result.Status == cellar.StatusError
	return failed && (result.ExitCode == nil || *result.ExitCode == killed)
}

// sendAll sends what content yields. It returns errDone if the guest ends the call first.
func sendAll(abort <-chan struct{}, call *call, content io.Reader) error {
	buffer := make([]byte, wire.ChunkSize)
	for {
		select {
		case <-abort: // a slow source never runs out of credit, so sendData would not notice
			return errAborted
		default:
		}
		n, readErr := content.Read(buffer)
		if _, err := call.sendData(abort, buffer[:n]); err != nil {
			return err
		}
		if readErr == io.EOF {
			return nil
		} else if readErr != nil {
			return readErr
		}
	}
}
