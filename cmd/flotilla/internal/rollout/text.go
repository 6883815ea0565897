package rollout

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/cmd/flotilla/internal/view"
	"github.com/flotilla-sh/flotilla/controllers/message"
	"github.com/flotilla-sh/flotilla/controllers/overview"
)

// Status is what "flotilla rollout status -o json" prints.
type Status struct {
	overview.Rollout
	// Paused is what the user has asked for. The phase of a rollout that has ended does not show it.
	Paused bool `json:"paused"`
	// Collecting says that there are edits which are in no revision yet.
	Collecting bool `json:"collecting"`
	// Changes says how Revision differs from the one before.
	Changes string `json:"changes,omitempty"`
}

// StatusOf describes a FleetRollout.
func StatusOf(stored *fleetv1alpha1.FleetRollout) Status {
	s := Status{Rollout: overview.RolloutOf(stored), Paused: stored.Spec.Paused, Collecting: stored.Status.Collecting}
	for _, revision := range stored.Status.History {
		if revision.Revision == s.Revision {
			s.Changes = revision.Changes
		}
	}
	return s
}

// Headline is the phase, and what the rollout waits for or why it has stopped.
func (s Status) Headline() string {
	return view.Plain(s.Phase + ": " + cmp.Or(s.Message, "There is no revision yet."))
}

// Text is the answer, then each stage and member, then the next step.
func (s Status) Text() string {
	text := s.Headline() + "\n"
	if s.Revision > 0 {
		good := fmt.Sprintf("the last good one is %d", s.GoodRevision)
		switch s.GoodRevision {
		case 0:
			good = "none is good yet"
		case s.Revision:
			good = "it counts as the last good one"
		}
		text += view.Plain(fmt.Sprintf("The latest revision of %s is %d, and %s.", s.Policy.Argument(), s.Revision, good)) + "\n"
	}
	if s.Collecting && s.Revision > 0 {
		text += "What follows is about that revision, not about the new edits.\n"
	}
	if s.Changes != "" {
		text += view.Plain(fmt.Sprintf("Changes in %d: %s", s.Revision, s.Changes)) + "\n"
	}
	rows := [][]string{{"STAGE", "MEMBER", "REVISION", "STATE", "MESSAGE"}}
	for _, stage := range s.Stages {
		rows = append(rows, []string{stage.Name, "", "", stage.State, stage.Message})
		for _, m := range stage.Members {
			rows = append(rows, []string{stage.Name, m.Name, number(m.Revision), m.State, m.Message})
		}
	}
	if len(rows) > 1 {
		text += "\n" + view.Table(rows)
	}
	return text + s.nextSteps()
}

func (s Status) nextSteps() string {
	var text strings.Builder
	step := func(why, verb string, flags ...string) {
		command := strings.TrimSpace(s.Command(verb) + " " + view.ShellWords(flags...))
		fmt.Fprintf(&text, "\n%s\n  %s\n", why, view.Plain(command))
	}
	switch phase := fleetv1alpha1.RolloutPhase(s.Phase); {
	case phase == fleetv1alpha1.RolloutFailed || phase == fleetv1alpha1.RolloutRolledBack:
		if s.Paused {
			step("To lift the pause, which also tries it again unless you first apply a corrected version:", "resume")
		} else {
			step("To try it again:", "resume")
		}
		if phase == fleetv1alpha1.RolloutFailed && s.GoodRevision > 0 && s.GoodRevision < s.Revision {
			step(fmt.Sprintf("To put revision %d back:", s.GoodRevision), "undo")
		}
	case s.Paused:
		step("To lift the pause:", "resume")
	case phase == fleetv1alpha1.RolloutWaitingForApproval:
		step("To let the stage start:", "approve", "--revision", number(s.Revision))
	}
	return text.String()
}

// Progress has a line for each member that has moved on since an earlier status, and the headline if that has changed.
func (s Status) Progress(earlier Status) string {
	was := map[string]overview.StageMember{}
	for _, stage := range earlier.Stages {
		for _, m := range stage.Members {
			was[m.Name] = m
		}
	}
	text := ""
	for _, stage := range s.Stages {
		for _, m := range stage.Members {
			if old := was[m.Name]; old.State == m.State && old.Revision == m.Revision {
				continue
			}
			line := fmt.Sprintf("  %s (%s): %s", m.Name, stage.Name, m.State)
			if m.Revision > 0 {
				line += fmt.Sprintf(", revision %d", m.Revision)
			}
			text += view.Plain(strings.TrimRight(line+". "+m.Message, " ")) + "\n"
		}
	}
	if s.Headline() != earlier.Headline() {
		text += s.Headline() + "\n"
	}
	if s.Phase != earlier.Phase && (s.Paused || s.Phase == string(fleetv1alpha1.RolloutWaitingForApproval)) {
		text += strings.TrimPrefix(s.nextSteps(), "\n")
	}
	return text
}

// Text says what the order did, and where the rollout now stands.
func (r Result) Text() string {
	return view.Plain(r.Effect) + "\n" + r.Headline() + "\n" + r.nextSteps()
}

// History is what "flotilla rollout history -o json" prints.
type History struct {
	overview.Ref
	Policy overview.Ref `json:"policy"`
	// Revisions are the stored ones, oldest first.
	Revisions []Revision `json:"revisions"`
}

// Revision is one row of a History.
type Revision struct {
	fleetv1alpha1.RevisionSummary
	// Good marks the last revision that went through every stage and has not been undone.
	Good bool `json:"good"`
	// Members are those that are to hold it.
	Members []string `json:"members"`
}

// HistoryOf lists a FleetRollout's revisions. It reads none of them, since they hold Secrets.
func HistoryOf(stored *fleetv1alpha1.FleetRollout) History {
	rollout := overview.RolloutOf(stored)
	holders := map[int64][]string{}
	for _, stage := range rollout.Stages {
		for _, m := range stage.Members {
			holders[m.Revision] = append(holders[m.Revision], m.Name)
		}
	}
	h := History{Ref: rollout.Ref, Policy: rollout.Policy, Revisions: []Revision{}}
	for _, summary := range stored.Status.History {
		members := append([]string{}, holders[summary.Revision]...)
		slices.Sort(members)
		h.Revisions = append(h.Revisions, Revision{summary, summary.Revision == rollout.GoodRevision, members})
	}
	return h
}

// Text is a table of the revisions.
func (h History) Text(now time.Time) string {
	if len(h.Revisions) == 0 {
		return "There is no revision yet.\n"
	}
	rows := [][]string{{"REVISION", "AGE", "OUTCOME", "MEMBERS", "CHANGES"}}
	for _, r := range h.Revisions {
		outcome := cmp.Or(r.Outcome, "Under way")
		if r.Good {
			outcome += " (good)"
		}
		rows = append(rows, []string{number(r.Revision), duration.HumanDuration(max(0, now.Sub(r.Created.Time))), outcome, message.List(r.Members, ", ", 4), r.Changes})
	}
	return view.Table(rows)
}

// number is empty for no revision.
func number(revision int64) string {
	if revision == 0 {
		return ""
	}
	return strconv.FormatInt(revision, 10)
}
