package federate

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/catalog"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/queue"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// confirmSource asks the API server for a source if the catalog's answer and the federated object disagree, and corrects
// the world. Each kind has a watch of its own, so either may be ahead. gone says that the name is known to be free.
func (c *Controller) confirmSource(ctx context.Context, w *world) (gone bool, err error) {
	federated := cmp.Or(w.stored, w.tombstone)
	if !c.inDoubt(w, federated) {
		return false, nil
	}
	live := &unstructured.Unstructured{}
	live.SetGroupVersionKind(w.config.GVK())
	err = c.Hub.Get(ctx, client.ObjectKey{Namespace: w.ref.Namespace, Name: w.ref.Name}, live)
	switch {
	case meta.IsNoMatchError(err), resource.IsUnserved(err, w.ref.Name):
		if gone, err = c.kindHasGone(ctx, w); !gone {
			return false, err
		}
	case apierrors.IsNotFound(err):
	case err != nil:
		return false, fmt.Errorf("the hub cannot tell whether it has been deleted: %w", err)
	case live.GetDeletionTimestamp() != nil || decide.Replaces(live, federated):
		w.source, w.listed = live, true
		return false, nil
	default:
		// It lives, so a catalog that says otherwise is no ground for any step.
		w.listed = w.listed && w.source != nil && !decide.Replaces(w.source, federated)
		return false, nil
	}
	w.source, w.listed = nil, true
	return true, nil
}

// inDoubt reports whether a source or its federated object, which may be nil, shows signs of a deletion that the catalog cannot confirm.
func (c *Controller) inDoubt(w *world, federated corev1alpha1.GenericFederatedObject) bool {
	if federated == nil || !resource.Generated(federated) {
		return false
	}
	if !w.listed {
		return w.config.DeletionTimestamp != nil || apierrors.IsNotFound(c.Catalog.SourceState(w.ref.GroupKind).Err)
	}
	collected := federated.GetDeletionTimestamp() != nil
	switch {
	case w.source == nil || decide.Replaces(w.source, federated):
		// Anyone may delete a federated object, so that confirms nothing until the order is stored.
		return !collected || c.removalOf(federated) == nil
	case w.source.GetDeletionTimestamp() != nil:
		return false
	}
	return collected || metav1.GetControllerOfNoCopy(federated) == nil
}

// kindHasGone reports whether the CRD of the source's kind has been deleted, which deleted the source.
// A type config that names the wrong version or plural gets the same answer for its sources, and is no order.
func (c *Controller) kindHasGone(ctx context.Context, w *world) (bool, error) {
	if w.HasSource(resource.CRDRef(w.config)) {
		return false, nil
	}
	// Some of Kubernetes' own groups are built in, and others come as CRDs.
	if !resource.IsCustom(w.ref.GroupKind) {
		if _, err := c.Hub.RESTMapper().RESTMapping(w.ref.GroupKind); !meta.IsNoMatchError(err) || c.Hub.Scheme().IsGroupRegistered(w.ref.Group) {
			return false, nil
		}
	}
	var crds apiextensionsv1.CustomResourceDefinitionList
	if err := c.Hub.List(ctx, &crds); err != nil {
		return false, fmt.Errorf("the hub cannot tell whether its CRD has been deleted: %w", err)
	}
	return !slices.ContainsFunc(crds.Items, func(crd apiextensionsv1.CustomResourceDefinition) bool {
		return crd.Spec.Group == w.ref.Group && crd.Spec.Names.Kind == w.ref.Kind
	}), nil
}

// storeDeletion takes one step in replacing a deleted object's federated object by a Removal. The
// order is in one of the two at every moment, and only then does a new source of that name get its turn.
func (c *Controller) storeDeletion(ctx context.Context, w *world, result decide.Result) error {
	federated := cmp.Or(w.stored, w.tombstone)
	if federated == nil {
		return c.removeOldFinalizer(ctx, w)
	}
	deletedWith := func(finalizer string) bool {
		return w.source != nil && !decide.Replaces(w.source, federated) && slices.Contains(w.source.GetFinalizers(), finalizer)
	}

	// 1. Delete the federated object. That fails for an outdated one, which may not show that the garbage collector has orphaned it.
	if federated.GetDeletionTimestamp() == nil && !deletedWith(metav1.FinalizerOrphanDependents) {
		return c.drop(ctx, federated)
	}

	// 2. Store the order. Delivery must see it before the federated object goes.
	w.read(catalog.Removal, w.ref)
	if result.Object != nil && c.removalOf(federated) == nil {
		if removal := decide.RemovalFor(result, w.config, w.Members()); removal != nil {
			if err := c.Catalog.AfterWrite(ctx, removal, c.Hub.Create(ctx, removal), func() {}); client.IgnoreAlreadyExists(err) != nil {
				return fmt.Errorf("the order to remove its copies cannot be stored: %w", err)
			}
			if c.removalOf(federated) == nil {
				return nil
			}
		}
	}
	c.dropTombstone(w)
	if w.stored == nil {
		c.queue.Add(queue.Normal, w.ref) // No event follows, and a new source may be waiting.
		return nil
	}

	// 3. Let the federated object go. If it has to stay for a while, it involves no member any more.
	awaitsMembers := deletedWith(metav1.FinalizerDeleteDependents) && awaitsCurrentMember(c.removalOf(federated))
	if !awaitsMembers && !result.AwaitsFollowers {
		return c.drop(ctx, w.stored)
	}
	if next := result.Object; next != nil {
		if next.GetSpec().Withdrawn = nil; !decide.Same(w.stored, next) {
			return client.IgnoreNotFound(c.written(ctx, next, c.Hub.Update(ctx, next)))
		}
	}
	return nil
}

// removalOf returns the order for the copies of a federated object, or nil.
func (c *Controller) removalOf(federated corev1alpha1.GenericFederatedObject) *fleetv1alpha1.Removal {
	for _, removal := range c.Catalog.Removals(resource.SourceRef(federated)) {
		if removal.Spec.Object.UID == resource.SourceUID(federated) {
			return removal
		}
	}
	return nil
}

func awaitsCurrentMember(removal *fleetv1alpha1.Removal) bool {
	return removal != nil && slices.ContainsFunc(removal.Spec.Members, func(order fleetv1alpha1.RemovalMember) bool { return !order.Behind })
}
