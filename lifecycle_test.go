package cellar_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/cellartest"
)

// wrappedRig passes each of the fake's instances through wrap.
func wrappedRig(t *testing.T, config cellar.Config, wrap func(cellar.Instance) cellar.Instance) *rig {
	fake := &cellartest.Fake{}
	return rigOn(t, hooked{Fake: fake, create: func(ctx context.Context, request cellar.Request) (cellar.Instance, error) {
		instance, err := fake.Create(ctx, request)
		return wrap(instance), err
	}}, fake, config)
}

// eventLog keeps what Config.OnEvent hears.
type eventLog struct {
	mu    sync.Mutex
	lines []string
}

func (l *eventLog) add(event cellar.Event) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lines = append(l.lines, fmt.Sprint(event.Sandbox.Key, " ", event.Kind))
}

func (l *eventLog) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Join(l.lines, ", ")
}

func TestEachStepOfALifeIsAnEvent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var events eventLog
		var log strings.Builder
		r := newRig(t, cellar.Config{OnEvent: events.add, Logger: slog.New(slog.NewTextHandler(&log, nil))})
		must(t, errors.Join(r.sandbox("ann").Reset(t.Context()), r.sandbox("ann").Close()))
		r.sandbox("bob")
		r.fake.Sandboxes()[2].Kill()
		r.sandbox("bob")
		pass(time.Hour)
		wantEqual(t, "the events", events.String(), "ann made, ann reset, ann closed, bob made, bob lost, bob made, bob expired")
		wantParts(t, log.String(), `WARN msg="sandbox lost"`, "its process died", `msg="sandbox expired"`, "30m0s without use")
		wantEqual(t, "whether a key is logged", strings.Contains(log.String(), "bob"), false)
	})
}

func TestAnEventsListenerMayUseTheSandbox(t *testing.T) {
	var r *rig
	var events eventLog
	r = newRig(t, cellar.Config{OnEvent: func(event cellar.Event) {
		events.add(event)
		if sandbox, err := r.Get(t.Context(), event.Sandbox.ID); err == nil {
			must(t, sandbox.Close())
		}
	}})
	r.sandbox("key")
	wantEqual(t, "the events", events.String(), "key made, key closed")
}

type unremovable struct{ cellar.Instance }

func (unremovable) Close(context.Context) error { return errors.New("the engine is away") }

func TestAFailedRemovalIsLogged(t *testing.T) {
	var log strings.Builder
	r := wrappedRig(t, cellar.Config{Logger: slog.New(slog.NewTextHandler(&log, nil))}, func(i cellar.Instance) cellar.Instance { return unremovable{i} })
	must(t, second(r.RunOnce(t.Context(), cellar.Job{})))
	wantParts(t, log.String(), "cannot remove a sandbox", "the engine is away")
}

func TestCallsWaitForAResetAndCanGiveUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := slowRig(t, cellar.Config{})
		sandbox := r.sandbox("key")
		go func() { must(t, sandbox.Reset(t.Context())) }()
		synctest.Wait()
		brief, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		wantError(t, second(sandbox.Run(brief, "")), context.DeadlineExceeded)
		must(t, second(sandbox.Start(t.Context(), "hang")))
		wantEqual(t, "where the command ran", r.fake.Calls()[0].Sandbox, r.fake.Sandboxes()[1])
	})
}

func TestResetFreesThePlacesOfKernels(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sandbox := newRig(t, cellar.Config{}).sandbox("key")
		for round, code := range []string{"", "hang", ""} {
			for n := range 32 {
				start(t.Context(), sandbox.Kernel(fmt.Sprint(round, "-", n)), code)
			}
			wantError(t, second(sandbox.Run(t.Context(), "")), cellar.ErrFull)
			must(t, sandbox.Reset(t.Context()))
			synctest.Wait()
			must(t, errors.Join(second(sandbox.Run(t.Context(), "")), sandbox.Kernel("").Close(t.Context())))
		}
	})
}

func TestASlowListenerDoesNotCostTheSandbox(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, cellar.Config{})
		r.fake.Handle("print", func(_ context.Context, call cellartest.Call) (cellar.Result, error) {
			for range 3 {
				call.Output(cellar.Output{Kind: cellar.OutputStdout, Text: "x"})
			}
			time.Sleep(time.Second)
			return cellar.Result{}, nil
		})
		result := r.run("key", "print", cellar.WithTimeout(time.Second), cellar.WithOutput(func(cellar.Output) { time.Sleep(time.Minute) }))
		wantOutcome(t, result, cellar.StatusTimeout, cellar.StateKept)
		wantEqual(t, "the output", result.Stdout, "xxx")
		must(t, r.fake.Sandboxes()[0].Err())
	})
}

func TestASlowListenerDoesNotShieldCodeThatWillNotStop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, cellar.Config{})
		r.fake.Handle("print", func(_ context.Context, call cellartest.Call) (cellar.Result, error) {
			for call.Sandbox.Err() == nil {
				call.Output(cellar.Output{Kind: cellar.OutputStdout, Text: "x"})
				time.Sleep(time.Second)
			}
			return cellar.Result{}, nil
		})
		result := r.run("key", "print", cellar.WithTimeout(time.Second), cellar.WithOutput(func(cellar.Output) { time.Sleep(time.Minute) }))
		wantOutcome(t, result, cellar.StatusTimeout, cellar.StateLost, "stopped answering")
	})
}

func TestACallerSaysWhichSandboxItKnew(t *testing.T) {
	r := newRig(t, cellar.Config{})
	closed := r.sandbox("key")
	must(t, closed.Close())
	next := r.sandbox("key")
	wantEqual(t, "the notice with nothing lost", next.Replaces("")+next.Replaces(next.ID()), "")
	wantParts(t, next.Replaces(closed.ID()), "new sandbox", "has ended")
	wantOutcome(t, r.run("key", ""), cellar.StatusOK, cellar.StateLost, "new sandbox")
	wantParts(t, next.Replaces(closed.ID()), "new sandbox")
	wantOutcome(t, r.run("key", ""), cellar.StatusOK, cellar.StateKept)

	r.fake.Sandboxes()[1].Kill()
	wantParts(t, r.sandbox("key").Replaces(next.ID()), "its process died")
}

func TestATenantWithNothingIsFreed(t *testing.T) {
	r := newRig(t, cellar.Config{})
	must(t, second(r.Tenant("busy", 1).Sandbox(t.Context(), "key")))
	for n := range 100 {
		sandbox, err := r.Tenant(fmt.Sprint(n), 0).Sandbox(t.Context(), "key")
		must(t, err)
		must(t, sandbox.Close())
	}
	for tries := 0; r.Tenants() > 10; tries++ {
		if tries == 1000 {
			t.Fatalf("%d tenants are kept", r.Tenants())
		}
		runtime.GC()
		time.Sleep(time.Millisecond)
	}
	wantError(t, second(r.Tenant("busy", 0).Sandbox(t.Context(), "other")), cellar.ErrFull)
}
