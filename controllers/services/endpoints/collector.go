// Package endpoints decides which endpoints each member offers for a Service.
//
// It is the one collector behind MultiClusterServices, imports and the gateway.
// It watches only the slices of Services that somebody has asked for, leaves
// out the copies that any hub has made, checks every address, and speaks
// v1beta1 to members that need it. What it last saw of a member stays until
// that member leaves the fleet.
package endpoints

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/member"
)

// Source is what one member offers for a Service.
type Source struct {
	Member string
	// Known is false until the member's slices have been listed. Until then, no slices does not mean no endpoints.
	Known bool
	// Silent says that the member has not been ready for longer than the grace period.
	Silent bool
	// Slices are sorted by name, and must not be changed.
	Slices []*discoveryv1.EndpointSlice
	// Refused says that some addresses failed the check and were left out.
	Refused bool
	// Err is why the slices cannot be read from a member that answers.
	Err error
}

// Collector follows the slices of chosen Services in every member.
type Collector struct {
	fleet   *member.Fleet
	grace   time.Duration
	started time.Time
	synced  chan struct{}

	mu sync.RWMutex
	// members is sorted by name, and replaced whole.
	members   []Member
	clusters  map[string]*corev1alpha1.FederatedCluster
	silence   *time.Timer
	onMembers []func()
	// watchers is by namespace, then by Service.
	watchers map[string]map[string][]*watcher
	origins  map[types.UID]*origin
}

type watcher struct{ changed func() }

// Setup adds a collector to the manager. A member turns silent when it has not
// been ready for grace, counted from no earlier than started.
func Setup(ctx context.Context, mgr manager.Manager, fleet *member.Fleet, grace time.Duration, started time.Time) (*Collector, error) {
	c := &Collector{
		fleet: fleet, grace: grace, started: started, synced: make(chan struct{}),
		clusters: map[string]*corev1alpha1.FederatedCluster{},
		watchers: map[string]map[string][]*watcher{},
		origins:  map[types.UID]*origin{},
	}
	informer, err := mgr.GetCache().GetInformer(ctx, &corev1alpha1.FederatedCluster{})
	if err != nil {
		return nil, fmt.Errorf("watch members: %w", err)
	}
	handler, err := informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
		AddFunc:    c.setCluster,
		UpdateFunc: func(_, cluster any) { c.setCluster(cluster) },
		DeleteFunc: c.removeCluster,
	})
	if err != nil {
		return nil, fmt.Errorf("watch members: %w", err)
	}
	return c, mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
		if toolscache.WaitFor(ctx, "", handler.HasSyncedChecker()) {
			close(c.synced)
			fleet.Each(c.collect)
		}
		<-ctx.Done()
		c.mu.Lock()
		defer c.mu.Unlock()
		c.wakeAt(time.Time{})
		return nil
	}))
}

// Synced is closed once Members and Slices cover the whole fleet.
func (c *Collector) Synced() <-chan struct{} { return c.synced }

// Watch collects a Service's slices until stop is called. changed is called
// whenever Slices may give another answer, and must not block. It is not called
// for what was known before Watch.
func (c *Collector) Watch(service types.NamespacedName, changed func()) (stop func()) {
	w := &watcher{changed: changed}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.watchers[service.Namespace] == nil {
		c.watchers[service.Namespace] = map[string][]*watcher{}
	}
	services := c.watchers[service.Namespace]
	services[service.Name] = append(services[service.Name], w)
	c.retune(service.Namespace)

	return sync.OnceFunc(func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		// Notifications in flight still read the old list.
		services[service.Name] = slices.DeleteFunc(slices.Clone(services[service.Name]), func(other *watcher) bool { return other == w })
		if len(services[service.Name]) == 0 {
			delete(services, service.Name)
		}
		if len(services) == 0 {
			delete(c.watchers, service.Namespace)
		}
		c.retune(service.Namespace)
	})
}

// Slices returns one Source for each member that is not leaving, sorted by name.
func (c *Collector) Slices(service types.NamespacedName) []Source {
	c.mu.RLock()
	defer c.mu.RUnlock()
	sources := make([]Source, 0, len(c.members))
	for _, m := range c.members {
		if m.Leaving {
			continue
		}
		source := Source{Member: m.Name, Silent: m.Silent}
		if from := c.origins[m.UID]; m.Surveyed && from != nil && from.namespaces[service.Namespace] != nil {
			from.namespaces[service.Namespace].fill(&source, service)
		}
		sources = append(sources, source)
	}
	return sources
}

func (c *Collector) notify(service types.NamespacedName) {
	c.mu.RLock()
	watchers := c.watchers[service.Namespace][service.Name]
	c.mu.RUnlock()
	for _, w := range watchers {
		w.changed()
	}
}

// notifyAll tells the watchers of one namespace, or of all if that is empty.
func (c *Collector) notifyAll(namespace string) {
	var all []*watcher
	c.mu.RLock()
	for name, services := range c.watchers {
		if namespace == "" || name == namespace {
			for _, watchers := range services {
				all = append(all, watchers...)
			}
		}
	}
	c.mu.RUnlock()
	for _, w := range all {
		w.changed()
	}
}
