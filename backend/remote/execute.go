package remote

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/api"
	"github.com/cellar/cellar/internal/python/bundle"
)

const (
	// cancelGrace is the wait for a cancelled call's result. It is within the
	// time after which the manager destroys the sandbox.
	cancelGrace = 10 * time.Second
	cancelRetry = 10 * time.Millisecond
)

func (i *instance) Execute(ctx context.Context, execution cellar.Execution) (*cellar.Result, error) {
	if err := i.Err(); err != nil {
		return nil, err
	}
	i.paused.Store(false)
	if execution.Background() {
		return i.runInBackground(ctx, execution)
	}
	// The request outlives ctx, as the result of cancelled code is still wanted.
	requestCtx, hangUp := context.WithCancel(context.WithoutCancel(ctx))
	defer hangUp()
	id := rand.Text()
	defer context.AfterFunc(ctx, func() {
		i.cancel(requestCtx, id)
		hangUp()
	})()

	path, body := i.request(execution, id)
	result := &cellar.Result{}
	var err error
	if execution.Live || execution.Stdin != nil || len(i.spec.Functions) > 0 {
		err = (&stream{instance: i, execution: &execution, id: id}).follow(ctx, requestCtx, path, body, result)
	} else {
		whole := struct {
			*cellar.Result
			Displays []bundle.Forms `json:"displays"`
		}{Result: result}
		err = i.client.call(requestCtx, http.MethodPost, path, body, &whole)
		for _, forms := range whole.Displays {
			result.Displays = append(result.Displays, forms.Display())
		}
	}
	if err != nil {
		return i.withoutResult(ctx, err)
	}
	return i.adaptResult(ctx, result), nil
}

// adaptResult changes the server's result into what the local manager expects of a back end.
func (i *instance) adaptResult(ctx context.Context, result *cellar.Result) *cellar.Result {
	if result.State == cellar.StateLost || result.Status == cellar.StatusCrashed {
		i.checkAlive()
	}
	if result.Status == cellar.StatusCancelled && ctx.Err() != nil && (result.State != cellar.StateLost || result.Recovery != nil) {
		result.Hint = "" // only the manager knows why it was stopped
	}
	return result
}

func (i *instance) request(execution cellar.Execution, id string) (path string, body any) {
	options := api.CallOptions{Env: execution.Env, ExecutionID: id, OmitStreamed: true}
	usual := i.spec.Limits.Timeout
	if execution.Shell {
		usual = i.spec.Limits.ShellTimeout
	}
	if execution.Timeout != usual { // otherwise the sandbox's own applies
		options.TimeoutSeconds = execution.Timeout.Seconds()
	}
	if execution.Shell {
		return i.path + "/shell", api.ShellRequest{Command: &execution.Code, Dir: execution.Dir, Session: execution.Session, StreamStdin: execution.Stdin != nil, CallOptions: options}
	}
	return i.path + "/run", api.RunRequest{
		Code: &execution.Code, Kernel: execution.Kernel, KernelDir: execution.KernelDir, JSONForms: execution.JSONForms, CallOptions: options,
	}
}

// cancel asks the server to stop an execution, and returns when that has ended or the grace is over.
func (i *instance) cancel(running context.Context, id string) {
	ctx, stop := context.WithTimeout(running, cancelGrace)
	defer stop()
	// The request to cancel may overtake the request to run.
	for wait := cancelRetry; i.client.call(ctx, http.MethodPost, "/v1/executions/"+id+"/cancel", nil, nil) != nil; wait *= 2 {
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return
		}
	}
	<-ctx.Done()
}

// withoutResult tells code that did not start, which is an error, from code that may have run.
func (i *instance) withoutResult(ctx context.Context, err error) (*cellar.Result, error) {
	problem, refused := errors.AsType[*api.Problem](err)
	switch {
	case refused && problem.Code == api.Cancelled && ctx.Err() != nil:
		return &cellar.Result{Status: cellar.StatusCancelled}, nil
	case refused || neverSent(err):
		return nil, i.note(err)
	case ctx.Err() != nil:
		return &cellar.Result{Status: cellar.StatusCancelled}, nil
	}
	return i.cutOff(err), nil
}

func (i *instance) cutOff(err error) *cellar.Result {
	i.checkAlive()
	return &cellar.Result{
		Status: cellar.StatusCrashed,
		Hint:   fmt.Sprintf("The connection to the server broke (%v). The code may have run in part or in full: check before running it again.", err),
	}
}
