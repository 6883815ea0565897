package member

import (
	"context"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAGateStaysShutUntilRefusedWritersAreTold(t *testing.T) {
	paused, drained := false, 0
	g := &gate{paused: func() bool { return paused }, drained: func() { drained++ }}
	require.NoError(t, g.enter())

	paused = true
	assert.ErrorIs(t, g.enter(), ErrPaused)
	assert.False(t, g.idle())
	g.leave()
	assert.True(t, g.idle())
	assert.Equal(t, 1, drained)
	assert.False(t, g.reopen())

	paused = false
	assert.ErrorIs(t, g.enter(), ErrPaused)
	assert.True(t, g.reopen())
	assert.NoError(t, g.enter())
	assert.False(t, g.reopen())
}

func TestOnlyReadsAndTokenRenewalsPassAShutGate(t *testing.T) {
	var arrived atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { arrived.Add(1) }))
	defer server.Close()
	client := &http.Client{Transport: &gatedTransport{next: server.Client().Transport, gate: &gate{paused: func() bool { return true }}}}
	send := func(method, path string) error {
		request, err := http.NewRequestWithContext(t.Context(), method, server.URL+path, nil)
		require.NoError(t, err)
		response, err := client.Do(request)
		if err != nil {
			return err
		}
		return response.Body.Close()
	}
	for _, method := range []string{http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete} {
		assert.ErrorIs(t, send(method, "/api/v1/namespaces/shop"), ErrPaused, method)
	}
	assert.NoError(t, send(http.MethodGet, "/api/v1/namespaces/shop"))
	assert.NoError(t, send(http.MethodPost, tokenPath))
	assert.EqualValues(t, 2, arrived.Load())
}

func TestADryRunIsNoWriteButStopsAtAShutGate(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer server.Close()
	paused, runs := false, 0
	transport := &gatedTransport{next: server.Client().Transport, gate: &gate{paused: func() bool { return paused }}, beforeWrite: func(context.Context) error {
		runs++
		return nil
	}}
	send := func(query string) error {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodPut, server.URL+"/api/v1/namespaces/shop"+query, nil)
		require.NoError(t, err)
		response, err := transport.RoundTrip(request)
		if err != nil {
			return err
		}
		return response.Body.Close()
	}
	require.NoError(t, send("?dryRun=All"))
	assert.Zero(t, runs)
	require.NoError(t, send(""))
	assert.Equal(t, 1, runs)
	paused = true
	assert.ErrorIs(t, send("?dryRun=All"), ErrPaused)
}
