package endpoints

import (
	"net/netip"
	"slices"

	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// checked keeps of a member's slice what others may use. An address that is not
// a unicast IP of the slice's family could lead a consumer to itself or to its
// cloud's metadata service, and a name could be made to.
func checked(slice *discoveryv1.EndpointSlice) *discoveryv1.EndpointSlice {
	out := &discoveryv1.EndpointSlice{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: slice.Namespace, Name: slice.Name, UID: slice.UID, ResourceVersion: slice.ResourceVersion, Labels: slice.Labels,
		},
		AddressType: slice.AddressType,
		Ports:       slice.Ports,
	}
	refused := false
	for _, endpoint := range slice.Endpoints {
		var addresses []string
		for _, text := range endpoint.Addresses {
			if address, ok := usable(text, slice.AddressType); ok {
				addresses = append(addresses, address)
			} else {
				refused = true
			}
		}
		if endpoint.Addresses = addresses; len(addresses) > 0 {
			out.Endpoints = append(out.Endpoints, endpoint)
		}
	}
	if refused {
		out.Annotations = map[string]string{refusedMark: "true"}
	}
	return out
}

// refusedMark is on cached slices only.
const refusedMark = "refused"

// metadataServices are the clouds' addresses of that kind that are not link-local.
var metadataServices = []netip.Addr{
	netip.MustParseAddr("100.100.100.200"), netip.MustParseAddr("fd00:ec2::254"), netip.MustParseAddr("fd20:ce::254"),
}

// usable returns an address in the canonical form that newer members insist on.
func usable(text string, family discoveryv1.AddressType) (string, bool) {
	ip, err := netip.ParseAddr(text)
	if err != nil || !ip.IsGlobalUnicast() || ip.Is4In6() || ip.Zone() != "" || slices.Contains(metadataServices, ip) {
		return "", false
	}
	return ip.String(), family == discoveryv1.AddressTypeIPv4 && ip.Is4() || family == discoveryv1.AddressTypeIPv6 && ip.Is6()
}
