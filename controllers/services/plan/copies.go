package plan

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
)

// Provider is one member's part in a Service, as seen from one consumer.
type Provider struct {
	Name string
	// Listed is false until Slices is known. The consumer keeps its copies meanwhile.
	Listed bool
	// Failed says that the member has been unready for longer than the grace period.
	Failed bool
	// Local says that it is the consumer itself, where node names still mean something.
	Local  bool
	Slices []*discoveryv1.EndpointSlice
	// Ports maps the ports to keep to their names in the consumer. Nil keeps all as they are.
	Ports map[PortKey]string
}

// PortKey is what kube-proxy pairs a Service's port and a slice's port by.
type PortKey struct {
	Name     string
	Protocol corev1.Protocol
}

// Copy is the content of one slice in a consumer.
type Copy struct {
	Provider, Source string
	AddressType      discoveryv1.AddressType
	Endpoints        []discoveryv1.Endpoint
	Ports            []discoveryv1.EndpointPort
	Headless         bool
	// MarkedUnready are the addresses of the endpoints that the provider last called ready, and this copy does not.
	MarkedUnready []string
	// kept is the consumer's slice that the content came from, if the provider's slices are not listed.
	kept *discoveryv1.EndpointSlice
}

// Copies returns what a consumer should hold. existing are its copies now, and own
// are the slices that serve there without being copied.
func Copies(providers []Provider, existing, own []*discoveryv1.EndpointSlice) []Copy {
	var copies []Copy
	failed, served := sets.New[string](), sets.New[discoveryv1.AddressType]()
	for _, provider := range providers {
		if provider.Failed {
			failed.Insert(provider.Name)
		}
		if provider.Listed {
			copies = append(copies, provider.copies()...)
		} else {
			copies = append(copies, provider.existingCopies(existing)...)
		}
	}

	for _, c := range copies {
		if !failed.Has(c.Provider) && slices.ContainsFunc(c.Endpoints, ready) {
			served.Insert(c.AddressType)
		}
	}
	for _, slice := range own {
		if slices.ContainsFunc(slice.Endpoints, ready) {
			served.Insert(slice.AddressType)
		}
	}
	// Pods often outlive their API server, so a failed member's endpoints stay ready while there are no others.
	for i := range copies {
		if failed.Has(copies[i].Provider) && served.Has(copies[i].AddressType) {
			copies[i].markUnready()
		}
	}
	return copies
}

func (p Provider) copies() []Copy {
	var copies []Copy
	for _, slice := range p.Slices {
		_, headless := slice.Labels[corev1.IsHeadlessService]
		c := Copy{Provider: p.Name, Source: slice.Name, AddressType: slice.AddressType, Ports: p.filter(slice.Ports), Headless: headless}
		if len(c.Ports) == 0 && len(slice.Ports) > 0 {
			continue
		}
		for _, endpoint := range slice.Endpoints {
			endpoint.DeprecatedTopology = nil
			if !p.Local {
				endpoint = stripLocalFields(endpoint)
			}
			c.Endpoints = append(c.Endpoints, endpoint)
		}
		copies = append(copies, c)
	}
	return copies
}

// stripLocalFields drops what describes another cluster: an equal node name would make the pod look local.
func stripLocalFields(endpoint discoveryv1.Endpoint) discoveryv1.Endpoint {
	hints := endpoint.Hints
	endpoint.NodeName, endpoint.TargetRef, endpoint.Hints = nil, nil, nil
	if hints != nil && len(hints.ForZones) > 0 {
		endpoint.Hints = &discoveryv1.EndpointHints{ForZones: hints.ForZones}
	}
	return endpoint
}

func (p Provider) filter(ports []discoveryv1.EndpointPort) []discoveryv1.EndpointPort {
	var kept []discoveryv1.EndpointPort
	for _, port := range ports {
		if name, ok := p.Ports[keyOf(port)]; ok {
			port.Name = &name
		} else if p.Ports != nil {
			continue
		}
		kept = append(kept, port)
	}
	return kept
}

// existingCopies rebuilds a provider's endpoints from the consumer's copies, and undoes markUnready.
func (p Provider) existingCopies(existing []*discoveryv1.EndpointSlice) []Copy {
	var copies []Copy
	for _, slice := range existing {
		provider, source := OriginOf(slice)
		if provider != p.Name || slices.ContainsFunc(copies, func(c Copy) bool { return c.Source == source }) {
			continue
		}
		_, headless := slice.Labels[corev1.IsHeadlessService]
		c := Copy{
			Provider: provider, Source: source, AddressType: slice.AddressType, Headless: headless,
			Endpoints: slices.Clone(slice.Endpoints), Ports: p.filter(slice.Ports), kept: slice,
		}
		if len(c.Ports) == 0 && len(slice.Ports) > 0 {
			continue
		}
		markedUnready := sets.New(strings.Split(slice.Annotations[markedUnreadyAnnotation], ",")...)
		for i, endpoint := range c.Endpoints {
			if len(endpoint.Addresses) > 0 && markedUnready.Has(endpoint.Addresses[0]) {
				c.Endpoints[i].Conditions.Ready = new(true)
			}
		}
		copies = append(copies, c)
	}
	return copies
}

func (c *Copy) markUnready() {
	for i, endpoint := range c.Endpoints {
		if ready(endpoint) && len(endpoint.Addresses) > 0 {
			c.MarkedUnready = append(c.MarkedUnready, endpoint.Addresses[0])
			c.Endpoints[i].Conditions.Ready = new(false)
		}
	}
}

func ready(endpoint discoveryv1.Endpoint) bool {
	return ptr.Deref(endpoint.Conditions.Ready, true)
}

func keyOf(port discoveryv1.EndpointPort) PortKey {
	return PortKey{ptr.Deref(port.Name, ""), ptr.Deref(port.Protocol, corev1.ProtocolTCP)}
}
