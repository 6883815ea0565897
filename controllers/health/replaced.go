package health

import (
	"cmp"

	"k8s.io/apimachinery/pkg/types"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
)

const (
	// IncarnationAnnotation on a FederatedCluster gets a new random value each time the member is replaced.
	IncarnationAnnotation = "flotilla.sh/incarnation"
	// ReplacementAnnotation on a FederatedCluster says how far the hub has got with forgetting the member's old cluster.
	ReplacementAnnotation = "flotilla.sh/replacement"

	// ReplacementOrdered means that the member's own status is still that of the old cluster.
	ReplacementOrdered = "Ordered"
	// ReplacementSettling means that other objects may still hold the old cluster's reports.
	ReplacementSettling = "Settling"
)

// Incarnation tells a member from every other, and from itself before or after a replacement.
// An agent's certificate names it, and what is kept in memory of a member's cluster is kept under it.
func Incarnation(member *corev1alpha1.FederatedCluster) types.UID {
	return cmp.Or(types.UID(member.Annotations[IncarnationAnnotation]), member.UID)
}

// JustReplaced reports whether what the hub has stored of a member, which may be nil, may be about its old cluster.
// A stored report must not then stand in for one that the member has yet to give.
func JustReplaced(member *corev1alpha1.FederatedCluster) bool {
	return member != nil && member.Annotations[ReplacementAnnotation] != ""
}

// StandingDelivery is Delivery for a caller that falls back on the stored entry. It is the zero value for a member that has just been replaced.
func StandingDelivery(federated corev1alpha1.GenericFederatedObject, member *corev1alpha1.FederatedCluster) corev1alpha1.PropagationStatus {
	if member == nil || JustReplaced(member) {
		return corev1alpha1.PropagationStatus{}
	}
	return Delivery(federated, member.Name)
}
