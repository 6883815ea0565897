package federate

import (
	"slices"
	"sync"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/catalog"
	"github.com/flotilla-sh/flotilla/controllers/queue"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// tombstones keeps the federated object of a living source from when someone deletes it until it has been made again, or the source
// is deleted too. It holds the decision: without it, a workload would be scheduled anew, and its followers withdrawn.
type tombstones struct {
	// mu is held while the catalog is read too, so that no reader misses both an object and its tombstone.
	mu    sync.RWMutex
	byRef map[resource.Ref]corev1alpha1.GenericFederatedObject
}

// observe keeps a federated object that is terminating while its source is not. Its finalizer
// ensures that it is seen in that state before it leaves the catalog.
func (t *tombstones) observe(source *catalog.Object, federated corev1alpha1.GenericFederatedObject) {
	living := source != nil && source.DeletionTimestamp == nil
	if living && federated != nil && federated.GetDeletionTimestamp() != nil && resource.SourceUID(federated) == source.UID {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.byRef[source.Ref] = federated
	}
}

// get returns a source's federated object and its tombstone. Either may be nil.
func (t *tombstones) get(hub *catalog.Catalog, ref resource.Ref) (stored, tombstone corev1alpha1.GenericFederatedObject) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return hub.Federated(ref), t.byRef[ref]
}

// needing is the catalog's Needing, with a tombstone in place of each leader that has yet to be made again.
func (t *tombstones) needing(hub *catalog.Catalog, ref resource.Ref) []corev1alpha1.GenericFederatedObject {
	t.mu.RLock()
	defer t.mu.RUnlock()
	leaders := hub.Needing(ref)
	for source, tombstone := range t.byRef {
		needs := resource.HasNeed(tombstone.GetSpec().Needs, ref)
		if needs && !slices.Contains(catalog.Refs(leaders), source) {
			leaders = append(leaders, tombstone)
		}
	}
	return leaders
}

// dropTombstone forgets a source's tombstone, and has the objects that it kept in place decided again.
func (c *Controller) dropTombstone(w *world) {
	if w.tombstone == nil {
		return
	}
	c.tombstones.mu.Lock()
	if c.tombstones.byRef[w.ref] == w.tombstone {
		delete(c.tombstones.byRef, w.ref)
	}
	c.tombstones.mu.Unlock()
	c.addNeeds(queue.Normal, w.tombstone)
	c.queue.Add(queue.Normal, c.readers.Of(catalog.Federated, w.ref)...)
	w.tombstone = nil
}
