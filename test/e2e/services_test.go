package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	mcsv1beta1 "sigs.k8s.io/mcs-api/pkg/apis/v1beta1"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	networkingv1alpha1 "github.com/flotilla-sh/flotilla/api/networking/v1alpha1"
	"github.com/flotilla-sh/flotilla/test/fleet"
)

// The two kinds of copied slice, by their managed-by label.
const (
	servicesDispatched = "endpointslice-dispatch-controller.karmada.io"
	servicesImported   = "service-import.flotilla.sh"
)

type multiClusterService = networkingv1alpha1.MultiClusterService

// servicesWeb is a hub Service whose endpoints the test publishes by hand.
const servicesWeb = `{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {ports: [{name: http, port: 80}, {name: admin, port: 81}]}}`

func servicesExposure(spec string) string {
	return `{apiVersion: networking.karmada.io/v1alpha1, kind: MultiClusterService, metadata: {name: web}, spec: {types: [CrossCluster], ` + spec + `}}`
}

func (a app) applyServicesExample(name string) {
	a.t.Helper()
	text, err := os.ReadFile(filepath.Join("..", "..", "examples", "services", name))
	require.NoError(a.t, err)
	assert.Empty(a.t, a.fleet.Apply(a.t, a.namespace, string(text)))
}

func (s spot) createNamed(name string, object client.Object) {
	s.t.Helper()
	object.SetNamespace(s.namespace)
	object.SetName(name)
	awaitObject[corev1.Namespace](s.clusterWide(), s.namespace)
	require.NoError(s.t, s.client.Create(s.t.Context(), object))
}

// publishSlice creates or replaces a slice of Service web, with ports http and admin.
func (s spot) publishSlice(name string, addresses ...string) {
	s.t.Helper()
	slice := &discoveryv1.EndpointSlice{
		ObjectMeta:  metav1.ObjectMeta{Namespace: s.namespace, Name: name, Labels: map[string]string{discoveryv1.LabelServiceName: "web"}},
		AddressType: discoveryv1.AddressTypeIPv4,
		Ports:       []discoveryv1.EndpointPort{{Name: new("http"), Port: new(int32(8080))}, {Name: new("admin"), Port: new(int32(8081))}},
	}
	for _, address := range addresses {
		slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{
			Addresses: []string{address}, NodeName: new("node-1"), Zone: new("north"),
			Conditions: discoveryv1.EndpointConditions{Ready: new(true), Serving: new(true), Terminating: new(false)},
		})
	}
	if err := s.client.Update(s.t.Context(), slice); err != nil {
		require.NoError(s.t, client.IgnoreNotFound(err))
		s.createNamed(name, slice)
	}
}

// exportWeb creates Service web with these ports, and exports it.
func (s spot) exportWeb(clusterIP string, ports ...corev1.ServicePort) {
	s.t.Helper()
	s.createNamed("web", &corev1.Service{Spec: corev1.ServiceSpec{ClusterIP: clusterIP, Ports: ports}})
	s.createNamed("web", &mcsv1beta1.ServiceExport{})
}

func (s spot) copiedSlices(t require.TestingT, manager string) []discoveryv1.EndpointSlice {
	var list discoveryv1.EndpointSliceList
	require.NoError(t, s.client.List(s.t.Context(), &list, client.InNamespace(s.namespace), client.MatchingLabels{discoveryv1.LabelManagedBy: manager}))
	return list.Items
}

// awaitEndpoints waits for exactly these copied endpoints, each as "address port,port", with "unready" after it if so.
func (s spot) awaitEndpoints(manager string, want ...string) (found []discoveryv1.EndpointSlice) {
	s.t.Helper()
	fleet.Eventually(s.t, func(c *assert.CollectT) {
		found = s.copiedSlices(c, manager)
		var have []string
		for _, slice := range found {
			var ports []string
			for _, port := range slice.Ports {
				ports = append(ports, *port.Name)
			}
			for _, endpoint := range slice.Endpoints {
				text := endpoint.Addresses[0] + " " + strings.Join(ports, ",")
				if ready := endpoint.Conditions.Ready; ready != nil && !*ready {
					text += " unready"
				}
				have = append(have, text)
			}
		}
		assert.ElementsMatch(c, want, have)
		if len(want) == 0 {
			assert.Empty(c, found)
		}
	})
	return found
}

// servicesSays checks a condition, given as "Type=Status/Reason" with the reason optional, and words in its message.
func servicesSays[T any](want string, words ...string) func(*assert.CollectT, *T) {
	return func(c *assert.CollectT, object *T) {
		var conditions []metav1.Condition
		switch object := any(object).(type) {
		case *multiClusterService:
			conditions = object.Status.Conditions
		case *mcsv1beta1.ServiceExport:
			conditions = object.Status.Conditions
		case *mcsv1beta1.ServiceImport:
			conditions = object.Status.Conditions
		}
		kind, _, _ := strings.Cut(want, "=")
		found := meta.FindStatusCondition(conditions, kind)
		require.NotNil(c, found, "no condition %s", kind)
		assert.Contains(c, fmt.Sprintf("%s=%s/%s", found.Type, found.Status, found.Reason), want, found.Message)
		assert.Equal(c, any(object).(client.Object).GetGeneration(), found.ObservedGeneration)
		for _, word := range words {
			assert.Contains(c, found.Message, word)
		}
	}
}

var (
	exposureSays = servicesSays[multiClusterService]
	exportSays   = servicesSays[mcsv1beta1.ServiceExport]
	importSays   = servicesSays[mcsv1beta1.ServiceImport]
)

func TestMultiClusterServiceAdmission(t *testing.T) {
	a := sharedApp(t)
	const id = networkingv1alpha1.MultiClusterServicePermanentIDLabel

	_, err := a.fleet.TryApply(t, a.namespace, "---\n"+servicesExposure("consumerClusters: [{name: A_B}]"))
	assert.ErrorContains(t, err, "spec.consumerClusters[0].name")

	assert.Contains(t, a.apply(servicesExposure("range: {clusterNames: [member-1]}")), "spec.range.clusterNames is deprecated")
	first := awaitObject(a.spot, "web", exposureSays("ServiceApplied=False/ServiceAppliedFailed", "no Service"))
	assert.Len(t, first.Labels[id], 36)
	editObject(a.spot, "web", func(mcs *multiClusterService) { mcs.Labels = nil })
	mcs := awaitObject[multiClusterService](a.spot, "web")
	assert.Equal(t, first.Labels[id], mcs.Labels[id], "a replace keeps the ID")

	_, err = a.fleet.TryApply(t, a.namespace, "---\n"+strings.Replace(servicesExposure(""), "CrossCluster", "LoadBalancer", 1))
	assert.ErrorContains(t, err, "cannot be changed")

	patch := client.MergeFrom(mcs.DeepCopy())
	mcs.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{Hostname: "192.0.2.1"}}
	assert.ErrorContains(t, a.client.Status().Patch(t.Context(), mcs, patch), "status.loadBalancer.ingress[0].hostname")
}

func TestCrossClusterLifeCycle(t *testing.T) {
	a := sharedApp(t)
	a.apply(servicesWeb, servicesExposure("providerClusters: [{name: member-1}], consumerClusters: [{name: member-2}, {name: member-3}]"))
	awaitObject(a.spot, "web", exposureSays("ServiceApplied=True/ServiceAppliedSucceed"), exposureSays("EndpointSliceDispatched=True/EndpointSliceDispatchedSucceed"),
		exposureSays("EndpointsReachable=Unknown/RoutesUnverified"))
	awaitObject(a.spot, "web", func(c *assert.CollectT, s *corev1.Service) {
		assert.Equal(c, "MultiClusterService", s.Labels["resourcetemplate.karmada.io/claimed-by"])
		assert.Equal(c, "web", s.Annotations["multiclusterservice.karmada.io/name"])
	})

	// member-3 has a slice of its own under the name that the copy would get.
	a.in(3).createNamed("member-1-web-a", &discoveryv1.EndpointSlice{AddressType: discoveryv1.AddressTypeIPv4})
	a.in(1).publishSlice("web-a", "192.0.2.1", "192.0.2.2")
	copied := a.in(2).awaitEndpoints(servicesDispatched, "192.0.2.1 http,admin", "192.0.2.2 http,admin")[0]
	assert.Equal(t, "member-1-web-a", copied.Name)
	assert.Equal(t, "member-1", copied.Annotations["endpointslice.karmada.io/provision-cluster"])
	assert.Nil(t, copied.Endpoints[0].NodeName)
	assert.Equal(t, "north", *copied.Endpoints[0].Zone)
	a.in(3).awaitEndpoints(servicesDispatched, "192.0.2.1 http,admin", "192.0.2.2 http,admin")
	assert.Empty(t, awaitObject[discoveryv1.EndpointSlice](a.in(3), "member-1-web-a").Endpoints)

	// A copy that is tampered with is put right, under its name.
	editObject(a.in(2), copied.Name, func(slice *discoveryv1.EndpointSlice) { slice.Labels, slice.Endpoints = nil, nil })
	assert.Equal(t, copied.Name, a.in(2).awaitEndpoints(servicesDispatched, "192.0.2.1 http,admin", "192.0.2.2 http,admin")[0].Name)

	a.apply(servicesExposure("ports: [{port: 80}, {port: 99}], providerClusters: [{name: member-1}], consumerClusters: [{name: member-2}, {name: atlantis}]"))
	a.in(2).awaitEndpoints(servicesDispatched, "192.0.2.1 http", "192.0.2.2 http")
	a.in(3).awaitEndpoints(servicesDispatched)
	awaitAbsent[corev1.Service](a.in(3), "web")
	awaitObject(a.spot, "web", exposureSays("ServiceApplied=False", "atlantis"), exposureSays("EndpointSliceDispatched=False", "99 matches no port"))
	a.awaitWarning("web", "ClusterNotFound", "atlantis")

	deleteObject[multiClusterService](a.spot, "web")
	awaitAbsent[multiClusterService](a.spot, "web")
	a.in(2).awaitEndpoints(servicesDispatched)
	awaitObject(a.in(2), "web", func(c *assert.CollectT, s *corev1.Service) {
		assert.NotContains(c, s.Labels, corev1alpha1.ManagedLabel)
	})
	awaitObject(a.spot, "web", func(c *assert.CollectT, s *corev1.Service) {
		assert.NotContains(c, fmt.Sprint(s.Labels, s.Annotations), "karmada.io")
	})
}

func TestCrossClusterLeavesAStrangersServiceAloneAndWarnsOfOverlap(t *testing.T) {
	a := sharedApp(t)
	a.in(3).createNamed("web", &corev1.Service{Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Name: "http", Port: 80}}}})
	a.in(3).publishSlice("web-a", "192.0.2.3")
	a.in(1).publishSlice("web-a", "192.0.2.1")
	a.in(2).publishSlice("web-a", "192.0.2.1", "192.0.2.2")
	a.apply(servicesWeb, servicesExposure(""))

	awaitObject(a.spot, "web", exposureSays("ServiceApplied=False", "member-3 (AlreadyExists)"),
		exposureSays("EndpointsReachable=False/AddressOverlap", "member-1 and member-2"))
	a.in(1).awaitEndpoints(servicesDispatched, "192.0.2.1 http,admin", "192.0.2.2 http,admin")
	a.in(2).awaitEndpoints(servicesDispatched, "192.0.2.1 http,admin")
	a.in(3).awaitEndpoints(servicesDispatched)

	deleteObject[corev1.Service](a.spot, "web")
	a.in(1).awaitEndpoints(servicesDispatched)
	awaitAbsent[corev1.Service](a.in(1), "web")
}

func TestConflictingExports(t *testing.T) {
	a := sharedApp(t)
	a.in(1).exportWeb("", corev1.ServicePort{Name: "http", Port: 80})
	a.in(2).exportWeb(corev1.ClusterIPNone, corev1.ServicePort{Name: "http", Port: 8000}, corev1.ServicePort{Name: "admin", Port: 81})
	a.in(1).publishSlice("web-a", "192.0.2.1")
	a.in(2).publishSlice("web-a", "192.0.2.2")

	for n := 1; n <= 2; n++ {
		awaitObject(a.in(n), "web", exportSays("Conflict=True/PortConflict,TypeConflict", "member-1 has the oldest"), exportSays("Ready=True"))
	}
	slices := a.in(3).awaitEndpoints(servicesImported, "192.0.2.1 http", "192.0.2.2 admin")
	imp := awaitObject(a.in(3), "web", importSays("Ready=True"))
	derived := awaitObject[corev1.Service](a.in(3), slices[0].Labels[discoveryv1.LabelServiceName])
	assert.Equal(t, mcsv1beta1.ClusterSetIP, imp.Spec.Type)
	assert.Equal(t, derived.Spec.ClusterIPs, imp.Spec.IPs)
	assert.Equal(t, []mcsv1beta1.ServicePort{{Name: "http", Protocol: "TCP", Port: 80}, {Name: "admin", Protocol: "TCP", Port: 81}}, imp.Spec.Ports)

	// The import keeps its address when its derived Service is deleted.
	require.NoError(t, a.in(3).client.Delete(t.Context(), derived))
	awaitObject(a.in(3), derived.Name, func(c *assert.CollectT, s *corev1.Service) {
		assert.NotEqual(c, derived.UID, s.UID)
		assert.Equal(c, imp.Spec.IPs, s.Spec.ClusterIPs)
	})

	// With the oldest gone the other decides, and the import never vanishes.
	deleteObject[mcsv1beta1.ServiceExport](a.in(1), "web")
	awaitObject(a.in(2), "web", exportSays("Conflict=False/NoConflicts"))
	a.in(3).awaitEndpoints(servicesImported, "192.0.2.2 http,admin")
	awaitObject(a.in(3), derived.Name, func(c *assert.CollectT, s *corev1.Service) { assert.Equal(c, corev1.ClusterIPNone, s.Spec.ClusterIP) })
	awaitObject(a.in(3), "web", func(c *assert.CollectT, now *mcsv1beta1.ServiceImport) {
		assert.Equal(c, imp.UID, now.UID)
		assert.Equal(c, mcsv1beta1.Headless, now.Spec.Type)
		assert.Empty(c, now.Spec.IPs)
	})

	for range 3 {
		deleteObject[mcsv1beta1.ServiceExport](a.in(2), "web")
		a.in(2).createNamed("web", &mcsv1beta1.ServiceExport{})
	}
	a.in(2).publishSlice("web-a", "192.0.2.4")
	a.in(3).awaitEndpoints(servicesImported, "192.0.2.4 http,admin")

	deleteObject[corev1.Service](a.in(2), "web")
	awaitObject(a.in(2), "web", exportSays("Valid=False/NoService"))
	awaitAbsent[mcsv1beta1.ServiceImport](a.in(3), "web")
	awaitAbsent[corev1.Service](a.in(3), derived.Name)
	a.in(3).awaitEndpoints(servicesImported)
}

func TestServicesExamples(t *testing.T) {
	a := sharedApp(t)
	twoPods := func(s spot, manager, service string) {
		t.Helper()
		fleet.Eventually(t, func(c *assert.CollectT) {
			endpoints := 0
			for _, slice := range s.copiedSlices(c, manager) {
				assert.True(c, strings.HasPrefix(slice.Labels[discoveryv1.LabelServiceName], service), slice.Labels)
				endpoints += len(slice.Endpoints)
			}
			assert.Equal(c, 2, endpoints)
		})
	}
	a.applyServicesExample("app.yaml")
	own := awaitObject[corev1.Service](a.in(1), "web")
	a.applyServicesExample("cross-cluster.yaml")
	twoPods(a.in(2), servicesDispatched, "web")

	a.applyServicesExample("export.yaml")
	twoPods(a.in(1), servicesImported, "derived-")
	twoPods(a.in(3), servicesImported, "derived-")
	generated := awaitObject(a.in(3), "web", importSays("Ready=True"))

	// The written import takes over the generated one, with its address.
	a.applyServicesExample("import.yaml")
	twoPods(a.in(3), servicesImported, "web")
	awaitObject(a.in(3), "web", func(c *assert.CollectT, s *corev1.Service) {
		assert.Equal(c, "web", s.Annotations["kubeadmiral.io/derived-service"])
		assert.Equal(c, int32(8080), s.Spec.Ports[0].Port)
		assert.Equal(c, generated.Spec.IPs, s.Spec.ClusterIPs)
	})
	awaitObject(a.in(3), "web", importSays("Ready=True"))
	assert.Equal(t, "member-1", a.in(3).copiedSlices(t, servicesImported)[0].Labels["kubeadmiral.io/source-cluster"])

	deleteObject[mcsv1beta1.ServiceExport](a.spot, "web")
	a.in(3).awaitEndpoints(servicesImported)
	awaitObject(a.in(3), "web", importSays("Ready=False/Pending", "No member exports"))
	deleteObject[mcsv1beta1.ServiceImport](a.spot, "web")
	awaitAbsent[corev1.Service](a.in(3), "web")

	// The policy placed the Service in member-1 throughout.
	deleteObject[multiClusterService](a.spot, "web")
	awaitObject(a.spot, "web-services", hasEntries("member-1=OK"))
	assert.Equal(t, own.UID, awaitObject[corev1.Service](a.in(1), "web").UID)
}

func TestAnImportFollowsItsNamespaceAndSparesAWrittenOne(t *testing.T) {
	t.Parallel()
	f := fleet.Shared(t)
	// The hub never has this namespace.
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "t-imports-"}}
	require.NoError(t, f.Member(t, "member-1").Create(t.Context(), namespace))
	a := app{spot{t, f.Client, namespace.Name}, f}
	a.in(1).exportWeb("", corev1.ServicePort{Name: "http", Port: 80}, corev1.ServicePort{Name: "admin", Port: 81})
	a.in(1).publishSlice("web-a", "192.0.2.1")
	assert.Equal(t, "node-1", *a.in(1).awaitEndpoints(servicesImported, "192.0.2.1 http,admin")[0].Endpoints[0].NodeName, "its own endpoints stay local")

	require.NoError(t, a.in(2).client.Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace.Name}}))
	a.in(2).awaitEndpoints(servicesImported, "192.0.2.1 http,admin")

	// Without the label it is the user's. The member's own Service keeps its name.
	a.in(2).createNamed("web", &corev1.Service{Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 5}}}})
	ports := []mcsv1beta1.ServicePort{{Name: "admin", Port: 9}, {Name: "typo", Port: 10}}
	editObject(a.in(2), "web", func(imp *mcsv1beta1.ServiceImport) { imp.Labels, imp.Spec.Ports = nil, ports })
	assert.Contains(t, a.in(2).awaitEndpoints(servicesImported, "192.0.2.1 admin")[0].Labels[discoveryv1.LabelServiceName], "derived-")
	assert.Equal(t, ports, awaitObject(a.in(2), "web", importSays("Ready=False", `"typo"`)).Spec.Ports)

	editObject(a.in(2), "web", func(imp *mcsv1beta1.ServiceImport) {
		imp.Spec.IPs, imp.Spec.IPFamilies = nil, []corev1.IPFamily{corev1.IPv6Protocol}
	})
	refused := awaitObject(a.in(2), "web", importSays("Ready=False/IPFamilyNotSupported"))
	awaitObject[corev1.Service](a.in(2), refused.Annotations["multicluster.kubernetes.io/derived-service"])
}
