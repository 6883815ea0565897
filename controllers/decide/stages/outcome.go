package stages

import (
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
)

// Outcome says how the latest revision's rollout has ended, and is empty while it is under way.
// Unlike the phase, it stays the same while edits are being collected.
func Outcome(status *fleetv1alpha1.FleetRolloutStatus) string {
	if at := historyIndex(status, status.Revision); at >= 0 {
		return status.History[at].Outcome
	}
	return ""
}

// UndoTarget returns the revision that an undo would put back, or 0 if there is none.
func UndoTarget(status *fleetv1alpha1.FleetRolloutStatus) int64 {
	if status.GoodRevision != status.Revision {
		return status.GoodRevision
	}
	return latestWith(status, OutcomeComplete)
}

// latestWith returns the last revision before the latest that had an outcome, or 0.
func latestWith(status *fleetv1alpha1.FleetRolloutStatus, outcome string) (found int64) {
	for _, summary := range status.History {
		if summary.Revision < status.Revision && summary.Outcome == outcome {
			found = max(found, summary.Revision)
		}
	}
	return found
}

func historyIndex(status *fleetv1alpha1.FleetRolloutStatus, revision int64) int {
	return slices.IndexFunc(status.History, func(summary fleetv1alpha1.RevisionSummary) bool { return summary.Revision == revision })
}

func (r *rollout) setOutcome(outcome string) {
	if historyIndex(r.status, r.status.Revision) < 0 {
		r.status.History = append(r.status.History, fleetv1alpha1.RevisionSummary{Revision: r.status.Revision, Created: metav1.NewTime(r.Now).Rfc3339Copy()})
	}
	r.status.History[historyIndex(r.status, r.status.Revision)].Outcome = outcome
}

// begin makes a newer revision the latest.
func (r *rollout) begin() {
	good, latest := r.status.GoodRevision, r.Latest.Number
	restores := r.Latest.Restores && good > 0 && !r.Latest.Baseline
	for i := range r.status.History {
		switch summary := &r.status.History[i]; {
		case summary.Revision == good:
			summary.Outcome = OutcomeComplete
		case summary.Revision < good || summary.Revision >= latest:
		case restores && summary.Revision == r.status.Revision:
			summary.Outcome = OutcomeRolledBack
		case summary.Outcome == "":
			summary.Outcome = OutcomeSuperseded
		}
	}
	if restores {
		r.cancelJobs(good)
	}
	r.status.Revision = latest
	r.reopen()

	switch {
	case r.Latest.Baseline:
		for _, m := range r.members {
			r.start(m)
			if m.present() {
				m.set(fleetv1alpha1.MemberPassed, "", "")
			}
		}
		r.complete()
	case restores:
		r.status.GoodRevision = latest
		r.note(EventStarted, "Revision %d is a return to revision %d, so it goes to every member at once.", latest, good)
	default:
		r.note(EventStarted, "Revision %d starts at the first stage.", latest)
	}
}

// reopen sends the latest revision back to before its first stage.
func (r *rollout) reopen() {
	r.setOutcome("")
	r.status.Proven, r.status.Failure, r.status.Stage = false, "", ""
	for _, s := range r.stages {
		s.reopen()
	}
}

func (r *rollout) complete() {
	r.setOutcome(OutcomeComplete)
	r.status.GoodRevision, r.status.Failure = r.status.Revision, ""
	for _, m := range r.members {
		// From now on no workload counts as changed, which must not excuse one that was.
		m.endExcuses(func(w Workload) bool { return w.Changed }, "", untilComplete)
		// A member that joined late may still be in doubt, and is followed like any that is catching up.
		if m.is(fleetv1alpha1.MemberPassed) && m.entry.Lapsed != nil {
			m.entry.State = fleetv1alpha1.MemberUpdating
		}
		if r.hasLatest(m) {
			r.judge(m)
		}
	}
	r.note(EventComplete, "Revision %d is complete.", r.status.Revision)
}

// stop ends a rollout that has failed, as its strategy says.
func (r *rollout) stop(failure string) {
	r.halt(failure)
	if r.Strategy.OnFailure == corev1alpha1.OnFailureRollback && r.status.GoodRevision > 0 {
		r.rollBack(r.status.GoodRevision)
	}
}

func (r *rollout) halt(failure string) {
	r.setOutcome(OutcomeFailed)
	r.status.Failure, r.status.Stage = failure, r.stoppedAt()
	r.warn(EventFailed, "%s", failure)
}

// stoppedAt names the stage of the first member that has failed, or else the one that was under way.
func (r *rollout) stoppedAt() string {
	failed := r.failed()
	for _, s := range r.stages {
		if slices.ContainsFunc(s.members, func(m *member) bool { return slices.Contains(failed, m) }) {
			return s.Name
		}
	}
	return r.status.Stage
}

// rollBack puts a revision back wherever a later one went, a superseded one included.
func (r *rollout) rollBack(to int64) {
	r.setOutcome(OutcomeRolledBack)
	r.status.GoodRevision = to
	r.cancelJobs(to)
	for _, m := range r.members {
		if m.entry.Revision > to {
			if !m.is(fleetv1alpha1.MemberFailed) {
				m.entry.Reason, m.entry.Message = "", ""
			}
			if m.present() || m.is(fleetv1alpha1.MemberFailed) {
				m.entry.State = fleetv1alpha1.MemberUpdating
			} else {
				m.entry.State = fleetv1alpha1.MemberPassedOver
			}
			r.give(m, to)
		}
		r.judge(m)
	}
	r.warn(EventRolledBack, "Revision %d is put back in place of revision %d.", to, r.status.Revision)
}

// cancelJobs cancels the Jobs of the revisions after one, up to the latest.
func (r *rollout) cancelJobs(after int64) {
	for i, job := range r.status.Jobs {
		if job.Revision > after && job.Revision <= r.status.Revision {
			r.status.Jobs[i].Cancelled = true
		}
	}
}

// end takes every member's revision away. A unit that comes back starts without a good one.
func (r *rollout) end() {
	r.status.GoodRevision = 0
	for _, m := range r.members {
		r.give(m, 0)
	}
}

func (r *rollout) handleRequest() {
	request := r.spec.Request
	if request == nil || request.ID == r.status.HandledRequest {
		return
	}
	r.status.HandledRequest = request.ID
	switch {
	case r.Ended || r.status.Revision == 0:
		r.warn(EventDeclined, "%s was declined, since there is no revision.", request.Action)
	case request.Revision != r.status.Revision:
		r.warn(EventDeclined, "%s of revision %d was declined, since the latest is revision %d.", request.Action, request.Revision, r.status.Revision)
	case request.Action == fleetv1alpha1.ActionUndo:
		r.undo()
	default:
		r.retry()
	}
}

func (r *rollout) undo() {
	outcome, target := Outcome(r.status), UndoTarget(r.status)
	switch {
	case outcome == OutcomeRolledBack:
		r.warn(EventDeclined, "Undo was declined, since revision %d is rolled back already.", r.status.Revision)
	case target > 0:
		if outcome != OutcomeFailed {
			r.status.Failure = fmt.Sprintf("Revision %d was undone.", r.status.Revision)
		}
		r.rollBack(target)
	case r.gated():
		r.halt(fmt.Sprintf("Revision %d was stopped by an undo.", r.status.Revision))
	default:
		r.warn(EventDeclined, "Undo of revision %d was declined, since there is no good revision before it.", r.status.Revision)
	}
}

// retry takes the latest revision through the stages again. Members that have passed it are only checked.
func (r *rollout) retry() {
	outcome := Outcome(r.status)
	failed := only(r.members, func(m *member) bool { return r.hasLatest(m) && m.is(fleetv1alpha1.MemberFailed) })
	if outcome != OutcomeFailed && outcome != OutcomeRolledBack && len(failed) == 0 {
		return
	}
	if outcome == OutcomeRolledBack {
		// The Jobs that an earlier rollback cancelled stay cancelled.
		after := max(r.status.GoodRevision, latestWith(r.status, OutcomeRolledBack))
		for i, job := range r.status.Jobs {
			if job.Revision > after {
				r.status.Jobs[i].Cancelled = false
			}
		}
	}
	if outcome != OutcomeComplete {
		r.reopen()
	}
	r.note(EventRetried, "Revision %d is tried again.", r.status.Revision)
	for _, m := range failed {
		r.restartClocks(m)
		m.set(fleetv1alpha1.MemberUpdating, "", "It is being checked again.")
		m.entry.Retried = true
	}
}

// AwaitsRollback reports whether a member has had a revision that was taken back, and has yet to be seen taking the good one.
func AwaitsRollback(status *fleetv1alpha1.FleetRolloutStatus, entry fleetv1alpha1.RolloutMember) bool {
	return entry.Reached > 0 && !entry.Taken && entry.Reason != ReasonIdle && Outcome(status) == OutcomeRolledBack
}

// Unfinished reports whether some member may lack the latest changes of a rollout, which may be nil.
func Unfinished(rollout *fleetv1alpha1.FleetRollout) bool {
	return rollout != nil && rollout.Status.Phase != "" && rollout.Status.Phase != fleetv1alpha1.RolloutComplete
}
