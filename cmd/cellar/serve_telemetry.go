//go:build !slim

package main

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	"go.opentelemetry.io/otel/sdk/trace"

	"github.com/cellar/cellar/observe"
)

const spanFlushTimeout = 5 * time.Second

// logFlags belongs to the commands that serve.
type logFlags struct {
	format, level string
}

func (f *logFlags) add(flags *pflag.FlagSet) {
	flags.StringVar(&f.format, "log-format", "text", "`FORMAT` of the log on stderr: text or json")
	flags.StringVar(&f.level, "log-level", "", "lowest `LEVEL` to log: debug, info, which has the audit and usage records, warn or error (default info)")
}

// telemetry is a serving command's log, and its spans if OpenTelemetry's variables name a collector.
type telemetry struct {
	logger   *slog.Logger
	observer observe.Observer
	close    func()
}

func (f *logFlags) open(cmd *cobra.Command) (*telemetry, error) {
	var level slog.Level
	if err := level.UnmarshalText([]byte(cmp.Or(f.level, "info"))); err != nil {
		return nil, fmt.Errorf("--log-level cannot be %q: give debug, info, warn or error", f.level)
	}
	t := &telemetry{close: func() {}}
	switch options := (&slog.HandlerOptions{Level: level, ReplaceAttr: errorWithFlags}); f.format {
	case "text":
		t.logger = slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), options))
	case "json":
		t.logger = slog.New(slog.NewJSONHandler(cmd.ErrOrStderr(), options))
	default:
		return nil, fmt.Errorf("--log-format cannot be %q: give text or json", f.format)
	}
	t.observer = observe.Audit(t.logger)
	if os.Getenv("OTEL_EXPORTER_OTLP_ENDPOINT")+os.Getenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") == "" || os.Getenv("OTEL_SDK_DISABLED") == "true" {
		return t, nil
	}
	return t, t.exportSpans(cmd.Context())
}

func errorWithFlags(_ []string, attr slog.Attr) slog.Attr {
	if attr.Key == "error" {
		return slog.String(attr.Key, withFlags(attr.Value.String()))
	}
	return attr
}

func (t *telemetry) exportSpans(ctx context.Context) error {
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { t.logger.Warn("cannot export spans", "error", err) }))
	exporter, err := otlptracehttp.New(ctx)
	if err != nil {
		return fmt.Errorf("cannot export spans: %w; check the OTEL_EXPORTER_OTLP variables", err)
	}
	service, err := resource.New(ctx, resource.WithAttributes(attribute.String("service.name", "cellar")), resource.WithFromEnv())
	if err != nil {
		return fmt.Errorf("cannot export spans: %w; check OTEL_RESOURCE_ATTRIBUTES", err)
	}
	provider := trace.NewTracerProvider(trace.WithBatcher(exporter), trace.WithResource(service))
	t.observer = observe.All(observe.Spans(provider), t.observer)
	t.close = func() {
		ctx, cancel := context.WithTimeout(context.Background(), spanFlushTimeout)
		defer cancel()
		if err := provider.Shutdown(ctx); err != nil {
			otel.Handle(err)
		}
	}
	return nil
}
