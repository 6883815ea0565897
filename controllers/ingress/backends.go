package ingress

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/flotilla-sh/flotilla/controllers/services/endpoints"
	"github.com/flotilla-sh/flotilla/server/gateway"
)

// service is a Service on the hub, with what the members know of it.
type service struct {
	found  bool
	ports  []corev1.ServicePort
	placed []string // sorted; the members that it is propagated to
	// strangers are the members among those where somebody else's Service has the name.
	strangers []string
	sources   []endpoints.Source
	// clients are its loadBalancerSourceRanges; sticky is its session affinity.
	clients []netip.Prefix
	sticky  bool
}

// supply is one Service port's ready endpoints, by the standing of their members.
type supply struct {
	sound, drained, silent []gateway.Endpoint
	// unlisted is set if a member that should answer has not listed its endpoints yet.
	unlisted bool
	// otherPorts names the members whose endpoints have no port of that name.
	otherPorts []string
	// troubles say why some members' endpoints are left out.
	troubles []string
}

func (w *world) supplyOf(name types.NamespacedName, port corev1.ServicePort, members func(string) bool) supply {
	var s supply
	for _, source := range w.services[name].sources {
		if !members(source.Member) {
			continue
		}
		if slices.Contains(w.services[name].strangers, source.Member) {
			s.troubles = append(s.troubles, fmt.Sprintf("Service %s in %s is not the hub's, so its pods get no traffic.", name.Name, source.Member))
			continue
		}
		s.unlisted = s.unlisted || !source.Known && !source.Silent && source.Err == nil
		if source.Err != nil {
			s.troubles = append(s.troubles, fmt.Sprintf("The endpoints of Service %s in %s cannot be read: %.200s.", name.Name, source.Member, source.Err))
		}
		if source.Refused {
			s.troubles = append(s.troubles, fmt.Sprintf("%s lists addresses for Service %s that no pod can have; they are never dialled.", source.Member, name.Name))
		}
		tier := &s.sound
		if source.Silent {
			tier = &s.silent
		} else if w.drained[source.Member] {
			tier = &s.drained
		}
		addresses, lacksPort := readyAddresses(source.Slices, port.Name)
		if lacksPort {
			s.otherPorts = append(s.otherPorts, source.Member)
		}
		if err := w.unreachable[source.Member]; err != nil && len(addresses) > 0 {
			s.troubles = append(s.troubles, fmt.Sprintf("The pods in %s cannot be reached: %.200s.", source.Member, err))
			continue
		}
		for _, address := range addresses {
			*tier = append(*tier, gateway.Endpoint{Network: source.Member, Address: address, HTTP2: speaksHTTP2(port), Dial: w.dialer(source.Member)})
		}
	}
	slices.Sort(s.otherPorts)
	return s
}

// readyAddresses joins slices to a Service port by its name, as kube-proxy does.
func readyAddresses(all []*discoveryv1.EndpointSlice, portName string) (addresses []string, lacksPort bool) {
	byType := map[discoveryv1.AddressType][]string{}
	for _, slice := range all {
		i := slices.IndexFunc(slice.Ports, func(p discoveryv1.EndpointPort) bool {
			return p.Port != nil && ptr.Deref(p.Name, "") == portName && ptr.Deref(p.Protocol, corev1.ProtocolTCP) == corev1.ProtocolTCP
		})
		if i < 0 {
			lacksPort = lacksPort || len(slice.Endpoints) > 0
			continue
		}
		for _, endpoint := range slice.Endpoints {
			if len(endpoint.Addresses) > 0 && ptr.Deref(endpoint.Conditions.Ready, true) {
				address := net.JoinHostPort(endpoint.Addresses[0], strconv.Itoa(int(*slice.Ports[i].Port)))
				byType[slice.AddressType] = append(byType[slice.AddressType], address)
			}
		}
	}
	// A dual-stack Service lists each pod twice, which would double its member's share.
	if addresses = byType[discoveryv1.AddressTypeIPv4]; len(addresses) == 0 {
		addresses = byType[discoveryv1.AddressTypeIPv6]
	}
	slices.Sort(addresses)
	return addresses, lacksPort && len(addresses) == 0
}

func speaksHTTP2(port corev1.ServicePort) bool {
	return slices.Contains([]string{"kubernetes.io/h2c", "h2c", "grpc"}, ptr.Deref(port.AppProtocol, ""))
}

func speaksTLS(port corev1.ServicePort) bool {
	return slices.Contains([]string{"kubernetes.io/wss", "https"}, strings.ToLower(ptr.Deref(port.AppProtocol, "")))
}

// use enters a backend in the table and returns the endpoints chosen. A drained
// member serves on while nobody else can, so that a drain costs no requests.
func (p *plan) use(backend string, name types.NamespacedName, port corev1.ServicePort, s supply, lastResort []gateway.Endpoint, f *findings) []gateway.Endpoint {
	for _, trouble := range s.troubles {
		f.problem(reasonUnreachable, "%s", trouble)
	}
	chosen := s.sound
	switch {
	case len(chosen) > 0:
	case s.unlisted:
		chosen, f.pending, p.pending = s.drained, true, true
	case len(s.drained) > 0:
		chosen = s.drained
		f.remark("Only drained members have ready endpoints of Service %s, so they serve until others do.", name.Name)
	case len(lastResort) > 0:
		chosen = lastResort
		f.problem(reasonUnreachable, "Only members that are not ready have endpoints of Service %s; they are still tried.", name.Name)
	case len(s.silent) > 0:
		f.problem(reasonNoEndpoints, "Only members that are not ready have endpoints of Service %s.", name.Name)
	case len(s.otherPorts) == 0 && len(s.troubles) == 0:
		f.problem(reasonNoEndpoints, "No member has a ready endpoint of Service %s; check that its pods are placed with it, and ready.", name.Name)
	}
	if len(s.otherPorts) > 0 {
		f.problem(reasonPortNotFound, "In %s, the endpoints of Service %s have no TCP port named %q.", strings.Join(s.otherPorts, ", "), name.Name, port.Name)
	}
	p.table.Backends[backend] = chosen
	return chosen
}

// backendName labels the gateway's metrics.
func backendName(service types.NamespacedName, port string) string {
	return fmt.Sprintf("%s:%s", service, port)
}

func isTCP(port corev1.ServicePort) bool {
	return port.Protocol == corev1.ProtocolTCP || port.Protocol == ""
}
