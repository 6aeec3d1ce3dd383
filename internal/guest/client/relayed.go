package client

import (
	"context"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/guest/wire"
)

// This file is for a guest that no stream reaches. A relay beside it keeps the
// connection, and passes its frames on in batches.

// Relay makes a call that has only a reply, and returns it when it is done.
type Relay func(context.Context, wire.Frame) (*Transcript, error)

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

func (r Relay) request(ctx context.Context, request wire.Message, reply any) error {
	transcript, err := r(ctx, wire.Ask(request, ""))
	if err != nil {
		return err
	}
	return wire.DecodeReply(transcript.reply, reply)
}

// Result is that of an execution that is done.
func (t *Transcript) Result(ctx context.Context) (*cellar.Result, error) {
	report, err := decodeReport(t.reply)
	if err != nil {
		return &cellar.Result{Status: cellar.StatusCrashed, Hint: "The code has run, but the sandbox sent a malformed result."}, nil
	}
	return t.conclude(ctx, report)
}

// FileError says why a read or a write that is done failed, if it did.
func (t *Transcript) FileError(operation, path string) error {
	return pathError(operation, path, wire.DecodeReply(t.reply, nil))
}

// CutOffByReset is the result of code whose sandbox was reset under it, perhaps by another process.
func CutOffByReset() *cellar.Result {
	const hint = "The sandbox was reset. Variables, files and installed packages are gone: run the set-up code again."
	return &cellar.Result{Status: cellar.StatusCancelled, State: cellar.StateLost, Hint: hint}
}
