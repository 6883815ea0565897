package decide

import (
	"cmp"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// A Secret that a thousand workloads share need not list them all.
const mostLeadersListed = 64

// leaders maps each object that this one follows to the members that it brings it to.
type leaders map[resource.Ref][]string

func (f *federation) findLeaders() leaders {
	found := leaders{}
	if !MayFollow(f.source) {
		return found
	}
	for _, leader := range f.world.Needing(f.ref) {
		if !Follows(f.source, leader) || f.noteOrphaning(leader) {
			continue
		}
		members := resource.Placed(leader.GetSpec())
		for _, need := range leader.GetSpec().Needs {
			if resource.NeedRef(need) == f.ref && len(need.Clusters) > 0 {
				members = members.Intersection(sets.New(need.Clusters...))
			}
		}
		found[resource.SourceRef(leader)] = members.UnsortedList()
	}
	for _, anchor := range resource.ReferencedLeaders(f.source, f.config) {
		leader := f.world.Federated(anchor)
		if leader == nil || leader.GetAnnotations()[corev1alpha1.EnableFollowerSchedulingAnnotation] != "true" || f.noteOrphaning(leader) {
			continue
		}
		if resource.IsPrerequisite(anchor) {
			if !governed(f.world.Namespace(anchor.Namespace)) {
				continue
			}
			f.travels = true
		}
		found[anchor] = resource.Placed(leader.GetSpec()).UnsortedList()
	}
	for _, former := range f.previous.Follows {
		if _, leads := found[leaderRef(former)]; !leads && f.runsUnrecorded(leaderRef(former)) {
			found[leaderRef(former)] = resource.PlacedBy(f.previous, corev1alpha1.FollowerController).UnsortedList()
		}
	}
	return found
}

// noteOrphaning has the follower left running wherever its leader is, and reports whether that is everywhere.
func (f *federation) noteOrphaning(leader corev1alpha1.GenericFederatedObject) (gone bool) {
	if !orphansAll(leader) {
		return false
	}
	f.orphaned = true
	return len(leader.GetSpec().Placements) == 0
}

// runsUnrecorded reports whether a leader has lost its federated object, but not its copies.
func (f *federation) runsUnrecorded(leader resource.Ref) bool {
	if f.world.Federated(leader) != nil {
		return false
	}
	if config := f.world.Type(leader.GroupKind); config == nil || config.DeletionTimestamp != nil {
		return true
	}
	source := f.world.Source(leader)
	return source != nil && source.GetDeletionTimestamp() == nil && Bind(f.world, source).Via != ""
}

// followed reports whether some follower has yet to notice that this object is going.
func (f *federation) followed() bool {
	refs := slices.Clone(f.world.Attached(f.ref))
	for _, need := range f.previous.Needs {
		refs = append(refs, resource.NeedRef(need))
	}
	return slices.ContainsFunc(refs, func(ref resource.Ref) bool {
		follower := f.world.Federated(ref)
		return follower != nil && slices.ContainsFunc(follower.GetSpec().Follows, func(l corev1alpha1.LeaderReference) bool { return leaderRef(l) == f.ref })
	})
}

func leaderRef(leader corev1alpha1.LeaderReference) resource.Ref {
	return resource.Ref{GroupKind: schema.GroupKind{Group: leader.Group, Kind: leader.Kind}, Namespace: leader.Namespace, Name: leader.Name}
}

// MayFollow reports whether a source is free to go along with another.
func MayFollow(source *unstructured.Unstructured) bool {
	return source.GetAnnotations()[corev1alpha1.DisableFollowingAnnotation] != "true" && !resource.KeptOnHub(source) &&
		!resource.Builtin(resource.RefOf(source), source) && source.GetDeletionTimestamp() == nil
}

// Follows reports whether a source goes along with a leader that needs it.
func Follows(source *unstructured.Unstructured, leader corev1alpha1.GenericFederatedObject) bool {
	if !MayFollow(source) || !resource.Generated(leader) {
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
		_, leads := found[leaderRef(leader)]
		return !leads
	})
	if stillLead && len(f.previous.Follows) > 0 && members.Equal(resource.PlacedBy(f.previous, corev1alpha1.FollowerController)) {
		f.spec.Follows = f.previous.Follows
		return
	}
	sorted := slices.SortedFunc(maps.Keys(found), func(a, b resource.Ref) int { return cmp.Compare(a.String(), b.String()) })
	for _, ref := range sorted[:min(len(sorted), mostLeadersListed)] {
		f.spec.Follows = append(f.spec.Follows, corev1alpha1.LeaderReference{Group: ref.Group, Kind: ref.Kind, Namespace: ref.Namespace, Name: ref.Name})
	}
}
