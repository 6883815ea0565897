package gateway

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestWhatTheEndpointReceives(t *testing.T) {
	got := make(chan *http.Request, 1)
	f := start(t).serveAll(server(t, func(w http.ResponseWriter, r *http.Request) {
		got <- r
		w.Header()["Content-Type"] = nil
		_, _ = io.WriteString(w, "<html>")
	}))
	answer := rest(t, open(t, f.address, strings.Join([]string{
		"GET /a/../b%2Fc?x=1;y=%zz HTTP/1.1", "Host: Shop.example:80", "Connection: close, Upgrade, X-Forwarded-For", "Upgrade: h2c",
		"X-Forwarded-For: 192.0.2.1", "X_Forwarded_For: 192.0.2.1", "X-Forwarded-Proto: https", "X-Forwarded-Prefix: /x",
		"Forwarded: for=192.0.2.1", "X-Real-IP: 192.0.2.1", "Proxy: x", "Cookie: kept", "", "",
	}, "\r\n")))
	assert.NotContains(t, answer, "Content-Type", "no type is guessed")

	r := <-got
	assert.Equal(t, "Shop.example:80", r.Host)
	assert.Equal(t, "/b%2Fc?x=1;y=%zz", r.RequestURI)
	assert.Equal(t, http.Header{
		"Cookie": {"kept"}, "X-Forwarded-For": {"127.0.0.1"}, "X-Real-Ip": {"127.0.0.1"},
		"X-Forwarded-Host": {"Shop.example:80"}, "X-Forwarded-Proto": {"http"},
	}, r.Header)
}

func TestAnswersOfTheGatewayItself(t *testing.T) {
	f := start(t)
	f.Update(Table{
		Sites:    []Site{site("t", rule("", under("/up", "up"), under("/empty", "empty"), under("/down", "down")))},
		Backends: map[string][]Endpoint{"up": {named(t, "up")}, "down": {unreachable("a", "pod:80", func() {})}},
	})
	assert.Equal(t, "200 up", f.get("/up"))
	assert.Regexp(t, "^404 .*no rule", f.get("/other"))
	assert.Regexp(t, "^503 .*no ready endpoints", f.get("/empty"))
	assert.Regexp(t, "^502 ", f.get("/down"))
	assert.Regexp(t, "^400 ", f.get("/up/..%2Fdown"))
	assert.Contains(t, rest(t, open(t, f.address, "CONNECT a.example:1 HTTP/1.1\r\nHost: a.example\r\nConnection: close\r\n\r\n")), " 405 ")

	for backend, code := range map[string]string{"up": "200", "": "404", "empty": "503", "down": "502"} {
		assert.Equal(t, 1.0, testutil.ToFloat64(f.metrics.requests.WithLabelValues(backend, code)), backend)
	}
	f.Update(Table{})
	assert.Equal(t, 3, testutil.CollectAndCount(f.metrics.requests), "only the unrouted series outlive their backends")
}

func TestBodiesStreamBothWaysAtOnce(t *testing.T) {
	for _, scheme := range []string{"http", "https"} {
		for _, http2 := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s to HTTP/2 %t", scheme, http2), func(t *testing.T) {
				echo := server(t, func(w http.ResponseWriter, r *http.Request) {
					control := http.NewResponseController(w)
					assert.NoError(t, control.EnableFullDuplex())
					w.Header().Set("Trailer", "Seen")
					assert.NoError(t, control.Flush())
					for lines := bufio.NewScanner(r.Body); lines.Scan(); {
						_, _ = fmt.Fprintln(w, lines.Text())
						assert.NoError(t, control.Flush())
					}
					w.Header().Set("Seen", fmt.Sprint(r.ProtoMajor == 2, " ", r.Header.Get("X-Forwarded-Proto")))
				})
				echo.HTTP2 = http2
				f := start(t).serveAll(echo)

				body, upload := io.Pipe()
				response, err := f.client.Post(scheme+"://"+map[string]string{"http": f.address, "https": f.tlsAddress}[scheme], "text/plain", body)
				require.NoError(t, err)
				defer response.Body.Close()
				assert.Equal(t, scheme == "https", response.ProtoMajor == 2)
				lines := bufio.NewReader(response.Body)
				for _, line := range []string{"one\n", "two\n"} {
					_, err := io.WriteString(upload, line)
					require.NoError(t, err)
					got, err := lines.ReadString('\n')
					require.NoError(t, err)
					assert.Equal(t, line, got)
				}
				require.NoError(t, upload.Close())
				assert.Empty(t, rest(t, lines))
				assert.Equal(t, fmt.Sprint(http2, " ", scheme), response.Trailer.Get("Seen"))
			})
		}
	}
}

// upgraded returns a connection that has been switched to an echoing endpoint.
func upgraded(t *testing.T, f *fixture) (io.Writer, *bufio.Reader) {
	f.serveAll(server(t, func(w http.ResponseWriter, _ *http.Request) {
		conn, _, err := http.NewResponseController(w).Hijack()
		if assert.NoError(t, err) {
			defer conn.Close()
			_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
			_, _ = io.Copy(conn, conn)
		}
	}))
	conn := open(t, f.address, "GET / HTTP/1.1\r\nHost: h\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
	reader := bufio.NewReader(conn)
	response, err := http.ReadResponse(reader, nil)
	require.NoError(t, err)
	require.Equal(t, http.StatusSwitchingProtocols, response.StatusCode)
	return conn, reader
}

func TestAnUpgradeOutlivesItsRouteButNotTheGateway(t *testing.T) {
	f := start(t)
	conn, reader := upgraded(t, f)
	f.Update(Table{})
	_, err := io.WriteString(conn, "ping\n")
	require.NoError(t, err)
	line, err := reader.ReadString('\n')
	require.NoError(t, err)
	assert.Equal(t, "ping\n", line)

	f.Close()
	assert.Empty(t, rest(t, reader))
}

func TestCertificateIsChosenByName(t *testing.T) {
	f := start(t)
	certificates := map[string]*tls.Certificate{}
	for _, host := range []string{"x.a.io", "*.a.io"} {
		var err error
		certificates[host], err = selfSign()
		require.NoError(t, err)
	}
	served := func(name string) []byte {
		conn, err := tls.Dial("tcp", f.tlsAddress, &tls.Config{ServerName: name, InsecureSkipVerify: true})
		require.NoError(t, err)
		defer conn.Close()
		return conn.ConnectionState().PeerCertificates[0].Raw
	}
	f.Update(Table{Certificates: certificates})
	for name, want := range map[string]*tls.Certificate{
		"X.a.io": certificates["x.a.io"], "y.a.io": certificates["*.a.io"], "a.io": f.selfSigned, "z.y.a.io": f.selfSigned, "": f.selfSigned,
	} {
		assert.Equal(t, want.Certificate[0], served(name), name)
	}
	f.Update(Table{Certificates: map[string]*tls.Certificate{"": certificates["*.a.io"]}})
	assert.Equal(t, certificates["*.a.io"].Certificate[0], served("x.a.io"))
}

func TestUpdatesUnderLoadFailNoRequest(t *testing.T) {
	endpoints := []Endpoint{named(t, "a"), named(t, "b"), named(t, "c")}
	f := start(t).serveAll(endpoints...)
	var clients sync.WaitGroup
	answered := make(chan struct{})
	for range 4 {
		clients.Go(func() {
			for range 100 {
				assert.Regexp(t, "^200 [abc]!$", f.send(http.MethodPost, "/", "!"))
				answered <- struct{}{}
			}
		})
	}
	for i := range 400 {
		<-answered
		f.serveAll(endpoints[i%3], endpoints[(i+1)%3])
	}
	clients.Wait()
}
