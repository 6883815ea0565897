package rollup

import (
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// kubectl and Helm recognise these two reasons.
const (
	reasonRolledOut = "NewReplicaSetAvailable"
	reasonTimedOut  = "ProgressDeadlineExceeded"
)

func deployment(in Input, source *appsv1.Deployment, reports []report[appsv1.Deployment]) appsv1.DeploymentStatus {
	var unavailable, timedOut []string
	members := make([]progress, len(reports))
	for i, r := range reports {
		s, want := r.copy.Status, wanted(r.copy.Spec.Replicas)
		members[i] = progress{
			tally:  tally{s.Replicas, s.UpdatedReplicas, s.ReadyReplicas, s.AvailableReplicas},
			member: r.member, want: want,
			observed: r.current && s.ObservedGeneration >= r.copy.Generation,
			done:     s.Replicas == want && s.UpdatedReplicas == want && s.AvailableReplicas >= want,
		}
		if deploymentCondition(s, appsv1.DeploymentAvailable).Status != corev1.ConditionTrue {
			unavailable = append(unavailable, r.member)
		}
		if members[i].observed && deploymentCondition(s, appsv1.DeploymentProgressing).Reason == reasonTimedOut {
			timedOut = append(timedOut, r.member)
		}
	}
	want := wanted(source.Spec.Replicas)
	total := combine(in, want, members)

	available := appsv1.DeploymentCondition{
		Type: appsv1.DeploymentAvailable, Status: corev1.ConditionTrue,
		Reason: "MinimumReplicasAvailable", Message: "Enough replicas are available.",
	}
	progressing := appsv1.DeploymentCondition{
		Type: appsv1.DeploymentProgressing, Status: corev1.ConditionTrue,
		Reason: reasonRolledOut, Message: "Every member runs the current version.",
	}
	if !total.done {
		progressing.Reason, progressing.Message = "ReplicaSetUpdated", fmt.Sprintf("Waiting for %s.", names(total.waitingFor))
		if len(total.waitingFor) == 0 {
			progressing.Message = "The current version is not fully placed; the events say why."
		}
		if len(timedOut) > 0 {
			progressing.Status, progressing.Reason = corev1.ConditionFalse, reasonTimedOut
			progressing.Message = fmt.Sprintf("The rollout has passed its deadline in %s.", names(timedOut))
		}
		switch {
		case in.Divided && total.available >= want:
			// During a move the old members still serve.
		case len(unavailable) > 0:
			available.Status, available.Reason = corev1.ConditionFalse, "MinimumReplicasUnavailable"
			available.Message = fmt.Sprintf("Too few replicas are available in %s.", names(unavailable))
		case len(reports) == 0:
			available.Status, available.Reason = corev1.ConditionFalse, "MinimumReplicasUnavailable"
			available.Message = "No member runs it; the events say why."
		}
	}

	return appsv1.DeploymentStatus{
		ObservedGeneration:  generation(total.observed, source.Generation, source.Status.ObservedGeneration),
		Replicas:            total.replicas,
		UpdatedReplicas:     total.updated,
		ReadyReplicas:       total.ready,
		AvailableReplicas:   total.available,
		UnavailableReplicas: want - total.available,
		CollisionCount:      source.Status.CollisionCount,
		Conditions:          []appsv1.DeploymentCondition{dated(available, source.Status, in.Now), dated(progressing, source.Status, in.Now)},
	}
}

func deploymentCondition(status appsv1.DeploymentStatus, kind appsv1.DeploymentConditionType) appsv1.DeploymentCondition {
	for _, c := range status.Conditions {
		if c.Type == kind {
			return c
		}
	}
	return appsv1.DeploymentCondition{}
}

// dated keeps a condition's times for as long as its facts hold.
func dated(next appsv1.DeploymentCondition, previous appsv1.DeploymentStatus, now metav1.Time) appsv1.DeploymentCondition {
	next.LastTransitionTime, next.LastUpdateTime = now, now
	if old := deploymentCondition(previous, next.Type); old.Status == next.Status {
		next.LastTransitionTime = old.LastTransitionTime
		if old.Reason == next.Reason && old.Message == next.Message {
			next.LastUpdateTime = old.LastUpdateTime
		}
	}
	return next
}
