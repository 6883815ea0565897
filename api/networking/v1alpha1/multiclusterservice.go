package v1alpha1

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// MultiClusterService makes the Service of the same name reachable across members.
//
// +genclient
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Namespaced,shortName=mcs,categories=karmada-io
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=Type,type=string,JSONPath=`.spec.types[0]`
// +kubebuilder:printcolumn:name=Applied,type=string,JSONPath=`.status.conditions[?(@.type=="ServiceApplied")].status`
// +kubebuilder:printcolumn:name=Dispatched,type=string,JSONPath=`.status.conditions[?(@.type=="EndpointSliceDispatched")].status`
// +kubebuilder:printcolumn:name=Address,type=string,JSONPath=`.status.loadBalancer.ingress[0].ip`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type MultiClusterService struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Who serves, and who may call.
	Spec MultiClusterServiceSpec `json:"spec"`
	// Conditions, and the address of a load balancer.
	Status corev1.ServiceStatus `json:"status,omitzero"`
}

// MultiClusterServiceList is a list of MultiClusterService objects.
//
// +kubebuilder:object:root=true
type MultiClusterServiceList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []MultiClusterService `json:"items"`
}

// MultiClusterServiceSpec says who serves a Service and who may call it.
type MultiClusterServiceSpec struct {
	// CrossCluster copies endpoints between members. LoadBalancer serves them from the hub.
	Types []ExposureType `json:"types"`
	// The Service's ports to expose. Empty means all.
	Ports []ExposurePort `json:"ports,omitempty"`
	// The oldest spelling of consumerClusters, read when the others are empty.
	Range ExposureRange `json:"range,omitzero"`
	// The older spelling of providerClusters, read when that is empty.
	ServiceProvisionClusters []string `json:"serviceProvisionClusters,omitempty"`
	// The older spelling of consumerClusters, read when that is empty.
	ServiceConsumptionClusters []string `json:"serviceConsumptionClusters,omitempty"`
	// Members whose pods serve. Empty means every member, present and future.
	ProviderClusters []ClusterSelector `json:"providerClusters,omitempty"`
	// Members whose pods may call. Empty means every member, present and future.
	ConsumerClusters []ClusterSelector `json:"consumerClusters,omitempty"`
}

// ClusterSelector names a member.
type ClusterSelector struct {
	// The member's name.
	Name string `json:"name"`
}

// ExposureType is a way to expose a Service.
type ExposureType string

// The ways to expose a Service.
const (
	ExposureTypeCrossCluster ExposureType = "CrossCluster"
	ExposureTypeLoadBalancer ExposureType = "LoadBalancer"
)

// ExposurePort picks one of a Service's ports.
type ExposurePort struct {
	// If set, the port must also have this name.
	Name string `json:"name,omitempty"`
	// The port's number in the Service.
	Port int32 `json:"port"`
}

// ExposureRange lists members.
type ExposureRange struct {
	// The members' names.
	ClusterNames []string `json:"clusterNames,omitempty"`
}

// Has reports whether the Service is exposed in that way.
func (s *MultiClusterServiceSpec) Has(exposure ExposureType) bool {
	return slices.Contains(s.Types, exposure)
}

// Providers returns the serving members, sorted, in whichever spelling names
// them. Empty means all.
func (s *MultiClusterServiceSpec) Providers() []string {
	return firstNamed(s.ProviderClusters, s.ServiceProvisionClusters)
}

// Consumers returns the calling members, sorted, in whichever spelling names
// them. Empty means all.
func (s *MultiClusterServiceSpec) Consumers() []string {
	return firstNamed(s.ConsumerClusters, s.ServiceConsumptionClusters, s.Range.ClusterNames)
}

func firstNamed(current []ClusterSelector, older ...[]string) []string {
	var names []string
	for _, member := range current {
		names = append(names, member.Name)
	}
	for _, list := range older {
		if len(names) == 0 {
			names = append(names, list...)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
