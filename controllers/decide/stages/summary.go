package stages

import (
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
)

// summarize writes the stages, the members' entries, the phase and the conditions.
func (r *rollout) summarize() {
	status, before := r.status, r.Status
	status.ObservedGeneration = r.Rollout.Generation

	current := r.currentStage()
	switch {
	case r.Ended || r.cleared() || r.gated() && current == nil:
		status.Stage = ""
	case r.gated():
		status.Stage = current.Name
	}
	status.Stages, status.Members = nil, nil
	for _, s := range r.stages {
		state, message := r.describeStage(s, current)
		status.Stages = append(status.Stages, fleetv1alpha1.StageStatus{Name: s.Name, State: state, Message: message})
	}
	for _, m := range r.members {
		if m.is(fleetv1alpha1.MemberWaiting) {
			m.entry.Message = r.describeWait(m, current)
		}
		status.Members = append(status.Members, m.entry)
	}

	status.Phase, status.Message = r.phase(current)
	if status.Phase != before.Phase || status.Stage != before.Stage || status.Revision != before.Revision {
		if status.Phase == fleetv1alpha1.RolloutWaitingForApproval {
			r.note(EventWaitingForApproval, "%s", status.Message)
		} else if status.Phase == fleetv1alpha1.RolloutPaused && before.Phase != status.Phase {
			r.note(EventPaused, "%s", status.Message)
		}
	}
	r.setCondition(ConditionComplete, status.Phase == fleetv1alpha1.RolloutComplete)
	r.setCondition(ConditionFailed, status.Phase == fleetv1alpha1.RolloutFailed || status.Phase == fleetv1alpha1.RolloutRolledBack)
}

// currentStage is the first that has members and has not passed, or nil.
func (r *rollout) currentStage() *stage {
	if at := slices.IndexFunc(r.stages, func(s *stage) bool { return len(s.members) > 0 && !s.passed }); at >= 0 {
		return r.stages[at]
	}
	return nil
}

// atGate reports whether an approval is all that the current stage lacks.
func (r *rollout) atGate(current *stage) bool {
	return current != nil && r.awaitsApproval(current)
}

func (r *rollout) phase(current *stage) (fleetv1alpha1.RolloutPhase, string) {
	revision, outcome := r.status.Revision, Outcome(r.status)
	switch {
	case r.Ended:
		return fleetv1alpha1.RolloutProgressing, "Nothing is staged by this policy any more, so the rollout is being removed."
	case r.spec.Paused && r.gated():
		return fleetv1alpha1.RolloutPaused, fmt.Sprintf("Revision %d is paused, and goes to no further member. Go on with \"flotilla rollout resume\".", revision)
	case r.spec.Paused && r.status.Collecting:
		return fleetv1alpha1.RolloutPaused, "New edits wait, since the rollout is paused. Go on with \"flotilla rollout resume\"."
	case r.status.Collecting:
		return fleetv1alpha1.RolloutProgressing, "New edits are being collected into a revision."
	case revision == 0:
		return fleetv1alpha1.RolloutProgressing, "There is no revision yet."
	case outcome == OutcomeComplete:
		return fleetv1alpha1.RolloutComplete, r.describeComplete()
	case outcome == OutcomeRolledBack:
		return fleetv1alpha1.RolloutRolledBack, r.describeRolledBack()
	case outcome == OutcomeFailed:
		return fleetv1alpha1.RolloutFailed, r.describeFailed()
	case r.cleared():
		updating := only(r.members, (*member).inFlight)
		return fleetv1alpha1.RolloutProgressing, fmt.Sprintf("Revision %d is a return to the last good one, and skips the stages. It waits for %s.", revision, names(updating))
	case r.atGate(current):
		return fleetv1alpha1.RolloutWaitingForApproval, fmt.Sprintf("Revision %d waits for approval of stage %s. Give it with \"flotilla rollout approve\".", revision, current.Name)
	case current == nil:
		return fleetv1alpha1.RolloutProgressing, fmt.Sprintf("Revision %d waits for %s.", revision, r.awaited(nil))
	}
	return fleetv1alpha1.RolloutProgressing, fmt.Sprintf("Revision %d is in stage %s, and waits for %s.", revision, current.Name, r.awaited(current))
}

func (r *rollout) describeStage(s, current *stage) (fleetv1alpha1.StageState, string) {
	failed := only(r.failed(), func(m *member) bool { return m.stage == s })
	unfinished, outcome := r.unfinished(s), Outcome(r.status)
	switch {
	case len(s.members) == 0:
		return fleetv1alpha1.StageEmpty, "It has no member in which the unit is placed, so it is skipped."
	case r.Ended || r.status.Revision == 0:
		return fleetv1alpha1.StageWaiting, ""
	case outcome == OutcomeFailed && len(failed) > 0:
		return fleetv1alpha1.StageFailed, fmt.Sprintf("The revision failed in %s.", names(failed))
	case outcome == OutcomeRolledBack && slices.ContainsFunc(s.members, (*member).hadFailed):
		return fleetv1alpha1.StageFailed, "The revision failed here, and was rolled back."
	case outcome == OutcomeRolledBack:
		return fleetv1alpha1.StageWaiting, "The revision was rolled back."
	case r.cleared() && outcome != OutcomeComplete && len(unfinished) > 0:
		return fleetv1alpha1.StageProgressing, fmt.Sprintf("It waits for %s.", names(unfinished))
	case s.passed || r.cleared():
		return fleetv1alpha1.StagePassed, r.describePassed(s, failed)
	case outcome == OutcomeFailed:
		return fleetv1alpha1.StageWaiting, "The rollout has stopped."
	case s != current:
		return fleetv1alpha1.StageWaiting, fmt.Sprintf("It waits for stage %s.", current.Name)
	case r.atGate(s):
		return fleetv1alpha1.StageWaitingForApproval, "It waits for approval."
	}
	return fleetv1alpha1.StageProgressing, fmt.Sprintf("It waits for %s.", r.awaited(s))
}

// hadFailed reports whether a member that was rolled back is one in which the revision failed.
func (m *member) hadFailed() bool {
	return m.is(fleetv1alpha1.MemberUpdating, fleetv1alpha1.MemberRolledBack) && m.entry.Reason != ""
}

func (r *rollout) setCondition(kind string, holds bool) {
	condition := metav1.Condition{
		Type: kind, Status: metav1.ConditionFalse, Reason: string(r.status.Phase),
		ObservedGeneration: r.Rollout.Generation, LastTransitionTime: metav1.NewTime(r.Now.Truncate(time.Second)),
	}
	if holds {
		condition.Status, condition.Message = metav1.ConditionTrue, r.status.Message
	}
	meta.SetStatusCondition(&r.status.Conditions, condition)
}
