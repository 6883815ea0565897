package server

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/util/waitgroup"
	"k8s.io/client-go/rest"
	"k8s.io/streaming/pkg/httpstream"

	"github.com/flotilla-sh/flotilla/server/pki"
)

// closeGrace is how long Close waits for requests to finish, and then again for
// those it has cancelled.
const closeGrace = time.Second

// frontend serves requests from the listener and from this process, and ends them on close.
type frontend struct {
	// handler is set once assembled is closed. Admission plugins send requests sooner, and those wait.
	handler     http.Handler
	assembled   chan struct{}
	listener    net.Listener
	server      *http.Server
	certificate *pki.Serving
	caPEM       []byte
	// address and token are how this process reaches the plane.
	address, token string
	log            logr.Logger

	// open is the parent of every request's context.
	open   context.Context
	cancel context.CancelFunc
	// shortRequests counts the requests that end by themselves, and allRequests the watches too.
	shortRequests, allRequests waitgroup.SafeWaitGroup
	serving                    sync.WaitGroup
}

type connKey struct{}

func newFrontend(life context.Context, config Config) (*frontend, error) {
	certificate, err := config.Authority.Serving(config.Hosts)
	if err != nil {
		return nil, err
	}
	f := &frontend{
		assembled:   make(chan struct{}),
		listener:    config.Listener,
		certificate: certificate,
		caPEM:       config.Authority.CertPEM(),
		address:     config.Listener.Addr().String(),
		token:       rand.Text(),
		log:         config.Log,
	}
	if addr, ok := config.Listener.Addr().(*net.TCPAddr); ok && addr.IP.IsUnspecified() {
		f.address = net.JoinHostPort("127.0.0.1", strconv.Itoa(addr.Port))
	}
	f.open, f.cancel = context.WithCancel(context.WithoutCancel(life))

	clientCAs := x509.NewCertPool()
	clientCAs.AppendCertsFromPEM(f.caPEM)
	f.server = &http.Server{
		Handler: f,
		TLSConfig: &tls.Config{
			MinVersion:     tls.VersionTLS12,
			GetCertificate: certificate.GetCertificate,
			// Authentication checks the certificate, and can say what is wrong with it.
			ClientAuth: tls.RequestClientCert,
			ClientCAs:  clientCAs,
		},
		HTTP2:             &http.HTTP2Config{MaxConcurrentStreams: 1000},
		IdleTimeout:       90 * time.Second,
		ReadHeaderTimeout: 30 * time.Second,
		BaseContext:       func(net.Listener) context.Context { return f.open },
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, connKey{}, conn)
		},
		// Failed handshakes are logged at debug level, since only the client can mend them.
		ErrorLog: slog.NewLogLogger(logr.ToSlogHandler(logr.FromContextOrDiscard(life)), slog.LevelInfo),
	}
	return f, nil
}

func (f *frontend) restConfig() *rest.Config {
	return &rest.Config{
		Host:               "https://" + f.address,
		BearerToken:        f.token,
		TLSClientConfig:    rest.TLSClientConfig{CAData: f.caPEM},
		QPS:                -1,
		DisableCompression: true,
		WrapTransport:      func(network http.RoundTripper) http.RoundTripper { return &localTransport{f, network} },
	}
}

func (f *frontend) setHandler(handler http.Handler) {
	f.handler = handler
	close(f.assembled)
}

func (f *frontend) serve() {
	f.serving.Go(func() {
		if err := f.server.ServeTLS(f.listener, "", ""); !errors.Is(err, http.ErrServerClosed) {
			f.log.Error(err, "The API server no longer accepts connections", "address", f.address)
		}
	})
}

func (f *frontend) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if f.allRequests.Add(1) != nil {
		http.Error(w, "The server is shutting down.", http.StatusServiceUnavailable)
		return
	}
	defer f.allRequests.Done()
	if conn, ok := r.Context().Value(connKey{}).(net.Conn); ok && httpstream.IsUpgradeRequest(r) {
		// http.Server forgets a connection that has been taken over.
		defer context.AfterFunc(f.open, func() { _ = conn.Close() })()
	}
	f.handler.ServeHTTP(w, r)
}

func (f *frontend) close() error {
	waitAtMost(closeGrace, f.shortRequests.Wait)
	f.cancel()
	err := f.server.Close()
	f.serving.Wait()
	// The server has closed the listener only if it came to serve on it.
	_ = f.listener.Close()
	waitAtMost(closeGrace, f.allRequests.Wait)
	if errors.Is(err, net.ErrClosed) {
		return nil
	}
	return err
}

func waitAtMost(limit time.Duration, wait func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		wait()
	}()
	select {
	case <-done:
	case <-time.After(limit):
	}
}
