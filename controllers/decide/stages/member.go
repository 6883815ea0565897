package stages

import (
	"slices"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/health"
)

// member is a member with its next entry.
type member struct {
	Member
	name  string
	entry fleetv1alpha1.RolloutMember
	// stage is nil for an idle member, and for one that has joined while there is no strategy.
	stage *stage
	// isNew says that the member had no part in the unit before this call.
	isNew bool
	// absence is why the member is passed over, or empty.
	absence string
}

func newMember(given Member, stored fleetv1alpha1.RolloutMember) *member {
	m := &member{Member: given, name: given.Cluster.Name, entry: stored}
	m.isNew = stored.Reason == ReasonIdle
	if stored.Cluster == "" || stored.UID != given.Cluster.UID {
		m.isNew = true
		m.entry = fleetv1alpha1.RolloutMember{Cluster: m.name, UID: given.Cluster.UID, State: fleetv1alpha1.MemberWaiting}
	}
	m.forget(given.Left...)

	behind, _ := health.Behind(given.Cluster)
	switch {
	case given.Idle:
		m.absence, m.entry.Stage, m.entry.Joined = ReasonIdle, "", false
	case given.Cluster.IsPaused():
		// A member that is paused is expected to be silent, as during its maintenance.
		m.absence = string(corev1alpha1.BehindPaused)
	case behind != "":
		m.absence = string(behind)
	case given.Frozen:
		m.absence = ReasonFrozen
	}
	return m
}

func (m *member) is(states ...fleetv1alpha1.MemberState) bool {
	return slices.Contains(states, m.entry.State)
}

func (m *member) set(state fleetv1alpha1.MemberState, reason, message string) {
	m.entry.State, m.entry.Reason, m.entry.Message = state, reason, message
}

func (m *member) present() bool { return m.absence == "" }

func (m *member) behind() bool { return health.IsBehind(m.Cluster) }

func (m *member) silent() bool { return m.absence == string(corev1alpha1.BehindNotReady) }

// known reports whether the observation is about the revision that the member now has.
func (m *member) known() bool {
	return m.present() && m.Observed.Known && m.Observed.Revision == m.entry.Revision
}

func (m *member) forget(revisions ...int64) {
	m.entry.Leaving = slices.DeleteFunc(m.entry.Leaving, func(left int64) bool { return slices.Contains(revisions, left) })
	if len(m.entry.Leaving) == 0 {
		m.entry.Leaving = nil
	}
}

// give orders a member to hold a revision.
func (r *rollout) give(m *member, revision int64) {
	entry, old := &m.entry, m.entry.Revision
	if revision == old {
		return
	}
	// What fails under a revision that was never good may be that revision's fault, so it excuses nothing.
	if revision > old && old > 0 && old <= r.status.GoodRevision && m.known() {
		entry.AlreadyFailing = m.incomplete()
	}

	// A member has nothing of a revision that it was behind for throughout, so a long absence keeps no more of them stored.
	if old > 0 && entry.Since != nil {
		entry.Leaving = append(entry.Leaving, old)
	}
	for _, left := range entry.Leaving {
		entry.Reached = max(entry.Reached, left)
	}
	untouched := m.behind() && revision > max(old, entry.Reached)
	m.forget(revision)
	slices.Sort(entry.Leaving)
	if entry.Reached <= revision || r.Ended {
		entry.Reached = 0
	}
	entry.Revision, entry.Taken = revision, false
	m.Observed = Observation{}
	r.restartClocks(m)
	if untouched {
		entry.Since = nil
	}
}

func (r *rollout) restartClocks(m *member) {
	m.entry.Since, m.entry.CompleteSince, m.entry.Lapsed, m.entry.Replicas = r.stamp(), nil, nil, 0
	m.entry.Retried = false
}

// start gives a member the latest revision.
func (r *rollout) start(m *member) {
	r.give(m, r.status.Revision)
	m.set(fleetv1alpha1.MemberUpdating, "", "It is being sent the revision.")
	r.judge(m)
}

func only(members []*member, test func(*member) bool) (found []*member) {
	for _, m := range members {
		if test(m) {
			found = append(found, m)
		}
	}
	return found
}
