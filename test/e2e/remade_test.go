package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/embed"
	"github.com/flotilla-sh/flotilla/test/fleet"
)

func TestAMemberThatMissedAReinstallKeepsWhatItCanAndAllItsData(t *testing.T) {
	t.Parallel()
	a := newApp(t, fleet.Start(t, embed.Options{Sandboxes: 2}))
	a.apply(`{apiVersion: core.kubeadmiral.io/v1alpha1, kind: ClusterPropagationPolicy, metadata: {name: all}, spec: {schedulingMode: Duplicate}}`)
	const crd = "widgets.example.com"
	widget := func() client.Object {
		return &unstructured.Unstructured{Object: map[string]any{"apiVersion": "example.com/v1", "kind": "Widget"}}
	}
	objects := map[string]func() client.Object{
		"namespace/" + a.namespace: func() client.Object { return &corev1.Namespace{} },
		"crd/" + crd:               func() client.Object { return &apiextensionsv1.CustomResourceDefinition{} },
		"widget/gear":              widget,
		"configmap/settings":       func() client.Object { return &corev1.ConfigMap{} },
		"service/web":              func() client.Object { return &corev1.Service{} },
		"claim/data":               func() client.Object { return &corev1.PersistentVolumeClaim{} },
		databaseClaim:              func() client.Object { return &corev1.PersistentVolumeClaim{} },
		"job/report":               func() client.Object { return &batchv1.Job{} },
		"deployment/web":           func() client.Object { return &appsv1.Deployment{} },
		"statefulset/db":           func() client.Object { return &appsv1.StatefulSet{} },
	}
	install := func(stamp, accessMode string) {
		a.apply(`{apiVersion: v1, kind: Namespace, metadata: {name: NS, labels: {stamp: `+stamp+`, flotilla.sh/propagation-policy: all}}}`,
			`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: `+crd+`, labels: {stamp: `+stamp+`}}, spec: {group: example.com, scope: Namespaced,
				names: {kind: Widget, plural: widgets}, versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}`,
			`{apiVersion: core.kubeadmiral.io/v1alpha1, kind: FederatedTypeConfig, metadata: {name: `+crd+`},
				spec: {sourceType: {group: example.com, version: v1, kind: Widget, pluralName: widgets, scope: Namespaced}}}`)
		for name, text := range goods {
			shape := map[bool]string{true: "same", false: stamp}[name == "deployment/web"]
			if name == "claim/data" {
				text = strings.Replace(text, "ReadWriteOnce", accessMode, 1)
			}
			a.apply(strings.NewReplacer("STAMP", stamp, "SHAPE", shape).Replace(text))
		}
		fleet.Eventually(t, func(c *assert.CollectT) {
			_, err := a.fleet.TryApply(t, a.namespace, a.manifest(`{apiVersion: example.com/v1, kind: Widget, metadata: {name: gear, labels: {stamp: `+stamp+`}}}`))
			assert.NoError(c, err)
		})
	}
	// copiesIn waits until a member has the objects of an install, and returns their UIDs. A refused claim keeps its old stamp.
	copiesIn := func(member int, stamp string) map[string]types.UID {
		uids := map[string]types.UID{}
		fleet.Eventually(t, func(c *assert.CollectT) {
			for id, empty := range objects {
				kind, name, _ := strings.Cut(id, "/")
				object := empty()
				require.NoError(c, a.in(member).client.Get(t.Context(), client.ObjectKey{Namespace: a.namespace, Name: name}, object), id)
				assert.True(c, kind == "claim" || object.GetLabels()["stamp"] == stamp, id)
				assert.Nil(c, object.GetDeletionTimestamp(), id)
				uids[id] = object.GetUID()
			}
		})
		return uids
	}
	kept := func(before, after map[string]types.UID) (names []string) {
		for id, uid := range before {
			if after[id] == uid {
				names = append(names, id)
			}
		}
		return names
	}

	install("first", "ReadWriteOnce")
	current, behind := copiesIn(1, "first"), copiesIn(2, "first")
	editObject(a.clusterWide(), "member-2", func(m *corev1alpha1.FederatedCluster) { m.Spec.Pause = &corev1alpha1.Pause{} })
	a.awaitPause("member-2", corev1alpha1.PauseRequested)
	require.NoError(t, a.client.Delete(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: a.namespace}}))
	require.NoError(t, a.client.Delete(t.Context(), &apiextensionsv1.CustomResourceDefinition{ObjectMeta: metav1.ObjectMeta{Name: crd}}))
	awaitAbsent[corev1.Namespace](a.clusterWide(), a.namespace)
	awaitAbsent[apiextensionsv1.CustomResourceDefinition](a.clusterWide(), crd)
	install("second", "ReadWriteMany")
	assert.Empty(t, kept(current, copiesIn(1, "second")), "a member that is current starts anew, as one cluster would")

	editObject(a.clusterWide(), "member-2", func(m *corev1alpha1.FederatedCluster) { m.Spec.Pause = nil })
	assert.ElementsMatch(t, []string{"namespace/" + a.namespace, "crd/" + crd, "widget/gear", "service/web", "deployment/web", "claim/data", databaseClaim},
		kept(behind, copiesIn(2, "second")))
	awaitObject(a.spot, "data-persistentvolumeclaims", hasEntries("member-1=OK member-2=UpdateFailed"), hasNotices("member-2 DataKept: .* still holds the old data.*"))
	fleet.Eventually(t, func(c *assert.CollectT) {
		var removals fleetv1alpha1.RemovalList
		require.NoError(c, a.client.List(t.Context(), &removals))
		assert.Empty(c, removals.Items)
	})
}
