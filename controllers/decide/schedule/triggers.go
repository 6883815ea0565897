package schedule

import (
	"fmt"
	"slices"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
)

// causes say what has changed since the previous decision, and what follows.
type causes struct {
	// decide asks for a new decision; try for one only if it moves something.
	decide, try bool
	// onlyRetry is true if the sole cause is that no member fitted last time.
	onlyRetry bool
	// afresh ignores where replicas run now, for a rebalance or a failback.
	afresh bool
	// reranked lets better members displace current ones.
	reranked bool
	// departed is true if a member has left the fleet.
	departed bool
	// deferred describes the changes that the policy does not follow, and
	// ignored names the members that they concern.
	deferred []string
	ignored  map[string]bool
}

func (c *causes) deferChange(format string, args ...any) {
	c.deferred = append(c.deferred, fmt.Sprintf(format, args...))
}

func triggers(w *workload, f fleet) *causes {
	now := w.record()
	c := &causes{ignored: map[string]bool{}, afresh: now.Rebalance != w.last.Rebalance, reranked: now.Ranking != w.last.Ranking}
	c.decide = c.afresh || now.Object != w.last.Object
	if w.Previous == nil {
		return c
	}
	for _, entry := range w.Previous.Members {
		if !f.has(entry.Cluster) {
			c.departed = true
			c.decide = c.decide || entry.Chosen
		}
	}

	pinned := (w.sticky || w.reschedulingDisabled()) && !w.last.Unfit
	switch policyEdited := now.Policy != w.last.Policy; {
	case policyEdited && pinned:
		c.deferChange("the policy has changed, but rescheduling is disabled")
	case policyEdited && !w.rescheduleWhen().PolicyContentChanged && !w.last.Unfit:
		c.deferChange("the policy has changed, but rescheduleWhen.policyContentChanged is off")
	case policyEdited || (now.Profile != w.last.Profile && !pinned):
		c.decide = true
	}

	for _, m := range f {
		if pinned {
			c.notePinned(w, m)
		} else {
			c.followHealth(w, m)
			c.followChanges(w, m)
		}
	}
	if w.last.Unfit && !c.decide {
		c.decide, c.onlyRetry = true, !c.departed
	}
	if c.try && !w.steady() {
		c.decide = true
	}
	return c
}

// steady reports whether deciding again on the same fleet is cheap and gives
// the same answer. If not, a change must be recorded even when it moves nothing,
// or it would take effect at some later moment that the user cannot foresee.
func (w *workload) steady() bool {
	byFreeResources := w.maxClusters != nil || (w.divide && !w.binpack() && !w.staticWeights())
	return !w.plugins.remote && w.rescheduleWhen().PolicyContentChanged && (w.avoidDisruption() || !byFreeResources)
}

func (c *causes) notePinned(w *workload, m *member) {
	if m.before.Chosen && m.rejected.reason != "" {
		why := m.rejected.message
		if m.failed(w.Now) {
			why = "not ready"
		}
		c.deferChange("%s no longer fits (%s), but rescheduling is disabled", m.Name, why)
	}
}

// followHealth reacts to what no reschedule setting can switch off.
func (c *causes) followHealth(w *workload, m *member) {
	last, known := w.last.Members[m.Name]
	fits := m.rejected.reason == ""
	failback := w.Policy.Failover != nil && w.Policy.Failover.Failback

	switch reason := m.before.Reason; {
	case m.rejected.reason == ReasonFailedOver && m.before.Chosen && reason != ReasonStranded,
		reason == ReasonStranded && !w.failsOver(),
		m.before.Chosen && m.taints.expired && !last.Expired,
		// Its copies are about to be deleted, so their replacements should not wait.
		m.before.Chosen && m.Cascades() && m.rejected.reason == ReasonTerminating && !last.Rejected,
		known && hashTaints(m.Spec.Taints) != last.Taints && (fits || !last.Rejected):
		c.decide = true
	}
	if !fits || !m.ready {
		return
	}
	switch reason := m.before.Reason; {
	case reason == ReasonStranded, reason == ReasonFailedOver && failback:
		c.decide, c.afresh = true, c.afresh || failback
	case known && last.Rejected && w.wantsMoreMembers(reason), !known && w.lacksRoom():
		c.try = true
	case reason == ReasonFailedOver:
		c.deferChange("%s is ready again, but failover.failback is off; run flotilla rebalance to move back", m.Name)
	}
}

// wantsMoreMembers reports whether a member that was left out for this reason,
// and now fits, would be of use.
func (w *workload) wantsMoreMembers(reason string) bool {
	recovered := reason == ReasonNotReady || reason == ReasonAPIMissing || reason == ReasonFailedOver
	belowMax := w.maxClusters == nil || int64(len(chosen(w.Previous))) < *w.maxClusters
	return w.lacksRoom() || (!w.divide && recovered && belowMax)
}

func (w *workload) lacksRoom() bool {
	return w.Previous.Unplaced > 0 || slices.ContainsFunc(w.Previous.Members, func(entry corev1alpha1.MemberDecision) bool {
		return entry.Reason == ReasonStranded
	})
}

// followChanges reacts to joins, labels and APIs, as far as the policy asks.
func (c *causes) followChanges(w *workload, m *member) {
	last, known := w.last.Members[m.Name]
	fits, when := m.rejected.reason == "", w.rescheduleWhen()
	// Scores and webhooks may read any label; filters show what they make of it.
	matters := fits == last.Rejected || (fits && (w.plugins.remote || len(w.preferred) > 0))
	if fits && ((known && last.Rejected && w.wantsMoreMembers(m.before.Reason)) || (!known && w.lacksRoom())) {
		return // It is tried whatever the policy says.
	}

	follow := func(on bool, change, setting string) {
		if on {
			c.try = true
			return
		}
		c.ignored[m.Name] = true
		c.deferChange("%s %s, but rescheduleWhen.%s is off", m.Name, change, setting)
	}
	switch {
	case !known && m.before.Cluster == "" && fits:
		follow(when.ClusterJoined, "joined after this decision", "clusterJoined")
	case !known || !matters:
	case m.serves(w) == last.NoAPI:
		follow(when.ClusterAPIResourcesChanged, "serves other APIs now", "clusterAPIResourcesChanged")
	case m.record(w).Labels != last.Labels:
		follow(when.ClusterLabelsChanged, "has other labels now", "clusterLabelsChanged")
	}
}
