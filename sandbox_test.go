package cellar_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/cellartest"
)

func pass(duration time.Duration) {
	time.Sleep(duration)
	synctest.Wait()
}

func TestUseRenewsTheTTLAndLookingDoesNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, ctx := newRig(t, withLimits(cellar.Limits{TTL: time.Minute})), t.Context()
		sandbox := r.sandbox("key")
		for _, use := range []func() error{
			func() error { return second(r.Sandbox(ctx, "key")) },
			func() error { return second(sandbox.ListFiles(ctx, ".", 1)) },
			func() error { return sandbox.Renew(ctx, 0) },
			func() error { return second(sandbox.Run(ctx, "hang", cellar.WithTimeout(time.Hour))) },
		} {
			pass(59 * time.Second)
			must(t, use())
			wantEqual(t, "the time left", time.Until(sandbox.Info().Expires), time.Minute)
		}
		pass(59 * time.Second)
		must(t, errors.Join(second(r.Get(ctx, sandbox.ID())), second(sandbox.Inspect(ctx)), second(r.List(ctx))))
		pass(time.Second)
		wantError(t, r.fake.Sandboxes()[0].Err(), cellar.ErrClosed)
		wantError(t, second(sandbox.Run(ctx, "")), cellar.ErrExpired, "1m0s without use")
		wantError(t, second(r.Get(ctx, sandbox.ID())), cellar.ErrExpired)
	})
}

func TestRenewChangesTheTTL(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sandbox := newRig(t, cellar.Config{}).sandbox("key")
		wantError(t, sandbox.Renew(t.Context(), -1), cellar.ErrInvalid)
		must(t, sandbox.Renew(t.Context(), 2*time.Hour))
		pass(time.Hour)
		must(t, sandbox.Renew(t.Context(), time.Second))
		pass(time.Second)
		wantError(t, sandbox.Renew(t.Context(), time.Hour), cellar.ErrExpired)
	})
}

func TestTheNextSandboxSaysOnceWhyTheLastEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, cellar.Config{})
		r.run("key", "")
		pass(30 * time.Minute)
		command, err := r.sandbox("key").Shell(t.Context(), "")
		must(t, err)
		wantParts(t, command.Hint, "expired")
		wantOutcome(t, r.run("key", ""), cellar.StatusOK, cellar.StateLost, "new sandbox", "expired")
		wantOutcome(t, r.run("key", ""), cellar.StatusOK, cellar.StateKept)

		r.fake.Sandboxes()[1].Kill()
		wantOutcome(t, r.run("key", ""), cellar.StatusOK, cellar.StateLost, "died")

		pass(30 * time.Minute)
		wantEqual(t, "a back end's own account", r.answer(cellar.Result{State: cellar.StateLost, Hint: "own"}).Hint, "own")

		closed := r.sandbox("key")
		must(t, errors.Join(closed.Close(), closed.Close()))
		wantError(t, second(r.Get(t.Context(), closed.ID())), cellar.ErrNotFound)
		wantOutcome(t, r.run("key", ""), cellar.StatusOK, cellar.StateKept)
	})
}

func TestTheMaximumLifeEndsABusySandbox(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, began := newRig(t, withLimits(cellar.Limits{MaxLife: 10 * time.Second})), time.Now()
		running := start(t.Context(), r.sandbox("key").Kernel(""), "hang")
		waiting := start(t.Context(), r.sandbox("key").Kernel(""), "never")
		wantOutcome(t, running.wait(t), cellar.StatusCancelled, cellar.StateLost, "maximum life of 10s")
		wantError(t, waiting.error(), cellar.ErrExpired)
		wantEqual(t, "the life", time.Since(began), 10*time.Second)
		wantEqual(t, "the number of cells run", len(r.fake.Calls()), 1)
	})
}

func TestAnOpenDownloadKeepsTheSandboxForAnHourAtMost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, withLimits(cellar.Limits{TTL: time.Minute}))
		sandbox := r.sandbox("key")
		r.fake.Sandboxes()[0].SetFile("a", nil)
		must(t, second(sandbox.ReadFile(t.Context(), "a")))
		pass(time.Hour)
		must(t, r.fake.Sandboxes()[0].Err())
		pass(time.Minute)
		wantError(t, second(sandbox.Inspect(t.Context())), cellar.ErrExpired)
	})
}

func TestResetMakesTheSandboxAgainUnderItsID(t *testing.T) {
	r := newRig(t, cellar.Config{})
	sandbox := r.sandbox("key")
	begun, ended := make(chan struct{}), make(chan *cellar.Result)
	r.fake.Handle("long", func(ctx context.Context, call cellartest.Call) (cellar.Result, error) {
		close(begun)
		return cellartest.Hang(ctx, call)
	})
	go func() { ended <- r.run("key", "long") }()
	<-begun
	must(t, sandbox.Reset(t.Context()))
	wantOutcome(t, <-ended, cellar.StatusCancelled, cellar.StateLost, "was reset")
	wantError(t, r.fake.Sandboxes()[0].Err(), cellar.ErrClosed)
	wantEqual(t, "the new instance's id", r.fake.Sandboxes()[1].Request.ID, sandbox.ID())
	wantOutcome(t, r.run("key", ""), cellar.StatusOK, cellar.StateKept)

	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	wantError(t, sandbox.Reset(cancelled), context.Canceled)
	must(t, r.fake.Sandboxes()[1].Err())

	broken := errors.New("broken")
	r.fake.FailCreate(broken)
	wantError(t, sandbox.Reset(t.Context()), broken)
	wantError(t, second(sandbox.Run(t.Context(), "")), cellar.ErrLost, "reset")
}

type resettable struct {
	cellar.Instance
	err *error
}

func (r resettable) Reset(context.Context) error { return *r.err }

func TestResetInPlace(t *testing.T) {
	fake := &cellartest.Fake{}
	var outcome error
	sandbox := rigOn(t, hooked{Fake: fake, create: func(ctx context.Context, request cellar.Request) (cellar.Instance, error) {
		instance, err := fake.Create(ctx, request)
		return resettable{instance, &outcome}, err
	}}, fake, cellar.Config{}).sandbox("key")
	must(t, sandbox.Reset(t.Context()))
	wantEqual(t, "the number of instances", len(fake.Sandboxes()), 1)
	outcome = cellar.ErrLost
	wantError(t, sandbox.Reset(t.Context()), cellar.ErrLost)
	wantError(t, second(sandbox.Run(t.Context(), "")), cellar.ErrLost)
}
