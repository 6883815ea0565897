package member

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
)

// An inventory follows a member's nodes, pods and API for as long as contact is unbroken.
type inventory struct {
	nodes, pods *feed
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
	i.nodes = newFeed("nodes", "", nodes.List, nodes.Watch, trimNode, func(_, _ *corev1.Node) { i.changed.Store(true) })
	i.pods = newFeed("pods", "status.phase!=Succeeded,status.phase!=Failed", pods.List, pods.Watch, trimPod, func(before, after *corev1.Pod) {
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
