package gateway

import (
	"errors"
	"net"
	"net/http"
	"net/http/httputil"
	"strings"
	"sync"
)

const (
	noBackend = "" // the metrics label of a request that was not routed
	// statusClientGone is nginx's code for a client that left before the answer. It is only counted.
	statusClientGone = 499
)

func (g *Gateway) serveHTTP(w http.ResponseWriter, r *http.Request) {
	if r.ContentLength != 0 {
		body := newUpload(w, r, g.limits)
		defer body.finish()
		r = r.WithContext(r.Context()) // a copy: the server still needs its own body
		r.Body = body
	}
	if r.Method == http.MethodConnect {
		g.refuse(w, r, noBackend, http.StatusMethodNotAllowed, "CONNECT is not served")
		return
	}
	path, ok := resolvePath(r.URL)
	if !ok || r.URL.Opaque != "" {
		g.refuse(w, r, noBackend, http.StatusBadRequest, "the path is ambiguous")
		return
	}
	p := g.router.Load().route(canonicalHost(r.Host), path)
	if p == nil {
		g.refuse(w, r, noBackend, http.StatusNotFound, "no rule matches this host and path")
		return
	}
	if r.ProtoMajor == 2 {
		w = &streamWriter{w, g.limits.Idle}
	}
	w.Header()["Content-Type"] = nil // or the server would guess one where the endpoint sent none
	p.proxy.ServeHTTP(w, r)
}

// fail answers a request that got no response. The cause goes to the log only,
// because it names addresses inside the fleet.
func (p *pool) fail(w http.ResponseWriter, r *http.Request, err error) {
	g := p.gateway
	var timeout net.Error
	switch {
	case errors.Is(err, errNoEndpoints):
		g.refuse(w, r, p.name, http.StatusServiceUnavailable, "the backend has no ready endpoints")
	case errors.Is(err, errBadUpload):
		g.refuse(w, r, p.name, http.StatusBadRequest, "the request body broke off")
	case r.Context().Err() != nil:
		g.metrics.answered(p.name, statusClientGone)
		panic(http.ErrAbortHandler) // returning would send 200 to a client that only half-closed
	case !errors.As(err, new(dialError)) && errors.As(err, &timeout) && timeout.Timeout():
		g.refuse(w, r, p.name, http.StatusGatewayTimeout, "the backend did not answer in time")
	default:
		g.refuse(w, r, p.name, http.StatusBadGateway, "the connection to the backend failed")
	}
	g.log.V(1).Info("A request failed", "backend", p.name, "cause", err.Error())
}

func (g *Gateway) refuse(w http.ResponseWriter, r *http.Request, backend string, code int, why string) {
	if body, ok := r.Body.(*upload); ok {
		body.closeIfIncomplete()
	}
	g.metrics.answered(backend, code)
	http.Error(w, "flotilla gateway: "+why+".", code)
}

// rewrite turns the client's request into the endpoint's. The pool fills in the address.
func rewrite(r *httputil.ProxyRequest) {
	out := r.Out
	out.URL.Scheme = "http"
	out.URL.RawQuery = r.In.URL.RawQuery // we read no query, so none needs cleaning
	if out.Body != nil {
		out.Body = r.In.Body // survives the transport's Close after a failed dial
	}
	for name := range out.Header {
		// Our own server answers Expect. Proxy becomes HTTP_PROXY in CGI programs.
		if isForwardingHeader(name) || name == "Expect" || name == "Proxy" {
			delete(out.Header, name)
		}
	}
	// After this upgrade the client could ask the endpoint for any path, past our rules.
	if upgrade := out.Header["Upgrade"]; len(upgrade) > 0 && strings.Contains(strings.ToLower(upgrade[0]), "h2c") {
		delete(out.Header, "Upgrade")
		delete(out.Header, "Connection")
	}

	r.SetXForwarded()
	out.Header["X-Real-Ip"] = out.Header["X-Forwarded-For"]
}

// isForwardingHeader reports whether a canonical header name is one by which proxies
// say where a request came from. Many servers read "_" as "-".
func isForwardingHeader(name string) bool {
	if strings.Contains(name, "_") {
		name = http.CanonicalHeaderKey(strings.ReplaceAll(name, "_", "-"))
	}
	switch name {
	case "Forwarded", "X-Real-Ip", "X-Client-Ip", "True-Client-Ip", "X-Original-Forwarded-For":
		return true
	}
	return strings.HasPrefix(name, "X-Forwarded")
}

const bufferSize = 32 << 10

var buffers = sync.Pool{New: func() any { return new([bufferSize]byte) }}

// bufferPool spares each response the allocation of its copy buffer.
type bufferPool struct{}

func (bufferPool) Get() []byte  { return buffers.Get().(*[bufferSize]byte)[:] }
func (bufferPool) Put(b []byte) { buffers.Put((*[bufferSize]byte)(b)) }
