package e2e

import (
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/embed"
	"github.com/flotilla-sh/flotilla/test/fleet"
)

// gate stands between the hub and a member without controllers. It counts the hub's writes and can fail its requests.
type gate struct {
	// client goes round the gate.
	client client.WithWatch
	server *httptest.Server
	// claimWrites counts those to the hub's own namespace, and writes all others.
	writes, claimWrites atomic.Int64
	refuse              atomic.Pointer[func(*http.Request) bool]
}

// joinGated joins a new member by a hand-written FederatedCluster and Secret.
func joinGated(t *testing.T, f *fleet.Fleet, name string) *gate {
	config := fleet.Bare(t)
	target, err := url.Parse(config.Host)
	require.NoError(t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.FlushInterval, proxy.ErrorLog = -1, log.New(io.Discard, "", 0)
	proxy.Transport, err = rest.TransportFor(config)
	require.NoError(t, err)

	g := &gate{}
	g.client, err = client.NewWithWatch(config, client.Options{Scheme: embed.Scheme()})
	require.NoError(t, err)
	g.server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if refuse := g.refuse.Load(); refuse != nil && (*refuse)(r) {
			http.Error(w, "refused by the test", http.StatusServiceUnavailable)
			return
		}
		switch {
		case r.Method == http.MethodGet:
		case r.URL.Path == "/api/v1/namespaces/"+corev1alpha1.SystemNamespace:
			g.claimWrites.Add(1)
		default:
			g.writes.Add(1)
		}
		r.Header.Del("Authorization")
		proxy.ServeHTTP(w, r)
	}))
	g.server.EnableHTTP2, g.server.Config.ErrorLog = true, proxy.ErrorLog
	g.server.StartTLS()
	t.Cleanup(func() {
		g.fail(func(*http.Request) bool { return true })
		g.server.Close()
	})

	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: g.server.Certificate().Raw})
	f.Apply(t, corev1alpha1.SystemNamespace, fmt.Sprintf(`---
{apiVersion: v1, kind: Secret, metadata: {name: %[1]s}, stringData: {certificate-authority-data: %[2]q, bootstrap-token-data: any}}
---
{apiVersion: core.kubeadmiral.io/v1alpha1, kind: FederatedCluster, metadata: {name: %[1]s}, spec: {apiEndpoint: %[3]q, secretRef: {name: %[1]s}}}`,
		name, authority, g.server.URL))
	awaitReadiness(t, f, name, true)
	return g
}

// fail refuses the requests that match from now on, and cuts those in progress. nil refuses none.
func (g *gate) fail(match func(*http.Request) bool) {
	if match == nil {
		g.refuse.Store(nil)
		return
	}
	g.refuse.Store(&match)
	g.server.CloseClientConnections()
}

func (g *gate) in(a app) spot {
	return spot{a.t, g.client, a.namespace}
}

func awaitReadiness(t *testing.T, f *fleet.Fleet, member string, ready bool) {
	t.Helper()
	awaitObject(spot{t, f.Client, ""}, member, func(c *assert.CollectT, m *corev1alpha1.FederatedCluster) {
		assert.Equal(c, ready, m.IsReady(), "%+v", m.Status.Conditions)
	})
}
