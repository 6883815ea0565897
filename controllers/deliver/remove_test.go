package deliver

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/kubernetes"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/test/memory"
)

const widgetCRD = "widgets.example.com"

// discoverable is a member's client that also answers discovery, which package memory does not serve.
type discoverable struct{ kubernetes.Interface }

func (discoverable) Discovery() discovery.DiscoveryInterfaces { return coreKinds{} }

type coreKinds struct{ discovery.DiscoveryInterfaces }

func (coreKinds) ServerPreferredNamespacedResourcesWithContext(context.Context) ([]*metav1.APIResourceList, error) {
	verbs := []string{"list", "delete"}
	return []*metav1.APIResourceList{{GroupVersion: "v1", APIResources: []metav1.APIResource{
		{Name: "configmaps", Kind: "ConfigMap", Namespaced: true, Verbs: verbs},
		{Name: "persistentvolumeclaims", Kind: "PersistentVolumeClaim", Namespaced: true, Verbs: verbs},
	}}}, nil
}

// placeClusterWide stores a cluster-scoped federated object for oslo.
func (f *testFleet) placeClusterWide(name, template string) {
	f.Create(`{kind: ClusterFederatedObject, metadata: {name: ` + name + `}, spec: {placements: [{controller: test, placement: [{cluster: oslo}]}], template: ` + template + `}}`)
	memory.Pass(time.Minute)
}

func (f *testFleet) placeWidgetCRD() {
	f.placeClusterWide(widgetCRD, `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: `+widgetCRD+`},
		spec: {group: example.com, names: {kind: Widget, plural: widgets}, scope: Namespaced, versions: [{name: v1, served: true, storage: true}]}}`)
	memory.Edit(f.members["oslo"], widgetCRD, func(crd *apiextensionsv1.CustomResourceDefinition) {
		crd.Status.Conditions = []apiextensionsv1.CustomResourceDefinitionCondition{{Type: apiextensionsv1.Established, Status: apiextensionsv1.ConditionTrue}}
	})
	memory.Pass(time.Minute)
}

// deleteSource withdraws a cluster-scoped object from oslo, as the deletion of its source does.
func (f *testFleet) deleteSource(name string) {
	memory.Edit(f.Cluster, name, func(o *corev1alpha1.ClusterFederatedObject) {
		o.Spec.Placements, o.Spec.Withdrawn = nil, []corev1alpha1.Withdrawal{{Cluster: "oslo", SourceDeleted: true}}
	})
	memory.Pass(time.Minute)
}

func (f *testFleet) clusterWideState(name string) CopyState {
	federated := f.Catalog.FederatedNamed("", name)
	return f.deliverer.State("oslo", resource.SourceRef(federated), federated)
}

// markedOwner makes a cluster-scoped object in oslo that has this hub's marks, and returns a reference to it.
func (f *testFleet) markedOwner(writer string) string {
	memory.Edit(f.Cluster, "oslo", func(m *corev1alpha1.FederatedCluster) {
		m.Status.APIResourceTypes = append(m.Status.APIResourceTypes, corev1alpha1.APIResource{
			Group: corev1alpha1.SchemeGroupVersion.Group, Version: "v1alpha1", Kind: "SchedulingProfile", PluralName: "schedulingprofiles", Scope: apiextensionsv1.ClusterScoped,
		})
	})
	oslo := f.members["oslo"]
	oslo.Create(fmt.Sprintf(`{kind: SchedulingProfile, metadata: {name: owner, labels: {%s: "true"}, annotations: {%s: %s}, managedFields: [{manager: %s}]}}`,
		corev1alpha1.ManagedLabel, corev1alpha1.HubIDAnnotation, hubID, writer))
	memory.Pass(time.Second)
	return fmt.Sprintf(`{apiVersion: %s, kind: SchedulingProfile, name: owner, uid: %q}`, corev1alpha1.SchemeGroupVersion, memory.Get[corev1alpha1.SchedulingProfile](oslo, "owner").UID)
}

// forEachWriter runs a test for marks that the hub wrote, and for the same marks copied by a controller in the member.
func forEachWriter(t *testing.T, test func(t *testing.T, f *testFleet, writer string)) {
	for _, writer := range []string{resource.FieldManager, "operator"} {
		t.Run("written by "+writer, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { test(t, newFleet(t, "oslo"), writer) })
		})
	}
}

func TestACRDStaysForAResourceWhoseOwnerOnlyInheritedTheHubsMarks(t *testing.T) {
	forEachWriter(t, func(t *testing.T, f *testFleet, writer string) {
		oslo := f.members["oslo"]
		f.placeWidgetCRD()
		oslo.Create(`{apiVersion: example.com/v1, kind: Widget, metadata: {name: gear, ownerReferences: [` + f.markedOwner(writer) + `]}}`)

		f.deleteSource(widgetCRD)
		require.True(t, f.clusterWideState(widgetCRD).Gone)
		assert.Equal(t, writer == resource.FieldManager, memory.Get[apiextensionsv1.CustomResourceDefinition](oslo, widgetCRD) == nil, "whether the CRD is deleted")
	})
}

func TestANamespaceStaysForWhatOnlyInheritedTheHubsMarks(t *testing.T) {
	for name, content := range map[string]func(f *testFleet, writer string) string{
		"an object's owner": func(f *testFleet, writer string) string {
			return `{apiVersion: v1, kind: ConfigMap, metadata: {name: state, ownerReferences: [` + f.markedOwner(writer) + `]}}`
		},
		"a volume claim": func(_ *testFleet, writer string) string {
			return fmt.Sprintf(`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data, annotations: {%s: %s}, managedFields: [{manager: %s}]}}`,
				resource.ClaimOfCopyAnnotation, hubID, writer)
		},
	} {
		t.Run(name, func(t *testing.T) {
			forEachWriter(t, func(t *testing.T, f *testFleet, writer string) {
				oslo := f.members["oslo"]
				f.placeClusterWide("shop", `{apiVersion: v1, kind: Namespace, metadata: {name: shop}}`)
				oslo.Create(content(f, writer))

				f.deleteSource("shop")
				require.True(t, f.clusterWideState("shop").Gone)
				assert.Equal(t, writer == resource.FieldManager, memory.Get[corev1.Namespace](oslo, "shop") == nil, "whether the namespace is deleted")
			})
		})
	}
}

func TestADeletedCRDWaitsOnlyForTheResourcesThatAreDeletedWithIt(t *testing.T) {
	for name, tt := range map[string]struct {
		annotations string
		waits       bool
	}{
		"a resource with a source is about to go":     {corev1alpha1.SourceUIDAnnotation + ": source", true},
		"a hand-written federated object outlives it": {"", false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newFleet(t, "oslo")
				f.placeWidgetCRD()
				f.Create(`{kind: FederatedTypeConfig, metadata: {name: `+widgetCRD+`},
					spec: {sourceType: {group: example.com, version: v1, kind: Widget, pluralName: widgets, scope: Namespaced}}}`,
					`{kind: FederatedObject, metadata: {name: gear, annotations: {`+tt.annotations+`}}, spec: {placements: [{controller: test, placement: [{cluster: oslo}]}],
					template: {apiVersion: example.com/v1, kind: Widget, metadata: {name: gear, namespace: shop}}}}`)
				memory.Pass(time.Minute)
				require.True(t, f.state("oslo", "gear").Current())

				f.deleteSource(widgetCRD)
				state := f.clusterWideState(widgetCRD)
				assert.Equal(t, tt.waits, state.Status == corev1alpha1.WaitingForRemoval, state.Message)
				assert.Equal(t, !tt.waits, state.Gone)
				assert.NotNil(t, memory.Get[apiextensionsv1.CustomResourceDefinition](f.members["oslo"], widgetCRD), "deleting it would take a copy that is still placed")
			})
		})
	}
}
