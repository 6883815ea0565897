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
	discoveryinformers "k8s.io/client-go/informers/discovery/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	networkingv1alpha1 "github.com/flotilla-sh/flotilla/api/networking/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/member"
)

const byAddress = "address"

// endpointDialer dials only the addresses and TCP ports in the cluster's own EndpointSlices.
func endpointDialer(ctx context.Context, kube kubernetes.Interface, dial member.PodDialer) (member.PodDialer, error) {
	informer := discoveryinformers.NewEndpointSliceInformer(kube, metav1.NamespaceAll, 0, cache.Indexers{
		byAddress: func(object any) ([]string, error) { return addressesOf(object.(*discoveryv1.EndpointSlice)), nil },
	})
	go informer.RunWithContext(ctx)
	if !cache.WaitFor(ctx, "", informer.HasSyncedChecker()) {
		return nil, ctx.Err()
	}

	return func(ctx context.Context, address string) (net.Conn, error) {
		target, err := member.ParsePodAddress(address)
		if err != nil {
			return nil, err
		}
		// The hub may have heard of a new endpoint a moment before we have.
		if wait.PollUntilContextTimeout(ctx, 20*time.Millisecond, 200*time.Millisecond, true, func(context.Context) (bool, error) {
			found, err := informer.GetIndexer().ByIndex(byAddress, target.Addr().String())
			return slices.ContainsFunc(found, func(slice any) bool { return offers(slice.(*discoveryv1.EndpointSlice), target.Port()) }), err
		}) != nil {
			return nil, fmt.Errorf("%s is in none of the cluster's EndpointSlices", target)
		}
		return dial(ctx, target.String())
	}, nil
}

func dialTCP(ctx context.Context, address string) (net.Conn, error) {
	return (&net.Dialer{Timeout: 10 * time.Second}).DialContext(ctx, "tcp", address)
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

func offers(slice *discoveryv1.EndpointSlice, port uint16) bool {
	return slices.ContainsFunc(slice.Ports, func(p discoveryv1.EndpointPort) bool {
		return p.Port != nil && *p.Port == int32(port) && (p.Protocol == nil || *p.Protocol == corev1.ProtocolTCP)
	})
}
