// Package inventory follows what a member has to offer: its capacity, its pods and
// what is wrong with them, its volume claims and the kinds that its API serves.
package inventory

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/queue"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/controllers/watch"
)

// Options are all required. The callbacks must not block.
type Options struct {
	Kube     kubernetes.Interface
	Metadata metadata.Interface
	// KnownKinds is what the member was last known to serve.
	KnownKinds []corev1alpha1.APIResource
	// Changed is called when API or CapacityChanged may have a new answer.
	Changed func()
	// UnschedulableChanged is called when a namespace's unschedulable pods, as Pods shows them, change.
	UnschedulableChanged func(namespace string)
	// ClaimsChanged is called when Claims may have a new answer for a namespace, or for any if that is empty.
	ClaimsChanged func(namespace string)
	// FindingsChanged is called when Findings may have a new answer for an object.
	// A ref without a name says that the answers for its namespace, or for any, may have become complete.
	FindingsChanged func(resource.Ref)
	Log             logr.Logger
}

// Inventory is one member's nodes, pods, volume claims and API.
type Inventory struct {
	options         Options
	nodes           *watch.Cache[*corev1.Node]
	pods            *watch.Cache[*judgedPod]
	jobs            *watch.Cache[*jobOutcome]
	faults          faults
	claims          *watch.Cache[*corev1.PersistentVolumeClaim]
	statefulSets    *watch.Cache[*unstructured.Unstructured]
	capacityChanged atomic.Bool
	api             atomic.Pointer[API]
	crds            atomic.Pointer[watch.Cache[partial]]
	discoveryErr    atomic.Pointer[error]
}

// New returns an empty inventory, which Run fills.
func New(options Options) *Inventory {
	i := &Inventory{options: options, claims: newClaimCache(options.ClaimsChanged), statefulSets: newStatefulSetCache(options.ClaimsChanged)}
	i.capacityChanged.Store(true)
	i.nodes = watch.New(watch.Options[*corev1.Node]{
		Changed:      func(_, _ *corev1.Node, _ bool) { i.markCapacityChanged() },
		StateChanged: options.Changed,
	})
	i.faults = faults{
		owners: cache.NewExpiring(), events: cache.NewExpiring(), failingSince: map[string]time.Time{},
		found: map[string]map[identity]health.Findings{}, unsure: sets.New[string](),
	}
	i.jobs = i.newJobCache()
	i.pods = watch.New(watch.Options[*judgedPod]{
		Index:        indexPod,
		Changed:      i.podChanged,
		StateChanged: i.podCacheStateChanged,
	})
	return i
}

// Run keeps the inventory current until ctx ends.
func (i *Inventory) Run(ctx context.Context) {
	i.faults.queue = queue.New(ctx, queue.Options[string]{Name: "pod-faults"})
	var running sync.WaitGroup
	logged := logr.NewContext(ctx, i.options.Log)
	running.Go(func() { i.faults.queue.Run(logged, 1, i.judgeNamespace) })

	// Err reports failures. client-go would log them again on every retry.
	ctx = logr.NewContext(ctx, logr.Discard())
	core := i.options.Kube.CoreV1()
	pods := watch.From(core.Pods(metav1.NamespaceAll), judgePod)
	pods.FieldSelector = "status.phase!=Succeeded"
	running.Go(func() { i.jobs.Run(ctx, watch.From(i.options.Kube.BatchV1().Jobs(metav1.NamespaceAll), trimJob)) })
	running.Go(func() { i.nodes.Run(ctx, watch.From(core.Nodes(), trimNode)) })
	running.Go(func() { i.pods.Run(ctx, pods) })
	running.Go(func() { i.claims.Run(ctx, watch.From(core.PersistentVolumeClaims(metav1.NamespaceAll), trimClaim)) })
	running.Go(func() {
		i.statefulSets.Run(ctx, watch.From(i.options.Kube.AppsV1().StatefulSets(metav1.NamespaceAll), trimStatefulSet))
	})
	i.runDiscovery(ctx, &running)
	running.Wait()
}

func (i *Inventory) markCapacityChanged() {
	if !i.capacityChanged.Swap(true) {
		i.options.Changed()
	}
}

// suspectsIn, before a namespace, is the index key of its pods that have faults. The bare namespace is that of its unfinished pods.
const suspectsIn = "suspects/"

func indexPod(pod *judgedPod) (keys []string) {
	if pod.unfinished() != nil {
		keys = append(keys, pod.Namespace)
	}
	if pod.suspect() {
		keys = append(keys, suspectsIn+pod.Namespace)
	}
	return keys
}

func unfinished(judged []*judgedPod) []*corev1.Pod {
	pods := make([]*corev1.Pod, 0, len(judged))
	for _, pod := range judged {
		if pod.unfinished() != nil {
			pods = append(pods, pod.Pod)
		}
	}
	return pods
}

func (i *Inventory) podChanged(before, after *judgedPod, initial bool) {
	i.markCapacityChanged()
	if initial {
		return
	}
	namespace := cmp.Or(before, after).Namespace
	if unschedulable(before.unfinished()) != unschedulable(after.unfinished()) {
		i.options.UnschedulableChanged(namespace)
	}
	if before.suspect() || after.suspect() {
		i.faults.queue.AddAfter(faultBatch, queue.Normal, namespace)
	}
}

func (i *Inventory) podCacheStateChanged() {
	i.options.Changed()
	i.faults.queue.Add(queue.Normal, metav1.NamespaceAll)
	waiting := sets.New[string]()
	for _, pod := range i.pods.List() {
		if unschedulable(pod.unfinished()) {
			waiting.Insert(pod.Namespace)
		}
	}
	for namespace := range waiting {
		i.options.UnschedulableChanged(namespace)
	}
}

// Pods returns a namespace's unfinished pods, as trimPod leaves them. Callers must not change them.
// current is false until they have been listed, and while their watch fails.
func (i *Inventory) Pods(namespace string) (pods []*corev1.Pod, current bool) {
	if !i.pods.State().Current() {
		return nil, false
	}
	return unfinished(i.pods.ByIndex(namespace)), true
}

// CapacityChanged reports whether Capacity is known, and may differ from its last answer.
func (i *Inventory) CapacityChanged() bool {
	return i.capacityChanged.Load() && i.nodes.State().Current() && i.pods.State().Current()
}

// Capacity sums the member's resources, and says what state its nodes are in.
func (i *Inventory) Capacity() Capacity {
	i.capacityChanged.Store(false)
	return capacityOf(i.nodes.List(), unfinished(i.pods.List()))
}

// API is nil until discovery has answered.
func (i *Inventory) API() *API { return i.api.Load() }

// Err says what cannot be read, if anything, with the reason for the member's Ready condition.
func (i *Inventory) Err() (reason string, err error) {
	if err := i.nodes.State().Err; err != nil {
		return corev1alpha1.ClusterResourceCollectionFailedReason, fmt.Errorf("read its nodes: %w", err)
	}
	if err := i.pods.State().Err; err != nil {
		return corev1alpha1.ClusterResourceCollectionFailedReason, fmt.Errorf("read its pods: %w", err)
	}
	if err := i.discoveryErr.Load(); err != nil {
		return corev1alpha1.ClusterAPIDiscoveryFailedReason, fmt.Errorf("discover its API: %w", *err)
	}
	return "", nil
}
