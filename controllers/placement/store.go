package placement

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	schedulingv1alpha1 "github.com/flotilla-sh/flotilla/api/scheduling/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/placement/choose"
	"github.com/flotilla-sh/flotilla/controllers/problem"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// store writes what differs, and makes each failed write its object's problem. A namespace is
// marked only for choices that are stored, so that a restart finds marks and statuses in agreement.
func (c *Controller) store(ctx context.Context, in choose.Input, out choose.Outcome) error {
	var errs []error
	unwritten := sets.New[resource.Ref]()
	report := func(kind schema.GroupVersionKind, object client.Object, effect string, err error) {
		if err == nil {
			return
		}
		unwritten.Insert(resource.Ref{GroupKind: kind.GroupKind(), Name: object.GetName()})
		if !apierrors.IsNotFound(err) {
			errs = append(errs, c.Problems.Report(ctx, problem.About(kind, object), name, "HubWriteFailed", effect, err))
		}
	}

	placementKind := schedulingv1alpha1.SchemeGroupVersion.WithKind("Placement")
	for _, placement := range in.Placements {
		report(placementKind, placement, "The hub cannot record this Placement's choice, so its namespaces stay where they are",
			c.storePlacement(ctx, placement, out.Placements[placement.Name]))
	}
	unstored := func(placement string) bool {
		return unwritten.Has(resource.Ref{GroupKind: placementKind.GroupKind(), Name: placement})
	}
	for _, namespace := range in.Namespaces {
		if want, ok := out.Namespaces[namespace.Name]; ok && !slices.ContainsFunc(want.Placements, unstored) {
			report(resource.NamespaceKind.WithVersion("v1"), namespace, "The hub cannot record this namespace's members, so its objects stay where they are",
				c.storeNamespace(ctx, namespace, want))
		}
	}
	for _, location := range in.Locations {
		report(schedulingv1alpha1.SchemeGroupVersion.WithKind("Location"), location, "The hub cannot record this Location's members",
			c.storeLocation(ctx, location, out.Locations[location.Name]))
	}

	for ref := range c.unwritten.Difference(unwritten) {
		c.Problems.Clear(ref, name)
	}
	c.unwritten = unwritten
	return errors.Join(errs...)
}

// written passes on the error of a write. After a success it waits for the catalog, so that the next pass sees the write.
func (c *Controller) written(ctx context.Context, object client.Object, err error) error {
	return c.Catalog.AfterWrite(ctx, object, err, c.enqueue)
}

func (c *Controller) storePlacement(ctx context.Context, stored *schedulingv1alpha1.Placement, want choose.Placement) error {
	placement := stored.DeepCopy()
	if !equality.Semantic.DeepEqual(stored.Status, want.Status) {
		want.Status.DeepCopyInto(&placement.Status)
		if err := c.written(ctx, placement, c.Hub.Status().Update(ctx, placement)); err != nil {
			return err
		}
		if want.Move != "" {
			c.Events.Eventf(placement, nil, corev1.EventTypeNormal, "Moved", "Move", "%s", want.Move)
		}
		for _, is := range want.Status.Conditions {
			if was := stored.Condition(is.Type); is.Reason != "" && (was == nil || was.Reason != is.Reason) {
				c.Events.Eventf(placement, nil, corev1.EventTypeWarning, is.Reason, "Choose", "%.900s", is.Message)
			}
		}
	}
	key := ""
	if want.Status.SelectedCluster != "" {
		key = schedulingv1alpha1.ClusterKey(want.Status.SelectedCluster)
	}
	return c.annotate(ctx, placement, schedulingv1alpha1.SyncTargetAnnotationKey, key)
}

func (c *Controller) storeLocation(ctx context.Context, stored *schedulingv1alpha1.Location, want choose.Location) error {
	location := stored.DeepCopy()
	if !equality.Semantic.DeepEqual(stored.Status, want.Status) {
		location.Status = want.Status
		if err := c.written(ctx, location, c.Hub.Status().Update(ctx, location)); err != nil {
			return err
		}
		if want.Problem != "" {
			c.Events.Eventf(location, nil, corev1.EventTypeWarning, "NoInstances", "Count", "%.900s", want.Problem)
		}
	}
	return c.annotate(ctx, location, schedulingv1alpha1.LocationLabelsStringAnnotationKey, want.Labels)
}

// annotate removes the annotation if value is empty.
func (c *Controller) annotate(ctx context.Context, object client.Object, key, value string) error {
	annotations := object.GetAnnotations()
	if annotations[key] == value {
		return nil
	}
	// Unlike an update, a patch leaves the spec exactly as the user wrote it.
	patch := client.MergeFromWithOptions(object.DeepCopyObject().(client.Object), client.MergeFromWithOptimisticLock{})
	annotations = labels.Merge(annotations, labels.Set{key: value})
	if value == "" {
		delete(annotations, key)
	}
	object.SetAnnotations(annotations)
	return c.written(ctx, object, c.Hub.Patch(ctx, object, patch))
}

func (c *Controller) storeNamespace(ctx context.Context, stored *corev1.Namespace, want choose.Namespace) error {
	namespace := stored.DeepCopy()
	if !want.Marks.Equal(choose.MarksOf(stored)) {
		want.Marks.PutOn(namespace)
		if err := c.written(ctx, namespace, c.Hub.Update(ctx, namespace)); err != nil {
			return err
		}
	}
	if conditions := want.Conditions(stored.Status.Conditions); !equality.Semantic.DeepEqual(conditions, stored.Status.Conditions) {
		namespace.Status.Conditions = conditions
		return c.written(ctx, namespace, c.Hub.Status().Update(ctx, namespace))
	}
	return nil
}
