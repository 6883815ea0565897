// Package services lets a client in one member call a Service whose pods are in
// another: for a MultiClusterService of type CrossCluster, and for ServiceExports
// and ServiceImports.
//
// Package plan decides what to write. Endpoints go straight from member to member,
// through one queue for each, and only a change in a condition is written on the hub.
package services

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	networkingv1alpha1 "github.com/flotilla-sh/flotilla/api/networking/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/catalog"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/member"
	"github.com/flotilla-sh/flotilla/controllers/problem"
	"github.com/flotilla-sh/flotilla/controllers/queue"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/controllers/services/endpoints"
	"github.com/flotilla-sh/flotilla/controllers/watch"
)

const workers = 4

// Catalog is what the controller reads of the hub.
type Catalog interface {
	Subscribe(func(catalog.Change))
	Members() []*corev1alpha1.FederatedCluster
	Services() []*corev1.Service
	Service(types.NamespacedName) *corev1.Service
	FederatedService(types.NamespacedName) *corev1alpha1.FederatedObject
	OlderServices(types.NamespacedName) map[string]*corev1.Service
	Backends(types.NamespacedName) []health.Backend
	MultiClusterServices() []*networkingv1alpha1.MultiClusterService
	MultiClusterService(namespace, name string) *networkingv1alpha1.MultiClusterService
}

// Fleet is how the controller reaches members, and reports on them.
type Fleet interface {
	endpoints.Fleet
	Get(name string) (*member.Member, bool)
	Report(member string, condition metav1.Condition)
}

// Patcher writes to the hub.
type Patcher interface {
	Patch(context.Context, client.Object, client.Patch, ...client.PatchOption) error
	client.StatusClient
}

// Controller keeps every member in line with the Services that span members.
// All its queues are keyed by the name of such a Service.
type Controller struct {
	Catalog   Catalog
	Fleet     Fleet
	Endpoints *endpoints.Collector
	Client    Patcher
	Events    events.EventRecorder
	Problems  *problem.Recorder
	HubID     string
	Started   time.Time

	// queue is for the work on the hub, which never waits for a member.
	queue *queue.Queue[types.NamespacedName]

	mu     sync.RWMutex
	caches map[types.UID]*memberCaches

	// By Service, collecting holds the function that stops collecting its slices, and
	// waitingSince the time since which its conditions have been held back.
	collecting, waitingSince sync.Map
	// histories has an EndpointHistory for each exposure, and exportsReady the EndpointsReady condition of each exported Service.
	histories, exportsReady sync.Map
}

// Start runs the controller until ctx ends.
func (c *Controller) Start(ctx context.Context) error {
	if !c.Endpoints.Wait(ctx) {
		return nil
	}
	c.queue = queue.New(ctx, queue.Options[types.NamespacedName]{Name: "services"})
	c.mu.Lock()
	c.caches = map[types.UID]*memberCaches{}
	c.mu.Unlock()
	c.Catalog.Subscribe(func(change catalog.Change) {
		kind := change.Ref.GroupKind
		if change.Topic == catalog.Networking && (kind == resource.ServiceKind || kind == catalog.MultiClusterServiceKind) {
			c.enqueue(change.Priority, types.NamespacedName{Namespace: change.Ref.Namespace, Name: change.Ref.Name})
		}
	})
	c.Endpoints.OnMembers(c.enqueueAll)
	c.Fleet.Each(c.runSession)
	c.enqueueAll()
	// A MultiClusterService may have been removed by force, leaving its labels on the Service.
	for _, service := range c.Catalog.Services() {
		if service.Labels[networkingv1alpha1.ClaimedByLabel] != "" {
			c.queue.Add(queue.Backlog, watch.NameOf(service))
		}
	}
	c.queue.Run(ctx, workers, c.reconcileHub)
	return nil
}

// AwaitSimulated returns once the reachable simulated members serve exports and
// imports, or have refused to. A test can then create one in its first line.
func (c *Controller) AwaitSimulated(ctx context.Context) error {
	return wait.PollUntilContextCancel(ctx, 10*time.Millisecond, true, func(context.Context) (bool, error) {
		return !slices.ContainsFunc(c.Catalog.Members(), func(cluster *corev1alpha1.FederatedCluster) bool {
			_, reachable := c.Fleet.Get(cluster.Name)
			caches := c.cachesOf(health.Incarnation(cluster))
			return cluster.Status.Simulated && reachable && (caches == nil || caches.condition() == nil)
		}), nil
	})
}

// enqueue has the hub and every member reconcile some Services.
func (c *Controller) enqueue(priority queue.Priority, services ...types.NamespacedName) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	for _, caches := range c.caches {
		caches.enqueue(priority, services...)
	}
	c.queue.Add(priority, services...)
}

// enqueueAll enqueues every Service that spans members or has left something in one, and forgets members that have left or been replaced.
func (c *Controller) enqueueAll() {
	members := c.Endpoints.Members()
	all := sets.New[types.NamespacedName]()
	c.mu.Lock()
	maps.DeleteFunc(c.caches, func(incarnation types.UID, caches *memberCaches) bool {
		all.Insert(caches.serviceNames()...)
		return caches.reconciler.Load() == nil && !slices.ContainsFunc(members, func(m endpoints.MemberState) bool { return m.Incarnation == incarnation })
	})
	c.mu.Unlock()
	for _, mcs := range c.Catalog.MultiClusterServices() {
		all.Insert(watch.NameOf(mcs))
	}
	c.enqueue(queue.Backlog, all.UnsortedList()...)
}

func (c *Controller) cachesOf(incarnation types.UID) *memberCaches {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.caches[incarnation]
}

// setCollecting starts or stops collecting a Service's slices. Only the hub's queue calls it.
func (c *Controller) setCollecting(service types.NamespacedName, wanted bool) {
	switch stop, collecting := c.collecting.Load(service); {
	case wanted && !collecting:
		changed := func() { c.enqueue(queue.Normal, service) }
		c.collecting.Store(service, c.Endpoints.Watch(service, changed))
		// The gateway may be collecting them already, and Watch does not tell of those.
		changed()
	case !wanted && collecting:
		c.collecting.Delete(service)
		stop.(func())()
	}
}

// isExported reports whether any member has an export of that name, valid or not.
func (c *Controller) isExported(service types.NamespacedName) bool {
	c.mu.RLock()
	defer c.mu.RUnlock()
	for _, caches := range c.caches {
		if caches.exports.Get(service) != nil {
			return true
		}
	}
	return false
}
