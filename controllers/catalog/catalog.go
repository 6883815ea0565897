// Package catalog answers what the hub holds: type configs, the sources of
// every configured kind, federated objects, policies and members.
//
// Answers come from memory and are shared, so they must not be changed. Wait
// returns once they are complete; before that, absence means nothing.
package catalog

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	schedulingv1alpha1 "github.com/flotilla-sh/flotilla/api/scheduling/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/controllers/watch"
	"github.com/flotilla-sh/flotilla/controllers/webhook"
)

// longestLag is how long WaitFor keeps a worker.
const longestLag = time.Second

// store holds the objects of one kind that has a Go type.
type store = watch.Cache[client.Object]

// scopedStores are the stores of a namespaced kind and of its cluster-scoped counterpart.
type scopedStores struct {
	namespaced, cluster *store
}

// Catalog is the hub's contents.
type Catalog struct {
	client   client.WithWatch
	dynamic  dynamic.Interface
	webhooks webhook.Clients

	federated, propagation, overrides, collected, versions  scopedStores
	clusters, configs, namespaces, profiles, webhookConfigs *store
	networkingStores
	rolloutStores
	placements, locations, removals, owed *store
	// stores has every store by the name of its list's Go type, and sources says what fills it.
	stores   map[string]*store
	sources  map[*store]watch.Source[client.Object]
	members  atomic.Pointer[memberList]
	listing  memberListing
	switches switchAnswers

	// ctx is Start's. It bounds the watches on sources, which come and go with their type configs.
	ctx     context.Context
	running sync.WaitGroup
	ready   chan struct{}

	mu          sync.RWMutex
	unlisted    sets.Set[*store]
	types       map[schema.GroupKind]watchedType
	subscribers []func(Change)
}

// New returns an empty catalog, which Start fills.
func New(hub client.WithWatch, sources dynamic.Interface) *Catalog {
	c := &Catalog{
		client: hub, dynamic: sources, ready: make(chan struct{}),
		stores: map[string]*store{}, sources: map[*store]watch.Source[client.Object]{}, unlisted: sets.New[*store](),
	}
	c.members.Store(&memberList{all: []*corev1alpha1.FederatedCluster{}})
	c.federated.namespaced = c.newStore(&corev1alpha1.FederatedObjectList{}, c.federatedChanged, federatedIndex)
	c.federated.cluster = c.newStore(&corev1alpha1.ClusterFederatedObjectList{}, c.federatedChanged, federatedIndex)
	c.propagation.namespaced = c.newStore(&corev1alpha1.PropagationPolicyList{}, c.publisher(Setting, PropagationPolicyKind), policyIndex)
	c.propagation.cluster = c.newStore(&corev1alpha1.ClusterPropagationPolicyList{}, c.publisher(Setting, PropagationPolicyKind), policyIndex)
	c.overrides.namespaced = c.newStore(&corev1alpha1.OverridePolicyList{}, c.publisher(Setting, OverridePolicyKind), nil)
	c.overrides.cluster = c.newStore(&corev1alpha1.ClusterOverridePolicyList{}, c.publisher(Setting, OverridePolicyKind), nil)
	c.collected.namespaced = c.newStore(&corev1alpha1.CollectedStatusList{}, c.recordChanged, nil)
	c.collected.cluster = c.newStore(&corev1alpha1.ClusterCollectedStatusList{}, c.recordChanged, nil)
	c.versions.namespaced = c.newStore(&corev1alpha1.PropagatedVersionList{}, c.recordChanged, nil)
	c.versions.cluster = c.newStore(&corev1alpha1.ClusterPropagatedVersionList{}, c.recordChanged, nil)
	c.clusters = c.newStore(&corev1alpha1.FederatedClusterList{}, c.memberChanged, nil)
	c.configs = c.newStore(&corev1alpha1.FederatedTypeConfigList{}, c.typeConfigChanged, nil)
	c.namespaces = c.newStore(&corev1.NamespaceList{}, c.publisher(Setting, resource.NamespaceKind), nil)
	c.profiles = c.newStore(&corev1alpha1.SchedulingProfileList{}, c.publisher(Setting, ProfileKind), nil)
	c.webhookConfigs = c.newStore(&corev1alpha1.SchedulerPluginWebhookConfigurationList{}, c.publisher(Setting, WebhookKind), nil)
	c.addNetworkingStores()
	c.addRolloutStores()
	c.placements = c.newStore(&schedulingv1alpha1.PlacementList{}, c.publisher(Scheduling, schema.GroupKind{}), nil)
	c.locations = c.newStore(&schedulingv1alpha1.LocationList{}, c.publisher(Scheduling, schema.GroupKind{}), nil)
	c.removals = c.newStore(&fleetv1alpha1.RemovalList{}, c.removalChanged, removalIndex)
	c.owed = c.newStore(&fleetv1alpha1.OwedJobList{}, c.owedChanged, owedIndex)
	return c
}

// newStore returns a store that Start fills and Wait waits for. changed and index are as in watch.Options.
func (c *Catalog) newStore(list client.ObjectList, changed func(before, after client.Object, initial bool), index func(client.Object) []string) *store {
	var s *store
	s = watch.New(watch.Options[client.Object]{Index: index, Changed: changed, LogAs: fmt.Sprintf("%T", list), StateChanged: func() {
		if s.State().Listed {
			c.checkReady(s)
		}
	}})
	c.stores[fmt.Sprintf("%T", list)] = s
	c.sources[s] = watch.Of[client.Object](watch.Kind{Client: c.client, Empty: list})
	c.unlisted.Insert(s)
	return s
}

// Start keeps the catalog current until ctx ends.
func (c *Catalog) Start(ctx context.Context) error {
	c.ctx = ctx
	for s, source := range c.sources {
		c.running.Go(func() { s.Run(ctx, source) })
	}
	c.running.Wait()
	c.webhooks.Close()
	return nil
}

// checkReady ends Wait once every store is listed, and every kind of source is listed or has failed to be.
func (c *Catalog) checkReady(listed ...*store) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.unlisted == nil || c.unlisted.Delete(listed...).Len() > 0 {
		return
	}
	for _, t := range c.types {
		if t.sources.State().Listing() {
			return
		}
	}
	c.unlisted = nil
	close(c.ready)
}

// Wait reports true once the catalog is complete, or false if ctx ends first.
func (c *Catalog) Wait(ctx context.Context) bool {
	select {
	case <-c.ready:
		return true
	case <-ctx.Done():
		return false
	}
}

// AfterWrite takes the hub's reply to a write, and returns its error. After a success it waits until the catalog shows the write.
// If that takes over a second it returns anyway, and calls late when the write has come: what was read meanwhile was stale.
func (c *Catalog) AfterWrite(ctx context.Context, written client.Object, err error, late func()) error {
	if err != nil {
		return err
	}
	var waitFor func(context.Context, metav1.Object) error
	if source, ok := written.(*unstructured.Unstructured); ok {
		waitFor = c.watched(source.GroupVersionKind().GroupKind()).sources.WaitFor
	} else {
		waitFor = c.stores[fmt.Sprintf("%TList", written)].WaitFor
	}
	brief, cancel := context.WithTimeout(ctx, longestLag)
	defer cancel()
	if errors.Is(waitFor(brief, written), context.DeadlineExceeded) {
		go func() {
			if waitFor(ctx, written) == nil {
				late()
			}
		}()
	}
	return nil
}

// Dynamic is a client for the hub's sources.
func (c *Catalog) Dynamic() dynamic.Interface {
	return c.dynamic
}

// get returns the zero T if the store has no such object.
func get[T any](s *store, namespace, name string) T {
	object, _ := s.Get(types.NamespacedName{Namespace: namespace, Name: name}).(T)
	return object
}

// in returns the store for the scope that a namespace implies.
func (s scopedStores) in(namespace string) *store {
	if namespace == "" {
		return s.cluster
	}
	return s.namespaced
}

func (s scopedStores) list() []client.Object {
	return append(s.namespaced.List(), s.cluster.List()...)
}

func all[T any](items []client.Object) []T {
	objects := make([]T, len(items))
	for i, item := range items {
		objects[i] = item.(T)
	}
	return objects
}

// All returns every object of a list's kind, which must be one with a store, and how far they can be believed.
func (c *Catalog) All(list client.ObjectList) ([]client.Object, watch.State) {
	s := c.stores[fmt.Sprintf("%T", list)]
	state := s.State()
	return s.List(), state
}
