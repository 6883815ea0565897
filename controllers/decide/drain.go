package decide

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide/schedule"
	"github.com/flotilla-sh/flotilla/controllers/message"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// pinToData keeps a workload in the drained members that hold its data. In the input that it returns,
// those members only take no more replicas. Whatever else would move the workload still does.
func (f *federation) pinToData(in schedule.Input) (schedule.Input, []corev1alpha1.Pin) {
	if len(f.claims.recorded) == 0 && len(f.claims.unseen) == 0 {
		return in, nil
	}
	var pins []corev1alpha1.Pin
	before, members := chosen(f.previous.Decision), slices.Clone(in.Members)
	for i, member := range members {
		share, runs := before[member.Name]
		if !runs || !protectsData(member) || f.dryRun() {
			continue
		}
		why := f.whyDataKeeps(f.versionsIn(member.Name), f.claims.in(member.Name), !f.claims.unseen.Has(member.Name))
		// A Job that has started stays for that reason, which no flag or annotation lifts.
		if why == "" || (f.ref.GroupKind == resource.JobKind && f.mayHaveStarted(sets.New(member.Name))) {
			continue
		}
		members[i] = cordoned(member, ptr.Deref(share, 1) > 0)
		pins = append(pins, corev1alpha1.Pin{Cluster: member.Name, Reason: corev1alpha1.PinnedByClaim, Message: why + " " + WayToLeaveData("it", member.Name)})
	}
	if len(pins) == 0 || schedule.IgnoresDrain(in) {
		return in, nil
	}
	in.Members, in.AvoidDisruption = members, true
	return in, pins
}

// WayToLeaveData tells the user how to move what stays in a member for its data. annotate names what could be annotated.
func WayToLeaveData(annotate, member string) string {
	return fmt.Sprintf(`To move it without its data, annotate %s %s=true, or run "flotilla drain %s --leave-data".`, annotate, corev1alpha1.MovableAnnotation, member)
}

// protectsData reports whether a member is drained, and workloads may not leave their claims there.
func protectsData(member *corev1alpha1.FederatedCluster) bool {
	return resource.Drained(member) && !resource.LeavesData(member)
}

// cordoned returns a member with its drain taint weakened to NoSchedule. A workload that is
// scaled to zero sees no taint at all, or its first replica could not start where its data is.
func cordoned(member *corev1alpha1.FederatedCluster, hasReplicas bool) *corev1alpha1.FederatedCluster {
	weakened := new(*member)
	weakened.Spec.Taints = slices.DeleteFunc(slices.Clone(member.Spec.Taints), resource.IsDrainTaint)
	if hasReplicas {
		weakened.Spec.Taints = append(weakened.Spec.Taints, corev1.Taint{Key: corev1alpha1.DrainTaint, Effect: corev1.TaintEffectNoSchedule})
	}
	return weakened
}

// whyDataKeeps says why a workload's claims in a member keep it there, or returns "". versions begin with its source.
func (f *federation) whyDataKeeps(versions []*unstructured.Unstructured, recorded corev1alpha1.MemberClaims, seen bool) string {
	if namespace := f.world.Namespace(f.ref.Namespace); namespace != nil && resource.Movable(namespace) {
		return ""
	}
	user := ClaimUser{Versions: versions, Recorded: recorded, MovableOnHub: f.movableOnHub}
	switch kept := user.KeptBy(); {
	case len(kept) == 1:
		return fmt.Sprintf("Its %s is bound there.", ClaimNames(kept))
	case len(kept) > 1:
		return fmt.Sprintf("Its %s are bound there.", ClaimNames(kept))
	case !user.MayHaveUnseenData(seen):
		return ""
	case recorded.Unreadable:
		return "It may have a bound volume claim there, and the member does not let the hub list claims."
	}
	return "It may have a bound volume claim there, and the hub cannot see the member's claims now."
}

// movableOnHub reads the hub's claim of that name. A command that may not read it has its federated object.
func (f *federation) movableOnHub(name string) bool {
	ref := resource.Ref{GroupKind: resource.PVCKind, Namespace: f.ref.Namespace, Name: name}
	if claim := f.world.Source(ref); claim != nil {
		return resource.Movable(claim)
	}
	federated := f.world.Federated(ref)
	return federated != nil && resource.Movable(federated)
}

// staysWithData reports whether an object without replicas stays in a member for a workload that its data keeps there.
// It does not wait for the workload's pin, since one drain decides both, in any order.
func (f *federation) staysWithData(workload corev1alpha1.GenericFederatedObject, name string) bool {
	spec, member := workload.GetSpec(), f.member(name)
	recorded := resource.ClaimsIn(spec, name)
	switch {
	case !resource.PlacedBy(spec, corev1alpha1.SchedulerController).Has(name):
		return false
	case !resource.Drained(member):
		// The drain has ended. The workload never left, but maxClusters may keep this object from going back.
		return len(recorded.Claims) > 0 && isHeld(f.previous, name) && f.wasPassedOver(name)
	case resource.IsPinnedByClaim(spec, name):
		return true
	case !protectsData(member) || (recorded.Cluster == "" && member.IsReady()):
		return false
	}
	source := f.world.Source(resource.SourceRef(workload))
	return source != nil && !resource.Finished(source) && f.whyDataKeeps([]*unstructured.Unstructured{source}, recorded, member.IsReady()) != ""
}

// wasPassedOver reports whether the stored decision left out a member that the policy allows.
func (f *federation) wasPassedOver(member string) bool {
	return slices.ContainsFunc(orZero(f.previous.Decision).Members, func(entry corev1alpha1.MemberDecision) bool {
		return entry.Cluster == member && (entry.Reason == schedule.ReasonTainted || entry.Reason == schedule.ReasonMaxClusters)
	})
}

// ClaimNames names some claims of one member in a message.
func ClaimNames(names []string) string {
	const mostShown = 3
	switch {
	case len(names) == 1:
		return "volume claim " + names[0]
	case len(names) > mostShown:
		// The record is bounded, so a count could be too low.
		return "volume claims " + message.List(names[:mostShown], ", ", mostShown) + " and more"
	}
	return "volume claims " + message.List(names, ", ", mostShown)
}
