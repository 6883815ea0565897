// Package mirror decides how objects of any kind are kept in memory: as JSON,
// which takes a tenth of the room of the decoded form, beside the few fields
// that say whether anything has changed.
package mirror

import (
	"context"
	"encoding/json"
	"fmt"
	"sync"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/tools/cache"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// Object is a stored object. Its ObjectMeta has no labels, annotations or owners.
type Object struct {
	metav1.ObjectMeta
	Ref resource.Ref
	// Marks is a fingerprint of the metadata that no generation counts.
	Marks string
	// Anchors is set for sources, and SourceUID for copies.
	Anchors   []resource.Ref
	SourceUID types.UID
	// StatusVersions are the versions of a CRD that have a status subresource.
	StatusVersions []string
	raw            []byte
}

// Decode returns the whole object, for the caller to keep. It is nil for nil.
func (o *Object) Decode() *unstructured.Unstructured {
	if o == nil {
		return nil
	}
	object := &unstructured.Unstructured{}
	_ = utiljson.Unmarshal(o.raw, &object.Object) // We encoded it.
	return object
}

// Marks fingerprints an object's labels, annotations and finalizers.
func Marks(object metav1.Object) string {
	return resource.Digest(object.GetLabels(), object.GetAnnotations(), object.GetFinalizers())
}

// Options say what to watch and whom to tell.
type Options struct {
	Client dynamic.Interface
	Type   *corev1alpha1.FederatedTypeConfig
	// Copies watches the hub's copies in a member instead of every source on the hub.
	Copies bool
	// Changed gets nil for the side that does not exist. listed marks the first listing.
	Changed func(before, after *Object, listed bool)
	// Settled is called when the first listing is complete, and when one first fails.
	Settled func()
}

// Watch mirrors one kind.
type Watch struct {
	store   cache.Store
	listed  atomic.Bool
	failure atomic.Pointer[error]
	// Stop ends the watch without waiting for it.
	Stop context.CancelFunc
}

// Start watches until ctx ends, with its goroutines counted in running.
func Start(ctx context.Context, running *sync.WaitGroup, o Options) (*Watch, error) {
	informer := dynamicinformer.NewFilteredDynamicInformer(o.Client, o.Type.GVR(), metav1.NamespaceAll, 0, nil,
		func(list *metav1.ListOptions) {
			if o.Copies {
				list.LabelSelector = corev1alpha1.ManagedLabel + "=true"
			}
		}).Informer()
	w := &Watch{store: informer.GetStore()}

	if err := informer.SetTransform(o.compact); err != nil {
		return nil, err
	}
	err := informer.SetWatchErrorHandlerWithContext(func(ctx context.Context, _ *cache.Reflector, err error) {
		if ctx.Err() == nil && !w.Listed() && w.failure.Swap(&err) == nil {
			o.Settled()
		}
	})
	if err != nil {
		return nil, err
	}
	handler, err := informer.AddEventHandler(cache.ResourceEventHandlerDetailedFuncs{
		AddFunc:    func(added any, listed bool) { o.Changed(nil, added.(*Object), listed) },
		UpdateFunc: func(before, after any) { o.Changed(before.(*Object), after.(*Object), false) },
		DeleteFunc: func(deleted any) { o.Changed(Deleted[*Object](deleted), nil, false) },
	})
	if err != nil {
		return nil, err
	}

	ctx, w.Stop = context.WithCancel(ctx)
	running.Go(func() { informer.RunWithContext(ctx) })
	running.Go(func() {
		select {
		case <-handler.HasSyncedChecker().Done():
			w.listed.Store(true)
			o.Settled()
		case <-ctx.Done():
		}
	})
	return w, nil
}

// Deleted unwraps what an informer passes to a delete handler.
func Deleted[T any](deleted any) T {
	if missed, ok := deleted.(cache.DeletedFinalStateUnknown); ok {
		deleted = missed.Obj
	}
	return deleted.(T)
}

func (o Options) compact(item any) (any, error) {
	full, ok := item.(*unstructured.Unstructured)
	if !ok {
		return item, nil
	}
	object := &Object{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: full.GetNamespace(), Name: full.GetName(), UID: full.GetUID(), ResourceVersion: full.GetResourceVersion(),
			Generation: full.GetGeneration(), DeletionTimestamp: full.GetDeletionTimestamp(), Finalizers: full.GetFinalizers(),
		},
		Marks: Marks(full),
	}
	object.Ref = resource.Ref{GroupKind: o.Type.GVK().GroupKind(), Namespace: object.Namespace, Name: object.Name}
	if o.Copies {
		uid, _, _ := unstructured.NestedString(full.Object, "metadata", "annotations", corev1alpha1.SourceUIDAnnotation)
		object.SourceUID = types.UID(uid)
	} else {
		object.Anchors, object.StatusVersions = resource.ReferencedLeaders(full, o.Type), resource.StatusVersions(full)
	}
	// A Service's managed fields tell the ports that the user chose from those that the hub allocated.
	if o.Copies || object.Ref.GroupKind != resource.ServiceKind {
		unstructured.RemoveNestedField(full.Object, "metadata", "managedFields")
	}
	var err error
	if object.raw, err = json.Marshal(full.Object); err != nil {
		return nil, fmt.Errorf("encode %s: %w", object.Ref, err)
	}
	return object, nil
}

// Listed reports whether the mirror has been filled. Until then, nothing may be taken for absent.
func (w *Watch) Listed() bool {
	return w.listed.Load()
}

// Failure is why the first listing keeps failing. After that the informer mends itself.
func (w *Watch) Failure() error {
	if err := w.failure.Load(); err != nil && !w.Listed() {
		return *err
	}
	return nil
}

// Get returns nil if there is no such object.
func (w *Watch) Get(ref resource.Ref) *Object {
	item, _, _ := w.store.GetByKey(ref.Key()) // An in-memory store does not fail.
	object, _ := item.(*Object)
	return object
}

// All returns the objects in no order.
func (w *Watch) All() []*Object {
	items := w.store.List()
	objects := make([]*Object, len(items))
	for i, item := range items {
		objects[i] = item.(*Object)
	}
	return objects
}
