package schedule

import (
	"maps"
	"slices"

	"github.com/flotilla-sh/flotilla/controllers/decide/schedule/split"
)

var noReadyNodeVerdict = verdict{ReasonNotReady, "has no ready node"}

// withLastResorts returns the fleet with the members let in that only lack a ready node, and whether there are any.
// It is for an object that no other member fits, and that may be what those nodes wait for. Running work never moves there.
func (f fleet) withLastResorts() (lenient fleet, found bool) {
	for _, m := range f {
		if m.running {
			return nil, false
		}
		if m.rejected == noReadyNodeVerdict {
			m, found = m.withRejection(verdict{}), true
		}
		lenient = append(lenient, m)
	}
	return lenient, found
}

// whyNoNewReplicas says why a replica that a member gains would not start now; "" if it would.
func (m *member) whyNoNewReplicas() string {
	switch {
	case !m.ready:
		return "was not ready"
	case m.behind:
		return "was paused and not able"
	case m.lacksNodes:
		return "had no ready node"
	}
	return ""
}

// splitAroundAbsent divides the replicas so that a member which is behind, or has no ready node, gains only those which no other can take.
// Left unplaced, they would not start when it returns, and a drain would stop them with no handover. members are in the order of f.
func (w *workload) splitAroundAbsent(f fleet, members []split.Candidate, divide func(*workload, []split.Candidate) split.Result) split.Result {
	capped := slices.Clone(members)
	var avoided []split.Candidate
	for i, m := range members {
		if f[i].whyNoNewReplicas() != "" {
			capped[i].Max, capped[i].Min = min(m.Max, m.Current), min(m.Min, m.Current)
			avoided = append(avoided, m)
		}
	}
	first := divide(w, capped)
	rest := *w
	if rest.total -= first.Replicas.Sum(); rest.total <= 0 || len(avoided) == 0 {
		return first
	}

	for _, m := range avoided {
		rest.total += first.Replicas[m.Name]
		delete(first.Replicas, m.Name)
	}
	second, all := divide(&rest, avoided), split.Result{Replicas: split.Counts{}, Target: split.Counts{}}
	for _, part := range []split.Result{first, second} {
		maps.Copy(all.Replicas, part.Replicas)
		maps.Copy(all.Target, part.Target)
	}
	return all
}
