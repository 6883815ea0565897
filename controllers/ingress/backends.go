package ingress

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/message"
	"github.com/flotilla-sh/flotilla/controllers/services/endpoints"
	serviceplan "github.com/flotilla-sh/flotilla/controllers/services/plan"
	"github.com/flotilla-sh/flotilla/server/gateway"
)

// service is a Service on the hub, with what the members know of it.
type service struct {
	found   bool
	created time.Time
	ports   []corev1.ServicePort
	placed  []string // sorted; the members that it is propagated to
	// older has the members that a staged rollout leaves at another version.
	older map[string]*corev1.Service
	// unmanaged are the members in which a Service that is not the hub's has its name.
	unmanaged []string
	members   []endpoints.MemberSlices
	// sourceRanges are its loadBalancerSourceRanges.
	sourceRanges    []netip.Prefix
	sessionAffinity bool
}

// candidates is one Service port's ready endpoints, by the state of their members.
type candidates struct {
	preferred, drained, failed []gateway.Endpoint
	// providers are the members that those come from, and unknown the members whose endpoints are not listed.
	providers, unknown []string
	// unlisted is set if a member that has not failed has yet to list its endpoints, and expected if that member is Ready.
	unlisted, expected bool
	// otherPorts names the members whose endpoints have no port of that name.
	otherPorts []string
	// omissions say why some members' endpoints are left out.
	omissions []string
}

func (in *inputs) candidatesOf(name types.NamespacedName, port corev1.ServicePort, eligible func(member string) bool) candidates {
	var s candidates
	for _, m := range in.services[name].members {
		if !eligible(m.Name) {
			continue
		}
		if slices.Contains(in.services[name].unmanaged, m.Name) {
			s.omissions = append(s.omissions, fmt.Sprintf("Service %s in %s is not the hub's, so its pods get no traffic.", name.Name, m.Name))
			continue
		}
		if !m.Listed {
			s.unknown = append(s.unknown, m.Name)
		}
		if !m.Listed && !m.Failed && m.Err == nil {
			s.unlisted, s.expected = true, s.expected || m.Ready
		}
		if m.Err != nil {
			s.omissions = append(s.omissions, fmt.Sprintf("The endpoints of Service %s in %s cannot be read: %.200s.", name.Name, m.Name, m.Err))
		}
		if m.InvalidAddresses {
			s.omissions = append(s.omissions, fmt.Sprintf("%s lists addresses for Service %s that no pod can have; they are never dialled.", m.Name, name.Name))
		}
		tier := &s.preferred
		if m.Failed {
			tier = &s.failed
		} else if in.drained[m.Name] {
			tier = &s.drained
		}
		addresses, lacksPort := readyAddresses(m.Slices, serviceplan.PortNameIn(in.services[name].older[m.Name], port))
		if lacksPort {
			s.otherPorts = append(s.otherPorts, m.Name)
		}
		if len(addresses) == 0 {
			continue
		}
		if err := m.Pods.NoPodTraffic(); err != nil {
			s.omissions = append(s.omissions, fmt.Sprintf("The pods in %s cannot be reached: %.200s.", m.Name, err))
			continue
		}
		s.providers = append(s.providers, m.Name)
		for _, address := range addresses {
			*tier = append(*tier, gateway.Endpoint{Network: m.Name, Address: address, HTTP2: speaksHTTP2(port), Dial: m.Pods.DialPod})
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

// addEndpoints enters a backend in the table and returns the endpoints chosen. A drained
// member serves on while nobody else can, so that a drain costs no requests.
func (p *plan) addEndpoints(backend string, name types.NamespacedName, port corev1.ServicePort, s candidates, lastResort []gateway.Endpoint, f *findings) []gateway.Endpoint {
	for _, omission := range s.omissions {
		f.problem(health.ReasonUnreachable, "%s", omission)
	}
	f.providers, f.unlisted = append(f.providers, s.providers...), append(f.unlisted, s.unknown...)
	chosen, history := s.preferred, p.histories[backend]
	p.pending = p.pending || (len(chosen) == 0 && s.unlisted)
	switch {
	case len(chosen) > 0:
	case s.expected:
		chosen, f.pending = s.drained, true
	case len(s.drained) > 0:
		chosen = s.drained
		f.note("Only drained members have ready endpoints of Service %s, so they serve until others do.", name.Name)
	case len(lastResort) > 0:
		chosen = lastResort
		f.problem(health.ReasonUnreachable, "Only members that are not ready have endpoints of Service %s; they are still tried.", name.Name)
	case len(s.failed) > 0:
		f.problem(health.ReasonNoEndpoints, "Only members that are not ready have endpoints of Service %s.", name.Name)
	case s.unlisted:
		f.problem(health.ReasonUnreachable, "The endpoints of Service %s are not known, because members that may have them are not ready.", name.Name)
	case len(s.otherPorts) == 0 && len(s.omissions) == 0:
		shortage := history.Shortage(name.Name, p.services[name].created, p.backends(name), p.now)
		history = shortage.History
		f.shortage(shortage)
		p.recheckAt(p.now.Add(shortage.Recheck))
	}
	if len(s.otherPorts) > 0 {
		f.problem(reasonPortNotFound, "In %s, the endpoints of Service %s have no TCP port named %q.", strings.Join(s.otherPorts, ", "), name.Name, port.Name)
	}
	if len(chosen) > 0 {
		history.Served = true
		p.checkReach(backend, name, port, f)
	}
	p.table.Backends[backend], p.nextHistories[backend] = chosen, history
	return chosen
}

// checkReach keeps an object from being Ready until the gateway has connected to one of a backend's endpoints.
func (p *plan) checkReach(backend string, name types.NamespacedName, port corev1.ServicePort, f *findings) {
	const mostShown = 3
	switch reach := p.reach(backend); {
	case len(reach.Failures) > 0:
		f.problem(health.ReasonCannotConnect, "The gateway cannot connect to any endpoint of port %d of Service %s (%s). "+
			"Check that the pods listen on its targetPort, and that the hub, or the member's agent, may reach them.",
			port.Port, name.Name, message.List(reach.Failures, "; ", mostShown))
	case !reach.Connected:
		f.pending = true
	}
}

// backendName labels the gateway's metrics.
func backendName(service types.NamespacedName, port string) string {
	return fmt.Sprintf("%s:%s", service, port)
}

func isTCP(port corev1.ServicePort) bool {
	return port.Protocol == corev1.ProtocolTCP || port.Protocol == ""
}
