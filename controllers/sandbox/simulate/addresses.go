package simulate

import (
	"net/netip"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
)

// ipAllocator knows which live pod has which address. It runs ahead of the pod
// cache, which would let two pods that start together pick the same one.
type ipAllocator struct {
	mu      sync.Mutex
	byPod   map[cache.ObjectName]ipAssignment
	holders map[netip.Addr]cache.ObjectName
	// last makes addresses rotate, so that a stale endpoint seldom reaches another pod.
	last map[netip.Prefix]netip.Addr
}

type ipAssignment struct {
	pod     types.UID
	address netip.Addr
}

func newIPAllocator() *ipAllocator {
	return &ipAllocator{
		byPod:   map[cache.ObjectName]ipAssignment{},
		holders: map[netip.Addr]cache.ObjectName{},
		last:    map[netip.Prefix]netip.Addr{},
	}
}

// restore records the address in a live pod's status.
func (b *ipAllocator) restore(pod *corev1.Pod) {
	address, err := netip.ParseAddr(pod.Status.PodIP)
	if err != nil || pod.Spec.HostNetwork || podutil.IsPodTerminal(pod) {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	name := cache.MetaObjectToName(pod)
	b.byPod[name], b.holders[address] = ipAssignment{pod.UID, address}, name
}

// assign returns the pod's address, choosing one from its node's range if it
// has none. The result is invalid if the range is full.
func (b *ipAllocator) assign(pod *corev1.Pod, nodeRange netip.Prefix) netip.Addr {
	b.mu.Lock()
	defer b.mu.Unlock()
	name := cache.MetaObjectToName(pod)
	if held, ok := b.byPod[name]; ok && held.pod == pod.UID {
		return held.address
	}
	b.forget(name)

	first := nodeRange.Addr().Next().Next() // after the network's and the node's own
	address := b.last[nodeRange]
	for range 1 << (32 - nodeRangeBits) {
		if address = address.Next(); !nodeRange.Contains(address.Next()) {
			address = first
		}
		if _, taken := b.holders[address]; !taken {
			b.byPod[name], b.holders[address], b.last[nodeRange] = ipAssignment{pod.UID, address}, name, address
			return address
		}
	}
	return netip.Addr{}
}

func (b *ipAllocator) release(name cache.ObjectName) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.forget(name)
}

func (b *ipAllocator) forget(name cache.ObjectName) {
	delete(b.holders, b.byPod[name].address)
	delete(b.byPod, name)
}

func (b *ipAllocator) holder(address netip.Addr) (cache.ObjectName, bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	name, ok := b.holders[address]
	return name, ok
}
