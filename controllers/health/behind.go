package health

import (
	"fmt"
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

// NeverDelivered is the version of a member that has not received an object at all.
const NeverDelivered = "none"

// DescribeBehind is a sentence that says since when a member has been behind, and which version of an object it has.
func DescribeBehind(member string, behind *corev1alpha1.Behind) string {
	return fmt.Sprintf("%s and %s.", DescribeAbsence(member, behind.Reason, behind.Since.Time), DescribeVersion(behind))
}

// DescribeAbsence is a clause that says since when a member has been behind, and why.
func DescribeAbsence(member string, reason corev1alpha1.BehindReason, since time.Time) string {
	why := "not ready"
	if reason == corev1alpha1.BehindPaused {
		why = "paused"
	}
	if since.IsZero() {
		return fmt.Sprintf("%s is behind (%s)", member, why)
	}
	return fmt.Sprintf("%s has been behind since %s (%s)", member, since.UTC().Format(time.RFC3339), why)
}

// DescribeVersion says what a member that is behind has of an object, as "has the current version" does.
func DescribeVersion(behind *corev1alpha1.Behind) string {
	text := "has the current version"
	if behind.Outdated {
		text = "has an earlier version"
	}
	switch behind.Version {
	case "":
		return text
	case NeverDelivered:
		return "has not received it"
	}
	return fmt.Sprintf("%s (%s)", text, behind.Version)
}
