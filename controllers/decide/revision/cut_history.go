package revision

import (
	"encoding/json"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide/stages"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

const (
	// KeptHistory is how many revisions are kept beside those that a member or an undo needs.
	KeptHistory = 10
	// MaxBytes is the most that a revision's list of objects and override rules may come to. It is within etcd's default limit of 1.5 MiB.
	MaxBytes = 1280 << 10
)

// CheckSize refuses a revision that is too large to store. The objects' content is stored apart, and does not count.
func CheckSize(revision *fleetv1alpha1.FleetRevision) error {
	text, _ := json.Marshal(revision.Spec) // Its values were decoded from JSON.
	if len(text) <= MaxBytes {
		return nil
	}
	return fmt.Errorf("the list of the unit's %d objects, with their placement and override rules, comes to %d KiB, and the limit is %d KiB. Bind some of them to another policy",
		len(revision.Spec.Objects), (len(text)+1023)>>10, MaxBytes>>10)
}

// Kept returns the numbers of the stored revisions that stay. They are sorted, oldest first.
func Kept(stored []*fleetv1alpha1.FleetRevision, status *fleetv1alpha1.FleetRolloutStatus) sets.Set[int64] {
	// An uninstall leaves no history, since that would hold the application's Secrets.
	var since int64
	for _, revision := range stored {
		if revision.Spec.Baseline && revision.Spec.Revision <= status.Revision {
			since = revision.Spec.Revision
		}
	}
	kept := sets.New(status.Revision, status.GoodRevision)
	for _, member := range status.Members {
		kept.Insert(member.Revision, member.Reached).Insert(member.Leaving...)
	}
	if before := beforeGood(status); before >= since {
		kept.Insert(before)
	}

	// The newest revision that lists a deleted object says where it was placed.
	needed, inNewer := sets.New[resource.Ref](), sets.New[resource.Ref]()
	for _, revision := range stored {
		if kept.Has(revision.Spec.Revision) {
			needed = needed.Union(sets.KeySet(listingsOf(revision)))
		}
	}
	spare := KeptHistory
	for _, revision := range slices.Backward(stored) {
		number, lists := revision.Spec.Revision, sets.KeySet(listingsOf(revision))
		switch {
		case kept.Has(number):
		case number > status.Revision || lists.Difference(inNewer).Intersection(needed).Len() > 0:
			kept.Insert(number)
		case spare > 0 && number >= since:
			kept.Insert(number)
			spare--
		}
		inNewer = inNewer.Union(lists)
	}
	return kept
}

// beforeGood returns the last revision that was complete before the good one, or 0.
func beforeGood(status *fleetv1alpha1.FleetRolloutStatus) int64 {
	return stages.UndoTarget(&fleetv1alpha1.FleetRolloutStatus{Revision: status.GoodRevision, GoodRevision: status.GoodRevision, History: status.History})
}

// Common returns the good revision if no member has a later one, and otherwise 0.
func Common(status *fleetv1alpha1.FleetRolloutStatus) int64 {
	if slices.ContainsFunc(status.Members, func(member fleetv1alpha1.RolloutMember) bool { return member.Revision > status.GoodRevision }) {
		return 0
	}
	return status.GoodRevision
}

// History returns the rollout's history with one entry for each stored revision up to latest.
func (u *Unit) History(latest int64) (history []fleetv1alpha1.RevisionSummary) {
	var before *fleetv1alpha1.FleetRevision
	for _, revision := range u.Stored {
		number := revision.Spec.Revision
		if at := slices.IndexFunc(u.status.History, func(summary fleetv1alpha1.RevisionSummary) bool { return summary.Revision == number }); at >= 0 {
			history = append(history, u.status.History[at])
		} else if number <= latest {
			history = append(history, fleetv1alpha1.RevisionSummary{Revision: number, Created: revision.CreationTimestamp, Changes: u.Describe(before, revision)})
		}
		if before = revision; revision.Annotations[EndedAnnotation] != "" {
			before = nil
		}
	}
	return history
}
