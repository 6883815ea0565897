package decide

import (
	"slices"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide/schedule"
	"github.com/flotilla-sh/flotilla/controllers/message"
)

// mostUnknownListed keeps objects small when their policy names many members that have yet to join.
const mostUnknownListed = 10

// reportMisnamed looks for a likely typo: an edit that drops a member which runs the object,
// and adds a name or a label that no member has. It reports whether it found one.
func (f *federation) reportMisnamed(policy corev1alpha1.PolicyReference, outcome schedule.Outcome) bool {
	if typo := outcome.Typo; typo != nil {
		f.problem(ReasonMisnamedMember, "%s now asks for %s, which no member has, and leaves out %s. Copies stay as they are until you correct it or a member has it.%s",
			f.setBy(policy, typo.Annotation), typo.Wanted, typo.Dropped, typo.Hint)
		return true
	}

	// If no member fitted last time, the names that were unknown then have not been carried out yet.
	kept := slices.ContainsFunc(orZero(f.previous.Decision).Members, func(entry corev1alpha1.MemberDecision) bool { return entry.Reason == schedule.ReasonKept })
	listed := outcome.Unknown[:min(len(outcome.Unknown), mostUnknownListed)]
	i := slices.IndexFunc(listed, func(name string) bool {
		_, known := f.previousProblem(ReasonUnknownMember, name)
		return !known || kept
	})
	if i < 0 {
		return false
	}
	running := chosen(f.previous.Decision)
	for _, entry := range orZero(outcome.Decision).Members {
		if _, runs := running[entry.Cluster]; runs && entry.Reason == schedule.ReasonNotInPlacement {
			f.problem(ReasonMisnamedMember, "%s now names %q, which is not a member, and not %s. Copies stay as they are until you correct it or it joins.%s",
				f.setBy(policy, corev1alpha1.PlacementsAnnotation), listed[i], entry.Cluster, f.memberHint(listed[i]))
			return true
		}
	}
	return false
}

func (f *federation) reportUnknown(policy corev1alpha1.PolicyReference, names []string) {
	for _, name := range names[:min(len(names), mostUnknownListed)] {
		f.problemIn(name, ReasonUnknownMember, "%s names %q, which is not a member.%s", f.setBy(policy, corev1alpha1.PlacementsAnnotation), name, f.memberHint(name))
	}
}

// setBy names what holds a setting: the annotation that replaces it, if the source has that, or else the policy.
func (f *federation) setBy(policy corev1alpha1.PolicyReference, annotation string) string {
	if f.source.GetAnnotations()[annotation] != "" {
		return "Annotation " + annotation
	}
	return policyName(policy)
}

func (f *federation) memberHint(name string) string {
	var names []string
	for _, member := range f.world.Members() {
		names = append(names, member.Name)
	}
	return message.Hint(name, names)
}
