package agent

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"

	networkingv1alpha1 "github.com/flotilla-sh/flotilla/api/networking/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/member"
	"github.com/flotilla-sh/flotilla/controllers/watch"
)

const pollInterval = 20 * time.Millisecond

// endpointDialer dials only the addresses and TCP ports in the cluster's own EndpointSlices.
func endpointDialer(ctx context.Context, kube kubernetes.Interface, dial member.PodDialer) member.PodDialer {
	cache := watch.New(watch.Options[*discoveryv1.EndpointSlice]{Index: addressesOf})
	go cache.Run(ctx, watch.Of[*discoveryv1.EndpointSlice](kube.DiscoveryV1().EndpointSlices(metav1.NamespaceAll)))
	// The wait ends early only with ctx, which also ends the agent.
	_ = wait.PollUntilContextCancel(ctx, pollInterval, true, func(context.Context) (bool, error) {
		return cache.State().Synced || cache.State().Err != nil, nil
	})

	return func(ctx context.Context, address string) (net.Conn, error) {
		target, err := member.ParsePodAddress(address)
		if err != nil {
			return nil, err
		}
		// The hub may have heard of a new endpoint a moment before we have.
		if wait.PollUntilContextTimeout(ctx, pollInterval, 10*pollInterval, true, func(context.Context) (bool, error) {
			return slices.ContainsFunc(cache.ByIndex(target.Addr().String()), func(slice *discoveryv1.EndpointSlice) bool { return hasTCPPort(slice, target.Port()) }), nil
		}) == nil {
			return dial(ctx, target.String())
		}
		if err := cache.State().Err; err != nil {
			return nil, fmt.Errorf("it cannot read the cluster's EndpointSlices: %w", err)
		}
		return nil, fmt.Errorf("%s is in none of the cluster's EndpointSlices", target)
	}
}

func addressesOf(slice *discoveryv1.EndpointSlice) []string {
	// Slices that stand for a multi-cluster Service hold other clusters' addresses.
	if slice.Labels["multicluster.kubernetes.io/source-cluster"] != "" || slice.Labels[discoveryv1.LabelManagedBy] == networkingv1alpha1.EndpointSliceDispatchController {
		return nil
	}
	var addresses []string
	for _, endpoint := range slice.Endpoints {
		for _, address := range endpoint.Addresses {
			if ip, err := netip.ParseAddr(address); err == nil {
				addresses = append(addresses, ip.Unmap().String())
			}
		}
	}
	return addresses
}

func hasTCPPort(slice *discoveryv1.EndpointSlice, port uint16) bool {
	return slices.ContainsFunc(slice.Ports, func(p discoveryv1.EndpointPort) bool {
		return p.Port != nil && *p.Port == int32(port) && (p.Protocol == nil || *p.Protocol == corev1.ProtocolTCP)
	})
}
