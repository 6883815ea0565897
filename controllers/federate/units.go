package federate

import (
	"slices"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/catalog"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// AnyRollout notes nothing: a policy that gets a rollout queues the objects that it binds, and they their followers.
func (w *world) AnyRollout() bool { return w.c.Catalog.AnyRollout() }

func (w *world) Joined(stored corev1alpha1.GenericFederatedObject) bool {
	unit, _ := resource.UnitOf(stored)
	revisions, ref := w.read(catalog.Revision, unit).Revisions(unit), resource.SourceRef(stored)
	return len(revisions) > 0 && !slices.ContainsFunc(revisions, func(revision *fleetv1alpha1.FleetRevision) bool {
		return !slices.ContainsFunc(revision.Spec.Objects, func(listed fleetv1alpha1.RevisionObject) bool { return resource.RevisionRef(listed) == ref })
	})
}

func (w *world) HeldBy(member string, stored corev1alpha1.GenericFederatedObject) (corev1alpha1.GenericFederatedObject, int64) {
	view := w.c.Catalog.For(member, resource.SourceRef(stored))
	if view.Held {
		return nil, view.Revision
	}
	return view.Federated, view.Revision
}
