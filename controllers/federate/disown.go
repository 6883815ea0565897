package federate

import (
	"context"
	"slices"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/kinds"
	"github.com/flotilla-sh/flotilla/controllers/mirror"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

const disownPoll = 250 * time.Millisecond

// disown forgets an object whose type config is going. That is no order to
// remove its copies: they keep running, and are taken up again if the type returns.
func (c *Controller) disown(ctx context.Context, w *world) error {
	if w.stored == nil {
		return c.setFinalizer(ctx, w, false)
	}
	if w.stored.GetDeletionTimestamp() != nil || w.config != nil && resource.Generated(w.stored) {
		return c.drop(ctx, w.stored)
	}
	return nil
}

// finishType lets a deleted type config go once no source of its kind is held any more.
func (c *Controller) finishType(ctx context.Context, config *corev1alpha1.FederatedTypeConfig) (time.Duration, error) {
	if config == nil || config.DeletionTimestamp == nil || !controllerutil.ContainsFinalizer(config, kinds.Finalizer) {
		return 0, nil
	}
	kind := config.GVK().GroupKind()
	held := func(source *mirror.Object) bool {
		return slices.Contains(source.Finalizers, corev1alpha1.FederateFinalizer)
	}
	generated := func(federated corev1alpha1.GenericFederatedObject) bool { return resource.Generated(federated) }
	if c.Catalog.Listing(kind) || slices.ContainsFunc(c.Catalog.AllStored(kind), held) || slices.ContainsFunc(c.Catalog.FederatedOfKind(kind), generated) {
		return disownPoll, nil
	}
	config = config.DeepCopy()
	controllerutil.RemoveFinalizer(config, kinds.Finalizer)
	return 0, client.IgnoreNotFound(c.Hub.Update(ctx, config))
}

// dropIdleRivals lets a second federated object for the same source be deleted. It never had copies.
func (c *Controller) dropIdleRivals(ctx context.Context, ref resource.Ref) error {
	active := c.Catalog.Federated(ref)
	for _, rival := range c.Catalog.Rivals(ref) {
		if rival.GetDeletionTimestamp() != nil && (active == nil || rival.GetUID() != active.GetUID()) {
			return c.drop(ctx, rival)
		}
	}
	return nil
}
