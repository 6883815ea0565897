package decide

import (
	"cmp"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/annotation"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// followerWait ends a deleted object's wait for its followers, one of which may never be decided again.
const followerWait = 30 * time.Second

// Deleted reports whether the user has deleted an object. The absence of its source is not enough,
// and deleting only the federated object of a living source is no order to remove anything.
func Deleted(world World, ref resource.Ref) bool {
	return (&federation{world: world, ref: ref, source: world.Source(ref), stored: world.Federated(ref)}).deleted()
}

func (f *federation) deleted() bool {
	switch {
	case f.stored == nil:
		return f.source != nil && f.source.GetDeletionTimestamp() != nil
	case !resource.Generated(f.stored) || f.source == nil:
		return f.stored.GetDeletionTimestamp() != nil
	case f.source.GetDeletionTimestamp() != nil || Replaces(f.source, f.stored):
		return true
	case f.stored.GetDeletionTimestamp() == nil || f.ref.Namespace == "":
		return false
	}
	namespace := f.world.Namespace(f.ref.Namespace)
	return namespace != nil && namespace.DeletionTimestamp != nil
}

// Replaces reports whether a federated object was made for an earlier source of the same name.
func Replaces(source, federated metav1.Object) bool {
	return resource.Generated(federated) && source.GetUID() != "" && source.GetUID() != resource.SourceUID(federated)
}

// withdrawAll returns a deleted object's federated object with every copy withdrawn. It is nil if there is neither a copy nor a follower to wait for.
func (f *federation) withdrawAll() (object corev1alpha1.GenericFederatedObject, awaitsFollowers bool) {
	if f.stored == nil {
		return nil, false
	}
	object = clone(f.stored)
	spec := object.GetSpec()
	*spec = corev1alpha1.GenericFederatedObjectSpec{Template: spec.Template}
	spec.Withdrawn = f.withdrawals(spec, nil)
	for i := range spec.Withdrawn {
		spec.Withdrawn[i].SourceDeleted, spec.Withdrawn[i].Provisional = true, false
	}
	if resource.Generated(object) {
		annotations, policy := object.GetAnnotations(), f.lastOrphanPolicy()
		if policy == corev1alpha1.OrphanAdopted {
			annotations[corev1alpha1.OrphanAnnotation] = corev1alpha1.OrphanAdopted
		}
		if policy == corev1alpha1.OrphanAll || f.orphanedDependents() {
			f.result.OrphansOnlyPods = orphansByDefault(f.ref.GroupKind) && policy != corev1alpha1.OrphanAll && !orphansAll(object)
			annotations[corev1alpha1.InternalOrphanAnnotation] = corev1alpha1.OrphanAll
		}
	}
	// Followers learn from this object that they are to be left running too, so it waits for them.
	if deadline := f.deletedAt().Add(followerWait); orphansAll(object) && f.settings.Now.Before(deadline) && f.hasFollowers() {
		spec.Binding, spec.Needs, spec.Rollout = f.previous.Binding, f.previous.Needs, f.previous.Rollout
		f.recheckAt(deadline)
		return object, true
	}
	if len(spec.Withdrawn) == 0 {
		return nil, false
	}
	return object, false
}

// deletedSource returns the source of the stored federated object, or nil if that has gone.
func (f *federation) deletedSource() metav1.Object {
	if f.source == nil || Replaces(f.source, f.stored) {
		return nil
	}
	return f.source
}

// deletedAt is when the hub could first have known of the deletion.
func (f *federation) deletedAt() time.Time {
	deleted := f.stored.GetDeletionTimestamp()
	if source := f.deletedSource(); source != nil {
		deleted = cmp.Or(source.GetDeletionTimestamp(), deleted)
	}
	if deleted != nil && deleted.After(f.settings.HubStarted) {
		return deleted.Time
	}
	return f.settings.HubStarted
}

// lastOrphanPolicy is the orphan policy with which a source was deleted. One that is still terminating may know better than its federated object.
func (f *federation) lastOrphanPolicy() string {
	if source := f.deletedSource(); source != nil {
		return OrphanPolicy(f.ref.GroupKind, source, f.stored)
	}
	return RecordedOrphanPolicy(f.stored)
}

// orphanedDependents reports whether a source was deleted as "kubectl delete --cascade=orphan" does it.
// That has the garbage collector take the owner off the federated object, and then the finalizer off the source.
func (f *federation) orphanedDependents() bool {
	source := f.deletedSource()
	return metav1.GetControllerOfNoCopy(f.stored) == nil || (source != nil && slices.Contains(source.GetFinalizers(), metav1.FinalizerOrphanDependents))
}

// orphansByDefault reports whether Kubernetes orphans a kind's dependents when a deletion names no propagation policy.
// That is no wish to keep the copies, which would hold the name against the next object.
func orphansByDefault(kind schema.GroupKind) bool {
	return kind == resource.JobKind || kind == schema.GroupKind{Kind: "ReplicationController"}
}

// OrphanPolicy says which copies stay if a source is deleted: all, the adopted ones, or with "" none. An instruction
// that cannot be followed keeps them all, since it may have been meant to. The federated object may be nil.
func OrphanPolicy(kind schema.GroupKind, source metav1.Object, stored corev1alpha1.GenericFederatedObject) string {
	if len(mistakesIn(kind, annotation.Of(source), stored)) > 0 {
		return corev1alpha1.OrphanAll
	}
	return source.GetAnnotations()[corev1alpha1.OrphanAnnotation]
}

// RecordedOrphanPolicy is the OrphanPolicy as of a source's last decision, which is all that the hub knows once the source has gone.
func RecordedOrphanPolicy(stored corev1alpha1.GenericFederatedObject) string {
	if slices.ContainsFunc(stored.GetSpec().Problems, isMistake) {
		return corev1alpha1.OrphanAll
	}
	return stored.GetAnnotations()[corev1alpha1.OrphanAnnotation]
}

func isMistake(problem corev1alpha1.Problem) bool { return problem.Reason == ReasonInvalidAnnotation }

// recordOrphanPolicy keeps the RecordedOrphanPolicy current in a federated object that otherwise repeats the last decision.
func (f *federation) recordOrphanPolicy(object corev1alpha1.GenericFederatedObject) {
	mistakes, spec := f.mistakes(), object.GetSpec()
	spec.Problems = slices.Concat(mistakes, slices.DeleteFunc(slices.Clone(spec.Problems), isMistake))
	if len(mistakes) == 0 {
		object.SetAnnotations(withMoved(object.GetAnnotations(), f.source.GetAnnotations(), []string{corev1alpha1.OrphanAnnotation}))
	}
}

// RemovalFor turns the withdrawals in the Object of a Result that is Deleted into an order that outlives it. It is nil if they name no member.
func RemovalFor(result Result, config *corev1alpha1.FederatedTypeConfig, members []*corev1alpha1.FederatedCluster) *fleetv1alpha1.Removal {
	deleted := result.Object
	if result.OrphansOnlyPods {
		deleted = clone(deleted)
		delete(deleted.GetAnnotations(), corev1alpha1.InternalOrphanAnnotation)
	}
	ref, uid := resource.SourceRef(deleted), resource.SourceUID(deleted)
	removal := &fleetv1alpha1.Removal{
		ObjectMeta: metav1.ObjectMeta{Name: resource.ObjectName(ref.Name, config.GVR().Resource+"-"+resource.Digest(uid)[:removalDigits])},
		Spec: fleetv1alpha1.RemovalSpec{
			Object: fleetv1alpha1.DeletedObject{
				Group: ref.Group, Version: config.GVR().Version, Kind: ref.Kind, Resource: config.GVR().Resource, Namespace: ref.Namespace, Name: ref.Name, UID: uid,
			},
			OrphanPods:     result.OrphansOnlyPods,
			ReleaseAdopted: effectiveAnnotation(deleted, corev1alpha1.InternalOrphanAnnotation, corev1alpha1.OrphanAnnotation) == corev1alpha1.OrphanAdopted,
		},
	}
	for _, member := range members {
		if resource.IsInvolved(deleted.GetSpec(), member.Name) {
			removal.Spec.Members = append(removal.Spec.Members, fleetv1alpha1.RemovalMember{
				Cluster: member.Name, UID: member.UID, Release: Orphans(deleted, member.Name, &metav1.ObjectMeta{}), Behind: health.IsBehind(member),
			})
		}
	}
	if len(removal.Spec.Members) == 0 {
		return nil
	}
	return removal
}

// removalDigits is how much of the UID's digest is in a Removal's name, which has to tell apart the objects of one name in all namespaces.
const removalDigits = 16
