package simulate

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/flotilla-sh/flotilla/controllers/queue"
)

// Machine is a node that should exist.
type Machine struct {
	Name       string
	UID        types.UID
	ProviderID string
	Capacity   corev1.ResourceList
	Labels     map[string]string
	Taints     []corev1.Taint
	// Stopped silences the node and leaves it and its pods as they are.
	Stopped bool
	// Paused keeps an existing Node alive but applies no edits to it.
	Paused bool
}

// Machines is the source of a sandbox's machines. It must be complete from the
// first call: a Node whose machine it lacks is deleted.
type Machines interface {
	Names() []string
	// Get returns nil if there is no such machine.
	Get(name string) *Machine
	// Reported is called when Kubelet.Report has news about a machine.
	Reported(name string)
}

// Why a machine has no Node.
var (
	ErrDuplicateProviderID = errors.New("provider ID is in use")
	ErrAddressesExhausted  = errors.New("no address range is free")
	ErrNameTaken           = errors.New("name is in use")
)

// Report is how a machine's Node is doing.
type Report struct {
	Machine types.UID
	Address netip.Addr
	// Ready means that the control plane has accepted the Node as healthy.
	Ready bool
	// Err is why the Node is not as asked: one of this package's errors, or the API server's.
	Err error
}

func (r Report) equal(other Report) bool {
	return r.Machine == other.Machine && r.Address == other.Address && r.Ready == other.Ready &&
		fmt.Sprint(r.Err) == fmt.Sprint(other.Err)
}

// Config describes the sandbox that a Kubelet serves.
type Config struct {
	// Cluster is the name that pods give when they answer.
	Cluster   string
	PodCIDR   netip.Prefix
	Version   string
	Client    kubernetes.Interface
	Informers informers.SharedInformerFactory
	Machines  Machines
}

// Kubelet plays the kubelet of every node in one sandbox.
type Kubelet struct {
	Config
	nodes      corelisters.NodeLister
	pods       corelisters.PodLister
	podIndex   cache.Indexer
	configMaps corelisters.ConfigMapLister
	secrets    corelisters.SecretLister
	nodeQueue  *queue.Queue[cache.ObjectName]
	podQueue   *queue.Queue[cache.ObjectName]
	addresses  *ipAllocator
	pipes      *pipeListener

	mu         sync.RWMutex
	nodeStates map[string]nodeState
	reports    map[string]Report
}

const (
	podsByNode       = "simulate/node"
	podsWaitingInNS  = "simulate/waiting"
	concurrentPodOps = 4
)

// NewKubelet registers its informers, which the caller then starts. The Kubelet lasts as long as ctx.
func NewKubelet(ctx context.Context, config Config) (*Kubelet, error) {
	core := config.Informers.Core().V1()
	k := &Kubelet{
		Config:     config,
		nodes:      core.Nodes().Lister(),
		pods:       core.Pods().Lister(),
		podIndex:   core.Pods().Informer().GetIndexer(),
		configMaps: core.ConfigMaps().Lister(),
		secrets:    core.Secrets().Lister(),
		// A node that keeps failing must still get to renew its lease.
		nodeQueue:  queue.New(ctx, queue.Options[cache.ObjectName]{Name: "simulated-node", MaxRetryDelay: renewEvery}),
		podQueue:   queue.New(ctx, queue.Options[cache.ObjectName]{Name: "simulated-pod", MaxRetryDelay: renewEvery}),
		addresses:  newIPAllocator(),
		pipes:      newPipeListener(),
		nodeStates: map[string]nodeState{},
		reports:    map[string]Report{},
	}
	wakeWaiting := func(name cache.ObjectName) { k.enqueuePods(podsWaitingInNS, name.Namespace) }
	err := errors.Join(
		core.Pods().Informer().AddIndexers(cache.Indexers{podsByNode: indexByNode, podsWaitingInNS: indexWaiting}),
		onChange(core.Nodes().Informer(), enqueue(k.nodeQueue)),
		onChange(core.Pods().Informer(), enqueue(k.podQueue)),
		onChange(core.ConfigMaps().Informer(), wakeWaiting),
		onChange(core.Secrets().Informer(), wakeWaiting),
	)
	if err != nil {
		return nil, fmt.Errorf("watch nodes and pods: %w", err)
	}
	return k, nil
}

// Resume reads back the addresses in use and renews every node's lease. Call it
// once the informers have synced, and before anything judges the nodes' health.
func (k *Kubelet) Resume(ctx context.Context) error {
	pods, err := k.pods.List(labels.Everything())
	if err != nil {
		return err
	}
	for _, pod := range pods {
		k.addresses.restore(pod)
	}
	for _, name := range k.Machines.Names() {
		_, _ = k.syncNode(ctx, cache.ObjectName{Name: name}, queue.Normal) // The queue repeats it, and reports a failure.
		k.Wake(name)
	}
	return nil
}

// Run simulates until ctx ends.
func (k *Kubelet) Run(ctx context.Context) {
	var wg sync.WaitGroup
	// A single worker hands out the nodes' ranges.
	wg.Go(func() { k.nodeQueue.Run(ctx, 1, k.syncNode) })
	wg.Go(func() { k.podQueue.Run(ctx, concurrentPodOps, k.syncPod) })
	wg.Go(func() { k.servePods(ctx) })
	wg.Wait()
}

// Wake tells the Kubelet that a machine has come, changed or gone.
func (k *Kubelet) Wake(machine string) {
	k.nodeQueue.Add(queue.Normal, cache.ObjectName{Name: machine})
}

// Report returns the zero Report for a machine that the Kubelet has not got to yet.
func (k *Kubelet) Report(machine string) Report {
	k.mu.RLock()
	defer k.mu.RUnlock()
	return k.reports[machine]
}

// HasNode is true from the Kubelet's first look at a machine until it has removed the machine's Node.
func (k *Kubelet) HasNode(machine string) bool { return k.Report(machine).Machine != "" }

func (k *Kubelet) enqueuePods(index, value string) {
	pods, _ := k.podIndex.ByIndex(index, value) // fails only for an unknown index
	for _, pod := range pods {
		k.podQueue.Add(queue.Normal, cache.MetaObjectToName(pod.(*corev1.Pod)))
	}
}

func indexByNode(object any) ([]string, error) {
	return []string{object.(*corev1.Pod).Spec.NodeName}, nil
}

func indexWaiting(object any) ([]string, error) {
	if pod := object.(*corev1.Pod); pod.Spec.NodeName != "" && pod.Status.Phase == corev1.PodPending {
		return []string{pod.Namespace}, nil
	}
	return nil, nil
}

// onChange calls changed with the name of every object that comes, changes or goes.
func onChange(informer cache.SharedInformer, changed func(cache.ObjectName)) error {
	notify := func(object any) {
		if name, err := cache.DeletionHandlingObjectToName(object); err == nil {
			changed(name)
		}
	}
	_, err := informer.AddEventHandlerWithResyncPeriod(cache.ResourceEventHandlerFuncs{
		AddFunc: notify, UpdateFunc: func(_, object any) { notify(object) }, DeleteFunc: notify,
	}, 0)
	return err
}

func enqueue(q *queue.Queue[cache.ObjectName]) func(cache.ObjectName) {
	return func(name cache.ObjectName) { q.Add(queue.Normal, name) }
}
