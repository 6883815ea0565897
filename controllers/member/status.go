package member

import (
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
)

// ConditionLeaving says what the removal of a member is waiting for.
const ConditionLeaving corev1alpha1.ClusterConditionType = "Leaving"

// findings is what this run of the hub has learned about a member. What it
// has not learned stays as stored, so a restart writes nothing.
type findings struct {
	// claimed means that the member holds our claim, and needs cleaning when it leaves.
	claimed bool
	// answered means that a check under the present settings has finished.
	answered   bool
	generation int64
	// failure is the result of the latest check.
	failure *failure
	// overdue means that no check has passed for as long as a Ready member is allowed.
	overdue bool
	// steady means that the failure has lasted, so publishing it will not flap.
	steady bool
	// untried means that the settings were changed, and have not worked yet.
	untried bool

	resources *corev1alpha1.Resources
	simulated bool
	api       *served
	reported  map[string]metav1.Condition
}

// complete reports whether enough is known to schedule on the member.
func (f findings) complete() bool { return f.resources != nil && f.api != nil }

// apply returns the status that should be stored.
func (f findings) apply(stored corev1alpha1.FederatedClusterStatus, now time.Time) corev1alpha1.FederatedClusterStatus {
	s := conditions{status: stored, now: metav1.NewTime(now).Rfc3339Copy()}
	s.status.Conditions = slices.Clone(stored.Conditions)
	s.status.JoinPerformed = stored.JoinPerformed || f.claimed
	if f.resources != nil {
		s.status.Resources, s.status.Simulated = *f.resources, f.simulated
	}
	if f.api != nil {
		s.status.APIResourceTypes, s.status.KubernetesVersion = f.api.kinds, f.api.version
	}

	judged := false
	switch {
	case f.failure != nil:
		judged = f.applyFailure(&s)
	case f.answered:
		judged = f.applyHealth(&s)
	}
	if judged && f.answered {
		s.status.ObservedGeneration = f.generation
	}
	for _, name := range slices.Sorted(maps.Keys(f.reported)) {
		c := f.reported[name]
		s.set(corev1alpha1.ClusterConditionType(name), corev1.ConditionStatus(c.Status), c.Reason, c.Message)
	}
	return s.status
}

func (f findings) applyHealth(s *conditions) (judged bool) {
	// One good probe brings a member back. But Joined and Ready make policies
	// place workloads, so a newcomer waits until its capacity and API are known.
	ready := conditionOf(s.status, corev1alpha1.ClusterReady)
	returning := isTrue(s.status, corev1alpha1.ClusterJoined) && len(s.status.APIResourceTypes) > 0 &&
		ready.Reason != corev1alpha1.ClusterResourceCollectionFailedReason && ready.Reason != corev1alpha1.ClusterAPIDiscoveryFailedReason
	if !returning && !f.complete() {
		return false
	}
	s.setJoined()
	s.set(corev1alpha1.ClusterReady, corev1.ConditionTrue, corev1alpha1.ClusterReadyReason, "The member answers its health check.")
	s.setReachable()
	return true
}

func (f findings) applyFailure(s *conditions) (judged bool) {
	ready, message := conditionOf(s.status, corev1alpha1.ClusterReady), f.failure.message
	unreachable := f.failure.reason == corev1alpha1.ClusterNotReachableReason
	switch {
	case f.failure.refused(), ready.Type == "":
	case ready.Status == corev1.ConditionTrue && !f.overdue:
		// A blip moves nothing. Someone who has just edited the member should hear at once, though.
		if f.untried && f.answered {
			s.set(corev1alpha1.ClusterOffline, corev1.ConditionTrue, f.failure.reason, message)
			return true
		}
		return false
	case ready.Status != corev1.ConditionTrue && !f.steady && !f.untried:
		return false
	}

	if unreachable {
		s.set(corev1alpha1.ClusterReady, corev1.ConditionUnknown, corev1alpha1.ClusterNotReachableReason, message)
		s.set(corev1alpha1.ClusterOffline, corev1.ConditionTrue, corev1alpha1.ClusterNotReachableReason, message)
	} else {
		s.set(corev1alpha1.ClusterReady, corev1.ConditionFalse, f.failure.reason, message)
		s.setReachable()
	}
	switch {
	case f.failure.reason == corev1alpha1.ClusterUnjoinableReason:
		s.set(corev1alpha1.ClusterJoined, corev1.ConditionFalse, corev1alpha1.ClusterUnjoinableReason, message)
	case f.failure.reason == corev1alpha1.ClusterResourceCollectionFailedReason, f.failure.reason == corev1alpha1.ClusterAPIDiscoveryFailedReason:
		s.setJoined()
	case !isTrue(s.status, corev1alpha1.ClusterJoined):
		s.set(corev1alpha1.ClusterJoined, corev1.ConditionFalse, corev1alpha1.TokenNotObtainedReason, message)
	}
	return true
}

type conditions struct {
	status corev1alpha1.FederatedClusterStatus
	now    metav1.Time
}

func (s *conditions) setJoined() {
	s.set(corev1alpha1.ClusterJoined, corev1.ConditionTrue, corev1alpha1.ClusterJoinedReason, "The cluster has joined.")
}

func (s *conditions) setReachable() {
	s.set(corev1alpha1.ClusterOffline, corev1.ConditionFalse, corev1alpha1.ClusterReachableReason, "The member's API server can be reached.")
}

func (s *conditions) set(kind corev1alpha1.ClusterConditionType, status corev1.ConditionStatus, reason, message string) {
	next := corev1alpha1.ClusterCondition{Type: kind, Status: status, Reason: reason, Message: message, LastProbeTime: s.now, LastTransitionTime: s.now}
	i := slices.IndexFunc(s.status.Conditions, func(c corev1alpha1.ClusterCondition) bool { return c.Type == kind })
	if i < 0 {
		s.status.Conditions = append(s.status.Conditions, next)
		return
	}
	stored := s.status.Conditions[i]
	if stored.Status == status && stored.Reason == reason && stored.Message == message {
		return
	}
	// Failover counts from this time, and going between False and Unknown is no recovery.
	if (stored.Status == corev1.ConditionTrue) == (status == corev1.ConditionTrue) {
		next.LastTransitionTime = stored.LastTransitionTime
	}
	s.status.Conditions[i] = next
}

// conditionOf returns the zero value for a condition that is absent.
func conditionOf(status corev1alpha1.FederatedClusterStatus, kind corev1alpha1.ClusterConditionType) corev1alpha1.ClusterCondition {
	for _, c := range status.Conditions {
		if c.Type == kind {
			return c
		}
	}
	return corev1alpha1.ClusterCondition{}
}

func isTrue(status corev1alpha1.FederatedClusterStatus, kind corev1alpha1.ClusterConditionType) bool {
	return conditionOf(status, kind).Status == corev1.ConditionTrue
}
