package rollup

import (
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/flotilla-sh/flotilla/controllers/health"
)

// tally is the replica counts of one copy, or of the whole source.
type tally struct {
	replicas, updated, ready, available int32
}

// progress is how far one member has come with its copy.
type progress struct {
	tally
	health health.Status
	member string
	want   int32
	// observed says that the member's controller has seen the hub's latest spec.
	observed bool
}

func progressOf(in Input, r Report) progress {
	// A member without a copy lacks at least one replica.
	p := progress{member: r.Member, want: 1}
	if r.Copy == nil {
		return p
	}
	p.health = health.Checker{Kind: in.Source.GroupVersionKind().GroupKind(), Paths: in.Paths, Source: in.Source.Object}.Check(r.Copy.Object)
	p.observed = r.Current && p.health.Observed()
	if n := p.health.Replicas; n != nil {
		p.want, p.tally = int32(n.Desired), tally{int32(n.Total), int32(n.Updated), int32(n.Ready), int32(n.Available)}
	}
	return p
}

// rollout is the state of a source across its members.
type rollout struct {
	tally
	observed, done bool
	// pods is how many the members really have. Overrides and autoscalers make it differ from the source's count.
	pods int32
	// idle says that the source wants replicas, and every member has been scaled to zero.
	idle bool
	// waitingFor names the members that are not done.
	waitingFor []string
}

// combine adds up the copies of a source that wants so many replicas.
func combine[T any](in Input, want int32, members []report[T]) rollout {
	actual := sum(members)
	total := rollout{observed: in.Decided && len(members) > 0, pods: actual.replicas, idle: want > 0 && len(members) > 0}
	for _, m := range members {
		total.observed, total.idle = total.observed && m.observed, total.idle && m.want == 0
		if !m.observed || m.health.State != health.Complete {
			total.waitingFor = append(total.waitingFor, m.member)
		}
	}
	if total.observed && len(total.waitingFor) == 0 && !total.idle {
		total.done, total.tally = true, tally{want, want, want, want}
		if kept := keptOutdated(in, members); kept > 0 {
			total.updated = min(max(want-kept, 0), actual.updated)
		}
		return total
	}

	if total.tally = actual; !in.Divided {
		least := leastAdvanced(want, members)
		total.tally = tally{min(least.replicas, actual.replicas), min(least.updated, actual.updated), min(least.ready, actual.ready), min(least.available, actual.available)}
	}
	total.ready = min(total.ready, want, total.replicas)
	total.available = min(total.available, total.ready)
	total.updated = min(total.updated, want, total.replicas)
	// An unfinished rollout must not look finished. If neither surplus nor unavailable pods tell of it, the updated count has to.
	if total.replicas == want && total.available == want {
		total.updated = min(total.updated, max(want-1, 0))
	}
	total.observed = total.observed && want > 0
	return total
}

// keptOutdated counts the pods of complete copies that a partition or the strategy OnDelete leaves at an older version.
func keptOutdated[T any](in Input, members []report[T]) (kept int32) {
	for _, m := range members {
		if in.Divided {
			kept += m.replicas - m.updated
		} else {
			kept = max(kept, m.replicas-m.updated)
		}
	}
	return kept
}

func sum[T any](members []report[T]) tally {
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
func leastAdvanced[T any](want int32, members []report[T]) tally {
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

// desired is the source's replica count, which is 1 unless it says otherwise.
func desired(in Input, path string) int32 {
	if count, found, _ := unstructured.NestedInt64(in.Source.Object, strings.Split(path, ".")...); found {
		return int32(count)
	}
	return 1
}

// generation moves on only once every member has seen the source's latest spec.
// It goes back for a hold, since a change of configuration leaves the source's own generation as it is.
func generation(in Input, observed bool, previous int64) int64 {
	switch latest := in.Source.GetGeneration(); {
	case observed:
		return latest
	case in.Hold != nil:
		return min(previous, max(latest-1, 0))
	}
	return previous
}

func names(members []string) string {
	return strings.Join(members, ", ")
}
