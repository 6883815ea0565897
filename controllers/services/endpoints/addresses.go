package endpoints

import (
	"net/netip"
	"slices"

	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// withValidAddresses keeps the part of a member's slice that others may use. An address that is not
// a unicast IP of the slice's family could lead a consumer to itself or to its
// cloud's metadata service, and a name could be made to.
func withValidAddresses(slice *discoveryv1.EndpointSlice) *discoveryv1.EndpointSlice {
	out := &discoveryv1.EndpointSlice{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: slice.Namespace, Name: slice.Name, UID: slice.UID, ResourceVersion: slice.ResourceVersion, Labels: slice.Labels,
		},
		AddressType: slice.AddressType,
		Ports:       slice.Ports,
	}
	invalid := false
	for _, endpoint := range slice.Endpoints {
		var addresses []string
		for _, text := range endpoint.Addresses {
			if address, ok := podAddress(text, slice.AddressType); ok {
				addresses = append(addresses, address)
			} else {
				invalid = true
			}
		}
		if endpoint.Addresses = addresses; len(addresses) > 0 {
			out.Endpoints = append(out.Endpoints, endpoint)
		}
	}
	if invalid {
		out.Annotations = map[string]string{invalidAddressesAnnotation: "true"}
	}
	return out
}

// invalidAddressesAnnotation records that addresses were left out. It exists only in the cache.
const invalidAddressesAnnotation = "invalid-addresses"

// metadataServices are the addresses of cloud metadata services that are not link-local.
var metadataServices = []netip.Addr{
	netip.MustParseAddr("100.100.100.200"), netip.MustParseAddr("fd00:ec2::254"), netip.MustParseAddr("fd20:ce::254"),
}

// podAddress returns an address in the canonical form that newer members insist on.
func podAddress(text string, family discoveryv1.AddressType) (string, bool) {
	ip, err := netip.ParseAddr(text)
	if err != nil || !ip.IsGlobalUnicast() || ip.Is4In6() || ip.Zone() != "" || slices.Contains(metadataServices, ip) {
		return "", false
	}
	return ip.String(), (family == discoveryv1.AddressTypeIPv4 && ip.Is4()) || (family == discoveryv1.AddressTypeIPv6 && ip.Is6())
}
