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
	// graphWait bounds the wait for the first full graph of owners. One kind that
	// cannot be listed must not stop collection.
	graphWait = 30 * time.Second
	// kindsSettle lets the CRDs of one chart be taken in together.
	kindsSettle = 200 * time.Millisecond
)

// collectGarbage runs Kubernetes' garbage collector, and tells it of new kinds
// as they come. Left to itself it would look every 30 seconds.
func (p *Plane) collectGarbage(objects metadata.Interface) error {
	watches := &ownerWatches{client: objects, log: logr.FromContextOrDiscard(p.life), ranks: p.config.OwnershipRanks}
	started := make(chan struct{})
	close(started)
	collector, err := garbagecollector.NewGarbageCollector(p.life, p.client, objects, p.catalog.mapper,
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
		collector.Sync(ctx, onePass{p.catalog.resources, cancel}, time.Hour)
	}
	syncKinds()
	p.workers.Go(func() { collector.Run(p.life, 8, graphWait) })
	p.workers.Go(func() {
		// A pass during the wait for the first graph would cut that wait short.
		_ = wait.PollUntilContextTimeout(p.life, kindsSettle, graphWait, false, func(context.Context) (bool, error) {
			return collector.IsSynced(watches.log), nil
		})
		for {
			select {
			case <-p.life.Done():
				return
			case <-p.catalog.changed:
				syncKinds()
			}
			select {
			case <-p.life.Done():
			case <-time.After(kindsSettle):
			}
		}
	})
	return nil
}

type onePass struct {
	discovery.ServerResourcesInterface
	last context.CancelFunc
}

func (d onePass) ServerPreferredResources() ([]*metav1.APIResourceList, error) {
	defer d.last()
	return d.ServerResourcesInterface.ServerPreferredResources()
}

// ownerWatches gives the collector a watch of its own for each kind, which ends
// when the kind goes. A shared informer would go on failing for ever.
type ownerWatches struct {
	client metadata.Interface
	log    logr.Logger
	// syncing spares a pass its wait for new watches to fill, which nothing needs.
	syncing atomic.Bool
	ranks   map[schema.GroupResource]int
	// watches holds the rank of each informer that has not ended.
	watches sync.Map
}

// Start has nothing to do: the collector runs each watch.
func (*ownerWatches) Start(<-chan struct{}) {}

func (w *ownerWatches) ForResource(resource schema.GroupVersionResource) (informers.GenericInformer, error) {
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
	w.watches.Store(informer, rank)
	return ownerWatch{informer, generic.Lister(), w, rank}, err
}

// readBelow reports whether every resource of a lower rank has been listed.
func (w *ownerWatches) readBelow(rank int) bool {
	for informer, other := range w.watches.Range {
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

// ownerWatch is an informer that is its own controller.
type ownerWatch struct {
	cache.SharedIndexInformer
	lister  cache.GenericLister
	watches *ownerWatches
	rank    int
}

func (w ownerWatch) Informer() cache.SharedIndexInformer { return w }
func (w ownerWatch) Lister() cache.GenericLister         { return w.lister }
func (w ownerWatch) GetController() cache.Controller     { return w }

func (w ownerWatch) HasSynced() bool {
	return w.watches.syncing.Load() || w.SharedIndexInformer.HasSynced()
}

func (w ownerWatch) Run(stop <-chan struct{}) {
	defer w.watches.watches.Delete(w.SharedIndexInformer)
	ctx := logr.NewContext(wait.ContextForChannel(stop), w.watches.log)
	if w.rank > 0 {
		// The order only saves work, so it is not waited for long.
		_ = wait.PollUntilContextTimeout(ctx, kindsSettle, time.Duration(w.rank)*graphWait/3, false, func(context.Context) (bool, error) {
			return w.watches.readBelow(w.rank), nil
		})
	}
	w.RunWithContext(ctx)
}
