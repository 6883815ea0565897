package v1alpha1

import (
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// MultiClusterIngress routes HTTP from the hub's gateway to pods in any member.
//
// +genclient
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Namespaced,shortName=mci,categories=karmada-io
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=Class,type=string,JSONPath=`.spec.ingressClassName`
// +kubebuilder:printcolumn:name=Host,type=string,JSONPath=`.spec.rules[0].host`
// +kubebuilder:printcolumn:name=Address,type=string,JSONPath=`.status.loadBalancer.ingress[0].ip`
// +kubebuilder:printcolumn:name=Ready,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name=Reason,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name=Blocked,type=string,JSONPath=`.status.trafficBlockClusters`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type MultiClusterIngress struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Hosts, paths and certificates, written as in an Ingress.
	Spec networkingv1.IngressSpec `json:"spec,omitzero"`
	// The gateway's address, and where the backends run.
	Status MultiClusterIngressStatus `json:"status,omitzero"`
}

// MultiClusterIngressList is a list of MultiClusterIngress objects.
//
// +kubebuilder:object:root=true
type MultiClusterIngressList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []MultiClusterIngress `json:"items"`
}

// MultiClusterIngressSpec is the spec of a MultiClusterIngress.
type MultiClusterIngressSpec = networkingv1.IngressSpec

// MultiClusterIngressStatus says where traffic enters and where it may go.
type MultiClusterIngressStatus struct {
	networkingv1.IngressStatus `json:",inline"`
	// Members that hold a backend but get no traffic, sorted.
	TrafficBlockClusters []string `json:"trafficBlockClusters,omitempty"`
	// The members that hold each backend Service.
	ServiceLocations []ServiceLocation `json:"serviceLocations,omitempty"`
	// Ready says whether the gateway serves every rule and certificate, and what is wrong if not.
	//
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// ServiceLocation lists the members that hold one Service.
type ServiceLocation struct {
	// The Service's name.
	Name string `json:"name"`
	// The members, sorted.
	Clusters []string `json:"clusters,omitempty"`
}
