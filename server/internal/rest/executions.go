package rest

import (
	"context"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cellar/cellar/internal/api"
)

// execution is a call that its client has named.
type execution struct {
	ctx    context.Context
	cancel context.CancelFunc
	end    func()

	// These are set if the input is streamed.
	input *io.PipeReader
	feed  *io.PipeWriter
	fed   atomic.Bool
}

// track makes a call known by id until its end is called.
func (x *exchange) track(ctx context.Context, id string, streamStdin bool) (context.Context, *execution, error) {
	if len(id) > api.MaxExecutionID {
		return nil, nil, api.Invalid.Errorf("execution_id is too long: use at most %d characters", api.MaxExecutionID)
	}
	e := &execution{}
	e.ctx, e.cancel = context.WithCancel(ctx)
	if streamStdin {
		e.input, e.feed = io.Pipe()
	}
	e.end = func() {
		x.executions.take(x.Tenant, id)
		e.cancel()
		if streamStdin {
			_ = e.input.Close()
		}
	}
	if !x.executions.add(x.Tenant, id, e) {
		e.cancel()
		return nil, nil, api.Invalid.Errorf("execution_id %q is in use: give each call a random one", id)
	}
	return e.ctx, e, nil
}

// stdin returns the command's input, which tells the client when it is first wanted.
func (e *execution) stdin(events *stream) io.Reader {
	return &announcedReader{e.input, sync.OnceFunc(func() { _ = events.send(api.EventStdin, nothing{}) })}
}

type announcedReader struct {
	io.Reader
	announce func()
}

func (r *announcedReader) Read(p []byte) (int, error) {
	r.announce()
	return r.Reader.Read(p)
}

func (x *exchange) execution() (*execution, error) {
	id := x.Request.PathValue("execution")
	if execution, ok := x.executions.get(x.Tenant, id); ok {
		return execution, nil
	}
	return nil, api.NotRunning.Errorf("no call has the execution_id %.70q: it has ended, or has not arrived yet", id)
}

func cancelExecution(x *exchange, _ nothing) (nothing, error) {
	execution, err := x.execution()
	if err == nil {
		execution.cancel()
	}
	return nothing{}, err
}

func sendStdin(x *exchange) error {
	execution, err := x.execution()
	if err != nil {
		return err
	}
	if execution.feed == nil || execution.fed.Swap(true) {
		return api.Invalid.Errorf("this call takes no more input: set stream_stdin, and send all of it in one request")
	}
	// Input may pause for as long as the command runs, so it is not paced.
	control := http.NewResponseController(x.Writer)
	_ = control.SetReadDeadline(time.Time{})
	x.Writer.Header().Set("Connection", "close")
	unblocked := make(chan struct{})
	stop := context.AfterFunc(execution.ctx, func() {
		_ = control.SetReadDeadline(time.Now())
		close(unblocked)
	})
	if _, err = io.Copy(execution.feed, x.Request.Body); err != nil {
		execution.cancel() // the command must not take a part of its input for the whole
	} else {
		_ = execution.feed.Close()
	}
	if !stop() {
		<-unblocked
	}
	return x.NoContent()
}
