// Package tunnel lets a server open connections to a peer that can only dial
// out.
//
// The peer upgrades one HTTPS request, and the server then opens any number of
// streams over it, each with its own flow control. Streams go one way only:
// the peer cannot open any. Who may hold a tunnel is for the caller to decide.
package tunnel

import (
	"io"
	"net"
	"sync/atomic"
	"time"

	"github.com/hashicorp/yamux"
)

const (
	// protocol is the value of the Upgrade header.
	protocol = "flotilla-tunnel.v1"
	// relayHeader is how a peer says that it serves Relay.
	relayHeader = "Flotilla-Relay"
)

// settings make both ends notice a dead link within 15 s. The pings also keep
// NAT mappings open.
func settings() *yamux.Config {
	config := yamux.DefaultConfig()
	config.KeepAliveInterval = 5 * time.Second
	config.ConnectionWriteTimeout = 10 * time.Second
	config.AcceptBacklog = 1024
	config.LogOutput = io.Discard
	return config
}

// stream gives a yamux stream, whose Close only ends writing, the behaviour of
// a TCP connection.
type stream struct {
	*yamux.Stream
	closed atomic.Bool
}

func (s *stream) Read(p []byte) (int, error) {
	if s.closed.Load() {
		return 0, net.ErrClosed
	}
	return s.Stream.Read(p)
}

func (s *stream) CloseWrite() error { return s.Stream.Close() }

func (s *stream) Close() error {
	s.closed.Store(true)
	_ = s.SetDeadline(time.Unix(1, 0)) // Wakes a blocked Read or Write; it cannot fail.
	// Closing writes to the tunnel, which may be stalled.
	go s.Stream.Close() // It fails only when the whole tunnel has.
	return nil
}

// bufferedConn reads what an HTTP parser had already taken off the connection.
type bufferedConn struct {
	net.Conn
	reader io.Reader
}

func (c *bufferedConn) Read(p []byte) (int, error) { return c.reader.Read(p) }

// CloseWrite passes a half-close on, for protocols that end a request with it.
func (c *bufferedConn) CloseWrite() error { return CloseWrite(c.Conn) }

// CloseWrite tells the far end that nothing more is coming. A connection that cannot be half closed is closed.
func CloseWrite(conn io.Closer) error {
	if half, ok := conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return conn.Close()
}
