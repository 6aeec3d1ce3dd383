package mcp

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"go.opentelemetry.io/otel/propagation"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/agent"
	"github.com/cellar/cellar/internal/text/clip"
)

// maxWaiting bounds the runs of one conversation whose results have yet to be fetched.
const maxWaiting = 4

// run is a cell or a command. It goes on if its tool call has to be answered first.
type run struct {
	started time.Time
	stop    context.CancelFunc
	done    chan struct{}
	reply   *mcp.CallToolResult // set before done is closed

	mu             sync.Mutex
	stdout, stderr clip.Buffer
	progress       *progress // of the call that waits for it now
}

func (r *run) output(output cellar.Output) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch output.Kind {
	case cellar.OutputStdout:
		r.stdout.AddPrinted(output.Text, nil)
	case cellar.OutputStderr:
		r.stderr.AddPrinted(output.Text, nil)
	case cellar.OutputClear:
		r.clear()
	default:
		if shown := cmp.Or(output.Display.Text("text/markdown"), output.Display.Text("text/plain")); shown != "" {
			r.stdout.AddPrinted(shown+"\n", nil)
		}
	}
	if r.progress != nil {
		r.progress.output(output)
	}
}

func (r *run) clear() {
	r.stdout, r.stderr = clip.Buffer{Limit: maxStructuredText}, clip.Buffer{Limit: maxStructuredText}
}

func (r *run) isRunning() bool {
	select {
	case <-r.done:
		return false
	default:
		return true
	}
}

// report sends the run's output to a call that has asked for progress, until done.
func (r *run) report(ctx context.Context, request *mcp.CallToolRequest) (done func()) {
	token := request.Params.GetProgressToken()
	if token == nil {
		return func() {}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.progress = reportProgress(ctx, request.Session, token)
	return r.progress.stop
}

func (t *tools) runTool(ctx context.Context, request *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
	code, err := agent.ToolCall{Name: request.Params.Name, Arguments: string(request.Params.Arguments)}.Code()
	if err != nil {
		return failure(err), nil
	}
	var in target
	if json.Unmarshal(request.Params.Arguments, &in) != nil {
		return failure(errors.New("sandbox must be a string: copy the handle from an earlier result")), nil
	}
	if request.Extra != nil {
		ctx = propagation.TraceContext{}.Extract(ctx, propagation.HeaderCarrier(request.Extra.Header))
	}
	return t.call(ctx, request, in.Sandbox, func(ctx context.Context, v *visit) *mcp.CallToolResult {
		c := v.conversation
		t.mu.Lock()
		full := len(c.waiting) >= maxWaiting
		if !full {
			t.countUsers(c, 1)
		}
		t.mu.Unlock()
		if full {
			return failure(fmt.Errorf("this was not run, as %d earlier results have yet to be fetched", maxWaiting))
		}
		lasting, stop := context.WithCancel(context.WithoutCancel(ctx))
		r := &run{started: time.Now(), stop: stop, done: make(chan struct{})}
		r.clear()
		defer r.report(ctx, request)()
		go func() {
			defer stop()
			defer context.AfterFunc(c.ctx, stop)()
			r.reply = t.execute(lasting, c, code, r.output)
			t.mu.Lock()
			t.countUsers(c, -1)
			t.mu.Unlock()
			close(r.done)
		}()
		return t.await(ctx, c, r)
	}), nil
}

func (t *tools) execute(ctx context.Context, c *conversation, code agent.Code, listen func(cellar.Output)) *mcp.CallToolResult {
	options := []cellar.Option{cellar.WithOutput(listen)}
	if t.hold != nil {
		reserve, release := t.hold()
		defer release()
		options = append(options, reserve)
	}
	var result *cellar.Result
	var sandbox *cellar.Sandbox
	var err error
	if !t.manager.Capabilities().Has(cellar.FeatureState) {
		result, err = t.manager.RunOnce(ctx, cellar.Job{Code: code.Source}, options...)
	} else if sandbox, _, err = t.open(ctx, c); err == nil && code.Shell {
		result, err = sandbox.Shell(ctx, code.Source, options...)
	} else if err == nil {
		result, err = sandbox.Run(ctx, code.Source, append(options, cellar.WithCheckpoint())...)
	}
	if err != nil {
		return failure(err)
	}
	reply := replyTo(result)
	t.keepImages(c, reply.Content[1:])
	return reply
}

// await returns a run's result, or its output so far before the host would give up. If ctx ends, the run is interrupted.
func (t *tools) await(ctx context.Context, c *conversation, r *run) *mcp.CallToolResult {
	defer context.AfterFunc(ctx, r.stop)()
	select {
	case <-r.done:
		t.mu.Lock()
		defer t.mu.Unlock()
		if ctx.Err() == nil { // nobody reads the answer to a cancelled call
			c.waiting = slices.DeleteFunc(c.waiting, func(other *run) bool { return other == r })
		}
		return r.reply
	case <-time.After(t.bounds.MCPAnswerTime):
	}
	t.mu.Lock()
	if !slices.Contains(c.waiting, r) {
		c.waiting = append(c.waiting, r)
	}
	t.mu.Unlock()
	r.mu.Lock()
	defer r.mu.Unlock()
	stdout, _ := r.stdout.Text()
	stderr, _ := r.stderr.Text()
	return replySoFar(stdout, stderr, time.Since(r.started))
}

type waitArguments struct {
	target
	Stop bool `json:"stop,omitempty" jsonschema:"Interrupt it. Variables are kept."`
}

func (t *tools) waitTool(ctx context.Context, v *visit, in waitArguments) *mcp.CallToolResult {
	t.mu.Lock()
	waiting, isNewHere := slices.Clone(v.conversation.waiting), v.conversation.visits == 1 && !v.fresh
	t.mu.Unlock()
	if isNewHere {
		return failure(errors.New("there is nothing to wait for, as this server has run no code in that sandbox. " +
			"If code was still running, a restart has probably cut it off: check what it left before you run it again"))
	} else if len(waiting) == 0 {
		return failure(errors.New("there is nothing to wait for: give the handle from the result that said its code was still running"))
	}
	r := waiting[0]
	if i := slices.IndexFunc(waiting, (*run).isRunning); in.Stop && i >= 0 {
		r = waiting[i]
	}
	defer r.report(ctx, v.request)()
	if in.Stop {
		r.stop()
	}
	return t.await(ctx, v.conversation, r)
}
