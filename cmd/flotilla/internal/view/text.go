package view

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/flotilla-sh/flotilla/controllers/overview"
)

const (
	// maxProblems lines are printed; JSON has every problem.
	maxProblems = 20
	// maxAlike objects may each have a line for the same problem. More share one.
	maxAlike = 3
	// maxColumns is how many members get a column each before rows list their own.
	maxColumns = 6
)

// Plain makes text from an object or a member safe for a terminal: nothing in
// it can move the cursor, start a line or reverse what follows.
func Plain(text string) string {
	var b strings.Builder
	for _, r := range text {
		if unicode.IsGraphic(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}

// textBuilder is text in which every value is Plain.
type textBuilder struct{ strings.Builder }

func (s *textBuilder) line(format string, args ...any) {
	s.WriteString(Plain(fmt.Sprintf(format, args...)) + "\n")
}

// table follows a blank line, unless it has only its heading.
func (s *textBuilder) table(rows [][]string) {
	if len(rows) > 1 {
		s.WriteString("\n" + Table(rows))
	}
}

// Table aligns rows in columns. It makes each cell Plain, and shows an empty one as "-".
func Table(rows [][]string) string {
	var text strings.Builder
	columns := tabwriter.NewWriter(&text, 0, 0, 3, ' ', 0)
	for _, row := range rows {
		for i, cell := range row {
			row[i] = Plain(cmp.Or(cell, "-"))
		}
		fmt.Fprintln(columns, strings.Join(row, "\t"))
	}
	_ = columns.Flush() // A Builder takes every write.
	return text.String()
}

// foldAlike groups the problems that differ only in their object, so that one mistake in a large namespace does not hide the others.
func foldAlike(problems []overview.Problem) (lines [][]overview.Problem) {
	cause := func(p overview.Problem) overview.Problem { p.Object = overview.Ref{}; return p }
	alike := map[overview.Problem][]overview.Problem{}
	for _, p := range problems {
		alike[cause(p)] = append(alike[cause(p)], p)
	}
	for _, p := range problems {
		if group := alike[cause(p)]; len(group) <= maxAlike {
			lines = append(lines, []overview.Problem{p})
		} else if group[0] == p {
			lines = append(lines, group)
		}
	}
	return lines
}

func (s *textBuilder) problems(problems []overview.Problem, named bool) {
	lines, unprinted := foldAlike(problems), len(problems)
	for _, group := range lines[:min(len(lines), maxProblems)] {
		p, subject := group[0], ""
		if named && p.Object.GroupKind() != overview.MemberKind {
			subject = strings.ToLower(p.Object.Kind) + " " + p.Object.Source().Key()
			if len(group) > 1 {
				subject += fmt.Sprintf(" and %d more", len(group)-1)
			}
			subject += ": "
		}
		if p.Member != "" && !slices.Contains(strings.Fields(strings.NewReplacer(",", " ", ":", " ").Replace(p.Message)), p.Member) {
			subject += p.Member + ": "
		}
		s.line("  %-7s  %s%s", strings.ToLower(string(p.Severity)), subject, p.Message)
		unprinted -= len(group)
	}
	if unprinted > 0 {
		s.line("  and %d more; -o json lists them all", unprinted)
	}
}

// FleetText is the fleet for a terminal, with what is wrong first.
func FleetText(f *overview.Fleet, now time.Time) string { return fleetText(f, now, false) }

// WideFleetText adds a line for each copy of a workload, with its images.
func WideFleetText(f *overview.Fleet, now time.Time) string { return fleetText(f, now, true) }

func fleetText(f *overview.Fleet, now time.Time, wide bool) string {
	var s textBuilder
	ready := len(slices.DeleteFunc(slices.Clone(f.Members), func(m overview.Member) bool { return m.Health != overview.Healthy }))
	placed := slices.DeleteFunc(slices.Clone(f.Workloads), func(w overview.Workload) bool { return w.Health == overview.Unplaced })
	unhealthy := slices.DeleteFunc(slices.Clone(placed), func(w overview.Workload) bool { return w.Health == overview.Healthy })
	tally := fmt.Sprintf("%d of %s ready, %d of %s healthy.", ready, plural(len(f.Members), "member"), len(placed)-len(unhealthy), plural(len(placed), "workload"))
	if unplaced := len(f.Workloads) - len(placed); unplaced > 0 {
		tally += fmt.Sprintf(" %s only on the hub.", pluralWithVerb(int64(unplaced), "workload"))
	}
	if len(f.Problems) == 0 {
		s.line("No problems. %s", tally)
	} else {
		s.line("%s. %s", plural(len(f.Problems), "problem"), tally)
		s.line("")
		s.problems(f.Problems, true)
	}
	s.table(memberRows(f.Members, now))
	s.table(workloadRows(f))
	if wide {
		s.table(copyRows(f.Workloads))
	}

	s.rollouts(f.Rollouts)
	s.absences(f.Behind)

	services := [][]string{{"NAMESPACE", "SERVICE", "TYPE", "HEALTH", "PROVIDERS", "CONSUMERS"}}
	for _, service := range f.Services {
		providers := slices.Clone(service.Providers)
		for i, name := range providers {
			if slices.Contains(service.Blocked, name) {
				providers[i] += " (blocked)"
			}
		}
		consumers := shortList(service.Consumers)
		if len(service.Addresses) > 0 {
			consumers = "gateway " + shortList(service.Addresses)
		}
		services = append(services, []string{service.Namespace, service.Name, service.Type, string(service.Health), shortList(providers), consumers})
	}
	s.table(services)
	placements := [][]string{{"PLACEMENT", "PHASE", "LOCATION", "MEMBER", "NAMESPACES"}}
	for _, p := range f.Placements {
		placements = append(placements, []string{p.Name, p.Phase, p.Location, p.Member, shortList(p.Namespaces)})
	}
	s.table(placements)
	s.owedJobs(f.OwedJobs, now)
	s.removals(f.Removals)

	waiting := slices.IndexFunc(f.Rollouts, waitsForUser)
	switch {
	case len(f.Problems) > 0:
		s.step(Step{"To look closer:", explainCommand(f.Problems[0].Object)})
	case waiting >= 0:
		s.step(rolloutStep(f.Rollouts[waiting]))
	case len(unhealthy) > 0:
		s.step(Step{"To see what it is waiting for:", explainCommand(unhealthy[0].Ref)})
	case len(f.Members) == 0:
		s.step(Step{"To add a member:", "flotilla join NAME --member-kubeconfig FILE"})
	case len(placed) < len(f.Workloads):
		first := slices.IndexFunc(f.Workloads, func(w overview.Workload) bool { return w.Health == overview.Unplaced })
		s.step(Step{"To see why it is placed nowhere:", explainCommand(f.Workloads[first].Ref)})
	}
	return s.String()
}

func (s *textBuilder) step(step Step) {
	s.line("")
	s.line("%s", step.Why)
	s.line("  %s", step.Command)
}

func memberRows(members []overview.Member, now time.Time) [][]string {
	rows := [][]string{{"MEMBER", "STATUS", "VERSION", "CONNECTION", "NODES", "FREE CPU", "FREE MEMORY"}}
	for _, m := range members {
		status := map[overview.Health]string{overview.Healthy: "Ready", overview.Failed: "NotReady", overview.Progressing: "Joining"}[m.Health]
		if m.Drained {
			status += ",Drained"
		}
		if m.Paused {
			status += ",Paused (" + m.PauseReason + ")"
		}
		free := func(c overview.Capacity, scale float64, unit string) string {
			if c.Total == 0 {
				return ""
			}
			short := func(n int64) string { return strings.TrimSuffix(fmt.Sprintf("%.1f", float64(n)/scale), ".0") }
			return short(c.Free) + " of " + short(c.Total) + unit
		}
		memory := free(m.MemoryBytes, 1<<30, " GiB")
		if !m.StaleSince.IsZero() {
			memory += " (stale for " + duration.HumanDuration(max(0, now.Sub(m.StaleSince))) + ")"
		}
		rows = append(rows, []string{m.Name, status, m.Version, m.Connection, strconv.FormatInt(m.Nodes, 10), free(m.MilliCPU, 1000, ""), memory})
	}
	return rows
}

func workloadRows(f *overview.Fleet) [][]string {
	grid := len(f.Members) <= maxColumns
	heading := []string{"NAMESPACE", "WORKLOAD", "HEALTH", "READY", "MEMBERS"}
	if grid {
		heading = heading[:4]
		for _, m := range f.Members {
			heading = append(heading, m.Name)
		}
	}
	rows := [][]string{heading}
	for _, w := range f.Workloads {
		row := make([]string, len(heading))
		copy(row, []string{w.Namespace, w.Argument(), string(w.Health), counts(w.Replicas, "", false)})
		var well, others []string
		for _, c := range w.Copies {
			cell := copyCell(c)
			if c.Outdated && !c.Stale {
				cell += " behind"
			}
			switch {
			case grid:
				row[4+slices.IndexFunc(f.Members, func(m overview.Member) bool { return m.Name == c.Member })] = cell
			case c.Health == overview.Healthy:
				well = append(well, c.Member+" "+cell)
			default:
				others = append(others, c.Member+" "+cell)
			}
		}
		if !grid {
			row[4] = shortList(slices.Concat(others, well))
		}
		rows = append(rows, row)
	}
	return rows
}

func copyRows(workloads []overview.Workload) [][]string {
	rows := [][]string{{"NAMESPACE", "WORKLOAD", "MEMBER", "READY", "IMAGES"}}
	for _, w := range workloads {
		for _, c := range w.Copies {
			rows = append(rows, []string{w.Namespace, w.Argument(), c.Member, copyCell(c), strings.Join(c.Images, ",")})
		}
	}
	return rows
}

func copyCell(c overview.Copy) string {
	cell := counts(c.Replicas, string(c.Health), c.Stale)
	switch {
	case c.OwesRun && c.Health != overview.Failed:
		cell = "Owed"
	case c.Leaving && !c.Stale:
		cell += " leaving"
	case c.Frozen && !c.Stale:
		cell += " frozen"
	case c.Waiting && !c.Stale:
		cell += " waiting"
	}
	return cell
}

func counts(replicas *overview.Replicas, otherwise string, stale bool) string {
	switch {
	case replicas == nil:
		return otherwise
	case stale:
		return replicas.String() + " stale"
	}
	return replicas.String()
}

// Text is the explanation for a terminal.
func (e *Explanation) Text() string {
	var s textBuilder
	s.line("%s", e.Summary)
	if len(e.Problems) > 0 {
		s.line("")
		s.problems(e.Problems, false)
	}
	rows := [][]string{{"MEMBER", "READY", "REVISION", "WHY"}}
	for _, v := range e.Members {
		rows = append(rows, []string{v.Member, counts(v.Replicas, "", v.Stale), revisionCell(v.Revision), v.Why})
	}
	if !slices.ContainsFunc(e.Members, func(v Verdict) bool { return v.Revision > 0 }) {
		for i := range rows {
			rows[i] = slices.Delete(rows[i], 2, 3)
		}
	}
	if !slices.ContainsFunc(e.Members, func(v Verdict) bool { return v.Replicas != nil }) {
		for i := range rows {
			rows[i] = slices.Delete(rows[i], 1, 2)
		}
	}
	s.table(rows)
	for _, note := range e.Notes {
		s.line("")
		s.line("%s:", note.Title)
		for _, line := range note.Lines {
			s.line("  %s", line)
		}
	}
	for _, step := range e.Next {
		s.step(step)
	}
	return s.String()
}
