package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// KinkCluster is a sandbox: a real control plane in the hub's process, joined as a
// member.
//
// +genclient
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Namespaced,categories=cluster-api
// +kubebuilder:subresource:status
// +kubebuilder:metadata:labels="cluster.x-k8s.io/v1beta1=v1alpha1"
// +kubebuilder:metadata:labels="cluster.x-k8s.io/v1beta2=v1alpha1"
// +kubebuilder:printcolumn:name=Ready,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name=Joined,type=string,JSONPath=`.status.conditions[?(@.type=="Joined")].status`
// +kubebuilder:printcolumn:name=Reason,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name=Member,type=string,JSONPath=`.spec.memberName`
// +kubebuilder:printcolumn:name=Port,type=integer,JSONPath=`.spec.controlPlaneEndpoint.port`
// +kubebuilder:printcolumn:name=Pods,type=string,JSONPath=`.spec.podCIDR`,priority=1
// +kubebuilder:printcolumn:name=Services,type=string,JSONPath=`.spec.serviceCIDR`,priority=1
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type KinkCluster struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// The sandbox's nodes, networks and membership.
	// +optional
	Spec KinkClusterSpec `json:"spec"`
	// Whether the sandbox runs and has joined.
	Status KinkClusterStatus `json:"status,omitzero"`
}

// KinkClusterList is a list of KinkCluster objects.
//
// +kubebuilder:object:root=true
type KinkClusterList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []KinkCluster `json:"items"`
}

// KinkClusterSpec describes a sandbox.
type KinkClusterSpec struct {
	// The address of the sandbox's API server. Filled in if unset.
	ControlPlaneEndpoint APIEndpoint `json:"controlPlaneEndpoint,omitzero"`
	// The IPv4 range for pods, /16 to /24. Filled in if unset, then fixed.
	PodCIDR string `json:"podCIDR,omitempty"`
	// The IPv4 range for Services, /16 to /24. Filled in if unset, then fixed.
	ServiceCIDR string `json:"serviceCIDR,omitempty"`
	// The name of its FederatedCluster. Filled in with the cluster's name if unset, then fixed.
	MemberName string `json:"memberName,omitempty"`
	// Whether the sandbox is a member of the fleet. Unset means true.
	Join *bool `json:"join,omitempty"`
	// Simulates an outage. Data, addresses and membership remain.
	Stopped bool `json:"stopped,omitempty"`
	// A KinkClusterTemplate in this namespace that fills unset fields before the first start.
	TemplateName string `json:"templateName,omitempty"`
	// Sets of alike machines to keep.
	// +listType=map
	// +listMapKey=name
	MachineGroups []MachineGroup `json:"machineGroups,omitempty"`
}

// APIEndpoint is the address of an API server.
type APIEndpoint struct {
	// The name to advertise. The listener itself is always on loopback.
	Host string `json:"host,omitempty"`
	// The TCP port.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=65535
	Port int32 `json:"port,omitempty"`
}

// MachineGroup keeps a number of alike KinkMachines.
type MachineGroup struct {
	// Part of each machine's name.
	Name string `json:"name"`
	// How many machines. Unset means 1.
	// +kubebuilder:validation:Minimum=0
	Replicas *int32 `json:"replicas,omitempty"`
	// A KinkMachineTemplate in this namespace.
	TemplateName string `json:"templateName,omitempty"`
}

// KinkClusterStatus says whether a sandbox runs.
type KinkClusterStatus struct {
	// Turns true once, and stays true. The Ready condition has the live health.
	Ready bool `json:"ready,omitempty"`
	// The same, where newer Cluster API versions look for it.
	Initialization Initialization `json:"initialization,omitzero"`
	// Ready, Joined and Paused.
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// Initialization is how Cluster API learns that provisioning is over.
type Initialization struct {
	// Turns true once, and stays true.
	Provisioned *bool `json:"provisioned,omitempty"`
}
