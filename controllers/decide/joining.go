package decide

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/sets"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide/override"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// The members of a unit need not hold the template of a federated object. Whenever the federated object
// is about to govern their copies again, it must first take on the version that they do hold.

// joins reports whether a source that is in a unit has copies of a version which the unit's revisions have yet to store.
func (f *federation) joins(unit *corev1alpha1.RolloutMembership) bool {
	stored := f.previous.Rollout
	switch {
	case unit == nil || f.ref.GroupKind == resource.JobKind || !f.hasCopies():
		return false
	case stored == nil:
		return true
	case unitRef(stored) == unitRef(unit):
		return stored.Joining && !f.world.Joined(f.stored)
	}
	return f.oldestHeld() != nil
}

// oldestHeld returns the source in the oldest revision that its members hold, or nil if one of them has yet to get it.
func (f *federation) oldestHeld() *corev1alpha1.GenericFederatedObjectSpec {
	oldest, number := f.previous, int64(0)
	for _, member := range sets.List(resource.Placed(f.previous).Difference(resource.Frozen(f.previous))) {
		held, revision := f.world.HeldBy(member, f.stored)
		if held == nil {
			return nil
		}
		if number == 0 || revision < number {
			oldest, number = held.GetSpec(), revision
		}
	}
	return oldest
}

// asHeld returns the stored spec with the versions that members hold, in so far as the federated object is
// about to govern them: each frozen member's own, and the oldest for all others if the source moves to another unit.
func (f *federation) asHeld(unit *corev1alpha1.RolloutMembership, frozen sets.Set[string]) *corev1alpha1.GenericFederatedObjectSpec {
	stored := f.previous.Rollout
	if stored == nil || stored.Joining || f.ref.GroupKind == resource.JobKind {
		return f.previous
	}
	moves, wasFrozen := orZero(unit).Joining, resource.Frozen(f.previous)
	members := frozen.Difference(wasFrozen)
	if moves {
		members = resource.Placed(f.previous).Difference(wasFrozen)
	}
	if len(members) == 0 {
		return f.previous
	}

	spec := f.previous.DeepCopy()
	if moves {
		for i, group := range spec.Frozen {
			if group.Template == nil && !group.Unrecorded {
				spec.Frozen[i].Template = &f.previous.Template
			}
		}
		spec.Template = cmp.Or(f.oldestHeld(), f.previous).Template
	}
	patches := overridePatchesOf(spec, resource.Placed(spec).Difference(members))
	for _, member := range sets.List(members) {
		group := corev1alpha1.FrozenCopies{Clusters: []string{member}, Unrecorded: true}
		if held, _ := f.world.HeldBy(member, f.stored); held != nil {
			group.Template, group.Unrecorded = &held.GetSpec().Template, false
			patches = append(patches, overridePatchesOf(held.GetSpec(), sets.New(member))...)
			spec.Needs = withNeedsIn(member, spec.Needs, held.GetSpec().Needs)
		}
		if frozen.Has(member) {
			spec.Frozen = append(spec.Frozen, group)
		}
	}
	setOverridePatches(spec, patches)
	return spec
}

// withNeedsIn adds to needs, which it may change, what one member's version needs there.
func withNeedsIn(member string, needs, held []corev1alpha1.Need) []corev1alpha1.Need {
	for _, need := range held {
		at := slices.IndexFunc(needs, func(known corev1alpha1.Need) bool { return resource.NeedRef(known) == resource.NeedRef(need) })
		switch {
		case len(NeededAmong(need, sets.New(member))) == 0:
		case at < 0:
			need.Clusters = []string{member}
			needs = append(needs, need)
		case len(NeededAmong(needs[at], sets.New(member))) == 0:
			needs[at].Clusters = append(needs[at].Clusters, member)
		}
	}
	return needs
}

// JoiningPatches returns the override patches of a joining object's members, where the present rules would give others.
// The rules that made them are gone, since an override policy was edited just as the object joined.
func JoiningPatches(hub HubState, federated corev1alpha1.GenericFederatedObject) (differing []corev1alpha1.ClusterReferenceWithPatches) {
	spec := federated.GetSpec()
	template, err := spec.TemplateObject()
	if err != nil {
		return nil
	}
	policies, _ := OverridePolicies(hub, resource.SourceRef(federated), federated.GetLabels(), orZero(spec.Binding).OverridePolicies)
	edited := resource.Placed(spec).Difference(resource.Frozen(spec))
	for _, member := range hub.Members() {
		failed := slices.ContainsFunc(spec.Problems, func(p corev1alpha1.Problem) bool { return p.Reason == ReasonOverrideFailed && p.Cluster == member.Name })
		if failed || !edited.Has(member.Name) {
			continue
		}
		had := corev1alpha1.ClusterReferenceWithPatches{Cluster: member.Name}
		for _, entry := range overridePatchesOf(spec, sets.New(member.Name)) {
			had.Patches = entry.Patches
		}
		if now, err := override.Patches(template, policies, member); err != nil || !equality.Semantic.DeepEqual(now.Patches, had.Patches) {
			differing = append(differing, had)
		}
	}
	return differing
}
