package health

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
)

// Behind says why the hub's changes do not reach a member, and since when. The reason is empty for a member that is current.
func Behind(member *corev1alpha1.FederatedCluster) (reason corev1alpha1.BehindReason, since time.Time) {
	if member.IsPaused() {
		reason = corev1alpha1.BehindPaused
		if paused := member.Condition(corev1alpha1.ClusterPaused); paused != nil && paused.Status == corev1.ConditionTrue {
			since = paused.LastTransitionTime.Time
		}
	}
	if !MemberReady(member) {
		reason = corev1alpha1.BehindNotReady
		if away := readyCondition(member).LastTransitionTime.Time; since.IsZero() || away.Before(since) {
			since = away
		}
	}
	return reason, since
}

// IsBehind reports whether the hub's changes do not reach a member for now.
func IsBehind(member *corev1alpha1.FederatedCluster) bool {
	reason, _ := Behind(member)
	return reason != ""
}
