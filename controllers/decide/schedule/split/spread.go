package split

import (
	"cmp"
	"hash/fnv"
	"maps"
	"math/big"
	"slices"
)

// Spread shares replicas by weight. The order of members does not matter.
func Spread(members []Candidate, o Options) Result {
	target, overflow, left := distribute(members, o.Total, o.Key)
	plan := maps.Clone(target)
	if o.AvoidDisruption {
		plan = approach(members, target, o.Key)
	}
	for name, n := range overflow {
		if !o.KeepOverflow {
			n = min(n, left)
		}
		plan.add(name, n)
	}
	return Result{Replicas: plan, Target: target}
}

// approach reaches the target's sum by only adding or only removing replicas,
// in proportion to each member's distance from its target.
func approach(members []Candidate, target Counts, key string) Counts {
	plan := staying(members)
	change, sign := target.Sum()-plan.Sum(), int64(1)
	if change < 0 {
		sign = -1
	}
	var movers []Candidate
	for _, m := range members {
		base := plan[m.Name]
		distance := sign * (target[m.Name] - base)
		if distance <= 0 {
			continue
		}
		room := base
		if sign > 0 {
			room = max(0, m.Max-base)
		}
		movers = append(movers, Candidate{Name: m.Name, Weight: distance, Max: room, Limit: Unbounded, Estimate: Unbounded})
	}
	moved, _, _ := distribute(movers, sign*change, key)
	for name, n := range moved {
		plan.add(name, sign*n)
	}
	return plan
}

// distribute hands out minimums, then deals what is left in rounds. A member
// that meets a bound sits out the later rounds.
func distribute(members []Candidate, amount int64, key string) (plan, overflow Counts, left int64) {
	open := heaviestFirst(members, key)
	plan, overflow, left = minimums(open, amount)
	for grew := true; grew && left > 0; {
		grew = false
		// Weights are the user's and may be anywhere in the int64 range.
		pool, weights := left, new(big.Int)
		for _, m := range open {
			weights.Add(weights, big.NewInt(m.Weight))
		}
		if weights.Sign() == 0 {
			break
		}
		var next []Candidate
		for _, m := range open {
			offered := plan[m.Name] + min(shareRoundedUp(pool, m.Weight, weights), left)
			allowed := min(offered, m.Max, m.Limit)
			taken := min(allowed, m.Estimate)
			overflow.add(m.Name, allowed-taken)
			if taken == offered {
				next = append(next, m)
			}
			gain := taken - plan[m.Name]
			plan.add(m.Name, gain)
			left -= gain
			grew = grew || gain > 0
		}
		open = next
	}
	return plan, overflow, left
}

func shareRoundedUp(pool, weight int64, weights *big.Int) int64 {
	product := new(big.Int).Mul(big.NewInt(pool), big.NewInt(weight))
	share, remainder := product.QuoRem(product, weights, new(big.Int))
	return share.Int64() + int64(remainder.Sign())
}

// heaviestFirst orders equal weights by a hash of member and workload, so that
// the remainders of many workloads do not all land on one member.
func heaviestFirst(members []Candidate, key string) []Candidate {
	hashes := make(map[string]uint32, len(members))
	for _, m := range members {
		hash := fnv.New32()
		_, _ = hash.Write([]byte(m.Name + key))
		hashes[m.Name] = hash.Sum32()
	}
	return slices.SortedFunc(slices.Values(members), func(a, b Candidate) int {
		return cmp.Or(cmp.Compare(b.Weight, a.Weight), cmp.Compare(hashes[a.Name], hashes[b.Name]), cmp.Compare(a.Name, b.Name))
	})
}
