package decide

import (
	"cmp"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	networkingv1alpha1 "github.com/flotilla-sh/flotilla/api/networking/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// Withdraw records every member that next drops, so that the order to remove a
// copy is stored with the change that causes it and outlasts any outage.
func Withdraw(previous, next *corev1alpha1.GenericFederatedObjectSpec) {
	placed := resource.Placed(next)
	next.Withdrawn = slices.DeleteFunc(next.Withdrawn, func(w corev1alpha1.Withdrawal) bool { return placed.Has(w.Cluster) })
	for member := range resource.Placed(previous).Difference(resource.Involved(next)) {
		next.Withdrawn = append(next.Withdrawn, corev1alpha1.Withdrawal{Cluster: member})
	}
	slices.SortFunc(next.Withdrawn, func(a, b corev1alpha1.Withdrawal) int { return cmp.Compare(a.Cluster, b.Cluster) })
}

// withdrawals returns the unfinished ones, and one for each member that spec drops. released have their copies left running.
func (f *federation) withdrawals(spec *corev1alpha1.GenericFederatedObjectSpec, released sets.Set[string]) []corev1alpha1.Withdrawal {
	next := &corev1alpha1.GenericFederatedObjectSpec{Placements: spec.Placements, Withdrawn: f.unfinishedWithdrawals()}
	Withdraw(f.previous, next)
	for i, w := range next.Withdrawn {
		next.Withdrawn[i].Release = w.Release || released.Has(w.Cluster)
	}
	return slices.DeleteFunc(next.Withdrawn, func(w corev1alpha1.Withdrawal) bool { return f.member(w.Cluster) == nil })
}

// provisional returns the members whose withdrawal waits for the decision that their return brings.
func provisional(spec *corev1alpha1.GenericFederatedObjectSpec) sets.Set[string] {
	members := sets.New[string]()
	for _, withdrawal := range spec.Withdrawn {
		if withdrawal.Provisional {
			members.Insert(withdrawal.Cluster)
		}
	}
	return members
}

// released returns the members where a living source's copy is to be left running if the member is dropped.
func (f *federation) released(leaders leaders, service *networkingv1alpha1.MultiClusterService) sets.Set[string] {
	// Deleting a namespace would delete its contents.
	if f.ref.GroupKind == resource.NamespaceKind {
		return resource.Involved(f.previous)
	}
	members := sets.New[string]()
	// A Service outlives its MultiClusterService.
	if service == nil {
		members = resource.PlacedBy(f.previous, corev1alpha1.MultiClusterServiceController)
	}
	if leaders.orphaning {
		maps.Copy(members, resource.PlacedBy(f.previous, corev1alpha1.FollowerController))
	}
	return members
}

// unfinishedWithdrawals returns the stored withdrawals to keep. To save writes, the finished
// ones are dropped together, once every reachable member has removed its copy.
func (f *federation) unfinishedWithdrawals() []corev1alpha1.Withdrawal {
	var known, unreachable []corev1alpha1.Withdrawal
	busy := false
	for _, withdrawal := range f.previous.Withdrawn {
		if f.member(withdrawal.Cluster) == nil {
			continue
		}
		known = append(known, withdrawal)
		seen := f.world.Observe(withdrawal.Cluster, f.ref)
		if !seen.Reachable {
			unreachable = append(unreachable, withdrawal)
		}
		busy = busy || (seen.Reachable && !seen.Gone)
	}
	if busy {
		return known
	}
	return unreachable
}

// Orphans reports whether a copy is to be left running, no longer managed, instead of deleted.
func Orphans(federated corev1alpha1.GenericFederatedObject, member string, live metav1.Object) bool {
	if resource.WithdrawalFrom(federated.GetSpec(), member).Release {
		return true
	}
	orphan := effectiveAnnotation(federated, corev1alpha1.InternalOrphanAnnotation, corev1alpha1.OrphanAnnotation)
	return orphansAll(federated) || (orphan == corev1alpha1.OrphanAdopted && live.GetAnnotations()[corev1alpha1.AdoptedAnnotation] == "true")
}

// SparesData reports whether a copy is a claim or a volume that is left in its member, since only deleting its source deletes data.
func SparesData(federated corev1alpha1.GenericFederatedObject, member string) bool {
	return resource.IsStorage(resource.SourceRef(federated).GroupKind) && !resource.WithdrawalFrom(federated.GetSpec(), member).SourceDeleted
}

// orphansAll takes an orphan policy that cannot be read for "all", and so any such value on a hand-written federated object.
func orphansAll(federated metav1.Object) bool {
	orphan := effectiveAnnotation(federated, corev1alpha1.InternalOrphanAnnotation, corev1alpha1.OrphanAnnotation)
	return (orphan != "" && orphan != corev1alpha1.OrphanAdopted) || len(handWrittenProblems(federated)) > 0
}

// effectiveAnnotation returns the internal annotation that the hub sets, or else the user's.
func effectiveAnnotation(federated metav1.Object, internal, public string) string {
	return cmp.Or(federated.GetAnnotations()[internal], federated.GetAnnotations()[public])
}
