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

// mostLeadersListed bounds spec.follows, since a thousand workloads may share one Secret.
const mostLeadersListed = 64

// leaders are the objects that a source follows.
type leaders struct {
	// members has the members that each leader brings the source to.
	members map[resource.Ref]sets.Set[string]
	// boundByNamespace says that the source is a prerequisite of a namespace that is placed as a whole.
	boundByNamespace bool
	// orphaning says that some leader leaves its copies running, so they still need the source's.
	orphaning bool
}

// admit reports whether a leader counts: one that has orphaned all its copies does not. It also sets orphaning.
func (l *leaders) admit(leader corev1alpha1.GenericFederatedObject) bool {
	l.orphaning = l.orphaning || orphansAll(leader)
	return !orphansAll(leader) || len(leader.GetSpec().Placements) > 0
}

func (l *leaders) allMembers() sets.Set[string] {
	all := sets.New[string]()
	for _, members := range l.members {
		maps.Copy(all, members)
	}
	return all
}

func (f *federation) findLeaders() leaders {
	found := leaders{members: map[resource.Ref]sets.Set[string]{}}
	if !MayFollow(f.source) {
		return found
	}
	// First the objects that refer to the source, then those that the source refers to.
	for _, leader := range f.world.Needing(f.ref) {
		if !Follows(f.source, leader) || !found.admit(leader) {
			continue
		}
		members := resource.Placed(leader.GetSpec())
		for _, need := range leader.GetSpec().Needs {
			if resource.NeedRef(need) == f.ref && len(need.Clusters) > 0 {
				members = members.Intersection(sets.New(need.Clusters...))
			}
		}
		found.members[resource.SourceRef(leader)] = members
	}
	for _, named := range resource.ReferencedLeaders(f.source, f.config) {
		leader := f.world.Federated(named)
		if leader == nil || leader.GetAnnotations()[corev1alpha1.EnableFollowerSchedulingAnnotation] != "true" || !found.admit(leader) {
			continue
		}
		if resource.IsPrerequisite(named) {
			if !placedAsWhole(f.world.Namespace(named.Namespace)) {
				continue
			}
			found.boundByNamespace = true
		}
		found.members[named] = resource.Placed(leader.GetSpec())
	}
	for _, former := range f.previous.Follows {
		if found.members[leaderRef(former)] == nil && f.runsUnrecorded(leaderRef(former)) {
			found.members[leaderRef(former)] = resource.PlacedBy(f.previous, corev1alpha1.FollowerController)
		}
	}
	return found
}

// runsUnrecorded reports whether a leader has no federated object although its copies still run:
// its kind was disabled, or its federated object was deleted and is about to be made again.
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

// hasFollowers reports whether any federated object still lists this one as its leader.
func (f *federation) hasFollowers() bool {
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

// MayFollow reports whether a source can follow a leader to its members at all.
func MayFollow(source *unstructured.Unstructured) bool {
	return source.GetAnnotations()[corev1alpha1.DisableFollowingAnnotation] != "true" && !resource.KeptOnHub(source) &&
		!resource.Builtin(resource.RefOf(source), source) && source.GetDeletionTimestamp() == nil
}

// Follows reports whether a source follows a leader that needs it.
func Follows(source *unstructured.Unstructured, leader corev1alpha1.GenericFederatedObject) bool {
	if !MayFollow(source) || !resource.Generated(leader) {
		return false
	}
	// Credentials for the hub or for members follow only a workload that has a policy label of its own.
	return !hubSecret(source) || orZero(leader.GetSpec().Binding).Via == corev1alpha1.BoundByLabel
}

// follows lists the leaders for the spec.
func (f *federation) follows(found leaders) []corev1alpha1.LeaderReference {
	lostLeader := slices.ContainsFunc(f.previous.Follows, func(leader corev1alpha1.LeaderReference) bool { return found.members[leaderRef(leader)] == nil })
	// A new leader that brings no new member is not worth a write.
	if !lostLeader && len(f.previous.Follows) > 0 && found.allMembers().Equal(resource.PlacedBy(f.previous, corev1alpha1.FollowerController)) {
		return f.previous.Follows
	}
	var listed []corev1alpha1.LeaderReference
	sorted := slices.SortedFunc(maps.Keys(found.members), compareRefs)
	for _, ref := range sorted[:min(len(sorted), mostLeadersListed)] {
		listed = append(listed, corev1alpha1.LeaderReference{Group: ref.Group, Kind: ref.Kind, Namespace: ref.Namespace, Name: ref.Name})
	}
	return listed
}

func compareRefs(a, b resource.Ref) int { return cmp.Compare(a.String(), b.String()) }
