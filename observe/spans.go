package observe

import (
	"context"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/cellar/cellar"
)

// Spans wraps each call in a span named for its kind, such as cellar.cell.
// Host functions run inside it. Any status but ok marks it as failed.
func Spans(provider trace.TracerProvider) Observer {
	tracer := provider.Tracer("github.com/cellar/cellar/observe")
	return func(ctx context.Context, call cellar.Call) (context.Context, func(*cellar.Result, error)) {
		ctx, span := tracer.Start(ctx, "cellar."+kindOf(call))
		return ctx, func(result *cellar.Result, _ error) {
			defer span.End()
			if !span.IsRecording() {
				return
			}
			status := statusOf(result)
			span.SetAttributes(
				attribute.String("cellar.tenant", call.Sandbox.Tenant),
				attribute.String("cellar.sandbox", call.Sandbox.ID),
				attribute.String("cellar.backend", call.Sandbox.Backend),
				attribute.String("cellar.code_sha256", codeHash(call)),
				attribute.String("cellar.status", status),
			)
			if result != nil && !call.Shell {
				span.SetAttributes(attribute.String("cellar.kernel", call.Kernel), attribute.String("cellar.state", string(result.State)))
			}
			if status != string(cellar.StatusOK) {
				span.SetStatus(codes.Error, status)
			}
		}
	}
}
