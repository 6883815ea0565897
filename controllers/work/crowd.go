package work

import "sync"

// crowdSize is more than an ordinary application brings at once, and few enough to be done with in a moment.
const crowdSize = 16

// crowds counts the waiting changes of each group.
type crowds[T comparable] struct {
	group func(T) string

	mu      sync.Mutex
	waiting map[T]struct{}
	sizes   map[string]int
}

// join notes that a change waits, and returns its priority among the others of its group.
func (c *crowds[T]) join(key T, priority Priority) Priority {
	if c == nil || priority == Backlog {
		return priority
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	group := c.group(key)
	if _, counted := c.waiting[key]; !counted {
		c.waiting[key] = struct{}{}
		c.sizes[group]++
	}
	if c.sizes[group] > crowdSize {
		return Crowded
	}
	return priority
}

func (c *crowds[T]) leave(key T) {
	if c == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, counted := c.waiting[key]; !counted {
		return
	}
	delete(c.waiting, key)
	group := c.group(key)
	if c.sizes[group]--; c.sizes[group] == 0 {
		delete(c.sizes, group)
	}
}
