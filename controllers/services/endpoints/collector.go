// Package endpoints collects the EndpointSlices of chosen Services from every member.
//
// It is the one collector behind MultiClusterServices, imports and the gateway.
// It watches only the slices of Services that somebody has asked for, leaves
// out the copies that any hub has made, checks every address, and speaks
// v1beta1 to members that need it. What it last saw of a member stays until
// that member leaves the fleet or is replaced, even while the watch fails.
package endpoints

import (
	"context"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/catalog"
	"github.com/flotilla-sh/flotilla/controllers/member"
	"github.com/flotilla-sh/flotilla/controllers/queue"
)

// Catalog is what the collector reads of the hub.
type Catalog interface {
	Wait(context.Context) bool
	Subscribe(func(catalog.Change))
	Members() []*corev1alpha1.FederatedCluster
}

// Fleet runs a function for each session with a member.
type Fleet interface {
	Each(func(context.Context, *member.Member))
}

// PodDialer is the way to one member's pods.
type PodDialer interface {
	DialPod(ctx context.Context, address string) (net.Conn, error)
	NoPodTraffic() error
}

// MemberSlices is what one member has for a Service.
type MemberSlices struct {
	MemberState
	// Listed is false until the member's slices have been listed. Until then, no slices does not mean no endpoints.
	Listed bool
	// Slices are sorted by name, and must not be changed.
	Slices []*discoveryv1.EndpointSlice
	// InvalidAddresses says that some addresses could not be a pod's, and were left out.
	InvalidAddresses bool
	// Err is why the slices cannot be read from a reachable member. Slices may be stale meanwhile.
	Err error
	// Pods is set if Listed is. It outlives the session, as pods outlive their API server.
	Pods PodDialer
}

// Collector follows the slices of chosen Services in every member.
type Collector struct {
	catalog Catalog
	fleet   Fleet
	grace   time.Duration
	started time.Time
	synced  chan struct{}

	mu sync.RWMutex
	// members is sorted by name, and replaced whole.
	members   []MemberState
	onMembers []func()
	// subscribers is by namespace, then by Service.
	subscribers map[string]map[string][]*subscriber
	watches     map[types.UID]*memberWatches
}

type subscriber struct{ changed func() }

// NewCollector returns a collector, which Start runs. A member may be unready for
// grace before it counts as failed. started is when the hub did.
func NewCollector(hub Catalog, fleet Fleet, grace time.Duration, started time.Time) *Collector {
	return &Collector{
		catalog: hub, fleet: fleet, grace: grace, started: started, synced: make(chan struct{}),
		subscribers: map[string]map[string][]*subscriber{}, watches: map[types.UID]*memberWatches{},
	}
}

// Start collects until ctx ends.
func (c *Collector) Start(ctx context.Context) error {
	if !c.catalog.Wait(ctx) {
		return nil
	}
	refresh := queue.New(ctx, queue.Options[string]{Name: "endpoints"})
	c.catalog.Subscribe(func(change catalog.Change) {
		if change.Topic == catalog.Members || change.Topic == catalog.Capacity {
			refresh.Add(queue.Normal, "members")
		}
	})
	c.refreshMembers()
	close(c.synced)
	c.fleet.Each(c.runSession)
	refresh.Add(queue.Normal, "members")
	refresh.Run(ctx, 1, func(context.Context, string, queue.Priority) (time.Duration, error) { return c.refreshMembers(), nil })
	return nil
}

// Wait reports true once Members and Slices cover the whole fleet, or false if ctx ends first. The catalog is complete by then.
func (c *Collector) Wait(ctx context.Context) bool {
	select {
	case <-c.synced:
		return true
	case <-ctx.Done():
		return false
	}
}

// Watch collects a Service's slices until stop is called. changed is called
// whenever Slices may give another answer, and must not block. It is not called
// for what was known before Watch.
func (c *Collector) Watch(service types.NamespacedName, changed func()) (stop func()) {
	added := &subscriber{changed}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.subscribers[service.Namespace] == nil {
		c.subscribers[service.Namespace] = map[string][]*subscriber{}
	}
	services := c.subscribers[service.Namespace]
	services[service.Name] = append(services[service.Name], added)
	c.updateWatches(service.Namespace)

	return sync.OnceFunc(func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		services[service.Name] = slices.DeleteFunc(services[service.Name], func(other *subscriber) bool { return other == added })
		if len(services[service.Name]) == 0 {
			delete(services, service.Name)
		}
		if len(services) == 0 {
			delete(c.subscribers, service.Namespace)
		}
		c.updateWatches(service.Namespace)
	})
}

// Slices returns an entry for each member that is not leaving, sorted by name.
func (c *Collector) Slices(service types.NamespacedName) []MemberSlices {
	c.mu.RLock()
	defer c.mu.RUnlock()
	all := make([]MemberSlices, 0, len(c.members))
	for _, m := range c.members {
		if m.Leaving {
			continue
		}
		entry := MemberSlices{MemberState: m}
		if watches := c.watches[m.Incarnation]; m.NodesListed && watches != nil && watches.namespaces[service.Namespace] != nil {
			entry.Pods = watches.pods
			watches.namespaces[service.Namespace].fill(&entry, service.Name)
		}
		all = append(all, entry)
	}
	return all
}

// notify calls the subscribers of some Services of a namespace, or of all its Services if none is named.
func (c *Collector) notify(namespace string, services ...string) {
	var all []*subscriber
	c.mu.RLock()
	if len(services) == 0 {
		services = slices.Collect(maps.Keys(c.subscribers[namespace]))
	}
	for _, service := range services {
		all = append(all, c.subscribers[namespace][service]...)
	}
	c.mu.RUnlock()
	for _, s := range all {
		s.changed()
	}
}
