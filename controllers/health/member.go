package health

import (
	"time"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	infrav1 "github.com/flotilla-sh/flotilla/api/infrastructure/v1alpha1"
)

// sameOutage is how far apart two members can turn unreachable from one cause.
const sameOutage = 20 * time.Second

// MemberReady reports whether a member has joined and is Ready.
func MemberReady(member *corev1alpha1.FederatedCluster) bool {
	return member.IsJoined() && member.IsReady()
}

// Fleet says when members count as failed. Time counts against a member only while
// the hub was running and in touch with some other member: while none is Ready,
// the hub may be the one that is cut off.
type Fleet struct {
	hubStarted time.Time
	// inTouchSince is when the member that has been Ready longest turned Ready; zero while none is.
	inTouchSince time.Time
}

// NewFleet looks at all members once.
func NewFleet(members []*corev1alpha1.FederatedCluster, hubStarted time.Time) Fleet {
	// The zero time means "never" here, so it cannot be a start.
	f := Fleet{hubStarted: later(hubStarted, time.Unix(0, 0))}
	for _, member := range members {
		if since := f.LastTransition(member); MemberReady(member) && (f.inTouchSince.IsZero() || since.Before(f.inTouchSince)) {
			f.inTouchSince = since
		}
	}
	return f
}

// LastTransition is when a member's readiness last changed, but no earlier than the hub's start.
func (f Fleet) LastTransition(member *corev1alpha1.FederatedCluster) time.Time {
	return later(readyCondition(member).LastTransitionTime.Time, f.hubStarted)
}

// FailsAt is when work leaves a member that may be not Ready for grace. It is zero
// whenever TrafficLeavesAt is, and for a paused member, whose wait starts anew when it is resumed.
func (f Fleet) FailsAt(member *corev1alpha1.FederatedCluster, grace time.Duration) time.Time {
	due := f.TrafficLeavesAt(member, grace)
	if due.IsZero() || member.IsPaused() {
		return time.Time{}
	}
	if resumed := member.Condition(corev1alpha1.ClusterPaused); resumed != nil {
		return later(due, resumed.LastTransitionTime.Add(grace))
	}
	return due
}

// TrafficLeavesAt is when a member that may be not Ready for grace stops getting traffic, paused or not.
// It is zero for a Ready member, and for every member while none is Ready.
func (f Fleet) TrafficLeavesAt(member *corev1alpha1.FederatedCluster, grace time.Duration) time.Time {
	if MemberReady(member) || f.inTouchSince.IsZero() {
		return time.Time{}
	}
	return later(f.LastTransition(member), f.inTouchSince).Add(grace)
}

// CutOffWith is for an unreachable member that answers again, and is not yet shown as Ready.
// If it is the first, the hub itself was probably cut off. The result indexes the
// others that turned unreachable with it, whose grace should start again.
// Sandboxes need no network, so a Ready one proves nothing.
func CutOffWith(returning *corev1alpha1.FederatedCluster, others []*corev1alpha1.FederatedCluster) []int {
	if IsSandbox(returning) || !returning.IsJoined() {
		return nil
	}
	since := readyCondition(returning).LastTransitionTime.Time
	var indexes []int
	for i, other := range others {
		switch ready := readyCondition(other); {
		case IsSandbox(other):
		case other.IsReady():
			return nil
		case ready.Reason == corev1alpha1.ClusterNotReachableReason && ready.LastTransitionTime.Sub(since).Abs() <= sameOutage:
			indexes = append(indexes, i)
		}
	}
	return indexes
}

// IsSandbox reports whether a KinkCluster keeps the member joined.
func IsSandbox(member *corev1alpha1.FederatedCluster) bool {
	return member.Annotations[infrav1.KinkClusterUIDAnnotation] != ""
}

func readyCondition(member *corev1alpha1.FederatedCluster) *corev1alpha1.ClusterCondition {
	if ready := member.Condition(corev1alpha1.ClusterReady); ready != nil {
		return ready
	}
	return &corev1alpha1.ClusterCondition{}
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
