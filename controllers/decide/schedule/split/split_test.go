package split

import (
	"flag"
	"fmt"
	"math"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/flotilla-sh/flotilla/test/seed"
)

// TestMain tries many more cases than rapid's 100, since each takes microseconds.
func TestMain(m *testing.M) {
	if err := flag.Set("rapid.checks", "2000"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

func member(name string, edits ...func(*Candidate)) Candidate {
	m := Candidate{Name: name, Weight: 1, Max: Unbounded, Limit: Unbounded, Estimate: Unbounded}
	for _, edit := range edits {
		edit(&m)
	}
	return m
}

func weight(n int64) func(*Candidate)   { return func(m *Candidate) { m.Weight = n } }
func atLeast(n int64) func(*Candidate)  { return func(m *Candidate) { m.Min = n } }
func atMost(n int64) func(*Candidate)   { return func(m *Candidate) { m.Max = n } }
func limit(n int64) func(*Candidate)    { return func(m *Candidate) { m.Limit = n } }
func estimate(n int64) func(*Candidate) { return func(m *Candidate) { m.Estimate = n } }
func current(n int64) func(*Candidate)  { return func(m *Candidate) { m.Current = n } }

func TestSpread(t *testing.T) {
	tests := map[string]struct {
		members []Candidate
		total   int64
		want    Counts
	}{
		"no weight places only minimums": {
			[]Candidate{member("a", weight(0), atLeast(2)), member("b", weight(0))}, 5, Counts{"a": 2},
		},
		"the heaviest member's minimum is met first": {
			[]Candidate{member("a", atLeast(3)), member("b", weight(2), atLeast(3))}, 4, Counts{"a": 1, "b": 3},
		},
		"a lowered maximum evicts nothing": {
			[]Candidate{member("a", atMost(1), current(4)), member("b", current(2))}, 6, Counts{"a": 4, "b": 2},
		},
		"a limit evicts": {
			[]Candidate{member("a", limit(1), current(4)), member("b", current(2))}, 6, Counts{"a": 1, "b": 5},
		},
		"replicas with no room anywhere stay requested": {
			[]Candidate{member("a", estimate(2), current(5))}, 5, Counts{"a": 5},
		},
		"the largest weights do not overflow": {
			[]Candidate{member("a", weight(math.MaxInt64)), member("b", weight(math.MaxInt64))}, 1 << 30, Counts{"a": 1 << 29, "b": 1 << 29},
		},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			assert.Equal(t, tt.want, Spread(tt.members, Options{Total: tt.total, AvoidDisruption: true}).Replicas)
		})
	}
}

func TestBinpack(t *testing.T) {
	tests := map[string]struct {
		members   []Candidate
		scheduled map[string]int64
		total     int64
		want      Counts
	}{
		"the first member takes all but the others' minimums": {
			[]Candidate{member("a"), member("b", atLeast(1))}, nil, 9, Counts{"a": 8, "b": 1},
		},
		"growing does not grant a minimum twice": {
			[]Candidate{member("a", atMost(6), current(2)), member("b", atLeast(2), current(2))}, nil, 9, Counts{"a": 6, "b": 3},
		},
		"growing stops at the bounds": {
			[]Candidate{member("a", atMost(3), current(2)), member("b", limit(3), current(2))}, nil, 20, Counts{"a": 3, "b": 3},
		},
		"shrinking keeps a minimum": {
			[]Candidate{member("a", current(6)), member("b", atLeast(2), current(4))}, nil, 5, Counts{"a": 3, "b": 2},
		},
		"what does not fit spills to the next member": {
			[]Candidate{member("a", estimate(4), current(7)), member("b")}, map[string]int64{"a": 4}, 7, Counts{"a": 7, "b": 3},
		},
		"once all replicas have a node the surplus goes": {
			[]Candidate{member("a", estimate(4), current(7)), member("b", current(3))}, map[string]int64{"a": 4, "b": 3}, 7, Counts{"a": 4, "b": 3},
		},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			assert.Equal(t, tt.want, Binpack(tt.members, tt.scheduled, Options{Total: tt.total, AvoidDisruption: true}).Replicas)
		})
	}
}

func TestWeights(t *testing.T) {
	tests := map[string]struct {
		members []Capacity
		want    []int64
	}{
		"an idle small member is capped":   {[]Capacity{{40, 36}, {120, 24}, {240, 60}}, []int64{167, 238, 595}},
		"a full fleet is weighted evenly":  {[]Capacity{{4, 0}, {8, 0}, {2, -1}}, []int64{333, 333, 333}},
		"an overcommitted member has none": {[]Capacity{{4, -2}, {4, 1}}, []int64{0, 1000}},
		"the largest absorbs the rounding": {[]Capacity{{4, 4}, {4, 4}, {4, 4}}, []int64{334, 333, 333}},
		"unknown sizes cap evenly":         {[]Capacity{{0, 9}, {0, 1}}, []int64{833, 167}},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) { assert.Equal(t, tt.want, Weights(tt.members)) })
	}
}

func drawMembers(t *rapid.T) []Candidate {
	members := make([]Candidate, rapid.IntRange(1, 6).Draw(t, "members"))
	bound := rapid.OneOf(rapid.Just[int64](Unbounded), rapid.Int64Range(0, 20))
	for i := range members {
		m := member(fmt.Sprint("m", i), weight(rapid.Int64Range(1, 9).Draw(t, "weight")), atMost(bound.Draw(t, "max")),
			limit(bound.Draw(t, "limit")), current(rapid.Int64Range(0, 12).Draw(t, "current")))
		m.Min = rapid.Int64Range(0, min(5, m.Max)).Draw(t, "min")
		members[i] = m
	}
	return members
}

func drawOptions(t *rapid.T) Options {
	return Options{
		Total: rapid.Int64Range(1, 80).Draw(t, "total"), Key: rapid.StringN(0, 4, 8).Draw(t, "key"),
		AvoidDisruption: rapid.Bool().Draw(t, "avoidDisruption"),
	}
}

// forBoth checks a property of both strategies.
func forBoth(t *testing.T, property func(t *rapid.T, plan func([]Candidate, Options) Counts)) {
	for name, plan := range map[string]func([]Candidate, Options) Counts{
		"spread":  func(m []Candidate, o Options) Counts { return Spread(m, o).Replicas },
		"binpack": func(m []Candidate, o Options) Counts { return Binpack(m, nil, o).Replicas },
	} {
		t.Run(name, func(t *testing.T) { seed.Check(t, func(t *rapid.T) { property(t, plan) }) })
	}
}

func TestEveryReplicaIsPlacedIfTheBoundsAllow(t *testing.T) {
	forBoth(t, func(t *rapid.T, plan func([]Candidate, Options) Counts) {
		members, o := drawMembers(t), drawOptions(t)
		var room int64
		for _, m := range members {
			room += min(m.Max, m.Limit, o.Total)
		}
		sum := plan(members, o).Sum()
		require.LessOrEqual(t, sum, o.Total)
		require.GreaterOrEqual(t, sum, min(room, o.Total))
	})
}

func TestBoundsHoldForEveryReplicaAddedOrRemoved(t *testing.T) {
	forBoth(t, func(t *rapid.T, plan func([]Candidate, Options) Counts) {
		members, o := drawMembers(t), drawOptions(t)
		var minimums int64
		for _, m := range members {
			minimums += m.Min
		}
		counts := plan(members, o)
		for _, m := range members {
			floor, ceiling := min(m.Min, m.Limit), m.Max
			if o.AvoidDisruption {
				floor, ceiling = min(floor, m.Current), max(ceiling, m.Current)
			}
			if minimums > o.Total {
				floor = 0
			}
			require.GreaterOrEqual(t, counts[m.Name], floor, m.Name)
			require.LessOrEqual(t, counts[m.Name], min(ceiling, m.Limit), m.Name)
		}
	})
}

func TestNothingMovesWhenNothingChanged(t *testing.T) {
	forBoth(t, func(t *rapid.T, plan func([]Candidate, Options) Counts) {
		members, o := drawMembers(t), drawOptions(t)
		first := plan(members, o)
		for i := range members {
			members[i].Current = first[members[i].Name]
		}
		require.Equal(t, first, plan(members, o))
	})
}

func TestAvoidingDisruptionNeverBothAddsAndRemoves(t *testing.T) {
	forBoth(t, func(t *rapid.T, plan func([]Candidate, Options) Counts) {
		members, o := drawMembers(t), drawOptions(t)
		o.AvoidDisruption = true
		counts, base := plan(members, o), staying(members)
		var added, removed bool
		for _, m := range members {
			added = added || counts[m.Name] > base[m.Name]
			removed = removed || counts[m.Name] < base[m.Name]
		}
		require.False(t, added && removed)
	})
}

func TestSpreadIgnoresInputOrder(t *testing.T) {
	seed.Check(t, func(t *rapid.T) {
		members, o := drawMembers(t), drawOptions(t)
		members[0].Estimate = rapid.Int64Range(0, 30).Draw(t, "estimate")
		require.Equal(t, Spread(members, o), Spread(rapid.Permutation(members).Draw(t, "order"), o))
	})
}
