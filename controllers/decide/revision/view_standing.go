package revision

import (
	"cmp"
	"slices"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// standing is where one member stands in one unit.
type standing struct {
	unit resource.Ref
	// revisions are all that are stored, oldest first.
	revisions []*fleetv1alpha1.FleetRevision
	// own is nil if the member is to hold none. reached is the latest that it has been given.
	own, reached *fleetv1alpha1.FleetRevision
	// left are the revisions whose other objects it is to remove.
	left []*fleetv1alpha1.FleetRevision
	// ending says that the member or the unit's namespace is being deleted.
	ending bool
}

// listed is an object of a revision. The zero value is none.
type listed struct {
	*fleetv1alpha1.RevisionObject
	revision *fleetv1alpha1.FleetRevision
}

func (l listed) found() bool { return l.RevisionObject != nil }

func standingOf(hub Hub, member *corev1alpha1.FederatedCluster, unit resource.Ref) standing {
	s := standing{unit: unit, revisions: hub.Revisions(unit)}
	// An unjoin and the deletion of a namespace are orders for all that any revision has sent.
	if namespace := hub.Namespace(unit.Namespace); member.DeletionTimestamp != nil || namespace == nil || namespace.DeletionTimestamp != nil {
		s.left, s.ending = s.revisions, true
		return s
	}
	entry, _ := resource.RolloutEntry(hub.Rollout(unit), member)
	for _, revision := range s.revisions {
		number := revision.Spec.Revision
		if number == entry.Revision {
			s.own = revision
		} else if slices.Contains(entry.Leaving, number) {
			s.left = append(s.left, revision)
		}
		if number == max(entry.Revision, entry.Reached) {
			s.reached = revision
		}
	}
	if s.own == nil && entry.Revision != 0 {
		// Without its own revision, nothing tells which of the others' objects it lacks.
		s.left = nil
	}
	return s
}

// view is an empty view in this unit.
func (s standing) view() View {
	if s.own == nil {
		return View{Unit: s.unit}
	}
	return View{Unit: s.unit, Revision: s.own.Spec.Revision}
}

// entry returns the version that the member is to hold. One that holds data never goes back.
func (s standing) entry(ref resource.Ref) listed {
	if latest := entryIn(ref, s.reached); s.own != nil && outlastsRollback(ref) && latest.found() {
		return latest
	}
	return entryIn(ref, s.own)
}

func outlastsRollback(ref resource.Ref) bool {
	return resource.IsStorage(ref.GroupKind) || ref.GroupKind == resource.CRDKind
}

// entryIn returns an object's entry in the last of some revisions that lists it. A revision may be nil.
func entryIn(ref resource.Ref, revisions ...*fleetv1alpha1.FleetRevision) listed {
	for _, revision := range slices.Backward(revisions) {
		if revision == nil {
			continue
		}
		for i := range revision.Spec.Objects {
			if object := &revision.Spec.Objects[i]; object.Name == ref.Name && resource.RevisionRef(*object) == ref {
				return listed{object, revision}
			}
		}
	}
	return listed{}
}

// UnitsOf names the units of some revisions, sorted.
func UnitsOf(revisions ...*fleetv1alpha1.FleetRevision) (units []resource.Ref) {
	for _, revision := range revisions {
		if unit := UnitOf(revision); !slices.Contains(units, unit) {
			units = append(units, unit)
		}
	}
	slices.SortFunc(units, func(a, b resource.Ref) int { return cmp.Compare(a.Key(), b.Key()) })
	return units
}
