// Package split decides how many of a workload's replicas each member gets.
//
// The arithmetic is KubeAdmiral's, rounding and tie-breaks included, so that
// an unchanged policy gives the same numbers after a migration.
package split

import "math"

// Unbounded is the value of a bound that is not set.
const Unbounded = math.MaxInt64

// A Candidate is a member that can take replicas.
type Candidate struct {
	Name   string
	Weight int64 // Spread only
	Min    int64
	// Max binds only replicas being added. Limit is a drain by hand and
	// Estimate is what the member can really run; both also remove replicas.
	Max, Limit, Estimate int64
	Current              int64
}

// Options are the settings that all members share.
type Options struct {
	Total int64
	// Key breaks ties between equal weights, differently for each workload.
	Key string
	// AvoidDisruption leaves replicas where they are unless a bound forces them out.
	AvoidDisruption bool
	// KeepOverflow goes on asking a member for the replicas that it cannot run.
	KeepOverflow bool
}

// Counts are replicas by member name. Members with none are absent.
type Counts map[string]int64

// Sum is the number of replicas on all members.
func (c Counts) Sum() int64 {
	var sum int64
	for _, n := range c {
		sum += n
	}
	return sum
}

func (c Counts) add(name string, n int64) {
	if c[name] += n; c[name] == 0 {
		delete(c, name)
	}
}

// A Result is a split beside the one that a fresh start would give.
type Result struct {
	// Replicas can sum to more than the total, since it includes overflow.
	Replicas Counts
	Target   Counts
}

// staying counts the replicas that nothing forces to move.
func staying(members []Candidate) Counts {
	base := Counts{}
	for _, m := range members {
		base.add(m.Name, min(m.Current, m.Limit, m.Estimate))
	}
	return base
}

// minimums hands out each member's minimum, in order, while replicas last.
func minimums(members []Candidate, amount int64) (plan, overflow Counts, left int64) {
	plan, overflow, left = Counts{}, Counts{}, amount
	for _, m := range members {
		wanted := min(m.Min, left, m.Limit)
		taken := min(wanted, m.Estimate)
		plan.add(m.Name, taken)
		overflow.add(m.Name, wanted-taken)
		left -= taken
	}
	return plan, overflow, left
}
