package server

import (
	"cmp"
	"context"
	"errors"
	"math"
	"net/http"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/cellar/cellar/server/internal/tenancy"
)

const countTimeout = 5 * time.Second

type metrics struct {
	requests *prometheus.CounterVec
	duration *prometheus.HistogramVec
	handler  http.Handler
}

func newMetrics(registry *prometheus.Registry, tenants []*tenancy.Tenant) (*metrics, error) {
	m := &metrics{
		requests: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "cellar_http_requests_total", Help: "Requests that have been answered.",
		}, []string{"route", "code"}),
		duration: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "cellar_http_request_duration_seconds", Help: "How long requests took.",
			Buckets: prometheus.ExponentialBuckets(0.00025, 4, 11),
		}, []string{"route"}),
		handler: promhttp.HandlerFor(registry, promhttp.HandlerOpts{}),
	}
	sandboxes := prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "cellar_sandboxes", Help: "Running sandboxes of all tenants.",
	}, func() float64 { return countSandboxes(tenants, false) })
	paused := prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "cellar_paused_sandboxes", Help: "Paused sandboxes of all tenants.",
	}, func() float64 { return countSandboxes(tenants, true) })
	return m, errors.Join(registry.Register(m.requests), registry.Register(m.duration), registry.Register(sandboxes), registry.Register(paused))
}

func countSandboxes(tenants []*tenancy.Tenant, paused bool) float64 {
	ctx, cancel := context.WithTimeout(context.Background(), countTimeout)
	defer cancel()
	total := 0
	for _, tenant := range tenants {
		infos, err := tenant.Manager.List(ctx)
		if err != nil {
			return math.NaN()
		}
		for _, info := range infos {
			if info.Paused == paused {
				total++
			}
		}
	}
	return float64(total)
}

func (m *metrics) count(route string, status int, took time.Duration) {
	route = cmp.Or(route, "none")
	m.requests.WithLabelValues(route, strconv.Itoa(cmp.Or(status, http.StatusOK))).Inc()
	m.duration.WithLabelValues(route).Observe(took.Seconds())
}
