package view

import (
	"fmt"
	"slices"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/overview"
)

// maxOutdated objects are named for each member that is behind; JSON has them all.
const maxOutdated = 5

// absences says who is behind, since when, and on which versions.
func (s *textBuilder) absences(absences []overview.Absence) {
	if len(absences) > 0 {
		s.line("")
	}
	for _, absence := range absences[:min(len(absences), maxProblems)] {
		s.line("%s", absenceLine(absence))
		for _, line := range outdatedLines(absence) {
			s.line("  %s", line)
		}
	}
	if len(absences) > maxProblems {
		s.line("and %d more; -o json lists them all", len(absences)-maxProblems)
	}
}

func absenceLine(absence overview.Absence) string {
	text := health.DescribeAbsence(absence.Member, absence.Reason, absence.Since)
	if len(absence.Outdated) == 0 {
		return text + "."
	}
	return fmt.Sprintf("%s and lacks the current version of %s:", text, plural(len(absence.Outdated), "object"))
}

func outdatedLines(absence overview.Absence) (lines []string) {
	for _, c := range absence.Outdated[:min(len(absence.Outdated), maxOutdated)] {
		lines = append(lines, c.Argument()+namespaceFlag(c.Ref)+": "+health.DescribeVersion(&corev1alpha1.Behind{Version: c.Version, Outdated: true}))
	}
	if more := len(absence.Outdated) - len(lines); more > 0 {
		lines = append(lines, fmt.Sprintf(`and %d more; "flotilla status -o json" lists them all`, more))
	}
	return lines
}

// memberBehindLines are empty for a member that is current.
func (s state) memberBehindLines(member string) []string {
	absences := s.Absences()
	i := slices.IndexFunc(absences, func(absence overview.Absence) bool { return absence.Member == member })
	if i < 0 {
		return nil
	}
	return append([]string{absenceLine(absences[i])}, outdatedLines(absences[i])...)
}

// behindLines say which of an object's members are behind, and whether tools wait for them.
func (s state) behindLines(hub health.Hub, o *overview.Object) []string {
	var lines, members []string
	for _, member := range o.Placed {
		if behind := s.Behind(o, member); behind != nil {
			lines, members = append(lines, health.DescribeBehind(member, behind)), append(members, member)
		}
	}
	if len(members) == 0 || !o.RunsPods && !o.HasConditions {
		return lines
	}
	switch waits := "Its status on the hub waits for " + shortList(members); {
	case len(health.Skipped(hub, o.Federated)) > 0:
		return append(lines, "Its status on the hub does not wait for "+shortList(members)+".")
	case o.Spec.Decision != nil && o.Spec.Decision.Mode == corev1alpha1.SchedulingModeDivide:
		return append(lines, waits+", since its replicas are divided.")
	case len(members) == len(o.Placed):
		return append(lines, waits+", since it is in no other member.")
	default:
		return append(lines, waits+". A Duplicate policy with absentMembers: Skip would not.")
	}
}
