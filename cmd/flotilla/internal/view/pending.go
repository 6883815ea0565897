package view

import (
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/flotilla-sh/flotilla/controllers/overview"
)

func (s *textBuilder) removals(removals []overview.Removal) {
	rows := [][]string{{"NAMESPACE", "REMOVING", "FROM", "WHY IT IS STILL THERE"}}
	for _, r := range removals {
		rows = append(rows, []string{r.Namespace, r.Argument(), r.Member, r.Message})
	}
	s.shortTable(rows)
}

func (s *textBuilder) owedJobs(runs []overview.OwedJob, now time.Time) {
	rows := [][]string{{"NAMESPACE", "OWED", "BY", "AGE", "STATE"}}
	for _, run := range runs {
		rows = append(rows, []string{run.Namespace, run.Argument(), run.Member, duration.HumanDuration(max(0, now.Sub(run.Made))), run.State})
	}
	s.shortTable(rows)
}

// shortTable is a table of the first rows, with a count of the rest.
func (s *textBuilder) shortTable(rows [][]string) {
	s.table(rows[:min(len(rows), 1+maxProblems)])
	if rest := len(rows) - 1 - maxProblems; rest > 0 {
		s.line("and %d more; -o json lists them all", rest)
	}
}

// explainDeleted is for an object that has left the hub, while some member has yet to act on it.
func explainDeleted(d overview.Diagnosis) *Explanation {
	e := &Explanation{Health: overview.Progressing, Summary: "It has been deleted on the hub, and some members have yet to remove their copies."}
	if len(d.OwedJobs) > 0 {
		e.Summary = "It has been deleted on the hub, and some members still owe its run."
	}
	if slices.ContainsFunc(d.Problems, func(p overview.Problem) bool { return p.Severity == overview.Error }) {
		e.Health = overview.Failed
	}
	return e
}

// notePending lists the owed runs and the deleted copies of an object, or those of a member.
func (e *Explanation) notePending(explained overview.Ref, d overview.Diagnosis) {
	line := func(object overview.Ref, member, message string) string {
		if object == explained {
			return member + ": " + message
		}
		return object.Source().Path() + ": " + message
	}
	var runs, removals []string
	for _, run := range d.OwedJobs {
		runs = append(runs, line(run.Ref, run.Member, run.Message))
	}
	for _, r := range d.Removals {
		// The object's own table of members tells of its withdrawals.
		if r.Deleted || r.Ref != explained {
			removals = append(removals, line(r.Ref, r.Member, r.Message))
		}
	}
	e.note("Owed runs", firstLines(runs)...)
	e.note("Copies yet to be removed", firstLines(removals)...)
}

func firstLines(lines []string) []string {
	if len(lines) <= maxProblems {
		return lines
	}
	return append(lines[:maxProblems], fmt.Sprintf(`and %d more; "flotilla status -o json" lists them all`, len(lines)-maxProblems))
}

// missedRuns are sentences, each after a space, on the members that owe a Job's run and those that go without it.
func missedRuns(w overview.Workload) (text string) {
	var owing, without []string
	for _, c := range w.Copies {
		if c.OwesRun {
			owing = append(owing, c.Member)
		} else if c.Health == overview.NotRun {
			without = append(without, c.Member)
		}
	}
	if len(owing) > 0 {
		text += " Its run is owed by " + shortList(owing) + "."
	}
	if len(without) > 0 {
		text += " It has ended without " + shortList(without) + ", where it is not owed."
	}
	return text
}
