package stages

import (
	"slices"

	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
)

// review looks for the first real success, and stops a rollout that a new failure has ended.
// Only a new failure does, so a member that leaves cannot, by lowering a percentage.
func (r *rollout) review(newFailure bool) {
	if r.Strategy == nil {
		return
	}
	first := r.firstStage()
	passedWithPods := func(m *member) bool { return r.canProve(m) && m.is(fleetv1alpha1.MemberPassed) }
	wasProven := r.status.Proven
	if newFailure && !slices.ContainsFunc(r.members, passedWithPods) {
		r.status.Proven = false
	}
	if first != nil && slices.ContainsFunc(first.members, func(m *member) bool { return passedWithPods(m) && m.sound() }) {
		r.status.Proven = true
	}
	if first != nil && !r.status.Proven {
		first.reopen()
	}
	// What silence and a lapse mean depends on the first success.
	if r.status.Proven != wasProven {
		r.judgeAll()
	}
	if !newFailure {
		return
	}

	failed := r.failed()
	counted := only(r.members, func(m *member) bool { return !m.Idle })
	mayYetProve := func(m *member) bool { return r.canProve(m) && !slices.Contains(failed, m) }
	if len(failed) > MaxFailures(r.Strategy, len(counted)) {
		r.stop(r.describeFailures(failed))
	} else if !r.status.Proven && first != nil && !slices.ContainsFunc(first.members, mayYetProve) && slices.ContainsFunc(first.members, r.canProve) {
		r.stop(r.describeFailures(failed) + " No member of stage " + first.Name + " is left that could pass.")
	}
}

func (r *rollout) firstStage() *stage {
	if at := slices.IndexFunc(r.stages, func(s *stage) bool { return len(s.members) > 0 }); at >= 0 {
		return r.stages[at]
	}
	return nil
}

// canProve reports whether a member's pass would be a real success. Any is, if the revision changes no pod anywhere.
func (r *rollout) canProve(m *member) bool {
	return !m.Idle && (m.RunsChanged || !r.changesPods)
}

// advance hands the latest revision to the members whose turn it is, and completes the rollout after the last.
func (r *rollout) advance() {
	if r.Strategy == nil {
		return
	}
	if !r.spec.Paused {
		for _, m := range r.members {
			if m.is(fleetv1alpha1.MemberFailed) && !r.hasLatest(m) {
				r.offer(m)
			}
		}
	}
	if len(r.doubtful()) > 0 || r.firstStage() == nil {
		return
	}
	for _, s := range r.stages {
		if len(s.members) == 0 {
			continue
		}
		if r.awaitsApproval(s) {
			return
		}
		if !r.spec.Paused {
			r.fill(s)
		}
		if !s.passed {
			if !r.status.Proven || len(r.unfinished(s)) > 0 {
				return
			}
			s.passed = true
			r.note(EventStagePassed, "Revision %d has passed stage %s.", r.status.Revision, s.Name)
		}
	}
	catchingUp := slices.ContainsFunc(r.stages, func(s *stage) bool { return len(r.unfinished(s)) > 0 })
	held := r.spec.Paused && slices.ContainsFunc(r.members, func(m *member) bool { return !m.Idle && !r.hasLatest(m) })
	if !catchingUp && !held {
		r.complete()
	}
}

// doubtful returns the members that have passed, and are not seen to be complete now. They hold up every step.
func (r *rollout) doubtful() []*member {
	return only(r.members, func(m *member) bool {
		return m.is(fleetv1alpha1.MemberPassed) && m.present() && !m.entry.Joined && !m.sound()
	})
}

// unfinished returns the members that a stage waits for.
func (r *rollout) unfinished(s *stage) []*member {
	return only(s.members, func(m *member) bool {
		yetToStart := m.present() && !r.hasLatest(m)
		return !m.entry.Joined && (yetToStart || m.inFlight())
	})
}

func (m *member) inFlight() bool {
	return !m.entry.Joined && m.is(fleetv1alpha1.MemberUpdating, fleetv1alpha1.MemberSoaking)
}

// awaitsApproval holds for a stage whose members are all off too, or they would get the revision unapproved.
func (r *rollout) awaitsApproval(s *stage) bool {
	approved := slices.Contains(r.spec.Approvals, fleetv1alpha1.Approval{Revision: r.status.Revision, Stage: s.Name})
	return s.Approval && !approved && !s.passed && slices.ContainsFunc(s.members, func(m *member) bool { return !r.hasLatest(m) })
}

// fill gives the free slots of a stage to its waiting members, by name. Those that can give the first success go first.
func (r *rollout) fill(s *stage) {
	waiting := only(s.members, func(m *member) bool { return m.present() && !r.hasLatest(m) })
	if !r.status.Proven {
		waiting = append(only(waiting, r.canProve), only(waiting, func(m *member) bool { return !r.canProve(m) })...)
	}
	free := s.MaxConcurrent - len(only(s.members, (*member).inFlight))
	for _, m := range waiting {
		switch {
		case m.entry.Joined:
			r.offer(m)
		case free > 0:
			free--
			// What already fails there must be seen first. Its slot is kept, so that a restart does not change the order.
			if m.known() || m.entry.Revision == 0 {
				r.offer(m)
			}
		}
	}
}

func (r *rollout) offer(m *member) {
	r.start(m)
	if r.hasLatest(m) {
		r.note(EventMemberStarted, "%s of stage %s gets revision %d.", m.name, m.entry.Stage, r.status.Revision)
	}
}

// provide gives members what needs no gate: a revision that is good, to those that have an earlier one or none.
func (r *rollout) provide() {
	for _, m := range r.members {
		switch {
		case r.Ended:
		case r.cleared() && !r.hasLatest(m):
			r.start(m)
		case m.entry.Revision < r.status.GoodRevision:
			r.give(m, r.status.GoodRevision)
		}
	}
	if r.cleared() && Outcome(r.status) != OutcomeComplete {
		r.settle()
	}
}

// settle ends a return to the good revision once the members that are present have completed it.
func (r *rollout) settle() {
	if slices.ContainsFunc(r.members, (*member).inFlight) {
		return
	}
	counted := only(r.members, func(m *member) bool { return !m.Idle })
	if failed := r.failed(); len(failed) > MaxFailures(r.Strategy, len(counted)) {
		if Outcome(r.status) != OutcomeFailed {
			r.halt(r.describeFailures(failed))
		}
		return
	}
	r.complete()
}
