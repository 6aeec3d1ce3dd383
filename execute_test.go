package cellar_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/cellartest"
)

func TestTimeouts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, cellar.Config{})
		sandbox := r.sandbox("key")
		result := r.run("key", "hang")
		wantOutcome(t, result, cellar.StatusTimeout, cellar.StateKept, "timeout of 1m0s", "Variables are kept")
		wantEqual(t, "a cell's time", result.DurationMS, 60_000)
		wantEqual(t, "a cell's own time", r.run("key", "hang", cellar.WithTimeout(time.Second)).DurationMS, 1000)

		result, err := sandbox.Shell(t.Context(), "hang")
		must(t, err)
		wantOutcome(t, result, cellar.StatusTimeout, "", "command", "2m0s")

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		wantOutcome(t, start(ctx, sandbox.Kernel(""), "hang").wait(t), cellar.StatusTimeout, cellar.StateKept, "caller's timeout")
	})
}

func TestCellsQueueInOrderAndWaitingIsNotTimed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, cellar.Config{})
		kernel := r.sandbox("key").Kernel("")
		start(t.Context(), kernel, "hang 1")
		impatient, cancel := context.WithCancel(t.Context())
		dropped := start(impatient, kernel, "dropped")
		start(t.Context(), kernel, "hang 2")
		last := start(t.Context(), kernel, "3", cellar.WithTimeout(time.Second))
		start(t.Context(), r.sandbox("key").Kernel("other"), "beside").wait(t)
		cancel()
		wantError(t, dropped.error(), context.Canceled)
		wantOutcome(t, last.wait(t), cellar.StatusOK, cellar.StateKept)
		var order []string
		for _, call := range r.fake.Calls() {
			order = append(order, call.Code)
		}
		wantEqual(t, "the order", strings.Join(order, ", "), "hang 1, beside, hang 2, 3")
	})
}

func TestTheQueueIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		kernel := newRig(t, cellar.Config{}).sandbox("key").Kernel("")
		for range 1024 {
			start(t.Context(), kernel, "hang")
		}
		wantError(t, start(t.Context(), kernel, "").error(), cellar.ErrFull, "1024")
	})
}

func TestKernelActionsStopOnlyTheirOwnCell(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, cellar.Config{})
		kernel := r.sandbox("key").Kernel("")
		bystander := start(t.Context(), r.sandbox("key").Kernel("other"), "hang")
		for _, stop := range []func(context.Context) error{kernel.Interrupt, kernel.Restart, kernel.Close} {
			running, waiting := start(t.Context(), kernel, "hang"), start(t.Context(), kernel, "")
			must(t, stop(t.Context()))
			wantEqual(t, "the running cell", running.wait(t).Status, cellar.StatusCancelled)
			wantEqual(t, "the waiting cell", waiting.wait(t).Status, cellar.StatusOK)
		}
		wantEqual(t, "the other kernel's cell", bystander.wait(t).Status, cellar.StatusTimeout)
		wantEqual(t, "the actions", fmt.Sprint(r.fake.Sandboxes()[0].Controls()), "[{default restart} {default close}]")
	})
}

func TestKernelsAreNamedAndCounted(t *testing.T) {
	sandbox := newRig(t, cellar.Config{}).sandbox("key")
	for _, name := range []string{"a/b", "..", "a b", strings.Repeat("k", 65)} {
		wantError(t, second(sandbox.Kernel(name).Run(t.Context(), "")), cellar.ErrInvalid, "kernel name")
	}
	for n := range 32 {
		must(t, second(sandbox.Kernel(fmt.Sprint(n)).Run(t.Context(), "")))
	}
	wantError(t, second(sandbox.Run(t.Context(), "")), cellar.ErrFull, "32 kernels")
	must(t, sandbox.Kernel("0").Close(t.Context()))
	must(t, second(sandbox.Run(t.Context(), "")))
}

func TestABackEndThatDoesNotStopIsDestroyed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, cellar.Config{})
		r.fake.Handle("deaf", func(_ context.Context, call cellartest.Call) (cellar.Result, error) {
			call.Output(cellar.Output{Kind: cellar.OutputStdout, Text: "so far"})
			for call.Sandbox.Err() == nil {
				time.Sleep(7 * time.Second)
			}
			return cellar.Result{}, nil
		})
		result := r.run("key", "deaf")
		wantOutcome(t, result, cellar.StatusTimeout, cellar.StateLost, "stopped answering")
		wantEqual(t, "the output", result.Stdout, "so far")
		wantEqual(t, "the first look after the timeout and the grace", result.DurationMS, 77_000)
		wantEqual(t, "the number of times it ran", len(r.fake.Calls()), 1)
	})
}

func TestBadCallsNeverReachTheBackEnd(t *testing.T) {
	r, ctx := newRig(t, withLimits(cellar.Limits{Code: 1024})), t.Context()
	sandbox := r.sandbox("key")
	wantError(t, second(sandbox.Run(ctx, strings.Repeat("x", 1025))), cellar.ErrTooLarge, "1 KiB")
	for part, err := range map[string]error{
		"UTF-8":          second(sandbox.Run(ctx, "\xff")),
		"negative":       second(sandbox.Run(ctx, "", cellar.WithTimeout(-1))),
		"standard input": second(sandbox.Run(ctx, "", cellar.WithStdin(strings.NewReader("")))),
		"malformed":      second(sandbox.Run(ctx, "", cellar.WithEnv(map[string]string{"": ""}))),
		"NUL":            second(sandbox.Shell(ctx, "\x00")),
	} {
		wantError(t, err, cellar.ErrInvalid, part)
	}
	wantEqual(t, "the number of calls", len(r.fake.Calls()), 0)
	r.run("key", strings.Repeat("x", 1024))
}

func TestCheckpointsReachOnlyABackEndThatRecovers(t *testing.T) {
	for _, c := range []struct {
		features   []cellar.Feature
		noRecovery bool
		want       int
	}{{nil, false, 2}, {nil, true, 0}, {[]cellar.Feature{cellar.FeatureState}, false, 0}} {
		fake := &cellartest.Fake{Features: c.features}
		r := rigOn(t, fake, fake, cellar.Config{Spec: cellar.Spec{NoRecovery: c.noRecovery}})
		r.run("key", "")
		r.run("key", "", cellar.WithCheckpoint())
		must(t, r.sandbox("key").Checkpoint(t.Context()))
		wantEqual(t, fmt.Sprint("checkpoints for ", c), len(fake.Sandboxes()[0].Controls()), c.want)
	}
}

func TestRunOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, cellar.Config{MaxSandboxes: 1})
		r.fake.Handle("copy", func(_ context.Context, call cellartest.Call) (cellar.Result, error) {
			content, _ := call.Sandbox.File("in.txt")
			call.Sandbox.SetFile("out.txt", content)
			return cellar.Result{Files: []cellar.File{{Path: "out.txt"}}}, nil
		})
		result, err := r.RunOnce(t.Context(), cellar.Job{Code: "copy", Files: []cellar.File{{Path: "in.txt", Content: []byte("data")}}})
		must(t, err)
		wantEqual(t, "the content", string(result.Files[0].Content), "data")
		wantError(t, second(r.RunOnce(t.Context(), cellar.Job{Files: []cellar.File{{Path: "../x"}}})), cellar.ErrInvalid)
		result, err = r.RunOnce(t.Context(), cellar.Job{Code: "hang"})
		must(t, err)
		wantEqual(t, "a hint about variables", strings.Contains(result.Hint, "Variables"), false)
		for _, sandbox := range r.fake.Sandboxes() {
			wantError(t, sandbox.Err(), cellar.ErrClosed)
			wantEqual(t, "one cell with no standby", sandbox.Request.OneCell && sandbox.Request.Spec.NoRecovery, true)
		}
	})
}

func TestObserveSeesEachCallAndItsOutcome(t *testing.T) {
	type spanKey struct{}
	var seen []string
	r := newRig(t, cellar.Config{Observe: func(ctx context.Context, call cellar.Call) (context.Context, func(*cellar.Result, error)) {
		return context.WithValue(ctx, spanKey{}, "span"), func(result *cellar.Result, err error) {
			seen = append(seen, fmt.Sprintf("%s %s %v %v", call.Sandbox.Key, call.Code, result != nil, err))
		}
	}})
	r.fake.Handle("fail", func(ctx context.Context, _ cellartest.Call) (cellar.Result, error) {
		return cellar.Result{}, errors.New(ctx.Value(spanKey{}).(string))
	})
	r.run("key", "fine")
	_, _ = r.sandbox("key").Shell(t.Context(), "fail")
	wantEqual(t, "what was seen", strings.Join(seen, "; "), "key fine true <nil>; key fail false span")
}
