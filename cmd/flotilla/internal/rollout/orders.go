package rollout

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide/stages"
	"github.com/flotilla-sh/flotilla/controllers/message"
	"github.com/flotilla-sh/flotilla/controllers/overview"
)

// An Order edits a rollout's spec, and says what that does. It leaves alone a spec
// that is as asked already, and fails if the rollout cannot do what is asked.
type Order func(stored *fleetv1alpha1.FleetRollout) (effect string, err error)

// Pause is the Order that lets no further member have a revision.
func Pause(stored *fleetv1alpha1.FleetRollout) (string, error) {
	if stored.Spec.Paused {
		return "It is paused already.", nil
	}
	stored.Spec.Paused = true
	return "Paused: no further member gets this revision or a newer one. Those that have it keep it, and scaling and failover go on.", nil
}

// Resume is the Order that lifts a pause, and tries a failed or undone revision again.
func Resume(stored *fleetv1alpha1.FleetRollout) (string, error) {
	var effects []string
	if stored.Spec.Paused {
		stored.Spec.Paused, effects = false, []string{"The pause is lifted."}
	}
	outcome, failed := stages.Outcome(&stored.Status), membersIn(stored, fleetv1alpha1.MemberFailed)
	switch {
	case outcome == stages.OutcomeRolledBack:
		request(stored, fleetv1alpha1.ActionRetry)
		effects = append(effects, fmt.Sprintf("Revision %d is tried again, from the first stage.", stored.Status.Revision))
	case len(failed) > 0:
		request(stored, fleetv1alpha1.ActionRetry)
		effects = append(effects, fmt.Sprintf("Revision %d is tried again in %s.", stored.Status.Revision, message.List(failed, ", ", 6)))
	case outcome == stages.OutcomeFailed:
		request(stored, fleetv1alpha1.ActionRetry)
		effects = append(effects, fmt.Sprintf("Revision %d is tried again.", stored.Status.Revision))
	case len(effects) == 0:
		return "There is nothing to resume: it is not paused, and nothing has failed.", nil
	}
	return strings.Join(effects, " "), nil
}

// Undo is the Order that puts the last good revision back or, after a complete rollout, the one before.
// With no good revision the hub only stops the rollout, and Steering reports that as an error.
func Undo(stored *fleetv1alpha1.FleetRollout) (string, error) {
	status := stored.Status
	outcome, target := stages.Outcome(&status), stages.UndoTarget(&status)
	switch {
	case status.Revision == 0:
		return "", errors.New("there is nothing to undo: the first revision has yet to be made")
	case outcome == stages.OutcomeRolledBack:
		return fmt.Sprintf("Revision %d is rolled back already, to revision %d.", status.Revision, status.GoodRevision), nil
	case target == 0 && status.GoodRevision == status.Revision:
		return "", fmt.Errorf("revision %d cannot be undone: no complete revision before it is kept\nApply the version that you want.", status.Revision)
	case target == 0 && outcome == stages.OutcomeFailed:
		return "", noGoodRevision(status.Revision)
	}
	request(stored, fleetv1alpha1.ActionUndo)
	return fmt.Sprintf("Revision %d is undone, without stages. The objects on the hub are unchanged.", status.Revision), nil
}

func noGoodRevision(stopped int64) error {
	return fmt.Errorf("revision %d is stopped, but cannot be undone: there is no good revision to go back to\nApply a corrected version, or delete the objects.", stopped)
}

// Approve returns the Order that lets a stage start the latest revision. Without a name it is the stage that waits for that.
// gated names the stages that take an approval, and is nil if the policy cannot be read.
func Approve(name string, gated []string) Order {
	return func(stored *fleetv1alpha1.FleetRollout) (string, error) {
		status, rollout := stored.Status, overview.RolloutOf(stored)
		switch stages.Outcome(&status) {
		case stages.OutcomeComplete:
			return "", fmt.Errorf("there is nothing to approve: revision %d is complete", status.Revision)
		case stages.OutcomeFailed, stages.OutcomeRolledBack:
			return "", fmt.Errorf("there is nothing to approve: revision %d has been stopped\nApply a corrected version, or try this one again with %q.", status.Revision, rollout.Command("resume"))
		}
		if status.Revision == 0 {
			return "", errors.New("there is nothing to approve: the first revision has yet to be made")
		}
		at := slices.IndexFunc(status.Stages, func(stage fleetv1alpha1.StageStatus) bool {
			return stage.Name == name || (name == "" && stage.State == fleetv1alpha1.StageWaitingForApproval)
		})
		switch {
		case at < 0 && name == "":
			return "", nothingWaits(stored, gated)
		case at < 0:
			names := StageNames(stored)
			return "", fmt.Errorf("there is no stage %q.%s\nThe stages are %s.", name, message.Hint(name, names), strings.Join(names, ", "))
		}

		stage := status.Stages[at]
		approval := fleetv1alpha1.Approval{Revision: status.Revision, Stage: stage.Name}
		waits := stage.State == fleetv1alpha1.StageWaitingForApproval
		ahead := stage.State == fleetv1alpha1.StageWaiting || stage.State == fleetv1alpha1.StageEmpty
		switch {
		case slices.Contains(stored.Spec.Approvals, approval):
			return fmt.Sprintf("Stage %s is approved for revision %d already.", stage.Name, status.Revision), nil
		case !waits && (!ahead || (gated != nil && !slices.Contains(gated, stage.Name))):
			return "", fmt.Errorf("there is nothing to approve: stage %s needs no approval", stage.Name)
		}
		// Approvals of earlier revisions can never count again.
		stored.Spec.Approvals = append(slices.DeleteFunc(stored.Spec.Approvals, func(a fleetv1alpha1.Approval) bool { return a.Revision < status.Revision }), approval)
		effect := fmt.Sprintf("Stage %s is approved for revision %d.", stage.Name, status.Revision)
		if !waits {
			effect += " It starts when its turn comes."
		}
		return effect, nil
	}
}

func nothingWaits(stored *fleetv1alpha1.FleetRollout, gated []string) error {
	status := stored.Status
	why := fmt.Sprintf("there is nothing to approve: no stage of revision %d is waiting for that", status.Revision)
	for _, stage := range status.Stages {
		approved := slices.Contains(stored.Spec.Approvals, fleetv1alpha1.Approval{Revision: status.Revision, Stage: stage.Name})
		if stage.State == fleetv1alpha1.StageWaiting && slices.Contains(gated, stage.Name) && !approved {
			return fmt.Errorf("%s yet\nTo approve stage %s ahead of its turn, add %q.", why, stage.Name, "--stage "+stage.Name)
		}
	}
	return fmt.Errorf("%s\nSee %q.", why, overview.RolloutOf(stored).Command("status"))
}

// StageNames are a rollout's stages, in order.
func StageNames(stored *fleetv1alpha1.FleetRollout) (names []string) {
	for _, stage := range stored.Status.Stages {
		names = append(names, stage.Name)
	}
	return names
}

func request(stored *fleetv1alpha1.FleetRollout, action fleetv1alpha1.RolloutAction) {
	last := stored.Status.HandledRequest
	if stored.Spec.Request != nil {
		last = max(last, stored.Spec.Request.ID)
	}
	// A hand-written ID may be the greatest that there is.
	stored.Spec.Request = &fleetv1alpha1.RolloutRequest{ID: max(1, last+1), Action: action, Revision: stored.Status.Revision}
}

func membersIn(stored *fleetv1alpha1.FleetRollout, state fleetv1alpha1.MemberState) (names []string) {
	for _, member := range stored.Status.Members {
		if member.State == state {
			names = append(names, member.Cluster)
		}
	}
	return names
}
