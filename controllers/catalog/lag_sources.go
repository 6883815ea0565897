package catalog

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
)

// Lags reports whether the catalog, after a short wait, still lacks a write that is stored now: to a namespace's
// sources of these kinds, its override policies or its federated objects. What cannot be listed does not count.
func (c *Catalog) Lags(ctx context.Context, namespace string, kinds sets.Set[schema.GroupKind]) bool {
	lags := func(await func(context.Context) error, err error) bool {
		brief, cancel := context.WithTimeout(ctx, longestLag)
		defer cancel()
		return err == nil && await(brief) != nil && brief.Err() != nil
	}
	for kind := range kinds {
		if t := c.watched(kind); t.config != nil && lags(listAhead(ctx, c.client, t.sources, t.config.GVK(), namespace)) {
			return true
		}
	}
	return lags(listAhead(ctx, c.client, c.overrides.namespaced, corev1alpha1.SchemeGroupVersion.WithKind("OverridePolicy"), namespace)) ||
		lags(listAhead(ctx, c.client, c.federated.namespaced, corev1alpha1.SchemeGroupVersion.WithKind("FederatedObject"), namespace))
}

// AfterDelete waits, for at most a second, until the catalog no longer holds a deleted object of a kind with a store.
func (c *Catalog) AfterDelete(ctx context.Context, deleted client.Object) {
	brief, cancel := context.WithTimeout(ctx, longestLag)
	defer cancel()
	_ = c.stores[fmt.Sprintf("%TList", deleted)].WaitForDeletion(brief, deleted) // A deletion that is seen late is an event like any other.
}
