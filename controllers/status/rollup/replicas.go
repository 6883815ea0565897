package rollup

import (
	"strings"

	"k8s.io/utils/ptr"
)

// tally is the replica counts of one copy, or of the whole source.
type tally struct {
	replicas, updated, ready, available int32
}

// progress is how far one member has come with its copy.
type progress struct {
	tally
	member string
	want   int32
	// observed: the member's controller has seen the latest spec. done: it has also finished.
	observed, done bool
}

// rollout is the state of a source across its members.
type rollout struct {
	tally
	observed, done bool
	// waitingFor names the members that are not done.
	waitingFor []string
}

func combine(in Input, want int32, members []progress) rollout {
	total := rollout{observed: in.Decided && len(members) > 0}
	for _, m := range members {
		total.observed = total.observed && m.observed
		if !m.observed || !m.done {
			total.waitingFor = append(total.waitingFor, m.member)
		}
	}
	if total.observed && len(total.waitingFor) == 0 {
		total.done, total.tally = true, tally{want, want, want, want}
		return total
	}

	if in.Divided {
		total.tally = sum(members)
	} else {
		total.tally = leastAdvanced(want, members)
	}
	total.ready = min(total.ready, want, total.replicas)
	total.available = min(total.available, total.ready)
	// Whatever the sums come to, an unfinished rollout must not look finished.
	total.updated = min(total.updated, max(want-1, 0), total.replicas)
	total.observed = total.observed && want > 0
	return total
}

func sum(members []progress) tally {
	var total tally
	for _, m := range members {
		total.replicas += m.replicas
		total.ready += m.ready
		total.available += m.available
		if m.observed {
			total.updated += m.updated
		}
	}
	return total
}

// leastAdvanced measures each member by what it lacks, since an override or an
// autoscaler may have given it another count than the source's.
func leastAdvanced(want int32, members []progress) tally {
	if len(members) == 0 {
		return tally{}
	}
	least := tally{want, want, want, want}
	for _, m := range members {
		scaled := func(count int32) int32 {
			if count >= m.want {
				return want
			}
			return min(count, max(want-1, 0))
		}
		least.replicas = min(least.replicas, scaled(m.replicas))
		least.ready = min(least.ready, scaled(m.ready))
		least.available = min(least.available, scaled(m.available))
		least.updated = min(least.updated, scaled(m.updated))
		if !m.observed {
			least.updated = 0
		}
	}
	return least
}

// wanted is a copy's replica count. A member without a copy lacks at least one.
func wanted(replicas *int32) int32 { return ptr.Deref(replicas, 1) }

// generation moves on only once every member has seen the source's latest spec.
func generation(observed bool, latest, previous int64) int64 {
	if observed {
		return latest
	}
	return previous
}

func names(members []string) string {
	return strings.Join(members, ", ")
}
