package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Location names a pool of members for Placements to choose from.
//
// +genclient
// +genclient:nonNamespaced
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=kcp
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=Resource,type=string,JSONPath=`.spec.resource.resource`
// +kubebuilder:printcolumn:name=Available,type=integer,JSONPath=`.status.availableInstances`
// +kubebuilder:printcolumn:name=Instances,type=integer,JSONPath=`.status.instances`
// +kubebuilder:printcolumn:name=Labels,type=string,JSONPath=`.metadata.annotations['scheduling\.kcp\.io/labels']`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type Location struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Which members are in the pool.
	// +kubebuilder:default={}
	Spec LocationSpec `json:"spec,omitzero"`
	// How many members are in the pool.
	Status LocationStatus `json:"status,omitzero"`
}

// LocationList is a list of Location objects.
//
// +kubebuilder:object:root=true
type LocationList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []Location `json:"items"`
}

// LocationSpec chooses the members of a pool.
type LocationSpec struct {
	// What the pool holds. Both spellings mean members.
	// +kubebuilder:default={group:"workload.kcp.io",version:"v1alpha1",resource:"synctargets"}
	Resource GroupVersionResource `json:"resource,omitzero"`
	// What the pool is for, for people.
	Description string `json:"description,omitempty"`
	// Labels that Placements may select on. They only inform.
	// +listType=map
	// +listMapKey=key
	AvailableSelectorLabels []AvailableSelectorLabel `json:"availableSelectorLabels,omitempty"`
	// Selects members by label. Unset means all.
	// +kubebuilder:default={}
	InstanceSelector *metav1.LabelSelector `json:"instanceSelector,omitempty"`
}

// GroupVersionResource names members, as synctargets or as federatedclusters.
//
// +kubebuilder:validation:XValidation:rule="!has(self.group) || (self.group == 'workload.kcp.io') == (self.resource == 'synctargets')",message="use synctargets with workload.kcp.io, or federatedclusters with core.kubeadmiral.io"
type GroupVersionResource struct {
	// The API group.
	// +kubebuilder:validation:Enum="workload.kcp.io";"core.kubeadmiral.io"
	Group string `json:"group,omitempty"`
	// The API version.
	// +kubebuilder:validation:Enum=v1alpha1
	Version string `json:"version"`
	// The plural name.
	// +kubebuilder:validation:Enum=synctargets;federatedclusters
	Resource string `json:"resource"`
}

// AvailableSelectorLabel documents one label.
type AvailableSelectorLabel struct {
	// The label's key.
	Key LabelKey `json:"key"`
	// The values that it may have.
	// +kubebuilder:validation:MinItems=1
	// +listType=set
	Values []LabelValue `json:"values"`
	// What the label means, for people.
	Description string `json:"description,omitempty"`
}

// LabelKey is the key of a label.
//
// +kubebuilder:validation:MaxLength=255
type LabelKey string

// LabelValue is the value of a label.
//
// +kubebuilder:validation:MaxLength=63
type LabelValue string

// LocationStatus counts the members of a pool.
type LocationStatus struct {
	// Members in the pool.
	// +kubebuilder:validation:Format=int32
	Instances *uint32 `json:"instances,omitempty"`
	// Those of them that are ready and untainted.
	// +kubebuilder:validation:Format=int32
	AvailableInstances *uint32 `json:"availableInstances,omitempty"`
}
