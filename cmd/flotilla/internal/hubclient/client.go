// Package hubclient reaches a hub, and its members through the hub's proxy, with
// the caller's own credentials. It also finds what a name on the command line means.
package hubclient

import (
	"strings"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/flotilla-sh/flotilla/controllers/member/compact"
	"github.com/flotilla-sh/flotilla/controllers/member/proxy"
	"github.com/flotilla-sh/flotilla/embed"
)

// Client is a client of a hub or of a member.
type Client struct {
	client.WithWatch
	Config *rest.Config
	// Kube is the typed client of the built-in kinds and of discovery.
	Kube kubernetes.Interface
}

// New makes no request.
func New(config *rest.Config) (c *Client, err error) {
	config = rest.CopyConfig(config)
	config.Wrap(compact.Transport)
	c = &Client{Config: config}
	if c.Kube, err = kubernetes.NewForConfig(config); err == nil {
		c.WithWatch, err = client.NewWithWatch(config, client.Options{Scheme: embed.Scheme()})
	}
	return c, err
}

// MemberConfig reaches a member through the hub's proxy.
func (c *Client) MemberConfig(name string) *rest.Config {
	proxied := rest.CopyConfig(c.Config)
	proxied.Host = strings.TrimSuffix(proxied.Host, "/") + proxy.Path(name)
	return proxied
}
