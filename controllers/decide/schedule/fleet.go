package schedule

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/ptr"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
)

// member is a cluster as one workload sees it.
type member struct {
	*corev1alpha1.FederatedCluster
	// before is the member's part in the previous decision; zero if it had none.
	before corev1alpha1.MemberDecision
	// current is how many replicas that decision gave it.
	current int64
	// holds is true if leaving the member would stop something that runs.
	holds bool
	ready bool
	// readySince is when the member last turned Ready or stopped being so.
	readySince time.Time
	// failsAt is when failover gives up on the member; zero if it does not apply.
	failsAt time.Time
	taints  taintEffect
	// rejected is the verdict of the built-in filters.
	rejected verdict
}

// verdict is a reason with its message. The zero value is no objection.
type verdict struct {
	reason, message string
}

// fleet is sorted by name.
type fleet []*member

func readFleet(w *workload) fleet {
	before := byMember(w.Previous)
	var f fleet
	for _, cluster := range w.Members {
		m := &member{FederatedCluster: cluster}
		joined := cluster.IsJoined()
		// A member that is joining again has not left, and still runs its copy.
		if !joined && !before[cluster.Name].Chosen {
			continue
		}
		m.ready = joined && cluster.IsReady()
		if ready := cluster.Condition(corev1alpha1.ClusterReady); ready != nil {
			m.readySince = ready.LastTransitionTime.Time
		}
		m.before = before[cluster.Name]
		f = append(f, m)
	}
	slices.SortFunc(f, func(a, b *member) int { return cmp.Compare(a.Name, b.Name) })

	since := f.observedSince(w)
	for _, m := range f {
		m.assess(w, since)
	}
	return f
}

func (m *member) assess(w *workload, observedSince time.Time) {
	m.current = 0
	if m.before.Chosen {
		m.current = ptr.Deref(m.before.Replicas, w.total)
	}
	m.holds = m.before.Chosen && (m.current > 0 || w.total == 0)
	m.failsAt = time.Time{}
	switch {
	case !w.failsOver() || !m.holds || m.ready:
	case m.before.Reason == ReasonStranded:
		m.failsAt = w.Now // Its wait is over, and no restart undoes that.
	case !observedSince.IsZero():
		after := w.FailoverAfter
		if w.Policy.Failover.After != nil {
			after = w.Policy.Failover.After.Duration
		}
		m.failsAt = latest(m.readySince, observedSince).Add(after)
	}
	m.taints = readTaints(w, m)
	m.rejected = w.plugins.filter(w, m)
}

// observedSince is how long the hub has certainly been in touch with the fleet:
// since it started, and since the longest-serving Ready member turned Ready.
// While no member is Ready the fault may be the hub's own, and it is zero.
func (f fleet) observedSince(w *workload) time.Time {
	var since time.Time
	if !w.failsOver() {
		return since
	}
	for _, m := range f {
		if m.ready {
			since = earliest(since, latest(m.readySince, w.HubStarted, time.Unix(0, 0)))
		}
	}
	return since
}

func (m *member) failed(now time.Time) bool {
	return !m.failsAt.IsZero() && !now.Before(m.failsAt)
}

// without undoes the named members' changes, as far as the filters can tell.
func (f fleet) without(changed map[string]bool) fleet {
	var result fleet
	for _, m := range f {
		switch {
		case !changed[m.Name]:
			result = append(result, m)
		case m.before.Chosen:
			unchanged := *m
			unchanged.rejected = verdict{}
			result = append(result, &unchanged)
		}
	}
	return result
}

func (f fleet) has(name string) bool {
	_, found := slices.BinarySearchFunc(f, name, func(m *member, name string) int { return cmp.Compare(m.Name, name) })
	return found
}

// recheckAt is the next moment at which a wait runs out.
func (f fleet) recheckAt(w *workload, decision *corev1alpha1.Decision) time.Time {
	var next time.Time
	for _, e := range w.drains.evictedAt(w.Now) {
		next = earliest(next, e.Until)
	}
	entries := byMember(decision)
	for _, m := range f {
		for _, at := range []time.Time{m.failsAt, m.taints.evictsAt} {
			if entries[m.Name].Chosen && at.After(w.Now) {
				next = earliest(next, at)
			}
		}
	}
	return next
}

// capacity returns what the member has of a resource and how much of it is free
// for this workload, whose own pods do not count against it.
func (m *member) capacity(w *workload, name corev1.ResourceName) (allocatable, available resource.Quantity) {
	allocatable = m.Status.Resources.Allocatable[name]
	available = m.Status.Resources.Available[name].DeepCopy()
	running := m.current
	if estimate, ok := w.migration().EstimatedCapacity[m.Name]; ok {
		running = min(running, estimate)
	}
	if own := w.request[name].DeepCopy(); running > 0 && own.Sign() > 0 {
		own.Mul(running)
		if available.Add(own); available.Cmp(allocatable) > 0 {
			available = allocatable
		}
	}
	return allocatable, available
}

func byMember(decision *corev1alpha1.Decision) map[string]corev1alpha1.MemberDecision {
	if decision == nil {
		return nil
	}
	entries := make(map[string]corev1alpha1.MemberDecision, len(decision.Members))
	for _, entry := range decision.Members {
		entries[entry.Cluster] = entry
	}
	return entries
}

func latest(times ...time.Time) time.Time {
	return slices.MaxFunc(times, time.Time.Compare)
}
