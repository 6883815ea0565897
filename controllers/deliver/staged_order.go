package deliver

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// This file orders the writes that take a member from one revision to another: followers, then workloads, then removals.

// awaitFollowers returns nil if a staged workload may be written now. live is nil for a create. Scaling never waits.
func (s *session) awaitFollowers(t task, hash string, wanted, live *unstructured.Unstructured) *outcome {
	if !t.view.Staged() || !s.isWorkload(t.ref) || (live != nil && (s.wasLastSent(t, hash) || runsTheSame(t, wanted, live))) {
		return nil
	}
	configs := t.Configs()
	followers := slices.Clone(configs)
	for _, need := range t.Federated.GetSpec().Needs {
		followers = append(followers, resource.NeedRef(need))
	}
	for _, ref := range followers {
		seen := s.State(t.Member, ref, nil)
		if !seen.View.Staged() || !s.delivers(seen.View.Federated) {
			continue
		}
		// Pods that restarted with the old data would never get the new, and would pass for a test of it.
		restartsFor := live != nil && t.Configuration != nil && slices.Contains(configs, ref)
		switch waited := s.since(s.heldSince, t.ref); {
		case seen.Tried && (!restartsFor || isWritten(seen.Result)):
		case seen.Status == corev1alpha1.WaitingForResume:
			return new(awaitingResume(t.Member, false))
		case seen.Tried:
			text := fmt.Sprintf("It waits for %s, which its pods use and which has yet to be written there.", ref.KindName())
			return new(waiting(corev1alpha1.WaitingForTurn, text, time.Second))
		case restartsFor || waited < longestWait:
			// It may be at the end of a restart's backlog.
			s.queue.Add(t.priority, ref)
			return &outcome{after: min(listingPoll+waited/4, time.Second)}
		}
	}
	return nil
}

// isWritten reports whether a copy has been sent, or an object of the member's own has its name for good.
func isWritten(result Result) bool {
	return result.Hash != "" || result.Status == corev1alpha1.ClusterPropagationOK || result.Status.Occupied()
}

// runsTheSame reports whether a write changes no more of a workload than its own metadata and its replicas.
func runsTheSame(t task, wanted, live *unstructured.Unstructured) bool {
	content := func(workload *unstructured.Unstructured) map[string]any {
		workload = workload.DeepCopy()
		delete(workload.Object, "metadata")
		delete(workload.Object, "status")
		unstructured.RemoveNestedField(workload.Object, strings.Split(t.Type.Spec.PathDefinition.ReplicasSpec, ".")...)
		return workload.Object
	}
	return equality.Semantic.DeepEqual(content(wanted), content(live))
}

// awaitRevision returns nil if a staged copy may be removed now, since the rest of the member's revision has been tried.
func (s *session) awaitRevision(t task, why cause) *outcome {
	view := t.view
	if t.order != nil {
		view = s.view(t.ref)
	}
	// To clear the way for a new object of the same name is part of writing that.
	if !view.Staged() || why == unjoined || s.delivers(view.Federated) {
		return nil
	}
	for _, ref := range s.Catalog.UnitRefs(view.Unit) {
		if seen := s.State(t.Member, ref, nil); !seen.Tried && seen.View.Staged() && s.delivers(seen.View.Federated) {
			if s.since(s.heldSince, t.ref) > longestWait {
				return nil
			}
			s.queue.Add(t.priority, ref)
			return &outcome{after: turnPoll}
		}
	}
	return nil
}

// replaceRefused follows a staged write that the member has refused. If the name was deleted and used again between two
// revisions, a rollback or a retry has no Removal to clear it. It returns nil if the copy is to stay.
func (s *session) replaceRefused(ctx context.Context, t task, live *unstructured.Unstructured, refusal error) *outcome {
	ofAnotherSource := t.Owns(live) && !isCopyOf(live, t.Federated) && len(s.pendingOrders(t.ref)) == 0
	if !t.view.Staged() || !ofAnotherSource || !apierrors.IsInvalid(refusal) || slices.Contains(dataKinds, t.ref.GroupKind) {
		return nil
	}
	// A version that the member would not create either must not cost it the copy that it has.
	fresh, err := t.Copy(nil)
	if err != nil {
		return nil
	}
	if _, err := t.client.Create(ctx, fresh, metav1.CreateOptions{FieldManager: resource.FieldManager, DryRun: dryRun}); !apierrors.IsAlreadyExists(err) {
		return nil
	}
	if makesLastingClaims(live) {
		if err := s.keepClaims(ctx, t, live); err != nil {
			return new(deletionFailed(err))
		}
	}
	return new(s.clearName(ctx, t, live))
}
