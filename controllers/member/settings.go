package member

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/member/access"
	"github.com/flotilla-sh/flotilla/server/tunnel"
)

// Keys that we add to a member's Secret, for what a kubeconfig can say and the spec cannot.
const (
	ServerNameKey = "tls-server-name"
	ProxyURLKey   = "proxy-url"
)

// settings is everything that decides how a member is reached. Any change is a reason to reconnect.
type settings struct {
	agent, insecure, useAccount bool

	endpoint, secret, serverName, proxyURL string
	ca, certificate, key                   string
	bootstrapToken, accountToken           string
	// secretMissing is set when the Secret that the spec names does not exist.
	secretMissing bool
}

// settingsOf takes a nil secret for a missing one.
func settingsOf(spec corev1alpha1.FederatedClusterSpec, secret *corev1.Secret) settings {
	if spec.Connection == corev1alpha1.ConnectionAgent {
		return settings{agent: true}
	}
	s := settings{
		endpoint: strings.TrimSpace(spec.APIEndpoint), insecure: spec.Insecure, useAccount: spec.UseServiceAccountToken,
		secret: spec.SecretRef.Name, secretMissing: secret == nil,
	}
	if secret == nil {
		return s
	}
	// Values made with --from-file end in a newline, and on Windows may start with a byte-order mark.
	text := func(key string) string {
		return strings.TrimSpace(strings.TrimPrefix(string(secret.Data[key]), "\ufeff"))
	}
	s.ca, s.certificate, s.key = text(corev1alpha1.CertificateAuthorityKey), text(corev1alpha1.ClientCertificateKey), text(corev1alpha1.ClientKeyKey)
	s.serverName, s.proxyURL, s.bootstrapToken = text(ServerNameKey), text(ProxyURLKey), text(corev1alpha1.BootstrapTokenKey)
	if s.useAccount {
		s.accountToken = text(corev1alpha1.ServiceAccountTokenKey)
	}
	return s
}

// bootstrap returns the settings with only the user's own credentials.
func (s settings) bootstrap() settings {
	s.accountToken = ""
	return s
}

// config is the one place that tells a tunnel from a direct connection. Its errors quote nothing from the Secret.
func (s settings) config(agent *tunnel.Server) (*rest.Config, error) {
	if s.agent {
		// The tunnel is encrypted already, and the agent adds the credentials.
		return &rest.Config{Host: "http://agent", UserAgent: userAgent, Proxy: http.ProxyURL(nil), Dial: agent.DialContext}, nil
	}
	secret := access.Namespace + "/" + s.secret
	if s.secretMissing {
		return nil, fmt.Errorf("its Secret %s does not exist: create it, or run flotilla join again", secret)
	}
	config := &rest.Config{Host: s.endpoint, QPS: -1, UserAgent: userAgent, WarningHandler: rest.NoWarnings{}}
	if !strings.Contains(s.endpoint, "://") {
		config.Host = "https://" + s.endpoint
	}
	if address, err := url.Parse(config.Host); err != nil || address.Host == "" || address.User != nil {
		return nil, errors.New("spec.apiEndpoint is neither a URL nor host[:port]")
	}
	config.Insecure, config.ServerName = s.insecure, s.serverName
	if !s.insecure {
		config.CAData = []byte(s.ca)
	}

	switch {
	case s.accountToken != "":
		config.BearerToken = s.accountToken
	case s.bootstrapToken != "":
		config.BearerToken = s.bootstrapToken
	case s.certificate != "" && s.key != "":
		config.CertData, config.KeyData = []byte(s.certificate), []byte(s.key)
	default:
		return nil, fmt.Errorf("its Secret %s needs %s, or %s with %s", secret, corev1alpha1.BootstrapTokenKey, corev1alpha1.ClientCertificateKey, corev1alpha1.ClientKeyKey)
	}
	if strings.ContainsFunc(config.BearerToken, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return nil, fmt.Errorf("the token in its Secret %s has spaces, line breaks or bytes that are not ASCII", secret)
	}
	if s.proxyURL != "" {
		address, err := url.Parse(s.proxyURL)
		if err != nil || address.Host == "" {
			return nil, fmt.Errorf("%s in its Secret %s is not a URL", ProxyURLKey, secret)
		}
		config.Proxy = http.ProxyURL(address)
	}
	return config, nil
}
