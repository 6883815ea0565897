package revision

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// CutHub is what the hub stores of a unit. A lookup returns nil for what does not exist.
type CutHub interface {
	decide.HubState
	JobHub
	// Revisions are sorted, oldest first.
	Revisions(unit resource.Ref) []*fleetv1alpha1.FleetRevision
	RevisionTemplate(namespace, name string) *fleetv1alpha1.RevisionTemplate
}

// Unit is a unit's objects as they are now, beside its stored revisions.
type Unit struct {
	// Stored are its revisions, oldest first.
	Stored []*fleetv1alpha1.FleetRevision
	// Latest is the revision that edits are compared with. It is nil if the unit has had none since it last ended, or that one was deleted.
	Latest *fleetv1alpha1.FleetRevision

	hub    CutHub
	ref    resource.Ref
	policy corev1alpha1.PolicyReference
	salt   string
	status fleetv1alpha1.FleetRolloutStatus
	// listed is what Latest lists.
	listed  map[resource.Ref]listing
	present map[resource.Ref]listing
	// carried keep their entry in the latest revision, since nothing says that they have changed or gone.
	carried sets.Set[resource.Ref]
	// departed have left the unit alive.
	departed sets.Set[resource.Ref]
	// unlistable says that a marked object is in no list above, as a Job is.
	unlistable bool
}

// Survey reads a unit. memory is what the caller keeps for it between calls.
func Survey(hub CutHub, ref resource.Ref, memory *Memory) *Unit {
	u := &Unit{
		hub: hub, ref: ref, Stored: hub.Revisions(ref), salt: memory.Salt,
		present: map[resource.Ref]listing{}, carried: sets.New[resource.Ref](), departed: sets.New[resource.Ref](),
	}
	if rollout := hub.Rollout(ref); rollout != nil {
		u.status, u.policy = rollout.Status, rollout.Spec.Policy
	}
	// A Job that has left the hub may be all that names the policy.
	for _, owed := range hub.OwedIn(ref.Namespace) {
		if of, _ := resource.UnitOfOwed(owed); of == ref {
			u.policy = owed.Spec.Rollout.Policy
		}
	}
	if newest := u.newest(); newest != nil {
		u.salt, u.policy = newest.Spec.Salt, newest.Spec.Policy
		if !u.HasEnded() && newest.Spec.Revision >= u.status.Revision {
			u.Latest = newest
		}
	}
	u.listed = listingsOf(u.Latest)
	u.readMarked(memory)

	seen := sets.KeySet(u.present).Union(u.carried)
	for _, stored := range u.Stored {
		for _, entry := range stored.Spec.Objects {
			if ref := resource.RevisionRef(entry); !seen.Has(ref) {
				seen.Insert(ref)
				u.readAbsent(ref)
			}
		}
	}
	u.carryFollowers()
	return u
}

// Policy is the policy that the unit is of. It is zero if the hub holds nothing of the unit.
func (u *Unit) Policy() corev1alpha1.PolicyReference { return u.policy }

// HasEnded reports whether the unit's last revision bears the EndedAnnotation.
func (u *Unit) HasEnded() bool {
	return u.newest() != nil && u.newest().Annotations[EndedAnnotation] != ""
}

func (u *Unit) newest() *fleetv1alpha1.FleetRevision {
	if len(u.Stored) == 0 {
		return nil
	}
	return u.Stored[len(u.Stored)-1]
}

// readMarked lists the objects that are marked with the unit, and mean to stay.
func (u *Unit) readMarked(memory *Memory) {
	marked := u.hub.InUnit(u.ref)
	memory.keepOnly(marked)
	members := sets.New[string]()
	for _, federated := range marked {
		members.Insert(federated.GetSpec().Clusters()...)
	}
	for _, federated := range marked {
		ref, spec := resource.SourceRef(federated), federated.GetSpec()
		u.policy = spec.Rollout.Policy
		unwanted := len(spec.Placements) == 0 && spec.LostBinding == nil && (spec.Binding == nil || spec.Binding.Via == "")
		if unwanted || (federated.GetDeletionTimestamp() != nil && !u.lives(federated)) {
			continue
		}
		if ref.GroupKind == resource.JobKind {
			u.unlistable = true
			continue
		}
		now, complete := listingOf(u.hub, u.salt, federated, memory)
		_, isListed := u.listed[ref]
		frozen := resource.Frozen(spec)
		getsNoEdits := len(frozen) > 0 && frozen.IsSuperset(resource.Placed(spec))
		switch {
		case isListed && (!complete || (getsNoEdits && !spec.Rollout.Joining)):
			u.carried.Insert(ref)
		case complete:
			now.place(u.hub.Type(ref.GroupKind), members)
			u.present[ref] = now
		default:
			u.unlistable = true
		}
	}
}

// lives reports whether the source of a federated object is still on the hub.
func (u *Unit) lives(federated corev1alpha1.GenericFederatedObject) bool {
	source := u.hub.Source(resource.SourceRef(federated))
	return source != nil && source.GetDeletionTimestamp() == nil && !decide.Replaces(source, federated)
}

// readAbsent finds out why an object that some revision lists is not present. Unless it is carried or has departed, it has gone.
func (u *Unit) readAbsent(ref resource.Ref) {
	federated := u.hub.Federated(ref)
	// A federated object that is being deleted may have lost its mark, and its source's deletion may not show yet.
	unit, _ := resource.UnitOf(federated)
	if elsewhere := federated != nil && federated.GetDeletionTimestamp() == nil && unit != u.ref; elsewhere && (!resource.Generated(federated) || u.lives(federated)) {
		u.departed.Insert(ref)
		return
	}
	if _, isListed := u.listed[ref]; !isListed {
		return
	}
	if u.hub.Type(ref.GroupKind) == nil {
		u.carried.Insert(ref)
		return
	}
	// A source that is bound is about to get its federated object again.
	source := u.hub.Source(ref)
	undecided := source != nil && source.GetDeletionTimestamp() == nil && (federated == nil || decide.Replaces(source, federated))
	if undecided && !resource.KeptOnHub(source) && decide.Bind(u.hub, source).Via != "" {
		u.carried.Insert(ref)
	}
}

// carryFollowers keeps the followers that have no federated object only because their leaders are placed nowhere that needs them.
func (u *Unit) carryFollowers() {
	for found := true; found; {
		found = false
		for ref := range u.listed {
			if !u.stays(ref) && !u.departed.Has(ref) && u.hasLeader(ref) {
				u.carried.Insert(ref)
				found = true
			}
		}
	}
}

func (u *Unit) stays(ref resource.Ref) bool {
	_, isPresent := u.present[ref]
	return isPresent || u.carried.Has(ref)
}

// hasLeader reports whether a living source is needed by, or goes along with, an object that stays in the unit.
func (u *Unit) hasLeader(ref resource.Ref) bool {
	source, config := u.hub.Source(ref), u.hub.Type(ref.GroupKind)
	if source == nil || config == nil || source.GetDeletionTimestamp() != nil || resource.KeptOnHub(source) {
		return false
	}
	for _, leader := range u.hub.Needing(ref) {
		if u.stays(resource.SourceRef(leader)) {
			return true
		}
	}
	return slices.ContainsFunc(resource.ReferencedLeaders(source, config), u.stays)
}

// Undecided reports whether a source has an edit or a deletion that its federated object is about to show.
func (u *Unit) Undecided() bool {
	for ref, now := range u.present {
		spec, source := now.federated.GetSpec(), u.hub.Source(ref)
		if mayLag := len(spec.Problems) > 0 || len(spec.Frozen) > 0 || spec.Rollout.Joining; mayLag || u.hub.Type(ref.GroupKind) == nil {
			continue
		}
		if source == nil {
			return true
		}
		template, err := decide.EncodeTemplate(decide.Template(source), spec.Template)
		if err == nil && contentOf(template, u.hub.Type(ref.GroupKind)).digest != now.content.digest {
			return true
		}
	}
	return false
}

// Kinds returns the kinds that the unit has, or had in its latest revision.
func (u *Unit) Kinds() sets.Set[schema.GroupKind] {
	kinds := sets.New[schema.GroupKind]()
	for ref := range u.present {
		kinds.Insert(ref.GroupKind)
	}
	for ref := range u.listed {
		kinds.Insert(ref.GroupKind)
	}
	return kinds
}
