package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestWorthReturning(t *testing.T) {
	const mib = 1 << 20
	tests := map[string]struct {
		now  heapUse
		want bool
	}{
		"at rest after a burst":      {heapUse{live: 50 * mib, held: 100 * mib, allocated: mib}, true},
		"still busy":                 {heapUse{live: 50 * mib, held: 100 * mib, allocated: 20 * mib}, false},
		"little to give back":        {heapUse{live: 50 * mib, held: 55 * mib, allocated: mib}, false},
		"little beside a large heap": {heapUse{live: 800 * mib, held: 900 * mib, allocated: mib}, false},
	}
	for name, tt := range tests {
		assert.Equal(t, tt.want, worthReturning(heapUse{}, tt.now), name)
	}
	assert.NotZero(t, readHeapUse().held, "the runtime knows these metrics")
}

func TestALargeHeapIsCollectedSoonerThanASmallOne(t *testing.T) {
	for live, want := range map[uint64]int{0: 400, 40 << 20: 400, 96 << 20: 200, 384 << 20: 50, 1 << 30: 33} {
		assert.Equal(t, want, gcPercent(live), live)
	}
}
