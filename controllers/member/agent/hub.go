package agent

import (
	"bytes"
	"context"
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

// hub is one address of the hub.
type hub struct {
	address string
	join    *rest.Config
}

func (a *agent) hub(address string) hub {
	return hub{address: strings.TrimSuffix(address, "/"), join: a.Join}
}

// transport makes one HTTP/1.1 connection for each request. A nil identity uses the join token.
func (h hub) transport(as *identity) (http.RoundTripper, error) {
	config := rest.AnonymousClientConfig(h.join)
	config.UserAgent = "flotilla-agent"
	if as == nil {
		config.BearerToken = h.join.BearerToken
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
	return rest.HTTPWrappersForConfig(config, refusals{transport})
}

func (h hub) openTunnel(ctx context.Context, as identity, podTraffic bool) (net.Listener, error) {
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	transport, err := h.transport(&as)
	if err != nil {
		return nil, err
	}
	return tunnel.Open(ctx, transport, h.address+enroll.TunnelPath, podTraffic)
}

// ask returns the certificate that the hub grants.
func (h hub) ask(ctx context.Context, path string, as *identity, asked enroll.Request) ([]byte, error) {
	transport, err := h.transport(as)
	if err != nil {
		return nil, err
	}
	body, err := json.Marshal(asked)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, h.address+path, bytes.NewReader(body))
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

// refusals turns the hub's Status answers into errors.
type refusals struct{ next http.RoundTripper }

func (r refusals) RoundTrip(request *http.Request) (*http.Response, error) {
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
