package revision

import (
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide/stages"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// StageHub tells which stage a member is in. A lookup returns nil for what does not exist.
type StageHub interface {
	Members() []*corev1alpha1.FederatedCluster
	PropagationPolicy(namespace, name string) *corev1alpha1.PropagationPolicySpec
	Rollout(unit resource.Ref) *fleetv1alpha1.FleetRollout
	Workloads(namespace string) []corev1alpha1.GenericFederatedObject
}

// JobTurn says whether a member may start a Job.
type JobTurn int

// The turns of a Job in a member.
const (
	// JobDue takes its place in the member's catching up.
	JobDue JobTurn = iota
	// JobAtOnce is a hook in its first stage, which runs ahead of its revision.
	JobAtOnce
	// JobAwaitsTurn waits for the member to get the Job's revision.
	JobAwaitsTurn
	// JobCancelled is not run unless someone asks for a retry.
	JobCancelled
)

// Dormant reports whether the Job may not start, and so holds up nothing.
func (t JobTurn) Dormant() bool { return t == JobAwaitsTurn || t == JobCancelled }

// EarliestStage returns those of some members that no other of them precedes in the stages of a marked object.
func EarliestStage(hub StageHub, federated corev1alpha1.GenericFederatedObject, among sets.Set[string]) sets.Set[string] {
	for _, stage := range membersByStage(hub, federated.GetSpec().Rollout) {
		if found := stage.Intersection(among); len(found) > 0 {
			return found
		}
	}
	return nil
}

// membersByStage goes by the stored status while the policy is missing.
func membersByStage(hub StageHub, mark *corev1alpha1.RolloutMembership) (members []sets.Set[string]) {
	if policy := hub.PropagationPolicy(mark.Policy.Namespace, mark.Policy.Name); policy != nil {
		strategy := policy.Rollout
		if strategy == nil {
			strategy = &corev1alpha1.RolloutStrategy{}
		}
		for _, stage := range stages.Assign(strategy, hub.Members()) {
			members = append(members, sets.New(stage.Members...))
		}
		return members
	}
	rollout := hub.Rollout(resource.UnitRef(mark.Namespace, mark.Policy))
	if rollout == nil {
		return nil
	}
	for _, stage := range rollout.Status.Stages {
		names := sets.New[string]()
		for _, entry := range rollout.Status.Members {
			if entry.Stage == stage.Name {
				names.Insert(entry.Cluster)
			}
		}
		members = append(members, names)
	}
	return members
}

// HookDue reports whether a member gets the present version of a hook at once, being in the earliest stage that it is placed in.
// So does a member that has a share of a hook Job under Divide, since all shares run at once.
func HookDue(hub StageHub, member string, federated corev1alpha1.GenericFederatedObject) bool {
	mark, placed := federated.GetSpec().Rollout, resource.Placed(federated.GetSpec())
	if mark == nil || !mark.Hook || !placed.Has(member) {
		return false
	}
	return EarliestStage(hub, federated, placed).Has(member) || slices.ContainsFunc(hub.Workloads(mark.Namespace), func(job corev1alpha1.GenericFederatedObject) bool {
		spec := job.GetSpec()
		hook := spec.Rollout != nil && spec.Rollout.Hook && spec.Rollout.Policy == mark.Policy
		divided := spec.Decision != nil && spec.Decision.Mode == corev1alpha1.SchedulingModeDivide
		return hook && divided && resource.SourceRef(job).GroupKind == resource.JobKind && resource.IsPlaced(spec, member)
	})
}

// JobEntry returns what a rollout, which may be nil, has recorded of a Job.
func JobEntry(rollout *fleetv1alpha1.FleetRollout, job types.UID) (fleetv1alpha1.RolloutJob, bool) {
	if rollout != nil {
		if i := slices.IndexFunc(rollout.Status.Jobs, func(entry fleetv1alpha1.RolloutJob) bool { return entry.UID == job }); i >= 0 {
			return rollout.Status.Jobs[i], true
		}
	}
	return fleetv1alpha1.RolloutJob{}, false
}

// TurnByRevision is a Job's turn in a member, going only by the revisions that a rollout, which may be nil, has given the two.
func TurnByRevision(rollout *fleetv1alpha1.FleetRollout, member *corev1alpha1.FederatedCluster, job types.UID) JobTurn {
	entry, assigned := JobEntry(rollout, job)
	given, _ := resource.RolloutEntry(rollout, member)
	switch {
	case entry.Cancelled:
		return JobCancelled
	case assigned && given.Revision >= entry.Revision:
		return JobDue
	}
	return JobAwaitsTurn
}

// TurnOfDivided is the turn of a Job that nobody owes, since its members share the work. A hook has no first stage then.
func TurnOfDivided(hub StageHub, member *corev1alpha1.FederatedCluster, job corev1alpha1.GenericFederatedObject) JobTurn {
	unit, staged := resource.UnitOf(job)
	if !staged || job.GetSpec().Rollout.Hook {
		return JobDue
	}
	return TurnByRevision(hub.Rollout(unit), member, resource.SourceUID(job))
}

// TurnOfOwed is the turn of a Job in a member that owes it.
func TurnOfOwed(hub JobHub, member *corev1alpha1.FederatedCluster, owed *fleetv1alpha1.OwedJob) JobTurn {
	unit, staged := resource.UnitOfOwed(owed)
	switch left := LeftStages(hub, owed); {
	case left && (owed.Spec.Rollout.Failed || owed.Spec.Rollout.ReleaseFailed):
		return JobCancelled
	case left || !staged:
		return JobDue
	}
	rollout, job := hub.Rollout(unit), owed.Spec.Job
	turn := TurnByRevision(rollout, member, job.UID)
	if !owed.Spec.Rollout.Hook || turn == JobCancelled {
		return turn
	}
	// The tool has seen the failure. Its next release must not wait for this hook.
	if debt, _ := resource.DebtOf(owed, member); owed.Spec.Rollout.Failed && debt.Retries == 0 {
		return JobCancelled
	}
	if owed.Spec.Finished {
		return turn
	}

	federated := hub.Federated(resource.KeptRef(job))
	first := federated != nil && resource.SourceUID(federated) == job.UID && HookDue(hub, member.Name, federated)
	_, assigned := JobEntry(rollout, job.UID)
	switch post := owed.Spec.Turn == fleetv1alpha1.AfterWorkloads; {
	case first && !post:
		return JobAtOnce
	case first && assigned && rollout.Status.Phase == fleetv1alpha1.RolloutRolledBack:
		return JobDue // It was made after the rollback, so no member will get its revision.
	case !first && post:
		return JobAwaitsTurn // Every member may have the revision already, and the first stage still tries it first.
	}
	return turn
}

// LeftStages reports whether the workloads that an owed Job belongs with now go everywhere at once, so that it must too.
// It is true before the hub has noted that in the OwedJob, or a workload could overtake its migration.
func LeftStages(hub JobHub, owed *fleetv1alpha1.OwedJob) bool {
	unit, staged := resource.UnitOfOwed(owed)
	if !staged {
		return false
	}
	kept := owed.Spec.Rollout
	if policy := hub.PropagationPolicy(kept.Policy.Namespace, kept.Policy.Name); policy != nil && policy.Rollout == nil {
		return true
	}
	hasLeft := func(federated corev1alpha1.GenericFederatedObject) bool {
		now, _ := resource.UnitOf(federated)
		return federated != nil && now != unit && len(federated.GetSpec().Placements) > 0
	}
	if job := hub.Federated(resource.KeptRef(owed.Spec.Job)); hasLeft(job) && job.GetSpec().Rollout == nil && resource.SourceUID(job) == owed.Spec.Job.UID {
		return true
	}
	return len(kept.Workloads) > 0 && !slices.ContainsFunc(kept.Workloads, func(workload corev1alpha1.Need) bool {
		return !hasLeft(hub.Federated(resource.NeedRef(workload)))
	})
}
