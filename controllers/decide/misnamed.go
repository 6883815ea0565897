package decide

import (
	"slices"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide/schedule"
	"github.com/flotilla-sh/flotilla/controllers/message"
)

// mostUnknownListed keeps objects small when their policy names many members that have yet to join.
const mostUnknownListed = 10

// reportMisnamed looks for a likely typo: a policy edit that drops a member which runs the object,
// and adds a name that no member has. It reports whether it found one.
func (f *federation) reportMisnamed(policy corev1alpha1.PolicyReference, outcome schedule.Outcome) bool {
	listed := outcome.Unknown[:min(len(outcome.Unknown), mostUnknownListed)]
	i := slices.IndexFunc(listed, func(name string) bool {
		_, known := f.previousProblem(ReasonUnknownMember, name)
		return !known
	})
	if i < 0 {
		return false
	}
	running := chosen(f.previous.Decision)
	for _, entry := range orZero(outcome.Decision).Members {
		if _, runs := running[entry.Cluster]; runs && entry.Reason == schedule.ReasonNotInPlacement {
			f.problem(ReasonMisnamedMember, "%s now names %q, which is not a member, and not %s. Copies stay as they are until you correct it or it joins.%s",
				policyName(policy), listed[i], entry.Cluster, f.memberHint(listed[i]))
			return true
		}
	}
	return false
}

func (f *federation) reportUnknown(policy corev1alpha1.PolicyReference, names []string) {
	for _, name := range names[:min(len(names), mostUnknownListed)] {
		f.problemIn(name, ReasonUnknownMember, "%s names %q, which is not a member.%s", policyName(policy), name, f.memberHint(name))
	}
}

func (f *federation) memberHint(name string) string {
	var names []string
	for _, member := range f.world.Members() {
		names = append(names, member.Name)
	}
	return message.Hint(name, names)
}
