package server

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

func ownedBy(owner object) string {
	return fmt.Sprintf(`ownerReferences: [{apiVersion: %s, kind: %s, name: %s, uid: %q, blockOwnerDeletion: true}]`,
		owner.GetAPIVersion(), owner.GetKind(), owner.GetName(), owner.GetUID())
}

func TestControllers(t *testing.T) {
	p := startPlane(t, newConfig(t, Hub))
	const configMap = `{apiVersion: v1, kind: ConfigMap, metadata: {generateName: c, namespace: %s, %s}}`
	const widget = `{apiVersion: %s/v1, kind: Widget, metadata: {generateName: w, namespace: %s, %s}}`

	t.Run("dependents go with their owner, whichever kind is new", func(t *testing.T) {
		// The second round defines a kind that the collector has seen come and go.
		for _, propagation := range []metav1.DeletionPropagation{metav1.DeletePropagationBackground, metav1.DeletePropagationForeground} {
			crd := p.define(t, "owners.example.com", "null")
			top := p.create(t, configMap, "default", "")
			middle := p.create(t, widget, "owners.example.com", "default", ownedBy(top))
			bottom := p.create(t, configMap, "default", ownedBy(middle))
			top.delete(t, propagation)
			for _, o := range []object{top, middle, bottom} {
				o.awaitGone(t)
			}
			crd.delete(t, propagation)
			crd.awaitGone(t)
			eventually(t, func(c *assert.CollectT) {
				_, err := p.discoveryIndex.resources.ServerResourcesForGroupVersion("owners.example.com/v1")
				assert.Error(c, err)
			})
		}
	})

	t.Run("orphans stay", func(t *testing.T) {
		owner := p.create(t, configMap, "default", "")
		dependent := p.create(t, configMap, "default", ownedBy(owner))
		owner.delete(t, metav1.DeletePropagationOrphan)
		owner.awaitGone(t)
		orphan, err := dependent.client.Get(t.Context(), dependent.GetName(), metav1.GetOptions{})
		require.NoError(t, err)
		assert.Empty(t, orphan.GetOwnerReferences())
	})

	t.Run("a namespace is emptied, and waits for finalizers", func(t *testing.T) {
		p.define(t, "content.example.com", "null")
		namespace := p.create(t, `{apiVersion: v1, kind: Namespace, metadata: {name: full}}`)
		held := p.create(t, widget, "content.example.com", "full", "finalizers: [example.com/hold]")
		pod := p.create(t, privilegedPod, "full", "")
		namespace.delete(t, metav1.DeletePropagationBackground)
		pod.awaitGone(t)
		eventually(t, func(c *assert.CollectT) {
			current, err := p.kube.CoreV1().Namespaces().Get(t.Context(), "full", metav1.GetOptions{})
			require.NoError(c, err)
			assert.Contains(c, current.Status.String(), "example.com/hold")
		})
		_, err := held.client.Patch(t.Context(), held.GetName(), types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`), metav1.PatchOptions{})
		require.NoError(t, err)
		namespace.awaitGone(t)
	})

	t.Run("roles are aggregated", func(t *testing.T) {
		p.create(t, `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, rules: [{apiGroups: [example.com], resources: [gadgets], verbs: [get]}],
			metadata: {name: gadgets, labels: {rbac.authorization.k8s.io/aggregate-to-view: "true"}}}`)
		eventually(t, func(c *assert.CollectT) {
			admin, err := p.kube.RbacV1().ClusterRoles().Get(t.Context(), "admin", metav1.GetOptions{})
			require.NoError(c, err)
			assert.Contains(c, admin.String(), "gadgets")
		})
	})
}
