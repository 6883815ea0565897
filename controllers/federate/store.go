package federate

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/catalog"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/queue"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// store takes one step towards the result. Each write comes back as an event, which brings the next.
func (c *Controller) store(ctx context.Context, w *world, result decide.Result) error {
	next := result.Object
	if w.stored == nil && result.Leaving && w.tombstone != nil {
		// Someone took its finalizer off so as not to wait for the withdrawals.
		next = nil
	}
	switch {
	case next == nil && w.stored != nil:
		return c.drop(ctx, w.stored)
	case next == nil:
		c.dropTombstone(w)
		return c.removeOldFinalizer(ctx, w)
	}

	var err error
	switch {
	case w.stored == nil:
		err = c.create(ctx, w, next)
	case w.tombstone != nil && !result.Leaving && slices.Equal(w.stored.GetFinalizers(), []string{corev1alpha1.SyncFinalizer}):
		// A deleted federated object of a living source is made again, once nothing else holds its name. Until then it serves as it is.
		return c.drop(ctx, w.stored)
	case !decide.Same(w.stored, next):
		if err = c.written(ctx, next, c.Hub.Update(ctx, next)); err == nil {
			c.announceMove(w, next)
		}
	default:
		return c.removeOldFinalizer(ctx, w)
	}
	if resource.IgnoreDeleted(err) == nil {
		return nil
	}
	return fmt.Errorf("its federated object cannot be stored: %w", err)
}

// written passes on the outcome of a write, once the catalog shows it. The workers then cannot outrun the watch
// on federated objects, so a burst waits in the queue, where a single change can pass it, and not in the watch.
func (c *Controller) written(ctx context.Context, reply corev1alpha1.GenericFederatedObject, err error) error {
	return c.Catalog.AfterWrite(ctx, reply, err, func() {}) // The write's own event queues the source again.
}

func (c *Controller) create(ctx context.Context, w *world, next corev1alpha1.GenericFederatedObject) error {
	if taken := c.Catalog.FederatedNamed(next.GetNamespace(), next.GetName()); taken != nil && resource.SourceRef(taken) != w.ref {
		w.read(catalog.Federated, resource.SourceRef(taken))
		return queue.Terminal(fmt.Errorf("its name, %s, is taken by the one for %s. Rename one of them.", next.GetName(), resource.SourceRef(taken)))
	}
	// A result that was made from a tombstone has the metadata of the deleted object.
	fresh := resource.NewFederated(next.GetNamespace(), next.GetName())
	fresh.SetLabels(next.GetLabels())
	fresh.SetAnnotations(next.GetAnnotations())
	fresh.SetOwnerReferences(next.GetOwnerReferences())
	fresh.SetFinalizers([]string{corev1alpha1.SyncFinalizer})
	*fresh.GetSpec() = *next.GetSpec()
	return c.written(ctx, fresh, c.Hub.Create(ctx, fresh))
}

// dropDuplicates lets a second federated object for the same source be deleted. It never had copies.
func (c *Controller) dropDuplicates(ctx context.Context, ref resource.Ref) error {
	active := c.Catalog.Federated(ref)
	for _, other := range c.Catalog.FederatedFor(ref) {
		if other.GetDeletionTimestamp() != nil && (active == nil || other.GetUID() != active.GetUID()) {
			return c.drop(ctx, other)
		}
	}
	return nil
}

// drop deletes a federated object, and leaves its copies as they are.
func (c *Controller) drop(ctx context.Context, stored corev1alpha1.GenericFederatedObject) error {
	object := stored.DeepCopyObject().(client.Object)
	var err error
	if object.GetDeletionTimestamp() == nil {
		err = c.Hub.Delete(ctx, object, client.Preconditions{UID: new(object.GetUID()), ResourceVersion: new(object.GetResourceVersion())})
	} else if controllerutil.RemoveFinalizer(object, corev1alpha1.SyncFinalizer) {
		err = c.Hub.Update(ctx, object)
	}
	return client.IgnoreNotFound(err)
}

// announceMove tells of a change of members. A first placement is not news.
func (c *Controller) announceMove(w *world, next corev1alpha1.GenericFederatedObject) {
	before := resource.PlacedBy(w.stored.GetSpec(), corev1alpha1.SchedulerController)
	after := resource.PlacedBy(next.GetSpec(), corev1alpha1.SchedulerController)
	if w.source != nil && len(before) > 0 && len(after) > 0 && !before.Equal(after) {
		c.Events.Eventf(w.source, nil, corev1.EventTypeNormal, "ScheduleFederatedObject", "Schedule", "Now placed in %.400s; it was in %.400s.",
			strings.Join(sets.List(after), ", "), strings.Join(sets.List(before), ", "))
	}
}
