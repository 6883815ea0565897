package schedule

import (
	"slices"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// mostDepartedRecorded keeps objects small in a fleet whose members come and go.
const mostDepartedRecorded = 16

// hasRejoined reports whether a member had the object when it left the fleet. It is then no newcomer that a policy could keep out.
func (w *workload) hasRejoined(m *member) bool { return slices.Contains(w.last.Departed, m.Name) }

// departed lists the members that left the fleet with the object, and are not among the entries chosen now.
func (w *workload) departed(f fleet, entries []corev1alpha1.MemberDecision) []string {
	if w.Previous == nil {
		return nil
	}
	names := slices.Clone(w.last.Departed)
	for _, entry := range w.Previous.Members {
		gaveUpCopy := entry.Reason == ReasonTerminating && w.last.Members[entry.Cluster].Excluded == ""
		if (entry.Chosen || gaveUpCopy) && !f.has(entry.Cluster) && !slices.Contains(names, entry.Cluster) {
			names = append(names, entry.Cluster)
		}
	}
	names = slices.DeleteFunc(names, func(name string) bool {
		return slices.ContainsFunc(entries, func(entry corev1alpha1.MemberDecision) bool { return entry.Chosen && entry.Cluster == name })
	})
	return names[max(0, len(names)-mostDepartedRecorded):]
}

// reclaim chooses the members that have rejoined with their copies still running, so that those get edits again.
// Other members may have taken the work over meanwhile. The surplus is then reported, and nothing is stopped.
func (d *draft) reclaim(w *workload, f fleet) {
	if len(w.last.Departed) == 0 || w.CopyIn == nil {
		return
	}
	added, _ := d.count()
	room, divided := w.roomForCopies(w.Previous)-added, w.Previous.Mode == corev1alpha1.SchedulingModeDivide
	for _, m := range f {
		if !w.hasRejoined(m) || m.rejected.reason != "" || m.DeletionTimestamp != nil || d.entries[m.Name].Chosen {
			continue
		}
		surplus := verdict{ReasonRejoined, "rejoined with its copy still running"}
		switch running := w.CopyIn(m.Name); {
		case running == nil || running.GetDeletionTimestamp() != nil:
		case divided:
			d.choose(m.Name, new(resource.CountAt(running, w.Type.Spec.PathDefinition.ReplicasSpec)), surplus)
		case room > 0:
			d.choose(m.Name, nil, selectedVerdict)
			room--
		default:
			d.choose(m.Name, nil, surplus)
		}
	}
}

// incumbent reports whether a member holds one of the places that maxClusters allows.
func (m *member) incumbent() bool { return m.before.Chosen && m.before.Reason != ReasonRejoined }

// withoutSurplus drops the rejoined members that would take a sticky workload beyond maxClusters.
func (w *workload) withoutSurplus(current fleet) fleet {
	if w.maxClusters == nil || int64(len(current))+w.retainedMembers <= *w.maxClusters {
		return current
	}
	return slices.DeleteFunc(slices.Clone(current), func(m *member) bool { return !m.incumbent() })
}
