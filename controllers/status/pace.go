package status

import (
	"sync"
	"time"
)

// pace tells a burst of decisions from a single edit. The zero value has seen none.
type pace struct {
	mu sync.Mutex
	// latest holds the times of the last few, and next is the oldest of them.
	latest [4]time.Time
	next   int
}

func (p *pace) note(now time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.latest[p.next], p.next = now, (p.next+1)%len(p.latest)
}

// bursting reports whether they all fell within one batch.
func (p *pace) bursting(now time.Time) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return now.Sub(p.latest[p.next]) < batch
}
