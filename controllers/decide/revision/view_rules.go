package revision

import (
	"slices"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// viewer answers one question about one member. It reads each unit once, so the answer is of a single revision.
type viewer struct {
	hub       Hub
	member    *corev1alpha1.FederatedCluster
	cache     *Cache
	standings []standing
	// asked are the objects whose views wait for the one in hand. Objects can need each other.
	asked []resource.Ref
}

func (v *viewer) standing(unit resource.Ref) standing {
	if i := slices.IndexFunc(v.standings, func(s standing) bool { return s.unit == unit }); i >= 0 {
		return v.standings[i]
	}
	v.standings = append(v.standings, standingOf(v.hub, v.member, unit))
	return v.standings[len(v.standings)-1]
}

// view returns all of a View but its Configuration.
func (v *viewer) view(ref resource.Ref) View {
	stored := v.hub.Federated(ref)
	unit, marked := resource.UnitOf(stored)
	departs := v.member.DeletionTimestamp != nil && v.involves(stored)
	// A Job is in no revision. The member's debt says when it runs.
	if ref.GroupKind == resource.JobKind || departs || (!marked && v.places(stored) && stored.GetDeletionTimestamp() == nil) || slices.Contains(v.asked, ref) {
		return View{Federated: stored}
	}
	v.asked = append(v.asked, ref)
	defer func() { v.asked = v.asked[:len(v.asked)-1] }()

	if stored == nil || v.deleted(ref, stored) {
		return v.ofAbsent(ref, stored)
	}
	if v.places(stored) {
		if !marked {
			return View{Federated: stored}
		}
		return v.ofPlaced(ref, stored, v.standing(unit))
	}
	return v.ofUnplaced(ref, stored)
}

func (v *viewer) places(federated corev1alpha1.GenericFederatedObject) bool {
	return federated != nil && resource.IsPlaced(federated.GetSpec(), v.member.Name)
}

func (v *viewer) involves(federated corev1alpha1.GenericFederatedObject) bool {
	return federated != nil && resource.IsInvolved(federated.GetSpec(), v.member.Name)
}

// deleted reports whether a Removal has taken over from a federated object.
func (v *viewer) deleted(ref resource.Ref, stored corev1alpha1.GenericFederatedObject) bool {
	return slices.ContainsFunc(v.hub.Removals(ref), func(removal *fleetv1alpha1.Removal) bool {
		return removal.Spec.Object.UID == resource.SourceUID(stored)
	})
}

// ordered reports whether the member has yet to remove the copy of a deleted object of this name.
func (v *viewer) ordered(ref resource.Ref) bool {
	return slices.ContainsFunc(v.hub.Removals(ref), func(removal *fleetv1alpha1.Removal) bool {
		_, found := resource.OrderFor(removal, v.member)
		return found
	})
}

// ofPlaced is the view of a staged object that is placed in the member.
func (v *viewer) ofPlaced(ref resource.Ref, present corev1alpha1.GenericFederatedObject, s standing) View {
	spec, entry, view := present.GetSpec(), s.entry(ref), s.view()
	frozen := resource.Frozen(spec).Has(v.member.Name)
	switch {
	case isHookPod(present) && !spec.Rollout.Joining:
		// No member can owe a bare Pod, so the later stages go without it.
		view.Federated, view.Skipped = present, !HookDue(v.hub, v.member.Name, present)
		return view
	case spec.Rollout.Joining, frozen && entry.found(), !frozen && v.hookIsDue(ref, present, entry):
		view.Federated = present
		return view
	case entry.found():
		return v.inRevision(ref, present, entry, s)
	case !frozen && v.neededFromOutside(ref, s.unit):
		view.Federated = present
		return view
	}
	if !frozen && !s.ending && !outlastsRollback(ref) && entryIn(ref, s.left...).found() {
		view = v.takenBack(present, s)
		// What the hub has only adopted was there before any revision.
		if annotations := view.Federated.GetAnnotations(); annotations[corev1alpha1.OrphanAnnotation] == "" {
			annotations[corev1alpha1.OrphanAnnotation] = corev1alpha1.OrphanAdopted
		}
	}
	view.Held, view.awaitsStage = true, s.own != nil
	return view
}

// ofUnplaced is the view of a living object that is not placed in the member, although an older revision may need it there.
func (v *viewer) ofUnplaced(ref resource.Ref, present corev1alpha1.GenericFederatedObject) View {
	own, marked := resource.UnitOf(present)
	view := View{Federated: present}
	if marked {
		view = v.standing(own).view()
		view.Federated = present
	}
	for _, unit := range UnitsOf(slices.Concat(v.hub.RevisionsListing(ref), v.hub.RevisionsNeeding(ref))...) {
		s := v.standing(unit)
		switch entry := s.entry(ref); {
		case v.accompanies(ref, present, entry, s):
			return v.keptAlive(ref, present, s)
		case v.involves(present) || outlastsRollback(ref):
		// Only a revision can have sent it, so no withdrawal names the member.
		case sentBy(ref, s.left...), len(present.GetSpec().Placements) == 0 && sentBy(ref, s.own):
			view = v.takenBack(present, s)
		}
	}
	return view
}

// keptAlive is the view of a living object that is in the member only because a revision of s needs it.
func (v *viewer) keptAlive(ref resource.Ref, present corev1alpha1.GenericFederatedObject, s standing) View {
	if own, marked := resource.UnitOf(present); marked && !present.GetSpec().Rollout.Joining {
		if entry := v.standing(own).entry(ref); entry.found() {
			return v.inRevision(ref, present, entry, v.standing(own))
		}
	}
	return v.asItIs(ref, present, s)
}

// ofAbsent is the view of an object that has no federated object, or only that of a deleted source.
func (v *viewer) ofAbsent(ref resource.Ref, stored corev1alpha1.GenericFederatedObject) View {
	units := UnitsOf(v.hub.RevisionsListing(ref)...)
	if len(units) == 0 && stored == nil {
		return v.ofUndecided(ref)
	}
	view := View{Federated: stored}
	for _, unit := range units {
		s := v.standing(unit)
		entry, last, ordered := s.entry(ref), entryIn(ref, s.revisions...), v.ordered(ref)
		if !last.found() || (!ordered && v.awaitsDecision(ref, last)) || v.getsNoTurn(ref, last, s) {
			continue
		}
		if entry.found() && !entry.onlyHook() && v.staysAfterDeletion(ref, entry, last, ordered, s) {
			return v.inRevision(ref, nil, entry, s)
		}
		if !view.Staged() {
			view = s.view()
		}
		// A follower that a rollback has brought back has no order of its own when its leaders move on.
		unfollowed := entry.found() && !isBound(last.Binding) && len(leadersIn(ref, s.own)) > 0
		left := !entry.found() && entryIn(ref, s.left...).found()
		// A claim or a volume is only released by this, and a CRD would take its resources along.
		if (unfollowed || left) && !last.onlyHook() && ref.GroupKind != resource.CRDKind && !v.neededFromOutside(ref, unit) {
			view = v.takenBack(v.rebuilt(ref, last, last, s), s)
		}
	}
	return view
}

// staysAfterDeletion reports whether an object of the member's revision belongs in this member. last is its latest entry.
func (v *viewer) staysAfterDeletion(ref resource.Ref, entry, last listed, ordered bool, s standing) bool {
	wasHere := ordered
	if isBound(last.Binding) {
		// The order also names a member that the object was leaving.
		wasHere = v.wasPlaced(last)
	}
	return wasHere || v.accompanies(ref, nil, entry, s)
}

// wasPlaced reports whether an object was last placed in the member. One that was in all members of its unit is in any that has come since.
func (v *viewer) wasPlaced(last listed) bool {
	if len(last.Placement) > 0 || last.Unplaced {
		return slices.ContainsFunc(last.Placement, func(p fleetv1alpha1.RevisionPlacement) bool { return p.Cluster == v.member.Name })
	}
	// A member may have a revision although the policy sends it nothing.
	return v.ordered(resource.RevisionRef(*last.RevisionObject)) || slices.ContainsFunc(v.hub.InUnit(UnitOf(last.revision)), v.places)
}

// awaitsDecision reports whether a listed object's source lives and is bound, so that the absence of its federated object says nothing.
func (v *viewer) awaitsDecision(ref resource.Ref, last listed) bool {
	if !isBound(last.Binding) || last.Unplaced {
		return false
	}
	source := v.hub.Source(ref)
	return source != nil && source.GetUID() == last.UID && source.GetDeletionTimestamp() == nil
}

// getsNoTurn reports whether a deleted object has lost its type config, so that no later revision drops it. It then goes with its CRD.
func (v *viewer) getsNoTurn(ref resource.Ref, last listed, s standing) bool {
	if v.hub.Type(ref.GroupKind) != nil || last.revision != s.revisions[len(s.revisions)-1] {
		return false
	}
	return !slices.ContainsFunc(v.hub.Removals(ref), func(removal *fleetv1alpha1.Removal) bool {
		crd := resource.Ref{GroupKind: resource.CRDKind, Name: removal.Spec.Object.Resource + "." + ref.Group}
		definition := v.view(crd)
		return definition.Staged() && v.places(definition.Federated) && !v.hub.HasSource(crd)
	})
}

// isBound reports whether an object goes anywhere by itself, and not only with others.
func isBound(binding *corev1alpha1.Binding) bool { return binding != nil && binding.Via != "" }
