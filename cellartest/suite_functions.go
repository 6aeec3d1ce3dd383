package cellartest

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cellar/cellar"
)

// echoFunction returns its arguments.
func echoFunction() cellar.Function {
	return cellar.Function{
		Name: "echo", Description: "Returns its arguments.",
		Schema: json.RawMessage(`{"type":"object","properties":{"extra":{},"id":{"type":"integer"}},"required":["id"]}`),
		Call:   func(_ context.Context, arguments json.RawMessage) (any, error) { return arguments, nil },
	}
}

func function(name string, call func(context.Context) (any, error)) cellar.Function {
	return cellar.Function{Name: name, Call: func(ctx context.Context, _ json.RawMessage) (any, error) { return call(ctx) }}
}

func (s *suite) testFunctions(t *testing.T) {
	needs := features{cellar.FeatureState, cellar.FeatureFunctions}
	with := func(t *testing.T, functions ...cellar.Function) *cellar.Sandbox {
		return s.open(t, cellar.Spec{Functions: append(functions, echoFunction())})
	}
	s.test(t, "functions/are ordinary Python functions", needs, func(t *testing.T) {
		sandbox := with(t)
		wantValue(t, sandbox, "echo(7)", "{'id': 7}")
		wantValue(t, sandbox, "echo(extra=['é', None, 1.5, True], id=2**60 + 1) == {'id': 2**60 + 1, 'extra': ['é', None, 1.5, True]}", "True")
		wantValue(t, sandbox, "import inspect\nlist(inspect.signature(echo).parameters), echo.__doc__", "(['id', 'extra'], 'Returns its arguments.')")
		wantValue(t, sandbox, "sum(echo(n)['id'] for n in range(200))", "19900")
		wantValue(t, sandbox, "len(echo(1, 'e' * 3_000_000)['extra'])", "3000000")
		wantException(t, s.once(t, cellar.Spec{}, "echo(1)"), "NameError", "echo")
	})
	s.test(t, "functions/run side by side from threads", needs, func(t *testing.T) {
		meeting := make(chan struct{})
		sandbox := with(t, function("meet", func(ctx context.Context) (any, error) {
			select {
			case meeting <- struct{}{}:
			case <-meeting:
			case <-ctx.Done():
			}
			return "met", ctx.Err()
		}))
		wantValue(t, sandbox, "import concurrent.futures\npool = concurrent.futures.ThreadPoolExecutor(8)\nlist(pool.map(lambda _: meet(), 'ab'))", "['met', 'met']")
		wantValue(t, sandbox, "[r['id'] for r in pool.map(echo, range(300))] == list(range(300))", "True")
	})
	s.test(t, "functions/failures become exceptions", needs, func(t *testing.T) {
		sandbox := with(t,
			function("fails", func(context.Context) (any, error) { return nil, errors.New("no such order") }),
			function("panics", func(context.Context) (any, error) { panic("private detail") }),
			function("unencodable", func(context.Context) (any, error) { return make(chan int), nil }),
			function("oversized", func(context.Context) (any, error) { return strings.Repeat("r", 5<<20), nil }),
		)
		wantException(t, run(t, sandbox, "fails()"), "HostFunctionError", "no such order")
		for _, code := range []string{"panics()", "unencodable()", "oversized()"} {
			result := run(t, sandbox, code)
			if wantException(t, result, "HostFunctionError", ""); strings.Contains(summarize(result), "private detail") {
				t.Errorf("a panic's value reached the sandbox: %s", summarize(result))
			}
		}
		wantValue(t, sandbox, "try:\n    fails()\nexcept HostFunctionError:\n    outcome = echo(1)\noutcome", "{'id': 1}")
	})
	s.test(t, "functions/bad arguments never reach the host", needs, func(t *testing.T) {
		var calls atomic.Int64
		counted := echoFunction()
		counted.Name, counted.Call = "counted", func(context.Context, json.RawMessage) (any, error) { return calls.Add(1), nil }
		sandbox := with(t, counted)
		for _, code := range []string{
			"counted()", "counted('seven')", "counted(1, 2, 3)", "counted(1, colour=2)", "counted(1, object())",
			"counted(1, float('nan'))", "counted(1, 'a' * 5_000_000)",
		} {
			if result := run(t, sandbox, code); result.Status != cellar.StatusError {
				t.Errorf("%s gave %s", code, summarize(result))
			}
		}
		wantValue(t, sandbox, "counted(1)", "1")
	})
	s.test(t, "functions/the cell's deadline cancels the call", append(needs, cellar.FeatureInterrupt), func(t *testing.T) {
		var cancelled atomic.Bool
		sandbox := with(t, function("stall", func(ctx context.Context) (any, error) {
			<-ctx.Done()
			cancelled.Store(true)
			return "late", nil
		}))
		wantValue(t, sandbox, "order = 9", "")
		wantStatus(t, run(t, sandbox, "stall()", cellar.WithTimeout(1500*time.Millisecond)), cellar.StatusTimeout)
		eventually(t, "the call's context to end", cancelled.Load)
		wantValue(t, sandbox, "echo(order)", "{'id': 9}")
	})
	s.test(t, "functions/work in other kernels and after a crash", append(needs, cellar.FeatureKernels), func(t *testing.T) {
		kernel := with(t).Kernel("other")
		wantText(t, run(t, kernel, "echo(1)", cellar.WithCheckpoint()), "{'id': 1}")
		wantStatus(t, run(t, kernel, "import os\necho(2)\nos._exit(1)"), cellar.StatusCrashed)
		wantValue(t, kernel, "echo(3)", "{'id': 3}")
	})
}
