package services

import (
	"errors"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	mcsv1beta1 "sigs.k8s.io/mcs-api/pkg/apis/v1beta1"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	networkingv1alpha1 "github.com/flotilla-sh/flotilla/api/networking/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/controllers/services/plan"
)

const (
	limaPod, osloPod, newPod = "10.1.0.1", "10.2.0.1", "10.1.0.2"

	dispatched = networkingv1alpha1.EndpointSliceDispatched
)

// startExposed has pods in lima and oslo, and a MultiClusterService for them.
func (f *testFleet) startExposed() {
	f.publish("lima", limaPod)
	f.publish("oslo", osloPod)
	f.expose()
	f.start()
	require.Equal(f.t, []string{limaPod, osloPod}, f.copied("pune"))
}

func (f *testFleet) deleteMCS() {
	f.edit(func() {
		f.mcs = f.mcs.DeepCopy()
		f.mcs.DeletionTimestamp = new(metav1.Now())
	})
}

func readsOf(resource string) func(*http.Request) bool {
	return func(r *http.Request) bool {
		return r.Method == http.MethodGet && strings.HasSuffix(r.URL.Path, resource)
	}
}

func TestCrossCluster(t *testing.T) {
	withFleet(t, "consumers get the other members' endpoints until the deletion", func(t *testing.T, f *testFleet) {
		f.startExposed()
		assert.Equal(t, []string{osloPod}, f.copied("lima"))
		assert.Regexp(t, "^True", f.condition(dispatched))
		assert.Contains(t, f.Service(web).Labels, networkingv1alpha1.ClaimedByLabel)

		f.deleteMCS()
		advance(time.Second)
		assert.Empty(t, f.copied("pune"))
		assert.Empty(t, f.MultiClusterServices())
		assert.Empty(t, f.Service(web).Labels)
	})

	withFleet(t, "nothing is written at rest or on a restart", func(t *testing.T, f *testFleet) {
		f.startExposed()
		f.apis["pune"].takeWrites()
		hubWrites := read(f, &f.hubWrites)
		advance(2 * grace)
		f.stop()
		f.start()
		assert.Empty(t, f.apis["pune"].takeWrites())
		assert.Equal(t, hubWrites, read(f, &f.hubWrites))
	})

	withFleet(t, "a lagging watch causes no second write", func(t *testing.T, f *testFleet) {
		f.startExposed()
		pune := f.apis["pune"]
		pune.takeWrites()
		pune.locked(func() { pune.watchLag = time.Second })
		f.publish("lima", newPod)
		advance(100 * time.Millisecond)
		f.edit(func() {})
		advance(time.Minute)
		f.deleteMCS()
		advance(100 * time.Millisecond)
		f.edit(func() {})
		advance(time.Minute)
		assert.Equal(t, []string{"PUT endpointslices/shop/lima-web-a", "DELETE endpointslices/shop/lima-web-a", "DELETE endpointslices/shop/oslo-web-a"}, pune.takeWrites())
	})

	withFleet(t, "a member that hangs delays only itself", func(t *testing.T, f *testFleet) {
		f.startExposed()
		oslo := f.apis["oslo"]
		oslo.locked(func() { oslo.hang = true })
		f.publish("lima", newPod)
		advance(0)
		assert.Equal(t, []string{newPod, osloPod}, f.copied("pune"))

		f.deleteMCS()
		advance(deletionTimeout)
		assert.Empty(t, f.MultiClusterServices())
		oslo.locked(func() { oslo.hang = false })
		advance(reconcileTimeout)
		assert.Empty(t, f.copied("oslo"))
	})

	withFleet(t, "a member's refusal is in the condition, and is retried", func(t *testing.T, f *testFleet) {
		f.startExposed()
		f.refuse("pune", func(r *http.Request) bool { return r.Method == http.MethodPut })
		f.publish("lima", newPod)
		advance(time.Minute)
		assert.Regexp(t, "^False .* In pune, the hub could not write EndpointSlice lima-web-a", f.condition(dispatched))
		f.refuse("pune", nil)
		advance(time.Minute)
		assert.Equal(t, []string{newPod, osloPod}, f.copied("pune"))
		assert.Regexp(t, "^True", f.condition(dispatched))
	})

	withFleet(t, "only this hub's leftover copies are deleted", func(t *testing.T, f *testFleet) {
		for address, owner := range map[string]string{"10.0.0.1": "", "10.0.0.2": "another-hub", "10.0.0.3": hubID} {
			f.put("pune", `{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, addressType: IPv4, endpoints: [{addresses: [`+address+`]}], metadata: {namespace: shop, name: copy-`+address+`,
  annotations: {`+corev1alpha1.HubIDAnnotation+`: "`+owner+`"}, labels: {kubernetes.io/service-name: web, endpointslice.kubernetes.io/managed-by: endpointslice-dispatch-controller.karmada.io}}}`)
		}
		f.start()
		assert.Equal(t, []string{"10.0.0.1", "10.0.0.2"}, f.copied("pune"))
	})
}

func TestAProviderThatStopsAnsweringIsNoFaultOfEachService(t *testing.T) {
	withFleet(t, "while it still counts as ready", func(t *testing.T, f *testFleet) {
		f.startExposed()
		lima := f.apis["lima"]
		lima.locked(func() { lima.down, lima.refuse = true, func(*http.Request) bool { return true } })
		advance(10 * time.Second)
		assert.Equal(t, "EndpointSlicesUnavailable", f.servicesReady("lima"))
		assert.Regexp(t, "^True", f.condition(dispatched))
		assert.Equal(t, []string{limaPod, osloPod}, f.copied("pune"))
	})
}

func TestAProviderWhoseWatchFailsKeepsItsEndpoints(t *testing.T) {
	for name, restart := range map[string]bool{"after a good start": false, "and has not been listed since a restart": true} {
		withFleet(t, name, func(t *testing.T, f *testFleet) {
			f.startExposed()
			f.refuse("lima", readsOf("endpointslices"))
			if restart {
				f.stop()
				f.start()
			}
			advance(10 * time.Second)
			assert.Regexp(t, "^False .* The endpoints in lima cannot be read", f.condition(dispatched))
			assert.Equal(t, "EndpointSlicesUnavailable", f.servicesReady("lima"))
			f.publish("lima", newPod)
			advance(2 * grace)
			assert.Equal(t, []string{limaPod, osloPod}, f.copied("pune"))

			f.refuse("lima", nil)
			advance(5 * time.Second)
			assert.Equal(t, []string{newPod, osloPod}, f.copied("pune"))
			assert.Regexp(t, "^True", f.condition(dispatched))
			assert.Equal(t, "APIsServed", f.servicesReady("lima"))
		})
	}
}

func TestWhenAProviderHasFailed(t *testing.T) {
	withFleet(t, "its endpoints turn unready after the grace period, until it is back", func(t *testing.T, f *testFleet) {
		f.startExposed()
		f.setReady("lima", false)
		advance(grace - time.Second)
		assert.Equal(t, []string{limaPod, osloPod}, f.copied("pune"))
		advance(time.Second)
		assert.Equal(t, []string{limaPod + " unready", osloPod}, f.copied("pune"))
		f.setReady("lima", true)
		advance(0)
		assert.Equal(t, []string{limaPod, osloPod}, f.copied("pune"))
	})

	withFleet(t, "time in which the hub reached no member does not count", func(t *testing.T, f *testFleet) {
		f.startExposed()
		for name := range f.apis {
			f.setReady(name, false)
		}
		advance(2 * grace)
		assert.NotContains(t, f.condition("EndpointsReachable"), "ProviderSilent")

		f.setReady("oslo", true)
		f.setReady("pune", true)
		advance(grace - time.Second)
		assert.Equal(t, []string{limaPod, osloPod}, f.copied("pune"))
		advance(time.Second)
		assert.Equal(t, []string{limaPod + " unready", osloPod}, f.copied("pune"))
	})
}

func TestARefusedWriteOnTheHubIsTheObjectsProblem(t *testing.T) {
	service := resource.Ref{GroupKind: resource.ServiceKind, Namespace: web.Namespace, Name: web.Name}
	mcs := resource.Ref{GroupKind: mcsKind.GroupKind(), Namespace: web.Namespace, Name: web.Name}
	for name, test := range map[string]struct {
		change func(*testFleet)
		want   []resource.Ref
	}{
		"adding the finalizer and the labels": {func(f *testFleet) {
			f.edit(func() {
				f.service = &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: web.Namespace, Name: web.Name}, Spec: f.service.Spec}
			})
			f.expose()
		}, []resource.Ref{service, mcs}},
		"a condition":   {func(f *testFleet) { f.setReady("lima", false) }, []resource.Ref{mcs}},
		"removing them": {(*testFleet).deleteMCS, []resource.Ref{service, mcs}},
	} {
		withFleet(t, name, func(t *testing.T, f *testFleet) {
			f.startExposed()
			f.edit(func() { f.refusal = errors.New("denied by a policy") })
			test.change(f)
			advance(time.Minute)
			for _, ref := range test.want {
				assert.Contains(t, f.problems.Get(ref, reporter).Message, "denied by a policy", ref)
			}

			f.mu.Lock()
			f.refusal = nil
			f.mu.Unlock()
			advance(time.Minute)
			assert.Zero(t, f.problems.Get(service, reporter))
			assert.Zero(t, f.problems.Get(mcs, reporter))
		})
	}
}

func TestExportsAndImports(t *testing.T) {
	startExported := func(f *testFleet) {
		f.put("lima", `{apiVersion: v1, kind: Service, metadata: {namespace: shop, name: web}, spec: {ports: [{name: http, port: 80, protocol: TCP}]}}`)
		f.put("lima", `{apiVersion: multicluster.x-k8s.io/v1beta1, kind: ServiceExport, metadata: {namespace: shop, name: web}}`)
		f.publish("lima", limaPod)
		f.start()
		require.Equal(f.t, []string{limaPod}, f.copied("pune"))
	}

	withFleet(t, "an export gives every member an import, until it is deleted", func(t *testing.T, f *testFleet) {
		startExported(f)
		imp := objectsIn[mcsv1beta1.ServiceImport](f, "pune", "serviceimports")[0]
		assert.True(t, meta.IsStatusConditionTrue(imp.Status.Conditions, "Ready"))
		assert.Equal(t, []string{objectsIn[corev1.Service](f, "pune", "services")[0].Spec.ClusterIP}, imp.Spec.IPs)
		assert.True(t, meta.IsStatusConditionTrue(objectsIn[mcsv1beta1.ServiceExport](f, "lima", "serviceexports")[0].Status.Conditions, "Ready"))

		lima := f.apis["lima"]
		lima.locked(func() { lima.store("serviceexports/shop/web", nil) })
		advance(time.Second)
		for _, resource := range []string{"serviceimports", "services", "endpointslices"} {
			assert.Empty(t, objectsIn[metav1.PartialObjectMetadata](f, "pune", resource))
		}
	})

	withFleet(t, "an older member gets the nearest trafficDistribution that it knows", func(t *testing.T, f *testFleet) {
		pune := f.apis["pune"]
		pune.locked(func() { pune.onlyPreferClose = true })
		export := func(distribution string) {
			f.put("lima", `{apiVersion: v1, kind: Service, metadata: {namespace: shop, name: web}, spec: {ports: [{name: http, port: 80, protocol: TCP}], trafficDistribution: `+distribution+`}}`)
			advance(time.Second)
		}
		derived := func(member string) string {
			services := objectsIn[corev1.Service](f, member, "services")
			i := slices.IndexFunc(services, func(s corev1.Service) bool { return plan.IsDerived(&s) })
			require.GreaterOrEqual(t, i, 0)
			assert.True(t, meta.IsStatusConditionTrue(objectsIn[mcsv1beta1.ServiceImport](f, member, "serviceimports")[0].Status.Conditions, "Ready"))
			return ptr.Deref(services[i].Spec.TrafficDistribution, "")
		}
		export("PreferSameZone")
		f.put("lima", `{apiVersion: multicluster.x-k8s.io/v1beta1, kind: ServiceExport, metadata: {namespace: shop, name: web}}`)
		f.publish("lima", limaPod)
		f.start()
		assert.Equal(t, "PreferSameZone", derived("lima"))
		assert.Equal(t, "PreferClose", derived("pune"))
		export("PreferSameRack")
		assert.Empty(t, derived("pune"))
		export("PreferSameNode")
		assert.Equal(t, "PreferClose", derived("pune"))

		f.stop()
		pune.takeWrites()
		f.start()
		assert.Empty(t, pune.takeWrites(), "a restart does not ask again")

		pune.locked(func() { pune.onlyPreferClose = false })
		f.stop()
		f.clusters["pune"].Status.KubernetesVersion = "v1.34.0"
		f.start()
		assert.Equal(t, "PreferSameNode", derived("pune"))
	})

	for _, refused := range []string{"serviceimports", "serviceexports"} {
		withFleet(t, "a refused write to "+refused+" is the member's problem until it succeeds", func(t *testing.T, f *testFleet) {
			lima := resource.Ref{GroupKind: clusterKind.GroupKind(), Name: "lima"}
			f.refuse("lima", func(r *http.Request) bool {
				return r.Method != http.MethodGet && strings.Contains(r.URL.Path, "/shop/"+refused)
			})
			startExported(f)
			assert.Regexp(t, "Service shop/web .*"+refused+".*forbidden", f.problems.Get(lima, reporter).Message)

			f.refuse("lima", nil)
			advance(time.Minute)
			assert.Zero(t, f.problems.Get(lima, reporter))
		})
	}

	for _, resource := range []string{"serviceexports", "/services", "endpointslices"} {
		withFleet(t, "importers are left alone while an exporter cannot list "+strings.Trim(resource, "/"), func(t *testing.T, f *testFleet) {
			startExported(f)
			f.apis["pune"].takeWrites()
			f.refuse("lima", readsOf(resource))
			advance(time.Minute)
			f.stop()
			f.start()
			assert.Contains(t, f.servicesReady("lima"), "Unavailable")
			assert.Empty(t, f.apis["pune"].takeWrites())
		})
	}
}
