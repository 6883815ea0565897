package server

import (
	"context"
	"slices"
	"sync"
	"time"

	"go.etcd.io/etcd/client/v3/kubernetes"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/cacher"
	"k8s.io/apiserver/pkg/storage/etcd3"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	"k8s.io/apiserver/pkg/storage/storagebackend/factory"
	"k8s.io/apiserver/pkg/storage/value/encrypt/identity"
	"k8s.io/client-go/tools/cache"
)

// resourceStorage gives every resource its storage over one client. The stock
// factory would open a connection for each.
type resourceStorage struct {
	client         *kubernetes.Client
	progressOnRead bool
	packed         []schema.GroupResource
	unreadable     func(resource schema.GroupResource, cause error)

	mu   sync.Mutex
	open map[storage.Interface]func()
}

// wrap returns the stock options, with this storage in place of their own.
func (s *resourceStorage) wrap(stock generic.RESTOptionsGetter) generic.RESTOptionsGetter {
	return sharedOptions{stock, s}
}

type sharedOptions struct {
	stock   generic.RESTOptionsGetter
	storage *resourceStorage
}

func (o sharedOptions) GetRESTOptions(resource schema.GroupResource, example runtime.Object) (generic.RESTOptions, error) {
	options, err := o.stock.GetRESTOptions(resource, example)
	options.Decorator = o.storage.create
	return options, err
}

func (s *resourceStorage) create(
	config *storagebackend.ConfigForResource, prefix string, key func(runtime.Object) (string, error),
	newObject, newList func() runtime.Object, attrs storage.AttrFunc, triggers storage.IndexerFuncs, indexers *cache.Indexers,
) (storage.Interface, factory.DestroyFunc, error) {
	versioner := storage.APIObjectVersioner{}
	codec := config.Codec
	if _, custom := newObject().(*unstructured.Unstructured); custom {
		codec = markingCodec{codec}
	}
	// No compactor: the store compacts itself.
	raw, err := etcd3.New(s.client, nil, codec, newObject, newList, config.Prefix, prefix, config.GroupResource,
		identity.NewEncryptCheckTransformer(), config.LeaseManagerConfig, etcd3.NewDefaultDecoder(codec, versioner), versioner)
	if err != nil {
		return nil, nil, err
	}
	if isEvents(config.GroupResource) {
		// They are many and seldom read, so a cache would only cost memory.
		return raw, s.track(raw, raw.Close), nil
	}

	retrying := &retryingStorage{Interface: raw, stopped: make(chan struct{}), report: func(cause error) { s.unreadable(config.GroupResource, cause) }}
	var reader, writer storage.Interface = retrying, raw
	packed := slices.Contains(s.packed, config.GroupResource)
	if packed {
		reader, writer = packingStorage{retrying}, unpackingWriter{raw}
	}
	watchCache, err := cacher.NewCacherFromConfig(cacher.Config{
		Storage: &cacheStorage{Interface: reader, progressOnRead: s.progressOnRead}, Versioner: versioner, Codec: config.Codec, Clock: alignedClock{},
		GroupResource: config.GroupResource, ResourcePrefix: prefix, EventsHistoryWindow: config.EventsHistoryWindow,
		KeyFunc: key, NewFunc: newObject, NewListFunc: newList, GetAttrsFunc: attrs, IndexerFuncs: triggers, Indexers: indexers,
	})
	if err != nil {
		raw.Close()
		return nil, nil, err
	}
	cached := &cachedResource{cacher.NewCacheDelegator(watchCache, writer), watchCache, retrying}
	// This stops only a checker that would decode the whole store every five
	// minutes, to compare it with the cache for a metric.
	cached.Stop()
	var served storage.Interface = cached
	if packed {
		served = unpackingReader{cached}
	}
	return served, s.track(cached, func() {
		watchCache.Stop()
		close(retrying.stopped)
		raw.Close()
	}), nil
}

func isEvents(resource schema.GroupResource) bool {
	return resource.Resource == "events" && (resource.Group == "" || resource.Group == "events.k8s.io")
}

// track remembers stop for close, since the API server forgets storage that it
// made but did not come to serve.
func (s *resourceStorage) track(resource storage.Interface, stop func()) factory.DestroyFunc {
	destroy := sync.OnceFunc(func() {
		stop()
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.open, resource)
	})
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open == nil {
		s.open = map[storage.Interface]func(){}
	}
	s.open[resource] = destroy
	return destroy
}

func (s *resourceStorage) close() {
	var stopping sync.WaitGroup
	s.mu.Lock()
	for _, destroy := range s.open {
		stopping.Go(destroy)
	}
	s.mu.Unlock()
	stopping.Wait()
}

// cacheFillTimeout is how long a read waits for its cache to fill.
const cacheFillTimeout = 3 * time.Second

// cachedResource holds a read back while the cache fills. That takes
// milliseconds, where the stock refusal has the client sleep for a second, and
// the first watch of each custom resource would always meet it.
type cachedResource struct {
	*cacher.CacheDelegator
	cache    *cacher.Cacher
	retrying *retryingStorage
}

// awaitCache returns an error if an unreadable object keeps the cache from filling.
func (r *cachedResource) awaitCache(ctx context.Context) error {
	if !r.cache.Ready() && r.retrying.err() == nil {
		ctx, cancel := context.WithTimeout(ctx, cacheFillTimeout)
		defer cancel()
		_ = r.cache.Wait(ctx) // If it is still not ready, the read itself says so.
	}
	return r.retrying.err()
}

func (r *cachedResource) Watch(ctx context.Context, key string, options storage.ListOptions) (watch.Interface, error) {
	if err := r.awaitCache(ctx); err != nil {
		return nil, err
	}
	return r.CacheDelegator.Watch(ctx, key, options)
}

func (r *cachedResource) GetList(ctx context.Context, key string, options storage.ListOptions, list runtime.Object) error {
	if r.awaitCache(ctx) != nil {
		// Storage decodes only the objects under key, which may all be readable.
		return r.retrying.Interface.GetList(ctx, key, options, list)
	}
	return r.CacheDelegator.GetList(ctx, key, options, list)
}
