package member

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/flotilla-sh/flotilla/test/seed"
)

func TestForeignRuns(t *testing.T) {
	for name, tt := range map[string]struct {
		known   knownRuns
		held    string
		foreign bool
	}{
		"a claim from before runs were recorded":   {nil, "", false},
		"a run, where this hub has recorded none":  {nil, "1-B", true},
		"the run before one that never arrived":    {knownRuns{"5-A", "6-A"}, "5-A", false},
		"the hub's last run":                       {knownRuns{"5-A", "6-A"}, "6-A", false},
		"the winner of a race for the same number": {knownRuns{"5-A", "6-A"}, "6-B", true},
		"a later run":                         {knownRuns{"5-A", "6-A"}, "10-B", true},
		"a member that has gone back in time": {knownRuns{"10-A", "11-A"}, "9-A", false},
	} {
		t.Run(name, func(t *testing.T) { assert.Equal(t, tt.foreign, tt.known.foreign(tt.held)) })
	}
}

func TestAHubKnowsItsOwnRunsThroughCrashesAndNoCopyDoes(t *testing.T) {
	random := rand.New(rand.NewPCG(seed.For(t), 0))
	var known, copied knownRuns
	var held, own string
	for range 5000 {
		if random.IntN(3) == 0 {
			own = "" // A restart.
		}
		if random.IntN(10) == 0 {
			copied, own = slices.Clone(known), ""
		}
		own, known = known.next(held, own)
		require.LessOrEqual(t, len(known), mostRuns)
		require.False(t, known.foreign(held), "a crash before the write")
		// Most writes never reach the member.
		if random.IntN(6) == 0 {
			held = own
			require.False(t, known.foreign(held), "a crash after the write")
			require.True(t, copied.foreign(held), "%s is known to %v", held, copied)
		}
	}
}

func TestARetryStoresNoNewRun(t *testing.T) {
	own, known := knownRuns{"4-A", "5-A"}.next("5-A", "5-A")
	assert.Equal(t, knownRuns{"5-A", own}, known)
	again, same := known.next("5-A", own)
	assert.Equal(t, own, again)
	assert.Equal(t, known, same)
}
