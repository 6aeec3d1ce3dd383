package observe

import (
	"context"
	"log/slog"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/cellar/cellar"
)

// Audit logs one record, "execution", at level Info as each cell or command
// ends. It has tenant, sandbox, kind, code_sha256, status and duration_ms, and
// where they apply kernel, state, refused_hosts, error and trace_id.
func Audit(logger *slog.Logger) Observer {
	return func(ctx context.Context, call cellar.Call) (context.Context, func(*cellar.Result, error)) {
		started := time.Now()
		return ctx, func(result *cellar.Result, err error) {
			if !logger.Enabled(ctx, slog.LevelInfo) {
				return
			}
			now := time.Now()
			record := slog.NewRecord(now, slog.LevelInfo, "execution", 0)
			record.AddAttrs(
				slog.String("tenant", call.Sandbox.Tenant),
				slog.String("sandbox", call.Sandbox.ID),
				slog.String("kind", kindOf(call)),
				slog.String("code_sha256", codeHash(call)),
				slog.String("status", statusOf(result)),
				slog.Float64("duration_ms", float64(now.Sub(started).Microseconds())/1000),
			)
			if call.Kernel != "" && call.Kernel != cellar.DefaultKernel {
				record.AddAttrs(slog.String("kernel", call.Kernel))
			}
			if result != nil && result.State != "" && result.State != cellar.StateKept {
				record.AddAttrs(slog.String("state", string(result.State)))
			}
			if result != nil && len(result.RefusedHosts) > 0 {
				record.AddAttrs(slog.Any("refused_hosts", result.RefusedHosts))
			}
			if err != nil {
				record.AddAttrs(slog.String("error", err.Error()))
			}
			if span := trace.SpanContextFromContext(ctx); span.HasTraceID() {
				record.AddAttrs(slog.String("trace_id", span.TraceID().String()))
			}
			_ = logger.Handler().Handle(ctx, record)
		}
	}
}
