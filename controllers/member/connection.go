package member

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/connrotation"

	"github.com/flotilla-sh/flotilla/server/proxy"
	"github.com/flotilla-sh/flotilla/server/tunnel"
)

const userAgent = "flotilla"

// A connection is one member's clients, over sockets that no other member shares.
type connection struct {
	config   *rest.Config
	http     *http.Client
	kube     *kubernetes.Clientset
	dynamic  dynamic.Interface
	metadata metadata.Interface
	upstream *proxy.Upstream
	sockets  *connrotation.Dialer
}

// connect does no I/O. suspect is called when a request could not be made.
func connect(name string, s settings, dock *tunnel.Dock, suspect func()) (*connection, error) {
	config, err := route(s, dock)
	if err != nil {
		return nil, err
	}
	address, err := url.Parse(config.Host)
	if err != nil {
		return nil, err
	}
	c := &connection{sockets: connrotation.NewDialer(config.Dial), upstream: &proxy.Upstream{Name: "member " + name, URL: address}}
	if c.upstream.Transport, err = c.transport(config, address, utilnet.SetTransportDefaults); err != nil {
		return nil, err
	}
	if c.upstream.Upgrades, err = c.transport(config, address, utilnet.SetOldTransportDefaults); err != nil {
		return nil, err
	}

	guarded := &guard{next: c.upstream.Transport, limit: MaxReplyBytes, suspect: suspect}
	c.config = &rest.Config{Host: config.Host, Transport: guarded, QPS: -1, UserAgent: userAgent, WarningHandler: rest.NoWarnings{}}
	c.http = &http.Client{Transport: guarded}
	compact := rest.CopyConfig(c.config)
	compact.ContentType = runtime.ContentTypeProtobuf
	compact.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
	if c.kube, err = kubernetes.NewForConfigAndClient(compact, c.http); err != nil {
		return nil, err
	}
	if c.dynamic, err = dynamic.NewForConfigAndClient(c.config, c.http); err != nil {
		return nil, err
	}
	c.metadata, err = metadata.NewForConfigAndClient(c.config, c.http)
	return c, err
}

// route is the one place that tells a tunnel from a direct connection.
func route(s settings, dock *tunnel.Dock) (*rest.Config, error) {
	if s.agent {
		// The tunnel is encrypted already, and the agent adds the credentials.
		return &rest.Config{
			Host: "http://agent", UserAgent: userAgent, Proxy: http.ProxyURL(nil),
			Dial: func(ctx context.Context, _, _ string) (net.Conn, error) { return dock.Dial(ctx) },
		}, nil
	}
	config, err := s.config()
	if err != nil {
		return nil, err
	}
	config.Dial = (&net.Dialer{Timeout: probeTimeout}).DialContext
	return config, nil
}

// transport is made here because client-go would keep its own in a cache for the whole process.
func (c *connection) transport(config *rest.Config, address *url.URL, defaults func(*http.Transport) *http.Transport) (http.RoundTripper, error) {
	tlsConfig, err := rest.TLSConfigFor(config)
	if err != nil {
		return nil, fmt.Errorf("the certificates in its Secret cannot be used: %w", err)
	}
	return rest.HTTPWrappersForConfig(config, defaults(&http.Transport{
		Proxy: config.Proxy, DialContext: c.sockets.DialContext, TLSClientConfig: tlsConfig,
		MaxIdleConnsPerHost: 32, IdleConnTimeout: 90 * time.Second, MaxResponseHeaderBytes: 1 << 20,
		// On loopback, compression only costs both ends time.
		DisableCompression: net.ParseIP(address.Hostname()).IsLoopback(),
	}))
}
