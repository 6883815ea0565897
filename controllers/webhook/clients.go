// Package webhook calls scheduler plugins over HTTP.
//
// It speaks KubeAdmiral's v1alpha1 payloads. Anything but a well-formed answer is an
// error and never a rejection, so that an outage cannot take a workload off a member.
package webhook

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide/schedule"
)

const (
	payloadVersion = "v1alpha1"
	defaultTimeout = 5 * time.Second
)

// Clients keeps one connection pool for each configuration. The zero value is ready.
type Clients struct {
	mu     sync.Mutex
	byName map[string]cachedClient
}

type cachedClient struct {
	uid        types.UID
	generation int64
	client     *client
}

// For returns the plugin that a configuration describes, rebuilt after any edit.
func (c *Clients) For(config *corev1alpha1.SchedulerPluginWebhookConfiguration) (schedule.Webhook, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	old, ok := c.byName[config.Name]
	if ok && old.uid == config.UID && old.generation == config.Generation {
		return old.client, nil
	}
	fresh, errs := newClient(config)
	if len(errs) > 0 {
		return nil, fmt.Errorf("SchedulerPluginWebhookConfiguration %s: %w", config.Name, errs.ToAggregate())
	}
	if ok {
		old.client.http.CloseIdleConnections()
	}
	if c.byName == nil {
		c.byName = map[string]cachedClient{}
	}
	c.byName[config.Name] = cachedClient{uid: config.UID, generation: config.Generation, client: fresh}
	return fresh, nil
}

// Close drops every idle connection.
func (c *Clients) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, entry := range c.byName {
		entry.client.http.CloseIdleConnections()
	}
	clear(c.byName)
}

// Validate finds what can never work in a configuration.
func Validate(config *corev1alpha1.SchedulerPluginWebhookConfiguration) field.ErrorList {
	_, errs := newClient(config)
	return errs
}

func newClient(config *corev1alpha1.SchedulerPluginWebhookConfiguration) (*client, field.ErrorList) {
	spec, path := config.Spec, field.NewPath("spec")
	tlsConfig, errs := newTLSConfig(spec.TLSConfig, path.Child("tlsConfig"))
	if slices.Contains(schedule.PluginNames(), config.Name) {
		errs = append(errs, field.Invalid(field.NewPath("metadata", "name"), config.Name, "is the name of a built-in plugin; choose another"))
	}
	if !slices.Contains(spec.PayloadVersions, payloadVersion) {
		errs = append(errs, field.Invalid(path.Child("payloadVersions"), spec.PayloadVersions, "must include "+payloadVersion+", the only version there is"))
	}
	base, err := url.Parse(spec.URLPrefix)
	if err != nil || (base.Scheme != "http" && base.Scheme != "https") || base.Host == "" {
		errs = append(errs, field.Invalid(path.Child("urlPrefix"), field.OmitValueType{}, "must be a URL that starts with http:// or https://"))
	}
	if spec.HTTPTimeout.Duration < 0 {
		errs = append(errs, field.Invalid(path.Child("httpTimeout"), spec.HTTPTimeout.Duration.String(), "must not be negative"))
	}
	if len(errs) > 0 {
		return nil, errs
	}
	return &client{
		base: base, filterPath: spec.FilterPath, scorePath: spec.ScorePath, selectPath: spec.SelectPath, timedOut: sets.New[string](),
		http: &http.Client{
			Timeout: cmp.Or(spec.HTTPTimeout.Duration, defaultTimeout),
			// Members' details go to the configured address and to no other.
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
			Transport: &http.Transport{
				Proxy: http.ProxyFromEnvironment, TLSClientConfig: tlsConfig, ForceAttemptHTTP2: true,
				MaxIdleConnsPerHost: 16, IdleConnTimeout: time.Minute,
			},
		},
	}, nil
}

func newTLSConfig(spec *corev1alpha1.WebhookTLSConfig, path *field.Path) (*tls.Config, field.ErrorList) {
	if spec == nil {
		return nil, nil
	}
	var errs field.ErrorList
	config := &tls.Config{ServerName: spec.ServerName, InsecureSkipVerify: spec.Insecure}
	if len(spec.CAData) > 0 {
		if spec.Insecure {
			errs = append(errs, field.Forbidden(path.Child("insecure"), "caData would be ignored; remove one of them"))
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(spec.CAData) {
			errs = append(errs, field.Invalid(path.Child("caData"), field.OmitValueType{}, "must be PEM certificates, in base64"))
		}
	}
	if len(spec.CertData)+len(spec.KeyData) > 0 {
		pair, err := tls.X509KeyPair(spec.CertData, spec.KeyData)
		if err != nil {
			errs = append(errs, field.Invalid(path.Child("certData"), field.OmitValueType{}, "must be a PEM certificate, in base64, with its key in keyData: "+err.Error()))
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, errs
}
