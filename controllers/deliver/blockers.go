package deliver

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/watch"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/queue"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// blockerRecheck is how often a removal is tried again although what it waits for has not changed.
const blockerRecheck = 5 * time.Minute

// blocker is an object in a member that a removal waits for.
type blocker struct {
	memberObject
	resource schema.GroupVersionResource
	// listVersion is that of the list in which it was seen.
	listVersion string
}

func newBlocker(gvr schema.GroupVersionResource, object *unstructured.Unstructured, listVersion string) *blocker {
	return &blocker{memberObjectOf(object), gvr, listVersion}
}

// blockedBy is tried again when the blocker changes.
func blockedBy(b *blocker, format string, args ...any) *outcome {
	o := resultOf(corev1alpha1.WaitingForRemoval, fmt.Sprintf(format, args...))
	o.blocker = b
	return &o
}

// blockerWatches has the copies that wait for each blocker. They share one watch on it, so a long wait asks the member next to nothing.
type blockerWatches struct {
	mu      sync.Mutex
	waiting map[types.UID]sets.Set[resource.Ref]
}

// watchBlocker queues a copy when its blocker, which may be nil, changes. ctx is the session's.
func (s *session) watchBlocker(ctx context.Context, ref resource.Ref, b *blocker) {
	if b == nil {
		return
	}
	w := &s.blockers
	w.mu.Lock()
	defer w.mu.Unlock()
	if waiting := w.waiting[b.GetUID()]; waiting != nil {
		waiting.Insert(ref)
		return
	}
	if w.waiting == nil {
		w.waiting = map[types.UID]sets.Set[resource.Ref]{}
	}
	w.waiting[b.GetUID()] = sets.New(ref)
	s.running.Go(func() {
		// A reading that still shows the blocker may be in use until then.
		delay := usersShelfLife
		if !s.awaitChange(ctx, b) {
			delay = unwatchedPoll
		}
		w.mu.Lock()
		defer w.mu.Unlock()
		for ref := range w.waiting[b.GetUID()] {
			s.queue.AddAfter(delay, queue.Normal, ref)
		}
		delete(w.waiting, b.GetUID())
	})
}

// awaitChange returns true once a blocker has gone, finished or been edited, and false if the watch ends first.
func (s *session) awaitChange(ctx context.Context, b *blocker) bool {
	ctx, cancel := context.WithTimeout(ctx, blockerRecheck)
	defer cancel()
	changes, err := s.member.Dynamic.Resource(b.resource).Namespace(b.ref.Namespace).Watch(ctx, metav1.ListOptions{
		FieldSelector: fields.OneTermEqualSelector("metadata.name", b.ref.Name).String(), ResourceVersion: b.listVersion,
	})
	if err != nil {
		return false // The next attempt reports a member that does not answer.
	}
	defer changes.Stop()
	for change := range changes.ResultChan() {
		now, isObject := change.Object.(*unstructured.Unstructured)
		if !isObject || now.GetUID() != b.GetUID() {
			continue
		}
		edited := now.GetGeneration() != b.GetGeneration() || !maps.Equal(now.GetLabels(), b.GetLabels()) || len(now.GetOwnerReferences()) != len(b.GetOwnerReferences())
		// A ServiceAccount has no generation to tell of an edit.
		if change.Type == watch.Deleted || resource.Finished(now) || edited || b.ref.GroupKind == resource.ServiceAccountKind {
			return true
		}
	}
	return false
}
