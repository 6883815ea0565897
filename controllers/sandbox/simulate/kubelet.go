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
	Names(ctx context.Context) ([]string, error)
	// Get returns nil if there is no such machine.
	Get(ctx context.Context, name string) (*Machine, error)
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
	// Refusal is why the Node is not as asked: one of this package's errors, or the API server's.
	Refusal error
}

func (r Report) equal(other Report) bool {
	return r.Machine == other.Machine && r.Address == other.Address && r.Ready == other.Ready &&
		fmt.Sprint(r.Refusal) == fmt.Sprint(other.Refusal)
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
	nodeQueue  queue
	podQueue   queue
	addresses  *addressBook
	pipes      *pipeListener

	mu      sync.RWMutex
	hosts   map[string]host
	reports map[string]Report
}

const (
	podsByNode       = "simulate/node"
	podsWaitingInNS  = "simulate/waiting"
	concurrentPodOps = 4
)

// NewKubelet registers its informers, which the caller then starts. The caller
// must go on to call Run, if only with a context that has ended.
func NewKubelet(config Config) (*Kubelet, error) {
	core := config.Informers.Core().V1()
	k := &Kubelet{
		Config:     config,
		nodes:      core.Nodes().Lister(),
		pods:       core.Pods().Lister(),
		podIndex:   core.Pods().Informer().GetIndexer(),
		configMaps: core.ConfigMaps().Lister(),
		secrets:    core.Secrets().Lister(),
		nodeQueue:  newQueue(),
		podQueue:   newQueue(),
		addresses:  newAddressBook(),
		pipes:      newPipeListener(),
		hosts:      map[string]host{},
		reports:    map[string]Report{},
	}
	wakeWaiting := func(name cache.ObjectName) { k.wakePods(podsWaitingInNS, name.Namespace) }
	err := errors.Join(
		core.Pods().Informer().AddIndexers(cache.Indexers{podsByNode: indexByNode, podsWaitingInNS: indexWaiting}),
		onChange(core.Nodes().Informer(), k.nodeQueue.Add),
		onChange(core.Pods().Informer(), k.podQueue.Add),
		onChange(core.ConfigMaps().Informer(), wakeWaiting),
		onChange(core.Secrets().Informer(), wakeWaiting),
	)
	if err != nil {
		k.nodeQueue.ShutDown()
		k.podQueue.ShutDown()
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
	names, err := k.Machines.Names(ctx)
	if err != nil {
		return fmt.Errorf("list machines: %w", err)
	}
	for _, name := range names {
		attempt(ctx, k.nodeQueue, cache.ObjectName{Name: name}, k.syncNode)
	}
	return nil
}

// Run simulates until ctx ends.
func (k *Kubelet) Run(ctx context.Context) {
	var wg sync.WaitGroup
	// A single worker hands out the nodes' ranges.
	wg.Go(func() { work(ctx, k.nodeQueue, 1, k.syncNode) })
	wg.Go(func() { work(ctx, k.podQueue, concurrentPodOps, k.syncPod) })
	wg.Go(func() { k.answer(ctx) })
	wg.Wait()
}

// Wake tells the Kubelet that a machine has come, changed or gone.
func (k *Kubelet) Wake(machine string) {
	k.nodeQueue.Add(cache.ObjectName{Name: machine})
}

// Report returns false if the Kubelet has nothing for that machine: it has not
// got to it yet, or has finished removing its Node.
func (k *Kubelet) Report(machine string) (Report, bool) {
	k.mu.RLock()
	defer k.mu.RUnlock()
	report, ok := k.reports[machine]
	return report, ok
}

func (k *Kubelet) wakePods(index, value string) {
	keys, _ := k.podIndex.IndexKeys(index, value) // fails only for an unknown index
	for _, key := range keys {
		if name, err := cache.ParseObjectName(key); err == nil {
			k.podQueue.Add(name)
		}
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
