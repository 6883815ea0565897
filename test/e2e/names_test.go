package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/embed"
	"github.com/flotilla-sh/flotilla/test/fleet"
)

func TestAMemberThatIsBehindHoldsNoName(t *testing.T) {
	t.Parallel()
	f := fleet.Start(t, embed.Options{})
	one, two, a := joinGated(t, f, "member-1"), joinGated(t, f, "member-2"), newApp(t, f)
	// A Deployment's selector cannot be changed, which is why people replace one.
	web := func(version string) string {
		return strings.ReplaceAll(appDeployment("web", 1, ""), "{app: web}", "{app: "+version+"}")
	}
	selects := func(version string) func(*assert.CollectT, *appsv1.Deployment) {
		return func(c *assert.CollectT, d *appsv1.Deployment) {
			assert.Equal(c, version, d.Spec.Selector.MatchLabels["app"])
		}
	}
	doomed := newApp(t, f)
	a.apply(appPolicy("Duplicate", 1, 1), web("old"), appConfigMap("awaited", "one"))
	doomed.apply(appPolicy("Duplicate", 1, 1), appConfigMap("settings", "one"))
	awaitObject[appsv1.Deployment](two.in(a), "web")
	awaitObject[corev1.ConfigMap](two.in(a), "awaited")
	awaitObject[corev1.ConfigMap](two.in(doomed), "settings")
	a.viewCommand("pause", "member-2").Must(t)

	t.Log("an object is deleted and made again with no wait")
	next := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: a.namespace}}
	require.NoError(t, yaml.Unmarshal([]byte(a.manifest(web("new"))), next))
	deleteObject[appsv1.Deployment](a.spot, "web")
	require.NoError(t, a.client.Create(t.Context(), next))
	awaitObject(one.in(a), "web", selects("new"))

	t.Log("a deletion in the foreground waits for the other member only")
	deleteObject[corev1.ConfigMap](a.spot, "awaited", client.PropagationPolicy(metav1.DeletePropagationForeground))
	awaitAbsent[corev1.ConfigMap](a.spot, "awaited")
	assert.ErrorContains(t, one.client.Get(t.Context(), client.ObjectKey{Namespace: a.namespace, Name: "awaited"}, &corev1.ConfigMap{}), "not found")

	t.Log("the orders outlive their namespace and a restart")
	settings := awaitObject[corev1.ConfigMap](doomed.spot, "settings")
	deleteObject[corev1.Namespace](a.clusterWide(), doomed.namespace)
	awaitAbsent[corev1.Namespace](a.clusterWide(), doomed.namespace)
	awaitAbsent[corev1.Namespace](one.in(a).clusterWide(), doomed.namespace)
	f.Restart(t)
	a.client = f.Client
	a.awaitOrder(settings, "member-2")
	assert.Equal(t, map[string]string{
		"Deployment/web": "change", "ConfigMap/awaited": "delete", "ConfigMap/settings": "delete", "Namespace/" + doomed.namespace: "delete",
	}, a.pendingCopies("member-2"))

	awaitObject(two.in(a), "web", selects("new"))
	awaitAbsent[corev1.ConfigMap](two.in(a), "awaited")
	awaitAbsent[corev1.Namespace](two.in(a).clusterWide(), doomed.namespace)
	fleet.Eventually(t, func(c *assert.CollectT) {
		var removals fleetv1alpha1.RemovalList
		require.NoError(c, a.client.List(t.Context(), &removals))
		assert.Empty(c, removals.Items)
	})
}

func TestAnOrphanPolicyCountsHoweverSoonTheDeletionFollows(t *testing.T) {
	a := sharedApp(t)
	a.apply(appPolicy("Duplicate", 1))
	for n := range 10 {
		name, orphaned := fmt.Sprint("settings-", n), n%2 == 0
		a.apply(appConfigMap(name, "one"))
		awaitObject[corev1.ConfigMap](a.in(1), name)
		editObject(a.spot, name, func(m *corev1.ConfigMap) {
			metav1.SetMetaDataAnnotation(&m.ObjectMeta, corev1alpha1.OrphanAnnotation, "all")
		})
		if !orphaned {
			awaitObject(a.spot, name+"-configmaps", func(c *assert.CollectT, o *corev1alpha1.FederatedObject) {
				assert.Contains(c, o.Annotations, corev1alpha1.OrphanAnnotation)
			})
			editObject(a.spot, name, func(m *corev1.ConfigMap) { delete(m.Annotations, corev1alpha1.OrphanAnnotation) })
		}
		removeObject[corev1.ConfigMap](a.spot, name)
		if orphaned {
			awaitObject(a.in(1), name, isUnmanaged)
		} else {
			awaitAbsent[corev1.ConfigMap](a.in(1), name)
		}
	}
}

func TestDeletingACRDRemovesTheCopiesOfItsResources(t *testing.T) {
	a := sharedApp(t)
	version, crd := a.namespace+".example.com/v1", "kettles."+a.namespace+".example.com"
	a.apply(`{apiVersion: core.kubeadmiral.io/v1alpha1, kind: ClusterPropagationPolicy, metadata: {name: NS}, spec: {schedulingMode: Duplicate, placement: [{cluster: member-1}]}}`,
		`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: kettles.NS.example.com, labels: {kubeadmiral.io/cluster-propagation-policy-name: NS}},
		spec: {group: NS.example.com, scope: Namespaced, names: {kind: Kettle, plural: kettles}, versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}`)
	a.apply(appPolicy("Duplicate", 1), `{apiVersion: core.kubeadmiral.io/v1alpha1, kind: FederatedTypeConfig, metadata: {name: kettles.NS.example.com}, spec: {
		sourceType: {group: NS.example.com, version: v1, kind: Kettle, pluralName: kettles, scope: Namespaced}}}`,
		`{apiVersion: NS.example.com/v1, kind: Kettle, metadata: {name: one, labels: {BOUND}}}`)
	a.in(1).awaitAny(version, "Kettle", "one", func(*assert.CollectT, *unstructured.Unstructured) {})

	deleteObject[apiextensionsv1.CustomResourceDefinition](a.clusterWide(), crd)
	awaitAbsent[apiextensionsv1.CustomResourceDefinition](a.clusterWide(), crd)
	deleteObject[corev1alpha1.FederatedTypeConfig](a.clusterWide(), crd)
	awaitAbsent[corev1alpha1.FederatedTypeConfig](a.clusterWide(), crd)
	// The member's CRD goes only once its resources have.
	awaitAbsent[apiextensionsv1.CustomResourceDefinition](a.in(1).clusterWide(), crd)
}
