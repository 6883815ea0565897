package member

import (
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

	"github.com/flotilla-sh/flotilla/controllers/member/compact"
	"github.com/flotilla-sh/flotilla/server/proxy"
	"github.com/flotilla-sh/flotilla/server/tunnel"
)

const userAgent = "flotilla"

// clients reach one member, over sockets that no other member shares.
type clients struct {
	config   *rest.Config
	http     *http.Client
	kube     *kubernetes.Clientset
	dynamic  dynamic.Interface
	metadata metadata.Interface
	upstream *proxy.Upstream
	sockets  *connrotation.Dialer
	guard    *guardedTransport
}

// newClients does no I/O. requestFailed is called when a request gets no response.
func newClients(name string, s settings, agent *tunnel.Server, requestFailed func()) (*clients, error) {
	config, err := s.config(agent)
	if err != nil {
		return nil, err
	}
	if config.Dial == nil {
		config.Dial = (&net.Dialer{Timeout: probeTimeout}).DialContext
	}
	address, err := url.Parse(config.Host)
	if err != nil {
		return nil, err
	}
	c := &clients{sockets: connrotation.NewDialer(keepingSockets(config.Dial)), upstream: &proxy.Upstream{Name: "member " + name, URL: address}}
	if c.upstream.Transport, err = c.transport(config, address, utilnet.SetTransportDefaults); err != nil {
		return nil, err
	}
	if c.upstream.Upgrades, err = c.transport(config, address, utilnet.SetOldTransportDefaults); err != nil {
		return nil, err
	}

	c.guard = &guardedTransport{next: c.upstream.Transport, limit: maxReplyBytes, requestFailed: requestFailed}
	c.config = &rest.Config{Host: config.Host, Transport: compact.Transport(c.guard), QPS: -1, UserAgent: userAgent, WarningHandlerWithContext: warningHandler{}}
	c.http = &http.Client{Transport: c.config.Transport}
	protobuf := rest.CopyConfig(c.config)
	protobuf.ContentType = runtime.ContentTypeProtobuf
	protobuf.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
	if c.kube, err = kubernetes.NewForConfigAndClient(protobuf, c.http); err != nil {
		return nil, err
	}
	if c.dynamic, err = dynamic.NewForConfigAndClient(c.config, c.http); err != nil {
		return nil, err
	}
	c.metadata, err = metadata.NewForConfigAndClient(c.config, c.http)
	return c, err
}

// transport builds a transport by hand, because client-go would keep its own in a cache for the whole process.
func (c *clients) transport(config *rest.Config, address *url.URL, defaults func(*http.Transport) *http.Transport) (http.RoundTripper, error) {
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
