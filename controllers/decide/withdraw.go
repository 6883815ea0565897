package decide

import (
	"cmp"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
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

func (f *federation) withdraw() {
	f.spec.Withdrawn = f.unfinishedWithdrawals()
	Withdraw(f.previous, f.spec)
	f.spec.Withdrawn = slices.DeleteFunc(f.spec.Withdrawn, func(w corev1alpha1.Withdrawal) bool { return f.member(w.Cluster) == nil })
	if f.ending() {
		return
	}

	// A namespace that opts out keeps its contents, and a Service outlives its MultiClusterService.
	claimed, brought := resource.PlacedBy(f.previous, corev1alpha1.MultiClusterServiceController), resource.PlacedBy(f.previous, corev1alpha1.FollowerController)
	for i, w := range f.spec.Withdrawn {
		if f.ref.GroupKind == resource.NamespaceKind || claimed.Has(w.Cluster) && f.claim() == nil || f.orphaned && brought.Has(w.Cluster) {
			f.spec.Withdrawn[i].Release = true
		}
	}
}

// unfinishedWithdrawals drops the finished ones together, in one write, once no reachable member is still at work.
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
		busy = busy || seen.Reachable && !seen.Gone
	}
	if busy {
		return known
	}
	return unreachable
}

// retire withdraws every copy of a deleted object.
func (f *federation) retire() {
	f.result.Leaving = true
	if f.stored == nil {
		return
	}
	object := clone(f.stored)
	f.spec = object.GetSpec()
	*f.spec = corev1alpha1.GenericFederatedObjectSpec{Template: f.spec.Template}
	f.withdraw()
	if f.source != nil && resource.Generated(object) {
		f.noteLastWish(object)
	}
	// Followers learn from this object that they are to be left running too.
	if deadline := f.lastCall(); orphansAll(object) && f.settings.Now.Before(deadline) && f.followed() {
		f.spec.Binding, f.spec.Needs, f.result.Object = f.previous.Binding, f.previous.Needs, object
		f.recheckAt(deadline)
	}
	if len(f.spec.Withdrawn) > 0 {
		f.result.Object = object
	}
}

// lastCall bounds the wait for a follower that is no longer updated.
func (f *federation) lastCall() time.Time {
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

// noteLastWish is for those who annotate an object to be orphaned and delete it in the same breath.
func (f *federation) noteLastWish(object corev1alpha1.GenericFederatedObject) {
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
func Orphans(federated corev1alpha1.GenericFederatedObject, member string, live *unstructured.Unstructured) bool {
	for _, withdrawal := range federated.GetSpec().Withdrawn {
		if withdrawal.Cluster == member && withdrawal.Release {
			return true
		}
	}
	orphan := setting(federated, corev1alpha1.InternalOrphanAnnotation, corev1alpha1.OrphanAnnotation)
	return orphan == corev1alpha1.OrphanAll || orphan == corev1alpha1.OrphanAdopted && live.GetAnnotations()[corev1alpha1.AdoptedAnnotation] == "true"
}

func orphansAll(federated metav1.Object) bool {
	return setting(federated, corev1alpha1.InternalOrphanAnnotation, corev1alpha1.OrphanAnnotation) == corev1alpha1.OrphanAll
}

// checkOrphan tells of a value that would get copies deleted against the user's wish.
func (f *federation) checkOrphan() {
	if value := f.source.GetAnnotations()[corev1alpha1.OrphanAnnotation]; value != "" && value != corev1alpha1.OrphanAll && value != corev1alpha1.OrphanAdopted {
		f.problem(ReasonInvalidAnnotation, "Annotation %s is %.40q, so copies would be deleted with this object. Make it %q or %q, or remove it.",
			corev1alpha1.OrphanAnnotation, value, corev1alpha1.OrphanAll, corev1alpha1.OrphanAdopted)
	}
}

// setting reads an annotation that the hub's own variant overrules.
func setting(federated metav1.Object, internal, public string) string {
	return cmp.Or(federated.GetAnnotations()[internal], federated.GetAnnotations()[public])
}
