package server

import (
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/cellar/cellar/backend/auto"
	"github.com/cellar/cellar/internal/testing/testenv"
	"github.com/cellar/cellar/observe"
)

func withPython(t testing.TB, name string) func(*setup) {
	backend, err := auto.New(t.Context(), auto.Config{Backend: name, Python: testenv.Python(t), Preload: []string{}})
	must(t, err)
	return func(s *setup) { s.backend = backend }
}

func TestPythonKeepsItsVariablesAfterAHangUp(t *testing.T) {
	r := newRig(t, withPython(t, "local"))
	sandbox := r.sandbox("")
	events := r.stream(sandbox+"/run", `{"code":"import time\nx = 42\nprint('begun')\ntime.sleep(600)"}`)
	events.next("stdout", "begun")
	must(t, events.body.Close())
	r.do("POST "+sandbox+"/run", `{"code":"x"}`).is(200, `"text":"42"`, `"state":"kept"`)
}

// BenchmarkWarmCell compares the library with HTTP, which has keep-alive, an audit file, metrics and history.
func BenchmarkWarmCell(b *testing.B) {
	log, err := os.Create(filepath.Join(b.TempDir(), "audit"))
	must(b, err)
	defer func() { _ = log.Close() }()
	metrics, err := observe.Metrics(prometheus.NewRegistry())
	must(b, err)
	r := newRig(b, withPython(b, "native"), withHistory, func(s *setup) {
		s.manager.Observe = observe.All(observe.Audit(slog.New(slog.NewTextHandler(log, nil))), metrics, s.manager.Observe)
	})
	path := r.sandbox(`{"key":"k"}`) + "/run"
	sandbox, err := r.manager().Sandbox(b.Context(), "k")
	must(b, err)
	post := func(accept string) {
		response := r.open("POST "+path, strings.NewReader(`{"code":"1 + 1"}`), "Accept", accept)
		body, err := io.ReadAll(response.Body)
		if _ = response.Body.Close(); err != nil || !strings.Contains(string(body), `"text":"2"`) {
			b.Fatalf("got %s, %v", body, err)
		}
	}
	ways := map[string]func(){
		"library": func() {
			_, err := sandbox.Run(b.Context(), "1 + 1")
			must(b, err)
		},
		"http":   func() { post("application/json") },
		"stream": func() { post("text/event-stream") },
	}
	times := map[string][]time.Duration{}
	for b.Loop() {
		for name, run := range ways {
			started := time.Now()
			run()
			times[name] = append(times[name], time.Since(started))
		}
	}
	for name, taken := range times {
		slices.Sort(taken)
		b.ReportMetric(float64(taken[len(taken)/2].Microseconds()), name+"-median-µs")
	}
}
