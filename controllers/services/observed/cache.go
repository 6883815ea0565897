// Package observed decides what the hub knows of one kind of object in one member.
//
// A Cache outlives the connections that fill it, and tells "never listed" from
// "empty", so that silence is never read as deletion. It takes in the hub's own
// writes at once, so that a second pass does not trip over the first.
package observed

import (
	"maps"
	"slices"
	"strings"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"
)

// Cache holds objects, which callers must not change, by name and by the Service that they concern.
type Cache[T metav1.Object] struct {
	serviceOf func(T) types.NamespacedName
	changed   func(types.NamespacedName)
	settled   func()

	mu       sync.RWMutex
	objects  map[types.NamespacedName]T
	services map[types.NamespacedName]map[string]T
	// version is how far the watch has come.
	version string
	state   State
}

// State says how far a Cache can be believed.
type State struct {
	// Known says that it has been listed at some time.
	Known bool
	// Fresh says that it has been listed over the present connection.
	Fresh bool
	// Err is why listing or watching keeps failing.
	Err error
}

// New returns an empty cache. It calls changed with the Service of each object
// that changes, and settled after a listing or when State.Err comes or goes.
// Neither may block.
func New[T metav1.Object](serviceOf func(T) types.NamespacedName, changed func(types.NamespacedName), settled func()) *Cache[T] {
	return &Cache[T]{
		serviceOf: serviceOf, changed: changed, settled: settled,
		objects: map[types.NamespacedName]T{}, services: map[types.NamespacedName]map[string]T{},
	}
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

// Get returns the object of that name, or the zero T.
func (c *Cache[T]) Get(name types.NamespacedName) T {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.objects[name]
}

// Of returns the objects that concern a Service, sorted by name.
func (c *Cache[T]) Of(service types.NamespacedName) []T {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return slices.SortedFunc(maps.Values(c.services[service]), func(a, b T) int { return strings.Compare(a.GetName(), b.GetName()) })
}

// Services returns every Service that some object concerns.
func (c *Cache[T]) Services() []types.NamespacedName {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return slices.Collect(maps.Keys(c.services))
}

// Wrote takes in the member's reply to a write or a read, unless the watch is already past it.
func (c *Cache[T]) Wrote(object T) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if newer(object.GetResourceVersion(), c.version) {
		c.put(object)
	}
}

// Deleted forgets an object that the hub has deleted.
func (c *Cache[T]) Deleted(object T) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if held, ok := c.objects[NameOf(object)]; ok && held.GetUID() == object.GetUID() {
		c.remove(NameOf(object))
	}
}

// observe takes in one event of the watch.
func (c *Cache[T]) observe(object T, deleted bool) {
	name := NameOf(object)
	c.mu.Lock()
	c.version = object.GetResourceVersion()
	held, had := c.objects[name]
	switch {
	case had && newer(held.GetResourceVersion(), c.version):
		// The hub has written it since, and that event is yet to come.
	case deleted:
		c.remove(name)
	default:
		c.put(object)
	}
	c.mu.Unlock()

	service := c.serviceOf(object)
	c.changed(service)
	if had && c.serviceOf(held) != service {
		c.changed(c.serviceOf(held))
	}
}

// replace takes in a listing.
func (c *Cache[T]) replace(objects []T, version string) {
	c.mu.Lock()
	before := c.services
	c.objects, c.services = map[types.NamespacedName]T{}, map[types.NamespacedName]map[string]T{}
	for _, object := range objects {
		c.put(object)
	}
	maps.DeleteFunc(before, func(service types.NamespacedName, _ map[string]T) bool { return c.services[service] != nil })
	c.version, c.state.Known, c.state.Fresh = version, true, true
	c.mu.Unlock()

	// Services no longer tells of these.
	for service := range before {
		c.changed(service)
	}
	c.settled()
}

func (c *Cache[T]) put(object T) {
	name, service := NameOf(object), c.serviceOf(object)
	c.remove(name)
	c.objects[name] = object
	if c.services[service] == nil {
		c.services[service] = map[string]T{}
	}
	c.services[service][name.Name] = object
}

func (c *Cache[T]) remove(name types.NamespacedName) {
	held, ok := c.objects[name]
	if !ok {
		return
	}
	service := c.serviceOf(held)
	delete(c.objects, name)
	delete(c.services[service], name.Name)
	if len(c.services[service]) == 0 {
		delete(c.services, service)
	}
}

// newer is false for versions that cannot be compared, which leaves the watch in charge.
func newer(version, than string) bool {
	order, err := resourceversion.CompareResourceVersion(version, than)
	return err == nil && order > 0
}
