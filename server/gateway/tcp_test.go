package gateway

import (
	"io"
	"net"
	"net/netip"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// shouter greets, reads to the end, and only then answers in capitals.
func shouter(t *testing.T) Endpoint {
	l := listen(t)
	go func() {
		for {
			conn, err := l.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				_, _ = io.WriteString(conn, ">")
				text, _ := io.ReadAll(conn)
				_, _ = io.WriteString(conn, strings.ToUpper(string(text)))
			}()
		}
	}()
	return Endpoint{Address: l.Addr().String(), Dial: dialTCP}
}

// servePort finds its port taken, and then free.
func (f *fixture) servePort(t *testing.T, endpoints ...Endpoint) (address string) {
	holder := listen(t)
	number := boundTo(holder).Port()
	table := Table{Ports: map[uint16]string{number: "db"}, Backends: map[string][]Endpoint{"db": endpoints}}
	require.ErrorIs(t, f.Update(table)[number], syscall.EADDRINUSE)
	require.NoError(t, holder.Close())
	require.Empty(t, f.Update(table))
	return holder.Addr().String()
}

func TestTCPConnectionsSurviveDeadEndpointsHalfClosesAndUpdates(t *testing.T) {
	f := start(t)
	address := f.servePort(t, unreachable("dead", "pod:1", func() {}), shouter(t))
	var conns []*net.TCPConn
	for range 4 {
		conn := open(t, address, "hello")
		_, err := io.ReadFull(conn, make([]byte, 1))
		require.NoError(t, err)
		conns = append(conns, conn)
	}

	f.Update(Table{})
	_, err := net.Dial("tcp", address)
	assert.ErrorIs(t, err, syscall.ECONNREFUSED)
	for _, conn := range conns {
		require.NoError(t, conn.CloseWrite())
		assert.Equal(t, "HELLO", rest(t, conn))
	}
	assert.Eventually(t, func() bool { return f.open.Load() == 0 }, patience, 10*time.Millisecond)
}

func TestTCPConnectionsEnd(t *testing.T) {
	t.Run("at once without endpoints", func(t *testing.T) {
		assert.Empty(t, rest(t, open(t, start(t).servePort(t), "")))
	})
	t.Run("when idle", func(t *testing.T) {
		f := start(t, func(l *Limits) { l.StreamIdle = brief })
		assert.Contains(t, ">", rest(t, open(t, f.servePort(t, shouter(t)), "")))
	})
	t.Run("with the gateway", func(t *testing.T) {
		f := start(t)
		conn := open(t, f.servePort(t, shouter(t)), "")
		_, err := io.ReadFull(conn, make([]byte, 1))
		require.NoError(t, err)
		f.Close()
		assert.Empty(t, rest(t, conn))
	})
}

func TestAPortLetsInOnlyItsClients(t *testing.T) {
	f, pod := start(t), shouter(t)
	address := f.servePort(t, pod)
	number := netip.MustParseAddrPort(address).Port()
	for clients, want := range map[string]string{"127.0.0.0/8": ">", "192.0.2.0/24": ""} {
		require.Empty(t, f.Update(Table{
			Ports: map[uint16]string{number: "db"}, Clients: map[uint16][]netip.Prefix{number: {netip.MustParsePrefix(clients)}}, Backends: map[string][]Endpoint{"db": {pod}},
		}))
		conn, err := net.Dial("tcp", address)
		require.NoError(t, err)
		greeting, _ := io.ReadAll(io.LimitReader(conn, 1))
		assert.Equal(t, want, string(greeting), clients)
		require.NoError(t, conn.Close())
	}
}
