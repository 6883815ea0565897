package queue

import (
	"sync"
	"time"
)

const (
	// burstSize is more than an ordinary application brings at once, and few enough to be done with in a moment.
	burstSize = 16
	// A key that is due this much later is asleep, and no part of a burst.
	sleepThreshold = time.Second
)

// burstTracker counts the waiting changes of each group. Without a group function it finds no bursts.
type burstTracker[T comparable] struct {
	group func(T) string

	mu      sync.Mutex
	waiting map[T]struct{}
	sizes   map[string]int
}

// add counts a waiting key, and returns Burst if too many wait in its group or were added together with it.
func (b *burstTracker[T]) add(key T, priority Priority, delay time.Duration, addedTogether int) Priority {
	if b.group == nil || priority == Backlog || priority == Urgent || delay >= sleepThreshold {
		return priority
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	group := b.group(key)
	if _, counted := b.waiting[key]; !counted {
		b.waiting[key] = struct{}{}
		b.sizes[group]++
	}
	if max(b.sizes[group], addedTogether) > burstSize {
		return Burst
	}
	return priority
}

func (b *burstTracker[T]) remove(key T) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if _, counted := b.waiting[key]; !counted {
		return
	}
	delete(b.waiting, key)
	group := b.group(key)
	if b.sizes[group]--; b.sizes[group] == 0 {
		delete(b.sizes, group)
	}
}
