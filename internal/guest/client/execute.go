package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/guest/wire"
)

// killed is the exit code after SIGKILL.
const killed = 128 + 9

// Execute implements [cellar.Instance].
func (i *Instance) Execute(ctx context.Context, execution cellar.Execution) (*cellar.Result, error) {
	if execution.Terminal != nil {
		if err := i.offers(cellar.FeatureTerminals); err != nil {
			return nil, err
		}
	} else if execution.Session != "" {
		if err := i.offers(cellar.FeatureShellSessions); err != nil {
			return nil, err
		}
	} else if strings.Contains(execution.Kernel, ":") { // an older guest would run the cell as Python
		if err := i.offers(cellar.FeatureLanguages); err != nil {
			return nil, err
		}
	}
	endCalls := func() {}
	if i.functions != nil && !execution.Shell {
		endCalls = i.functions.during(ctx, execution.Kernel)
		defer endCalls()
	}
	call, err := i.conn.start(wire.Execute(i.conn.protocol, execution), i.replyBacklog(), execution.Reserve)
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

	transcript := Transcript{Output: execution.Output, started: execution.Started}
	for !transcript.Done {
		f, err := call.next(nil)
		if errors.Is(err, cellar.ErrClosed) {
			return &cellar.Result{Status: cellar.StatusCancelled, State: cellar.StateLost}, nil
		} else if err != nil {
			return &cellar.Result{Status: cellar.StatusCrashed, State: cellar.StateLost}, nil
		}
		transcript.add(f)
	}
	report, err := decodeReport(transcript.reply)
	if err != nil {
		i.conn.fail(errors.New("it sent a malformed result"))
		return &cellar.Result{Status: cellar.StatusCrashed, State: cellar.StateLost}, nil // the code has run
	}
	if execution.Trial != nil {
		execution.Trial.Untouched = report.Untouched
	}
	result, err := transcript.conclude(ctx, report)
	if err == nil {
		result.RefusedHosts = i.takeRefusals()
	}
	return result, err
}

// Signal implements [cellar.Instance].
func (i *Instance) Signal(ctx context.Context, pid int, signal cellar.Signal) error {
	if i.conn.protocol > 1 {
		return i.request(ctx, wire.Signal{PID: pid, Name: string(signal)}, nil)
	}
	line := fmt.Sprintf("kill -s %s -- -%d", strings.TrimPrefix(string(signal), "SIG"), pid)
	_, err := i.Execute(ctx, cellar.Execution{Shell: true, Started: func(int) {}, Code: line})
	return err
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
