package gateway

import (
	"errors"
	"strconv"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
)

// metrics are labelled by backend, never by anything that a client chooses.
type metrics struct {
	requests, connections, retries, ejections *prometheus.CounterVec
	latency                                   *prometheus.HistogramVec
	refused                                   prometheus.Counter
}

func newMetrics(registry prometheus.Registerer, open *atomic.Int64) (*metrics, error) {
	const prefix = "flotilla_gateway_"
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return prometheus.NewCounterVec(prometheus.CounterOpts{Name: prefix + name, Help: help}, labels)
	}
	m := &metrics{
		requests:    counter("requests_total", "HTTP requests, by backend and status code.", "backend", "code"),
		connections: counter("tcp_connections_total", "Connections to TCP ports, by backend and result.", "backend", "result"),
		retries:     counter("retries_total", "Tries at another endpoint after a failure.", "backend"),
		ejections:   counter("ejections_total", "Times that a failing endpoint was set aside.", "backend"),
		latency: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: prefix + "response_seconds", Help: "Time until an endpoint's response headers, retries included.",
			Buckets: prometheus.ExponentialBuckets(0.001, 4, 8),
		}, []string{"backend"}),
		refused: prometheus.NewCounter(prometheus.CounterOpts{Name: prefix + "refused_connections_total", Help: "Clients turned away at the connection limit."}),
	}
	if registry == nil {
		return m, nil
	}
	gauge := prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: prefix + "open_connections", Help: "Client connections now open."},
		func() float64 { return float64(open.Load()) })
	var errs []error
	for _, c := range []prometheus.Collector{m.requests, m.connections, m.retries, m.ejections, m.latency, m.refused, gauge} {
		errs = append(errs, registry.Register(c))
	}
	return m, errors.Join(errs...)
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
