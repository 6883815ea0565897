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

type testServer struct {
	*tunnel.Server
	url     string
	changes chan struct{}
}

func newTestServer(t *testing.T) *testServer {
	h := &testServer{changes: make(chan struct{}, 100)}
	h.Server = tunnel.NewServer(func() { h.changes <- struct{}{} })
	server := httptest.NewServer(h.Server)
	t.Cleanup(server.Close)
	t.Cleanup(h.Close)
	h.url = server.URL
	return h
}

// connectPeer connects a peer that serves handler, and returns what disconnects it.
func (h *testServer) connectPeer(t *testing.T, handler http.Handler) (leave func()) {
	streams, err := tunnel.Open(t.Context(), &http.Transport{}, h.url, true)
	require.NoError(t, err)
	server := &http.Server{Handler: handler, ReadHeaderTimeout: time.Minute}
	go func() { _ = server.Serve(streams) }()
	<-h.changes
	leave = func() { _ = streams.Close() }
	t.Cleanup(leave)
	return leave
}

func (h *testServer) get(ctx context.Context, t *testing.T, path string) *http.Response {
	transport := &http.Transport{DialContext: h.DialContext}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://peer"+path, nil)
	require.NoError(t, err)
	response, err := transport.RoundTrip(request)
	require.NoError(t, err)
	t.Cleanup(func() { _ = response.Body.Close() })
	return response
}

func (h *testServer) text(t *testing.T) string {
	body, err := io.ReadAll(h.get(t.Context(), t, "/").Body)
	require.NoError(t, err)
	return string(body)
}

func says(text string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, text) }
}

func TestTheNewestTunnelIsUsedAndAnOlderOneTakesOver(t *testing.T) {
	h := newTestServer(t)
	_, err := h.DialContext(t.Context(), "", "")
	require.ErrorIs(t, err, tunnel.ErrNoTunnel)

	h.connectPeer(t, says("old"))
	leave := h.connectPeer(t, says("new"))
	assert.Equal(t, "new", h.text(t))

	leave()
	<-h.changes
	assert.Equal(t, "old", h.text(t))
}

func TestAStreamThatNobodyReadsDelaysNoOtherAndEndsWhenCancelled(t *testing.T) {
	h, ended := newTestServer(t), make(chan struct{})
	routes := http.NewServeMux()
	routes.Handle("/", says("quick"))
	routes.HandleFunc("/flood", func(w http.ResponseWriter, r *http.Request) {
		context.AfterFunc(r.Context(), func() { close(ended) })
		for chunk := make([]byte, 32<<10); r.Context().Err() == nil; {
			_, _ = w.Write(chunk)
		}
	})
	h.connectPeer(t, routes)

	ctx, cancel := context.WithCancel(t.Context())
	h.get(ctx, t, "/flood")
	assert.Equal(t, "quick", h.text(t))
	cancel()
	<-ended
}

func TestAClosedServerEndsItsTunnelAndTakesNoMore(t *testing.T) {
	h := newTestServer(t)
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
	h := newTestServer(t)
	h.connectPeer(t, tunnel.Relay(func(_ context.Context, address string) (net.Conn, error) {
		if address != backend.Addr().String() {
			return nil, errors.New("not an endpoint")
		}
		return net.Dial("tcp", address)
	}))

	_, err = h.Connect(t.Context(), "unknown.invalid:1")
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
