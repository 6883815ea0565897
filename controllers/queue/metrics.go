package queue

import (
	"context"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
)

// Metrics are the depth and the errors of one hub's queues. It is a prometheus.Collector.
type Metrics struct {
	depth  *prometheus.GaugeVec
	errors *prometheus.CounterVec
	// queues maps each living queue to its name.
	queues sync.Map
}

type sized interface{ Len() int }

type metricsKey struct{}

// NewMetrics returns metrics that count no queue yet.
func NewMetrics() *Metrics {
	return &Metrics{
		depth:  prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: "flotilla_queue_depth", Help: "Objects that wait for a stage."}, []string{"stage"}),
		errors: prometheus.NewCounterVec(prometheus.CounterOpts{Name: "flotilla_queue_errors_total", Help: "Attempts of a stage that failed, conflicts aside."}, []string{"stage"}),
	}
}

// WithMetrics returns a context whose queues report to metrics.
func WithMetrics(ctx context.Context, metrics *Metrics) context.Context {
	return context.WithValue(ctx, metricsKey{}, metrics)
}

func metricsFrom(ctx context.Context) *Metrics {
	if metrics, ok := ctx.Value(metricsKey{}).(*Metrics); ok {
		return metrics
	}
	return NewMetrics()
}

func (m *Metrics) track(ctx context.Context, queue sized, name string) {
	m.errors.WithLabelValues(name)
	m.queues.Store(queue, name)
	context.AfterFunc(ctx, func() {
		m.queues.Delete(queue)
		m.depth.WithLabelValues(name).Set(0)
	})
}

// Describe implements prometheus.Collector.
func (m *Metrics) Describe(to chan<- *prometheus.Desc) {
	m.depth.Describe(to)
	m.errors.Describe(to)
}

// Collect implements prometheus.Collector.
func (m *Metrics) Collect(to chan<- prometheus.Metric) {
	depths := map[string]int{}
	for queue, name := range m.queues.Range {
		depths[name.(string)] += queue.(sized).Len()
	}
	for name, depth := range depths {
		m.depth.WithLabelValues(name).Set(float64(depth))
	}
	m.depth.Collect(to)
	m.errors.Collect(to)
}
