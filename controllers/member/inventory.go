package member

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
)

// An inventory follows a member's nodes, pods and API for as long as contact is unbroken.
type inventory struct {
	nodes, pods *mirror
	catalog     *catalog
	// changed says that capacity may differ from the last tally.
	changed atomic.Bool
}

type inventoryHooks struct {
	// learned is called when the inventory has synced, and when the API has changed.
	learned       func()
	unschedulable func(namespace string)
}

// takeInventory runs until ctx ends. known is what the member served before.
func takeInventory(ctx context.Context, running *sync.WaitGroup, c *connection, known []corev1alpha1.APIResource, hooks inventoryHooks) *inventory {
	// What goes wrong here ends up in the member's status; reflectors would log it again on every retry.
	ctx = logr.NewContext(ctx, logr.Discard())
	i := &inventory{catalog: newCatalog(known)}
	i.changed.Store(true)

	nodes, pods := c.kube.CoreV1().Nodes(), c.kube.CoreV1().Pods(metav1.NamespaceAll)
	i.nodes = newMirror("nodes", "", nodes.List, nodes.Watch, trimNode, func(_, _ *corev1.Node) { i.changed.Store(true) })
	i.pods = newMirror("pods", "status.phase!=Succeeded,status.phase!=Failed", pods.List, pods.Watch, trimPod, func(before, after *corev1.Pod) {
		i.changed.Store(true)
		if (before != nil && unschedulable(before)) != (after != nil && unschedulable(after)) {
			hooks.unschedulable(cmp.Or(before, after).Namespace)
		}
	})
	running.Go(func() { i.nodes.informer.RunWithContext(ctx) })
	running.Go(func() { i.pods.informer.RunWithContext(ctx) })
	running.Go(func() { i.catalog.follow(ctx, running, c, hooks.learned) })
	running.Go(func() {
		if !cache.WaitFor(ctx, "", i.nodes.informer.HasSyncedChecker(), i.pods.informer.HasSyncedChecker()) {
			return
		}
		hooks.learned()
		// Listeners that were told earlier found PodsSynced false.
		told := map[string]bool{}
		for _, pod := range all[*corev1.Pod](i.pods.informer.GetStore().List()) {
			if unschedulable(pod) && !told[pod.Namespace] {
				told[pod.Namespace] = true
				hooks.unschedulable(pod.Namespace)
			}
		}
	})
	return i
}

func (i *inventory) synced() bool { return i.nodes.informer.HasSynced() && i.podsSynced() }

func (i *inventory) podsSynced() bool { return i.pods.informer.HasSynced() }

func (i *inventory) podsIn(namespace string) []*corev1.Pod {
	pods, _ := i.pods.informer.GetIndexer().ByIndex(cache.NamespaceIndex, namespace) // The index exists.
	return all[*corev1.Pod](pods)
}

// capacity is meaningful once synced.
func (i *inventory) capacity() (resources corev1alpha1.Resources, simulated bool) {
	nodes := all[*corev1.Node](i.nodes.informer.GetStore().List())
	return tally(nodes, all[*corev1.Pod](i.pods.informer.GetStore().List())), slices.ContainsFunc(nodes, isSimulated)
}

// failure says what cannot be read, if anything.
func (i *inventory) failure() *failure {
	if err := cmp.Or(i.nodes.err.Load(), i.pods.err.Load()); err != nil {
		return newFailure(corev1alpha1.ClusterResourceCollectionFailedReason, *err)
	}
	if err := i.catalog.err.Load(); err != nil {
		return newFailure(corev1alpha1.ClusterAPIDiscoveryFailedReason, *err)
	}
	return nil
}

func all[T any](objects []any) []T {
	typed := make([]T, len(objects))
	for n, object := range objects {
		typed[n] = object.(T)
	}
	return typed
}

// A mirror is a trimmed cache of one resource that knows whether it can be read.
type mirror struct {
	informer cache.SharedIndexInformer
	err      atomic.Pointer[error]
}

// newMirror calls changed with nil for the side of a change on which the object does not exist.
func newMirror[T any, Object interface {
	*T
	runtime.Object
}, List runtime.Object](
	resource, fieldSelector string,
	list func(context.Context, metav1.ListOptions) (List, error),
	follow func(context.Context, metav1.ListOptions) (watch.Interface, error),
	trim func(Object) Object,
	changed func(before, after Object),
) *mirror {
	m := &mirror{}
	note := func(err error) {
		if err != nil && !apierrors.IsResourceExpired(err) && !apierrors.IsGone(err) {
			m.err.Store(new(fmt.Errorf("read its %s: %w", resource, err)))
		}
	}
	m.informer = cache.NewSharedIndexInformer(&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			options.FieldSelector = fieldSelector
			if options.Continue == "" {
				// Older members answer a list at a version in one piece, however large.
				options.ResourceVersion, options.Limit = "", 500
			}
			page, err := list(ctx, options)
			note(err)
			return page, err
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			options.FieldSelector = fieldSelector
			events, err := follow(ctx, options)
			if err == nil {
				m.err.Store(nil)
			} else if options.SendInitialEvents == nil { // A member that cannot stream a list is asked for a plain one.
				note(err)
			}
			return events, err
		},
	}, Object(new(T)), 0, cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc})

	// These fail only on an informer that has been started.
	_ = m.informer.SetWatchErrorHandlerWithContext(func(context.Context, *cache.Reflector, error) {})
	_ = m.informer.SetTransform(func(object any) (any, error) {
		if typed, ok := object.(Object); ok {
			return trim(typed), nil
		}
		return object, nil
	})
	_, _ = m.informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(object any) { changed(nil, object.(Object)) },
		UpdateFunc: func(before, after any) { changed(before.(Object), after.(Object)) },
		DeleteFunc: func(object any) {
			if last, ok := lastKnown(object).(Object); ok {
				changed(last, nil)
			}
		},
	})
	return m
}

func lastKnown(object any) any {
	if missed, ok := object.(cache.DeletedFinalStateUnknown); ok {
		return missed.Obj
	}
	return object
}
