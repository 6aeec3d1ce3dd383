package observe_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/cellartest"
	"github.com/cellar/cellar/observe"
)

// exercise runs a good cell, a crash, and a command that cannot start, and returns the sandbox's id.
func exercise(ctx context.Context, t *testing.T, observer observe.Observer) string {
	fake := &cellartest.Fake{}
	fake.On("abc", cellar.Result{Stdout: "private output"})
	fake.On("crash", cellar.Result{Status: cellar.StatusCrashed, State: cellar.StateRestored})
	fake.Handle("ls", func(context.Context, cellartest.Call) (cellar.Result, error) {
		return cellar.Result{}, errors.New("no shell")
	})
	manager := cellar.NewManager(fake, cellar.Config{Observe: observer})
	defer func() { _ = manager.Close() }()
	sandbox, err := manager.Tenant("ann", 0).Sandbox(ctx, "private key")
	if err != nil {
		t.Fatal(err)
	}
	_, _ = sandbox.Run(ctx, "abc")
	_, _ = sandbox.Run(ctx, "crash # private code")
	_, _ = sandbox.Shell(ctx, "ls")
	return sandbox.ID()
}

func TestAuditRecordsEachExecutionOnce(t *testing.T) {
	var log bytes.Buffer
	id := exercise(t.Context(), t, observe.Audit(slog.New(slog.NewJSONHandler(&log, nil))))
	if strings.Contains(log.String(), "private") {
		t.Errorf("the log holds code, output or a key: %s", &log)
	}
	lines := strings.Split(strings.TrimSpace(log.String()), "\n")
	wants := []map[string]any{
		{"msg": "execution", "tenant": "ann", "sandbox": id, "kind": "cell", "status": "ok",
			"code_sha256": "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"},
		{"status": "crashed", "state": "restored"},
		{"kind": "shell", "status": "not_run", "error": "no shell"},
	}
	if len(lines) != len(wants) {
		t.Fatalf("got the log %s", &log)
	}
	for i, want := range wants {
		var record map[string]any
		if err := json.Unmarshal([]byte(lines[i]), &record); err != nil || record["duration_ms"] == nil {
			t.Fatalf("record %s: %v", lines[i], err)
		}
		for name, value := range want {
			if record[name] != value {
				t.Errorf("%s is %v in %s, want %v", name, record[name], lines[i], value)
			}
		}
	}
}

func TestMetrics(t *testing.T) {
	registry := prometheus.NewRegistry()
	observer, err := observe.Metrics(registry)
	if err != nil {
		t.Fatal(err)
	}
	exercise(t.Context(), t, observer)
	page := httptest.NewRecorder()
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(page, httptest.NewRequest("GET", "/metrics", nil))
	for _, want := range []string{
		`cellar_executions_total{kind="cell",status="ok"} 1`,
		`cellar_executions_total{kind="shell",status="not_run"} 1`,
		`cellar_execution_duration_seconds_count{kind="cell"} 2`,
		`cellar_state_changes_total{state="restored"} 1`,
		"cellar_executions_running 0",
	} {
		if !strings.Contains(page.Body.String(), want) {
			t.Errorf("the metrics lack %s:\n%s", want, page.Body)
		}
	}
}

func TestSpansJoinTheCallersTraceAndTheLog(t *testing.T) {
	recorder := tracetest.NewSpanRecorder()
	provider := trace.NewTracerProvider(trace.WithSpanProcessor(recorder))
	ctx, parent := provider.Tracer("test").Start(t.Context(), "turn")
	var log bytes.Buffer
	exercise(ctx, t, observe.All(observe.Spans(provider), observe.Audit(slog.New(slog.NewTextHandler(&log, nil)))))
	spans := recorder.Ended()
	if len(spans) != 3 || strings.Count(log.String(), "trace_id="+parent.SpanContext().TraceID().String()) != 3 {
		t.Fatalf("got %d spans and the log %s", len(spans), &log)
	}
	for i, want := range []struct {
		name string
		code codes.Code
	}{{"cellar.cell", codes.Unset}, {"cellar.cell", codes.Error}, {"cellar.shell", codes.Error}} {
		if span := spans[i]; span.Name() != want.name || span.Status().Code != want.code || !span.Parent().Equal(parent.SpanContext()) {
			t.Errorf("span %d is %s with %v, under %v", i, span.Name(), span.Status(), span.Parent())
		}
	}
}

func TestABackgroundCommandIsAKindOfItsOwn(t *testing.T) {
	var log bytes.Buffer
	observer := observe.All(nil, observe.Audit(slog.New(slog.NewTextHandler(&log, nil))))
	_, finish := observer(t.Context(), cellar.Call{Shell: true, Background: true})
	finish(&cellar.Result{Status: cellar.StatusOK}, nil)
	if !strings.Contains(log.String(), "kind=background") {
		t.Fatalf("got %s", &log)
	}
}
