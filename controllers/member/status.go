package member

import (
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/member/inventory"
)

// ConditionLeaving says what the removal of a member is waiting for.
const ConditionLeaving corev1alpha1.ClusterConditionType = "Leaving"

// An observation is what this run of the hub has learned about a member. What it
// has not learned stays as stored, so a restart writes nothing.
type observation struct {
	// claimedID is the cluster's ID, once it is known to hold our claim.
	claimedID string
	// checked means that a check on the present connection, for this generation of the spec, has finished.
	checked    bool
	generation int64
	// failure is the result of the latest check.
	failure *failure
	// overdue means that no check has passed for Options.UnreadyAfter.
	overdue bool
	// persistent means that the same failure has lasted, so publishing it will not flap.
	persistent bool
	// newSettings means that the address or credentials were changed, and have not worked yet.
	newSettings bool
	// replaced means that the stored kinds and capacity may be those of the member's old cluster.
	replaced bool

	capacity *inventory.Capacity
	api      *inventory.API
	// reported are the conditions given to Fleet.Report, by type.
	reported map[string]metav1.Condition
}

// apply returns the status that should be stored.
func (o observation) apply(stored corev1alpha1.FederatedClusterStatus, now time.Time) corev1alpha1.FederatedClusterStatus {
	s := statusBuilder{status: stored, now: metav1.NewTime(now).Rfc3339Copy()}
	s.status.Conditions = slices.Clone(stored.Conditions)
	s.status.JoinPerformed = stored.JoinPerformed || o.claimedID != ""
	if o.api != nil {
		s.status.APIResourceTypes, s.status.KubernetesVersion = o.api.Kinds, o.api.Version
		s.setUndiscovered(o.api.Undiscovered)
	}

	if applied := o.applyFailure(&s) || o.applyHealth(&s); applied && o.checked {
		s.status.ObservedGeneration = o.generation
	}
	if o.capacity != nil {
		s.setCapacity(*o.capacity)
	}
	for _, name := range slices.Sorted(maps.Keys(o.reported)) {
		c := o.reported[name]
		s.set(corev1alpha1.ClusterConditionType(name), corev1.ConditionStatus(c.Status), c.Reason, c.Message)
	}
	return s.status
}

// applyHealth reports whether it has set the conditions of a healthy member.
func (o observation) applyHealth(s *statusBuilder) bool {
	// One good probe brings a member back. But Joined and Ready make policies
	// place workloads, so a newcomer waits until its capacity and API are known.
	passed, complete := o.checked && o.failure == nil, o.capacity != nil && o.api != nil
	returning := s.isJoined() && !o.replaced && len(s.status.APIResourceTypes) > 0 && !isInventoryFailure(conditionOf(s.status, corev1alpha1.ClusterReady).Reason)
	if !passed || (!returning && !complete) {
		return false
	}
	s.setJoined()
	s.set(corev1alpha1.ClusterReady, corev1.ConditionTrue, corev1alpha1.ClusterReadyReason, "The member answers its health check.")
	s.setReachable()
	return true
}

// applyFailure reports whether it has set the conditions of a failing member.
func (o observation) applyFailure(s *statusBuilder) bool {
	if o.failure == nil {
		return false
	}
	ready, message := conditionOf(s.status, corev1alpha1.ClusterReady), o.failure.message
	switch {
	case o.failure.refused(), ready.Type == "", ready.Reason == ReasonReplaced: // These show at once.
	case ready.Status == corev1.ConditionTrue && !o.overdue:
		// A short failure leaves the member Ready. Offline still shows it to someone who has just edited the member.
		if o.newSettings && o.checked {
			s.set(corev1alpha1.ClusterOffline, corev1.ConditionTrue, o.failure.reason, message)
			return true
		}
		return false
	case ready.Status != corev1.ConditionTrue && !o.persistent && !o.newSettings:
		return false
	}

	if o.failure.reason == corev1alpha1.ClusterNotReachableReason {
		s.set(corev1alpha1.ClusterReady, corev1.ConditionUnknown, corev1alpha1.ClusterNotReachableReason, message)
		s.set(corev1alpha1.ClusterOffline, corev1.ConditionTrue, corev1alpha1.ClusterNotReachableReason, message)
	} else {
		s.set(corev1alpha1.ClusterReady, corev1.ConditionFalse, o.failure.reason, message)
		s.setReachable()
	}
	switch {
	case o.failure.reason == corev1alpha1.ClusterUnjoinableReason:
		s.set(corev1alpha1.ClusterJoined, corev1.ConditionFalse, corev1alpha1.ClusterUnjoinableReason, message)
	case isInventoryFailure(o.failure.reason):
		s.setJoined()
	case !s.isJoined():
		s.set(corev1alpha1.ClusterJoined, corev1.ConditionFalse, corev1alpha1.TokenNotObtainedReason, message)
	}
	return true
}

func isInventoryFailure(reason string) bool {
	return reason == corev1alpha1.ClusterResourceCollectionFailedReason || reason == corev1alpha1.ClusterAPIDiscoveryFailedReason
}

type statusBuilder struct {
	status corev1alpha1.FederatedClusterStatus
	now    metav1.Time
}

func (s *statusBuilder) isJoined() bool {
	return conditionOf(s.status, corev1alpha1.ClusterJoined).Status == corev1.ConditionTrue
}

func (s *statusBuilder) setJoined() {
	s.set(corev1alpha1.ClusterJoined, corev1.ConditionTrue, corev1alpha1.ClusterJoinedReason, "The cluster has joined.")
}

func (s *statusBuilder) setReachable() {
	s.set(corev1alpha1.ClusterOffline, corev1.ConditionFalse, corev1alpha1.ClusterReachableReason, "The member's API server can be reached.")
}

func (s *statusBuilder) setCapacity(capacity inventory.Capacity) {
	s.status.Resources, s.status.Simulated = capacity.Resources, capacity.Simulated
	switch {
	case !capacity.HasNodes:
		s.status.Conditions = slices.DeleteFunc(s.status.Conditions, func(c corev1alpha1.ClusterCondition) bool { return c.Type == corev1alpha1.ClusterNodesReady })
	case capacity.Recovering && conditionOf(s.status, corev1alpha1.ClusterNodesReady).Status == corev1.ConditionFalse:
		// It has no room yet, so a failback now would give it nothing and remove the copies that it has kept.
	case capacity.HasReadyNode:
		s.set(corev1alpha1.ClusterNodesReady, corev1.ConditionTrue, corev1alpha1.NodeReadyReason, "At least one of its nodes is ready.")
	default:
		s.set(corev1alpha1.ClusterNodesReady, corev1.ConditionFalse, corev1alpha1.NoReadyNodesReason,
			"None of its nodes is ready, so it counts as failed. It still gets every write. Check its kubelets and its network plugin.")
	}
}

func (s *statusBuilder) set(kind corev1alpha1.ClusterConditionType, status corev1.ConditionStatus, reason, message string) {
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
