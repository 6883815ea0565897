package gateway

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"
)

// maxSends keeps a request that crashes its server from crashing them all.
const maxSends = 3

// RoundTrip sends r to one endpoint after another until one answers, or until
// another try could make it happen twice.
func (p *pool) RoundTrip(r *http.Request) (*http.Response, error) {
	g := p.gateway
	body, _ := r.Body.(*upload)
	start := time.Now()
	now, sends, err := start, 0, errNoEndpoints
	var tried []*endpoint
	for e := p.pick(nil, now); e != nil; e = p.pick(tried, now) {
		if len(tried) > 0 {
			g.metrics.retries.WithLabelValues(p.name).Inc()
			r = r.Clone(r.Context()) // the last transport may still be reading it
		}
		r.URL.Host = e.address

		var response *http.Response
		e.waiting.Add(1)
		response, err = e.transport.RoundTrip(r)
		e.waiting.Add(-1)
		now = time.Now()
		if err == nil {
			p.received(e, response, now)
			g.metrics.latency.WithLabelValues(p.name).Observe(now.Sub(start).Seconds())
			if body != nil {
				body.closeIfIncomplete()
			}
			return response, nil
		}

		// What the client did is not held against the endpoint.
		if body != nil && body.broken.Load() {
			return nil, fmt.Errorf("%w: %w", errBadUpload, err)
		}
		if r.Context().Err() != nil {
			return nil, err
		}
		p.failed(e, now, err.Error())
		tried = append(tried, e)

		unsent := errors.As(err, new(dialError)) && (body == nil || !body.begun.Load())
		if !unsent {
			sends++
		}
		mayRepeat := unsent || safeToRepeat(r) && sends < maxSends
		if !mayRepeat || now.Sub(start) > g.limits.Connect {
			break
		}
	}
	return nil, err
}

func (p *pool) received(e *endpoint, response *http.Response, now time.Time) {
	switch response.StatusCode {
	case http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		p.failed(e, now, response.Status)
	case http.StatusSwitchingProtocols:
		if stream, ok := response.Body.(io.ReadWriteCloser); ok {
			response.Body = closeWhenIdle(stream, p.gateway.limits.StreamIdle)
		}
		fallthrough
	default:
		e.succeeded()
	}
	p.gateway.metrics.answered(p.name, response.StatusCode)
}

// safeToRepeat holds for the methods that change nothing. A body is streamed,
// not kept, so a request with one cannot be sent again.
func safeToRepeat(r *http.Request) bool {
	switch r.Method {
	case http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace:
		return r.Body == nil
	}
	return false
}
