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
func (s *session) apply(ctx context.Context, changes plan.Changes) error {
	var first error
	for _, slice := range changes.Retyped {
		first = cmp.Or(first, s.deleteSlice(ctx, slice))
	}
	for _, slice := range changes.Write {
		first = cmp.Or(first, s.writeSlice(ctx, slice))
	}
	for _, slice := range changes.Delete {
		first = cmp.Or(first, s.deleteSlice(ctx, slice))
	}
	return first
}

func (s *session) writeSlice(ctx context.Context, wanted *discoveryv1.EndpointSlice) error {
	written, taken, err := s.claimName(ctx, wanted)
	if taken {
		wanted.Name = plan.SpareName(wanted)
		written, taken, err = s.claimName(ctx, wanted)
	}
	switch {
	case taken:
		return fmt.Errorf("write EndpointSlice %s: somebody else's has that name", wanted.Name)
	case err != nil:
		return fmt.Errorf("write EndpointSlice %s: %w", wanted.Name, err)
	}
	s.copies.Wrote(written)
	return nil
}

// claimName writes a slice unless a stranger's has its name. Ours is hidden from the watch if somebody has changed its labels.
func (s *session) claimName(ctx context.Context, wanted *discoveryv1.EndpointSlice) (written *discoveryv1.EndpointSlice, taken bool, err error) {
	if written, err = s.sliceClient.Write(ctx, wanted); !apierrors.IsAlreadyExists(err) {
		return written, false, err
	}
	live, err := s.sliceClient.Get(ctx, wanted.Namespace, wanted.Name)
	if err != nil {
		return nil, false, err
	}
	if !plan.SameOrigin(wanted, live) {
		return nil, true, nil
	}
	written, err = s.sliceClient.Write(ctx, plan.Over(wanted, live))
	return written, false, err
}

func (s *session) deleteSlice(ctx context.Context, slice *discoveryv1.EndpointSlice) error {
	if err := s.sliceClient.Delete(ctx, slice); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("delete EndpointSlice %s: %w", slice.Name, err)
	}
	s.copies.Deleted(slice)
	return nil
}
