package schedule

import (
	"context"
	"math"
	"slices"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
)

// reaction is what a policy does about a change in the fleet.
type reaction int

const (
	// reactionAdd gives a copy to a member that comes to fit, and changes nothing else.
	reactionAdd reaction = iota
	reactionDecide
	reactionIgnore
)

func reactionTo(on, explicit bool) reaction {
	switch {
	case on:
		return reactionDecide
	case explicit:
		return reactionIgnore
	}
	return reactionAdd
}

func (w *workload) onJoin() reaction {
	return reactionTo(w.rescheduleWhen().ClusterJoined, w.rescheduleWhen().ClusterJoinedSet)
}

func (w *workload) onRelabel() reaction {
	return reactionTo(w.rescheduleWhen().ClusterLabelsChanged, w.rescheduleWhen().ClusterLabelsChangedSet)
}

// exclusion is why a member is kept out although it may fit. Its values are stored.
type exclusion string

const (
	excludedByJoin   exclusion = "j"
	excludedByLabels exclusion = "l"
	// excludedByUpgrade is a member that came to fit under a release that did not add such members.
	excludedByUpgrade exclusion = "u"
)

// exclude marks the members that the policy keeps out. A policy's objects are decided one by one, so only what reaches
// them all may let a member in. Otherwise a scale or a failover would send it a Deployment without its NetworkPolicy.
func (f fleet) exclude(w *workload, now record) {
	if w.admitsAll(now) {
		return
	}
	anyExcluded, anyUsable := false, false
	for _, m := range f {
		m.excluded = w.exclusionOf(m, now)
		anyExcluded = anyExcluded || m.excluded != ""
		anyUsable = anyUsable || (m.excluded == "" && w.allows(m))
	}
	// A policy that has no other member left moves all of its objects alike.
	if anyExcluded && !anyUsable && !w.choosesForItself() {
		for _, m := range f {
			m.excluded = ""
		}
	}
}

// admitsAll reports whether this is a first placement, or the user has asked for a new choice.
func (w *workload) admitsAll(now record) bool {
	if w.Previous == nil {
		return true
	}
	neverPlaced := !w.last.Displaced && !slices.ContainsFunc(w.Previous.Members, func(entry corev1alpha1.MemberDecision) bool { return entry.Chosen })
	otherPolicy := w.Previous.PolicyKind != w.PolicyKind || w.Previous.PolicyName != w.PolicyName
	policyEdited := now.Policy != w.last.Policy && w.rescheduleWhen().PolicyContentChanged
	return neverPlaced || otherPolicy || policyEdited || now.Rebalance != w.last.Rebalance
}

func (w *workload) exclusionOf(m *member, now record) exclusion {
	last, listed := w.last.Members[m.Name], filterPlacement(w, m).reason == ""
	if m.before.Chosen || !listed || w.hasRejoined(m) {
		return ""
	}
	// To name a member in an edit of the object's own placement list is to ask for it.
	joined := m.before.Cluster == "" && (!w.listsMembersItself() || now.Object == w.last.Object)
	didNotMatch := last.Mismatch || m.before.Reason == ReasonLabelsMismatch
	cameToMatch := didNotMatch && m.mismatch == "" && last.Labels != hashLabels(m.Labels)

	switch {
	case w.onJoin() == reactionIgnore && (joined || last.Excluded == excludedByJoin):
		return excludedByJoin
	case w.onRelabel() == reactionIgnore && (cameToMatch || last.Excluded == excludedByLabels):
		return excludedByLabels
	case last.Excluded == excludedByUpgrade:
		return excludedByUpgrade
	case w.last.Version > 0 || m.mismatch != "":
		return ""
	case joined && w.onJoin() == reactionAdd && m.CreationTimestamp.Unix() < w.HubStarted.Unix(), cameToMatch && w.onRelabel() == reactionAdd:
		return excludedByUpgrade
	}
	return ""
}

// allows reports whether the policy can use a member, going only by what is the same for all its objects.
func (w *workload) allows(m *member) bool {
	matches := m.mismatch == "" || (m.unmatched && !w.releases(m))
	return matches && filterPlacement(w, m).reason == "" && m.taints.noExecute == nil && m.DeletionTimestamp == nil
}

func (w *workload) listsMembersItself() bool {
	return w.annotations[corev1alpha1.PlacementsAnnotation] != ""
}

// choosesForItself reports whether annotations may allow the object other members than the rest of its policy's objects.
func (w *workload) choosesForItself() bool {
	return w.listsMembersItself() || slices.ContainsFunc(
		[]string{corev1alpha1.ClusterSelectorAnnotation, corev1alpha1.AffinityAnnotation, corev1alpha1.TolerationsAnnotation},
		func(key string) bool { return w.annotations[key] != "" })
}

// objection is why a member is no candidate; zero if it is one.
func (w *workload) objection(m *member) verdict {
	var why string
	switch {
	case m.rejected.reason != "" || m.excluded == "":
		return m.rejected
	case m.excluded == excludedByJoin:
		why = "joined later, and rescheduleWhen.clusterJoined is false"
	case m.excluded == excludedByLabels:
		why = "came to match later, and rescheduleWhen.clusterLabelsChanged is false"
	default:
		why = "joined or came to match before the hub was upgraded"
	}
	return verdict{ReasonNotAdmitted, why + ", so it waits for " + w.rebalanceCommand()}
}

// RebalanceCommand covers a whole policy, so that an application moves as one. A cluster-wide policy has no namespace.
func RebalanceCommand(namespace, policy string) string {
	command := "flotilla rebalance --policy " + policy
	if namespace != "" {
		command += " -n " + namespace
	}
	return command
}

func (w *workload) rebalanceCommand() string {
	return `"` + RebalanceCommand(w.PolicyNamespace, w.PolicyName) + `"`
}

// awaitingAdmission names the members that would be candidates, were they not excluded.
func (f fleet) awaitingAdmission() (names []string) {
	for _, m := range f {
		if m.excluded != "" && m.rejected.reason == "" {
			names = append(names, m.Name)
		}
	}
	return names
}

// awaitingUpgrade names those of them that only the upgrade keeps out.
func (f fleet) awaitingUpgrade() []string {
	return slices.DeleteFunc(slices.Clone(f), func(m *member) bool { return m.excluded != excludedByUpgrade }).awaitingAdmission()
}

// roomForCopies is how many members can be added to a decision without moving anything.
func (w *workload) roomForCopies(decision *corev1alpha1.Decision) int64 {
	switch {
	case w.divide || decision.Mode == corev1alpha1.SchedulingModeDivide:
		return 0
	case w.maxClusters == nil:
		return math.MaxInt64
	}
	return max(0, *w.maxClusters-int64(len(chosen(decision))))
}

// admit drafts the entries of the members that have come to fit. Unlike a new decision, it
// touches no chosen member, whatever else has changed and even without avoidDisruption.
func admit(ctx context.Context, w *workload, f, newcomers fleet) (*draft, error) {
	d := newDraft(w)
	if len(newcomers) == 0 || w.roomForCopies(w.Previous) == 0 {
		return d, nil
	}
	var offered fleet
	for _, m := range f {
		if m.before.Chosen {
			offered = append(offered, m.withRejection(verdict{}))
		} else if newcomers.has(m.Name) {
			offered = append(offered, m)
		}
	}
	s := &selection{workload: w, stay: true, rejected: map[string]verdict{}}
	if err := s.run(ctx, offered); err != nil {
		return nil, err
	}

	// A select webhook that prefers a newcomer to a chosen member has not asked for one more.
	places := int64(len(s.candidates))
	for _, m := range s.feasible {
		if m.before.Chosen {
			places--
		}
	}
	places = min(places, w.roomForCopies(w.Previous))
	for _, m := range newcomers {
		d.skip(m.Name, s.rejected[m.Name])
	}
	for _, c := range s.candidates {
		switch {
		case c.before.Chosen:
		case places > 0:
			d.choose(c.Name, nil, selectedVerdict)
			places--
		default:
			d.skip(c.Name, verdict{ReasonUndisturbed, "would take another member's place, which is avoided"})
		}
	}
	return d, nil
}
