package rollup

import (
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/flotilla-sh/flotilla/controllers/health"
)

// deployment gives its conditions the reasons that kubectl and Helm recognise.
func deployment(in Input, source *appsv1.Deployment, reports []report[appsv1.Deployment]) appsv1.DeploymentStatus {
	var unavailable, timedOut, paused []string
	for _, r := range reports {
		if deploymentCondition(r.copy.Status, appsv1.DeploymentAvailable).Status != corev1.ConditionTrue {
			unavailable = append(unavailable, r.member)
		}
		// A staged rollout has a deadline of its own, and may bear some failures.
		if r.observed && r.health.Reason == health.ReasonDeadlineExceeded && in.Hold == nil {
			timedOut = append(timedOut, r.member)
		}
		if deploymentCondition(r.copy.Status, appsv1.DeploymentProgressing).Reason == reasonPaused {
			paused = append(paused, r.member)
		}
	}
	want := desired(in, "spec.replicas")
	total := combine(in, want, reports)

	available := appsv1.DeploymentCondition{
		Type: appsv1.DeploymentAvailable, Status: corev1.ConditionTrue,
		Reason: "MinimumReplicasAvailable", Message: "Enough replicas are available.",
	}
	progressing := appsv1.DeploymentCondition{
		Type: appsv1.DeploymentProgressing, Status: corev1.ConditionTrue,
		Reason: "NewReplicaSetAvailable", Message: "Every member runs the current version.",
	}
	idleMessage := "An override or an autoscaler has it at zero replicas in every member."
	if len(in.Skipped) > 0 {
		progressing.Message = "Every member that is not behind runs the current version."
		idleMessage = "An override or an autoscaler has it at zero replicas in every member that is not behind."
	}
	if total.done && total.pods < want {
		progressing.Message += fmt.Sprintf(" Overrides or autoscalers set their replicas, which come to %d.", total.pods)
	}
	if !total.done {
		progressing.Reason, progressing.Message = "ReplicaSetUpdated", fmt.Sprintf("Waiting for %s.", names(total.waitingFor))
		switch {
		case in.Hold != nil:
			progressing.Message = in.Hold.Message
		case total.idle:
			progressing.Message = idleMessage
		case len(total.waitingFor) == 0:
			progressing.Message = "The current version is not fully placed; the events say why."
		}
		if len(timedOut) > 0 {
			progressing.Status, progressing.Reason = corev1.ConditionFalse, health.ReasonDeadlineExceeded
			progressing.Message = fmt.Sprintf("The rollout has passed its deadline in %s.", names(timedOut))
		}
		switch {
		case in.Divided && total.available >= want:
			// During a move the old members still serve.
		case len(unavailable) > 0:
			available.Status, available.Reason = corev1.ConditionFalse, "MinimumReplicasUnavailable"
			available.Message = fmt.Sprintf("Too few replicas are available in %s.", names(unavailable))
		case total.idle:
			available.Status, available.Reason, available.Message = corev1.ConditionFalse, "MinimumReplicasUnavailable", idleMessage
		case len(reports) == 0:
			available.Status, available.Reason = corev1.ConditionFalse, "MinimumReplicasUnavailable"
			available.Message = "No member runs it; the events say why."
		}
	}
	if len(paused) > 0 && len(timedOut) == 0 {
		progressing.Status, progressing.Reason = corev1.ConditionUnknown, reasonPaused
		progressing.Message = fmt.Sprintf("The rollout is paused in %s.", names(paused))
	}
	if in.rolloutFailed() {
		progressing.Status, progressing.Reason, progressing.Message = corev1.ConditionFalse, health.ReasonDeadlineExceeded, in.Hold.Message
	} else if len(in.Skipped) > 0 {
		progressing.Message += fmt.Sprintf(" Not waiting for %s.", in.skippedNames())
	}
	conditions := []appsv1.DeploymentCondition{withTimes(available, source.Status, in.Now), withTimes(progressing, source.Status, in.Now)}
	for _, r := range reports {
		if failure := deploymentCondition(r.copy.Status, appsv1.DeploymentReplicaFailure); failure.Status == corev1.ConditionTrue {
			failure.Message = inMember(r.member, failure.Message)
			conditions = append(conditions, withTimes(failure, source.Status, in.Now))
			break
		}
	}

	// Tools ignore a status that is about an older spec, so a failure must not wait for the slowest member.
	observed := total.observed || in.Decided && len(timedOut) > 0 || in.rolloutFailed()
	return appsv1.DeploymentStatus{
		ObservedGeneration:  generation(in, observed, source.Status.ObservedGeneration),
		Replicas:            total.replicas,
		UpdatedReplicas:     total.updated,
		ReadyReplicas:       total.ready,
		AvailableReplicas:   total.available,
		UnavailableReplicas: want - total.available,
		CollisionCount:      source.Status.CollisionCount,
		Conditions:          conditions,
	}
}

const reasonPaused = "DeploymentPaused"

func deploymentCondition(status appsv1.DeploymentStatus, kind appsv1.DeploymentConditionType) appsv1.DeploymentCondition {
	for _, c := range status.Conditions {
		if c.Type == kind {
			return c
		}
	}
	return appsv1.DeploymentCondition{}
}

// withTimes keeps the times of the previous condition of that type, as far as it is unchanged.
func withTimes(next appsv1.DeploymentCondition, previous appsv1.DeploymentStatus, now metav1.Time) appsv1.DeploymentCondition {
	next.LastTransitionTime, next.LastUpdateTime = now, now
	if old := deploymentCondition(previous, next.Type); old.Status == next.Status {
		next.LastTransitionTime = old.LastTransitionTime
		if old.Reason == next.Reason && old.Message == next.Message {
			next.LastUpdateTime = old.LastUpdateTime
		}
	}
	return next
}
