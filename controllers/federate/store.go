package federate

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/catalog"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// store takes one step towards the result. Each write comes back as an event, which brings the next.
func (c *Controller) store(ctx context.Context, w *world, result decide.Result) error {
	next := result.Object
	switch {
	case next == nil && w.stored != nil:
		return c.drop(ctx, w.stored)
	case next == nil:
		return c.setFinalizer(ctx, w, false)
	}
	if resource.Generated(next) {
		if err := c.setFinalizer(ctx, w, true); err != nil {
			return err
		}
	}

	var err error
	switch {
	case w.stored == nil:
		err = c.create(ctx, w, next)
	case w.stored.GetDeletionTimestamp() != nil && !result.Leaving:
		err = c.replace(ctx, w, next)
	case !decide.Same(w.stored, next):
		if err = c.echoes.write(ctx, w.ref, func() error { return c.Hub.Update(ctx, next) }); err == nil {
			c.announceMove(w, next)
		}
	}
	if err == nil || apierrors.IsNotFound(err) || apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		return nil
	}
	if !apierrors.IsConflict(err) && !apierrors.IsAlreadyExists(err) && ctx.Err() == nil {
		c.warn(w, "Its federated object cannot be stored, so changes do not reach the members: %.512s", err.Error())
	}
	return err
}

func (c *Controller) create(ctx context.Context, w *world, next corev1alpha1.GenericFederatedObject) error {
	if taken := c.Catalog.FederatedNamed(next.GetNamespace(), next.GetName()); taken != nil && resource.SourceRef(taken) != w.ref {
		w.read(catalog.Federated, resource.SourceRef(taken))
		c.warn(w, "It is not propagated: its federated object's name, %s, is taken by the one for %s. Rename one of them.", next.GetName(), resource.SourceRef(taken))
		return nil
	}
	return c.echoes.write(ctx, w.ref, func() error { return c.Hub.Create(ctx, next) })
}

// replace answers the deletion of a living source's federated object with a new one that has the same decision.
func (c *Controller) replace(ctx context.Context, w *world, next corev1alpha1.GenericFederatedObject) error {
	if err := c.drop(ctx, w.stored); err != nil {
		return err
	}
	fresh := resource.NewFederated(next.GetNamespace(), next.GetName())
	fresh.SetLabels(next.GetLabels())
	fresh.SetAnnotations(next.GetAnnotations())
	fresh.SetOwnerReferences(next.GetOwnerReferences())
	fresh.SetFinalizers([]string{corev1alpha1.SyncFinalizer})
	*fresh.GetSpec() = *next.GetSpec()
	return c.Hub.Create(ctx, fresh)
}

// drop deletes a federated object without a word to the members.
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

// setFinalizer holds a source for as long as it has copies. Admission has usually added it already.
func (c *Controller) setFinalizer(ctx context.Context, w *world, wanted bool) error {
	if w.source == nil || wanted && w.source.GetDeletionTimestamp() != nil {
		return nil
	}
	finalizers := w.source.GetFinalizers()
	if slices.Contains(finalizers, corev1alpha1.FederateFinalizer) == wanted {
		return nil
	}
	finalizers = slices.DeleteFunc(finalizers, func(f string) bool { return f == corev1alpha1.FederateFinalizer })
	if wanted {
		finalizers = append(finalizers, corev1alpha1.FederateFinalizer)
	}

	patch, err := json.Marshal(map[string]any{"metadata": map[string]any{"resourceVersion": w.source.GetResourceVersion(), "finalizers": finalizers}})
	if err != nil {
		return err
	}
	_, err = c.Catalog.Dynamic().Resource(w.config.GVR()).Namespace(w.ref.Namespace).
		Patch(ctx, w.ref.Name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: resource.FieldManager})
	if client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("update the finalizers of %s: %w", w.ref, err)
	}
	return nil
}

func (c *Controller) warn(w *world, format string, args ...any) {
	if w.source != nil {
		c.Events.Eventf(w.source, nil, corev1.EventTypeWarning, "FederateFailed", "Federate", format, args...)
	}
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
