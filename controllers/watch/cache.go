// Package watch keeps the objects of one resource in memory, from a paged list and a watch.
//
// A Cache outlives the connections that fill it. It tells "never listed" from
// "empty" and says when it is failing, so that silence is never read as deletion
// or as health. The objects that it returns are shared, and must not be changed.
package watch

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"
)

// Object is a pointer to something with object metadata.
type Object interface {
	comparable
	metav1.Object
}

// Options say how a cache is indexed and whom it tells. All are optional. The
// callbacks run one at a time, after the cache has changed, and must not block.
type Options[T Object] struct {
	// Index returns the keys under which ByIndex finds an object.
	Index func(T) []string
	// Changed gets nil for the side that does not exist. initial marks the cache's first list.
	Changed func(before, after T, initial bool)
	// StateChanged is called after the first list of each Run, and when State.Err changes.
	StateChanged func()
	// LogAs names the objects in a log line for each lasting failure but NotFound. Leave it empty if State is shown elsewhere.
	LogAs string
}

// State says how far a Cache can be believed.
type State struct {
	// Listed says that it has been filled at some time. Until then, nothing may be taken for absent.
	Listed bool
	// Synced says that the present Run has filled it.
	Synced bool
	// Err is why listing or watching keeps failing. The contents may be stale meanwhile.
	Err error
}

// Current reports whether the cache follows the server.
func (s State) Current() bool { return s.Synced && s.Err == nil }

// Listing reports whether the first list has neither ended nor failed.
func (s State) Listing() bool { return !s.Listed && s.Err == nil }

// ErrNotCurrent ends a wait on a cache that is stopped or failing.
var ErrNotCurrent = errors.New("the cache does not follow the server")

// Cache holds the objects of one resource.
type Cache[T Object] struct {
	options Options[T]
	retry   chan struct{}

	mu      sync.RWMutex
	objects map[types.NamespacedName]T
	index   map[string]map[types.NamespacedName]T
	state   State
	// version is how far the watch has come.
	version string
	// progressed is closed at the next change of version or state; nil while nobody waits.
	progressed chan struct{}
}

// New returns an empty cache, which Run fills.
func New[T Object](options Options[T]) *Cache[T] {
	if options.Index == nil {
		options.Index = func(T) []string { return nil }
	}
	if options.Changed == nil {
		options.Changed = func(_, _ T, _ bool) {}
	}
	if options.StateChanged == nil {
		options.StateChanged = func() {}
	}
	return &Cache[T]{options: options, retry: make(chan struct{}, 1), objects: map[types.NamespacedName]T{}, index: map[string]map[types.NamespacedName]T{}}
}

// NameOf returns an object's namespace and name.
func NameOf[T metav1.Object](object T) types.NamespacedName {
	return types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()}
}

// State says how far the cache can be believed. Ask before reading it.
func (c *Cache[T]) State() State {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.state
}

// Version is the resource version that the watch has come to; empty before the first list.
func (c *Cache[T]) Version() string {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.version
}

// Get returns the object of that name, or nil.
func (c *Cache[T]) Get(name types.NamespacedName) T {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.objects[name]
}

// List returns every object, in no order.
func (c *Cache[T]) List() []T {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return slices.Collect(maps.Values(c.objects))
}

// Len is the number of objects.
func (c *Cache[T]) Len() int {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return len(c.objects)
}

// ByIndex returns the objects that have an index key, in no order.
func (c *Cache[T]) ByIndex(key string) []T {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return slices.Collect(maps.Values(c.index[key]))
}

// IndexKeys returns every key under which ByIndex finds something, in no order.
func (c *Cache[T]) IndexKeys() []string {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return slices.Collect(maps.Keys(c.index))
}

// WaitFor returns once the cache has seen a write, given the server's reply to it.
// It returns at once for a server whose resource versions have no order. The object
// must match the source's selectors. Options.Changed may not have been called yet.
func (c *Cache[T]) WaitFor(ctx context.Context, written metav1.Object) error {
	return c.waitUntil(ctx, func() bool {
		order, err := resourceversion.CompareResourceVersion(c.version, written.GetResourceVersion())
		return err != nil || order >= 0
	})
}

// WaitForDeletion returns once the cache no longer holds an object, or shows it as terminating.
func (c *Cache[T]) WaitForDeletion(ctx context.Context, deleted metav1.Object) error {
	return c.waitUntil(ctx, func() bool {
		held, ok := c.objects[NameOf(deleted)]
		return !ok || held.GetUID() != deleted.GetUID() || held.GetDeletionTimestamp() != nil
	})
}

// waitUntil calls done with the lock held.
func (c *Cache[T]) waitUntil(ctx context.Context, done func() bool) error {
	for {
		c.mu.Lock()
		finished, current := done(), c.state.Current()
		if c.progressed == nil {
			c.progressed = make(chan struct{})
		}
		progressed := c.progressed
		c.mu.Unlock()
		switch {
		case !current:
			return ErrNotCurrent
		case finished:
			return nil
		}
		select {
		case <-progressed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// update runs change with the lock held, and wakes those who wait.
func (c *Cache[T]) update(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
	if c.progressed != nil {
		close(c.progressed)
		c.progressed = nil
	}
}

// set stores an object, or removes the name if it is nil, and returns what was there. It needs the lock held.
func (c *Cache[T]) set(name types.NamespacedName, object T) T {
	before, existed := c.objects[name]
	if existed {
		delete(c.objects, name)
		for _, key := range c.options.Index(before) {
			if delete(c.index[key], name); len(c.index[key]) == 0 {
				delete(c.index, key)
			}
		}
	}
	if object != *new(T) {
		c.objects[name] = object
		for _, key := range c.options.Index(object) {
			if c.index[key] == nil {
				c.index[key] = map[types.NamespacedName]T{}
			}
			c.index[key][name] = object
		}
	}
	return before
}

// replace takes in a whole list, and tells of the objects that differ.
func (c *Cache[T]) replace(listed []T, version string) {
	var changes [][2]T
	var was State
	c.update(func() {
		missing := maps.Clone(c.objects)
		for _, object := range listed {
			name := NameOf(object)
			delete(missing, name)
			if held, ok := c.objects[name]; !ok || !sameVersion(held, object) {
				changes = append(changes, [2]T{c.set(name, object), object})
			}
		}
		for name := range missing {
			changes = append(changes, [2]T{c.set(name, *new(T))})
		}
		was = c.state
		c.version, c.state.Listed, c.state.Synced = version, true, true
	})
	for _, change := range changes {
		c.options.Changed(change[0], change[1], !was.Listed)
	}
	if !was.Synced {
		c.options.StateChanged()
	}
}

// sameVersion is false for objects without a resource version, which some aggregated APIs serve.
func sameVersion(a, b metav1.Object) bool {
	return a.GetUID() == b.GetUID() && a.GetResourceVersion() == b.GetResourceVersion() && a.GetResourceVersion() != ""
}

// setErr keeps the first of a run of errors with one reason, whose texts may differ while the facts do not.
func (c *Cache[T]) setErr(err error, log logr.Logger) {
	if old := c.State().Err; (old == nil) != (err == nil) || apierrors.ReasonForError(old) != apierrors.ReasonForError(err) {
		if c.options.LogAs != "" && err != nil && !apierrors.IsNotFound(err) {
			log.Error(err, "Cannot watch objects; retrying", "objects", c.options.LogAs)
		}
		c.update(func() { c.state.Err = err })
		c.options.StateChanged()
	}
}
