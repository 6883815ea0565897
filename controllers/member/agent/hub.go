package agent

import (
	"bytes"
	"context"
	"crypto/x509/pkix"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	certutil "k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
	bootstraputil "k8s.io/cluster-bootstrap/token/util"

	"github.com/flotilla-sh/flotilla/controllers/member/access"
	"github.com/flotilla-sh/flotilla/controllers/member/enroll"
	"github.com/flotilla-sh/flotilla/server/tunnel"
)

const maxAnswerBytes = 1 << 20

// ReadJoinKubeconfig refuses any other kubeconfig, so that nobody ships an administrator's to a site by mistake.
func ReadJoinKubeconfig(path string) (*rest.Config, error) {
	config, err := access.ReadKubeconfig(path, "")
	if err != nil {
		return nil, err
	}
	if _, err := certutil.ParseCertsPEM(config.CAData); err != nil || !bootstraputil.IsValidBootstrapToken(config.BearerToken) {
		return nil, fmt.Errorf("%s is not a join kubeconfig, which holds the hub's CA and a join token. Get one on the hub with: flotilla kubeconfig --join", path)
	}
	return config, nil
}

// PortableJoinKubeconfig returns only the context that ReadJoinKubeconfig uses, with no reference to another file.
func PortableJoinKubeconfig(path string) (*clientcmdapi.Config, error) {
	file, err := clientcmd.LoadFromFile(path)
	if err != nil {
		return nil, err
	}
	if file.CurrentContext != "" { // Without one, the file has a single context.
		if err := clientcmdapi.MinifyConfig(file); err != nil {
			return nil, err
		}
	}
	return file, clientcmdapi.FlattenConfig(file)
}

// ParseHub accepts a hub's address as a URL or as host:port.
func ParseHub(address string) (string, error) {
	full := address
	if !strings.Contains(full, "://") {
		full = "https://" + full
	}
	if parsed, err := url.Parse(full); err != nil || parsed.Scheme != "https" || parsed.Hostname() == "" {
		return "", fmt.Errorf("%q is not a hub's address: write it as https://HOST:PORT", address)
	}
	return full, nil
}

// transport makes one HTTP/1.1 connection for each request. A nil identity uses the join token.
func (a *agent) transport(as *identity) (http.RoundTripper, error) {
	config := rest.AnonymousClientConfig(a.Join)
	config.UserAgent = "flotilla-agent"
	if as == nil {
		config.BearerToken = a.Join.BearerToken
	} else {
		config.CertData, config.KeyData = as.certificate, as.key
	}
	tlsConfig, err := rest.TLSConfigFor(config)
	if err != nil {
		return nil, err
	}
	transport := &http.Transport{Proxy: config.Proxy, DialContext: config.Dial, TLSClientConfig: tlsConfig, DisableKeepAlives: true}
	if transport.Proxy == nil {
		transport.Proxy = http.ProxyFromEnvironment
	}
	return rest.HTTPWrappersForConfig(config, statusTransport{transport})
}

func (a *agent) openTunnel(ctx context.Context, address string) (net.Listener, error) {
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	transport, err := a.transport(&a.identity)
	if err != nil {
		return nil, err
	}
	return tunnel.Open(ctx, transport, strings.TrimSuffix(address, "/")+enroll.TunnelPath, a.PodTraffic)
}

// requestCertificate completes a request with a CSR for the agent's key, and returns the certificate that the hub grants.
func (a *agent) requestCertificate(ctx context.Context, address, path string, as *identity, asked enroll.Request) ([]byte, error) {
	transport, err := a.transport(as)
	if err != nil {
		return nil, err
	}
	key, err := keyutil.ParsePrivateKeyPEM(a.identity.key)
	if err != nil {
		return nil, err
	}
	csr, err := certutil.MakeCSR(key, &pkix.Name{CommonName: a.identity.name}, nil, nil)
	if err != nil {
		return nil, err
	}
	asked.CSR = string(csr)
	body, err := json.Marshal(asked)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, strings.TrimSuffix(address, "/")+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	var granted enroll.Response
	if err := json.NewDecoder(io.LimitReader(response.Body, maxAnswerBytes)).Decode(&granted); err != nil {
		return nil, fmt.Errorf("read the hub's answer: %w", err)
	}
	return []byte(granted.Certificate), nil
}

// statusTransport turns the hub's Status answers into errors.
type statusTransport struct{ next http.RoundTripper }

func (r statusTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := r.next.RoundTrip(request)
	if err != nil || response.StatusCode < http.StatusMultipleChoices {
		return response, err
	}
	defer response.Body.Close()
	var status metav1.Status
	if json.NewDecoder(io.LimitReader(response.Body, maxAnswerBytes)).Decode(&status) != nil || status.Kind != "Status" {
		return nil, errors.New("the answer was " + response.Status)
	}
	return nil, &apierrors.StatusError{ErrStatus: status}
}
