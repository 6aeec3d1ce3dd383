package cellar_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/cellartest"
)

// rig is a manager on a fake.
type rig struct {
	*cellar.Manager
	t    *testing.T
	fake *cellartest.Fake
}

func newRig(t *testing.T, config cellar.Config) *rig {
	fake := &cellartest.Fake{}
	return rigOn(t, fake, fake, config)
}

// rigOn takes a back end that wraps the fake. Code that says "hang" hangs.
func rigOn(t *testing.T, backend cellar.Backend, fake *cellartest.Fake, config cellar.Config) *rig {
	fake.Handle("hang", cellartest.Hang)
	r := &rig{cellar.NewManager(backend, config), t, fake}
	t.Cleanup(func() { must(t, r.Close()) })
	return r
}

func withLimits(limits cellar.Limits) cellar.Config {
	return cellar.Config{Spec: cellar.Spec{Limits: limits}}
}

func (r *rig) sandbox(key string) *cellar.Sandbox {
	r.t.Helper()
	sandbox, err := r.Sandbox(r.t.Context(), key)
	must(r.t, err)
	return sandbox
}

func (r *rig) run(key, code string, options ...cellar.Option) *cellar.Result {
	r.t.Helper()
	result, err := r.sandbox(key).Run(r.t.Context(), code, options...)
	must(r.t, err)
	return result
}

// answer returns what the manager makes of a back end's result.
func (r *rig) answer(result cellar.Result, options ...cellar.Option) *cellar.Result {
	r.t.Helper()
	r.fake.Queue(result)
	return r.run("key", "", options...)
}

// call is a cell that has been started in a synctest bubble.
type call struct {
	done   chan struct{}
	result *cellar.Result
	err    error
}

// start returns once the cell is running, waiting or done.
func start(ctx context.Context, kernel *cellar.Kernel, code string, options ...cellar.Option) *call {
	c := &call{done: make(chan struct{})}
	go func() {
		defer close(c.done)
		c.result, c.err = kernel.Run(ctx, code, options...)
	}()
	synctest.Wait()
	return c
}

func (c *call) wait(t *testing.T) *cellar.Result {
	t.Helper()
	<-c.done
	must(t, c.err)
	return c.result
}

func (c *call) error() error {
	<-c.done
	return c.err
}

// hooked is a fake whose Create can be replaced.
type hooked struct {
	*cellartest.Fake
	create func(context.Context, cellar.Request) (cellar.Instance, error)
	closed func()
}

func (h hooked) Create(ctx context.Context, request cellar.Request) (cellar.Instance, error) {
	return h.create(ctx, request)
}

func (h hooked) Close() error {
	if h.closed != nil {
		h.closed()
	}
	return nil
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func second[T any](_ T, err error) error { return err }

func wantError(t *testing.T, err, kind error, parts ...string) {
	t.Helper()
	if !errors.Is(err, kind) {
		t.Fatalf("got the error %v, want %v", err, kind)
	}
	wantParts(t, err.Error(), parts...)
}

func wantParts(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%.400q lacks %q", text, part)
		}
	}
}

func wantEqual[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s is %v, want %v", what, got, want)
	}
}

func wantOutcome(t *testing.T, result *cellar.Result, status cellar.Status, state cellar.State, hint ...string) {
	t.Helper()
	wantEqual(t, "the status", result.Status, status)
	wantEqual(t, "the state", result.State, state)
	wantParts(t, result.Hint, hint...)
}
