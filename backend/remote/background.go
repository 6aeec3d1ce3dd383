package remote

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/api"
)

const (
	inputPiece = 256 << 10
	// reconnectDelay spaces out the tries at following a command again.
	reconnectDelay = 100 * time.Millisecond

	gapHint = "Some output may be missing, as it came faster than it was taken from the server: send it to a file instead."
)

// runInBackground starts a command on the server, and follows it to its end.
func (i *instance) runInBackground(ctx context.Context, execution cellar.Execution) (*cellar.Result, error) {
	// Requests outlive ctx, as a kill needs the pid and the result is still wanted.
	requestCtx, hangUp := context.WithCancel(context.WithoutCancel(ctx))
	defer hangUp()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(cancelGrace, hangUp) })()

	var command api.Command
	if err := i.client.call(requestCtx, http.MethodPost, i.path+"/commands", api.StartRequest{
		Command: &execution.Code, Dir: execution.Dir, Env: execution.Env, TimeoutSeconds: execution.Timeout.Seconds(), KeepStdin: execution.Stdin != nil,
		Terminal: execution.Terminal, Session: execution.Session,
	}, &command); err != nil {
		return i.withoutResult(ctx, err)
	}
	execution.Started(command.PID)
	path := fmt.Sprintf("%s/commands/%d", i.path, command.PID)
	kill := func() {
		ctx, cancel := context.WithTimeout(requestCtx, cancelGrace)
		defer cancel()
		_ = i.client.call(ctx, http.MethodDelete, path, nil, nil) // if this fails, it ends with its sandbox
	}
	defer context.AfterFunc(ctx, kill)()
	if execution.Stdin != nil {
		go func() {
			if i.feed(requestCtx, path+"/stdin", execution.Stdin) != nil {
				kill()
			}
		}()
	}

	result := &cellar.Result{}
	events := &stream{instance: i, execution: &execution}
	for fellBehind := false; ; {
		err := events.follow(ctx, requestCtx, path+"/wait", api.WaitRequest{OmitStreamed: true}, result)
		switch {
		case err == nil:
			if fellBehind {
				result.Hint = strings.TrimSpace(result.Hint + " " + gapHint)
			}
			return i.adaptResult(ctx, result), nil
		case errors.Is(err, cellar.ErrFull):
			fellBehind = true
			time.Sleep(reconnectDelay)
			continue
		}
		kill()
		if ctx.Err() != nil {
			return &cellar.Result{Status: cellar.StatusCancelled}, nil
		}
		return i.cutOff(err), nil
	}
}

func (i *instance) Signal(ctx context.Context, pid int, signal cellar.Signal) error {
	err := i.call(ctx, http.MethodPost, fmt.Sprintf("/commands/%d/signal", pid), api.SignalRequest{Signal: signal}, nil)
	if isNotRunning(err) {
		return nil
	}
	return err
}

func isNotRunning(err error) bool {
	problem, ok := errors.AsType[*api.Problem](err)
	return ok && problem.Code == api.NotRunning
}

// feed sends a command its input. It fails if the command is left waiting for more that will not come.
func (i *instance) feed(ctx context.Context, path string, input io.Reader) error {
	for piece := make([]byte, inputPiece); ; {
		n, readErr := input.Read(piece)
		if n > 0 {
			// A transport may still read a body after the answer.
			if err := i.client.call(ctx, http.MethodPost, path, bytes.NewReader(bytes.Clone(piece[:n])), nil); err != nil {
				if isNotRunning(err) {
					return nil
				}
				return err
			}
		}
		if readErr == io.EOF {
			return i.client.call(ctx, http.MethodDelete, path, nil, nil)
		} else if readErr != nil {
			return readErr
		}
	}
}
