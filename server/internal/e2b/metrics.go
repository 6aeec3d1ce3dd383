package e2b

import (
	"math"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/api"
)

const maxSamples = 128

// sample is taken when metrics are asked for, so that a sandbox that nobody watches costs nothing.
type sample struct {
	Timestamp     time.Time `json:"timestamp"`
	TimestampUnix int64     `json:"timestampUnix"`
	CPUCount      int       `json:"cpuCount"`
	CPUUsedPct    float64   `json:"cpuUsedPct"`
	MemUsed       int64     `json:"memUsed"`
	MemTotal      int64     `json:"memTotal"`
	MemCache      int64     `json:"memCache"`
	DiskUsed      int64     `json:"diskUsed"`
	DiskTotal     int64     `json:"diskTotal"`

	cpuTime time.Duration
}

func getMetrics(c *call) error {
	start, end := int64(0), int64(math.MaxInt64)
	for name, bound := range map[string]*int64{"start": &start, "end": &end} {
		if text := c.Query(name); text != "" {
			var err error
			if *bound, err = strconv.ParseInt(text, 10, 64); err != nil {
				return api.Invalid.Errorf("%s is %.40q: give seconds since 1970", name, text)
			}
		}
	}
	usage, err := c.sandbox.Usage(c.Ctx)
	if err != nil {
		return err
	}
	samples := c.session.addSample(c.sandbox.Info(), usage)
	return c.reply(http.StatusOK, slices.DeleteFunc(samples, func(s sample) bool { return s.TimestampUnix < start || s.TimestampUnix > end }))
}

// addSample keeps the latest sample of each second, and returns all that are kept.
func (s *session) addSample(info cellar.Info, usage cellar.Usage) []sample {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now().UTC()
	s.samples = slices.DeleteFunc(s.samples, func(old sample) bool { return old.TimestampUnix == now.Unix() })
	previous := sample{Timestamp: info.Created}
	if len(s.samples) > 0 {
		previous = s.samples[len(s.samples)-1]
	}
	cpus := cpuCount(info.Limits)
	share := float64(usage.CPUTime-previous.cpuTime) / float64(max(now.Sub(previous.Timestamp)*time.Duration(cpus), 1))
	s.samples = append(s.samples[max(len(s.samples)-maxSamples+1, 0):], sample{
		Timestamp: now, TimestampUnix: now.Unix(), CPUCount: cpus, CPUUsedPct: 100 * min(max(share, 0), 1), cpuTime: usage.CPUTime,
		MemUsed: usage.Memory, MemTotal: info.Limits.Memory, DiskUsed: usage.Disk, DiskTotal: info.Limits.Disk,
	})
	return slices.Clone(s.samples)
}
