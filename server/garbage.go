package server

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/metadata/metadatainformer"
	"k8s.io/client-go/tools/cache"
	"k8s.io/kubernetes/pkg/controller/garbagecollector"
)

const (
	// graphSyncTimeout bounds the wait for the first full graph of owners. One kind that
	// cannot be listed must not stop collection.
	graphSyncTimeout = 30 * time.Second
	// resyncDelay lets the CRDs of one chart be taken in together.
	resyncDelay = 200 * time.Millisecond
)

// collectGarbage runs Kubernetes' garbage collector, and tells it of new kinds
// as they come. Left to itself it would look every 30 seconds.
func (p *Plane) collectGarbage(objects metadata.Interface) error {
	watches := &gcInformers{client: objects, log: logr.FromContextOrDiscard(p.life), ranks: p.config.OwnershipRanks}
	started := make(chan struct{})
	close(started)
	collector, err := garbagecollector.NewGarbageCollector(p.life, p.client, objects, p.discoveryIndex.mapper,
		garbagecollector.DefaultIgnoredResources(), watches, started)
	if err != nil {
		return err
	}

	// Sync loops until its context ends, so ending that from within gives one pass.
	syncKinds := func() {
		ctx, cancel := context.WithCancel(p.life)
		defer cancel()
		watches.syncing.Store(true)
		defer watches.syncing.Store(false)
		collector.Sync(ctx, cancelAfterDiscovery{p.discoveryIndex.resources, cancel}, time.Hour)
	}
	syncKinds()
	p.workers.Go(func() { collector.Run(p.life, 8, graphSyncTimeout) })
	p.workers.Go(func() {
		// A pass during the wait for the first graph would cut that wait short.
		_ = wait.PollUntilContextTimeout(p.life, resyncDelay, graphSyncTimeout, false, func(context.Context) (bool, error) {
			return collector.IsSynced(watches.log), nil
		})
		for {
			select {
			case <-p.life.Done():
				return
			case <-p.discoveryIndex.changed:
				syncKinds()
			}
			select {
			case <-p.life.Done():
			case <-time.After(resyncDelay):
			}
		}
	})
	return nil
}

type cancelAfterDiscovery struct {
	discovery.ServerResourcesInterface
	cancel context.CancelFunc
}

func (d cancelAfterDiscovery) ServerPreferredResources() ([]*metav1.APIResourceList, error) {
	defer d.cancel()
	return d.ServerResourcesInterface.ServerPreferredResources()
}

// gcInformers gives the collector an informer of its own for each kind, which stops
// when the kind goes. A shared informer would go on failing for ever.
type gcInformers struct {
	client metadata.Interface
	log    logr.Logger
	// syncing makes every informer claim to be synced, so that the collector's Sync does not wait for new ones.
	syncing atomic.Bool
	ranks   map[schema.GroupResource]int
	// running holds the rank of each informer that has not stopped.
	running sync.Map
}

// Start has nothing to do: the collector runs each watch.
func (*gcInformers) Start(<-chan struct{}) {}

func (w *gcInformers) ForResource(resource schema.GroupVersionResource) (informers.GenericInformer, error) {
	generic := metadatainformer.NewFilteredMetadataInformer(w.client, resource, metav1.NamespaceAll, 0, nil, nil)
	informer := generic.Informer()
	if err := informer.SetTransform(ownershipOnly); err != nil {
		return nil, err
	}
	err := informer.SetWatchErrorHandlerWithContext(func(ctx context.Context, reflector *cache.Reflector, err error) {
		// A kind goes a moment before its watch is stopped.
		if ctx.Err() == nil && !apierrors.IsNotFound(err) {
			cache.DefaultWatchErrorHandler(ctx, reflector, err)
		}
	})
	rank := w.ranks[resource.GroupResource()]
	w.running.Store(informer, rank)
	return gcInformer{informer, generic.Lister(), w, rank}, err
}

// lowerRanksSynced reports whether every resource of a lower rank has been listed.
func (w *gcInformers) lowerRanksSynced(rank int) bool {
	for informer, other := range w.running.Range {
		if other.(int) < rank && !informer.(cache.SharedIndexInformer).HasSynced() {
			return false
		}
	}
	return true
}

func ownershipOnly(object any) (any, error) {
	if meta, ok := object.(*metav1.PartialObjectMetadata); ok {
		meta.Labels, meta.Annotations, meta.ManagedFields = nil, nil, nil
	}
	return object, nil
}

// gcInformer returns itself as its controller, so that the collector starts and stops the whole informer.
type gcInformer struct {
	cache.SharedIndexInformer
	lister  cache.GenericLister
	factory *gcInformers
	rank    int
}

func (w gcInformer) Informer() cache.SharedIndexInformer { return w }
func (w gcInformer) Lister() cache.GenericLister         { return w.lister }
func (w gcInformer) GetController() cache.Controller     { return w }

func (w gcInformer) HasSynced() bool {
	return w.factory.syncing.Load() || w.SharedIndexInformer.HasSynced()
}

func (w gcInformer) Run(stop <-chan struct{}) {
	defer w.factory.running.Delete(w.SharedIndexInformer)
	ctx := logr.NewContext(wait.ContextForChannel(stop), w.factory.log)
	if w.rank > 0 {
		// The order only saves work, so it is not waited for long.
		_ = wait.PollUntilContextTimeout(ctx, resyncDelay, time.Duration(w.rank)*graphSyncTimeout/3, false, func(context.Context) (bool, error) {
			return w.factory.lowerRanksSynced(w.rank), nil
		})
	}
	w.RunWithContext(ctx)
}
