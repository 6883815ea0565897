package deliver

import (
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/catalog"
	"github.com/flotilla-sh/flotilla/controllers/decide/revision"
	"github.com/flotilla-sh/flotilla/controllers/decide/stages"
	"github.com/flotilla-sh/flotilla/controllers/decide/turn"
	"github.com/flotilla-sh/flotilla/controllers/queue"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// dormancy says why a Job may not start in the member.
func dormancy(stage revision.JobTurn) string {
	if stage == revision.JobCancelled {
		return "Its rollout was given up, so it is not run there."
	}
	return "It waits for the member's turn in the rollout."
}

// dormantStatus describes a debt that may not start. A run that has begun is left to end.
func (s *session) dormantStatus(d debt, t task, state turn.State, live *unstructured.Unstructured, owing owing) fleetv1alpha1.MemberStatus {
	switch {
	case state == turn.NotStarted:
		return runStatus(fleetv1alpha1.RunWaiting, dormancy(d.stage))
	case isRunOf(live, t):
		return s.statusOf(d, state, live, owing)
	}
	return s.statusOf(d, state, nil, owing)
}

// holdDormant keeps a name for its dormant debts, unless the hub's present Job of that name is another.
// The Job's Removal waits too, since it must still remove the copy that a later run makes.
func (s *session) holdDormant(debts []debt, tasks []task) (*task, outcome) {
	at := len(debts) - 1
	if present := s.Catalog.Federated(tasks[at].ref); s.delivers(present) {
		at = slices.IndexFunc(debts, func(d debt) bool { return d.uid() == resource.SourceUID(present) })
	}
	if at < 0 || !debts[at].stage.Dormant() {
		return nil, outcome{}
	}
	status := corev1alpha1.WaitingForTurn
	if debts[at].stage == revision.JobCancelled && debts[at].Spec.Finished {
		status = corev1alpha1.ClusterPropagationOK
	}
	return &tasks[at], resultOf(status, dormancy(debts[at].stage))
}

// awaitStage returns nil if ordinary delivery may create a Job. A staged one is started by its debt, unless nobody can owe it.
func (s *session) awaitStage(t task) *outcome {
	if t.Federated.GetSpec().Rollout == nil {
		return nil
	}
	source, cluster := s.source(t), s.Catalog.Member(t.Member)
	if source == nil || cluster == nil {
		return &outcome{after: time.Second}
	}
	if !resource.CanBeOwed(source, t.Federated) {
		if stage := revision.TurnOfDivided(s.Catalog, cluster, t.Federated); stage.Dormant() {
			return new(resultOf(corev1alpha1.WaitingForTurn, dormancy(stage)))
		}
		return nil
	}
	if slices.ContainsFunc(s.debts(t.ref.Namespace), func(d debt) bool { return d.uid() == source.GetUID() && d.closed() }) {
		return nil
	}
	return &outcome{after: time.Second}
}

// expectsStagedDebt reports whether the member's revision has a Job whose debt the hub has yet to store.
func (s *session) expectsStagedDebt(t task) bool {
	unit, staged := resource.UnitOf(t.Federated)
	if !staged {
		return false
	}
	rollout, cluster := s.Catalog.Rollout(unit), s.Catalog.Member(t.Member)
	if rollout == nil || cluster == nil || cluster.DeletionTimestamp != nil {
		return false
	}
	return slices.ContainsFunc(rollout.Status.Jobs, func(entry fleetv1alpha1.RolloutJob) bool {
		if revision.TurnByRevision(rollout, cluster, entry.UID) != revision.JobDue ||
			slices.ContainsFunc(s.debts(unit.Namespace), func(d debt) bool { return d.uid() == entry.UID }) {
			return false
		}
		ref := resource.Ref{GroupKind: resource.JobKind, Namespace: unit.Namespace, Name: entry.Name}
		source, federated := s.Catalog.Source(ref), s.Catalog.Federated(ref)
		running := source != nil && source.GetUID() == entry.UID && source.GetDeletionTimestamp() == nil && !resource.Finished(source)
		return running && s.delivers(federated) && resource.CanBeOwed(source, federated)
	})
}

// rolledBackSince reports whether the member has been taken back from the revision that a task is of.
// That has cancelled the Jobs which held the task up, and must not let it through.
func (s *session) rolledBackSince(t task) bool {
	return t.view.Staged() && s.view(t.ref).Revision < t.view.Revision
}

// keptForDormant returns nil unless a dormant debt needs an object. The order to remove that must outlast the run, which would otherwise leave it behind.
func (s *session) keptForDormant(ref resource.Ref) *outcome {
	for _, namespace := range s.namespacesUsing(ref) {
		for _, d := range s.debts(namespace) {
			// A rollback removes what a cancelled Job shares with its revision.
			kept := d.stage == revision.JobAwaitsTurn && d.needs(ref) || d.stage == revision.JobCancelled && d.aloneNeeds(ref)
			if kept && !d.closed() {
				return new(waiting(corev1alpha1.WaitingForTurn, fmt.Sprintf("It stays for %s, which the member has yet to run.", d.ref().KindName()), heldPoll))
			}
		}
	}
	return nil
}

// aloneNeeds reports whether an object is staged only for the sake of hooks and Jobs, this one among them. It then goes with the Job, and not with a revision.
func (d debt) aloneNeeds(ref resource.Ref) bool {
	kept := d.kept(ref)
	return d.Spec.Rollout != nil && kept != nil && kept.Spec.Rollout != nil && kept.Spec.Rollout.Hook
}

// trustsKept reports whether what a Job shares with its unit was kept from a revision that went through every stage. A hook's is from before its own.
func (s *session) trustsKept(d debt) bool {
	unit, staged := resource.UnitOfOwed(d.OwedJob)
	if !staged {
		return true
	}
	rollout := s.Catalog.Rollout(unit)
	entry, assigned := revision.JobEntry(rollout, d.uid())
	if d.Spec.Rollout.Hook {
		entry.Revision--
	}
	return assigned && d.stage == revision.JobDue && slices.ContainsFunc(rollout.Status.History, func(summary fleetv1alpha1.RevisionSummary) bool {
		return summary.Revision == entry.Revision && summary.Outcome == stages.OutcomeComplete
	})
}

// overtakes reports whether a hook that is about to start in its first stage goes ahead of another debt.
// A failed Job of the unit is dropped by the next revision, which the hook's tool makes only after the hook.
func (d debt) overtakes(other debt) bool {
	plain := other.Spec.Rollout != nil && !other.Spec.Rollout.Hook
	return d.stage == revision.JobAtOnce && d.Spec.Turn == fleetv1alpha1.BeforeWorkloads && plain && other.ref() != d.ref()
}

// stagesChanged queues the Jobs of a rollout, and reports whether a change of that can give one its turn in the member, or take it away.
func (s *session) stagesChanged(change catalog.Change) bool {
	before, after, cluster := change.RolloutBefore, change.RolloutAfter, s.Catalog.Member(s.member.Name)
	if before != nil && after != nil && cluster != nil {
		was, _ := resource.RolloutEntry(before, cluster)
		is, _ := resource.RolloutEntry(after, cluster)
		if was.Revision == is.Revision && before.Status.Phase == after.Status.Phase && slices.Equal(before.Status.Jobs, after.Status.Jobs) {
			return false
		}
	}
	if after != nil {
		for _, entry := range after.Status.Jobs {
			s.queue.Add(queue.Normal, resource.Ref{GroupKind: resource.JobKind, Namespace: after.Namespace, Name: entry.Name})
		}
	}
	return true
}
