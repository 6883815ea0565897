package decide

import (
	"cmp"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
)

// A Secret that a thousand workloads share need not list them all.
const mostLeadersListed = 64

// leaders maps each object that this one follows to the members that it brings it to.
type leaders map[Ref][]string

func (f *federation) findLeaders() leaders {
	found := leaders{}
	if !MayFollow(f.source) {
		return found
	}
	for _, leader := range f.world.Needing(f.ref) {
		if !Follows(f.source, leader) {
			continue
		}
		members := Placed(leader.GetSpec())
		for _, need := range leader.GetSpec().Needs {
			if NeedRef(need) == f.ref && len(need.Clusters) > 0 {
				members = members.Intersection(sets.New(need.Clusters...))
			}
		}
		found[SourceRef(leader)] = members.UnsortedList()
	}
	for _, anchor := range Anchors(f.source, f.config) {
		leader := f.world.Federated(anchor)
		if leader == nil || leader.GetAnnotations()[corev1alpha1.EnableFollowerSchedulingAnnotation] != "true" {
			continue
		}
		if Groundwork(anchor) {
			if !governed(f.world.Namespace(anchor.Namespace)) {
				continue
			}
			f.travels = true
		}
		found[anchor] = Placed(leader.GetSpec()).UnsortedList()
	}
	return found
}

// MayFollow reports whether a source is free to go along with another.
func MayFollow(source *unstructured.Unstructured) bool {
	return source.GetAnnotations()[corev1alpha1.DisableFollowingAnnotation] != "true" && !KeptOnHub(source) &&
		!Builtin(RefOf(source), source) && source.GetDeletionTimestamp() == nil
}

// Follows reports whether a source goes along with a leader that needs it.
func Follows(source *unstructured.Unstructured, leader corev1alpha1.GenericFederatedObject) bool {
	if !MayFollow(source) || !Generated(leader) {
		return false
	}
	// Credentials for the hub or for members leave only with a workload that was labelled on purpose.
	return !hubSecret(source) || orZero(leader.GetSpec().Binding).Via == corev1alpha1.BoundByLabel
}

// follow adds the leaders' members to the object's own.
func (f *federation) follow(found leaders) {
	members := sets.New[string]()
	for _, brought := range found {
		members.Insert(brought...)
	}
	f.place(corev1alpha1.FollowerController, members)

	// A new leader that brings no new member is not worth a write.
	stillLead := !slices.ContainsFunc(f.previous.Follows, func(leader corev1alpha1.LeaderReference) bool {
		_, leads := found[NeedRef(corev1alpha1.Need{Group: leader.Group, Kind: leader.Kind, Namespace: leader.Namespace, Name: leader.Name})]
		return !leads
	})
	if stillLead && len(f.previous.Follows) > 0 && members.Equal(PlacedBy(f.previous, corev1alpha1.FollowerController)) {
		f.spec.Follows = f.previous.Follows
		return
	}
	sorted := slices.SortedFunc(maps.Keys(found), func(a, b Ref) int { return cmp.Compare(a.String(), b.String()) })
	for _, ref := range sorted[:min(len(sorted), mostLeadersListed)] {
		f.spec.Follows = append(f.spec.Follows, corev1alpha1.LeaderReference{Group: ref.Group, Kind: ref.Kind, Namespace: ref.Namespace, Name: ref.Name})
	}
}
