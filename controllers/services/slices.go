package services

import (
	"cmp"
	"context"
	"fmt"

	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/flotilla-sh/flotilla/controllers/services/plan"
)

// apply makes the changes to a member's slices. One that is refused does not hold up the rest.
func (r *memberReconciler) apply(ctx context.Context, changes plan.Changes) error {
	var first error
	for _, slice := range changes.Recreate {
		first = cmp.Or(first, r.deleteSlice(ctx, slice))
	}
	for _, slice := range changes.Write {
		first = cmp.Or(first, r.writeSlice(ctx, slice))
	}
	for _, slice := range changes.Delete {
		first = cmp.Or(first, r.deleteSlice(ctx, slice))
	}
	return first
}

func (r *memberReconciler) writeSlice(ctx context.Context, wanted *discoveryv1.EndpointSlice) error {
	written, taken, err := r.writeUnlessTaken(ctx, wanted)
	if taken {
		wanted.Name = plan.FallbackName(wanted)
		written, taken, err = r.writeUnlessTaken(ctx, wanted)
	}
	switch {
	case taken:
		return fmt.Errorf("write EndpointSlice %s: somebody else's has that name", wanted.Name)
	case err != nil:
		return fmt.Errorf("write EndpointSlice %s: %w", wanted.Name, err)
	}
	awaitCache(ctx, r.copies.WaitFor, written)
	return nil
}

// writeUnlessTaken writes a slice unless an unmanaged one has its name. It overwrites a copy of ours that the cache lacks because its labels were edited.
func (r *memberReconciler) writeUnlessTaken(ctx context.Context, wanted *discoveryv1.EndpointSlice) (written *discoveryv1.EndpointSlice, taken bool, err error) {
	if written, err = r.sliceClient.Write(ctx, wanted); !apierrors.IsAlreadyExists(err) {
		return written, false, err
	}
	live, err := r.sliceClient.Get(ctx, wanted.Namespace, wanted.Name)
	if err != nil {
		return nil, false, err
	}
	if !plan.IsCopyOf(live, wanted, r.controller.HubID) {
		return nil, true, nil
	}
	written, err = r.sliceClient.Write(ctx, plan.AsUpdateOf(wanted, live))
	return written, false, err
}

func (r *memberReconciler) deleteSlice(ctx context.Context, slice *discoveryv1.EndpointSlice) error {
	if err := r.sliceClient.Delete(ctx, slice); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("delete EndpointSlice %s: %w", slice.Name, err)
	}
	awaitCache(ctx, r.copies.WaitForDeletion, slice)
	return nil
}
