package simulate

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/flotilla-sh/flotilla/controllers/queue"
	"github.com/flotilla-sh/flotilla/controllers/sandbox/allocate"
)

const (
	// LeaseDuration is how long a node counts as alive after its last sign of life.
	LeaseDuration = 40 * time.Second
	renewEvery    = LeaseDuration / 4
	reportEvery   = 5 * time.Minute
	nodeRangeBits = 24
)

// nodeState is what the Kubelet remembers of a machine that has a Node. It outlives a Node that
// someone deletes, so that the Node returns with the same range.
type nodeState struct {
	machine    types.UID
	providerID string
	podCIDR    netip.Prefix
	running    bool
	renewed    time.Time
}

func (state nodeState) address() netip.Addr { return state.podCIDR.Addr().Next() }

func (k *Kubelet) syncNode(ctx context.Context, key cache.ObjectName, _ queue.Priority) (time.Duration, error) {
	name := key.Name
	machine := k.Machines.Get(name)
	node, err := k.node(ctx, name)
	if err != nil {
		return 0, err
	}
	state, allocated := k.nodeState(name)
	isStale := func(uid types.UID) bool { return uid != "" && (machine == nil || machine.UID != uid) }
	if isStale(state.machine) || isStale(machineOf(node)) {
		if err := k.removeNode(ctx, name); err != nil {
			return 0, err
		}
		node, state, allocated = nil, nodeState{}, false
	}
	if machine == nil {
		k.setReport(name, Report{})
		if node == nil {
			k.retryFailedMachines()
		}
		return 0, nil
	}

	if node == nil && (machine.Stopped || machine.Paused && !allocated) {
		if allocated {
			state.running = false
			k.setNodeState(name, state)
		}
		k.setReport(name, Report{Machine: machine.UID})
		return 0, nil
	}
	if node != nil && node.Spec.ProviderID != machine.ProviderID {
		k.setReport(name, Report{Machine: machine.UID, Err: fmt.Errorf("%w by a Node that was made by hand", ErrNameTaken)})
		return 0, nil
	}
	if !allocated {
		if state, err = k.allocateNode(machine, node); err != nil {
			k.setReport(name, Report{Machine: machine.UID, Err: err})
			return 0, nil
		}
	}
	state.running = !machine.Stopped
	k.setNodeState(name, state)
	report := Report{Machine: machine.UID, Address: state.address(), Ready: state.running && nodeIsReady(node)}
	var again time.Duration
	if state.running {
		again, err = k.heartbeat(ctx, machine, state, node)
	}
	// The sandbox's own admission rules may turn a Node away.
	if apierrors.IsInvalid(err) || apierrors.IsForbidden(err) {
		report.Err, again, err = err, renewEvery, nil
	}
	k.setReport(name, report)
	return again, err
}

// node returns nil if there is none. The cache may not have seen our own create yet.
func (k *Kubelet) node(ctx context.Context, name string) (*corev1.Node, error) {
	node, err := k.nodes.Get(name)
	if apierrors.IsNotFound(err) {
		node, err = k.Client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	}
	if err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return node, nil
}

// allocateNode gives a machine its range, or says why it cannot have a Node.
func (k *Kubelet) allocateNode(machine *Machine, node *corev1.Node) (nodeState, error) {
	state := nodeState{machine: machine.UID, providerID: machine.ProviderID}
	if node != nil {
		if podCIDR, err := netip.ParsePrefix(node.Spec.PodCIDR); err == nil {
			state.podCIDR = podCIDR
			return state, nil
		}
	}
	var taken []netip.Prefix
	for name, other := range k.allNodes() {
		if name != machine.Name && other.providerID == machine.ProviderID {
			return state, fmt.Errorf("%w by node %s", ErrDuplicateProviderID, name)
		}
		taken = append(taken, other.podCIDR)
	}
	var free bool
	if state.podCIDR, free = allocate.LowestFree(k.PodCIDR, nodeRangeBits, taken); !free {
		return state, fmt.Errorf("%w: each node takes a /%d of %s", ErrAddressesExhausted, nodeRangeBits, k.PodCIDR)
	}
	return state, nil
}

// allNodes is every holder of a range or provider ID, Nodes made by hand included.
func (k *Kubelet) allNodes() map[string]nodeState {
	all := map[string]nodeState{}
	nodes, _ := k.nodes.List(labels.Everything()) // a cache cannot fail to list
	for _, node := range nodes {
		podCIDR, _ := netip.ParsePrefix(node.Spec.PodCIDR) // the zero range overlaps nothing
		all[node.Name] = nodeState{providerID: node.Spec.ProviderID, podCIDR: podCIDR}
	}
	k.mu.RLock()
	defer k.mu.RUnlock()
	maps.Copy(all, k.nodeStates)
	return all
}

func (k *Kubelet) heartbeat(ctx context.Context, machine *Machine, state nodeState, node *corev1.Node) (time.Duration, error) {
	nodes, now := k.Client.CoreV1().Nodes(), time.Now()
	var err error
	if node == nil {
		node = desiredNode(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: machine.Name}}, machine, state)
		node.Status = nodeStatus(node, machine, state, k.Version, now)
		if node, err = nodes.Create(ctx, node, metav1.CreateOptions{}); err != nil {
			return 0, fmt.Errorf("register node: %w", err)
		}
		state.renewed = time.Time{}
	}
	if now.Sub(state.renewed) >= renewEvery {
		if err := k.renewLease(ctx, node, now); err != nil {
			return 0, fmt.Errorf("renew lease: %w", err)
		}
		state.renewed = now
		k.setNodeState(machine.Name, state)
	}
	if want := desiredNode(node, machine, state); !machine.Paused && !equality.Semantic.DeepEqual(want, node) {
		if node, err = nodes.Update(ctx, want, metav1.UpdateOptions{}); err != nil {
			return 0, fmt.Errorf("update node: %w", err)
		}
	}
	if status := nodeStatus(node, machine, state, k.Version, now); !equality.Semantic.DeepEqual(status, node.Status) {
		node = node.DeepCopy()
		node.Status = status
		if _, err = nodes.UpdateStatus(ctx, node, metav1.UpdateOptions{}); err != nil {
			return 0, fmt.Errorf("report node status: %w", err)
		}
	}
	return renewEvery - now.Sub(state.renewed), nil
}

func (k *Kubelet) renewLease(ctx context.Context, node *corev1.Node, now time.Time) error {
	leases := k.Client.CoordinationV1().Leases(corev1.NamespaceNodeLease)
	lease, err := leases.Get(ctx, node.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		// An update creates a Lease that is missing.
		lease = &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: node.Name}}
	} else if err != nil {
		return err
	}
	lease.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID}}
	lease.Spec = coordinationv1.LeaseSpec{
		HolderIdentity:       &node.Name,
		LeaseDurationSeconds: new(int32(LeaseDuration / time.Second)),
		RenewTime:            &metav1.MicroTime{Time: now},
	}
	_, err = leases.Update(ctx, lease, metav1.UpdateOptions{})
	return err
}

// removeNode deletes the Node first, so that its pods' replacements go elsewhere.
func (k *Kubelet) removeNode(ctx context.Context, name string) error {
	core := k.Client.CoreV1()
	if err := core.Nodes().Delete(ctx, name, metav1.DeleteOptions{}); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("delete node: %w", err)
	}
	err := k.Client.CoordinationV1().Leases(corev1.NamespaceNodeLease).Delete(ctx, name, metav1.DeleteOptions{})
	if client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("delete lease: %w", err)
	}
	pods, err := core.Pods("").List(ctx, metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("spec.nodeName", name).String()})
	if err != nil {
		return fmt.Errorf("list the node's pods: %w", err)
	}
	for i := range pods.Items {
		if err := k.deletePod(ctx, &pods.Items[i]); err != nil {
			return err
		}
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	delete(k.nodeStates, name)
	return nil
}

func (k *Kubelet) nodeState(name string) (nodeState, bool) {
	k.mu.RLock()
	defer k.mu.RUnlock()
	state, ok := k.nodeStates[name]
	return state, ok
}

func (k *Kubelet) setNodeState(name string, state nodeState) {
	k.mu.Lock()
	wasRunning := k.nodeStates[name].running
	k.nodeStates[name] = state
	k.mu.Unlock()
	if state.running && !wasRunning {
		k.enqueuePods(podsByNode, name)
	}
}

// setReport records a report or, given the zero Report, forgets the machine.
func (k *Kubelet) setReport(name string, report Report) {
	k.mu.Lock()
	old := k.reports[name]
	if k.reports[name] = report; report.Machine == "" {
		delete(k.reports, name)
	}
	k.mu.Unlock()
	if !old.equal(report) {
		k.Machines.Reported(name)
	}
}

// retryFailedMachines retries the machines that may have been waiting for what a Node held.
func (k *Kubelet) retryFailedMachines() {
	k.mu.RLock()
	defer k.mu.RUnlock()
	for name, report := range k.reports {
		if report.Err != nil {
			k.Wake(name)
		}
	}
}
