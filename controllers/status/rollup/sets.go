package rollup

import (
	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/flotilla-sh/flotilla/controllers/health"
)

func statefulSet(in Input, source *appsv1.StatefulSet, reports []report[appsv1.StatefulSet]) appsv1.StatefulSetStatus {
	status := appsv1.StatefulSetStatus{CollisionCount: source.Status.CollisionCount}
	for _, r := range reports {
		// The revisions shown are those of a member that is still rolling out, if there is one.
		if r.present && (status.UpdateRevision == "" || r.health.State != health.Complete || r.updated < r.replicas) {
			status.CurrentRevision, status.UpdateRevision = r.copy.Status.CurrentRevision, r.copy.Status.UpdateRevision
		}
	}
	want := desired(in, "spec.replicas")
	total := combine(in, want, reports)
	if !total.done {
		// With a partition, tools go by the ready count alone.
		total.ready = min(total.ready, max(want-1, 0))
		total.available = min(total.available, total.ready)
	}

	status.ObservedGeneration = generation(in, total.observed, source.Status.ObservedGeneration)
	status.Replicas, status.CurrentReplicas, status.UpdatedReplicas = total.replicas, total.replicas, total.updated
	if total.done && total.updated < want {
		status.CurrentReplicas = want - total.updated
	}
	status.ReadyReplicas, status.AvailableReplicas = total.ready, total.available
	status.Conditions = stalled[appsv1.StatefulSetCondition](in)
	return status
}

// podSet is the part that a ReplicaSet and a ReplicationController have in common.
type podSet struct {
	Status appsv1.ReplicaSetStatus `json:"status"`
}

func replicaSet(in Input, source *podSet, reports []report[podSet]) appsv1.ReplicaSetStatus {
	for i, r := range reports {
		reports[i].updated = r.copy.Status.FullyLabeledReplicas
	}
	total := combine(in, desired(in, "spec.replicas"), reports)
	var conditions []appsv1.ReplicaSetCondition
	for _, r := range reports {
		// The only condition of these kinds is ReplicaFailure.
		if conditions = r.copy.Status.Conditions; len(conditions) > 0 {
			conditions[0].Message = inMember(r.member, conditions[0].Message)
			total.observed = total.observed || in.Decided && r.observed
			break
		}
	}
	return appsv1.ReplicaSetStatus{
		Conditions:         conditions,
		ObservedGeneration: generation(in, total.observed, source.Status.ObservedGeneration),
		Replicas:           total.replicas, FullyLabeledReplicas: total.updated,
		ReadyReplicas: total.ready, AvailableReplicas: total.available,
	}
}

func daemonSet(in Input, source *appsv1.DaemonSet, reports []report[appsv1.DaemonSet]) appsv1.DaemonSetStatus {
	status := appsv1.DaemonSetStatus{CollisionCount: source.Status.CollisionCount}
	observed := in.Decided && len(reports) > 0
	for _, r := range reports {
		s := r.copy.Status
		status.DesiredNumberScheduled += s.DesiredNumberScheduled
		status.CurrentNumberScheduled += s.CurrentNumberScheduled
		status.NumberMisscheduled += s.NumberMisscheduled
		status.NumberReady += s.NumberReady
		status.NumberAvailable += s.NumberAvailable
		status.NumberUnavailable += s.NumberUnavailable
		// A member without a copy lacks at least one pod. The others' sums alone would look complete.
		if !r.present {
			status.DesiredNumberScheduled++
			status.NumberUnavailable++
		}
		if r.observed {
			status.UpdatedNumberScheduled += s.UpdatedNumberScheduled
		} else {
			observed = false
		}
	}
	// Placed nowhere it wants no pods, which tools would take for done if it were observed.
	if len(reports) > 0 {
		status.ObservedGeneration = generation(in, observed, source.Status.ObservedGeneration)
	}
	status.Conditions = stalled[appsv1.DaemonSetCondition](in)
	return status
}

// stalled tells of a failed rollout on a kind that has no condition for that. Its generation stays unobserved, since some tools read nothing else.
func stalled[C appsv1.StatefulSetCondition | appsv1.DaemonSetCondition](in Input) []C {
	if !in.rolloutFailed() {
		return nil
	}
	c := map[string]any{"type": "Stalled", "status": "True", "reason": "RolloutFailed", "message": in.Hold.Message, "lastTransitionTime": ""}
	stampTransition(in, c)
	var condition C
	_ = runtime.DefaultUnstructuredConverter.FromUnstructured(c, &condition) // Both types have these fields.
	return []C{condition}
}
