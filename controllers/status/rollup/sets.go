package rollup

import (
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

func statefulSet(in Input, source *appsv1.StatefulSet, reports []report[appsv1.StatefulSet]) appsv1.StatefulSetStatus {
	// Replicas below the partition, and all of them under OnDelete, are meant to stay as they are.
	var partition int32
	if update := source.Spec.UpdateStrategy.RollingUpdate; update != nil {
		partition = ptr.Deref(update.Partition, 0)
	}
	onDelete := source.Spec.UpdateStrategy.Type == appsv1.OnDeleteStatefulSetStrategyType

	status := appsv1.StatefulSetStatus{CollisionCount: source.Status.CollisionCount}
	members := make([]progress, len(reports))
	for i, r := range reports {
		s, want := r.copy.Status, wanted(r.copy.Spec.Replicas)
		rolled := onDelete || s.UpdatedReplicas >= want-partition && (partition > 0 || s.CurrentRevision == s.UpdateRevision)
		members[i] = progress{
			tally:  tally{s.Replicas, s.UpdatedReplicas, s.ReadyReplicas, s.AvailableReplicas},
			member: r.member, want: want,
			observed: r.current && s.ObservedGeneration >= r.copy.Generation,
			done:     rolled && s.Replicas == want && s.ReadyReplicas >= want,
		}
		if r.present && (status.UpdateRevision == "" || !members[i].done) {
			status.CurrentRevision, status.UpdateRevision = s.CurrentRevision, s.UpdateRevision
		}
	}
	want := wanted(source.Spec.Replicas)
	total := combine(in, want, members)
	if !total.done {
		// With a partition, tools go by the ready count alone.
		total.ready = min(total.ready, max(want-1, 0))
		total.available = min(total.available, total.ready)
	}

	status.ObservedGeneration = generation(total.observed, source.Generation, source.Status.ObservedGeneration)
	status.Replicas, status.CurrentReplicas, status.UpdatedReplicas = total.replicas, total.replicas, total.updated
	status.ReadyReplicas, status.AvailableReplicas = total.ready, total.available
	return status
}

func replicaSet(in Input, source *appsv1.ReplicaSet, reports []report[appsv1.ReplicaSet]) appsv1.ReplicaSetStatus {
	members := make([]progress, len(reports))
	for i, r := range reports {
		s := r.copy.Status
		members[i] = plainProgress(r.member, r.copy.Spec.Replicas, r.current && s.ObservedGeneration >= r.copy.Generation,
			tally{s.Replicas, s.FullyLabeledReplicas, s.ReadyReplicas, s.AvailableReplicas})
	}
	total := combine(in, wanted(source.Spec.Replicas), members)
	return appsv1.ReplicaSetStatus{
		ObservedGeneration: generation(total.observed, source.Generation, source.Status.ObservedGeneration),
		Replicas:           total.replicas, FullyLabeledReplicas: total.updated,
		ReadyReplicas: total.ready, AvailableReplicas: total.available,
	}
}

func replicationController(in Input, source *corev1.ReplicationController, reports []report[corev1.ReplicationController]) corev1.ReplicationControllerStatus {
	members := make([]progress, len(reports))
	for i, r := range reports {
		s := r.copy.Status
		members[i] = plainProgress(r.member, r.copy.Spec.Replicas, r.current && s.ObservedGeneration >= r.copy.Generation,
			tally{s.Replicas, s.FullyLabeledReplicas, s.ReadyReplicas, s.AvailableReplicas})
	}
	total := combine(in, wanted(source.Spec.Replicas), members)
	return corev1.ReplicationControllerStatus{
		ObservedGeneration: generation(total.observed, source.Generation, source.Status.ObservedGeneration),
		Replicas:           total.replicas, FullyLabeledReplicas: total.updated,
		ReadyReplicas: total.ready, AvailableReplicas: total.available,
	}
}

// plainProgress is for kinds that never replace their pods.
func plainProgress(member string, replicas *int32, observed bool, counts tally) progress {
	want := wanted(replicas)
	return progress{tally: counts, member: member, want: want, observed: observed, done: counts.replicas == want && counts.available >= want}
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
		if r.current && s.ObservedGeneration >= r.copy.Generation {
			status.UpdatedNumberScheduled += s.UpdatedNumberScheduled
		} else {
			observed = false
		}
	}
	status.ObservedGeneration = generation(observed, source.Generation, source.Status.ObservedGeneration)
	return status
}
