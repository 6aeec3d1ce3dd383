package rest

import (
	"context"
	"strings"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/agent"
	"github.com/cellar/cellar/internal/api"
	"github.com/cellar/cellar/server/internal/jsonstream"
)

// detachHeader lets the console's calls outlast a reload of its page. It is no part of the API.
const detachHeader = "Cellar-Console-Detach"

// job is a request to run code, whichever route it came by.
type job struct {
	api.CallOptions
	api.FileOptions
	shell       bool
	streamStdin bool
	options     []cellar.Option
	sandbox     *cellar.Sandbox // nil for a throw-away one
	run         func(context.Context, ...cellar.Option) (*cellar.Result, error)
}

func missing(field, example string) error {
	return api.Invalid.Errorf(`the body has no %q: send it like {%[1]q: %q}`, field, example)
}

func runCell(x *exchange, request *api.RunRequest) error {
	sandbox, err := x.Sandbox()
	if err != nil {
		return err
	}
	if request.Code == nil {
		return missing("code", "1 + 1")
	}
	job := &job{CallOptions: request.CallOptions, FileOptions: request.FileOptions, sandbox: sandbox}
	if request.Checkpoint {
		job.options = append(job.options, cellar.WithCheckpoint())
	}
	if request.JSONForms {
		job.options = append(job.options, cellar.WithJSONForms())
	}
	job.options = append(job.options, cellar.WithKernelDir(request.KernelDir), cellar.WithLanguage(cellar.Language(request.Language)))
	job.run = func(ctx context.Context, options ...cellar.Option) (*cellar.Result, error) {
		return sandbox.Kernel(request.Kernel).Run(ctx, *request.Code, options...)
	}
	return x.execute(job)
}

func runCommand(x *exchange, request *api.ShellRequest) error {
	sandbox, err := x.Sandbox()
	switch {
	case err != nil:
		return err
	case request.Command == nil:
		return missing("command", "ls")
	case request.StreamStdin && (request.Stdin != "" || request.ExecutionID == "" || !x.wantsStream()):
		return api.Invalid.Errorf("stream_stdin needs an execution_id and Accept: %s, and no stdin", api.EventStream)
	}
	job := &job{CallOptions: request.CallOptions, FileOptions: request.FileOptions, sandbox: sandbox, shell: true, streamStdin: request.StreamStdin}
	job.options = append(job.options, cellar.WithDir(request.Dir), cellar.WithSession(request.Session))
	if request.Stdin != "" {
		job.options = append(job.options, cellar.WithStdin(strings.NewReader(request.Stdin)))
	}
	job.run = func(ctx context.Context, options ...cellar.Option) (*cellar.Result, error) {
		return sandbox.Shell(ctx, *request.Command, options...)
	}
	return x.execute(job)
}

func runOnce(x *exchange, request *api.RunOnceRequest) error {
	if request.Code == nil {
		return missing("code", "1 + 1")
	}
	spec, err := x.spec(&request.Sandbox)
	if err != nil {
		return err
	}
	once := cellar.Job{Code: *request.Code, Spec: spec}
	for _, file := range request.Files {
		once.Files = append(once.Files, cellar.File{Path: file.Path, Content: file.Content})
	}
	return x.execute(&job{CallOptions: request.CallOptions, run: func(ctx context.Context, options ...cellar.Option) (*cellar.Result, error) {
		return x.Tenant.Manager.RunOnce(ctx, once, options...)
	}})
}

func (x *exchange) wantsStream() bool {
	return strings.Contains(x.Request.Header.Get("Accept"), api.EventStream)
}

// execute runs a job under the request's context, so that a hang-up interrupts it, unless it is detached.
func (x *exchange) execute(job *job) error {
	options, err := x.options(job)
	if err != nil {
		return err
	}
	return x.answer(job, func(ctx context.Context, events *stream) (*cellar.Result, error) {
		if events != nil {
			options = append(options, cellar.WithOutput(events.output))
		}
		if x.Request.Header.Get(detachHeader) == "true" {
			var cancel context.CancelFunc
			ctx, cancel = context.WithCancel(context.WithoutCancel(ctx))
			defer cancel()
			defer context.AfterFunc(x.Site.Stopping, cancel)()
		}
		if job.ExecutionID != "" {
			var execution *execution
			if ctx, execution, err = x.track(ctx, job.ExecutionID, job.streamStdin); err != nil {
				return nil, err
			}
			defer execution.end()
			if job.streamStdin {
				options = append(options, cellar.WithStdin(execution.stdin(events)))
			}
		}
		return job.run(ctx, options...)
	})
}

// answer sends the result that obtain returns. If the client wants events, obtain gets their stream.
func (x *exchange) answer(job *job, obtain func(context.Context, *stream) (*cellar.Result, error)) error {
	ctx := x.Ctx
	var events *stream
	if x.wantsStream() {
		ctx, events = x.openStream()
		defer events.Stop()
	}
	ran, err := obtain(ctx, events)
	if err != nil {
		if events != nil && events.Stop() {
			return events.last(api.EventError, x.Problem(err))
		}
		return err
	}
	result := x.complete(job, ran)
	if events == nil {
		x.Writer.Header().Set("Content-Type", "application/json")
		return jsonstream.Write(x.Writer, "", resultJSON(result), "\n")
	}
	if job.OmitStreamed {
		result.Stdout, result.Stderr, result.Displays, result.DisplayOffsets, result.TruncatedBytes = "", "", nil, nil, 0
	}
	return events.last(api.EventResult, resultJSON(result))
}

func (x *exchange) options(job *job) ([]cellar.Option, error) {
	options := append(job.options, x.Reserve())
	if job.TimeoutSeconds != 0 {
		timeout := api.Duration(job.TimeoutSeconds)
		if err := x.Tenant.CheckTimeout(timeout, job.shell); err != nil {
			return nil, err
		}
		options = append(options, cellar.WithTimeout(timeout))
	}
	if len(job.Env) > 0 {
		options = append(options, cellar.WithEnv(job.Env))
	}
	if job.SaveArtifacts && x.Tenant.Artifacts == nil {
		return nil, errNoArtifacts
	}
	if job.FileContents {
		options = append(options, cellar.WithFileContents())
	}
	return options, nil
}

// complete adds to a result what the request asked for besides.
func (x *exchange) complete(job *job, ran *cellar.Result) api.Result {
	var saved []agent.Artifact
	if job.SaveArtifacts {
		saved = x.saveArtifacts(job.sandbox, ran)
	}
	result := api.Result{Result: *ran, Artifacts: artifactsOf(saved)}
	if job.ForModel {
		result.ModelText = agent.FormatResult(ran, saved...)
	}
	return result
}
