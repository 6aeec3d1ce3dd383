package cellartest

import (
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/cellar/cellar"
)

// Fake is a [cellar.Backend] that runs nothing. Each cell or command is answered
// by the next queued reply, else by the latest rule that matches, else with an
// empty result of status ok. The zero value works, and is safe for concurrent use.
type Fake struct {
	// Features is what the fake declares; nil is all. Set it before first use.
	Features []cellar.Feature

	mu        sync.Mutex
	queue     []Handler
	rules     []rule
	calls     []Call
	sandboxes []*FakeSandbox
	createErr error
}

// Call is a cell or a command that a [Fake] was given.
type Call struct {
	cellar.Execution
	Sandbox *FakeSandbox
}

// Handler answers a call. It may stream with call.Output, use call.Sandbox's
// files, and block until ctx ends. An error means that the code did not start.
//
// In its result, an empty Status is worked out from Error, ExitCode and ctx,
// and Files that have Content are written to the workspace.
type Handler func(ctx context.Context, call Call) (cellar.Result, error)

type rule struct {
	part    string
	handler Handler
}

// Reply returns a handler that always answers with result.
func Reply(result cellar.Result) Handler {
	return func(context.Context, Call) (cellar.Result, error) { return result, nil }
}

// Hang is a [Handler] for code that runs until it is interrupted or times out.
func Hang(ctx context.Context, _ Call) (cellar.Result, error) {
	<-ctx.Done()
	return cellar.Result{}, nil
}

// On answers all code that contains part with result. "" matches any code.
func (f *Fake) On(part string, result cellar.Result) { f.Handle(part, Reply(result)) }

// Handle passes all code that contains part to handler. "" matches any code.
func (f *Fake) Handle(part string, handler Handler) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.rules = append(f.rules, rule{part, handler})
}

// Queue answers the next calls with these results, one each, whatever their code.
func (f *Fake) Queue(results ...cellar.Result) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, result := range results {
		f.queue = append(f.queue, Reply(result))
	}
}

// FailCreate makes every new sandbox fail with err, until it is called with nil.
func (f *Fake) FailCreate(err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.createErr = err
}

// Calls returns the cells and commands so far, in the order they started.
func (f *Fake) Calls() []Call {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.calls)
}

// Sandboxes returns every sandbox made so far, oldest first, ended ones included.
func (f *Fake) Sandboxes() []*FakeSandbox {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.sandboxes)
}

// Capabilities names the back end "fake".
func (f *Fake) Capabilities() cellar.Capabilities {
	if f.Features == nil {
		return cellar.Capabilities{Name: "fake", Features: cellar.AllFeatures()}
	}
	return cellar.Capabilities{Name: "fake", Features: slices.Clone(f.Features)}
}

// Create makes an empty [FakeSandbox].
func (f *Fake) Create(ctx context.Context, request cellar.Request) (cellar.Instance, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.createErr != nil {
		return nil, f.createErr
	}
	sandbox := newFakeSandbox(f, request)
	f.sandboxes = append(f.sandboxes, sandbox)
	return fakeInstance{FakeSandbox: sandbox}, nil
}

// Close does nothing, so one fake can serve several managers in turn.
func (f *Fake) Close() error { return nil }

// record notes a call and picks its handler.
func (f *Fake) record(call Call) Handler {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.calls = append(f.calls, call)
	if len(f.queue) > 0 {
		next := f.queue[0]
		f.queue = f.queue[1:]
		return next
	}
	for _, rule := range slices.Backward(f.rules) {
		if strings.Contains(call.Code, rule.part) {
			return rule.handler
		}
	}
	return Reply(cellar.Result{})
}
