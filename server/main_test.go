package server

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"sigs.k8s.io/yaml"

	"github.com/flotilla-sh/flotilla/server/pki"
	"github.com/flotilla-sh/flotilla/storage"
	"github.com/flotilla-sh/flotilla/storage/logfilter"
)

const patience = 2 * time.Minute

// libraryLog holds what reached the process-wide logger at the default level.
var libraryLog lines

func TestMain(m *testing.M) {
	klog.SetLoggerWithOptions(logfilter.Library(context.Background(), libraryLog.logger()), klog.ContextualLogger(true))
	m.Run()
}

// lines collects log lines or warnings.
type lines struct {
	mu  sync.Mutex
	all []string
}

func (l *lines) add(line string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.all = append(l.all, line)
}

func (l *lines) logger() logr.Logger {
	return funcr.New(func(_, line string) { l.add(line) }, funcr.Options{})
}

func (l *lines) HandleWarningHeader(_ int, _, text string) { l.add(text) }

// take returns the lines since the last call.
func (l *lines) take() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	text := strings.Join(l.all, "\n")
	l.all = nil
	return text
}

// newConfig returns a plane's configuration with an empty store.
func newConfig(t *testing.T, role Role) Config {
	t.Helper()
	dir := t.TempDir()
	store, err := storage.Open(t.Context(), storage.Config{File: filepath.Join(dir, "plane.db"), Disposable: true})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, store.Close()) })
	authority, err := pki.Open(filepath.Join(dir, "pki"))
	require.NoError(t, err)
	return Config{Name: "test", Role: role, Store: store, Authority: authority}
}

func listening(t *testing.T, config Config) Config {
	t.Helper()
	var err error
	config.Listener, err = net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	return config
}

type testPlane struct {
	*Plane
	kube    kubernetes.Interface
	dynamic dynamic.Interface
}

func startPlane(t *testing.T, config Config) testPlane {
	t.Helper()
	p, err := Start(t.Context(), listening(t, config))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, p.Close()) })
	admin := p.RESTConfig()
	admin.WarningHandler = rest.NoWarnings{}
	return testPlane{p, kubernetes.NewForConfigOrDie(admin), dynamic.NewForConfigOrDie(admin)}
}

// anonymous returns a configuration that goes through the listener.
func (p testPlane) anonymous() *rest.Config {
	return &rest.Config{Host: p.RESTConfig().Host, QPS: -1, TLSClientConfig: rest.TLSClientConfig{CAData: p.config.Authority.CertPEM()}}
}

func (p testPlane) withToken(token string) *rest.Config {
	config := p.anonymous()
	config.BearerToken = token
	return config
}

func (p testPlane) withCertificate(t *testing.T, life time.Duration, user string, groups ...string) *rest.Config {
	t.Helper()
	pair, err := p.config.Authority.IssueClient(user, groups, life)
	require.NoError(t, err)
	config := p.anonymous()
	config.CertData, config.KeyData = pair.CertPEM, pair.KeyPEM
	return config
}

// get returns the status and body of a GET.
func get(ctx context.Context, config *rest.Config, path string) (int, string) {
	var status int
	body, err := kubernetes.NewForConfigOrDie(config).RESTClient().Get().AbsPath(path).Do(ctx).StatusCode(&status).Raw()
	if status == 0 {
		return 0, err.Error()
	}
	return status, string(body)
}

func (p testPlane) namespace(t *testing.T) string {
	t.Helper()
	namespace, err := p.kube.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "test-"}}, metav1.CreateOptions{})
	require.NoError(t, err)
	return namespace.Name
}

// object is a manifest that the test has created.
type object struct {
	*unstructured.Unstructured
	client dynamic.ResourceInterface
}

func (p testPlane) tryCreate(ctx context.Context, manifest string, values ...any) (object, error) {
	o := object{Unstructured: &unstructured.Unstructured{}}
	if err := yaml.Unmarshal([]byte(strings.ReplaceAll(fmt.Sprintf(manifest, values...), "\t", " ")), o.Unstructured); err != nil {
		return o, err
	}
	kind := o.GroupVersionKind()
	mapping, err := p.discoveryIndex.mapper.RESTMapping(kind.GroupKind(), kind.Version)
	if err != nil {
		return o, err
	}
	o.client = p.dynamic.Resource(mapping.Resource).Namespace(o.GetNamespace())
	o.Unstructured, err = o.client.Create(ctx, o.Unstructured, metav1.CreateOptions{})
	return o, err
}

func (p testPlane) create(t *testing.T, manifest string, values ...any) object {
	t.Helper()
	o, err := p.tryCreate(t.Context(), manifest, values...)
	require.NoError(t, err)
	return o
}

// define makes the namespaced kind Widget in a group, stored as v1 and served as v2 too.
func (p testPlane) define(t *testing.T, group, conversion string) object {
	t.Helper()
	crd := p.create(t, `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.%[1]s}
spec:
  group: %[1]s
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  conversion: %s
  versions:
  - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, properties: {size: {type: integer, description: How big.}}}}}
  - {name: v2, served: true, storage: false, schema: {openAPIV3Schema: {type: object, properties: {size: {type: integer}}}}}`, group, conversion)
	eventually(t, func(c *assert.CollectT) {
		for _, version := range []string{"/v1", "/v2"} {
			_, err := p.discoveryIndex.resources.ServerResourcesForGroupVersion(group + version)
			assert.NoError(c, err)
		}
	})
	return crd
}

func (o object) delete(t *testing.T, propagation metav1.DeletionPropagation) {
	t.Helper()
	require.NoError(t, o.client.Delete(t.Context(), o.GetName(), metav1.DeleteOptions{PropagationPolicy: &propagation}))
}

func (o object) awaitGone(t *testing.T) {
	t.Helper()
	eventually(t, func(c *assert.CollectT) {
		_, err := o.client.Get(t.Context(), o.GetName(), metav1.GetOptions{})
		assert.True(c, apierrors.IsNotFound(err), "%s %s is still there: %v", o.GetKind(), o.GetName(), err)
	})
}

func eventually(t *testing.T, check func(*assert.CollectT)) {
	t.Helper()
	require.EventuallyWithT(t, check, patience, 20*time.Millisecond)
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(data)
}
