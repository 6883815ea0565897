package server

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/rest"

	"github.com/flotilla-sh/flotilla/server/pki"
)

func TestAccess(t *testing.T) {
	greet := func(text string) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			user, _ := request.UserFrom(r.Context())
			_, limited := r.Context().Deadline()
			fmt.Fprint(w, text, " ", user.GetName(), " ", limited)
		}
	}
	metrics := prometheus.NewRegistry()
	metrics.MustRegister(prometheus.NewGauge(prometheus.GaugeOpts{Name: "own_gauge"}), collectors.NewGoCollector())

	config := newConfig(t, Hub)
	config.Metrics = metrics
	config.Propagated = func(_ context.Context, account *corev1.ServiceAccount) bool {
		return account.Labels["propagated"] != ""
	}
	config.Intercept = func(next http.Handler) http.Handler {
		paths := http.NewServeMux()
		paths.Handle("/", next)
		paths.Handle("/intercepted", greet("intercepted"))
		return paths
	}
	p := startPlane(t, config)
	admin, alice := p.withCertificate(t, pki.Forever, "admin", "system:masters"), p.withCertificate(t, pki.Forever, "alice")
	expect := func(t assert.TestingT, config *rest.Config, path string, wantStatus int, wantBody string) {
		status, body := get(p.life, config, path)
		assert.Equal(t, wantStatus, status, "%s: %s", path, body)
		assert.Contains(t, body, wantBody, path)
	}

	t.Run("strangers see health and version only", func(t *testing.T) {
		for _, path := range []string{"/healthz", "/livez", "/readyz"} {
			expect(t, p.anonymous(), path, http.StatusOK, "ok")
		}
		expect(t, p.anonymous(), "/version", http.StatusOK, `"gitVersion": "`+kubernetesVersion+`"`)
		for _, path := range []string{"/", "/api", "/api/v1/namespaces", "/openapi/v3", "/metrics", "/debug/pprof/heap", "/intercepted"} {
			expect(t, p.anonymous(), path, http.StatusUnauthorized, "")
		}
	})

	t.Run("wrong credentials are refused", func(t *testing.T) {
		other := testPlane{Plane: &Plane{frontend: p.frontend, config: newConfig(t, Hub)}}
		foreign := other.withCertificate(t, time.Hour, "admin", "system:masters")
		foreign.CAData = admin.CAData
		expect(t, foreign, "/api", http.StatusUnauthorized, "")
		expect(t, p.withCertificate(t, -time.Hour, "admin", "system:masters"), "/api", http.StatusUnauthorized, "")

		copied := p.RESTConfig()
		copied.BearerToken = "wrong"
		expect(t, copied, "/api", http.StatusUnauthorized, "")
	})

	t.Run("roles decide", func(t *testing.T) {
		expect(t, alice, "/api/v1/namespaces/default/services", http.StatusForbidden, "alice")
		p.create(t, `{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: alice, namespace: default},
			roleRef: {kind: ClusterRole, name: view}, subjects: [{kind: User, name: alice}]}`)
		eventually(t, func(c *assert.CollectT) {
			expect(c, alice, "/api/v1/namespaces/default/services", http.StatusOK, "kubernetes")
		})
		expect(t, alice, "/api/v1/namespaces/default/secrets", http.StatusForbidden, "")
	})

	t.Run("Intercept comes before authorization and the timeout", func(t *testing.T) {
		expect(t, alice, "/not-intercepted", http.StatusForbidden, "")
		expect(t, alice, "/intercepted", http.StatusOK, "intercepted alice false")

		asBob, aliceAsBob := rest.CopyConfig(admin), rest.CopyConfig(alice)
		asBob.Impersonate.UserName, aliceAsBob.Impersonate.UserName = "bob", "bob"
		expect(t, asBob, "/intercepted", http.StatusOK, "intercepted bob")
		expect(t, aliceAsBob, "/intercepted", http.StatusForbidden, "impersonate")
	})

	t.Run("metrics of both registries", func(t *testing.T) {
		expect(t, alice, "/metrics", http.StatusForbidden, "")
		expect(t, admin, "/metrics", http.StatusOK, "\nown_gauge 0\n")
		_, body := get(t.Context(), admin, "/metrics")
		assert.True(t, strings.Contains(body, "\napiserver_request_total{"))
		assert.Equal(t, 1, strings.Count(body, "\ngo_goroutines "))
	})

	t.Run("bootstrap tokens work until they expire, and are then removed", func(t *testing.T) {
		const secret = `{apiVersion: v1, kind: Secret, type: bootstrap.kubernetes.io/token, metadata: {name: bootstrap-token-%[1]s, namespace: kube-system},
			stringData: {token-id: %[1]s, token-secret: 0123456789abcdef, usage-bootstrap-authentication: "true", expiration: %q}}`
		p.create(t, secret, "future", time.Now().Add(time.Hour).Format(time.RFC3339))
		eventually(t, func(c *assert.CollectT) {
			expect(c, p.withToken("future.0123456789abcdef"), "/intercepted", http.StatusOK, "system:bootstrap:future")
		})
		expired := p.create(t, secret, "passed", time.Now().Add(-time.Hour).Format(time.RFC3339))
		expect(t, p.withToken("passed.0123456789abcdef"), "/intercepted", http.StatusUnauthorized, "")
		expired.awaitGone(t)
	})

	t.Run("a propagated ServiceAccount has no token", func(t *testing.T) {
		account := p.create(t, `{apiVersion: v1, kind: ServiceAccount, metadata: {name: operator, namespace: default}}`)
		issue := func() (*authenticationv1.TokenRequest, error) {
			return p.kube.CoreV1().ServiceAccounts("default").CreateToken(t.Context(), "operator", &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
		}
		used, err := issue()
		require.NoError(t, err)
		expect(t, p.withToken(used.Status.Token), "/intercepted", http.StatusOK, "system:serviceaccount:default:operator")
		earlier, err := issue()
		require.NoError(t, err)

		_, err = account.client.Patch(t.Context(), "operator", types.MergePatchType, []byte(`{"metadata":{"labels":{"propagated":"yes"}}}`), metav1.PatchOptions{})
		require.NoError(t, err)
		_, err = issue()
		assert.ErrorContains(t, err, "ask a member for the token")
		expect(t, p.withToken(earlier.Status.Token), "/intercepted", http.StatusUnauthorized, "")
	})

	t.Run("a client certificate near its end earns a warning", func(t *testing.T) {
		var warnings lines
		for life, want := range map[time.Duration]bool{24 * time.Hour: true, 60 * 24 * time.Hour: false} {
			config := p.withCertificate(t, life, "alice")
			config.WarningHandler = &warnings
			expect(t, config, "/api", http.StatusOK, "")
			assert.Equal(t, want, strings.Contains(warnings.take(), "your client certificate expires on"), life)
		}
	})

	t.Run("a new name is served to old kubeconfigs", func(t *testing.T) {
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM(admin.CAData)
		dial := func() error {
			conn, err := tls.Dial("tcp", p.frontend.address, &tls.Config{RootCAs: roots, ServerName: "hub.example.com"})
			if err != nil {
				return err
			}
			return conn.Close()
		}
		require.ErrorContains(t, dial(), "not hub.example.com")
		require.NoError(t, p.SetHosts([]string{"hub.example.com"}))
		assert.NoError(t, dial())
	})
}
