package e2e

import (
	"bytes"
	"encoding/json"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	discoveryv1beta1 "k8s.io/api/discovery/v1beta1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	mcsv1beta1 "sigs.k8s.io/mcs-api/pkg/apis/v1beta1"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/embed"
	"github.com/flotilla-sh/flotilla/server"
	"github.com/flotilla-sh/flotilla/server/pki"
	"github.com/flotilla-sh/flotilla/storage"
	"github.com/flotilla-sh/flotilla/test/fleet"
)

// gatedMember is a real API server that the hub reaches through a gate, which can make it old, strict or silent.
type gatedMember struct {
	client client.Client
	gate   *httptest.Server
	// old serves slices as Kubernetes 1.19 does: in v1beta1 only, and without the newer fields.
	old, refusesCRDs, down atomic.Bool
	// writes lists the hub's writes of slices, Services, exports and imports.
	mu     sync.Mutex
	writes []string
}

// takeWrites returns those since the last call.
func (m *gatedMember) takeWrites() (writes []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	writes, m.writes = m.writes, nil
	return writes
}

func startGatedMember(t *testing.T) *gatedMember {
	dir := t.TempDir()
	store, err := storage.Open(t.Context(), storage.Config{File: filepath.Join(dir, "member.db"), Disposable: true})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, store.Close()) })
	authority, err := pki.Open(filepath.Join(dir, "pki"))
	require.NoError(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	// Only this role serves v1beta1.
	plane, err := server.Start(t.Context(), server.Config{Name: "gated", Role: server.Hub, Store: store, Authority: authority, Listener: listener})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, plane.Close()) })

	m, config := &gatedMember{}, plane.RESTConfig()
	config.ContentType, config.AcceptContentTypes = "", ""
	m.client, err = client.New(config, client.Options{Scheme: embed.Scheme()})
	require.NoError(t, err)
	target, err := url.Parse(config.Host)
	require.NoError(t, err)
	proxy := &httputil.ReverseProxy{FlushInterval: -1, ErrorLog: log.New(io.Discard, "", 0), Rewrite: func(r *httputil.ProxyRequest) {
		r.SetURL(target)
		r.Out.Header.Del("Authorization")
	}}
	proxy.Transport, err = rest.TransportFor(config)
	require.NoError(t, err)

	m.gate = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if code := m.inspect(r); code != http.StatusOK {
			http.Error(w, http.StatusText(code), code)
			return
		}
		proxy.ServeHTTP(w, r)
	}))
	m.gate.Config.ErrorLog = proxy.ErrorLog
	m.gate.StartTLS()
	t.Cleanup(m.gate.Close)
	return m
}

func (m *gatedMember) inspect(r *http.Request) int {
	path, write := r.URL.Path+"/", r.Method != http.MethodGet
	switch {
	case m.down.Load():
		return http.StatusBadGateway
	case m.refusesCRDs.Load() && write && strings.Contains(path, "/customresourcedefinitions/"):
		return http.StatusForbidden
	case m.old.Load() && strings.HasPrefix(path, "/apis/discovery.k8s.io/v1/"), !m.old.Load() && strings.HasPrefix(path, "/apis/discovery.k8s.io/v1beta1/"):
		return http.StatusNotFound
	case !write || !strings.Contains(path, "/endpointslices/") && !strings.Contains(path, "/services/") && !strings.Contains(path, mcsv1beta1.GroupName):
		return http.StatusOK
	}
	m.mu.Lock()
	m.writes = append(m.writes, r.Method+" "+path)
	m.mu.Unlock()
	if !strings.HasPrefix(path, "/apis/discovery.k8s.io/v1beta1/") || r.Method == http.MethodDelete {
		return http.StatusOK
	}

	slice := &discoveryv1beta1.EndpointSlice{}
	body, err := io.ReadAll(r.Body)
	if err == nil {
		_, _, err = scheme.Codecs.UniversalDeserializer().Decode(body, nil, slice)
	}
	for i, e := range slice.Endpoints {
		slice.Endpoints[i] = discoveryv1beta1.Endpoint{
			Addresses: e.Addresses, Hostname: e.Hostname, TargetRef: e.TargetRef, Topology: e.Topology,
			Conditions: discoveryv1beta1.EndpointConditions{Ready: e.Conditions.Ready},
		}
	}
	if err == nil {
		body, err = json.Marshal(slice)
	}
	if err != nil {
		return http.StatusBadRequest
	}
	r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	r.Header.Set("Content-Type", "application/json")
	return http.StatusOK
}

func (m *gatedMember) cut() {
	m.down.Store(true)
	m.gate.CloseClientConnections()
}

func (m *gatedMember) join(t *testing.T, f *fleet.Fleet, name string) {
	require.NoError(t, f.Client.Create(t.Context(), &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: corev1alpha1.SystemNamespace, Name: name},
		Data:       map[string][]byte{corev1alpha1.BootstrapTokenKey: []byte("any")},
	}))
	require.NoError(t, f.Client.Create(t.Context(), &corev1alpha1.FederatedCluster{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       corev1alpha1.FederatedClusterSpec{APIEndpoint: m.gate.URL, Insecure: true, SecretRef: corev1alpha1.LocalSecretReference{Name: name}},
	}))
}

func servicesReady(status string, words ...string) func(*assert.CollectT, *corev1alpha1.FederatedCluster) {
	return func(c *assert.CollectT, cluster *corev1alpha1.FederatedCluster) {
		var text string
		for _, condition := range cluster.Status.Conditions {
			if condition.Type == "ServicesReady" {
				text = string(condition.Status) + " " + condition.Message
			}
		}
		for _, word := range append(words, status) {
			assert.Contains(c, text, word)
		}
	}
}

// TestServicesThroughOutages has a sandbox, a member with only v1beta1, and a current one.
func TestServicesThroughOutages(t *testing.T) {
	t.Parallel()
	oldMember, newMember := startGatedMember(t), startGatedMember(t)
	oldMember.old.Store(true)
	newMember.refusesCRDs.Store(true)
	// Writes are counted first, and on a starved machine a member that turned unready would add some.
	f := fleet.Start(t, embed.Options{Sandboxes: 1, UnreadyAfter: fleet.Patience, FailoverAfter: time.Hour})
	oldMember.join(t, f, "old")
	newMember.join(t, f, "new")
	a := newApp(t, f)
	old, current := spot{t, oldMember.client, a.namespace}, spot{t, newMember.client, a.namespace}

	t.Log("a member that refuses the CRDs says so, and gets them once it may")
	awaitObject(a.clusterWide(), "new", servicesReady("False", "install CRD serviceexports.multicluster.x-k8s.io"))
	newMember.refusesCRDs.Store(false)
	newMember.gate.CloseClientConnections()

	t.Log("both provide and consume, and neither gets simulated endpoints")
	a.apply(servicesWeb, servicesExposure(""))
	a.in(1).publishSlice("web-a", "192.0.2.99")
	old.publishSlice("web-a", "192.0.2.1")
	current.publishSlice("web-a", "192.0.2.2")
	awaitObject(a.clusterWide(), "new", servicesReady("True"))
	awaitObject(a.clusterWide(), "old", servicesReady("True"))
	old.createNamed("web", &mcsv1beta1.ServiceExport{})
	assert.Equal(t, "north", *current.awaitEndpoints(servicesDispatched, "192.0.2.1 http,admin")[0].Endpoints[0].Zone)
	assert.Nil(t, old.awaitEndpoints(servicesDispatched, "192.0.2.2 http,admin")[0].Endpoints[0].Conditions.Serving, "the gate drops newer fields")
	a.in(1).awaitEndpoints(servicesDispatched, "192.0.2.1 http,admin", "192.0.2.2 http,admin")
	current.createNamed("web", &mcsv1beta1.ServiceExport{})
	settle := func() {
		t.Helper()
		awaitObject(a.spot, "web", exposureSays("ServiceApplied=True"), exposureSays("EndpointsReachable=False/SimulatedEndpoints", "member-1"),
			func(c *assert.CollectT, mcs *multiClusterService) {
				for _, condition := range mcs.Status.Conditions {
					assert.NotContains(c, condition.Message, "Waiting")
				}
			})
		for _, s := range []spot{old, current} {
			awaitObject(s, "web", exportSays("Ready=True"), exportSays("Conflict=False"))
			awaitObject(s, "web", importSays("Ready=True"), func(c *assert.CollectT, imp *mcsv1beta1.ServiceImport) { assert.Len(c, imp.Status.Clusters, 2) })
		}
	}
	settle()
	old.awaitEndpoints(servicesImported, "192.0.2.1 http,admin", "192.0.2.2 http,admin")
	current.awaitEndpoints(servicesImported, "192.0.2.1 http,admin", "192.0.2.2 http,admin")

	t.Log("a change costs one write for each copy and none on the hub, even with a restart in between")
	exposure := awaitObject[multiClusterService](a.spot, "web")
	oldMember.takeWrites()
	current.publishSlice("web-a", "192.0.2.3")
	old.awaitEndpoints(servicesDispatched, "192.0.2.3 http,admin")
	old.awaitEndpoints(servicesImported, "192.0.2.1 http,admin", "192.0.2.3 http,admin")
	require.NoError(t, f.Hub.Close())
	deleteObject[discoveryv1.EndpointSlice](current, "web-a")
	current.publishSlice("web-b", "192.0.2.4")
	f.Restart(t)
	old.awaitEndpoints(servicesDispatched, "192.0.2.4 http,admin")
	old.awaitEndpoints(servicesImported, "192.0.2.1 http,admin", "192.0.2.4 http,admin")
	current.awaitEndpoints(servicesImported, "192.0.2.1 http,admin", "192.0.2.4 http,admin")
	settle()
	assert.Len(t, oldMember.takeWrites(), 2+4, "two updates, then two creations and two deletions")
	assert.Equal(t, exposure, awaitObject[multiClusterService](a.spot, "web"))

	t.Log("within the grace period an unreachable provider's endpoints stay ready")
	f.Options.UnreadyAfter = 5 * time.Second
	f.Restart(t)
	oldMember.cut()
	awaitObject(a.spot, "web", exposureSays("EndpointSliceDispatched=False", "old is not ready"))
	current.awaitEndpoints(servicesDispatched, "192.0.2.1 http,admin")
	imp := awaitObject[mcsv1beta1.ServiceImport](current, "web")

	t.Log("after it they are not ready, unless no others are, though this hub has never heard from the provider")
	f.Options.FailoverAfter = time.Second
	f.Restart(t)
	current.awaitEndpoints(servicesDispatched, "192.0.2.1 http,admin unready")
	current.awaitEndpoints(servicesImported, "192.0.2.1 http,admin unready", "192.0.2.4 http,admin")
	awaitObject(a.spot, "web", exposureSays("EndpointsReachable=False/SimulatedEndpoints,ProviderSilent", "old"))
	deleteObject[mcsv1beta1.ServiceExport](current, "web")
	current.publishSlice("web-b")
	current.awaitEndpoints(servicesDispatched, "192.0.2.1 http,admin")
	current.awaitEndpoints(servicesImported, "192.0.2.1 http,admin")
	kept := awaitObject[mcsv1beta1.ServiceImport](current, "web")
	assert.Equal(t, imp.UID, kept.UID)
	assert.Equal(t, imp.Spec, kept.Spec)

	t.Log("it holds up no deletion, and is swept when it returns, by then with only v1")
	deleteObject[multiClusterService](a.spot, "web")
	awaitAbsent[multiClusterService](a.spot, "web")
	current.awaitEndpoints(servicesDispatched)
	old.awaitEndpoints(servicesDispatched, "192.0.2.4 http,admin")
	old.publishSlice("web-a", "192.0.2.5")
	oldMember.old.Store(false)
	oldMember.down.Store(false)
	old.awaitEndpoints(servicesDispatched)
	current.awaitEndpoints(servicesImported, "192.0.2.5 http,admin")
}
