package memory

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	networkingv1alpha1 "github.com/flotilla-sh/flotilla/api/networking/v1alpha1"
	schedulingv1alpha1 "github.com/flotilla-sh/flotilla/api/scheduling/v1alpha1"
)

var scheme = sync.OnceValue(func() *runtime.Scheme {
	scheme := runtime.NewScheme()
	builder := runtime.NewSchemeBuilder(corev1.AddToScheme, appsv1.AddToScheme, batchv1.AddToScheme, discoveryv1.AddToScheme, networkingv1.AddToScheme,
		apiextensionsv1.AddToScheme, corev1alpha1.Install, fleetv1alpha1.Install, networkingv1alpha1.Install, schedulingv1alpha1.Install)
	utilruntime.Must(builder.AddToScheme(scheme))
	return scheme
})

var mapper = sync.OnceValue(func() meta.RESTMapper {
	clusterScoped := sets.New("Namespace", "Node", "CustomResourceDefinition", "FederatedCluster", "FederatedTypeConfig", "SchedulingProfile", "SchedulerPluginWebhookConfiguration", "Location", "Placement", "Removal")
	mapper := meta.NewDefaultRESTMapper(nil)
	for kind := range scheme().AllKnownTypes() {
		if clusterScoped.Has(kind.Kind) || strings.HasPrefix(kind.Kind, "Cluster") {
			mapper.Add(kind, meta.RESTScopeRoot)
		} else {
			mapper.Add(kind, meta.RESTScopeNamespace)
		}
	}
	return mapper
})

// Namespace is where Create puts the namespaced objects that name none.
const Namespace = "shop"

// Cluster is a Server and its clients.
type Cluster struct {
	*Server
	Client   client.WithWatch
	Dynamic  dynamic.Interface
	Kube     kubernetes.Interface
	Metadata metadata.Interface
	t        *testing.T
}

// NewCluster returns an empty cluster.
func NewCluster(t *testing.T) *Cluster {
	c := &Cluster{Server: NewServer(), t: t}
	config := &rest.Config{Host: "memory.invalid", Transport: c.Server, QPS: -1, ContentConfig: rest.ContentConfig{ContentType: runtime.ContentTypeJSON}}
	var err error
	c.Client, err = client.NewWithWatch(config, client.Options{Scheme: scheme(), Mapper: mapper()})
	require.NoError(t, err)
	c.Dynamic, c.Kube, c.Metadata = dynamic.NewForConfigOrDie(config), kubernetes.NewForConfigOrDie(config), metadata.NewForConfigOrDie(config)
	return c
}

// Create stores objects that are written in YAML, status included. One without an apiVersion is of the hub's core group.
func (c *Cluster) Create(documents ...string) {
	c.t.Helper()
	for _, document := range documents {
		object := &unstructured.Unstructured{}
		require.NoError(c.t, yaml.Unmarshal([]byte(strings.ReplaceAll(document, "\t", " ")), &object.Object))
		object.SetAPIVersion(cmp.Or(object.GetAPIVersion(), corev1alpha1.SchemeGroupVersion.String()))
		if namespaced, err := c.Client.IsObjectNamespaced(object); namespaced || err != nil {
			object.SetNamespace(cmp.Or(object.GetNamespace(), Namespace))
		}
		plural, _ := meta.UnsafeGuessKindToResource(object.GroupVersionKind())
		_, err := c.Dynamic.Resource(plural).Namespace(object.GetNamespace()).Create(c.t.Context(), object, metav1.CreateOptions{})
		require.NoError(c.t, err)
	}
}

// Object is a pointer to a Kubernetes type.
type Object[T any] interface {
	*T
	client.Object
}

// Get returns an object in Namespace or of cluster scope, or nil.
func Get[T any, P Object[T]](c *Cluster, name string) *T {
	c.t.Helper()
	object := new(T)
	err := c.Client.Get(c.t.Context(), client.ObjectKey{Namespace: Namespace, Name: name}, P(object))
	if apierrors.IsNotFound(err) {
		return nil
	}
	require.NoError(c.t, err)
	return object
}

// Edit changes an object, its status included, in one write, so that no controller acts on half of the change.
func Edit[T any, P Object[T]](c *Cluster, name string, edit func(*T)) {
	c.t.Helper()
	object := Get[T, P](c, name)
	edit(object)
	// A controller may still be acting on the test's previous write.
	P(object).SetResourceVersion("")
	require.NoError(c.t, c.Client.Update(c.t.Context(), P(object), client.FieldOwner(editor)))
}

// Delete deletes an object, which its finalizers may keep.
func Delete[T any, P Object[T]](c *Cluster, name string) {
	c.t.Helper()
	require.NoError(c.t, c.Client.Delete(c.t.Context(), P(Get[T, P](c, name))))
}

// Warnings returns the Warning events, each as "reason: message".
func (c *Cluster) Warnings() (warnings []string) {
	c.t.Helper()
	var events corev1.EventList
	require.NoError(c.t, c.Client.List(c.t.Context(), &events))
	for _, event := range events.Items {
		warnings = append(warnings, event.Reason+": "+event.Message)
	}
	return warnings
}

// Run runs a controller until the test ends.
func Run(t *testing.T, start func(context.Context) error) {
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		assert.NoError(t, start(t.Context()))
	}()
	t.Cleanup(func() { <-stopped })
}

// Pass moves synctest's clock on, and returns when every goroutine has done what was due.
func Pass(d time.Duration) {
	<-time.After(d)
	synctest.Wait()
}

// Refuse returns an interceptor that forbids some verbs on a resource.
func Refuse(resource string, verbs ...string) func(Request) error {
	return func(r Request) error {
		if r.Resource == resource && slices.Contains(verbs, r.Verb) {
			return apierrors.NewForbidden(schema.GroupResource{Resource: resource}, r.Name, errors.New("refused by the test"))
		}
		return nil
	}
}
