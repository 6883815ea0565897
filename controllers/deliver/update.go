package deliver

import (
	"context"
	"errors"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/decide/merge"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/member"
	"github.com/flotilla-sh/flotilla/controllers/redact"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

func (s *session) update(ctx context.Context, t task, hash string, live *unstructured.Unstructured) outcome {
	if t.UsesAsItIs(live) {
		if t.ref.GroupKind == resource.CRDKind {
			return useCRD(t, live)
		}
		return useNamespace(t, live)
	}
	if !t.Owns(live) {
		if conflict := t.Adopts(live); conflict != nil {
			return waiting(conflict.Status, conflict.Message, unwatchedPoll)
		}
	}

	if t.view.HoldsRemovals() && s.isReleased(t, live) {
		return resultOf(corev1alpha1.ClusterPropagationOK, "It was left running there when the hub gave it up, and is not managed again.")
	}

	ours := live.GetAnnotations()[corev1alpha1.SourceUIDAnnotation] == string(resource.SourceUID(t.Federated))
	terminating := live.GetDeletionTimestamp() != nil
	// The finalizer keeps a finished Job or Pod until the hub has stored its result.
	// Remove it once that is done, or if the copy was deleted before it finished.
	if retained(live) && (s.finished(t) || terminating && (!ours || resource.Interrupted(live))) {
		var err error
		if live, err = removeRetainFinalizer(ctx, t.client, live); err != nil {
			return failed(corev1alpha1.UpdateFailed, corev1alpha1.UpdateTimedOut, err)
		}
	}
	if terminating {
		if ours && resource.Finished(live) && !resource.Interrupted(live) {
			return s.accept(t, hash, live)
		}
		return beingDeleted
	}

	last, past := s.recall(t, hash, live)
	t.past = past
	wanted, reverts, err := s.merge(t, live)
	switch {
	case err != nil:
		return resultOf(corev1alpha1.ApplyOverridesFailed, err.Error())
	case last.Matches(hash, wanted, live), t.view.Outdated && s.differsOnlyInGeneration(t, hash, last, live):
		return s.withUnreported(t, s.acceptUnwritten(t, hash, live, wanted), live)
	case t.fromCache:
		return s.applyUncached(ctx, t, hash)
	}
	if instead := s.awaitTurnToWrite(ctx, t, hash, live); instead != nil {
		return *instead
	}
	if instead := s.awaitFollowers(t, hash, wanted, live); instead != nil {
		return *instead
	}
	found := damageOf(reverts)
	if later, held := s.holdRepair(t, hash, found); held {
		return withAdditions(later, t, live)
	}
	writing, warnings := member.WithWarnings(ctx)
	updated, err := s.write(writing, t, live, wanted)
	if apierrors.IsNotFound(err) {
		return outcome{err: err}
	}
	if err != nil {
		if instead := s.replaceRefused(ctx, t, live, err); instead != nil {
			return *instead
		}
		return failed(corev1alpha1.UpdateFailed, corev1alpha1.UpdateTimedOut, redact.Error(err, wanted, live)).withNotice(health.ReasonDataKept, keptDataNotice(live))
	}
	if !decide.SameCopy(updated, live) {
		s.noteRepair(t, hash, found)
	}
	return s.afterUpdate(t, s.accept(t, hash, updated), reply{wanted, updated, *warnings})
}

// isReleased reports whether an object in the member is a copy that an order to orphan it has left there. One that
// has lost its label while its Removal waits is still the hub's.
func (s *session) isReleased(t task, live *unstructured.Unstructured) bool {
	_, labelled := live.GetLabels()[corev1alpha1.ManagedLabel]
	return !labelled && t.Owns(live) && len(s.unfinished(s.Catalog.Removals(t.ref))) == 0 && !s.involved(s.Catalog.Federated(t.ref))
}

// differsOnlyInGeneration reports whether the copy of an older revision needs no write but for the source generation that it
// records. A revision has one generation for all that differ only in their replicas, and the copy may have had a later one.
func (s *session) differsOnlyInGeneration(t task, hash string, last Written, live *unstructured.Unstructured) bool {
	t.Generation, _ = strconv.ParseInt(live.GetAnnotations()[corev1alpha1.SourceGenerationAnnotation], 10, 64) // An error leaves it zero.
	wanted, _, err := s.merge(t, live)
	return err == nil && last.Matches(hash, wanted, live)
}

// merge returns what to write over a copy, or over an object that is being adopted, and what that would undo.
func (s *session) merge(t task, live *unstructured.Unstructured) (*unstructured.Unstructured, []merge.Revert, error) {
	wanted, reverts, err := t.Merge(live, t.past)
	if err != nil {
		return nil, nil, err
	}
	if !t.Owns(live) {
		t.MarkAdopted(wanted)
	}
	s.noteKeptData(t, live, wanted)
	// A Job that was adopted lacks the finalizer, so its ttlSecondsAfterFinished could remove it before the hub has its result.
	if t.ref.GroupKind == resource.JobKind && !s.finished(t) {
		controllerutil.AddFinalizer(wanted, corev1alpha1.RetainTerminatingObjectFinalizer)
	}
	return wanted, reverts, nil
}

// write updates a copy. If the member refuses what others have added beside the hub's fields, it is tried once more without that.
func (s *session) write(ctx context.Context, t task, live, wanted *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	if err := s.prepareUpdate(ctx, t, live, wanted); err != nil {
		return nil, err
	}
	updated, err := t.client.Update(ctx, wanted, metav1.UpdateOptions{FieldManager: resource.FieldManager})
	if refused := invalidFields(err); len(refused) > 0 && t.past.Refused == nil {
		kept, _, _ := s.merge(t, live)
		t.past.Refused = refused
		if pruned, _, mergeErr := s.merge(t, live); mergeErr == nil && !decide.SameContent(pruned, kept) {
			return s.write(ctx, t, live, pruned)
		}
	}
	return updated, err
}

func invalidFields(err error) (fields []string) {
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok && apierrors.IsInvalid(err) && status.Status().Details != nil {
		for _, cause := range status.Status().Details.Causes {
			fields = append(fields, cause.Field)
		}
	}
	return fields
}
