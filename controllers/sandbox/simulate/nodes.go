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

// A host is a machine that has been given a Node. It outlives a Node that
// someone deletes, so that the Node returns with the same range.
type host struct {
	machine    types.UID
	providerID string
	podCIDR    netip.Prefix
	running    bool
	renewed    time.Time
}

func (h host) address() netip.Addr { return h.podCIDR.Addr().Next() }

func (k *Kubelet) syncNode(ctx context.Context, key cache.ObjectName, _ queue.Priority) (time.Duration, error) {
	name := key.Name
	machine := k.Machines.Get(name)
	node, err := k.node(ctx, name)
	if err != nil {
		return 0, err
	}
	h, hosted := k.host(name)
	outlived := func(uid types.UID) bool { return uid != "" && (machine == nil || machine.UID != uid) }
	if outlived(h.machine) || outlived(machineOf(node)) {
		if err := k.removeNode(ctx, name); err != nil {
			return 0, err
		}
		node, h, hosted = nil, host{}, false
	}
	if machine == nil {
		k.setReport(name, Report{})
		if node == nil {
			k.wakeRefused()
		}
		return 0, nil
	}

	if node == nil && (machine.Stopped || machine.Paused && !hosted) {
		if hosted {
			h.running = false
			k.setHost(name, h)
		}
		k.setReport(name, Report{Machine: machine.UID})
		return 0, nil
	}
	if node != nil && node.Spec.ProviderID != machine.ProviderID {
		k.setReport(name, Report{Machine: machine.UID, Refusal: fmt.Errorf("%w by a Node that was made by hand", ErrNameTaken)})
		return 0, nil
	}
	if !hosted {
		if h, err = k.admit(machine, node); err != nil {
			k.setReport(name, Report{Machine: machine.UID, Refusal: err})
			return 0, nil
		}
	}
	h.running = !machine.Stopped
	k.setHost(name, h)
	report := Report{Machine: machine.UID, Address: h.address(), Ready: h.running && accepted(node)}
	var again time.Duration
	if h.running {
		again, err = k.keepAlive(ctx, machine, h, node)
	}
	// The sandbox's own admission rules may turn a Node away.
	if apierrors.IsInvalid(err) || apierrors.IsForbidden(err) {
		report.Refusal, again, err = err, renewEvery, nil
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

// admit gives a machine its range, or says why it cannot have a Node.
func (k *Kubelet) admit(machine *Machine, node *corev1.Node) (host, error) {
	h := host{machine: machine.UID, providerID: machine.ProviderID}
	if node != nil {
		if podCIDR, err := netip.ParsePrefix(node.Spec.PodCIDR); err == nil {
			h.podCIDR = podCIDR
			return h, nil
		}
	}
	var taken []netip.Prefix
	for name, other := range k.neighbours() {
		if name != machine.Name && other.providerID == machine.ProviderID {
			return h, fmt.Errorf("%w by node %s", ErrDuplicateProviderID, name)
		}
		taken = append(taken, other.podCIDR)
	}
	var free bool
	if h.podCIDR, free = allocate.LowestFree(k.PodCIDR, nodeRangeBits, taken); !free {
		return h, fmt.Errorf("%w: each node takes a /%d of %s", ErrAddressesExhausted, nodeRangeBits, k.PodCIDR)
	}
	return h, nil
}

// neighbours is every holder of a range or provider ID, Nodes made by hand included.
func (k *Kubelet) neighbours() map[string]host {
	all := map[string]host{}
	nodes, _ := k.nodes.List(labels.Everything()) // a cache cannot fail to list
	for _, node := range nodes {
		podCIDR, _ := netip.ParsePrefix(node.Spec.PodCIDR) // the zero range overlaps nothing
		all[node.Name] = host{providerID: node.Spec.ProviderID, podCIDR: podCIDR}
	}
	k.mu.RLock()
	defer k.mu.RUnlock()
	maps.Copy(all, k.hosts)
	return all
}

func (k *Kubelet) keepAlive(ctx context.Context, machine *Machine, h host, node *corev1.Node) (time.Duration, error) {
	nodes, now := k.Client.CoreV1().Nodes(), time.Now()
	var err error
	if node == nil {
		node = describeNode(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: machine.Name}}, machine, h)
		node.Status = nodeStatus(node, machine, h, k.Version, now)
		if node, err = nodes.Create(ctx, node, metav1.CreateOptions{}); err != nil {
			return 0, fmt.Errorf("register node: %w", err)
		}
		h.renewed = time.Time{}
	}
	if now.Sub(h.renewed) >= renewEvery {
		if err := k.renewLease(ctx, node, now); err != nil {
			return 0, fmt.Errorf("renew lease: %w", err)
		}
		h.renewed = now
		k.setHost(machine.Name, h)
	}
	if want := describeNode(node, machine, h); !machine.Paused && !equality.Semantic.DeepEqual(want, node) {
		if node, err = nodes.Update(ctx, want, metav1.UpdateOptions{}); err != nil {
			return 0, fmt.Errorf("update node: %w", err)
		}
	}
	if status := nodeStatus(node, machine, h, k.Version, now); !equality.Semantic.DeepEqual(status, node.Status) {
		node = node.DeepCopy()
		node.Status = status
		if _, err = nodes.UpdateStatus(ctx, node, metav1.UpdateOptions{}); err != nil {
			return 0, fmt.Errorf("report node status: %w", err)
		}
	}
	return renewEvery - now.Sub(h.renewed), nil
}

func (k *Kubelet) renewLease(ctx context.Context, node *corev1.Node, now time.Time) error {
	leases := k.Client.CoordinationV1().Leases(corev1.NamespaceNodeLease)
	lease, err := leases.Get(ctx, node.Name, metav1.GetOptions{})
	missing := apierrors.IsNotFound(err)
	if missing {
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
	if missing {
		_, err = leases.Create(ctx, lease, metav1.CreateOptions{})
	} else {
		_, err = leases.Update(ctx, lease, metav1.UpdateOptions{})
	}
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
	delete(k.hosts, name)
	return nil
}

func (k *Kubelet) host(name string) (host, bool) {
	k.mu.RLock()
	defer k.mu.RUnlock()
	h, ok := k.hosts[name]
	return h, ok
}

func (k *Kubelet) setHost(name string, h host) {
	k.mu.Lock()
	wasRunning := k.hosts[name].running
	k.hosts[name] = h
	k.mu.Unlock()
	if h.running && !wasRunning {
		k.wakePods(podsByNode, name)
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

// wakeRefused retries the machines that may have been waiting for what a Node held.
func (k *Kubelet) wakeRefused() {
	k.mu.RLock()
	defer k.mu.RUnlock()
	for name, report := range k.reports {
		if report.Refusal != nil {
			k.Wake(name)
		}
	}
}
