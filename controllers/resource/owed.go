package resource

import (
	"k8s.io/apimachinery/pkg/runtime/schema"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
)

// KeptRef names an object that an owed Job keeps.
func KeptRef(kept fleetv1alpha1.KeptObject) Ref {
	return Ref{schema.GroupKind{Group: kept.Group, Kind: kept.Kind}, kept.Namespace, kept.Name}
}

// OwedRefs names what an owed Job needs, and then the Job.
func OwedRefs(owed *fleetv1alpha1.OwedJob) []Ref {
	refs := make([]Ref, 0, len(owed.Spec.Needs)+1)
	for _, need := range owed.Spec.Needs {
		refs = append(refs, KeptRef(need))
	}
	return append(refs, KeptRef(owed.Spec.Job))
}

// DebtOf returns a member's entry in an owed Job, if it has one. It may have been skipped.
func DebtOf(owed *fleetv1alpha1.OwedJob, member *corev1alpha1.FederatedCluster) (fleetv1alpha1.OwingMember, bool) {
	for _, entry := range owed.Spec.Members {
		if entry.Cluster == member.Name && entry.UID == member.UID {
			return entry, true
		}
	}
	return fleetv1alpha1.OwingMember{}, false
}
