// Package catalog answers what the hub holds: type configs, the sources of
// every configured kind, federated objects, policies and members.
//
// Answers come from memory and are shared, so they must not be changed. Wait
// returns once they are complete; before that, absence means nothing.
package catalog

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	networkingv1alpha1 "github.com/flotilla-sh/flotilla/api/networking/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/ctrl"
	"github.com/flotilla-sh/flotilla/controllers/mirror"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/controllers/webhook"
)

// twins are the stores of a namespaced kind and of its cluster-scoped twin.
type twins struct {
	namespaced, cluster cache.Indexer
}

// Catalog is the hub's contents.
type Catalog struct {
	dynamic  dynamic.Interface
	webhooks webhook.Clients

	federated, propagation, overrides, collected, versions           twins
	clusters, configs, namespaces, profiles, webhookConfigs, exposed cache.Indexer

	handlers []cache.ResourceEventHandlerRegistration
	members  atomic.Pointer[[]*corev1alpha1.FederatedCluster]
	// revise asks for the watched types to be brought in line with the type configs.
	revise chan struct{}
	ready  chan struct{}

	mu          sync.RWMutex
	types       map[schema.GroupKind]*watchedType
	changedCRDs sets.Set[resource.Ref]
	attached    map[resource.Ref]sets.Set[resource.Ref]
	subscribers []func(Change)
}

// New prepares the catalog, which runs with the manager.
func New(ctx context.Context, manager ctrl.Manager) (*Catalog, error) {
	dynamicClient, err := dynamic.NewForConfigAndClient(manager.GetConfig(), manager.GetHTTPClient())
	if err != nil {
		return nil, fmt.Errorf("connect to the hub: %w", err)
	}
	c := &Catalog{
		dynamic: dynamicClient, revise: make(chan struct{}, 1), ready: make(chan struct{}),
		types: map[schema.GroupKind]*watchedType{}, changedCRDs: sets.New[resource.Ref](), attached: map[resource.Ref]sets.Set[resource.Ref]{},
	}
	c.members.Store(new([]*corev1alpha1.FederatedCluster))

	for _, kind := range []struct {
		store   *cache.Indexer
		object  client.Object
		changed func(before, after client.Object, listed bool)
		indexes cache.Indexers
	}{
		{&c.federated.namespaced, &corev1alpha1.FederatedObject{}, c.federatedChanged, federatedIndexes},
		{&c.federated.cluster, &corev1alpha1.ClusterFederatedObject{}, c.federatedChanged, federatedIndexes},
		{&c.propagation.namespaced, &corev1alpha1.PropagationPolicy{}, c.settingChanged(PropagationPolicyKind), nil},
		{&c.propagation.cluster, &corev1alpha1.ClusterPropagationPolicy{}, c.settingChanged(PropagationPolicyKind), nil},
		{&c.overrides.namespaced, &corev1alpha1.OverridePolicy{}, c.settingChanged(OverridePolicyKind), nil},
		{&c.overrides.cluster, &corev1alpha1.ClusterOverridePolicy{}, c.settingChanged(OverridePolicyKind), nil},
		{&c.collected.namespaced, &corev1alpha1.CollectedStatus{}, c.recordChanged, nil},
		{&c.collected.cluster, &corev1alpha1.ClusterCollectedStatus{}, c.recordChanged, nil},
		{&c.versions.namespaced, &corev1alpha1.PropagatedVersion{}, c.recordChanged, nil},
		{&c.versions.cluster, &corev1alpha1.ClusterPropagatedVersion{}, c.recordChanged, nil},
		{&c.clusters, &corev1alpha1.FederatedCluster{}, c.memberChanged, nil},
		{&c.configs, &corev1alpha1.FederatedTypeConfig{}, func(_, _ client.Object, _ bool) { c.reviseSoon() }, nil},
		{&c.namespaces, &corev1.Namespace{}, c.namespaceChanged, nil},
		{&c.profiles, &corev1alpha1.SchedulingProfile{}, c.settingChanged(ProfileKind), nil},
		{&c.webhookConfigs, &corev1alpha1.SchedulerPluginWebhookConfiguration{}, c.settingChanged(WebhookKind), nil},
		{&c.exposed, &networkingv1alpha1.MultiClusterService{}, c.settingChanged(MultiClusterServiceKind), nil},
	} {
		shared, err := manager.GetCache().GetInformer(ctx, kind.object)
		if err != nil {
			return nil, fmt.Errorf("watch %T: %w", kind.object, err)
		}
		// The store gives out pointers, where the manager's client would copy each object.
		informer := shared.(cache.SharedIndexInformer)
		*kind.store = informer.GetIndexer()
		if err := informer.AddIndexers(kind.indexes); err != nil {
			return nil, fmt.Errorf("index %T: %w", kind.object, err)
		}
		handler, err := informer.AddEventHandler(cache.ResourceEventHandlerDetailedFuncs{
			AddFunc:    func(added any, listed bool) { kind.changed(nil, added.(client.Object), listed) },
			UpdateFunc: func(before, after any) { kind.changed(before.(client.Object), after.(client.Object), false) },
			DeleteFunc: func(deleted any) { kind.changed(mirror.Deleted[client.Object](deleted), nil, false) },
		})
		if err != nil {
			return nil, fmt.Errorf("follow %T: %w", kind.object, err)
		}
		c.handlers = append(c.handlers, handler)
	}
	return c, manager.Add(c)
}

// Start keeps a watch on the sources of each configured type until ctx ends.
func (c *Catalog) Start(ctx context.Context) error {
	for _, handler := range c.handlers {
		select {
		case <-handler.HasSyncedChecker().Done():
		case <-ctx.Done():
			return nil
		}
	}

	var running sync.WaitGroup
	defer running.Wait()
	defer c.webhooks.Close()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	markReady := sync.OnceFunc(func() { close(c.ready) })
	for {
		settled, err := c.reviseTypes(ctx, &running)
		if err != nil {
			return err
		}
		if settled {
			markReady()
		}
		select {
		case <-c.revise:
		case <-ctx.Done():
			return nil
		}
	}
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

// Dynamic is a client for the hub's sources.
func (c *Catalog) Dynamic() dynamic.Interface {
	return c.dynamic
}
