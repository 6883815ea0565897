package rollout

import (
	"context"
	"sync"

	"github.com/flotilla-sh/flotilla/controllers/queue"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// refreshes has the calls of Refresh that wait for each unit.
type refreshes struct {
	mu      sync.Mutex
	waiting map[resource.Ref][]context.CancelFunc
}

// Refresh returns once a pass over a unit that began after the call has succeeded, so the stored status covers what the catalog then held.
func (c *Controller) Refresh(ctx context.Context, unit resource.Ref) error {
	passed, tell := context.WithCancel(ctx)
	defer tell()
	c.refreshes.add(unit, tell)
	c.queue.Add(queue.Normal, unit)
	<-passed.Done()
	return ctx.Err()
}

func (r *refreshes) add(unit resource.Ref, tell context.CancelFunc) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.waiting == nil {
		r.waiting = map[resource.Ref][]context.CancelFunc{}
	}
	r.waiting[unit] = append(r.waiting[unit], tell)
}

// begin is called before a pass, and what it returns after it. Those who wait go on waiting if the pass fails.
func (r *refreshes) begin(unit resource.Ref) (end func(error)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	waiting := r.waiting[unit]
	delete(r.waiting, unit)
	return func(err error) {
		for _, tell := range waiting {
			if err == nil {
				tell()
			} else {
				r.add(unit, tell)
			}
		}
	}
}
