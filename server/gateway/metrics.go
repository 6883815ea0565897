package gateway

import (
	"strconv"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// metrics are labelled by backend, never by anything that a client chooses.
type metrics struct {
	requests, connections, retries, ejections *prometheus.CounterVec
	latency                                   *prometheus.HistogramVec
	refused                                   prometheus.Counter
}

func newMetrics(registry prometheus.Registerer, open *atomic.Int64) *metrics {
	const prefix = "flotilla_gateway_"
	factory := promauto.With(registry)
	factory.NewGaugeFunc(prometheus.GaugeOpts{Name: prefix + "open_connections", Help: "Client connections now open."},
		func() float64 { return float64(open.Load()) })
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return factory.NewCounterVec(prometheus.CounterOpts{Name: prefix + name, Help: help}, labels)
	}
	return &metrics{
		requests:    counter("requests_total", "HTTP requests, by backend and status code.", "backend", "code"),
		connections: counter("tcp_connections_total", "Connections to TCP ports, by backend and result.", "backend", "result"),
		retries:     counter("retries_total", "Tries at another endpoint after a failure.", "backend"),
		ejections:   counter("ejections_total", "Times that a failing endpoint was set aside.", "backend"),
		latency: factory.NewHistogramVec(prometheus.HistogramOpts{
			Name: prefix + "response_seconds", Help: "Time until an endpoint's response headers, retries included.",
			Buckets: prometheus.ExponentialBuckets(0.001, 4, 8),
		}, []string{"backend"}),
		refused: factory.NewCounter(prometheus.CounterOpts{Name: prefix + "refused_connections_total", Help: "Clients turned away at the connection limit."}),
	}
}

func (m *metrics) answered(backend string, code int) {
	m.requests.WithLabelValues(backend, strconv.Itoa(code)).Inc()
}

// forget drops the series of a backend that no rule names any more.
func (m *metrics) forget(backend string) {
	for _, vec := range []*prometheus.MetricVec{m.requests.MetricVec, m.connections.MetricVec, m.retries.MetricVec, m.ejections.MetricVec, m.latency.MetricVec} {
		vec.DeletePartialMatch(prometheus.Labels{"backend": backend})
	}
}
