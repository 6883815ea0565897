package decide

import (
	"cmp"
	"maps"
	"slices"
	"time"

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

// withdrawAll returns the federated object of a deleted source, which withdraws every copy. It is nil once they have all gone.
func (f *federation) withdrawAll() corev1alpha1.GenericFederatedObject {
	if f.stored == nil {
		return nil
	}
	object := clone(f.stored)
	spec := object.GetSpec()
	*spec = corev1alpha1.GenericFederatedObjectSpec{Template: spec.Template}
	spec.Withdrawn = f.withdrawals(spec, nil)
	for i := range spec.Withdrawn {
		spec.Withdrawn[i].SourceDeleted, spec.Withdrawn[i].Provisional = true, false
	}
	if f.source != nil && resource.Generated(object) {
		f.copyOrphanPolicy(object)
	}
	if f.deletedWithMistake() {
		object.GetAnnotations()[corev1alpha1.InternalOrphanAnnotation] = corev1alpha1.OrphanAll
	}
	// Followers learn from this object that they are to be left running too, so it waits for them.
	if deadline := f.followerDeadline(); orphansAll(object) && f.settings.Now.Before(deadline) && f.hasFollowers() {
		spec.Binding, spec.Needs = f.previous.Binding, f.previous.Needs
		f.recheckAt(deadline)
	} else if len(spec.Withdrawn) == 0 {
		return nil
	}
	return object
}

// followerDeadline ends a deleted object's wait for its followers, one of which may never be decided again.
func (f *federation) followerDeadline() time.Time {
	began := f.settings.HubStarted
	deleted := f.stored.GetDeletionTimestamp()
	if f.source != nil {
		deleted = cmp.Or(f.source.GetDeletionTimestamp(), deleted)
	}
	if deleted != nil && deleted.After(began) {
		began = deleted.Time
	}
	return began.Add(30 * time.Second)
}

// copyOrphanPolicy takes the orphan policy from a deleted source, which may have been annotated too recently for any decision to see it.
func (f *federation) copyOrphanPolicy(object corev1alpha1.GenericFederatedObject) {
	annotations := object.GetAnnotations()
	if orphan := f.source.GetAnnotations()[corev1alpha1.OrphanAnnotation]; orphan != "" {
		annotations[corev1alpha1.OrphanAnnotation] = orphan
	}
	// "kubectl delete --cascade=orphan" asks for the same. Garbage collection may have acted on it already.
	cascadeOrphan := slices.Contains(f.source.GetFinalizers(), metav1.FinalizerOrphanDependents) || metav1.GetControllerOfNoCopy(object) == nil
	if cascadeOrphan || annotations[corev1alpha1.OrphanAnnotation] == corev1alpha1.OrphanAll {
		annotations[corev1alpha1.InternalOrphanAnnotation] = corev1alpha1.OrphanAll
	}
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
	kind := resource.SourceRef(federated).GroupKind
	return (kind == resource.PVCKind || kind == resource.PVKind) && !resource.WithdrawalFrom(federated.GetSpec(), member).SourceDeleted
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
