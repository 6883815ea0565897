package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// PropagatedVersion records what was last written to each member for the
// FederatedObject of the same name, so that a restart rewrites nothing.
//
// +genclient
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Namespaced
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=Template,type=string,JSONPath=`.status.templateVersion`
// +kubebuilder:printcolumn:name=Overrides,type=string,JSONPath=`.status.overridesVersion`,priority=1
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type PropagatedVersion struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// The versions written.
	Status PropagatedVersionStatus `json:"status,omitzero"`
}

// PropagatedVersionList is a list of PropagatedVersion objects.
//
// +kubebuilder:object:root=true
type PropagatedVersionList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []PropagatedVersion `json:"items"`
}

// ClusterPropagatedVersion records what was last written to each member for the
// ClusterFederatedObject of the same name, so that a restart rewrites nothing.
//
// +genclient
// +genclient:nonNamespaced
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=Template,type=string,JSONPath=`.status.templateVersion`
// +kubebuilder:printcolumn:name=Overrides,type=string,JSONPath=`.status.overridesVersion`,priority=1
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type ClusterPropagatedVersion struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// The versions written.
	Status PropagatedVersionStatus `json:"status,omitzero"`
}

// ClusterPropagatedVersionList is a list of ClusterPropagatedVersion objects.
//
// +kubebuilder:object:root=true
type ClusterPropagatedVersionList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []ClusterPropagatedVersion `json:"items"`
}

// GenericPropagatedVersion is a PropagatedVersion or its cluster-scoped twin.
//
// +kubebuilder:object:generate=false
type GenericPropagatedVersion interface {
	metav1.Object
	runtime.Object
	GetStatus() *PropagatedVersionStatus
}

// GetStatus returns the status, which the caller may change.
func (o *PropagatedVersion) GetStatus() *PropagatedVersionStatus { return &o.Status }

// GetStatus returns the status, which the caller may change.
func (o *ClusterPropagatedVersion) GetStatus() *PropagatedVersionStatus { return &o.Status }

// PropagatedVersionStatus is what was last written to each member.
type PropagatedVersionStatus struct {
	// An opaque digest of the template.
	TemplateVersion string `json:"templateVersion"`
	// An opaque digest of all the patches.
	OverrideVersion string `json:"overridesVersion"`
	// Each member's copy.
	ClusterVersions []ClusterObjectVersion `json:"clusterVersions,omitempty"`
}

// ClusterObjectVersion is what was last written to one member.
type ClusterObjectVersion struct {
	// The member's name.
	ClusterName string `json:"clusterName"`
	// The copy's generation as gen:N, or its resource version as rv:N.
	Version string `json:"version"`
	// An opaque digest of what this member was sent.
	Hash string `json:"hash,omitempty"`
}
