// Package services decides when members are written to so that a client in one
// can call a Service whose pods are in another: for a MultiClusterService of
// type CrossCluster, and for ServiceExports and ServiceImports.
//
// What to write is decided in package plan. Endpoints go straight from member to
// member, through one queue for each, and only a change in a condition is written on the hub.
package services

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/recorder"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	networkingv1alpha1 "github.com/flotilla-sh/flotilla/api/networking/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/member"
	"github.com/flotilla-sh/flotilla/controllers/queue"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/controllers/services/endpoints"
)

const workers = 4

// Options are what the controller works with.
type Options struct {
	Fleet     *member.Fleet
	Endpoints *endpoints.Collector
	HubID     string
	Started   time.Time
}

// Controller keeps every member in line with the Services that span members.
// All its queues are keyed by the name of such a Service.
type Controller struct {
	Options
	hub    client.Client
	events recorder.EventRecorder
	// The hub's MultiClusterServices, Services and FederatedObjects, which must not be changed.
	exposed, services, federated toolscache.Store

	mu sync.RWMutex
	// queue is for the work on the hub; nil until the start.
	queue *queue.Queue[types.NamespacedName]
	sites map[types.UID]*site

	// watched holds a function that stops collecting, and waiting the time since which a status has been held back.
	watched, waiting sync.Map
}

// Setup adds the controller to the manager.
func Setup(ctx context.Context, mgr manager.Manager, options Options) (*Controller, error) {
	c := &Controller{Options: options, hub: mgr.GetClient(), events: mgr.GetEventRecorder("flotilla"), sites: map[types.UID]*site{}}
	var synced []toolscache.DoneChecker
	for store, kind := range map[*toolscache.Store]client.Object{
		&c.exposed: &networkingv1alpha1.MultiClusterService{}, &c.services: &corev1.Service{}, &c.federated: &corev1alpha1.FederatedObject{},
	} {
		informer, err := mgr.GetCache().GetInformer(ctx, kind)
		if err != nil {
			return nil, fmt.Errorf("watch %T: %w", kind, err)
		}
		handler, err := informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
			AddFunc: c.hubChanged, UpdateFunc: func(_, object any) { c.hubChanged(object) }, DeleteFunc: c.hubChanged,
		})
		if err != nil {
			return nil, fmt.Errorf("watch %T: %w", kind, err)
		}
		*store, synced = informer.(toolscache.SharedIndexInformer).GetStore(), append(synced, handler.HasSyncedChecker())
	}

	return c, mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
		if !toolscache.WaitFor(ctx, "", synced...) {
			return nil
		}
		select {
		case <-c.Endpoints.Synced():
			c.run(ctx)
		case <-ctx.Done():
		}
		return nil
	}))
}

func (c *Controller) run(ctx context.Context) {
	keys := queue.New(ctx, queue.Options[types.NamespacedName]{Name: "services"})
	c.mu.Lock()
	c.queue = keys
	c.mu.Unlock()

	c.Endpoints.OnMembers(c.touchAll)
	c.Fleet.Each(c.serve)
	c.touchAll()
	// A MultiClusterService may have been removed by force, leaving its marks behind.
	for _, object := range c.services.List() {
		if service := object.(*corev1.Service); service.Labels[networkingv1alpha1.ClaimedByLabel] != "" {
			keys.Add(queue.Backlog, client.ObjectKeyFromObject(service))
		}
	}
	keys.Run(ctx, workers, c.reconcileHub)
}

// AwaitSimulated returns once the simulated members that answer serve exports and
// imports, or have refused to. A test can then create one in its first line.
func (c *Controller) AwaitSimulated(ctx context.Context) error {
	return wait.PollUntilContextCancel(ctx, 10*time.Millisecond, true, func(context.Context) (bool, error) {
		return !slices.ContainsFunc(c.Endpoints.Members(), func(m endpoints.Member) bool {
			_, answers := c.Fleet.Get(m.Name)
			at := c.site(m.UID)
			return m.Simulated && answers && (at == nil || at.condition() == nil)
		}), nil
	})
}

func (c *Controller) hubChanged(object any) {
	switch object := object.(type) {
	case toolscache.DeletedFinalStateUnknown:
		c.hubChanged(object.Obj)
	case *corev1alpha1.FederatedObject:
		if source := resource.SourceRef(object); source.GroupKind == resource.ServiceKind {
			c.touch(types.NamespacedName{Namespace: source.Namespace, Name: source.Name})
		}
	case client.Object:
		c.touch(client.ObjectKeyFromObject(object))
	}
}

// touch has the hub and every member look at a Service again.
func (c *Controller) touch(service types.NamespacedName) { c.enqueue(queue.Normal, service) }

func (c *Controller) enqueue(priority queue.Priority, services ...types.NamespacedName) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	for _, at := range c.sites {
		if s := at.session.Load(); s != nil {
			s.queue.Add(priority, services...)
		}
	}
	if c.queue != nil {
		c.queue.Add(priority, services...)
	}
}

// touchAll is touch for every Service that spans members, or has left something in one.
func (c *Controller) touchAll() {
	members := c.Endpoints.Members()
	all := sets.New[types.NamespacedName]()
	c.mu.Lock()
	maps.DeleteFunc(c.sites, func(uid types.UID, at *site) bool {
		all.Insert(at.concerns()...)
		return at.session.Load() == nil && !slices.ContainsFunc(members, func(m endpoints.Member) bool { return m.UID == uid })
	})
	c.mu.Unlock()
	for _, object := range c.exposed.List() {
		all.Insert(client.ObjectKeyFromObject(object.(client.Object)))
	}
	c.enqueue(queue.Backlog, all.UnsortedList()...)
}

func (c *Controller) site(uid types.UID) *site {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.sites[uid]
}

// collect watches a Service's slices for as long as it is exposed or exported. Only the hub's queue calls it.
func (c *Controller) collect(service types.NamespacedName, exposed bool) {
	wanted := exposed || c.exported(service)
	switch stop, watching := c.watched.Load(service); {
	case wanted && !watching:
		c.watched.Store(service, c.Endpoints.Watch(service, func() { c.touch(service) }))
		// The gateway may be collecting them already.
		c.touch(service)
	case !wanted && watching:
		c.watched.Delete(service)
		stop.(func())()
	}
}

// exported reports whether any member has an export of that name, valid or not.
func (c *Controller) exported(service types.NamespacedName) bool {
	c.mu.RLock()
	defer c.mu.RUnlock()
	for _, at := range c.sites {
		if at.exports.Get(service) != nil {
			return true
		}
	}
	return false
}

// stored returns an object from one of the hub's stores, or nil.
func stored[T any](store toolscache.Store, name types.NamespacedName) *T {
	object, _, _ := store.GetByKey(name.String()) // A store in memory does not fail.
	typed, _ := object.(*T)
	return typed
}

func (c *Controller) federatedService(service types.NamespacedName) *corev1alpha1.FederatedObject {
	return stored[corev1alpha1.FederatedObject](c.federated, types.NamespacedName{Namespace: service.Namespace, Name: resource.ObjectName(service.Name, "services")})
}
