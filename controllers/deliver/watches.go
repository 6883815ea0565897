package deliver

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/catalog"
	"github.com/flotilla-sh/flotilla/controllers/queue"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/controllers/watch"
)

const (
	listingPoll = 10 * time.Millisecond
	// longListing is how long a fresh change waits for a member's copies to be listed.
	longListing = 200 * time.Millisecond
	// watchGrace is how long a watch may fail before every copy of its kind says so.
	// It leaves the member's probes time to find that all of it is away.
	watchGrace = 5 * time.Second
)

// managedSelector selects what any hub has delivered.
const managedSelector = corev1alpha1.ManagedLabel + "=true"

// copyCache holds a member's copies of one kind. It starts when the member first has one.
type copyCache struct {
	*watch.Cache[*catalog.Object]
	sourceType corev1alpha1.APIResource
	stop       context.CancelFunc
	started    time.Time
	// failingSince is nil while State has no error.
	failingSince atomic.Pointer[time.Time]
	interrupted  func() bool
}

// failure is why the cache cannot be believed, or nil. An outage of the whole member is a problem of the member, not of each copy.
func (c *copyCache) failure() error {
	state, since := c.State(), c.failingSince.Load()
	if !state.Listed || (since != nil && time.Since(*since) >= watchGrace && !c.interrupted()) {
		return state.Err
	}
	return nil
}

// watch returns the cache for a type config, and starts it if need be.
func (s *session) watch(ctx context.Context, config *corev1alpha1.FederatedTypeConfig) *copyCache {
	kind := config.GVK().GroupKind()
	s.mu.Lock()
	defer s.mu.Unlock()
	if old := s.caches[kind]; old != nil {
		if old.sourceType == config.Spec.SourceType {
			return old
		}
		old.stop()
	}
	c := &copyCache{sourceType: config.Spec.SourceType, started: time.Now(), interrupted: s.member.Interrupted}
	c.Cache = watch.New(watch.Options[*catalog.Object]{Changed: s.copyChanged, StateChanged: func() {
		state := c.State()
		if state.Err == nil {
			c.failingSince.Store(nil)
		} else if c.failingSince.CompareAndSwap(nil, new(time.Now())) && state.Listed {
			time.AfterFunc(watchGrace, func() { s.addKind(kind) })
			return
		}
		s.addKind(kind)
		s.strays.Add(queue.Backlog, reportKey)
	}})
	source := watch.From(s.member.Dynamic.Resource(config.GVR()), func(live *unstructured.Unstructured) *catalog.Object {
		inherited := resource.Inherited(live)
		live.SetManagedFields(nil)
		object := catalog.Encode(live, config)
		if live.GetLabels()[corev1alpha1.ManagedLabel] == "true" {
			object.SourceUID = types.UID(live.GetAnnotations()[corev1alpha1.SourceUIDAnnotation])
			object.Managed = resource.ManagedBy(live, s.HubID) && !inherited && len(live.GetOwnerReferences()) == 0
		}
		return object
	})
	// The hub delivers into the member's own namespaces too, and would otherwise have to poll each of them.
	if kind != resource.NamespaceKind {
		source.LabelSelector = managedSelector
	}
	ctx, c.stop = context.WithCancel(ctx)
	s.running.Go(func() { c.Run(ctx, source) })
	s.caches[kind] = c
	return c
}

func (s *session) unwatch(kind schema.GroupKind) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if c := s.caches[kind]; c != nil {
		c.stop()
		delete(s.caches, kind)
	}
}

// cache returns nil for a kind that is not watched.
func (s *session) cache(kind schema.GroupKind) *copyCache {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.caches[kind]
}

// cacheFailure is why the cache of a kind cannot be believed. It is nil for a kind that is not watched.
func (s *session) cacheFailure(kind schema.GroupKind) error {
	if c := s.cache(kind); c != nil {
		return c.failure()
	}
	return nil
}

// cached returns a copy, or nil if there is none or its cache cannot be believed.
func (s *session) cached(ref resource.Ref) *catalog.Object {
	if c := s.cache(ref.GroupKind); c != nil && c.failure() == nil {
		return c.Get(types.NamespacedName{Namespace: ref.Namespace, Name: ref.Name})
	}
	return nil
}

func (s *session) copyChanged(before, after *catalog.Object, initial bool) {
	ref := cmp.Or(after, before).Ref
	if initial {
		// A copy that was written ahead of the first list has a status that nobody has seen yet.
		if s.attempted(ref) {
			s.notify(ref, queue.Normal)
		}
		return
	}
	s.queue.Add(queue.Normal, ref)
	s.notify(ref, queue.Normal)
	// What failed for want of this namespace or CRD need not wait out its backoff.
	// A namespace's labels also decide what its member warns of.
	switch {
	case ref.GroupKind == resource.NamespaceKind && after != nil && (before == nil || before.MetadataDigest != after.MetadataDigest):
		s.queue.Add(queue.Backlog, s.involvedRefs(s.hub.FederatedIn(ref.Name))...)
	case ref.GroupKind == resource.CRDKind && after != nil:
		if config := s.Catalog.TypeDefinedBy(ref); config != nil {
			kind := config.GVK().GroupKind()
			if c := s.cache(kind); c != nil {
				c.Retry()
			}
			s.addKind(kind)
		}
	}
}
