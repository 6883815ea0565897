package snapshot

import (
	"slices"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide/revision"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// Views returns every object as a member is to hold it, those that only a revision still has included.
// The contents must have the FleetRollouts, FleetRevisions, Removals and namespaces.
func (w *World) Views(member *corev1alpha1.FederatedCluster) (map[resource.Ref]revision.View, error) {
	views, cache := map[resource.Ref]revision.View{}, new(revision.Cache)
	for ref := range w.Objects {
		views[ref] = cache.For(viewHub{w}, member, ref)
	}
	for _, stored := range w.revisions {
		for _, ref := range revision.Names(stored) {
			if _, known := views[ref]; !known {
				views[ref] = cache.For(viewHub{w}, member, ref)
			}
		}
	}
	return views, w.Err
}

// viewHub is a revision.Hub that gets each template from the hub when it is needed.
type viewHub struct{ *World }

func (h viewHub) RevisionTemplate(namespace, name string) *fleetv1alpha1.RevisionTemplate {
	return fetch(h.World, namespace, name, &fleetv1alpha1.RevisionTemplate{})
}

func (h viewHub) Removals(ref resource.Ref) []*fleetv1alpha1.Removal {
	return slices.DeleteFunc(slices.Clone(h.Contents.Removals), func(removal *fleetv1alpha1.Removal) bool { return resource.RemovedRef(removal) != ref })
}

func (h viewHub) RevisionsListing(ref resource.Ref) []*fleetv1alpha1.FleetRevision {
	return h.revisionsWith(func(object fleetv1alpha1.RevisionObject) bool { return resource.RevisionRef(object) == ref })
}

func (h viewHub) RevisionsNeeding(ref resource.Ref) []*fleetv1alpha1.FleetRevision {
	return h.revisionsWith(func(object fleetv1alpha1.RevisionObject) bool {
		return resource.HasNeed(object.Needs, ref)
	})
}

func (h viewHub) revisionsWith(matches func(fleetv1alpha1.RevisionObject) bool) []*fleetv1alpha1.FleetRevision {
	return slices.DeleteFunc(slices.Clone(h.revisions), func(stored *fleetv1alpha1.FleetRevision) bool {
		return !slices.ContainsFunc(stored.Spec.Objects, matches)
	})
}
