package gateway

import (
	"bufio"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const brief = 100 * time.Millisecond

func TestLargeHeadersAreRefused(t *testing.T) {
	f := start(t).serveAll(named(t, "a"))
	assert.Equal(t, "200 a", f.get("/?"+strings.Repeat("x", 60<<10)))
	assert.Regexp(t, "^431 ", f.get("/?"+strings.Repeat("x", 80<<10)))
}

func TestSilentClientsAreDropped(t *testing.T) {
	t.Run("in the headers or the handshake", func(t *testing.T) {
		f := start(t, func(l *Limits) { l.HeaderTime = brief }).serveAll(named(t, "a"))
		assert.NotContains(t, rest(t, open(t, f.address, "GET / HTTP/1.1\r\nHost: h\r\n")), " 200 ")
		assert.Empty(t, rest(t, open(t, f.address, "")))
		assert.Empty(t, rest(t, open(t, f.tlsAddress, "")))
	})
	t.Run("between requests or in a body", func(t *testing.T) {
		f := start(t, func(l *Limits) { l.Idle = time.Second }).serveAll(named(t, "a"))
		idle := open(t, f.address, "GET / HTTP/1.1\r\nHost: h\r\n\r\n")
		stalled := open(t, f.address, "POST / HTTP/1.1\r\nHost: h\r\nContent-Length: 9\r\n\r\nabc")
		assert.Contains(t, rest(t, idle), " 200 ")
		assert.Contains(t, rest(t, stalled), " 400 ")
	})
	t.Run("after an upgrade", func(t *testing.T) {
		_, reader := upgraded(t, start(t, func(l *Limits) { l.StreamIdle = brief }))
		assert.Empty(t, rest(t, reader))
	})
}

func TestAClientThatStopsReadingIsDropped(t *testing.T) {
	ended := make(chan struct{}, 2)
	f := start(t, func(l *Limits) { l.Idle = time.Second }).serveAll(server(t, func(w http.ResponseWriter, _ *http.Request) {
		for chunk := make([]byte, bufferSize); ; {
			if _, err := w.Write(chunk); err != nil {
				ended <- struct{}{}
				return
			}
		}
	}))
	f.client.Timeout = 0
	for _, url := range []string{"http://" + f.address, "https://" + f.tlsAddress} {
		response, err := f.client.Get(url)
		require.NoError(t, err)
		t.Cleanup(func() { _ = response.Body.Close() })
	}
	require.Eventually(t, func() bool { return len(ended) == 2 }, patience, 10*time.Millisecond)
}

func TestAnEndpointThatNeverAnswersGives504(t *testing.T) {
	f := start(t, func(l *Limits) { l.Response = brief })
	f.serveAll(server(t, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }))
	assert.Regexp(t, "^504 ", f.get("/"))
}

func TestConnectionsPastTheLimitAreTurnedAway(t *testing.T) {
	f := start(t, func(l *Limits) { l.Connections = 1 }).serveAll(named(t, "a"))
	first := open(t, f.address, "GET / HTTP/1.1\r\nHost: h\r\n\r\n")
	_, err := io.ReadFull(first, make([]byte, 1))
	require.NoError(t, err)

	response, err := http.ReadResponse(bufio.NewReader(open(t, f.address, "")), nil)
	require.NoError(t, err)
	assert.Equal(t, http.StatusServiceUnavailable, response.StatusCode)
	assert.Equal(t, "flotilla gateway: too many connections.\n", rest(t, response.Body))
	assert.Empty(t, rest(t, open(t, f.tlsAddress, "")))

	require.NoError(t, first.Close())
	assert.Eventually(t, func() bool { return f.get("/") == "200 a" }, patience, 10*time.Millisecond)
}
