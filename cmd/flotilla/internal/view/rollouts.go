package view

import (
	"cmp"
	"fmt"
	"strconv"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/overview"
)

// rollouts lists those that are not complete.
func (s *textBuilder) rollouts(rollouts []overview.Rollout) {
	rows := [][]string{{"NAMESPACE", "ROLLOUT", "PHASE", "REVISION", "STAGE", "UPDATED"}}
	for _, r := range rollouts {
		if fleetv1alpha1.RolloutPhase(r.Phase) == fleetv1alpha1.RolloutComplete {
			continue
		}
		updated, all := 0, 0
		for _, stage := range r.Stages {
			for _, m := range stage.Members {
				if all++; m.Revision == r.Revision && r.Revision > 0 {
					updated++
				}
			}
		}
		rows = append(rows, []string{r.Namespace, r.Name, r.Phase, revisionCell(r.Revision), r.Stage, fmt.Sprintf("%d of %s", updated, plural(all, "member"))})
	}
	s.shortTable(rows)
}

func revisionCell(revision int64) string {
	if revision == 0 {
		return ""
	}
	return strconv.FormatInt(revision, 10)
}

func waitsForUser(r overview.Rollout) bool {
	phase := fleetv1alpha1.RolloutPhase(r.Phase)
	return phase == fleetv1alpha1.RolloutWaitingForApproval || phase == fleetv1alpha1.RolloutPaused
}

// rolloutStep is the command that lets a rollout go on, if it waits for one, and else the one that shows it.
func rolloutStep(r overview.Rollout) Step {
	switch fleetv1alpha1.RolloutPhase(r.Phase) {
	case fleetv1alpha1.RolloutWaitingForApproval:
		return Step{fmt.Sprintf("To let revision %d into stage %s:", r.Revision, r.Stage), r.Command("approve")}
	case fleetv1alpha1.RolloutPaused:
		return Step{"To let the rollout go on:", r.Command("resume")}
	}
	return Step{"To see the rollout's stages:", r.Command("status")}
}

// rolloutLines say how an object's changes reach its members. They are empty if the changes go everywhere at once for want of a rollout.
func (s state) rolloutLines(o *overview.Object) []string {
	mark, stored := o.Spec.Rollout, s.RolloutFor(o)
	if mark == nil {
		if o.Federated.GetAnnotations()[corev1alpha1.RolloutAnnotation] == corev1alpha1.RolloutImmediate {
			return []string{fmt.Sprintf("Its changes go everywhere at once, as its annotation %s asks.", corev1alpha1.RolloutAnnotation)}
		}
		return nil
	}
	lines := []string{fmt.Sprintf("Its changes go through the stages of %s %s.", mark.Policy.Kind, mark.Policy.Name)}
	if mark.Hook {
		lines = append(lines, "They start no revision, since it is a hook or only Jobs use it.")
	}
	// The problems have the message of a rollout that has stopped.
	if stored != nil && stored.Status.Phase != fleetv1alpha1.RolloutFailed && stored.Status.Phase != fleetv1alpha1.RolloutRolledBack {
		lines = append(lines, stored.Status.Message)
	}
	return lines
}

func explainRollout(r overview.Rollout) *Explanation {
	e := &Explanation{Health: r.Health, Summary: cmp.Or(r.Message, "There is no revision yet.")}
	if r.Health == overview.Failed || r.Health == overview.Degraded {
		e.Summary = fmt.Sprintf("Revision %d has stopped.", r.Revision)
	}
	for _, stage := range r.Stages {
		for _, m := range stage.Members {
			why := fmt.Sprintf("stage %s: %s", stage.Name, m.State)
			if m.Message != "" {
				why += ": " + m.Message
			}
			e.Members = append(e.Members, Verdict{Member: m.Name, Chosen: true, Revision: m.Revision, Reason: m.State, Why: why})
		}
	}
	e.Next = append(e.Next, rolloutStep(r))
	return e
}
