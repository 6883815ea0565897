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

// ErrNoTunnel is returned by Dial while the peer is away.
var ErrNoTunnel = errors.New("the agent is not connected")

// A Dock is the server's end of one peer's tunnels. The newest carries new
// streams. Older ones stay until they die, so two copies of a peer do not keep
// throwing each other out.
type Dock struct {
	changed func()

	mu      sync.Mutex
	tunnels []*yamux.Session
	epoch   uint64
	relays  bool
	closed  bool
}

// NewDock returns a Dock that calls changed whenever Epoch does.
func NewDock(changed func()) *Dock { return &Dock{changed: changed} }

// ServeHTTP turns the request into a tunnel, and returns when that has ended.
func (d *Dock) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.ProtoMajor != 1 || !strings.EqualFold(r.Header.Get("Upgrade"), protocol) {
		http.Error(w, "a tunnel needs an HTTP/1.1 upgrade to "+protocol, http.StatusUpgradeRequired)
		return
	}
	conn, err := hijack(w, "101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: "+protocol)
	if err != nil {
		return
	}
	defer conn.Close()
	session, err := yamux.Client(conn, settings())
	if err != nil {
		return
	}
	defer session.Close()
	// GoAway refuses every stream that the peer might open.
	if session.GoAway() != nil || !d.add(session, r.Header.Get(relayHeader) == "true") {
		return
	}
	<-session.CloseChan()
	d.remove(session)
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

func (d *Dock) add(session *yamux.Session, relays bool) bool {
	d.mu.Lock()
	if d.closed {
		d.mu.Unlock()
		return false
	}
	if len(d.tunnels) == maxTunnels {
		hangUp(d.tunnels[0])
		d.tunnels = slices.Delete(d.tunnels, 0, 1)
	}
	d.tunnels = append(d.tunnels, session)
	d.relays = relays
	d.epoch++
	d.mu.Unlock()
	d.changed()
	return true
}

func (d *Dock) remove(session *yamux.Session) {
	d.mu.Lock()
	i := slices.Index(d.tunnels, session)
	inUse := i >= 0 && i == len(d.tunnels)-1
	if i >= 0 {
		d.tunnels = slices.Delete(d.tunnels, i, i+1)
	}
	if inUse {
		d.epoch++
	}
	d.mu.Unlock()
	if inUse {
		d.changed()
	}
}

// hangUp does not wait: closing TLS on a dead link takes seconds.
func hangUp(session *yamux.Session) {
	go session.Close()
}

// Epoch changes whenever the tunnel in use comes, goes or is replaced.
func (d *Dock) Epoch() uint64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.epoch
}

// Relays reports whether the peer, when it last connected, offered to answer Connect.
func (d *Dock) Relays() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.relays
}

// Dial opens a stream to the peer.
func (d *Dock) Dial(ctx context.Context) (net.Conn, error) {
	d.mu.Lock()
	if len(d.tunnels) == 0 {
		d.mu.Unlock()
		return nil, ErrNoTunnel
	}
	session := d.tunnels[len(d.tunnels)-1]
	d.mu.Unlock()

	// Opening blocks on a stalled link, and takes no context.
	opened, failed := make(chan net.Conn), make(chan error, 1)
	go func() {
		s, err := session.OpenStream()
		if err != nil {
			failed <- fmt.Errorf("open a stream to the agent: %w", err)
			return
		}
		select {
		case opened <- &stream{Stream: s}:
		case <-ctx.Done():
			_ = s.Close()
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
func (d *Dock) Close() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.closed = true
	for _, session := range d.tunnels {
		hangUp(session)
	}
	d.tunnels = nil
}
