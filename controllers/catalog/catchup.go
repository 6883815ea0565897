package catalog

import (
	"context"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/watch"
)

// catchUpLists is how many kinds are listed at once.
const catchUpLists = 8

// CatchUpWithUsers returns once the catalog shows every earlier write to the sources and policies
// that are in a namespace or in none. It lists each kind, so it is for a user's question, not for a controller.
func (c *Catalog) CatchUpWithUsers(ctx context.Context, namespace string) error {
	var kinds errgroup.Group
	kinds.SetLimit(catchUpLists)
	for _, t := range c.watchedTypes() {
		kinds.Go(func() error { return catchUp(ctx, c.client, t.sources, t.config.GVK(), namespace) })
	}
	for kind, stores := range map[string]scopedStores{"PropagationPolicy": c.propagation, "OverridePolicy": c.overrides} {
		kinds.Go(func() error { return c.catchUpScoped(ctx, stores, kind, namespace) })
	}
	return kinds.Wait()
}

// CatchUpWithDecisions is CatchUpWithUsers for the federated objects.
func (c *Catalog) CatchUpWithDecisions(ctx context.Context, namespace string) error {
	return c.catchUpScoped(ctx, c.federated, "FederatedObject", namespace)
}

func (c *Catalog) catchUpScoped(ctx context.Context, stores scopedStores, kind, namespace string) error {
	if err := catchUp(ctx, c.client, stores.namespaced, corev1alpha1.SchemeGroupVersion.WithKind(kind), namespace); err != nil {
		return err
	}
	return catchUp(ctx, c.client, stores.cluster, corev1alpha1.SchemeGroupVersion.WithKind("Cluster"+kind), "")
}

// catchUp waits until a cache shows what a list does. It passes over a cache that is failing, which its type config reports.
func catchUp[T watch.Object](ctx context.Context, hub watch.KindClient, cache *watch.Cache[T], kind schema.GroupVersionKind, namespace string) error {
	if !cache.State().Current() {
		return nil
	}
	await, err := listAhead(ctx, hub, cache, kind, namespace)
	if meta.IsNoMatchError(err) {
		return nil // Nobody can have edited a kind that is not served.
	} else if err != nil {
		return err
	}
	return await(ctx)
}

// listAhead lists a kind, and returns the wait for its cache to show every write and deletion that the list does.
func listAhead[T watch.Object](ctx context.Context, hub watch.KindClient, cache *watch.Cache[T], kind schema.GroupVersionKind, namespace string) (await func(context.Context) error, err error) {
	// What the cache holds before the list, and the list lacks, has been deleted.
	held := cache.List()
	var list metav1.PartialObjectMetadataList
	list.SetGroupVersionKind(kind.GroupVersion().WithKind(kind.Kind + "List"))
	if err := hub.List(ctx, &list, client.InNamespace(namespace)); err != nil {
		return nil, err
	}
	listed, latest := sets.New[types.UID](), &metav1.ObjectMeta{}
	for _, object := range list.Items {
		listed.Insert(object.UID)
		latest.ResourceVersion = newerOf(latest.ResourceVersion, object.ResourceVersion)
	}
	return func(ctx context.Context) error {
		for _, object := range held {
			if in := object.GetNamespace(); (in == namespace || in == "") && !listed.Has(object.GetUID()) {
				if err := cache.WaitForDeletion(ctx, object); err != nil {
					return err
				}
			}
		}
		return cache.WaitFor(ctx, latest)
	}, nil
}
