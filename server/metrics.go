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

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/server/internal/tenancy"
)

const countTimeout = 5 * time.Second

type metrics struct {
	requests *prometheus.CounterVec
	duration *prometheus.HistogramVec
	handler  http.Handler
}

func newMetrics(registry *prometheus.Registry, manager *cellar.Manager, tenants *tenancy.Directory) (*metrics, error) {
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
	}, func() float64 { return countSandboxes(tenants.All(), false) })
	paused := prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "cellar_paused_sandboxes", Help: "Paused sandboxes of all tenants.",
	}, func() float64 { return countSandboxes(tenants.All(), true) })
	return m, errors.Join(registry.Register(m.requests), registry.Register(m.duration), registry.Register(sandboxes), registry.Register(paused),
		registry.Register(loadMetrics{manager}))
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

// loadMetrics says how full the server is.
type loadMetrics struct{ manager *cellar.Manager }

var (
	budgetMetric = prometheus.NewDesc("cellar_budget_bytes", "What there is for the sandboxes of all tenants, or 0 without a budget.", []string{"resource"}, nil)
	usedMetric   = prometheus.NewDesc("cellar_budget_used_bytes", "What they hold of that.", []string{"resource"}, nil)
	fullMetric   = prometheus.NewDesc("cellar_server_full_total", "What was done because the server was full.", []string{"resource", "action"}, nil)
)

func (l loadMetrics) Describe(out chan<- *prometheus.Desc) { prometheus.DescribeByCollect(l, out) }

func (l loadMetrics) Collect(out chan<- prometheus.Metric) {
	load := l.manager.Load()
	for resource, allotment := range map[string]cellar.Allotment{"memory": load.Memory, "disk": load.Disk} {
		out <- prometheus.MustNewConstMetric(budgetMetric, prometheus.GaugeValue, float64(allotment.Of), resource)
		out <- prometheus.MustNewConstMetric(usedMetric, prometheus.GaugeValue, float64(allotment.Used), resource)
	}
	for shortage, count := range load.Shortages {
		out <- prometheus.MustNewConstMetric(fullMetric, prometheus.CounterValue, float64(count), shortage.Resource, shortage.Action)
	}
}
