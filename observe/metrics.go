package observe

import (
	"context"
	"errors"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/cellar/cellar"
)

// Metrics registers and keeps cellar_executions_total, cellar_executions_running,
// cellar_execution_duration_seconds and cellar_state_changes_total. They have
// no tenant label, as every tenant of a server can read them.
func Metrics(registerer prometheus.Registerer) (Observer, error) {
	total := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "cellar_executions_total", Help: "Cells and commands that have ended.",
	}, []string{"kind", "status"})
	running := prometheus.NewGauge(prometheus.GaugeOpts{
		Name: "cellar_executions_running", Help: "Cells and commands that are running.",
	})
	duration := prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name: "cellar_execution_duration_seconds", Help: "How long cells and commands ran.",
		Buckets: prometheus.ExponentialBuckets(0.00025, 4, 11),
	}, []string{"kind"})
	changes := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "cellar_state_changes_total", Help: "Results that reported variables as restored or lost.",
	}, []string{"state"})
	err := errors.Join(registerer.Register(total), registerer.Register(running), registerer.Register(duration), registerer.Register(changes))
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context, call cellar.Call) (context.Context, func(*cellar.Result, error)) {
		started := time.Now()
		running.Inc()
		return ctx, func(result *cellar.Result, _ error) {
			running.Dec()
			total.WithLabelValues(kindOf(call), statusOf(result)).Inc()
			duration.WithLabelValues(kindOf(call)).Observe(time.Since(started).Seconds())
			if result != nil && (result.State == cellar.StateRestored || result.State == cellar.StateLost) {
				changes.WithLabelValues(string(result.State)).Inc()
			}
		}
	}, nil
}

// Events registers and keeps cellar_sandbox_events_total, and returns the function for [cellar.Config.OnEvent].
func Events(registerer prometheus.Registerer) (func(cellar.Event), error) {
	total := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "cellar_sandbox_events_total", Help: "Steps in the lives of sandboxes, such as made, expired and lost.",
	}, []string{"event"})
	return func(event cellar.Event) { total.WithLabelValues(string(event.Kind)).Inc() }, registerer.Register(total)
}
