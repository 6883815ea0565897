package schedule

import (
	"maps"
	"slices"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
)

// Recall is for an object that runs although its decision is lost. It returns an input from which
// Decide makes a new decision that leaves the replicas where they run, as far as the policy allows those members.
func Recall(in Input, running map[string]*int64) Input {
	w, err := readWorkload(in)
	if err != nil {
		return in // Decide reports it.
	}
	// A record without the object's digest asks for a decision. The rest says that no rebalance or new ranking is due.
	r := w.record()
	r.Object, r.Members = "", map[string]memberRecord{}
	for _, cluster := range in.Members {
		// Nothing shows that an edit of the policy left such a member out, so it is taken to have lost its labels.
		if _, runs := running[cluster.Name]; runs && w.mismatch(cluster) != "" {
			r.Members[cluster.Name] = memberRecord{Unmatched: true}
		}
	}
	in.Previous, in.AvoidDisruption = &corev1alpha1.Decision{Mode: w.mode, Triggers: r.encode()}, true
	for _, name := range slices.Sorted(maps.Keys(running)) {
		in.Previous.Members = append(in.Previous.Members, corev1alpha1.MemberDecision{
			Cluster: name, Chosen: true, Replicas: running[name], Reason: ReasonUndisturbed, Message: "runs there already",
		})
	}
	return in
}
