// Package observe records each cell and command as an audit record, as
// Prometheus metrics and as an OpenTelemetry span. None of them holds code,
// output, variables or keys.
//
//	manager := cellar.NewManager(backend, cellar.Config{
//		Observe: observe.All(observe.Spans(otel.GetTracerProvider()), observe.Audit(slog.Default())),
//	})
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
// [Spans] before [Audit] to have trace ids in the log.
func All(observers ...Observer) Observer {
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
	if call.Shell {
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
