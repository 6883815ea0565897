package schedule

import (
	"maps"
	"slices"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
)

// amend brings the previous decision up to date with the fleet, and moves nothing. It takes in the entries of
// added, drops the members that have left, and says which have stopped matching. It returns the previous decision
// itself if there is nothing to store. Changes that the policy defers stay unrecorded, and so stay deferred.
func amend(w *workload, f fleet, added *draft) *corev1alpha1.Decision {
	decision, r := *w.Previous, w.last
	decision.Members, r.Members = make([]corev1alpha1.MemberDecision, 0, len(f)), make(map[string]memberRecord, len(f))
	for _, m := range f {
		entry, isNew := added.entries[m.Name]
		if objection := w.objection(m); !isNew && w.mustRecord(m) {
			entry, isNew = corev1alpha1.MemberDecision{Cluster: m.Name, Reason: objection.reason, Message: objection.message}, true
		}
		seen, known := w.last.Members[m.Name]
		switch {
		case isNew:
			seen, known = w.recordMember(m, entry), true
		case m.before.Cluster == "":
			continue
		case m.before.Chosen:
			entry, seen = w.withMatch(m, m.before), w.recordMatch(m, seen)
		default:
			entry = m.before
		}
		decision.Members = append(decision.Members, entry)
		if known {
			r.Members[m.Name] = seen
		}
	}

	// Unchanged entries share their pointers to replica counts, so == compares them.
	unchanged := slices.Equal(decision.Members, w.Previous.Members)
	if r.Version == 0 {
		// An older record lacks the labels that its members matched with, which alone is not worth a write.
		unchanged = unchanged && !w.needsNewRecord() && maps.EqualFunc(r.Members, w.last.Members, func(a, b memberRecord) bool { return a.Unmatched == b.Unmatched })
		r.Version, r.Wanted = recordVersion, w.hashWanted()
	} else {
		unchanged = unchanged && maps.Equal(r.Members, w.last.Members)
	}
	if unchanged {
		return w.Previous
	}
	r.Departed = w.departed(f, decision.Members)
	decision.Triggers = r.encode()
	return decision.DeepCopy()
}

// mustRecord reports whether a later decision could not tell why a member is left out, unless that is stored now.
// Most joins are not stored, so that one member joining does not rewrite every object.
func (w *workload) mustRecord(m *member) bool {
	switch {
	case m.excluded == excludedByUpgrade:
		return w.last.Members[m.Name].Excluded == ""
	case m.before.Cluster != "":
		return false
	case m.excluded != "":
		return w.listsMembersItself()
	}
	// Otherwise a member that comes to match would pass for one that has just joined.
	return m.mismatch != "" && w.onRelabel() == reactionIgnore && w.onJoin() != reactionIgnore && filterPlacement(w, m).reason == ""
}

// needsNewRecord reports whether a record of version 0 must be replaced at once: to tell the members that join
// from now on from those that joined before the upgrade, or a mistyped value from one that was there already.
func (w *workload) needsNewRecord() bool {
	adds := !w.sticky && (w.onJoin() == reactionAdd || w.onRelabel() == reactionAdd)
	return adds || slices.ContainsFunc(w.wanted(), func(want wantedValue) bool { return !want.existsIn(w.Members) })
}
