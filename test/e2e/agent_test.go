package e2e

import (
	"context"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	certutil "k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/member/enroll"
	"github.com/flotilla-sh/flotilla/controllers/member/proxy"
	"github.com/flotilla-sh/flotilla/embed"
	"github.com/flotilla-sh/flotilla/server/pki"
	"github.com/flotilla-sh/flotilla/server/tunnel"
	"github.com/flotilla-sh/flotilla/test/fleet"
	"github.com/flotilla-sh/flotilla/test/stock"
)

func agentKey(t *testing.T) (keyPEM []byte, csr string) {
	keyPEM, err := keyutil.MakeEllipticPrivateKeyPEM()
	require.NoError(t, err)
	key, err := keyutil.ParsePrivateKeyPEM(keyPEM)
	require.NoError(t, err)
	request, err := certutil.MakeCSR(key, &pkix.Name{CommonName: "admin", Organization: []string{"system:masters"}}, nil, nil)
	require.NoError(t, err)
	return keyPEM, string(request)
}

func agentAsk(ctx context.Context, as *rest.Config, path string, asked enroll.Request) ([]byte, error) {
	body, err := json.Marshal(asked)
	if err != nil {
		return nil, err
	}
	result := kubernetes.NewForConfigOrDie(as).CoreV1().RESTClient().Post().AbsPath(path).Body(body).Do(ctx)
	if err := result.Error(); err != nil {
		return nil, err
	}
	var granted enroll.Response
	answer, _ := result.Raw()
	err = json.Unmarshal(answer, &granted)
	return []byte(granted.Certificate), err
}

func agentGet(ctx context.Context, as *rest.Config, path string) error {
	return kubernetes.NewForConfigOrDie(as).CoreV1().RESTClient().Get().AbsPath(path).Do(ctx).Error()
}

// assertConfined tries a write, and a read in somebody else's name.
func assertConfined(t *testing.T, config *rest.Config) {
	t.Helper()
	_, err := kubernetes.NewForConfigOrDie(config).CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "mine"}}, metav1.CreateOptions{})
	assert.True(t, apierrors.IsForbidden(err), err)
	disguised := rest.CopyConfig(config)
	disguised.Impersonate.UserName = "somebody"
	assert.True(t, apierrors.IsForbidden(agentGet(t.Context(), disguised, "/api/v1/secrets")))
}

func TestAgentIdentitiesAndJoinTokens(t *testing.T) {
	ctx, site := t.Context(), newJoinSite(t)
	f := fleet.Start(t, embed.Options{UnreadyAfter: time.Second})
	joinFile := filepath.Join(f.Options.DataDir, "join.kubeconfig")
	token, err := clientcmd.BuildConfigFromFlags("", joinFile)
	require.NoError(t, err)
	newToken := func(t *testing.T, ttl string) (path string, config *rest.Config) {
		result, err := joinCLI(t, f, "kubeconfig", "--join", "--ttl", ttl).Run(ctx)
		require.NoError(t, err)
		assert.Contains(t, result.Stderr, "works only on the hub's machine")
		path = filepath.Join(t.TempDir(), "join.kubeconfig")
		// As an editor on Windows would save it.
		require.NoError(t, os.WriteFile(path, []byte("\ufeff"+strings.ReplaceAll(result.Stdout, "\n", "\r\n")), 0o600))
		config, err = clientcmd.BuildConfigFromFlags("", path)
		require.NoError(t, err)
		return path, config
	}
	agent := func(join string) stock.Command {
		return joinCLI(t, f, "agent", "--join", join, "--name", "edge", "--member-kubeconfig", joinKubeconfig(t, site.config))
	}
	shortLived, expiring := newToken(t, "1s")
	// No binding may widen what a token or an agent can do.
	f.Apply(t, "", `
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: careless}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}]`)
	offLimits := []string{"/api", "/version", "/api/v1/secrets", "/apis/core.kubeadmiral.io/v1alpha1/federatedclusters", proxy.Path("manual") + "/api"}

	joinByHand(t, f, "direct", &rest.Config{Host: "https://127.0.0.1:1", BearerToken: "x"})
	fleet.Eventually(t, func(c *assert.CollectT) {
		_, err := agentAsk(ctx, expiring, enroll.RegisterPath, enroll.Request{})
		assert.True(c, apierrors.IsUnauthorized(err), err)
	}, "the short-lived token expires")
	key, csr := agentKey(t)

	t.Run("a token registers a new member and nothing else", func(t *testing.T) {
		info, err := os.Stat(joinFile)
		require.NoError(t, err)
		assert.Equal(t, os.FileMode(0o600), info.Mode().Perm())
		stored, _, err := enroll.LookUpToken(ctx, kubernetes.NewForConfigOrDie(f.Hub.RESTConfig()), enroll.TokenID(token.BearerToken))
		require.NoError(t, err)
		assert.WithinDuration(t, info.ModTime().Add(24*time.Hour), stored.Expires, fleet.Patience)
		for _, path := range append([]string{enroll.TunnelPath}, offLimits...) {
			assert.True(t, apierrors.IsForbidden(agentGet(ctx, token, path)), path)
		}
		assertConfined(t, token)
		_, err = agentAsk(ctx, token, enroll.RenewPath, enroll.Request{CSR: csr})
		assert.True(t, apierrors.IsForbidden(err), err)

		asked := enroll.Request{Name: "manual", Labels: map[string]string{"site": "plant"}, CSR: csr}
		var certificate []byte
		for range 2 {
			certificate, err = agentAsk(ctx, token, enroll.RegisterPath, asked)
			require.NoError(t, err, "the same key may ask again")
		}
		certificates, err := certutil.ParseCertsPEM(certificate)
		require.NoError(t, err)
		cluster := joinAwait(t, f, "manual", corev1alpha1.ClusterNotReachableReason, "the agent is not connected")
		assert.Equal(t, "CN=flotilla:agent:manual:"+string(cluster.UID), certificates[0].Subject.String())
		assert.Equal(t, asked.Labels, cluster.Labels)

		_, stranger := agentKey(t)
		block, _ := pem.Decode([]byte(csr))
		block.Bytes[len(block.Bytes)-1]++
		for refusal, asked := range map[string]enroll.Request{
			"the name manual is taken": {Name: "manual", CSR: stranger},
			"the name direct is taken": {Name: "direct", CSR: csr},
			"verification failure":     {Name: "manual", CSR: string(pem.EncodeToMemory(block))},
			"cannot name a member":     {Name: "a:b", CSR: csr},
			"Invalid value":            {Name: "new", CSR: csr, Labels: map[string]string{"a b": "c"}},
			"the limit is 64 KiB":      {Name: "new", CSR: strings.Repeat("x", 65<<10)},
		} {
			_, err := agentAsk(ctx, token, enroll.RegisterPath, asked)
			assert.ErrorContains(t, err, refusal)
		}
	})

	t.Run("an identity is good for its tunnel and renewal, until its member goes", func(t *testing.T) {
		certificate, err := agentAsk(ctx, token, enroll.RegisterPath, enroll.Request{Name: "manual", CSR: csr})
		require.NoError(t, err)
		identity := rest.AnonymousClientConfig(token)
		identity.CertData, identity.KeyData = certificate, key
		for _, path := range offLimits {
			assert.True(t, apierrors.IsForbidden(agentGet(ctx, identity, path)), path)
		}
		assertConfined(t, identity)
		_, err = agentAsk(ctx, identity, enroll.RegisterPath, enroll.Request{Name: "another", CSR: csr})
		assert.True(t, apierrors.IsForbidden(err), err)
		identity.CertData, err = agentAsk(ctx, identity, enroll.RenewPath, enroll.Request{Name: "direct", CSR: csr})
		require.NoError(t, err)
		http1 := rest.CopyConfig(identity)
		http1.NextProtos = []string{"http/1.1"}
		transport, err := rest.TransportFor(http1)
		require.NoError(t, err)
		streams, err := tunnel.Open(ctx, transport, identity.Host+enroll.TunnelPath, false)
		require.NoError(t, err)
		defer streams.Close()
		ended := make(chan error, 1)
		go func() {
			ended <- (&http.Server{Handler: http.NotFoundHandler(), ReadHeaderTimeout: fleet.Patience}).Serve(streams)
		}()

		joinCLI(t, f, "unjoin", "manual").Must(t)
		fleet.Eventually(t, func(c *assert.CollectT) { assert.Len(c, ended, 1) })
		_, successor := agentKey(t)
		_, err = agentAsk(ctx, token, enroll.RegisterPath, enroll.Request{Name: "manual", CSR: successor})
		require.NoError(t, err)
		assert.True(t, apierrors.IsGone(agentGet(ctx, identity, enroll.TunnelPath)))
		_, err = agentAsk(ctx, identity, enroll.RenewPath, enroll.Request{CSR: csr})
		assert.True(t, apierrors.IsGone(err), err)
	})

	t.Run("an agent that is refused says why and leaves nothing", func(t *testing.T) {
		assert.Contains(t, agent(shortLived).Fails(t), "expired or been revoked")
		assert.Contains(t, agent(f.Hub.Kubeconfig()).Fails(t), "is not a join kubeconfig")
		assert.Contains(t, agent(joinFile).With("--name", "direct").Fails(t), "the name direct is taken")
		site.untouched(t)
	})

	t.Run("an agent renews its certificate, and does not undo a forced unjoin", func(t *testing.T) {
		running := agent(joinFile).Background(t)
		cluster := joinAwait(t, f, "edge", corev1alpha1.ClusterReadyReason, "")
		require.NoError(t, running.Stop())
		assert.Empty(t, running.Stderr())

		secrets := site.kube.CoreV1().Secrets(corev1alpha1.SystemNamespace)
		authority, err := pki.Open(filepath.Join(f.Options.DataDir, "pki"))
		require.NoError(t, err)
		for _, life := range []time.Duration{time.Hour, -time.Hour} {
			secret, err := secrets.Get(ctx, "flotilla-agent", metav1.GetOptions{})
			require.NoError(t, err)
			issued, err := certutil.ParseCertsPEM(secret.Data[corev1.TLSCertKey])
			require.NoError(t, err)
			secret.Data[corev1.TLSCertKey], err = authority.SignClient(issued[0].PublicKey, issued[0].Subject.CommonName, nil, life)
			require.NoError(t, err)
			_, err = secrets.Update(ctx, secret, metav1.UpdateOptions{})
			require.NoError(t, err)
			running = agent(shortLived).Background(t) // whose token has expired
			fleet.Eventually(t, func(c *assert.CollectT) {
				secret, err := secrets.Get(ctx, "flotilla-agent", metav1.GetOptions{})
				require.NoError(c, err)
				assert.False(c, pki.Due(secret.Data[corev1.TLSCertKey], enroll.CertificateLife, time.Now()))
			})
			require.NoError(t, running.Stop())
		}
		assert.Equal(t, cluster.UID, joinAwait(t, f, "edge", corev1alpha1.ClusterNotReachableReason, "not connected").UID)
		lapsed, err := authority.IssueClient("admin", []string{"system:masters"}, -time.Hour)
		require.NoError(t, err)
		former := rest.AnonymousClientConfig(token)
		former.CertData, former.KeyData = lapsed.CertPEM, lapsed.KeyPEM
		_, err = agentAsk(ctx, former, enroll.RenewPath, enroll.Request{CSR: csr})
		assert.True(t, apierrors.IsForbidden(err), "nobody else's expired certificate is good for anything: %v", err)

		joinCLI(t, f, "unjoin", "edge", "--force").Must(t)
		assert.Contains(t, agent(joinFile).Fails(t), "use a new join kubeconfig")
		fresh, _ := newToken(t, "1h")
		running = agent(fresh).Background(t)
		assert.NotEqual(t, cluster.UID, joinAwait(t, f, "edge", corev1alpha1.ClusterReadyReason, "").UID)
		joinCLI(t, f, "unjoin", "edge").Must(t)
		require.NoError(t, running.Wait(ctx))
		site.untouched(t)
	})

	t.Run("a revoked token stops at once, and the next start replaces it", func(t *testing.T) {
		_, err := agentAsk(ctx, token, enroll.RegisterPath, enroll.Request{})
		require.True(t, apierrors.IsBadRequest(err), err)
		require.NoError(t, f.Client.DeleteAllOf(ctx, &corev1.Secret{}, client.InNamespace("kube-system")))
		_, err = agentAsk(ctx, token, enroll.RegisterPath, enroll.Request{Name: "late", CSR: csr})
		assert.True(t, apierrors.IsUnauthorized(err), err)

		f.Restart(t)
		replaced, err := clientcmd.BuildConfigFromFlags("", joinFile)
		require.NoError(t, err)
		assert.NotEqual(t, token.BearerToken, replaced.BearerToken)
		_, err = agentAsk(ctx, replaced, enroll.RegisterPath, enroll.Request{Name: "late", CSR: csr})
		assert.NoError(t, err)
	})

	t.Run("a token that has expired, or would last for years, is replaced", func(t *testing.T) {
		for _, left := range []time.Duration{-time.Hour, 10000 * time.Hour} {
			before, err := clientcmd.BuildConfigFromFlags("", joinFile)
			require.NoError(t, err)
			editObject(spot{t, f.Client, "kube-system"}, enroll.Token{Value: before.BearerToken}.Secret(), func(s *corev1.Secret) {
				s.Data["expiration"] = []byte(time.Now().Add(left).UTC().Format(time.RFC3339))
			})
			f.Restart(t)
			after, err := clientcmd.BuildConfigFromFlags("", joinFile)
			require.NoError(t, err)
			assert.NotEqual(t, before.BearerToken, after.BearerToken)
			_, err = agentAsk(ctx, before, enroll.RegisterPath, enroll.Request{Name: "late", CSR: csr})
			assert.True(t, apierrors.IsUnauthorized(err), err)
		}
	})

	t.Run("an agent forwards only to its own API server", func(t *testing.T) { agentStaysHome(t, site) })
}

// agentStaysHome plays a hub that asks an agent for other addresses.
func agentStaysHome(t *testing.T, site *joinSite) {
	var visits atomic.Int64
	neighbour := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { visits.Add(1) }))
	defer neighbour.Close()
	authority, err := pki.Open(t.TempDir())
	require.NoError(t, err)
	var changes atomic.Int64
	tunnels := tunnel.NewServer(func() { changes.Add(1) })
	defer tunnels.Close()
	routes := http.NewServeMux()
	routes.Handle(enroll.TunnelPath, tunnels)
	routes.HandleFunc(enroll.RegisterPath, func(w http.ResponseWriter, r *http.Request) {
		var asked enroll.Request
		assert.NoError(t, json.NewDecoder(r.Body).Decode(&asked))
		certificate, err := agentSign(authority, asked.CSR)
		assert.NoError(t, err)
		assert.NoError(t, json.NewEncoder(w).Encode(enroll.Response{Certificate: string(certificate)}))
	})
	hub := httptest.NewTLSServer(routes)
	defer hub.Close()

	join := joinKubeconfig(t, &rest.Config{Host: hub.URL, BearerToken: "abcdef.0123456789abcdef", TLSClientConfig: rest.TLSClientConfig{
		CAData: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: hub.Certificate().Raw}),
	}})
	command := stock.Command{Program: fleet.Binary(t), Args: []string{"agent", "--join", join, "--member-kubeconfig", joinKubeconfig(t, site.config)}}
	for i, tt := range []struct {
		podTraffic bool
		refusal    string
	}{{false, "start it with --pod-traffic"}, {true, "never dialled"}} {
		running := command.With(fmt.Sprint("--pod-traffic=", tt.podTraffic)).Background(t)
		fleet.Eventually(t, func(c *assert.CollectT) { assert.EqualValues(c, 2*i+1, changes.Load()) })
		assert.Equal(t, tt.podTraffic, tunnels.Relays())
		_, err := tunnels.Connect(t.Context(), neighbour.Listener.Addr().String())
		assert.ErrorContains(t, err, tt.refusal)

		// Asked as one asks a proxy, with the whole URL.
		asProxy := &http.Client{Transport: &http.Transport{
			Proxy:       http.ProxyURL(&url.URL{Scheme: "http", Host: "agent"}),
			DialContext: tunnels.DialContext,
		}}
		response, err := asProxy.Get(neighbour.URL + "/version")
		require.NoError(t, err)
		body, err := io.ReadAll(response.Body)
		require.NoError(t, errors.Join(err, response.Body.Close()))
		assert.Contains(t, string(body), "gitVersion")
		require.NoError(t, running.Stop())
		fleet.Eventually(t, func(c *assert.CollectT) { assert.EqualValues(c, 2*i+2, changes.Load()) })
	}
	assert.Zero(t, visits.Load())
}

func agentSign(authority *pki.Authority, csr string) ([]byte, error) {
	block, _ := pem.Decode([]byte(csr))
	request, err := x509.ParseCertificateRequest(block.Bytes)
	if err != nil {
		return nil, err
	}
	return authority.SignClient(request.PublicKey, "agent", nil, enroll.CertificateLife)
}
