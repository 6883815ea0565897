package tunnel

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/yamux"
)

// maxTunnels bounds what one peer can hold open.
const maxTunnels = 4

// ErrNoTunnel is returned by DialContext while the peer is away.
var ErrNoTunnel = errors.New("the agent is not connected")

// A Server is the accepting end of one peer's tunnels. The newest carries new
// streams. Older ones stay until they die, so two copies of a peer do not keep
// throwing each other out.
type Server struct {
	changed func()

	mu      sync.Mutex
	tunnels []*yamux.Session
	relays  bool
	closed  bool
}

// NewServer returns a Server that calls changed when the tunnel in use comes, goes or is
// replaced. changed must not block, or call the Server.
func NewServer(changed func()) *Server { return &Server{changed: changed} }

// ServeHTTP turns the request into a tunnel, and returns when that has ended.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.ProtoMajor != 1 || !strings.EqualFold(r.Header.Get("Upgrade"), protocol) {
		http.Error(w, "a tunnel needs an HTTP/1.1 upgrade to "+protocol, http.StatusUpgradeRequired)
		return
	}
	conn, err := hijack(w, "101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: "+protocol)
	if err != nil {
		return
	}
	defer conn.Close()
	tunnel, err := yamux.Client(conn, settings())
	if err != nil {
		return
	}
	defer tunnel.Close()
	// GoAway refuses every stream that the peer might open.
	if tunnel.GoAway() != nil || !s.add(tunnel, r.Header.Get(relayHeader) == "true") {
		return
	}
	<-tunnel.CloseChan()
	s.remove(tunnel)
}

// hijack takes over the connection and answers with the given status line and headers.
func hijack(w http.ResponseWriter, answer string) (net.Conn, error) {
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return nil, err
	}
	_, err = fmt.Fprintf(conn, "HTTP/1.1 %s\r\n\r\n", answer)
	if err = errors.Join(err, conn.SetDeadline(time.Time{})); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return &bufferedConn{Conn: conn, reader: buffered.Reader}, nil
}

func (s *Server) add(tunnel *yamux.Session, relays bool) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return false
	}
	if len(s.tunnels) == maxTunnels {
		closeInBackground(s.tunnels[0])
		s.tunnels = slices.Delete(s.tunnels, 0, 1)
	}
	s.tunnels, s.relays = append(s.tunnels, tunnel), relays
	s.changed()
	return true
}

func (s *Server) remove(tunnel *yamux.Session) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if i := slices.Index(s.tunnels, tunnel); i >= 0 {
		s.tunnels = slices.Delete(s.tunnels, i, i+1)
		if wasNewest := i == len(s.tunnels); wasNewest {
			s.changed()
		}
	}
}

// closeInBackground does not wait: closing TLS on a dead link takes seconds.
func closeInBackground(tunnel *yamux.Session) {
	go tunnel.Close()
}

// Relays reports whether the peer, when it last connected, offered to answer Connect.
func (s *Server) Relays() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.relays
}

// DialContext opens a stream to the peer, whatever the network and address.
func (s *Server) DialContext(ctx context.Context, _, _ string) (net.Conn, error) {
	s.mu.Lock()
	if len(s.tunnels) == 0 {
		s.mu.Unlock()
		return nil, ErrNoTunnel
	}
	tunnel := s.tunnels[len(s.tunnels)-1]
	s.mu.Unlock()

	// Opening blocks on a stalled link, and takes no context.
	opened, failed := make(chan net.Conn), make(chan error, 1)
	go func() {
		raw, err := tunnel.OpenStream()
		if err != nil {
			failed <- fmt.Errorf("open a stream to the agent: %w", err)
			return
		}
		select {
		case opened <- &stream{Stream: raw}:
		case <-ctx.Done():
			_ = raw.Close()
		}
	}()
	select {
	case conn := <-opened:
		return conn, nil
	case err := <-failed:
		return nil, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// Close ends the peer's tunnels and refuses later ones.
func (s *Server) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	for _, tunnel := range s.tunnels {
		closeInBackground(tunnel)
	}
	s.tunnels = nil
}
