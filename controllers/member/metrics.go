package member

import (
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
)

type meters struct {
	failures, sessions, latency atomic.Int64
}

// collector reads the monitors when scraped, so a member's series go when it does.
type collector struct {
	fleet                              *Fleet
	ready, latency, failures, sessions *prometheus.Desc
}

func newCollector(f *Fleet) *collector {
	describe := func(name, help string) *prometheus.Desc {
		return prometheus.NewDesc("flotilla_member_"+name, help, []string{"member"}, nil)
	}
	return &collector{
		fleet:    f,
		ready:    describe("ready", "1 if the member is Ready, else 0."),
		latency:  describe("probe_seconds", "How long the member's last answered health check took."),
		failures: describe("probe_failures_total", "Checks of the member that failed."),
		sessions: describe("sessions_total", "Times that the hub began, or began again, to work with the member."),
	}
}

func (c *collector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{c.ready, c.latency, c.failures, c.sessions} {
		out <- desc
	}
}

func (c *collector) Collect(out chan<- prometheus.Metric) {
	for _, m := range c.fleet.all() {
		ready := 0.0
		if isTrue(m.cluster.Load().Status, corev1alpha1.ClusterReady) {
			ready = 1
		}
		out <- prometheus.MustNewConstMetric(c.ready, prometheus.GaugeValue, ready, m.name)
		out <- prometheus.MustNewConstMetric(c.latency, prometheus.GaugeValue, time.Duration(m.meters.latency.Load()).Seconds(), m.name)
		out <- prometheus.MustNewConstMetric(c.failures, prometheus.CounterValue, float64(m.meters.failures.Load()), m.name)
		out <- prometheus.MustNewConstMetric(c.sessions, prometheus.CounterValue, float64(m.meters.sessions.Load()), m.name)
	}
}
