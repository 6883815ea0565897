package services

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/events"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	networkingv1alpha1 "github.com/flotilla-sh/flotilla/api/networking/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/catalog"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/member"
	"github.com/flotilla-sh/flotilla/controllers/problem"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/controllers/services/endpoints"
	"github.com/flotilla-sh/flotilla/controllers/watch"
)

const (
	hubID = "this-hub"
	grace = 5 * time.Minute
)

var web = types.NamespacedName{Namespace: "shop", Name: "web"}

// testFleet is a hub that holds Service shop/web, with members lima, oslo and pune. It is
// the controller's Catalog, Fleet and Patcher.
type testFleet struct {
	t        *testing.T
	apis     map[string]*memoryAPI
	problems *problem.Recorder
	// ctx and running are those of the present run of the controller.
	ctx     context.Context
	running sync.WaitGroup
	stop    func()

	mu          sync.Mutex
	clusters    map[string]*corev1alpha1.FederatedCluster
	service     *corev1.Service
	mcs         *networkingv1alpha1.MultiClusterService
	backends    []health.Backend
	subscribers []func(catalog.Change)
	reported    map[string]metav1.Condition
	// refusal, if set, is the answer to each write on the hub.
	refusal   error
	hubWrites int
}

// withFleet runs a test on a virtual clock. The test starts the controller.
func withFleet(t *testing.T, name string, test func(*testing.T, *testFleet)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			f := &testFleet{
				t: t, apis: map[string]*memoryAPI{}, problems: problem.NewRecorder(t.Context()),
				clusters: map[string]*corev1alpha1.FederatedCluster{}, reported: map[string]metav1.Condition{},
				service: &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: web.Namespace, Name: web.Name}},
			}
			f.service.Spec.Ports = []corev1.ServicePort{{Name: "http", Port: 80, Protocol: corev1.ProtocolTCP}}
			for _, name := range []string{"lima", "oslo", "pune"} {
				f.apis[name] = newMemoryAPI()
				f.put(name, `{apiVersion: v1, kind: Namespace, metadata: {name: shop}}`)
				f.setReady(name, true)
			}
			test(t, f)
			f.stop()
			advance(time.Minute) // Lets the events of a lagging watch run out.
		})
	})
}

// advance moves the virtual clock.
func advance(by time.Duration) {
	time.Sleep(by)
	synctest.Wait()
}

// start runs a new controller, as a restart of the hub does, and lets it settle.
func (f *testFleet) start() {
	ctx, cancel := context.WithCancel(f.t.Context())
	f.ctx, f.subscribers, f.stop = ctx, nil, func() {
		cancel()
		f.running.Wait()
	}
	collector := endpoints.NewCollector(f, f, grace, time.Now())
	c := &Controller{Catalog: f, Fleet: f, Endpoints: collector, Client: f, Events: &events.FakeRecorder{}, Problems: f.problems, HubID: hubID, Started: time.Now()}
	f.running.Go(func() { assert.NoError(f.t, collector.Start(ctx)) })
	f.running.Go(func() { assert.NoError(f.t, c.Start(ctx)) })
	advance(10 * time.Second)
}

// edit changes the hub, and tells the subscribers that anything may have changed.
func (f *testFleet) edit(change func()) {
	f.mu.Lock()
	change()
	subscribers := f.subscribers
	f.mu.Unlock()
	for _, notify := range subscribers {
		notify(catalog.Change{Topic: catalog.Members})
		notify(catalog.Change{Topic: catalog.Networking, Ref: resource.Ref{GroupKind: resource.ServiceKind, Namespace: web.Namespace, Name: web.Name}})
	}
}

func read[T any](f *testFleet, field *T) T {
	f.mu.Lock()
	defer f.mu.Unlock()
	return *field
}

func (f *testFleet) setReady(name string, ready bool) {
	cluster := &corev1alpha1.FederatedCluster{ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name)}}
	require.NoError(f.t, yaml.Unmarshal(fmt.Appendf(nil, `{resources: {schedulableNodes: 1}, conditions: [{type: Joined, status: "True"}, {type: Ready, status: %q, lastTransitionTime: %q}]}`,
		map[bool]string{true: "True", false: "False"}[ready], time.Now().Format(time.RFC3339)), &cluster.Status))
	f.edit(func() { f.clusters[name] = cluster })
}

// expose creates a MultiClusterService with every member as a provider and a consumer.
func (f *testFleet) expose() {
	f.edit(func() {
		f.mcs = &networkingv1alpha1.MultiClusterService{ObjectMeta: metav1.ObjectMeta{Namespace: web.Namespace, Name: web.Name, ResourceVersion: "1"}}
		f.mcs.Spec.Types = []networkingv1alpha1.ExposureType{networkingv1alpha1.ExposureTypeCrossCluster}
		f.service.ResourceVersion = "1"
	})
}

// condition returns one of the MultiClusterService's as "Status Reason: message".
func (f *testFleet) condition(kind string) string {
	c := meta.FindStatusCondition(read(f, &f.mcs).Status.Conditions, kind)
	require.NotNil(f.t, c, kind)
	return fmt.Sprintf("%s %s: %s", c.Status, c.Reason, c.Message)
}

// put writes an object in a member, as its own user or controller would.
func (f *testFleet) put(member, manifest string) {
	object := &unstructured.Unstructured{}
	require.NoError(f.t, yaml.Unmarshal([]byte(manifest), object))
	api := f.apis[member]
	api.locked(func() { api.store(strings.ToLower(object.GetKind())+"s/"+watch.NameOf(object).String(), object) })
}

// publish sets the address of a member's one pod.
func (f *testFleet) publish(member, address string) {
	f.put(member, `{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {namespace: shop, name: web-a, labels: {kubernetes.io/service-name: web}},
  addressType: IPv4, ports: [{name: http, port: 8080, protocol: TCP}], endpoints: [{addresses: [`+address+`]}]}`)
}

// refuse has a member refuse the requests for which it is true. nil ends that.
func (f *testFleet) refuse(member string, refused func(*http.Request) bool) {
	api := f.apis[member]
	api.locked(func() { api.refuse = refused })
}

// objectsIn returns a member's objects of a resource, sorted by name.
func objectsIn[T any](f *testFleet, member, resource string) (objects []T) {
	api := f.apis[member]
	api.locked(func() {
		for _, key := range slices.Sorted(maps.Keys(api.objects)) {
			if strings.HasPrefix(key, resource+"/") {
				var object T
				require.NoError(f.t, runtime.DefaultUnstructuredConverter.FromUnstructured(api.objects[key].Object, &object))
				objects = append(objects, object)
			}
		}
	})
	return objects
}

// copied returns the addresses in a member's copied slices, with "unready" after those that are.
func (f *testFleet) copied(member string) (addresses []string) {
	for _, slice := range objectsIn[discoveryv1.EndpointSlice](f, member, "endpointslices") {
		for _, endpoint := range slice.Endpoints {
			switch {
			case slice.Labels[discoveryv1.LabelManagedBy] == "":
			case ptr.Deref(endpoint.Conditions.Ready, true):
				addresses = append(addresses, endpoint.Addresses[0])
			default:
				addresses = append(addresses, endpoint.Addresses[0]+" unready")
			}
		}
	}
	return addresses
}

func (f *testFleet) Wait(context.Context) bool { return true }

func (f *testFleet) Subscribe(notify func(catalog.Change)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.subscribers = append(f.subscribers, notify)
}

func (f *testFleet) Members() []*corev1alpha1.FederatedCluster {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.SortedFunc(maps.Values(f.clusters), func(a, b *corev1alpha1.FederatedCluster) int { return strings.Compare(a.Name, b.Name) })
}

func (f *testFleet) Services() []*corev1.Service                  { return []*corev1.Service{f.Service(web)} }
func (f *testFleet) Service(types.NamespacedName) *corev1.Service { return read(f, &f.service) }

func (f *testFleet) Backends(types.NamespacedName) []health.Backend { return read(f, &f.backends) }

func (f *testFleet) OlderServices(types.NamespacedName) map[string]*corev1.Service { return nil }

// FederatedService has the Service in every member.
func (f *testFleet) FederatedService(types.NamespacedName) *corev1alpha1.FederatedObject {
	federated := &corev1alpha1.FederatedObject{}
	for name := range f.apis {
		federated.Status.Clusters = append(federated.Status.Clusters, corev1alpha1.PropagationStatus{Cluster: name, Status: corev1alpha1.ClusterPropagationOK})
	}
	return federated
}

func (f *testFleet) MultiClusterServices() []*networkingv1alpha1.MultiClusterService {
	if mcs := read(f, &f.mcs); mcs != nil {
		return []*networkingv1alpha1.MultiClusterService{mcs}
	}
	return nil
}

func (f *testFleet) MultiClusterService(_, _ string) *networkingv1alpha1.MultiClusterService {
	return read(f, &f.mcs)
}

func (f *testFleet) Each(session func(context.Context, *member.Member)) {
	for name, api := range f.apis {
		config := &rest.Config{Host: "http://127.0.0.1", Transport: api, QPS: -1, ContentConfig: rest.ContentConfig{ContentType: runtime.ContentTypeJSON}}
		m := &member.Member{Name: name, UID: types.UID(name), Incarnation: types.UID(name), Kube: kubernetes.NewForConfigOrDie(config), Dynamic: dynamic.NewForConfigOrDie(config)}
		f.running.Go(func() { session(f.ctx, m) })
	}
}

func (f *testFleet) Get(string) (*member.Member, bool) { return nil, true }

func (f *testFleet) Report(member string, condition metav1.Condition) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.reported[member] = condition
}

func (f *testFleet) servicesReady(member string) string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.reported[member].Reason
}

func (f *testFleet) Patch(_ context.Context, object client.Object, _ client.Patch, _ ...client.PatchOption) error {
	if refusal := read(f, &f.refusal); refusal != nil {
		return refusal
	}
	f.edit(func() {
		f.hubWrites++
		switch object := object.(type) {
		case *corev1.Service:
			f.service = object
		case *networkingv1alpha1.MultiClusterService:
			if f.mcs = object; object.DeletionTimestamp != nil && len(object.Finalizers) == 0 {
				f.mcs = nil
			}
		}
	})
	return nil
}

func (f *testFleet) Status() client.SubResourceWriter { return statusPatcher{fleet: f} }

type statusPatcher struct {
	client.SubResourceWriter
	fleet *testFleet
}

func (p statusPatcher) Patch(ctx context.Context, object client.Object, patch client.Patch, _ ...client.SubResourcePatchOption) error {
	return p.fleet.Patch(ctx, object, patch)
}
