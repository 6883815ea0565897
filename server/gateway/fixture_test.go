package gateway

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"
)

// patience is long, so that only a fault runs it out.
const patience = time.Minute

type fixture struct {
	*Gateway
	address, tlsAddress string
	client              *http.Client
}

func start(t *testing.T, adjust ...func(*Limits)) *fixture {
	limits := DefaultLimits()
	limits.Dial, limits.Connect, limits.HeaderTime = patience, patience, patience
	for _, f := range adjust {
		f(&limits)
	}
	g, err := New(Config{Listener: listen(t), TLSListener: listen(t), Limits: limits, Metrics: prometheus.NewRegistry()})
	require.NoError(t, err)
	t.Cleanup(g.Close)
	plain, secure := g.Addresses()
	transport := &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, ForceAttemptHTTP2: true, DisableCompression: true}
	t.Cleanup(transport.CloseIdleConnections)
	return &fixture{g, plain.String(), secure.String(), &http.Client{Transport: transport, Timeout: patience}}
}

func listen(t *testing.T) net.Listener {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l
}

// serveAll routes every request to the endpoints.
func (f *fixture) serveAll(endpoints ...Endpoint) *fixture {
	f.Update(Table{Sites: []Site{{Default: "web"}}, Backends: map[string][]Endpoint{"web": endpoints}})
	return f
}

// send returns "CODE body", or the error's text.
func (f *fixture) send(method, path, body string) string {
	request, err := http.NewRequest(method, "http://"+f.address+path, strings.NewReader(body))
	if err != nil {
		return err.Error()
	}
	response, err := f.client.Do(request)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		return err.Error()
	}
	return fmt.Sprintf("%d %s", response.StatusCode, text)
}

func (f *fixture) get(path string) string { return f.send(http.MethodGet, path, "") }

// open connects and writes text.
func open(t *testing.T, address, text string) *net.TCPConn {
	conn, err := net.Dial("tcp", address)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	require.NoError(t, conn.SetDeadline(time.Now().Add(patience)))
	_, err = io.WriteString(conn, text)
	require.NoError(t, err)
	return conn.(*net.TCPConn)
}

// rest reads until the far end closes.
func rest(t *testing.T, r io.Reader) string {
	text, err := io.ReadAll(r)
	require.NoError(t, err)
	return string(text)
}

func dialTCP(ctx context.Context, address string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "tcp", address)
}

func server(t *testing.T, handler http.HandlerFunc) Endpoint {
	s := httptest.NewUnstartedServer(handler)
	s.Config.Protocols = new(http.Protocols)
	s.Config.Protocols.SetHTTP1(true)
	s.Config.Protocols.SetUnencryptedHTTP2(true)
	s.Start()
	t.Cleanup(s.Close)
	return Endpoint{Address: s.Listener.Addr().String(), Dial: dialTCP}
}

// named answers with its name and the request's body.
func named(t *testing.T, name string) Endpoint {
	return server(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		_, _ = io.WriteString(w, name+string(body))
	})
}

// unreachable fails every dial, after calling dialled.
func unreachable(network, address string, dialled func()) Endpoint {
	return Endpoint{Network: network, Address: address, Dial: func(context.Context, string) (net.Conn, error) {
		dialled()
		return nil, net.ErrClosed
	}}
}
