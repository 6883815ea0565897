package schedule

import (
	"fmt"
	"slices"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/message"
)

// problems lists what is wrong with the decision that stands. attempt is the
// one just made, if any; while no member fits, every call makes one.
func problems(w *workload, decision *corev1alpha1.Decision, attempt *draft) []corev1alpha1.Problem {
	members := chosen(decision)
	var found []corev1alpha1.Problem
	add := func(reason, cluster, format string, args ...any) {
		found = append(found, corev1alpha1.Problem{Reason: reason, Cluster: cluster, Message: fmt.Sprintf(format, args...)})
	}
	switch {
	case w.frozen && len(members) == 0:
		add(ProblemFrozen, "", "No member is chosen because of annotation %s. Remove it to schedule this object.", corev1alpha1.NoSchedulingAnnotation)
	case attempt != nil && attempt.nothingFits != "":
		kept := ""
		if len(members) > 0 {
			kept = " The copies stay where they are."
		}
		add(ProblemNoMemberFits, "", "No member fits %s %s (%s).%s Change the policy, or join a member that fits.", w.PolicyKind, w.PolicyName, attempt.nothingFits, kept)
	case decision.Unplaced > 0:
		total := decodeRecord(decision.Triggers).Total
		add(ProblemUnplacedReplicas, "", "Only %d of %d replicas fit (%s). Raise the bounds or weights in the policy, lower the replica count, or add a member.",
			total-decision.Unplaced, total, shares(members))
	}
	for _, entry := range members {
		if entry.Reason == ReasonStranded {
			add(ProblemNowhereToFailOver, entry.Cluster, "%s is not ready and no other member can take over, so its copy stays. Bring it back, or let the policy use another member.", entry.Cluster)
		}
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
