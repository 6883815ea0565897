package snapshot

import (
	"cmp"
	"slices"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide/revision"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// InUnit returns the federated objects of a unit, in no order.
func (c *Contents) InUnit(unit resource.Ref) (found []corev1alpha1.GenericFederatedObject) {
	for _, federated := range c.Objects {
		if its, _ := resource.UnitOf(federated); its == unit {
			found = append(found, federated)
		}
	}
	return found
}

// OwedIn returns the OwedJobs of a namespace.
func (c *Contents) OwedIn(namespace string) []*fleetv1alpha1.OwedJob {
	return slices.DeleteFunc(slices.Clone(c.OwedJobs), func(owed *fleetv1alpha1.OwedJob) bool { return owed.Namespace != namespace })
}

// Revisions returns a unit's stored revisions, oldest first.
func (c *Contents) Revisions(unit resource.Ref) []*fleetv1alpha1.FleetRevision {
	found := slices.DeleteFunc(slices.Clone(c.revisions), func(stored *fleetv1alpha1.FleetRevision) bool {
		return revision.UnitOf(stored) != unit
	})
	slices.SortFunc(found, func(a, b *fleetv1alpha1.FleetRevision) int { return cmp.Compare(a.Spec.Revision, b.Spec.Revision) })
	return found
}

// RevisionTemplate finds none. A revision's digests tell what differs, so only World.Views reads the content.
func (*Contents) RevisionTemplate(_, _ string) *fleetv1alpha1.RevisionTemplate { return nil }
