package rollout

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide/stages"
	"github.com/flotilla-sh/flotilla/controllers/overview"
)

// longestCollection is more than the hub takes to make a revision of edits that keep coming.
const longestCollection = 35 * time.Second

// Result is what an Order did, and the rollout after it.
type Result struct {
	Status
	// Changed is false if the rollout was as asked already.
	Changed bool   `json:"changed"`
	Effect  string `json:"effect"`
}

// Steering gives Orders to one rollout.
type Steering struct {
	Hub client.Client
	// Timeout is how long the hub has to act.
	Timeout time.Duration
}

// Latest waits for the edits that are being collected to become a revision, so that an order straight after them is about them.
// Edits that can get no revision must not keep a user from undoing the last one, so the wait ends without an error.
func (s Steering) Latest(ctx context.Context, stored *fleetv1alpha1.FleetRollout) (*fleetv1alpha1.FleetRollout, error) {
	stored, err := s.await(ctx, stored, min(s.Timeout, longestCollection), func(now *fleetv1alpha1.FleetRollout) bool { return observed(now) && !now.Status.Collecting })
	if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
		err = nil
	}
	return stored, err
}

// Give stores an order, and returns once the hub has acted on it. Unless revision is 0, the order is for that revision alone.
func (s Steering) Give(ctx context.Context, stored *fleetv1alpha1.FleetRollout, revision int64, order Order) (Result, error) {
	result := Result{}
	asked := stored
	err := wait.PollUntilContextTimeout(ctx, pollInterval, s.Timeout, true, func(ctx context.Context) (done bool, err error) {
		if revision != 0 && stored.Status.Revision != revision {
			return false, otherRevision(stored, revision)
		}
		asked = stored.DeepCopy()
		if result.Effect, err = order(asked); err != nil {
			return false, err
		}
		if result.Changed = !equality.Semantic.DeepEqual(asked.Spec, stored.Spec); !result.Changed {
			return true, nil
		}
		// The update names the version that the order saw, and the hub writes the status often.
		if err = s.Hub.Update(ctx, asked); apierrors.IsConflict(err) {
			stored, err = s.reread(ctx, stored)
			return false, err
		} else if apierrors.IsForbidden(err) {
			return false, fmt.Errorf("%w\nSteering a rollout takes the edit role in its namespace.", err)
		}
		return true, err
	})
	if errors.Is(err, context.DeadlineExceeded) {
		return result, fmt.Errorf("the hub has not confirmed the request within %s\nSee %q.", s.Timeout, overview.RolloutOf(stored).Command("status"))
	} else if err != nil {
		return result, err
	}

	after, err := s.await(ctx, asked, s.Timeout, func(now *fleetv1alpha1.FleetRollout) bool { return now.Status.ObservedGeneration >= asked.Generation })
	if err != nil {
		return result, fmt.Errorf("the request is stored, but the hub has not been seen to act on it: %w\nSee %q.", err, overview.RolloutOf(stored).Command("status"))
	}
	result.Status = StatusOf(after)
	return result, checkActed(stored, asked, after)
}

// checkActed fails if somebody else's change got to the hub together with an order, and took its place.
func checkActed(before, asked, after *fleetv1alpha1.FleetRollout) error {
	see := overview.RolloutOf(after).Command("status")
	requested := !equality.Semantic.DeepEqual(asked.Spec.Request, before.Spec.Request)
	approved := !equality.Semantic.DeepEqual(asked.Spec.Approvals, before.Spec.Approvals)
	undone, outcome := requested && asked.Spec.Request.Action == fleetv1alpha1.ActionUndo, stages.Outcome(&after.Status)
	switch {
	case (requested || approved) && after.Status.Revision != before.Status.Revision:
		return fmt.Errorf("revision %d has meanwhile taken the place of revision %d, which the request was for\nSee %q.", after.Status.Revision, before.Status.Revision, see)
	case requested && after.Status.HandledRequest != asked.Spec.Request.ID, asked.Spec.Paused != before.Spec.Paused && asked.Spec.Paused != after.Spec.Paused:
		return fmt.Errorf("somebody else's request has meanwhile taken the place of this one\nSee %q.", see)
	case undone && outcome == stages.OutcomeFailed && after.Status.GoodRevision == 0:
		return noGoodRevision(after.Status.Revision)
	case undone && outcome != stages.OutcomeRolledBack:
		return fmt.Errorf("the hub has declined to undo revision %d\nSee %q.", after.Status.Revision, see)
	}
	return nil
}

func otherRevision(stored *fleetv1alpha1.FleetRollout, wanted int64) error {
	return fmt.Errorf("nothing was done: the latest revision is %d, not %d\nSee what changed with %q.", stored.Status.Revision, wanted, overview.RolloutOf(stored).Command("history"))
}

// await returns the first version that done accepts or, with an error, the last that it read.
func (s Steering) await(ctx context.Context, last *fleetv1alpha1.FleetRollout, timeout time.Duration, done func(*fleetv1alpha1.FleetRollout) bool) (*fleetv1alpha1.FleetRollout, error) {
	if done(last) {
		return last, nil
	}
	err := wait.PollUntilContextTimeout(ctx, pollInterval, timeout, false, func(ctx context.Context) (finished bool, err error) {
		last, err = s.reread(ctx, last)
		return err == nil && done(last), err
	})
	return last, err
}

// reread returns last with an error.
func (s Steering) reread(ctx context.Context, last *fleetv1alpha1.FleetRollout) (*fleetv1alpha1.FleetRollout, error) {
	next, err := reread(ctx, s.Hub, last)
	if err != nil {
		return last, explainRead(err, last)
	}
	return next, nil
}

// GatedStages names the stages that take an approval. It returns nil if the policy cannot be read, as a cluster-wide one may not be.
func GatedStages(ctx context.Context, hub client.Reader, stored *fleetv1alpha1.FleetRollout) []string {
	var policy corev1alpha1.GenericPropagationPolicy = &corev1alpha1.PropagationPolicy{}
	named := stored.Spec.Policy
	if named.Namespace == "" {
		policy = &corev1alpha1.ClusterPropagationPolicy{}
	}
	if hub.Get(ctx, client.ObjectKey{Namespace: named.Namespace, Name: named.Name}, policy) != nil || policy.GetSpec().Rollout == nil {
		return nil
	}
	gated := []string{}
	for _, stage := range policy.GetSpec().Rollout.Stages {
		if stage.Approval {
			gated = append(gated, stage.Name)
		}
	}
	return gated
}
