package member

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

var (
	readyDesc    = describe("ready", "1 if the member is Ready, else 0.")
	pausedDesc   = describe("paused", "1 if the member is paused, else 0.")
	latencyDesc  = describe("probe_seconds", "How long the member's last answered health check took.")
	failuresDesc = describe("probe_failures_total", "Checks of the member that failed.")
	sessionsDesc = describe("sessions_total", "Times that the hub began, or began again, to work with the member.")
)

func describe(name, help string) *prometheus.Desc {
	return prometheus.NewDesc("flotilla_member_"+name, help, []string{"member"}, nil)
}

// collectMetrics reads the monitors at each scrape, so a member's series go when it does.
func (f *Fleet) collectMetrics(out chan<- prometheus.Metric) {
	for _, m := range f.all() {
		ready, paused := 0.0, 0.0
		if m.cluster().IsReady() {
			ready = 1
		}
		if m.cluster().IsPaused() {
			paused = 1
		}
		out <- prometheus.MustNewConstMetric(pausedDesc, prometheus.GaugeValue, paused, m.name)
		out <- prometheus.MustNewConstMetric(readyDesc, prometheus.GaugeValue, ready, m.name)
		out <- prometheus.MustNewConstMetric(latencyDesc, prometheus.GaugeValue, time.Duration(m.latency.Load()).Seconds(), m.name)
		out <- prometheus.MustNewConstMetric(failuresDesc, prometheus.CounterValue, float64(m.failures.Load()), m.name)
		out <- prometheus.MustNewConstMetric(sessionsDesc, prometheus.CounterValue, float64(m.sessions.Load()), m.name)
	}
}
