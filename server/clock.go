package server

import (
	"time"

	"k8s.io/utils/clock"
)

// alignedClock ends timers of a second or more on a whole second, up to a second
// early. Every resource's cache has one that runs at all times, and waking once
// for all of them takes most of the cost out of an idle plane.
type alignedClock struct{ clock.RealClock }

// alignment is where seconds are counted from, for all planes alike.
var alignment = time.Now()

func aligned(d time.Duration) time.Duration {
	if d < time.Second {
		return d
	}
	return d - (time.Since(alignment)+d)%time.Second
}

func (c alignedClock) NewTimer(d time.Duration) clock.Timer {
	return alignedTimer{c.RealClock.NewTimer(aligned(d))}
}

type alignedTimer struct{ clock.Timer }

func (t alignedTimer) Reset(d time.Duration) bool { return t.Timer.Reset(aligned(d)) }
