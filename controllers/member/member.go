// Package member decides whether a cluster is a member and whether it is
// healthy, and is the one way to reach it.
//
// Direct, tunnelled or sandbox, a member is a set of clients and a dialer for
// its pods. Each has goroutines and connections of its own, so a slow one
// delays only itself. This package is the only writer of a FederatedCluster's
// status, and writes it only when a fact has changed.
package member

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

// A PodDialer opens a TCP connection to a pod's IP:port.
type PodDialer = func(ctx context.Context, address string) (net.Conn, error)

// Member is one session with a joined, reachable cluster.
type Member struct {
	Name string
	// UID is that of the FederatedCluster.
	UID types.UID
	// Config has no rate limit and no timeout. Clients made from it share the
	// member's connections, and its limit on the size of a reply.
	Config     *rest.Config
	HTTPClient *http.Client
	Kube       kubernetes.Interface
	Dynamic    dynamic.Interface

	monitor   *monitor
	inventory *inventory
}

// DialPod connects to a pod's IP:port: directly, through the member's agent,
// or inside this process for a sandbox. A member chooses its endpoints, so
// addresses that would lead to the dialling machine itself are refused.
// It outlives the session, as pods outlive their API server.
func (m *Member) DialPod(ctx context.Context, address string) (net.Conn, error) {
	if _, err := ParsePodAddress(address); err != nil {
		return nil, err
	}
	return m.monitor.dialPod(ctx, address)
}

// NoPodTraffic returns why DialPod cannot work for any address, as a clause about the member, or nil.
func (m *Member) NoPodTraffic() error { return m.monitor.noPodTraffic() }

// ParsePodAddress accepts an IP:port that a pod could have.
func ParsePodAddress(address string) (netip.AddrPort, error) {
	parsed, err := netip.ParseAddrPort(address)
	if err != nil {
		return netip.AddrPort{}, fmt.Errorf("%q is not a pod's IP address and port", address)
	}
	ip := parsed.Addr().Unmap()
	if !ip.IsGlobalUnicast() || ip.Zone() != "" {
		return netip.AddrPort{}, fmt.Errorf("%s is a loopback, link-local, multicast or unspecified address, and is never dialled", ip)
	}
	return netip.AddrPortFrom(ip, parsed.Port()), nil
}

// Pods returns the namespace's pods that have not finished, which callers must
// not change. Only name, labels, owners, deletionTimestamp, nodeName, total
// requests (as one container's), phase and the PodScheduled condition are kept.
func (m *Member) Pods(namespace string) []*corev1.Pod { return m.inventory.podsIn(namespace) }

// PodsSynced reports whether Pods can be believed. A session starts without
// waiting for it, and until then no pods does not mean none.
func (m *Member) PodsSynced() bool { return m.inventory.podsSynced() }
