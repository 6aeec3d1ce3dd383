package client

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/guest/wire"
)

// This file is for a guest that no stream reaches. A relay beside it keeps the
// connection, and passes its frames on in batches.

var errMalformed = errors.New("the sandbox sent a malformed reply")

// Opening is the frame that begins a call.
type Opening struct {
	Kind    byte
	Payload []byte
}

func openRequest(request object, body string) Opening {
	head, _ := json.Marshal(request) // strings, whole numbers and maps of them always encode
	return Opening{byte(wire.Request), append(append(head, '\n'), body...)}
}

// OpenFile begins a "read" or a "write".
func OpenFile(operation, path string) Opening {
	return openRequest(object{"op": operation, "path": path}, "")
}

// OpenExecution begins a cell or a command.
func OpenExecution(execution cellar.Execution) Opening {
	if execution.Shell {
		return openRequest(shellRequest(execution), execution.Code)
	}
	var env []byte
	if len(execution.Env) > 0 {
		env, _ = json.Marshal(execution.Env)
	}
	return Opening{byte(wire.Cell), []byte(execution.Kernel + "\n" + string(env) + "\n" + execution.Code)}
}

// Relay makes a call that has only a reply, and returns it when it is done.
type Relay func(context.Context, Opening) (*Transcript, error)

// Requests is the part of [cellar.Instance] that takes one request and one reply.
type Requests interface {
	Control(ctx context.Context, kernel string, action cellar.KernelAction) error
	Inspect(ctx context.Context) (cellar.Runtime, error)
	Usage(ctx context.Context) (cellar.Usage, error)
	ListFiles(ctx context.Context, path string, depth int) ([]cellar.FileInfo, error)
	StatFile(ctx context.Context, path string) (cellar.FileInfo, error)
	MakeDir(ctx context.Context, path string) error
	MoveFile(ctx context.Context, from, to string) error
	RemoveFile(ctx context.Context, path string) error
}

// Requests returns those methods for the relay's guest.
func (r Relay) Requests() Requests { return &Instance{relay: r} }

func (r Relay) request(ctx context.Context, request object, reply any) error {
	transcript, err := r(ctx, openRequest(request, ""))
	if err != nil {
		return err
	}
	return decodeReply(transcript.reply, reply)
}

// Transcript follows the frames of one call.
type Transcript struct {
	// Output takes an execution's output.
	Output func(cellar.Output)
	// Data gathers the bytes of a file, if Reading is set.
	Data    bytes.Buffer
	Reading bool
	// Done is set by the call's last frame.
	Done bool

	kernel outcome
	reply  []byte
}

// Add takes in a batch of whole frames.
func (t *Transcript) Add(batch []byte) error {
	execution := cellar.Execution{Output: t.Output}
	if t.Output == nil {
		execution.Output = func(cellar.Output) {}
	}
	for reader := bufio.NewReader(bytes.NewReader(batch)); !t.Done; {
		f, err := wire.Read(reader, len(batch))
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return errMalformed
		}
		switch f.Kind {
		case wire.Data:
			if t.Reading {
				t.Data.Write(f.Payload)
			}
		case wire.Stdout, wire.Stderr, wire.Display, wire.Value:
			passOutput(execution, f)
		case wire.Outcome:
			if json.Unmarshal(f.Payload, &t.kernel) != nil {
				return errMalformed
			}
		case wire.Done:
			t.Done, t.reply = true, f.Payload
		}
	}
	return nil
}

// Result is that of an execution that is done.
func (t *Transcript) Result(ctx context.Context) (*cellar.Result, error) {
	if _, err := decodeReport(t.reply); err != nil { // conclude would end a connection, and there is none
		return &cellar.Result{Status: cellar.StatusCrashed, Hint: "The code has run, but the sandbox sent a malformed result."}, nil
	}
	return (&Instance{}).conclude(ctx, t.reply, t.kernel)
}

// FileError says why a read or a write that is done failed, if it did.
func (t *Transcript) FileError(operation, path string) error {
	return pathError(operation, path, decodeReply(t.reply, nil))
}

// CutOffByReset is the result of code whose sandbox was reset under it, perhaps by another process.
func CutOffByReset() *cellar.Result {
	const hint = "The sandbox was reset. Variables, files and installed packages are gone: run the set-up code again."
	return &cellar.Result{Status: cellar.StatusCancelled, State: cellar.StateLost, Hint: hint}
}
