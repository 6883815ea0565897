package stages

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/flotilla-sh/flotilla/controllers/health"
)

// mostExcused bounds a member's entry. Further workloads that were failing block the rollout.
const mostExcused = 100

// untilComplete follows the name of a workload that did not plainly fail. It may only have been starting, so it is excused until it completes.
const untilComplete = " (until it completes)"

// verdict sums up the observation of a member that is known.
func (m *member) verdict() health.Status {
	verdict := health.Status{State: health.Complete}
	if m.Observed.Missing != "" {
		verdict = health.Status{State: health.Progressing, Message: m.Observed.Missing}
	}
	for _, workload := range m.Observed.Workloads {
		excused := !workload.Changed && slices.ContainsFunc(m.entry.AlreadyFailing, func(name string) bool {
			return strings.TrimSuffix(name, untilComplete) == workload.Name
		})
		if workload.State == health.Complete || excused {
			continue
		}
		said := fmt.Sprintf("%s: %s", workload.Name, cmp.Or(workload.Message, "It is not complete."))
		if workload.State == health.Failing {
			return health.Status{State: health.Failing, Reason: cmp.Or(workload.Reason, health.ReasonFailed), Message: said}
		}
		if verdict.State == health.Complete {
			verdict = health.Status{State: health.Progressing, Message: said}
		}
	}
	return verdict
}

// incomplete names the workloads that are not complete.
func (m *member) incomplete() (names []string) {
	for _, workload := range m.Observed.Workloads {
		switch {
		case workload.State == health.Complete || len(names) == mostExcused:
		case workload.State == health.Failing:
			names = append(names, workload.Name)
		default:
			names = append(names, workload.Name+untilComplete)
		}
	}
	return names
}

// endExcuses makes the observed workloads that pass a test count again, if they are stored with one of some suffixes.
func (m *member) endExcuses(test func(Workload) bool, suffixes ...string) {
	if !m.known() {
		return
	}
	m.entry.AlreadyFailing = slices.DeleteFunc(m.entry.AlreadyFailing, func(name string) bool {
		return slices.ContainsFunc(m.Observed.Workloads, func(w Workload) bool {
			suffix, named := strings.CutPrefix(name, w.Name)
			return named && slices.Contains(suffixes, suffix) && test(w)
		})
	})
	if len(m.entry.AlreadyFailing) == 0 {
		m.entry.AlreadyFailing = nil
	}
}

func (m *member) replicas() (sum int64) {
	for _, workload := range m.Observed.Workloads {
		sum += workload.Replicas
	}
	return sum
}

// sound reports whether the member is seen to be complete at this moment.
func (m *member) sound() bool { return m.known() && m.verdict().State == health.Complete }
