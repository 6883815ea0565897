package resource

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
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

// UnitOfOwed returns the unit whose stages an owed Job goes through. It reports false if there is none.
func UnitOfOwed(owed *fleetv1alpha1.OwedJob) (Ref, bool) {
	if owed.Spec.Rollout == nil || owed.Spec.Rollout.Exempt {
		return Ref{}, false
	}
	return UnitRef(owed.Namespace, owed.Spec.Rollout.Policy), true
}

// Owes reports whether a member has an entry in an owed Job that has been neither skipped nor cancelled.
func Owes(owed *fleetv1alpha1.OwedJob, member *corev1alpha1.FederatedCluster) bool {
	debt, found := DebtOf(owed, member)
	return found && !debt.Skipped && (owed.Spec.Rollout == nil || !owed.Spec.Rollout.Cancelled)
}

// SharedWithUnit reports whether a Job's need is staged for the sake of other objects too, so that the member's revision has a say in it.
func SharedWithUnit(need fleetv1alpha1.KeptObject) bool {
	return need.Spec != nil && need.Spec.Rollout != nil && !need.Spec.Rollout.Hook
}

// CanBeOwed is false for a Job under Divide, which waits for every member, and for a CronJob's run.
func CanBeOwed(job metav1.Object, federated corev1alpha1.GenericFederatedObject) bool {
	decision, owner := federated.GetSpec().Decision, metav1.GetControllerOfNoCopy(job)
	divided := decision != nil && decision.Mode == corev1alpha1.SchedulingModeDivide
	scheduled := owner != nil && owner.Kind == CronJobKind.Kind
	return !divided && !scheduled && !DryRun(federated)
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
