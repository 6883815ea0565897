package catalog

import (
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
)

// Lags reports whether the catalog, after a short wait, still lacks a write that is stored now: to a namespace's
// sources of these kinds, its override policies or its federated objects. What cannot be listed does not count.
func (c *Catalog) Lags(ctx context.Context, namespace string, kinds sets.Set[schema.GroupKind]) bool {
	lags := func(kind schema.GroupVersionKind, waitFor func(context.Context, metav1.Object) error) bool {
		var list metav1.PartialObjectMetadataList
		list.SetGroupVersionKind(kind.GroupVersion().WithKind(kind.Kind + "List"))
		if c.client.List(ctx, &list, client.InNamespace(namespace)) != nil {
			return false
		}
		var latest metav1.ObjectMeta
		for _, item := range list.Items {
			latest.ResourceVersion = newerOf(latest.ResourceVersion, item.ResourceVersion)
		}
		brief, cancel := context.WithTimeout(ctx, longestLag)
		defer cancel()
		return waitFor(brief, &latest) != nil && brief.Err() != nil
	}
	for kind := range kinds {
		if t := c.watched(kind); t.config != nil && lags(t.config.GVK(), t.sources.WaitFor) {
			return true
		}
	}
	return lags(corev1alpha1.SchemeGroupVersion.WithKind("OverridePolicy"), c.overrides.namespaced.WaitFor) ||
		lags(corev1alpha1.SchemeGroupVersion.WithKind("FederatedObject"), c.federated.namespaced.WaitFor)
}

// AfterDelete waits, for at most a second, until the catalog no longer holds a deleted object of a kind with a store.
func (c *Catalog) AfterDelete(ctx context.Context, deleted client.Object) {
	brief, cancel := context.WithTimeout(ctx, longestLag)
	defer cancel()
	_ = c.stores[fmt.Sprintf("%TList", deleted)].WaitForDeletion(brief, deleted) // A deletion that is seen late is an event like any other.
}
