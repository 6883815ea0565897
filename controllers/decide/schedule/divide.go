package schedule

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide/schedule/split"
)

// bounds returns what package split needs to know of a member, weight aside.
func (w *workload) bounds(m *member) split.Candidate {
	p := w.preferences(m.Name)
	b := split.Candidate{
		Name: m.Name, Current: m.current, Min: p.MinReplicas,
		Max: ptr.Deref(p.MaxReplicas, split.Unbounded), Limit: split.Unbounded, Estimate: split.Unbounded,
	}
	if m.taints.noSchedule != nil {
		b.Max = min(b.Max, m.current)
	}
	if limit, ok := w.manual.Limits[m.Name]; ok {
		b.Limit = limit
	}
	if estimate, ok := w.migration().EstimatedCapacity[m.Name]; ok {
		b.Estimate = max(0, estimate)
	}
	return b
}

// weigh fills in the policy's weights, or derives them from free resources.
func (w *workload) weigh(f fleet, members []split.Candidate) {
	if w.staticWeights() {
		for i := range members {
			members[i].Weight = ptr.Deref(w.preferences(members[i].Name).Weight, 0)
		}
		return
	}
	weighed := corev1.ResourceCPU
	if w.wantsGPU() {
		weighed = gpu
	}
	capacities := make([]split.Capacity, len(f))
	for i, m := range f {
		allocatable, available := m.capacity(w, weighed)
		capacities[i] = split.Capacity{Allocatable: allocatable.Value(), Available: available.Value()}
	}
	for i, weight := range split.Weights(capacities) {
		members[i].Weight = weight
	}
}

func (d *draft) divide(w *workload, candidates []candidate, rebalance bool) {
	if len(candidates) == 0 {
		return
	}
	f, members := make(fleet, len(candidates)), make([]split.Candidate, len(candidates))
	if !w.binpack() {
		// Of equal members the first absorbs the rounding of derived weights.
		// Shuffling by workload keeps that from favouring one of them every time.
		order := map[string]string{}
		for _, c := range candidates {
			order[c.Name] = hash(c.Name, w.key)
		}
		slices.SortFunc(candidates, func(a, b candidate) int { return cmp.Compare(order[a.Name], order[b.Name]) })
	}
	for i, c := range candidates {
		f[i], members[i] = c.member, w.bounds(c.member)
	}
	w.weigh(f, members)
	if w.total == 0 {
		d.scaleToZero(w, f, members)
		return
	}

	result := w.splitAroundAbsent(f, members, func(w *workload, members []split.Candidate) split.Result { return w.split(members, rebalance) })
	for i, m := range members {
		v := explainShare(w, members, i, f[i], result)
		if n := result.Replicas[m.Name]; n > 0 {
			d.choose(m.Name, &n, v)
		} else {
			d.skip(m.Name, v)
		}
	}
}

func (w *workload) split(members []split.Candidate, rebalance bool) split.Result {
	o := split.Options{
		Total: w.total, Key: w.key,
		AvoidDisruption: w.avoidDisruption() && !rebalance,
		KeepOverflow:    w.keepUnschedulable() || !w.avoidDisruption(),
	}
	if !w.binpack() {
		return split.Spread(members, o)
	}
	if rebalance {
		return split.Binpack(members, nil, o)
	}
	scheduled := w.migration().ScheduledReplicas
	current := split.Counts{}
	for _, m := range members {
		if m.Current > 0 {
			current[m.Name] = m.Current
		}
	}
	// While members are still finding nodes the split stays, unless the workload was scaled or has lost a member.
	if w.total == w.last.Total && len(current)+int(w.retainedMembers) == len(chosen(w.Previous)) && split.Settling(members, scheduled) {
		return split.Result{Replicas: current, Target: current}
	}
	return split.Binpack(members, scheduled, o)
}

// scaleToZero keeps a workload with no replicas where it was, so that its claims and
// other followers stay. A new one goes where its first replica would.
func (d *draft) scaleToZero(w *workload, f fleet, members []split.Candidate) {
	keep := split.Counts{}
	for _, m := range f {
		// The total can also be zero because unmatched members run all the replicas.
		if m.before.Chosen && d.total == 0 {
			keep[m.Name] = 1
		}
	}
	if len(keep) == 0 && w.retainedMembers == 0 {
		one := *w
		one.total = 1
		keep = one.splitAroundAbsent(f, members, func(w *workload, members []split.Candidate) split.Result { return w.split(members, true) }).Replicas
	}
	for _, m := range f {
		if keep[m.Name] > 0 {
			d.choose(m.Name, new(int64(0)), verdict{ReasonScaledToZero, "scaled to zero; the copy stays"})
		} else {
			d.skip(m.Name, verdict{ReasonNoReplicas, "there are no replicas to give it"})
		}
	}
}

// keepMembers keeps the object on its current members whatever the filters say. Only a
// new total, a lost member or a rebalance changes their replicas.
func (d *draft) keepMembers(w *workload, current fleet, rebalance bool, why func(*member) verdict) {
	counts := split.Counts{}
	untouched := !rebalance && w.total == w.last.Total
	for _, m := range current {
		counts[m.Name] = m.current
		untouched = untouched && m.before.Replicas != nil
	}
	if w.divide && len(current) > 0 && (!untouched || counts.Sum() < w.total) {
		counts = w.splitAmongKept(current, rebalance)
	}
	for _, m := range current {
		var replicas *int64
		if w.divide {
			replicas = new(counts[m.Name])
		}
		d.choose(m.Name, replicas, why(m))
	}
}

func (w *workload) splitAmongKept(current fleet, rebalance bool) split.Counts {
	members := make([]split.Candidate, len(current))
	for i, m := range current {
		b := w.bounds(m)
		switch {
		case m.unmatched:
			b.Max = 0
		case w.sticky:
			b.Max = ptr.Deref(w.preferences(m.Name).MaxReplicas, split.Unbounded)
		case !m.running && (!m.ready || m.rejected.reason == ReasonInsufficientResources):
			b.Max = 0
		}
		// Bounds may keep new replicas off these members, but must not remove those that run.
		b.Max, b.Limit, b.Estimate = max(b.Max, m.current), split.Unbounded, split.Unbounded
		b.Min = min(b.Min, b.Max)
		members[i] = b
	}
	w.weigh(current, members)
	if !slices.ContainsFunc(members, func(m split.Candidate) bool { return m.Weight > 0 }) {
		for i := range members {
			members[i].Weight = 1
		}
	}
	return w.splitAroundAbsent(current, members, func(w *workload, members []split.Candidate) split.Result {
		o := split.Options{Total: w.total, Key: w.key, AvoidDisruption: !rebalance}
		if !w.binpack() {
			return split.Spread(members, o)
		}
		priorities := w.priorities()
		slices.SortStableFunc(members, func(a, b split.Candidate) int { return cmp.Compare(priorities[b.Name], priorities[a.Name]) })
		return split.Binpack(members, nil, o)
	}).Replicas
}

// explainShare says how a member's replicas came about. It gives no dynamic
// weight, which would be out of date a moment later.
func explainShare(w *workload, members []split.Candidate, i int, cluster *member, result split.Result) verdict {
	m := members[i]
	n, target := result.Replicas[m.Name], result.Target[m.Name]
	var v verdict
	switch {
	case w.binpack():
		v = verdict{ReasonPacked, fmt.Sprintf("number %d of %d in packing order", i+1, len(members))}
	case w.staticWeights():
		var sum float64
		for _, other := range members {
			sum += float64(other.Weight)
		}
		v = verdict{ReasonWeighted, fmt.Sprintf("weight %d of %.0f", m.Weight, sum)}
	case w.wantsGPU():
		v = verdict{ReasonWeighted, "weighted by free GPUs"}
	default:
		v = verdict{ReasonWeighted, "weighted by free CPU"}
	}

	switch {
	case n >= m.Estimate:
		v.message += fmt.Sprintf(", but it has room for only %d", m.Estimate)
	case n == m.Limit:
		v.message += fmt.Sprintf(", limited to %d by annotation %s", m.Limit, corev1alpha1.MigrationConfigurationAnnotation)
	case cluster.whyNoNewReplicas() != "" && n == m.Current:
		v.message += ", but it " + cluster.whyNoNewReplicas() + " to take more"
	case cluster.taints.noSchedule != nil && n == m.Max:
		v.message += ", and a NoSchedule taint allows no more"
	case n == m.Max:
		v.message += fmt.Sprintf(", capped by maxReplicas %d", m.Max)
	case n != target && (w.binpack() || w.staticWeights()):
		return verdict{ReasonUndisturbed, fmt.Sprintf("%s would give %d; keeps %d to avoid disruption", v.message, target, n)}
	case n > 0 && m.Min > 0:
		v.message += fmt.Sprintf(", after minReplicas %d", m.Min)
	case n == 0:
		v.message += ", which leaves it no replica"
	}
	if n == 0 {
		v.reason = ReasonNoReplicas
	}
	return v
}
