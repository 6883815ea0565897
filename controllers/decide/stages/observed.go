package stages

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/flotilla-sh/flotilla/controllers/health"
)

// mostExcused bounds a member's entry. Further workloads that were failing block the rollout.
const mostExcused = 100

// verdict sums up the observation of a member that is known.
func (m *member) verdict() health.Status {
	verdict := health.Status{State: health.Complete}
	if m.Observed.Missing != "" {
		verdict = health.Status{State: health.Progressing, Message: m.Observed.Missing}
	}
	for _, workload := range m.Observed.Workloads {
		excused := !workload.Changed && slices.Contains(m.entry.AlreadyFailing, workload.Name)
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
		if workload.State != health.Complete && len(names) < mostExcused {
			names = append(names, workload.Name)
		}
	}
	return names
}

func (m *member) replicas() (sum int64) {
	for _, workload := range m.Observed.Workloads {
		sum += workload.Replicas
	}
	return sum
}

// sound reports whether the member is seen to be complete at this moment.
func (m *member) sound() bool { return m.known() && m.verdict().State == health.Complete }
