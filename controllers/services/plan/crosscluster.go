package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	networkingv1alpha1 "github.com/flotilla-sh/flotilla/api/networking/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/message"
)

// CrossCluster is a MultiClusterService of that type, with everything that its copies and conditions depend on.
type CrossCluster struct {
	Spec *networkingv1alpha1.MultiClusterServiceSpec
	// Service is the hub's, and Federated its FederatedObject. Either is nil if there is none.
	Service   *corev1.Service
	Federated *corev1alpha1.FederatedObject
	// Older has the members that a staged rollout leaves at another version of the Service.
	Older map[string]*corev1.Service
	// Members are the whole fleet, sorted by name.
	Members []Participant
}

// Participant is one member, as a provider or consumer of a MultiClusterService.
type Participant struct {
	Provider
	Joined, Ready, Simulated bool
	// InvalidAddresses says that some of its addresses were left out.
	InvalidAddresses bool
	// Incompatible says that it has no EndpointSlice API.
	Incompatible bool
	// ReadErr is why its slices cannot be collected.
	ReadErr error
	// Dispatched says that its copies were last reconciled with the present inputs, and WriteErr is why that failed.
	Dispatched bool
	WriteErr   error
	// AwaitsResume says that its copies are out of date because it is paused.
	AwaitsResume bool
}

// Condition is a status condition, with what the controller needs to know before it writes it.
type Condition struct {
	metav1.Condition
	// Waiting says that some reachable member has yet to be reconciled.
	Waiting bool
	// Warnings are events for the members that are skipped, by reason.
	Warnings map[string]string
}

// InputsDigest fingerprints all that Copies depends on except the endpoints. A member
// that was reconciled with the same digest is up to date, or will be in a moment.
func (c CrossCluster) InputsDigest() string {
	facts := []any{c.Spec, c.Service == nil}
	if c.Service != nil {
		facts = append(facts, c.Service.Spec.Ports)
	}
	for _, m := range c.Members {
		facts = append(facts, m.Name, m.Listed, m.Simulated, c.delivery(m.Name).Status)
		if older := c.Older[m.Name]; older != nil {
			facts = append(facts, older.Spec.Ports)
		}
	}
	return digest(facts...)
}

// delivery returns what has become of the Service in a member.
func (c CrossCluster) delivery(member string) corev1alpha1.PropagationStatus {
	if c.Federated != nil {
		if entry := health.Delivery(c.Federated, member); health.InOrder(entry) {
			// The Service of the member's own revision serves as well as the latest.
			return corev1alpha1.PropagationStatus{Cluster: member, Status: corev1alpha1.ClusterPropagationOK}
		} else if entry.Cluster != "" {
			return entry
		}
	}
	return corev1alpha1.PropagationStatus{Cluster: member, Status: corev1alpha1.PendingCreate}
}

// participates keeps endpoints from flowing to or from an unmanaged Service of the same
// name. A member that already participates goes on while its Service is merely out of date.
func (c CrossCluster) participates(member string, already bool) bool {
	status := c.delivery(member).Status
	return status == corev1alpha1.ClusterPropagationOK || already && !status.Occupied()
}

// keeps reports whether a list covers a member. One that already takes part goes on while the list misspells its name.
func (c CrossCluster) keeps(names []string, member string, already bool) bool {
	exists := func(name string) bool {
		return slices.ContainsFunc(c.Members, func(m Participant) bool { return m.Name == name })
	}
	return Selects(names, member) || (already && message.Misspells(names, member, exists))
}

// Copies returns what one member should hold, given what it holds.
func (c CrossCluster) Copies(consumer string, existing []*discoveryv1.EndpointSlice) []Copy {
	i := slices.IndexFunc(c.Members, func(m Participant) bool { return m.Name == consumer })
	if i < 0 || c.serviceIn(consumer) == nil || !c.keeps(c.Spec.Consumers(), consumer, len(existing) > 0) || !c.participates(consumer, len(existing) > 0) {
		return nil
	}
	present := sets.New[string]()
	for _, slice := range existing {
		provider, _ := OriginOf(slice)
		present.Insert(provider)
	}

	var providers []Provider
	self, names := c.Members[i], c.Spec.Providers()
	for _, m := range c.Members {
		if m.Name != consumer && c.keeps(names, m.Name, present.Has(m.Name)) && (!m.Simulated || self.Simulated) && c.participates(m.Name, present.Has(m.Name)) {
			m.Ports = c.portsBetween(m.Name, consumer)
			providers = append(providers, m.Provider)
		}
	}
	return Copies(providers, existing, self.Slices)
}

// serviceIn returns the version of the Service that a member is to hold, or nil.
func (c CrossCluster) serviceIn(member string) *corev1.Service {
	return cmp.Or(c.Older[member], c.Service)
}

// portsBetween returns the ports to copy from one member to another, nil for all. Between two versions of the Service they pair by number, or else by name.
func (c CrossCluster) portsBetween(provider, consumer string) map[PortKey]string {
	to := c.serviceIn(consumer)
	kept, _ := c.ports(to)
	from := c.serviceIn(provider)
	if from == nil || equality.Semantic.DeepEqual(from.Spec.Ports, to.Spec.Ports) {
		return kept
	}
	paired := map[PortKey]string{}
	for _, port := range to.Spec.Ports {
		key := PortKey{port.Name, port.Protocol}
		if _, wanted := kept[key]; wanted || kept == nil {
			key.Name = PortNameIn(from, port)
			paired[key] = port.Name
		}
	}
	return paired
}

// PortNameIn returns the name that another version of a Service, which may be nil, has for a port.
func PortNameIn(version *corev1.Service, port corev1.ServicePort) string {
	if version != nil {
		for _, own := range version.Spec.Ports {
			if own.Port == port.Port && own.Protocol == port.Protocol {
				return own.Name
			}
		}
	}
	return port.Name
}

// ports returns the ports of a Service to copy, nil for all, and the entries of spec.ports that match none.
func (c CrossCluster) ports(service *corev1.Service) (kept map[PortKey]string, unmatched []string) {
	if len(c.Spec.Ports) == 0 {
		return nil, nil
	}
	kept = map[PortKey]string{}
	for _, entry := range c.Spec.Ports {
		matched := false
		for _, port := range service.Spec.Ports {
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

// selected returns the members that a list covers. With no names, those that have yet to join are left out.
func (c CrossCluster) selected(names []string) []Participant {
	return slices.DeleteFunc(slices.Clone(c.Members), func(m Participant) bool { return !Selects(names, m.Name) || len(names) == 0 && !m.Joined })
}

// involved returns the providers and consumers, and the names among them that are not members.
func (c CrossCluster) involved() (members []Participant, unknown []string) {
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
