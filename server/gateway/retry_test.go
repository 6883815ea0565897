package gateway

import (
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRequestsAreSpreadEvenly(t *testing.T) {
	a := named(t, "a")
	f := start(t).serveAll(a, named(t, "b"), a, named(t, "c"))
	answers := map[string]int{}
	for range 30 {
		answers[f.get("/")]++
	}
	assert.Equal(t, map[string]int{"200 a": 10, "200 b": 10, "200 c": 10}, answers)
}

func TestAnyRequestMovesOnFromAFailedDial(t *testing.T) {
	endpoints := []Endpoint{named(t, "live")}
	var dials atomic.Int64
	for i := range 20 {
		endpoints = append(endpoints, unreachable("dead", fmt.Sprintf("pod-%d:80", i), func() { dials.Add(1) }))
	}
	f := start(t).serveAll(endpoints...)
	for range 10 {
		assert.Equal(t, "200 live and its body", f.send(http.MethodPost, "/", " and its body"))
	}
	assert.EqualValues(t, 10, dials.Load(), "the second try leaves the failed network")
	assert.Equal(t, 10.0, testutil.ToFloat64(f.metrics.retries))
}

func TestOnlySafeRequestsAreSentAgain(t *testing.T) {
	tests := []struct {
		method, body string
		want         int64
	}{
		{http.MethodGet, "", maxSends}, {http.MethodHead, "", maxSends}, {http.MethodGet, "body", 1},
		{http.MethodPost, "", 1}, {http.MethodPost, "body", 1}, {http.MethodPatch, "body", 1}, {http.MethodDelete, "", 1},
	}
	var received atomic.Int64
	var endpoints []Endpoint
	for range 5 {
		endpoints = append(endpoints, server(t, func(_ http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			received.Add(1)
			panic(http.ErrAbortHandler)
		}))
	}
	f := start(t).serveAll(endpoints...)
	for _, tt := range tests {
		assert.Regexp(t, "^502 ", f.send(tt.method, "/", tt.body))
		assert.Equal(t, tt.want, received.Swap(0), "%s %q", tt.method, tt.body)
	}
}

func TestAnEndpointThatKeepsFailingIsSetAsideAndComesBack(t *testing.T) {
	f := start(t).serveAll(Endpoint{Address: "a"}, Endpoint{Address: "b"}, Endpoint{Address: "c"})
	p, now := f.pools["web"], time.Now()
	sick := (*p.endpoints.Load())[0]
	shares := func() map[string]int {
		got := map[string]int{}
		for range 12 {
			got[p.pick(nil, now).address]++
		}
		return got
	}

	for range failuresToEject - 1 {
		p.failed(sick, now, "test")
	}
	assert.Equal(t, 4, shares()["a"])
	p.failed(sick, now, "test")
	assert.Equal(t, map[string]int{"b": 6, "c": 6}, shares())
	f.serveAll(Endpoint{Address: "a"}, Endpoint{Address: "b"}, Endpoint{Address: "c"})
	assert.Zero(t, shares()["a"], "a new table keeps the record")

	now = now.Add(firstEjection)
	assert.Equal(t, 1, shares()["a"], "one trial")
	p.failed(sick, now, "test")
	now = now.Add(firstEjection)
	assert.Zero(t, shares()["a"], "the pause has doubled")
	sick.succeeded()
	assert.Equal(t, 4, shares()["a"])
	assert.Equal(t, 1.0, testutil.ToFloat64(f.metrics.ejections))
}

func TestTheLastEndpointIsUsedEvenWhenSetAside(t *testing.T) {
	var code atomic.Int64
	code.Store(http.StatusServiceUnavailable)
	f := start(t).serveAll(server(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(int(code.Load())) }))
	for range failuresToEject {
		assert.Equal(t, "503 ", f.get("/"))
	}
	require.Equal(t, 1.0, testutil.ToFloat64(f.metrics.ejections))
	code.Store(http.StatusOK)
	assert.Equal(t, "200 ", f.get("/"))
}

func TestRequestsDoNotPileUpAtAHungEndpoint(t *testing.T) {
	p := start(t).serveAll(Endpoint{Address: "hung"}, Endpoint{Address: "well"}).pools["web"]
	hung, well := (*p.endpoints.Load())[0], (*p.endpoints.Load())[1]
	assert.Same(t, hung, lessBusy(hung, well))
	hung.waiting.Store(10)
	assert.Same(t, well, lessBusy(hung, well))
}

func TestABrokenUploadIsNotHeldAgainstTheEndpoint(t *testing.T) {
	f := start(t).serveAll(named(t, "a"))
	answer := rest(t, open(t, f.address, "POST / HTTP/1.1\r\nHost: h\r\nTransfer-Encoding: chunked\r\n\r\nnonsense\r\n"))
	assert.Contains(t, answer, " 400 ")
	assert.Zero(t, (*f.pools["web"].endpoints.Load())[0].failures.Load())
}
