// Package revision decides what a unit's revisions hold, and what each member holds of them.
//
// It does no I/O and reads no clock. A member never gets content from beyond its own revision, and
// loses a copy only for a stored order: a withdrawal, a Removal, or a revision that it has left.
package revision

import (
	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// Hub is what the hub stores. A lookup returns nil for what does not exist, and nothing that it returns may be changed.
type Hub interface {
	decide.HubState
	Rollout(unit resource.Ref) *fleetv1alpha1.FleetRollout
	InUnit(unit resource.Ref) []corev1alpha1.GenericFederatedObject
	Removals(ref resource.Ref) []*fleetv1alpha1.Removal
	// Revisions are sorted oldest first.
	Revisions(unit resource.Ref) []*fleetv1alpha1.FleetRevision
	// RevisionsListing returns the revisions, of any unit, that have a version of an object.
	RevisionsListing(ref resource.Ref) []*fleetv1alpha1.FleetRevision
	// RevisionsNeeding returns those in which some object needs it.
	RevisionsNeeding(ref resource.Ref) []*fleetv1alpha1.FleetRevision
	RevisionTemplate(namespace, name string) *fleetv1alpha1.RevisionTemplate
}

// View is one object as one member is to hold it.
type View struct {
	// Federated places the copy in the member or withdraws it, and says nothing true of other members' content.
	// It is the stored one wherever that serves, and nil if there is nothing to write or to remove.
	Federated corev1alpha1.GenericFederatedObject
	// Unit is zero if no rollout has a say. Revision is then zero too, as it is for a member that has none yet.
	Unit     resource.Ref
	Revision int64
	// Outdated says that the copy's content is not what the hub's present object would give this member.
	Outdated bool
	// Held says that the present object is placed in the member, but is not written, since the member's revision lacks it.
	Held bool
	// Kept says that the hub has deleted or withdrawn the object, and the copy stays until the member's turn.
	Kept bool
	// Remade says that the copy stays that of a deleted object, whose name a later one has taken.
	Remade bool
	// TakenBack says that Federated is a withdrawal which no stored one orders. The member has left the revision that sent the copy.
	TakenBack bool
	// Skipped says that Federated is a hook Pod, which is not created in this member since it runs in an earlier stage.
	Skipped bool
	// Configuration is set for a workload whose pods restart with their ConfigMaps and Secrets.
	Configuration *decide.Configuration

	// versioned says that the content is a revision's. hash is then of that, and autoscaler is what scales the copy.
	versioned, awaitsStage bool
	hash, autoscaler       string
}

// Staged reports whether a rollout has a say in the copy.
func (v View) Staged() bool { return v.Unit != resource.Ref{} }

// AwaitsStage reports whether the member has a revision, and gets the object only with a later one.
func (v View) AwaitsStage() bool { return v.awaitsStage }

// HoldsRemovals reports whether the Removals of the object's name must wait in this member.
func (v View) HoldsRemovals() bool { return v.Kept || v.Remade }

// Delivery is the view on its way to its member. Federated must not be nil.
func (v View) Delivery(config *corev1alpha1.FederatedTypeConfig, member, hubID string) decide.Delivery {
	return decide.Delivery{Federated: v.Federated, Type: config, Member: member, HubID: hubID, Configuration: v.Configuration}
}

// Key changes whenever a rollout changes what a member is to do with an object. It is zero for one that is not staged.
type Key struct {
	hash, autoscaler                                 string
	outdated, held, kept, remade, takenBack, skipped bool
}

// Key leaves out the revision's number, so that a revision which does not touch the object changes nothing.
func (v View) Key() Key {
	return Key{v.hash, v.autoscaler, v.Outdated, v.Held, v.Kept, v.Remade, v.TakenBack, v.Skipped}
}

// For returns an object as a member is to hold it.
func For(hub Hub, member *corev1alpha1.FederatedCluster, ref resource.Ref) View {
	return new(Cache).For(hub, member, ref)
}

// Names returns the objects that a revision lists or needs. Some may be repeated.
func Names(revision *fleetv1alpha1.FleetRevision) (refs []resource.Ref) {
	for _, object := range revision.Spec.Objects {
		refs = append(refs, resource.RevisionRef(object))
		for _, need := range object.Needs {
			refs = append(refs, resource.NeedRef(need))
		}
	}
	return refs
}

// UnitOf names the unit that a revision belongs to.
func UnitOf(revision *fleetv1alpha1.FleetRevision) resource.Ref {
	return resource.UnitRef(revision.Namespace, revision.Spec.Policy)
}
