package rollout

import (
	"context"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
)

const (
	followInterval = 250 * time.Millisecond
	// readTimeout gives up a request on a connection that has died.
	readTimeout = 15 * time.Second
)

// Ended reports whether nothing more will happen to a rollout until somebody acts. A pause or an approval only holds it up.
func Ended(stored *fleetv1alpha1.FleetRollout) bool {
	if !observed(stored) {
		return false
	}
	switch stored.Status.Phase {
	case fleetv1alpha1.RolloutComplete, fleetv1alpha1.RolloutFailed:
		return true
	case fleetv1alpha1.RolloutRolledBack:
		return !slices.ContainsFunc(stored.Status.Members, func(m fleetv1alpha1.RolloutMember) bool { return m.State == fleetv1alpha1.MemberUpdating })
	}
	return false
}

// observed reports whether the status has acted on the spec.
func observed(stored *fleetv1alpha1.FleetRollout) bool {
	return stored.Status.ObservedGeneration >= stored.Generation
}

// Follow shows each version of a rollout that it reads, until the rollout has Ended, and returns the last one, with an error too.
// It outlasts a hub that is away, and calls away once for each outage. It polls, since a watch is slow to notice that.
func Follow(ctx context.Context, hub client.Reader, last *fleetv1alpha1.FleetRollout, show func(*fleetv1alpha1.FleetRollout) error, away func(error)) (*fleetv1alpha1.FleetRollout, error) {
	if err := show(last); err != nil || Ended(last) {
		return last, err
	}
	var refusedSince time.Time
	reachable := true
	err := wait.PollUntilContextCancel(ctx, followInterval, false, func(ctx context.Context) (bool, error) {
		next, err := reread(ctx, hub, last)
		if err == nil {
			last, reachable, refusedSince = next, true, time.Time{}
			return Ended(last), show(last)
		}
		// A hub that is starting may know neither the kind nor the user's roles yet, so a refusal counts only if it lasts.
		switch refused := apierrors.IsNotFound(err) || apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err); {
		case ctx.Err() != nil:
			return false, ctx.Err()
		case deleted(err), refused && !refusedSince.IsZero() && time.Since(refusedSince) > readTimeout:
			return false, explainRead(err, last)
		case !refused:
			refusedSince = time.Time{}
		case refusedSince.IsZero():
			refusedSince = time.Now()
		}
		if reachable {
			away(err)
		}
		reachable = false
		return false, nil
	})
	return last, err
}

func reread(ctx context.Context, hub client.Reader, last *fleetv1alpha1.FleetRollout) (*fleetv1alpha1.FleetRollout, error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	next := &fleetv1alpha1.FleetRollout{}
	return next, hub.Get(ctx, client.ObjectKeyFromObject(last), next)
}

// deleted tells a missing object from a kind that is not served.
func deleted(err error) bool {
	return apierrors.IsNotFound(err) && !apierrors.IsUnexpectedServerError(err)
}

func explainRead(err error, last *fleetv1alpha1.FleetRollout) error {
	if deleted(err) {
		return fmt.Errorf("FleetRollout %s/%s has been deleted\nThat happens once its objects are deleted, or its policy has no spec.rollout.", last.Namespace, last.Name)
	}
	return fmt.Errorf("read FleetRollout %s/%s: %w", last.Namespace, last.Name, err)
}
