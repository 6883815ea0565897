package plan

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	networkingv1alpha1 "github.com/flotilla-sh/flotilla/api/networking/v1alpha1"
)

// CrossCluster is a MultiClusterService of that type, with all that bears on it.
type CrossCluster struct {
	Spec *networkingv1alpha1.MultiClusterServiceSpec
	// Service is the hub's, and Federated its FederatedObject. Either is nil if there is none.
	Service   *corev1.Service
	Federated *corev1alpha1.FederatedObject
	// Members are the whole fleet, sorted by name.
	Members []Member
}

// Member is how one member stands towards a MultiClusterService.
type Member struct {
	Provider
	Joined, Ready, Simulated bool
	// Refused says that some of its addresses failed the check.
	Refused bool
	// Incompatible says that it has no EndpointSlice API.
	Incompatible bool
	// ReadErr is why its slices cannot be collected.
	ReadErr error
	// Dispatched says that its copies have been seen to for the present spec, and WriteErr how that went.
	Dispatched bool
	WriteErr   error
}

// Verdict is a condition that may only be waiting for members that answer.
type Verdict struct {
	metav1.Condition
	// Waiting says that some of it is no more than work under way.
	Waiting bool
	// Warnings are events for the members that are skipped, by reason.
	Warnings map[string]string
}

// Basis fingerprints all that Copies depends on except the endpoints. A member
// that was seen to on the same basis is up to date, or will be in a moment.
func (c CrossCluster) Basis() string {
	facts := []any{c.Spec, c.Service == nil}
	if c.Service != nil {
		facts = append(facts, c.Service.Spec.Ports)
	}
	for _, m := range c.Members {
		facts = append(facts, m.Name, m.Known, m.Simulated, c.delivery(m.Name).Status)
	}
	return digest(facts...)
}

// delivery returns what has become of the Service in a member.
func (c CrossCluster) delivery(member string) corev1alpha1.PropagationStatus {
	if c.Federated != nil {
		for _, entry := range c.Federated.Status.Clusters {
			if entry.Cluster == member {
				return entry
			}
		}
	}
	return corev1alpha1.PropagationStatus{Cluster: member, Status: corev1alpha1.PendingCreate}
}

// takesPart keeps endpoints from flowing to or from a stranger's Service of the
// same name. A member whose Service is merely out of date goes on as it was.
func (c CrossCluster) takesPart(member string, already bool) bool {
	status := c.delivery(member).Status
	return status == corev1alpha1.ClusterPropagationOK || already && !status.Occupied()
}

// Copies returns what one member should hold, given what it holds.
func (c CrossCluster) Copies(consumer string, held []*discoveryv1.EndpointSlice) []Copy {
	i := slices.IndexFunc(c.Members, func(m Member) bool { return m.Name == consumer })
	if i < 0 || c.Service == nil || !Chosen(c.Spec.Consumers(), consumer) || !c.takesPart(consumer, len(held) > 0) {
		return nil
	}
	present := sets.New[string]()
	for _, slice := range held {
		provider, _ := OriginOf(slice)
		present.Insert(provider)
	}

	var providers []Provider
	self, names := c.Members[i], c.Spec.Providers()
	ports, _ := c.ports()
	for _, m := range c.Members {
		if m.Name != consumer && Chosen(names, m.Name) && (!m.Simulated || self.Simulated) && c.takesPart(m.Name, present.Has(m.Name)) {
			m.Ports = ports
			providers = append(providers, m.Provider)
		}
	}
	return Copies(providers, held, self.Slices)
}

// ports returns the ports to copy, nil for all, and the entries of spec.ports that match none.
func (c CrossCluster) ports() (kept map[PortKey]string, unmatched []string) {
	if len(c.Spec.Ports) == 0 {
		return nil, nil
	}
	kept = map[PortKey]string{}
	for _, entry := range c.Spec.Ports {
		matched := false
		for _, port := range c.Service.Spec.Ports {
			if port.Port == entry.Port && (entry.Name == "" || entry.Name == port.Name) {
				kept[PortKey{port.Name, port.Protocol}], matched = port.Name, true
			}
		}
		if !matched {
			unmatched = append(unmatched, strings.TrimPrefix(fmt.Sprintf("%s:%d", entry.Name, entry.Port), ":"))
		}
	}
	return kept, unmatched
}

// chosen returns the members that a list covers. With no names, those that have yet to join are left out.
func (c CrossCluster) chosen(names []string) []Member {
	return slices.DeleteFunc(slices.Clone(c.Members), func(m Member) bool { return !Chosen(names, m.Name) || len(names) == 0 && !m.Joined })
}

// involved returns the providers and consumers, and the names among them that are not members.
func (c CrossCluster) involved() (members []Member, unknown []string) {
	providers, consumers := c.Spec.Providers(), c.Spec.Consumers()
	named := sets.New(providers...).Insert(consumers...)
	for _, m := range c.Members {
		if named.Has(m.Name) || m.Joined && (len(providers) == 0 || len(consumers) == 0) {
			members = append(members, m)
		}
		named.Delete(m.Name)
	}
	return members, sets.List(named)
}
