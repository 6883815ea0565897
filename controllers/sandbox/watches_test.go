package sandbox

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	infrav1 "github.com/flotilla-sh/flotilla/api/infrastructure/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/kinds"
	"github.com/flotilla-sh/flotilla/controllers/problem"
	"github.com/flotilla-sh/flotilla/server"
	"github.com/flotilla-sh/flotilla/server/pki"
	"github.com/flotilla-sh/flotilla/storage"
)

// replies records all that a client is sent.
type replies struct {
	mu   sync.Mutex
	text strings.Builder
}

func (r *replies) Write(data []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.text.Write(data)
}

func (r *replies) mention(name string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return strings.Contains(r.text.String(), name)
}

type recordingTransport struct {
	next    http.RoundTripper
	replies *replies
}

func (t recordingTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := t.next.RoundTrip(request)
	if err == nil {
		response.Body = struct {
			io.Reader
			io.Closer
		}{io.TeeReader(response.Body, t.replies), response.Body}
	}
	return response, err
}

// startAPIServer returns a hub's API server without its controllers.
func startAPIServer(t *testing.T) *rest.Config {
	store, err := storage.Open(t.Context(), storage.Config{File: filepath.Join(t.TempDir(), "hub.db"), Disposable: true})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, store.Close()) })
	authority, err := pki.Open(t.TempDir())
	require.NoError(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	plane, err := server.Start(t.Context(), server.Config{Store: store, Authority: authority, Listener: listener})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, plane.Close()) })
	return plane.RESTConfig()
}

func TestTheControllersAreSentNoSecretsOfUsers(t *testing.T) {
	ctx, config, scheme := t.Context(), startAPIServer(t), runtime.NewScheme()
	builder := runtime.NewSchemeBuilder(corev1.AddToScheme, apiextensionsv1.AddToScheme, corev1alpha1.Install, infrav1.Install)
	require.NoError(t, builder.AddToScheme(scheme))
	admin, err := client.New(config, client.Options{Scheme: scheme})
	require.NoError(t, err)
	require.NoError(t, kinds.InstallCRDs(ctx, admin, discovery.NewDiscoveryClientForConfigOrDie(config), nil))
	require.NoError(t, admin.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: corev1alpha1.SystemNamespace}}))
	require.NoError(t, admin.Create(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "users-password"}}))
	require.NoError(t, admin.Create(ctx, defaultCluster("oslo")))

	var sent replies
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return recordingTransport{next, &sent} })
	recorded, err := client.New(config, client.Options{Scheme: scheme})
	require.NoError(t, err)
	dir, err := storage.OpenDir(t.TempDir())
	require.NoError(t, err)
	life, stop := context.WithCancel(ctx)
	s := New(life, Options{Dir: dir, Disposable: true, Problems: problem.NewRecorder(life)})
	require.NoError(t, s.Connect(ctx, config, recorded))
	stopped := make(chan error)
	go func() { stopped <- s.Start(life) }()
	defer func() {
		stop()
		assert.NoError(t, errors.Join(<-stopped, s.Close(), dir.Close()))
	}()

	for _, key := range []client.ObjectKey{{Namespace: "default", Name: "oslo-kubeconfig"}, {Namespace: corev1alpha1.SystemNamespace, Name: "oslo-sandbox"}} {
		var secret corev1.Secret
		exists := func() bool { return admin.Get(ctx, key, &secret) == nil }
		require.Eventually(t, exists, 2*time.Minute, pollInterval)
		require.NoError(t, admin.Delete(ctx, &secret))
		require.Eventually(t, exists, 2*time.Minute, pollInterval, "%s is not restored", key)
	}
	assert.True(t, sent.mention("oslo-kubeconfig"))
	assert.False(t, sent.mention("users-password"))
}
