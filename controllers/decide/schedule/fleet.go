package schedule

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/health"
)

// member is a cluster as one workload sees it.
type member struct {
	*corev1alpha1.FederatedCluster
	// before is the member's part in the previous decision; zero if it had none.
	before corev1alpha1.MemberDecision
	// current is how many replicas that decision gave it.
	current int64
	// running is true if leaving the member would stop something that runs.
	running bool
	ready   bool
	// behind is true if it is not ready or is paused, so that it gets no writes.
	behind bool
	// lacksNodes is true if it is ready, so that it gets writes, but none of its nodes is.
	lacksNodes bool
	// failsAt is when failover gives up on the member; zero if it does not apply.
	failsAt time.Time
	taints  taintEffect
	// mismatch says why its labels do not match; "" if they do.
	mismatch string
	// unmatched is true if it was chosen and its labels have stopped matching. deselected
	// is true if it was chosen and an edit of the selector leaves it out. It can be both.
	unmatched, deselected bool
	// excluded is why the policy keeps it out, whatever the filters say.
	excluded exclusion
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
		// A member that is joining again has not left, and still runs its copy.
		if cluster.IsJoined() || before[cluster.Name].Chosen {
			f = append(f, assess(w, cluster, before[cluster.Name]))
		}
	}
	slices.SortFunc(f, func(a, b *member) int { return cmp.Compare(a.Name, b.Name) })
	return f
}

// assess describes a cluster, given its part in the decision in force.
func assess(w *workload, cluster *corev1alpha1.FederatedCluster, before corev1alpha1.MemberDecision) *member {
	m := &member{FederatedCluster: cluster, before: before, ready: health.MemberReady(cluster), behind: health.IsBehind(cluster)}
	m.lacksNodes = m.ready && health.LacksReadyNodes(cluster)
	if before.Chosen {
		m.current = ptr.Deref(before.Replicas, w.total)
	}
	// Where members are picked, a chosen one holds its place or its replicas until it fails over.
	undelivered := !m.ready && before.Replicas == nil && w.maxClusters == nil && slices.Contains(w.Undelivered, m.Name)
	m.running = before.Chosen && (m.current > 0 || w.total == 0) && !undelivered
	switch {
	case !w.failsOver() || !m.running || health.MemberAvailable(cluster) || m.IsPaused():
	case before.Reason == ReasonStranded:
		m.failsAt = w.Now // It has failed already, and a restart of the hub does not undo that.
	default:
		m.failsAt = w.health.FailsAt(cluster, ptr.Deref(w.Policy.Failover.After, metav1.Duration{Duration: w.FailoverAfter}).Duration)
	}
	if m.mismatch = w.mismatch(cluster); m.mismatch != "" && before.Chosen {
		m.deselected = !w.lostLabels(cluster)
		m.unmatched = !m.deselected || w.last.Members[m.Name].Unmatched
	}
	m.taints = readTaints(w, m)
	m.rejected = w.plugins.filter(w, m)
	return m
}

// withRejection returns a copy of the member of which the filters say something else.
func (m *member) withRejection(v verdict) *member {
	changed := *m
	changed.rejected = v
	return &changed
}

func (m *member) failed(now time.Time) bool {
	return !m.failsAt.IsZero() && !now.Before(m.failsAt)
}

// without returns the fleet as if the named members had not changed: those that were
// chosen still pass the filters, and the others are left out.
func (f fleet) without(changed map[string]bool) fleet {
	var result fleet
	for _, m := range f {
		switch {
		case !changed[m.Name]:
			result = append(result, m)
		case m.before.Chosen:
			result = append(result, m.withRejection(verdict{}))
		}
	}
	return result
}

func (f fleet) has(name string) bool {
	_, found := slices.BinarySearchFunc(f, name, func(m *member, name string) int { return cmp.Compare(m.Name, name) })
	return found
}

// recheckAt is when the next failover, toleration or manual eviction runs out.
func (f fleet) recheckAt(w *workload, decision *corev1alpha1.Decision) time.Time {
	var next time.Time
	for _, e := range w.manual.evictedAt(w.Now) {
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

// byMember indexes the entries of a decision, which may be nil.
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
