package revision

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// This file finds the followers of a member's revision. The stored decisions know only those of the present version.

// accompanies reports whether an object goes with one that the member holds from its revision. present and entry may be empty.
func (v *viewer) accompanies(ref resource.Ref, present corev1alpha1.GenericFederatedObject, entry listed, s standing) bool {
	// A hook lasts no longer than its run.
	if entry.onlyHook() {
		return false
	}
	for _, name := range leadersIn(ref, s.own) {
		leader := v.view(name)
		if leader.Unit != s.unit || !v.places(leader.Federated) {
			continue
		}
		// A frozen copy has its revision's version, whatever its federated object lists.
		frozen := resource.Frozen(leader.Federated.GetSpec()).Has(v.member.Name) && v.involves(present)
		if (frozen || v.needs(leader.Federated, ref)) && v.mayFollow(ref, present, entry, leader) {
			return true
		}
	}
	return entry.found() && v.staysAttached(ref, present, entry)
}

// leadersIn names the objects of a revision, which may be nil, that need an object in some member.
func leadersIn(ref resource.Ref, revision *fleetv1alpha1.FleetRevision) (leaders []resource.Ref) {
	if revision == nil {
		return nil
	}
	for i := range revision.Spec.Objects {
		object := &revision.Spec.Objects[i]
		if resource.HasNeed(object.Needs, ref) {
			leaders = append(leaders, resource.RevisionRef(*object))
		}
	}
	return leaders
}

// sentBy reports whether any of some revisions lists or needs an object.
func sentBy(ref resource.Ref, revisions ...*fleetv1alpha1.FleetRevision) bool {
	return entryIn(ref, revisions...).found() ||
		slices.ContainsFunc(revisions, func(revision *fleetv1alpha1.FleetRevision) bool { return len(leadersIn(ref, revision)) > 0 })
}

// needs reports whether a federated object, which may be nil, is placed in the member and needs an object there.
func (v *viewer) needs(leader corev1alpha1.GenericFederatedObject, ref resource.Ref) bool {
	return v.places(leader) && slices.ContainsFunc(leader.GetSpec().Needs, func(need corev1alpha1.Need) bool {
		return resource.NeedRef(need) == ref && (len(need.Clusters) == 0 || slices.Contains(need.Clusters, v.member.Name))
	})
}

// mayFollow reports whether an object that a leader needs may be in the member, although no stored decision places it there.
func (v *viewer) mayFollow(ref resource.Ref, present corev1alpha1.GenericFederatedObject, entry listed, leader View) bool {
	if source := v.hub.Source(ref); source != nil && source.GetDeletionTimestamp() == nil && !decide.Follows(source, leader.Federated) {
		return false
	}
	// A Secret with a binding of its own may be confined to that. It stays where it is, and is sent nowhere new.
	if present == nil {
		return ref.GroupKind != resource.SecretKind || !entry.found() || !isBound(entry.Binding) || v.wasPlaced(entry)
	}
	spec := present.GetSpec()
	switch {
	case !resource.Generated(present), resource.DryRun(present):
		return false
	case ref.GroupKind == resource.SecretKind && (isBound(spec.Binding) || spec.LostBinding != nil):
		return v.involves(present) && (leader.Kept || !v.needs(v.hub.Federated(resource.SourceRef(leader.Federated)), ref))
	}
	// What the present version needs too is about to be placed by its own decision.
	return v.involves(present) || leader.Outdated
}

// attachedKinds name the objects that they go along with, as autoscalers do.
var attachedKinds = []schema.GroupKind{
	resource.RoleBindingKind, resource.ClusterRoleBindingKind, resource.EndpointSliceKind,
	resource.MutatingWebhookKind, resource.ValidatingWebhookKind, resource.APIServiceKind,
}

// staysAttached reports whether a revision's version of an object names a leader that the member holds, and the present one, which may be nil, does not.
func (v *viewer) staysAttached(ref resource.Ref, present corev1alpha1.GenericFederatedObject, entry listed) bool {
	config := v.config(ref)
	scales := resource.IsAutoscaler(config)
	// An autoscaler goes wherever its target does. The others may have had reasons of their own to stay away.
	wasAttached := slices.Contains(attachedKinds, ref.GroupKind) && (v.involves(present) || v.wasPlaced(entry))
	if !scales && !wasAttached {
		return false
	}
	var stillNamed []resource.Ref
	if present != nil {
		if now, err := present.GetSpec().TemplateObject(); err == nil {
			stillNamed = resource.ReferencedLeaders(now, config)
		}
	}
	return slices.ContainsFunc(v.leadersNamedBy(ref, entry), func(name resource.Ref) bool {
		leader := v.view(name)
		return leader.Staged() && v.places(leader.Federated) && (leader.Kept || !slices.Contains(stillNamed, name))
	})
}

// leadersNamedBy returns the objects that a revision's version of an object names and goes along with.
func (v *viewer) leadersNamedBy(ref resource.Ref, entry listed) []resource.Ref {
	if template := v.hub.RevisionTemplate(entry.revision.Namespace, entry.Template); template != nil {
		if object, err := corev1alpha1.DecodeTemplate(template.Spec.Template); err == nil {
			return resource.ReferencedLeaders(object, v.config(ref))
		}
	}
	return nil
}

// neededFromOutside reports whether an object that does not wait for a unit's stages needs one of that unit in the member.
func (v *viewer) neededFromOutside(ref, unit resource.Ref) bool {
	return slices.ContainsFunc(v.hub.Needing(ref), func(stored corev1alpha1.GenericFederatedObject) bool {
		if own, marked := resource.UnitOf(stored); marked && own == unit && !stored.GetSpec().Rollout.Joining {
			return false
		}
		return v.needs(v.view(resource.SourceRef(stored)).Federated, ref)
	})
}

// ofUndecided is the view of an object that is in no revision and has no federated object. That of an immediate follower
// goes once the present version has stopped needing it, but a member may be given an older one that does.
func (v *viewer) ofUndecided(ref resource.Ref) (view View) {
	units := UnitsOf(v.hub.RevisionsNeeding(ref)...)
	if len(units) == 0 || outlastsRollback(ref) {
		return View{}
	}
	source := v.hub.Source(ref)
	immediate := source != nil && source.GetAnnotations()[corev1alpha1.RolloutAnnotation] == corev1alpha1.RolloutImmediate
	if !immediate || !decide.MayFollow(source) || len(v.hub.Needing(ref)) > 0 {
		return View{}
	}
	present := v.undecided(ref, source)
	if present == nil {
		return View{}
	}
	for _, unit := range units {
		s := v.standing(unit)
		if v.accompanies(ref, present, listed{}, s) {
			return v.asItIs(ref, present, s)
		}
		if sentBy(ref, s.own) || sentBy(ref, s.left...) {
			view = v.takenBack(present, s)
		}
	}
	return view
}
