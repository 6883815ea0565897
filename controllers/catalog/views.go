package catalog

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide/revision"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// For returns an object as a member is to hold it, which in a staged rollout need not be the present version.
func (c *Catalog) For(member string, ref resource.Ref) revision.View {
	stored := c.Federated(ref)
	if _, marked := resource.UnitOf(stored); marked || c.revisions.Len() > 0 {
		if cluster := c.Member(member); cluster != nil {
			return c.views.For(c, cluster, ref)
		}
	}
	return revision.View{Federated: stored}
}

// RevisionsNeeding returns the revisions, of any unit, in which some object needs this one.
func (c *Catalog) RevisionsNeeding(ref resource.Ref) []*fleetv1alpha1.FleetRevision {
	return all[*fleetv1alpha1.FleetRevision](c.revisions.ByIndex("needs " + ref.String()))
}

// UnitsNaming returns the units whose stored revisions list or need an object.
func (c *Catalog) UnitsNaming(ref resource.Ref) []resource.Ref {
	if c.revisions.Len() == 0 {
		return nil
	}
	return revision.UnitsOf(slices.Concat(c.RevisionsListing(ref), c.RevisionsNeeding(ref))...)
}

// UnitRefs names all that is marked with a unit, or that its stored revisions list or need, in no order.
func (c *Catalog) UnitRefs(unit resource.Ref) []resource.Ref {
	named, _ := c.named.Load(unit)
	refs, _ := named.(sets.Set[resource.Ref])
	return refs.Union(sets.New(Refs(c.InUnit(unit))...)).UnsortedList()
}

// noteRevisions follows a change of a unit's stored revisions.
func (c *Catalog) noteRevisions(unit resource.Ref, deleted bool) {
	if deleted {
		c.views.Forget(unit)
	}
	refs := sets.New[resource.Ref]()
	for _, stored := range c.Revisions(unit) {
		refs.Insert(revision.Names(stored)...)
	}
	if len(refs) == 0 {
		c.named.Delete(unit)
	} else {
		c.named.Store(unit, refs)
	}
}

// MemberView answers as the catalog does, with each federated object as one member is to hold it. See revision.View.
type MemberView struct {
	catalog *Catalog
	member  string
}

// In returns a member's view of the federated objects.
func (c *Catalog) In(member string) MemberView { return MemberView{c, member} }

// Federated is nil for an object that is not to be written there yet.
func (m MemberView) Federated(ref resource.Ref) corev1alpha1.GenericFederatedObject {
	return m.catalog.For(m.member, ref).Federated
}

// AllFederated returns every federated object.
func (m MemberView) AllFederated() []corev1alpha1.GenericFederatedObject {
	return m.of(m.catalog.AllFederated(), func(resource.Ref) bool { return true })
}

// FederatedOfKind returns the federated objects whose sources have a kind.
func (m MemberView) FederatedOfKind(kind schema.GroupKind) []corev1alpha1.GenericFederatedObject {
	return m.of(m.catalog.FederatedOfKind(kind), func(ref resource.Ref) bool { return ref.GroupKind == kind })
}

// FederatedIn returns the federated objects in a namespace.
func (m MemberView) FederatedIn(namespace string) []corev1alpha1.GenericFederatedObject {
	return m.of(m.catalog.FederatedIn(namespace), func(ref resource.Ref) bool { return ref.Namespace == namespace })
}

// Needing returns the federated objects that need a source.
func (m MemberView) Needing(ref resource.Ref) []corev1alpha1.GenericFederatedObject {
	leaders := sets.New[resource.Ref]()
	for _, stored := range m.catalog.RevisionsNeeding(ref) {
		for _, object := range stored.Spec.Objects {
			if resource.HasNeed(object.Needs, ref) {
				leaders.Insert(resource.RevisionRef(object))
			}
		}
	}
	return slices.DeleteFunc(m.of(m.catalog.Needing(ref), leaders.Has), func(leader corev1alpha1.GenericFederatedObject) bool {
		return !resource.HasNeed(leader.GetSpec().Needs, ref)
	})
}

// of replaces some stored federated objects by their views, and adds those of the matching objects that only revisions name.
func (m MemberView) of(stored []corev1alpha1.GenericFederatedObject, matches func(resource.Ref) bool) (viewed []corev1alpha1.GenericFederatedObject) {
	staged := sets.New[resource.Ref]()
	for _, refs := range m.catalog.named.Range {
		for ref := range refs.(sets.Set[resource.Ref]) {
			if matches(ref) {
				staged.Insert(ref)
			}
		}
	}
	viewed = slices.DeleteFunc(stored, func(federated corev1alpha1.GenericFederatedObject) bool {
		if federated.GetSpec().Rollout != nil {
			staged.Insert(resource.SourceRef(federated))
		}
		return len(staged) > 0 && staged.Has(resource.SourceRef(federated))
	})
	for ref := range staged {
		if federated := m.Federated(ref); federated != nil {
			viewed = append(viewed, federated)
		}
	}
	return viewed
}
