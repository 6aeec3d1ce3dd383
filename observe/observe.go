// Package observe records each cell and command as an audit record, as
// Prometheus metrics and as an OpenTelemetry span. None of them holds code,
// output, variables or keys. Each names the call's kind: cell, shell, or
// background for a command from [cellar.Sandbox.Start].
package observe

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"slices"

	"github.com/cellar/cellar"
)

// Observer is the type of [cellar.Config.Observe].
type Observer = func(context.Context, cellar.Call) (context.Context, func(*cellar.Result, error))

// All joins observers. Each gets the context of the one before it, so put
// [Spans] before [Audit] to have trace ids in the log. Nil ones are left out.
func All(observers ...Observer) Observer {
	observers = slices.DeleteFunc(slices.Clone(observers), func(observer Observer) bool { return observer == nil })
	return func(ctx context.Context, call cellar.Call) (context.Context, func(*cellar.Result, error)) {
		finishers := make([]func(*cellar.Result, error), len(observers))
		for i, observer := range observers {
			ctx, finishers[i] = observer(ctx, call)
		}
		return ctx, func(result *cellar.Result, err error) {
			for _, finish := range slices.Backward(finishers) {
				finish(result, err)
			}
		}
	}
}

func kindOf(call cellar.Call) string {
	switch {
	case call.Background: // apart, as its hours would swamp the durations of commands
		return "background"
	case call.Shell:
		return "shell"
	}
	return "cell"
}

func statusOf(result *cellar.Result) string {
	if result == nil {
		return "not_run"
	}
	return string(result.Status)
}

func codeHash(call cellar.Call) string {
	sum := sha256.Sum256([]byte(call.Code))
	return hex.EncodeToString(sum[:])
}
