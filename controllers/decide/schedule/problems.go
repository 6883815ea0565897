package schedule

import (
	"fmt"
	"slices"

	"k8s.io/utils/ptr"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/message"
)

// problems lists what is wrong with the decision that stands. attempt is the
// one just made, if any; while no member fits, every call makes one.
func problems(w *workload, f fleet, decision *corev1alpha1.Decision, attempt *draft) []corev1alpha1.Problem {
	members := chosen(decision)
	var found []corev1alpha1.Problem
	add := func(reason, cluster, format string, args ...any) {
		found = append(found, corev1alpha1.Problem{Reason: reason, Cluster: cluster, Message: fmt.Sprintf(format, args...)})
	}
	waiting, letIn := f.awaitingAdmission(), ""
	if len(waiting) > 0 {
		letIn = fmt.Sprintf(" To let in %s, run %s.", message.List(waiting, ", ", mostShown), w.rebalanceCommand())
	}
	switch {
	case w.noScheduling && len(members) == 0:
		add(ProblemNoScheduling, "", "No member is chosen because of annotation %s. Remove it to schedule this object.", corev1alpha1.NoSchedulingAnnotation)
	case attempt != nil && attempt.nothingFits != "":
		kept := ""
		if len(members) > 0 {
			kept = " The copies stay where they are."
		}
		hint := ""
		if want, found := w.newUnknownValue(); found && len(members) > 0 {
			hint = want.hint(w.Members)
		}
		add(ProblemNoMemberFits, "", "No member fits %s %s (%s).%s Change the policy, or join a member that fits.%s", w.PolicyKind, w.PolicyName, attempt.nothingFits, kept, hint)
	case decision.Unplaced > 0:
		total := decodeRecord(decision.Triggers).Total
		add(ProblemUnplacedReplicas, "", "Only %d of %d replicas fit (%s). Raise the bounds or weights in the policy, lower the replica count, or add a member.%s",
			total-decision.Unplaced, total, shares(members), letIn)
	}
	entries := byMember(decision)
	for _, m := range f {
		entry := entries[m.Name]
		if entry.Reason == ReasonStranded {
			add(ProblemNowhereToFailOver, m.Name, "%s is not ready and no other member can take over, so its copy stays. Bring it back, or let the policy use another member.%s", m.Name, letIn)
		}
		if entry.Reason == ReasonRejoined && ptr.Deref(entry.Replicas, 1) > 0 {
			add(ProblemSurplus, m.Name, "%s has rejoined and still runs its copy, although other members have taken over its work. Remove the surplus with %s.", m.Name, w.rebalanceCommand())
		}
		if entry.Chosen && m.unmatched {
			add(ProblemUnmatched, m.Name, "%s no longer matches %s %s (%s), so it keeps what it runs and gets no edits. Restore its labels, or move the work with \"flotilla drain %[1]s\" or %[5]s.",
				m.Name, w.PolicyKind, w.PolicyName, m.mismatch, w.rebalanceCommand())
		}
	}
	if upgraded := f.awaitingUpgrade(); len(upgraded) > 0 && !w.sticky && !w.noScheduling && w.roomForCopies(decision) > 0 {
		add(ProblemAwaitsRebalance, "", "It is not in %s, which joined or came to match before the hub was upgraded. To add it there, run %s.",
			message.List(upgraded, ", ", mostShown), w.rebalanceCommand())
	}
	return found
}

func shares(members []corev1alpha1.MemberDecision) string {
	parts := make([]string, len(members))
	for i, entry := range members {
		parts[i] = entry.Cluster + ": " + entry.Message
	}
	return message.List(parts, "; ", mostShown)
}

// unbalanced tells how to get the split that the policy describes.
func unbalanced(decision *corev1alpha1.Decision) []string {
	if slices.ContainsFunc(decision.Members, func(entry corev1alpha1.MemberDecision) bool { return entry.Reason == ReasonUndisturbed }) {
		return []string{"the split differs from the policy's because avoidDisruption moves no running replica; run flotilla rebalance to redo it"}
	}
	return nil
}
