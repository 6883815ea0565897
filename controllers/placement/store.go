package placement

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"sigs.k8s.io/controller-runtime/pkg/client"

	schedulingv1alpha1 "github.com/flotilla-sh/flotilla/api/scheduling/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/placement/choose"
)

// store writes what differs. A namespace is marked only for choices that are
// stored, so that a restart finds marks and statuses in agreement.
func (r *reconciler) store(ctx context.Context, in choose.Input, out choose.Outcome) (errs []error) {
	unstored := map[string]bool{}
	for _, placement := range in.Placements {
		if err := r.storePlacement(ctx, placement, out.Placements[placement.Name]); err != nil {
			errs, unstored[placement.Name] = append(errs, fmt.Errorf("record Placement %s: %w", placement.Name, err)), true
		}
	}
	for _, namespace := range in.Namespaces {
		want, ok := out.Namespaces[namespace.Name]
		if !ok || slices.ContainsFunc(want.Placements, func(name string) bool { return unstored[name] }) {
			continue
		}
		if err := r.storeNamespace(ctx, namespace, want); err != nil {
			errs = append(errs, fmt.Errorf("mark namespace %s: %w", namespace.Name, err))
		}
	}
	for _, location := range in.Locations {
		if err := r.storeLocation(ctx, location, out.Locations[location.Name]); err != nil {
			errs = append(errs, fmt.Errorf("record Location %s: %w", location.Name, err))
		}
	}
	return errs
}

func (r *reconciler) storePlacement(ctx context.Context, stored *schedulingv1alpha1.Placement, want choose.Placement) error {
	placement := stored.DeepCopy()
	if !equality.Semantic.DeepEqual(stored.Status, want.Status) {
		want.Status.DeepCopyInto(&placement.Status)
		if err := r.client.Status().Update(ctx, placement); err != nil {
			return err
		}
		if want.Move != "" {
			r.events.Eventf(placement, nil, corev1.EventTypeNormal, "Moved", "Move", "%s", want.Move)
		}
		for _, c := range want.Status.Conditions {
			if was := stored.Condition(c.Type); c.Reason != "" && (was == nil || was.Reason != c.Reason) {
				r.events.Eventf(placement, nil, corev1.EventTypeWarning, c.Reason, "Choose", "%.900s", c.Message)
			}
		}
	}
	key := ""
	if want.Status.SelectedCluster != "" {
		key = schedulingv1alpha1.ClusterKey(want.Status.SelectedCluster)
	}
	return r.annotate(ctx, placement, schedulingv1alpha1.SyncTargetAnnotationKey, key)
}

func (r *reconciler) storeLocation(ctx context.Context, stored *schedulingv1alpha1.Location, want choose.Location) error {
	location := stored.DeepCopy()
	if !equality.Semantic.DeepEqual(stored.Status, want.Status) {
		location.Status = want.Status
		if err := r.client.Status().Update(ctx, location); err != nil {
			return err
		}
		if want.Problem != "" {
			r.events.Eventf(location, nil, corev1.EventTypeWarning, "NoInstances", "Count", "%.900s", want.Problem)
		}
	}
	return r.annotate(ctx, location, schedulingv1alpha1.LocationLabelsStringAnnotationKey, want.Labels)
}

// annotate removes the annotation if value is empty.
func (r *reconciler) annotate(ctx context.Context, object client.Object, key, value string) error {
	annotations := object.GetAnnotations()
	if annotations[key] == value {
		return nil
	}
	// Unlike an update, a patch leaves the spec exactly as the user wrote it.
	patch := client.MergeFromWithOptions(object.DeepCopyObject().(client.Object), client.MergeFromWithOptimisticLock{})
	if annotations == nil {
		annotations = map[string]string{}
	}
	if annotations[key] = value; value == "" {
		delete(annotations, key)
	}
	object.SetAnnotations(annotations)
	return r.client.Patch(ctx, object, patch)
}

func (r *reconciler) storeNamespace(ctx context.Context, stored *corev1.Namespace, want choose.Namespace) error {
	namespace := stored.DeepCopy()
	if !want.Marks.Equal(choose.MarksOf(stored)) {
		want.Marks.PutOn(namespace)
		if err := r.client.Update(ctx, namespace); err != nil {
			return err
		}
	}
	if conditions := want.Conditions(stored.Status.Conditions); !equality.Semantic.DeepEqual(conditions, stored.Status.Conditions) {
		namespace.Status.Conditions = conditions
		return r.client.Status().Update(ctx, namespace)
	}
	return nil
}
