package decide

import (
	"cmp"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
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
	// edited are those of the members where some leader gets edits, and frozen those where some leader gets none.
	edited, frozen sets.Set[string]
	// mayReturn are the members that some leader may go back to when they recover.
	mayReturn sets.Set[string]
	// lostBinding is set if the source only stays with a leader that it may no longer follow.
	lostBinding *corev1alpha1.Binding
	// unresolved is set if that is because the source now refers to this object, which is not on the hub.
	unresolved resource.Ref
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

// add records a leader. Where the leader is frozen it keeps the source's copy, if there is one, and brings none.
func (l *leaders) add(leader resource.Ref, members, frozen, placed sets.Set[string]) {
	for member := range members {
		switch {
		case !frozen.Has(member):
			l.edited.Insert(member)
		case placed.Has(member):
			l.frozen.Insert(member)
		default:
			members.Delete(member)
		}
	}
	l.members[leader] = members
}

func (f *federation) findLeaders(binding corev1alpha1.Binding) leaders {
	found := leaders{members: map[resource.Ref]sets.Set[string]{}, edited: sets.New[string](), frozen: sets.New[string](), mayReturn: sets.New[string]()}
	placed, followed := resource.Placed(f.previous), resource.PlacedBy(f.previous, corev1alpha1.FollowerController)
	// An object that stops following, with nothing else to bind it, has lost its binding.
	var stopped *corev1alpha1.Binding
	if !MayFollow(f.source) {
		if len(followed) == 0 || binding.Via != "" {
			return found
		}
		stopped = &corev1alpha1.Binding{}
	}
	follow := func(leader corev1alpha1.GenericFederatedObject, members sets.Set[string], lost *corev1alpha1.Binding) {
		switch ref := resource.SourceRef(leader); {
		case lost == nil:
			found.add(ref, members, f.frozenAhead(leader), placed)
			maps.Copy(found.mayReturn, provisional(leader.GetSpec()))
		case members.HasAny(sets.List(followed)...) && !f.withdrawOrdered(lost.Namespace):
			found.add(ref, members, members.Clone(), followed)
			found.lostBinding = lost
		}
	}

	// First the objects that refer to the source, then those that the source refers to.
	for _, leader := range f.world.Needing(f.ref) {
		if !mayLead(leader, f.source) || !found.admit(leader) {
			continue
		}
		members := resource.Placed(leader.GetSpec())
		for _, need := range leader.GetSpec().Needs {
			if resource.NeedRef(need) == f.ref {
				members = NeededAmong(need, members)
			}
		}
		follow(leader, members, stopped)
	}
	referenced := resource.ReferencedLeaders(f.source, f.config)
	if f.staysApartFromService(binding) {
		referenced = nil
	}
	for _, named := range referenced {
		leader := f.world.Federated(named)
		if leader == nil || leader.GetAnnotations()[corev1alpha1.EnableFollowerSchedulingAnnotation] != "true" || !found.admit(leader) {
			continue
		}
		lost := stopped
		if resource.IsPrerequisite(named) {
			if !f.takenAlong(named.Namespace, leader) {
				if !listsLeader(f.previous, named) {
					continue
				}
				lost = &corev1alpha1.Binding{Namespace: named.Namespace}
			}
			found.boundByNamespace = true
		}
		follow(leader, resource.Placed(leader.GetSpec()), lost)
	}
	// If the reference that replaced its last leaders names nothing, as a typo does, it stays with them.
	if len(found.members) == 0 && len(followed) > 0 && (binding.Via == "" || (binding.Namespace != "" && resource.IsAutoscaler(f.config))) {
		unknown := slices.IndexFunc(referenced, func(named resource.Ref) bool { return !listsLeader(f.previous, named) && !f.world.HasSource(named) })
		for _, former := range f.previous.Follows {
			if leader := f.world.Federated(resource.LeaderRef(former)); unknown >= 0 && leader != nil && f.referredTo(resource.LeaderRef(former)) && found.admit(leader) {
				follow(leader, resource.Placed(leader.GetSpec()), &corev1alpha1.Binding{})
				found.unresolved = referenced[unknown]
			}
		}
	}
	for _, former := range f.previous.Follows {
		if found.members[resource.LeaderRef(former)] == nil && f.runsUnrecorded(resource.LeaderRef(former)) {
			found.add(resource.LeaderRef(former), followed.Clone(), resource.Frozen(f.previous), placed)
		}
	}
	return found
}

// takenAlong is takesAlong for a leader, whose template is read only if that can matter.
func (f *federation) takenAlong(name string, leader corev1alpha1.GenericFederatedObject) bool {
	namespace := f.world.Namespace(name)
	return placedAsWhole(namespace) || (bindsReleases(namespace) && ofSystemRelease(resource.TemplateHead(leader)))
}

// staysApartFromService reports whether the source is an EndpointSlice that must not follow its Service.
// One with a binding of its own, present or lost, may hold one site's addresses.
func (f *federation) staysApartFromService(binding corev1alpha1.Binding) bool {
	if f.ref.GroupKind != resource.EndpointSliceKind {
		return false
	}
	hasOwn := scope{binding, f.source.GetAnnotations()}.isOwn() || (f.stored != nil && scopeOf(f.stored).isOwn())
	return hasOwn || !inheritsBinding(f.world, f.source)
}

// referredTo reports whether the stored version of the source refers to a leader.
func (f *federation) referredTo(leader resource.Ref) bool {
	template, err := f.previous.TemplateObject()
	return err == nil && slices.Contains(resource.ReferencedLeaders(template, f.config), leader)
}

func listsLeader(spec *corev1alpha1.GenericFederatedObjectSpec, leader resource.Ref) bool {
	return slices.ContainsFunc(spec.Follows, func(listed corev1alpha1.LeaderReference) bool { return resource.LeaderRef(listed) == leader })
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
	if source == nil || source.GetDeletionTimestamp() != nil {
		return false
	}
	// An unbound leader gets no federated object when its kind returns, but its source still says where it runs.
	return Bind(f.world, source).Via != "" || source.GetAnnotations()[corev1alpha1.SchedulingAnnotation] != ""
}

// hasFollowers reports whether any federated object still lists this one as its leader.
func (f *federation) hasFollowers() bool {
	refs := slices.Clone(f.world.Attached(f.ref))
	for _, need := range f.previous.Needs {
		refs = append(refs, resource.NeedRef(need))
	}
	return slices.ContainsFunc(refs, func(ref resource.Ref) bool {
		follower := f.world.Federated(ref)
		return follower != nil && listsLeader(follower.GetSpec(), f.ref)
	})
}

// MayFollow reports whether a source can follow a leader to its members at all.
func MayFollow(source *unstructured.Unstructured) bool {
	return !corev1alpha1.AnnotationMayBeTrue(source.GetAnnotations(), corev1alpha1.DisableFollowingAnnotation) && !resource.KeptOnHub(source) &&
		!membersHaveOwn(source) && source.GetDeletionTimestamp() == nil
}

// Follows reports whether a source follows a leader that needs it.
func Follows(source *unstructured.Unstructured, leader corev1alpha1.GenericFederatedObject) bool {
	return MayFollow(source) && mayLead(leader, source)
}

func mayLead(leader corev1alpha1.GenericFederatedObject, source *unstructured.Unstructured) bool {
	// Credentials for the hub or for members follow only a workload that has a policy label of its own.
	return resource.Generated(leader) && (!hubSecret(source) || scopeOf(leader).binding.Via == corev1alpha1.BoundByLabel)
}

// follows lists the leaders for the spec.
func (f *federation) follows(found leaders) []corev1alpha1.LeaderReference {
	lostLeader := slices.ContainsFunc(f.previous.Follows, func(leader corev1alpha1.LeaderReference) bool {
		return found.members[resource.LeaderRef(leader)] == nil
	})
	// A new leader that brings no new member is not worth a write.
	if !lostLeader && len(f.previous.Follows) > 0 && union(found.members).Equal(resource.PlacedBy(f.previous, corev1alpha1.FollowerController)) {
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
