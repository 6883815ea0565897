package tunnel_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/flotilla-sh/flotilla/server/tunnel"
)

type harbour struct {
	*tunnel.Dock
	url     string
	changes chan struct{}
}

func newHarbour(t *testing.T) *harbour {
	h := &harbour{changes: make(chan struct{}, 100)}
	h.Dock = tunnel.NewDock(func() { h.changes <- struct{}{} })
	server := httptest.NewServer(h.Dock)
	t.Cleanup(server.Close)
	t.Cleanup(h.Close)
	h.url = server.URL
	return h
}

// moor connects a peer that serves handler, and returns what disconnects it.
func (h *harbour) moor(t *testing.T, handler http.Handler) (leave func()) {
	streams, err := tunnel.Open(t.Context(), &http.Transport{}, h.url, true)
	require.NoError(t, err)
	server := &http.Server{Handler: handler, ReadHeaderTimeout: time.Minute}
	go func() { _ = server.Serve(streams) }()
	<-h.changes
	leave = func() { _ = streams.Close() }
	t.Cleanup(leave)
	return leave
}

func (h *harbour) get(ctx context.Context, t *testing.T, path string) *http.Response {
	transport := &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return h.Dial(ctx) }}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://peer"+path, nil)
	require.NoError(t, err)
	response, err := transport.RoundTrip(request)
	require.NoError(t, err)
	t.Cleanup(func() { _ = response.Body.Close() })
	return response
}

func (h *harbour) text(t *testing.T) string {
	body, err := io.ReadAll(h.get(t.Context(), t, "/").Body)
	require.NoError(t, err)
	return string(body)
}

func says(text string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, text) }
}

func TestTheNewestTunnelIsUsedAndAnOlderOneTakesOver(t *testing.T) {
	h := newHarbour(t)
	_, err := h.Dial(t.Context())
	require.ErrorIs(t, err, tunnel.ErrNoTunnel)

	h.moor(t, says("old"))
	leave := h.moor(t, says("new"))
	assert.Equal(t, "new", h.text(t))

	epoch := h.Epoch()
	leave()
	<-h.changes
	assert.NotEqual(t, epoch, h.Epoch())
	assert.Equal(t, "old", h.text(t))
}

func TestAStreamThatNobodyReadsDelaysNoOtherAndEndsWhenCancelled(t *testing.T) {
	h, ended := newHarbour(t), make(chan struct{})
	routes := http.NewServeMux()
	routes.Handle("/", says("quick"))
	routes.HandleFunc("/flood", func(w http.ResponseWriter, r *http.Request) {
		context.AfterFunc(r.Context(), func() { close(ended) })
		for chunk := make([]byte, 32<<10); r.Context().Err() == nil; {
			_, _ = w.Write(chunk)
		}
	})
	h.moor(t, routes)

	ctx, cancel := context.WithCancel(t.Context())
	h.get(ctx, t, "/flood")
	assert.Equal(t, "quick", h.text(t))
	cancel()
	<-ended
}

func TestAClosedDockEndsItsTunnelAndTakesNoMore(t *testing.T) {
	h := newHarbour(t)
	first, err := tunnel.Open(t.Context(), &http.Transport{}, h.url, false)
	require.NoError(t, err)
	<-h.changes
	h.Close()
	_, err = first.Accept()
	require.Error(t, err)

	second, err := tunnel.Open(t.Context(), &http.Transport{}, h.url, false)
	require.NoError(t, err)
	_, err = second.Accept()
	require.Error(t, err)
}

func TestConnect(t *testing.T) {
	backend, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer backend.Close()
	go func() {
		conn, err := backend.Accept()
		if err != nil {
			return
		}
		defer conn.Close()
		_, _ = io.WriteString(conn, "greeting, ")
		request, _ := io.ReadAll(conn)
		_, _ = conn.Write(request)
	}()
	h := newHarbour(t)
	h.moor(t, tunnel.Relay(func(_ context.Context, address string) (net.Conn, error) {
		if address != backend.Addr().String() {
			return nil, errors.New("not an endpoint")
		}
		return net.Dial("tcp", address)
	}))

	_, err = h.Connect(t.Context(), "127.0.0.1:1")
	require.ErrorContains(t, err, "not an endpoint")

	conn, err := h.Connect(t.Context(), backend.Addr().String())
	require.NoError(t, err)
	defer conn.Close()
	_, err = io.WriteString(conn, "then the reply to a half-closed request")
	require.NoError(t, err)
	require.NoError(t, conn.(interface{ CloseWrite() error }).CloseWrite())
	reply, err := io.ReadAll(conn)
	require.NoError(t, err)
	assert.Equal(t, "greeting, then the reply to a half-closed request", string(reply))
}
