package status

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestOnlyQuickDecisionsAreABurstAndOnlyWhileTheyLast(t *testing.T) {
	for gap, want := range map[time.Duration]bool{10 * time.Millisecond: true, 100 * time.Millisecond: false} {
		var p pace
		now := time.Now()
		assert.False(t, p.bursting(now))
		for range 10 {
			now = now.Add(gap)
			p.note(now)
		}
		assert.Equal(t, want, p.bursting(now), gap)
		assert.False(t, p.bursting(now.Add(batch)))
	}
}
