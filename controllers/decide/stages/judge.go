package stages

import (
	"fmt"
	"time"

	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/health"
)

// retryGrace is how long a failure does not count after a retry, since it may be the one from before.
const retryGrace = 10 * time.Second

func (r *rollout) judgeAll() {
	for _, m := range r.members {
		r.judge(m)
	}
}

// judge brings one member's state up to date with its observation.
func (r *rollout) judge(m *member) {
	if m.entry.Since == nil && m.entry.Revision > 0 && !m.behind() {
		r.restartClocks(m)
	}
	r.excuseDowntime(m)
	m.endExcuses(func(w Workload) bool { return w.State == health.Complete }, untilComplete)
	if m.known() && (m.Observed.Taken || m.Observed.Missing == "") && m.entry.Revision > 0 {
		m.entry.Taken = true
	}
	switch {
	case r.Ended:
		m.set(fleetv1alpha1.MemberWaiting, "", "")
	case Outcome(r.status) == OutcomeRolledBack:
		r.judgeRestored(m)
	case !r.hasLatest(m):
		r.judgeWaiting(m)
	case r.cleared():
		r.judgeCleared(m)
	case m.is(fleetv1alpha1.MemberFailed):
		// A failure stands until a retry or a newer revision.
	case !m.present():
		r.judgeAbsent(m)
	case r.Strategy == nil || m.stage == nil:
		// Neither the soak nor the deadline is known.
	default:
		r.judgeOnTrial(m)
	}
}

func (r *rollout) judgeWaiting(m *member) {
	switch {
	case m.is(fleetv1alpha1.MemberFailed) && !m.Idle:
		// It failed an earlier revision, and takes this one as soon as nothing holds the whole rollout.
	case m.present():
		m.set(fleetv1alpha1.MemberWaiting, "", "")
	default:
		r.passOver(m)
	}
}

// judgeAbsent judges a member that has been given a revision which is not good yet, and cannot be observed.
func (r *rollout) judgeAbsent(m *member) {
	inFlight := m.is(fleetv1alpha1.MemberUpdating, fleetv1alpha1.MemberSoaking)
	switch {
	case m.is(fleetv1alpha1.MemberPassed) && !m.Idle:
		m.entry.Lapsed = nil
		m.set(fleetv1alpha1.MemberPassed, "", "")
	case inFlight && m.silent() && m.entry.Taken && !r.status.Proven:
		// The revision may be what silenced it, so it keeps its slot.
		r.lapse(m)
		m.set(fleetv1alpha1.MemberUpdating, "", "It fell silent after it took the revision, and fails at its deadline unless it returns.")
		if r.Strategy != nil && r.overdue(m) {
			r.fail(m, ReasonSilent, fmt.Sprintf("It fell silent after it took the revision, and was not back within %s.", short(Deadline(r.Strategy))))
		}
	default:
		// Left with the order, it would take the revision on its return, even after a failure and without a slot.
		if !m.entry.Taken && r.status.GoodRevision > 0 {
			r.give(m, r.status.GoodRevision)
		}
		r.passOver(m)
	}
}

// judgeOnTrial judges a member that is present, and has been given a revision which is not good yet.
func (r *rollout) judgeOnTrial(m *member) {
	r.welcome(m)
	if !m.known() {
		return
	}
	switch verdict := m.verdict(); {
	case r.failsNow(m, verdict):
		r.fail(m, verdict.Reason, verdict.Message)
	case verdict.State == health.Complete:
		m.entry.Retried = false
		r.soak(m)
	case m.onlyScaled():
		r.awaitScaling(m, verdict)
		if r.overdue(m) {
			r.fail(m, ReasonDeadline, r.late(m, verdict))
		}
	default:
		r.lapse(m)
		// One that passed without the pods which it now gets, and could give the first success, must soak with them.
		if m.is(fleetv1alpha1.MemberPassed) && (r.status.Proven || !m.RunsChanged) {
			m.set(fleetv1alpha1.MemberPassed, "", "It is no longer complete. "+verdict.Message)
		} else {
			m.set(fleetv1alpha1.MemberUpdating, "", verdict.Message)
		}
		if r.overdue(m) {
			r.fail(m, ReasonDeadline, r.late(m, verdict))
		}
	}
}

// failsNow reports whether a member plainly fails, and not only as it did before a retry.
func (r *rollout) failsNow(m *member, verdict health.Status) bool {
	return verdict.State == health.Failing && (!m.entry.Retried || r.due(m.entry.Since.Add(retryGrace)))
}

// welcome starts the clocks of a member that was passed over while it had the revision.
func (r *rollout) welcome(m *member) {
	if m.is(fleetv1alpha1.MemberPassedOver) {
		r.restartClocks(m)
		m.set(fleetv1alpha1.MemberUpdating, "", "It is catching up.")
	}
}

func (r *rollout) overdue(m *member) bool {
	if m.entry.Since == nil {
		return false
	}
	from := m.entry.Since.Time
	if m.entry.Lapsed != nil {
		from = m.entry.Lapsed.Time
	}
	return r.due(from.Add(Deadline(r.Strategy)))
}

// excuseDowntime starts a member's deadline anew if that passed while the hub was down, before it had sent the whole revision.
func (r *rollout) excuseDowntime(m *member) {
	unsent := m.is(fleetv1alpha1.MemberUpdating) && (!m.entry.Taken || m.known() && m.Observed.Missing != "")
	if unsent && m.entry.Since != nil && m.entry.Since.Add(Deadline(r.Strategy)).Before(r.Started) {
		r.restartClocks(m)
	}
}

func (r *rollout) late(m *member, verdict health.Status) string {
	if m.entry.Lapsed != nil {
		return fmt.Sprintf("It did not stay complete, and had not settled %s later. %s", short(Deadline(r.Strategy)), verdict.Message)
	}
	return fmt.Sprintf("It was not complete within %s. %s", short(Deadline(r.Strategy)), verdict.Message)
}

func (r *rollout) fail(m *member, reason, message string) {
	if !m.is(fleetv1alpha1.MemberFailed) {
		r.warn(EventMemberFailed, "Revision %d failed in %s. %s", m.entry.Revision, m.name, message)
	}
	m.entry.CompleteSince = nil
	m.set(fleetv1alpha1.MemberFailed, reason, message)
}

// judgeCleared follows a member until it has completed a revision that is good. Nothing
// depends on that, so it has no soak, may recover from a failure, and is not checked again.
func (r *rollout) judgeCleared(m *member) {
	if m.Idle || !m.present() && !m.is(fleetv1alpha1.MemberPassed) {
		r.passOver(m)
		return
	}
	r.welcome(m)
	if !m.known() || m.is(fleetv1alpha1.MemberPassed) {
		return
	}
	switch verdict := m.verdict(); {
	case verdict.State == health.Complete:
		m.entry.CompleteSince, m.entry.Lapsed, m.entry.Replicas, m.entry.Retried = r.stamp(), nil, 0, false
		m.set(fleetv1alpha1.MemberPassed, "", "")
	case m.is(fleetv1alpha1.MemberFailed):
	case r.failsNow(m, verdict):
		r.fail(m, verdict.Reason, verdict.Message)
	case r.overdue(m):
		r.fail(m, ReasonDeadline, r.late(m, verdict))
	default:
		m.set(fleetv1alpha1.MemberUpdating, "", verdict.Message)
	}
}

// judgeRestored follows a member after a rollback. One that had failed keeps the reason and the message.
func (r *rollout) judgeRestored(m *member) {
	switch {
	case m.Idle || !m.present() && m.is(fleetv1alpha1.MemberWaiting, fleetv1alpha1.MemberPassedOver):
		r.passOver(m)
	case m.is(fleetv1alpha1.MemberPassedOver) && m.entry.Reached >= r.status.Revision:
		r.restartClocks(m)
		m.set(fleetv1alpha1.MemberUpdating, "", "")
		r.judgeRestored(m)
	case m.is(fleetv1alpha1.MemberUpdating):
		settled := m.known() && m.verdict().State != health.Progressing && len(m.entry.Leaving) == 0
		if settled || !m.present() || m.known() && r.overdue(m) {
			m.entry.State = fleetv1alpha1.MemberRolledBack
		}
	case !m.is(fleetv1alpha1.MemberRolledBack):
		m.set(fleetv1alpha1.MemberWaiting, "", "")
	}
}

func (r *rollout) passOver(m *member) {
	m.entry.CompleteSince, m.entry.Lapsed, m.entry.Replicas = nil, nil, 0
	m.set(fleetv1alpha1.MemberPassedOver, m.absence, describeAbsence(m.absence))
}
