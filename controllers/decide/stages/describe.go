package stages

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/message"
)

const mostNamed = 5

// awaited says what the current stage waits for, to follow "waits for". The stage is nil if none is left.
func (r *rollout) awaited(current *stage) string {
	if r.Strategy == nil {
		return fmt.Sprintf("its policy %s, which is missing or has no rollout", r.spec.Policy.Name)
	}
	if r.firstStage() == nil {
		return "a member, since the policy sends nothing anywhere"
	}
	if doubtful := r.doubtful(); len(doubtful) > 0 {
		return fmt.Sprintf("%s, which passed, to be seen complete again", names(doubtful))
	}
	var unfinished []*member
	for _, s := range r.stages {
		if current == nil || s == current {
			unfinished = append(unfinished, r.unfinished(s)...)
		}
	}
	inFlight := only(unfinished, (*member).inFlight)
	switch {
	case len(inFlight) > 0 && !slices.ContainsFunc(inFlight, func(m *member) bool { return m.is(fleetv1alpha1.MemberUpdating) }):
		return fmt.Sprintf("%s to stay complete for %s", names(inFlight), short(inFlight[0].stage.Soak))
	case len(inFlight) > 0:
		return names(inFlight) + " to complete it"
	case r.spec.Paused:
		return "the rollout to be resumed"
	case len(unfinished) > 0 || current == nil:
		return names(unfinished) + " to report"
	}
	if absent := only(current.members, func(m *member) bool { return r.canProve(m) && !m.present() }); len(absent) > 0 {
		return fmt.Sprintf("a first success, which must come from a member that is passed over: %s. Bring one back, or change the stages", names(absent))
	}
	return "a first success, but no member that is left in it runs pods of the changed workloads. Give one some replicas, or change the stages"
}

func (r *rollout) describeWait(m *member, current *stage) string {
	switch {
	case r.Ended || r.status.Revision == 0:
		return ""
	case !r.gated():
		return fmt.Sprintf("It does not get revision %d, which was stopped.", r.status.Revision)
	case r.Strategy == nil:
		return fmt.Sprintf("It waits for %s.", r.awaited(nil))
	case r.spec.Paused:
		return "It waits for the rollout to be resumed."
	case m.stage != current && !m.stage.passed:
		return fmt.Sprintf("It waits for stage %s.", current.Name)
	case r.awaitsApproval(m.stage):
		return fmt.Sprintf("It waits for approval of stage %s.", m.stage.Name)
	}
	return fmt.Sprintf("It waits for its turn in stage %s, which takes %d at a time.", m.stage.Name, m.stage.MaxConcurrent)
}

func describeAbsence(absence string) string {
	switch absence {
	case ReasonIdle:
		return "Nothing of the unit is placed there."
	case ReasonFrozen:
		return "Its copies are frozen, so they get no edits."
	case string(corev1alpha1.BehindPaused):
		return "It is paused, and catches up when it is resumed."
	}
	return "It is not ready, and catches up when it returns."
}

func (r *rollout) describeFailures(failed []*member) string {
	first := failed[0]
	if len(failed) == 1 {
		return fmt.Sprintf("Revision %d failed in %s. %s", r.status.Revision, first.name, sentence(first.entry.Message))
	}
	return fmt.Sprintf("Revision %d failed in %s. In %s: %s", r.status.Revision, names(failed), first.name, sentence(first.entry.Message))
}

func (r *rollout) describePassed(s *stage, failed []*member) string {
	var notes []string
	if len(failed) > 0 {
		notes = append(notes, fmt.Sprintf("The revision failed in %s.", names(failed)))
	}
	if absent := only(s.members, func(m *member) bool { return m.is(fleetv1alpha1.MemberPassedOver) }); len(absent) > 0 {
		notes = append(notes, fmt.Sprintf("Passed over: %s.", names(absent)))
	}
	if late := only(s.members, func(m *member) bool { return m.is(fleetv1alpha1.MemberUpdating, fleetv1alpha1.MemberWaiting) }); len(late) > 0 {
		notes = append(notes, fmt.Sprintf("Catching up: %s.", names(late)))
	}
	return strings.Join(notes, " ")
}

func (r *rollout) describeComplete() string {
	if r.Latest.Baseline {
		return fmt.Sprintf("Revision %d was taken as it stood, so no stage has checked it.%s", r.status.Revision, r.pauseNote())
	}
	all := &stage{members: only(r.members, func(m *member) bool { return !m.Idle })}
	failed := only(all.members, func(m *member) bool { return m.is(fleetv1alpha1.MemberFailed) })
	text := strings.TrimSpace(fmt.Sprintf("Revision %d is complete. %s", r.status.Revision, r.describePassed(all, failed)))
	return text + r.pauseNote()
}

func (r *rollout) describeRolledBack() string {
	where := fmt.Sprintf("The fleet is back at revision %d.", r.status.GoodRevision)
	if updating := only(r.members, func(m *member) bool { return m.is(fleetv1alpha1.MemberUpdating) }); len(updating) > 0 {
		where = fmt.Sprintf("Revision %d is being put back in %s.", r.status.GoodRevision, names(updating))
	} else if away := only(r.members, func(m *member) bool { return AwaitsRollback(r.status, m.entry) }); len(away) > 0 {
		where = fmt.Sprintf("Revision %d has yet to reach %s.", r.status.GoodRevision, names(away))
	}
	return fmt.Sprintf("%s %s The hub still holds the change: correct it, or try it again with \"flotilla rollout resume\".%s", r.status.Failure, where, r.pauseNote())
}

func (r *rollout) describeFailed() string {
	way := `Correct the change, put the good revision back with "flotilla rollout undo", or try again with "flotilla rollout resume".`
	if r.cleared() {
		way = "It is a return to the last good revision, so the cause may be in the member. It completes once that recovers."
	} else if r.status.GoodRevision == 0 {
		way = `There is no good revision to go back to. Correct the change, or try again with "flotilla rollout resume".`
	}
	return r.status.Failure + " " + way + r.pauseNote()
}

func (r *rollout) pauseNote() string {
	if r.spec.Paused {
		return " The rollout is paused, so a newer revision will wait."
	}
	return ""
}

func names(members []*member) string {
	all := make([]string, len(members))
	for i, m := range members {
		all[i] = m.name
	}
	return message.List(all, ", ", mostNamed)
}

func sentence(text string) string { return strings.TrimSuffix(text, ".") + "." }

// short writes a duration as a user would: 10m, not 10m0s.
func short(d time.Duration) string {
	text := d.String()
	if strings.HasSuffix(text, "m0s") {
		text = strings.TrimSuffix(text, "0s")
	}
	if strings.HasSuffix(text, "h0m") {
		text = strings.TrimSuffix(text, "0m")
	}
	return text
}
