package work

import (
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// Metrics says how far behind the pipeline is. It is a prometheus.Collector.
type Metrics struct {
	delay  prometheus.Histogram
	depth  *prometheus.Desc
	queues sync.Map
}

// NewMetrics returns the metrics of one hub's pipeline.
func NewMetrics() *Metrics {
	return &Metrics{
		delay: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name:    "flotilla_propagation_delay_seconds",
			Help:    "Time from a stored decision to its copy being written in a reachable member.",
			Buckets: prometheus.ExponentialBuckets(0.005, 2, 14),
		}),
		depth: prometheus.NewDesc("flotilla_queue_depth", "Objects that wait for a stage of the pipeline.", []string{"stage"}, nil),
	}
}

// Depth reports a stage's queue from now on.
func (m *Metrics) Depth(stage string, depth func() int) {
	m.queues.Store(stage, depth)
}

// Delivered records how long one copy took.
func (m *Metrics) Delivered(delay time.Duration) {
	m.delay.Observe(delay.Seconds())
}

// Describe implements prometheus.Collector.
func (m *Metrics) Describe(to chan<- *prometheus.Desc) {
	m.delay.Describe(to)
	to <- m.depth
}

// Collect implements prometheus.Collector.
func (m *Metrics) Collect(to chan<- prometheus.Metric) {
	m.delay.Collect(to)
	for stage, depth := range m.queues.Range {
		to <- prometheus.MustNewConstMetric(m.depth, prometheus.GaugeValue, float64(depth.(func() int)()), stage.(string))
	}
}
