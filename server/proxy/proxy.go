// Package proxy passes a request on to another Kubernetes API server, under
// credentials that are not the caller's.
//
// Nothing that identifies the caller is passed on, the path cannot climb out
// of the server's address, and the answer cannot redirect the caller elsewhere.
// Watches, logs and upgraded connections (WebSocket and SPDY) are streamed.
// Whether the caller may is decided before a request gets here.
package proxy

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"unicode"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
)

// Upstream is an API server and the way to it.
type Upstream struct {
	// Name says in errors what could not be reached.
	Name string
	// URL may have a path, which is put before the request's.
	URL *url.URL
	// Transport adds the credentials. Upgrades does too, and speaks only HTTP/1.1.
	Transport, Upgrades http.RoundTripper
}

// NewUpstream reaches the API server that config describes.
func NewUpstream(name string, config *rest.Config) (*Upstream, error) {
	address, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, err
	}
	transport, err := rest.TransportFor(config)
	if err != nil {
		return nil, err
	}
	config = rest.CopyConfig(config)
	config.NextProtos = []string{"http/1.1"}
	upgrades, err := rest.TransportFor(config)
	if err != nil {
		return nil, err
	}
	return &Upstream{Name: name, URL: address, Transport: transport, Upgrades: upgrades}, nil
}

// IsUpgrade reports whether r asks for another protocol, however it spells that.
func IsUpgrade(r *http.Request) bool { return len(r.Header["Upgrade"]) > 0 }

// Forward serves r from the upstream. prefix is the part of r's path that led here.
func (u *Upstream) Forward(w http.ResponseWriter, r *http.Request, prefix string) {
	if hasDotDot(r.URL.Path) {
		WriteError(w, apierrors.NewBadRequest(`the path must not have a ".." segment`))
		return
	}
	transport := u.Transport
	if IsUpgrade(r) {
		transport = u.Upgrades
	}
	// The member's own headers replace those that our server has already set.
	clear(w.Header())
	(&httputil.ReverseProxy{
		Transport: transport,
		ErrorLog:  log.New(io.Discard, "", 0), // It reports only streams cut short, which the caller sees.
		Rewrite: func(p *httputil.ProxyRequest) {
			p.Out.URL.Path = strings.TrimPrefix(p.In.URL.Path, prefix)
			p.Out.URL.RawPath = strings.TrimPrefix(p.In.URL.RawPath, prefix)
			p.SetURL(u.URL)
			anonymize(p.Out.Header)
		},
		ModifyResponse: func(response *http.Response) error { return u.rewriteResponse(response, prefix) },
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			WriteError(w, apierrors.NewServiceUnavailable(fmt.Sprintf("%s: %v", u.Name, err)))
		},
	}).ServeHTTP(w, r)
}

func hasDotDot(path string) bool { return slices.Contains(strings.Split(path, "/"), "..") }

// anonymize removes every header by which an API server could learn, or be
// told, who is calling.
func anonymize(header http.Header) {
	for name := range header {
		if name == "Authorization" || name == "Cookie" || strings.HasPrefix(name, "Impersonate-") || strings.HasPrefix(name, "X-Remote-") {
			delete(header, name)
		}
	}
	// Browsers cannot set headers on a WebSocket, so they pass their token as a subprotocol.
	const subprotocols = "Sec-Websocket-Protocol"
	offers := strings.FieldsFunc(strings.Join(header[subprotocols], ","), func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
	offers = slices.DeleteFunc(offers, func(offer string) bool { return strings.HasPrefix(offer, "base64url.bearer.authorization.k8s.io.") })
	header.Del(subprotocols)
	if len(offers) > 0 {
		header.Set(subprotocols, strings.Join(offers, ", "))
	}
}

// rewriteResponse keeps an answer from being mistaken for one of our own server's.
func (u *Upstream) rewriteResponse(response *http.Response, prefix string) error {
	if response.StatusCode == http.StatusUnauthorized {
		return errors.New("it rejects the credentials held for it (Unauthorized); yours are fine")
	}
	response.Header.Del("Set-Cookie")
	if response.StatusCode/100 != 3 || response.Header.Get("Location") == "" {
		return nil
	}
	// The caller would follow a redirect with its own credentials.
	target, err := response.Location()
	if err != nil {
		return err
	}
	path, inside := strings.CutPrefix(target.Path, strings.TrimSuffix(u.URL.Path, "/")+"/")
	if !inside || target.Host != u.URL.Host || hasDotDot(path) || strings.HasPrefix(path, "/") {
		return fmt.Errorf("it redirects to %s, which is outside its API", target.Redacted())
	}
	response.Header.Set("Location", (&url.URL{Path: prefix + "/" + path, RawQuery: target.RawQuery}).String())
	return nil
}

// WriteError answers with a Kubernetes Status, which kubectl and client-go show as it is.
func WriteError(w http.ResponseWriter, err error) {
	status := apierrors.NewInternalError(err).Status()
	if known := apierrors.APIStatus(nil); errors.As(err, &known) {
		status = known.Status()
	}
	status.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}
	w.Header().Set("Content-Type", "application/json")
	if status.Details != nil && status.Details.RetryAfterSeconds > 0 {
		w.Header().Set("Retry-After", strconv.Itoa(int(status.Details.RetryAfterSeconds)))
	}
	w.WriteHeader(int(status.Code))
	_ = json.NewEncoder(w).Encode(status) // Fails only if the caller has gone.
}
