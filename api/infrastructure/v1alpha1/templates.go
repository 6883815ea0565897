package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// KinkClusterTemplate is a pattern for sandboxes.
//
// +genclient
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Namespaced,categories=cluster-api
// +kubebuilder:subresource:status
// +kubebuilder:metadata:labels="cluster.x-k8s.io/v1beta1=v1alpha1"
// +kubebuilder:metadata:labels="cluster.x-k8s.io/v1beta2=v1alpha1"
// +kubebuilder:printcolumn:name=Group,type=string,JSONPath=`.spec.template.spec.machineGroups[0].name`
// +kubebuilder:printcolumn:name=Join,type=boolean,JSONPath=`.spec.template.spec.join`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type KinkClusterTemplate struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// The pattern.
	Spec KinkClusterTemplateSpec `json:"spec,omitzero"`
	// Always empty.
	Status KinkClusterTemplateStatus `json:"status,omitzero"`
}

// KinkClusterTemplateList is a list of KinkClusterTemplate objects.
//
// +kubebuilder:object:root=true
type KinkClusterTemplateList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []KinkClusterTemplate `json:"items"`
}

// KinkClusterTemplateSpec holds the pattern.
type KinkClusterTemplateSpec struct {
	// What each new object starts with. Edits affect only later ones.
	Template KinkClusterTemplateResource `json:"template"`
}

// KinkClusterTemplateResource is what each new object starts with.
type KinkClusterTemplateResource struct {
	// Its labels and annotations.
	ObjectMeta ObjectMeta `json:"metadata,omitzero"`
	// Its spec.
	Spec KinkClusterSpec `json:"spec"`
}

// KinkClusterTemplateStatus is empty.
type KinkClusterTemplateStatus struct{}

// KinkMachineTemplate is a pattern for simulated nodes.
//
// +genclient
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Namespaced,categories=cluster-api
// +kubebuilder:subresource:status
// +kubebuilder:metadata:labels="cluster.x-k8s.io/v1beta1=v1alpha1"
// +kubebuilder:metadata:labels="cluster.x-k8s.io/v1beta2=v1alpha1"
// +kubebuilder:printcolumn:name=Zone,type=string,JSONPath=`.spec.template.spec.zone`
// +kubebuilder:printcolumn:name=CPU,type=string,JSONPath=`.spec.template.spec.capacity.cpu`
// +kubebuilder:printcolumn:name=Memory,type=string,JSONPath=`.spec.template.spec.capacity.memory`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type KinkMachineTemplate struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// The pattern.
	Spec KinkMachineTemplateSpec `json:"spec,omitzero"`
	// Always empty.
	Status KinkMachineTemplateStatus `json:"status,omitzero"`
}

// KinkMachineTemplateList is a list of KinkMachineTemplate objects.
//
// +kubebuilder:object:root=true
type KinkMachineTemplateList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []KinkMachineTemplate `json:"items"`
}

// KinkMachineTemplateSpec holds the pattern.
type KinkMachineTemplateSpec struct {
	// What each new object starts with. Edits affect only later ones.
	Template KinkMachineTemplateResource `json:"template"`
}

// KinkMachineTemplateResource is what each new object starts with.
type KinkMachineTemplateResource struct {
	// Its labels and annotations.
	ObjectMeta ObjectMeta `json:"metadata,omitzero"`
	// Its spec.
	Spec KinkMachineSpec `json:"spec"`
}

// KinkMachineTemplateStatus is empty.
type KinkMachineTemplateStatus struct{}

// ObjectMeta is the metadata that a template passes on.
type ObjectMeta struct {
	// Labels for each new object.
	Labels map[string]string `json:"labels,omitempty"`
	// Annotations for each new object.
	Annotations map[string]string `json:"annotations,omitempty"`
}
