package split

import (
	"maps"
	"slices"
)

// Binpack fills members in the order given. scheduled holds the replicas that
// have a node in each member; it is empty without auto-migration.
func Binpack(members []Candidate, scheduled map[string]int64, o Options) Result {
	target, overflow := pack(members, o.Total)
	running := Counts{}
	for _, m := range members {
		running.add(m.Name, min(scheduled[m.Name], m.Limit))
	}
	if !o.KeepOverflow && running.Sum() == o.Total {
		return Result{Replicas: running, Target: target}
	}

	plan := maps.Clone(target)
	if o.AvoidDisruption {
		plan = staying(members)
		switch have := plan.Sum(); {
		case have < target.Sum():
			grow(plan, members, target, o.Total-have)
		case have > target.Sum():
			shrink(plan, members, target, have-o.Total)
		}
	}
	for _, m := range members {
		extra := min(overflow[m.Name], min(m.Max, m.Limit)-plan[m.Name])
		if !o.KeepOverflow {
			extra = min(extra, o.Total-running.Sum())
		}
		plan.add(m.Name, max(0, extra))
	}
	return Result{Replicas: plan, Target: target}
}

// Settling reports whether some member is still finding nodes for its
// replicas, so that packing again would act on half a picture.
func Settling(members []Candidate, scheduled map[string]int64) bool {
	settling := false
	for _, m := range members {
		if m.Current > m.Limit {
			return false
		}
		expected := m.Current
		if m.Estimate != Unbounded {
			expected = m.Estimate
		}
		if n, known := scheduled[m.Name]; known && n != expected {
			settling = true
		}
	}
	return settling
}

func pack(members []Candidate, amount int64) (plan, overflow Counts) {
	plan, overflow, left := minimums(members, amount)
	for _, m := range members {
		allowed := min(plan[m.Name]+left, m.Max, m.Limit)
		taken := min(allowed, m.Estimate)
		overflow[m.Name] = max(overflow[m.Name], allowed-taken)
		gain := taken - plan[m.Name]
		plan.add(m.Name, gain)
		left -= gain
	}
	return plan, overflow
}

// grow packs more replicas onto the members below their target. What a member
// already holds counts towards its bounds.
func grow(plan Counts, members []Candidate, target Counts, amount int64) {
	var below []Candidate
	for _, m := range members {
		if base := plan[m.Name]; base < target[m.Name] {
			below = append(below, Candidate{Name: m.Name, Min: max(0, m.Min-base), Max: max(0, m.Max-base), Limit: m.Limit - base, Estimate: Unbounded})
		}
	}
	added, _ := pack(below, amount)
	for name, n := range added {
		plan.add(name, n)
	}
}

// shrink empties the members above their target, last first, down to their
// minimums. A target is below its minimum only if the total cannot cover it.
func shrink(plan Counts, members []Candidate, target Counts, amount int64) {
	for _, m := range slices.Backward(members) {
		if amount > 0 && plan[m.Name] > target[m.Name] {
			removed := min(amount, plan[m.Name]-min(m.Min, target[m.Name]))
			plan.add(m.Name, -removed)
			amount -= removed
		}
	}
}
