package catalog

import (
	"cmp"
	"slices"
	"sync"

	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide/revision"
	"github.com/flotilla-sh/flotilla/controllers/queue"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

type rolloutStores struct {
	rollouts, revisions, templates *store
	// named holds, by unit, the set of objects that its revisions list or need.
	named sync.Map
	views revision.Cache
}

func (c *Catalog) addRolloutStores() {
	c.rollouts = c.newStore(&fleetv1alpha1.FleetRolloutList{}, c.rolloutChanged, rolloutIndex)
	c.revisions = c.newStore(&fleetv1alpha1.FleetRevisionList{}, c.rolloutChanged, rolloutIndex)
	c.templates = c.newStore(&fleetv1alpha1.RevisionTemplateList{}, c.rolloutChanged, rolloutIndex)
}

// unitOf names the unit that a FleetRollout, a FleetRevision or a RevisionTemplate belongs to.
func unitOf(object client.Object) resource.Ref {
	switch object := object.(type) {
	case *fleetv1alpha1.FleetRevision:
		return revision.UnitOf(object)
	case *fleetv1alpha1.RevisionTemplate:
		return resource.UnitRef(object.Namespace, object.Spec.Policy)
	}
	return resource.Ref{GroupKind: resource.RolloutKind, Namespace: object.GetNamespace(), Name: object.GetName()}
}

func rolloutIndex(object client.Object) []string {
	keys := []string{"unit " + unitOf(object).String()}
	if stored, ok := object.(*fleetv1alpha1.FleetRevision); ok {
		for _, listed := range stored.Spec.Objects {
			keys = append(keys, "lists "+resource.RevisionRef(listed).String())
			for _, need := range listed.Needs {
				keys = append(keys, "needs "+resource.NeedRef(need).String())
			}
		}
	}
	return keys
}

func (c *Catalog) rolloutChanged(before, after client.Object, initial bool) {
	change := Change{Topic: Revision, Ref: unitOf(cmp.Or(after, before)), Priority: queue.PriorityOf(initial)}
	change.RolloutBefore, _ = before.(*fleetv1alpha1.FleetRollout)
	change.RolloutAfter, _ = after.(*fleetv1alpha1.FleetRollout)
	if change.RolloutBefore != nil || change.RolloutAfter != nil {
		change.Topic = Rollout
	}
	if _, isRevision := cmp.Or(after, before).(*fleetv1alpha1.FleetRevision); isRevision {
		c.noteRevisions(change.Ref, after == nil)
	}
	c.publish(change)
	if change.Topic == Rollout && change.MovesMembers() {
		for _, ref := range c.UnitRefs(change.Ref) {
			if ref.GroupKind == resource.ServiceKind {
				c.publish(Change{Topic: Networking, Ref: ref, Priority: change.Priority})
			}
		}
	}
}

// MovesMembers reports whether a change of topic Rollout gives any member other revisions, or another stage.
func (c Change) MovesMembers() bool {
	before, after := c.RolloutBefore, c.RolloutAfter
	return before == nil || after == nil || !slices.EqualFunc(before.Status.Members, after.Status.Members, func(a, b fleetv1alpha1.RolloutMember) bool {
		return a.UID == b.UID && a.Stage == b.Stage && a.Revision == b.Revision && a.Reached == b.Reached && slices.Equal(a.Leaving, b.Leaving)
	})
}

// Rollout returns a unit's FleetRollout, or nil.
func (c *Catalog) Rollout(unit resource.Ref) *fleetv1alpha1.FleetRollout {
	return get[*fleetv1alpha1.FleetRollout](c.rollouts, unit.Namespace, unit.Name)
}

// AllRollouts returns every FleetRollout.
func (c *Catalog) AllRollouts() []*fleetv1alpha1.FleetRollout {
	return all[*fleetv1alpha1.FleetRollout](c.rollouts.List())
}

// Revisions returns a unit's stored revisions, oldest first.
func (c *Catalog) Revisions(unit resource.Ref) []*fleetv1alpha1.FleetRevision {
	found := all[*fleetv1alpha1.FleetRevision](c.revisions.ByIndex("unit " + unit.String()))
	slices.SortFunc(found, func(a, b *fleetv1alpha1.FleetRevision) int { return cmp.Compare(a.Spec.Revision, b.Spec.Revision) })
	return found
}

// RevisionsListing returns the revisions, of any unit, that have a version of an object.
func (c *Catalog) RevisionsListing(ref resource.Ref) []*fleetv1alpha1.FleetRevision {
	return all[*fleetv1alpha1.FleetRevision](c.revisions.ByIndex("lists " + ref.String()))
}

// RevisionTemplate returns one stored version of an object, or nil.
func (c *Catalog) RevisionTemplate(namespace, name string) *fleetv1alpha1.RevisionTemplate {
	return get[*fleetv1alpha1.RevisionTemplate](c.templates, namespace, name)
}

// RevisionTemplates returns every stored version of a unit's objects.
func (c *Catalog) RevisionTemplates(unit resource.Ref) []*fleetv1alpha1.RevisionTemplate {
	return all[*fleetv1alpha1.RevisionTemplate](c.templates.ByIndex("unit " + unit.String()))
}

// InUnit returns the federated objects of a unit, in no order.
func (c *Catalog) InUnit(unit resource.Ref) []corev1alpha1.GenericFederatedObject {
	return c.federatedBy("unit " + unit.String())
}
