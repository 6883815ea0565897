package gateway

import (
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/flotilla-sh/flotilla/server/tunnel"
)

const tooBusy = "HTTP/1.1 503 Service Unavailable\r\nConnection: close\r\nRetry-After: 1\r\nContent-Length: 40\r\n\r\n" +
	"flotilla gateway: too many connections.\n"

// listener admits clients up to the gateway's limit and turns the rest away at
// once, since leaving them in the listen queue would look like a hang.
type listener struct {
	net.Listener
	gateway *Gateway
	refusal string // written to a client that is turned away
}

func (l *listener) Accept() (net.Conn, error) {
	g := l.gateway
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		if g.open.Add(1) <= int64(g.limits.Connections) {
			return &clientConn{Conn: conn, open: &g.open, stall: g.limits.Idle}, nil
		}
		g.open.Add(-1)
		g.metrics.refused.Inc()
		_, _ = io.WriteString(conn, l.refusal) // fits an empty send buffer, so it cannot block
		_ = conn.Close()
	}
}

// clientConn holds one place under the connection limit, and gives up on a
// client that stops reading.
type clientConn struct {
	net.Conn
	open    *atomic.Int64
	stall   time.Duration
	release sync.Once
}

func (c *clientConn) Write(p []byte) (int, error) {
	_ = c.SetWriteDeadline(time.Now().Add(c.stall)) // fails only if closed, which Write reports
	return c.Conn.Write(p)
}

func (c *clientConn) CloseWrite() error { return tunnel.CloseWrite(c.Conn) }

func (c *clientConn) Close() error {
	c.release.Do(func() { c.open.Add(-1) })
	return c.Conn.Close()
}
