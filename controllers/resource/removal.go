package resource

import (
	"k8s.io/apimachinery/pkg/runtime/schema"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
)

// RemovedRef names the object whose copies a removal is for.
func RemovedRef(removal *fleetv1alpha1.Removal) Ref {
	object := removal.Spec.Object
	return Ref{schema.GroupKind{Group: object.Group, Kind: object.Kind}, object.Namespace, object.Name}
}

// OrderFor returns a member's entry in a removal, if it has one.
func OrderFor(removal *fleetv1alpha1.Removal, member *corev1alpha1.FederatedCluster) (fleetv1alpha1.RemovalMember, bool) {
	for _, entry := range removal.Spec.Members {
		if entry.Cluster == member.Name && entry.UID == member.UID {
			return entry, true
		}
	}
	return fleetv1alpha1.RemovalMember{}, false
}

// StatusOf returns a member's entry in the status of a removal or an owed Job, if it has one.
func StatusOf(stored []fleetv1alpha1.MemberStatus, member string) (fleetv1alpha1.MemberStatus, bool) {
	for _, entry := range stored {
		if entry.Cluster == member {
			return entry, true
		}
	}
	return fleetv1alpha1.MemberStatus{}, false
}
