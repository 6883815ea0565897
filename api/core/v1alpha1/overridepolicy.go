package v1alpha1

import (
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// OverridePolicy changes, member by member, the objects in its namespace that name
// it in the label kubeadmiral.io/override-policy-name.
//
// +genclient
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Namespaced,shortName=op
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=Objects,type=integer,JSONPath=`.status.refCount`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type OverridePolicy struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// What to change, and in which members.
	Spec OverridePolicySpec `json:"spec"`
	// How many objects use the policy.
	Status OverridePolicyStatus `json:"status,omitzero"`
}

// OverridePolicyList is a list of OverridePolicy objects.
//
// +kubebuilder:object:root=true
type OverridePolicyList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []OverridePolicy `json:"items"`
}

// ClusterOverridePolicy changes, member by member, the objects that name it in the
// label kubeadmiral.io/cluster-override-policy-name.
//
// +genclient
// +genclient:nonNamespaced
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,shortName=cop
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=Objects,type=integer,JSONPath=`.status.refCount`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type ClusterOverridePolicy struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// What to change, and in which members.
	Spec OverridePolicySpec `json:"spec"`
	// How many objects use the policy.
	Status OverridePolicyStatus `json:"status,omitzero"`
}

// ClusterOverridePolicyList is a list of ClusterOverridePolicy objects.
//
// +kubebuilder:object:root=true
type ClusterOverridePolicyList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []ClusterOverridePolicy `json:"items"`
}

// GenericOverridePolicy is a OverridePolicy or its cluster-scoped twin.
//
// +kubebuilder:object:generate=false
type GenericOverridePolicy interface {
	metav1.Object
	runtime.Object
	GetSpec() *OverridePolicySpec
	GetStatus() *OverridePolicyStatus
}

// GetSpec returns the spec, which the caller may change.
func (o *OverridePolicy) GetSpec() *OverridePolicySpec { return &o.Spec }

// GetStatus returns the status, which the caller may change.
func (o *OverridePolicy) GetStatus() *OverridePolicyStatus { return &o.Status }

// GetSpec returns the spec, which the caller may change.
func (o *ClusterOverridePolicy) GetSpec() *OverridePolicySpec { return &o.Spec }

// GetStatus returns the status, which the caller may change.
func (o *ClusterOverridePolicy) GetStatus() *OverridePolicyStatus { return &o.Status }

type (
	// GenericOverridePolicySpec is another name for OverridePolicySpec.
	GenericOverridePolicySpec = OverridePolicySpec
	// ClusterOverridePolicySpec is the spec of a ClusterOverridePolicy.
	ClusterOverridePolicySpec = OverridePolicySpec
)

// OverridePolicySpec lists changes to make in chosen members.
type OverridePolicySpec struct {
	// Rules run in order, each seeing the results of those before it.
	OverrideRules []OverrideRule `json:"overrideRules,omitempty"`
}

// OverrideRule makes some changes in some members.
type OverrideRule struct {
	// The members affected. Unset means all.
	TargetClusters *TargetClusters `json:"targetClusters,omitempty"`
	// The changes.
	Overriders *Overriders `json:"overriders,omitempty"`
}

// TargetClusters matches members that satisfy every part that is set.
type TargetClusters struct {
	// Member names.
	Clusters []string `json:"clusters,omitempty"`
	// Labels that a member must all have.
	ClusterSelector map[string]string `json:"clusterSelector,omitempty"`
	// Terms of which a member must match one.
	ClusterAffinity []ClusterSelectorTerm `json:"clusterAffinity,omitempty"`
}

// Overriders are applied in the order image, command, args, envs, annotations,
// labels, jsonpatch.
type Overriders struct {
	// Changes to parts of image names.
	Image []ImageOverrider `json:"image,omitempty"`
	// Changes to a container's command.
	Command []EntrypointOverrider `json:"command,omitempty"`
	// Changes to a container's arguments.
	Args []EntrypointOverrider `json:"args,omitempty"`
	// Changes to a container's environment.
	Envs []EnvOverrider `json:"envs,omitempty"`
	// Changes to the object's own annotations.
	Annotations []StringMapOverrider `json:"annotations,omitempty"`
	// Changes to the object's own labels.
	Labels []StringMapOverrider `json:"labels,omitempty"`
	// Changes to any field.
	JsonPatch []JsonPatchOverrider `json:"jsonpatch,omitempty"` //nolint:revive // The name that ported programs use.
}

// Operators of overriders.
const (
	OperatorAddIfAbsent = "addIfAbsent"
	OperatorAppend      = "append"
	OperatorOverwrite   = "overwrite"
	OperatorDelete      = "delete"
)

// Parts of an image name.
const (
	ImageRegistry   = "Registry"
	ImageRepository = "Repository"
	ImageTag        = "Tag"
	ImageDigest     = "Digest"
)

// ImageOverrider changes parts of image names.
type ImageOverrider struct {
	// The containers affected. Empty means all.
	ContainerNames []string `json:"containerNames,omitempty"`
	// A JSON Pointer to an image name, for any kind. It takes the place of containerNames.
	ImagePath string `json:"imagePath,omitempty"`
	// The changes, in order.
	Operations []Operation `json:"operations"`
}

// Operation changes one part of an image name.
type Operation struct {
	// The part to change.
	// +kubebuilder:validation:Enum=Registry;Repository;Tag;Digest
	ImageComponent string `json:"imageComponent"`
	// What to do. Unset means overwrite.
	// +kubebuilder:validation:Enum=addIfAbsent;overwrite;delete
	Operator string `json:"operator,omitempty"`
	// The part's new value.
	Value string `json:"value,omitempty"`
}

// EntrypointOverrider changes a container's command or arguments.
type EntrypointOverrider struct {
	// The container or init container affected.
	ContainerName string `json:"containerName"`
	// What to do. Unset means overwrite, which replaces the whole list.
	// +kubebuilder:validation:Enum=append;overwrite;delete
	Operator string `json:"operator,omitempty"`
	// The items to add, set or drop.
	Value []string `json:"value"`
}

// EnvOverrider changes a container's environment.
type EnvOverrider struct {
	// The container or init container affected.
	ContainerName string `json:"containerName"`
	// What to do. Unset means overwrite, which changes only variables that exist.
	// +kubebuilder:validation:Enum=addIfAbsent;overwrite;delete
	Operator string `json:"operator,omitempty"`
	// The variables, written as in a pod.
	Value []corev1.EnvVar `json:"value"`
}

// StringMapOverrider changes labels or annotations.
type StringMapOverrider struct {
	// What to do. Unset means overwrite, which changes only keys that exist.
	// +kubebuilder:validation:Enum=addIfAbsent;overwrite;delete
	Operator string `json:"operator,omitempty"`
	// The keys and their values.
	Value map[string]string `json:"value"`
}

// JsonPatchOverrider is one JSON Patch operation.
type JsonPatchOverrider struct { //nolint:revive // The name that ported programs use.
	// The operation. Unset means replace.
	Operator string `json:"operator,omitempty"`
	// A JSON Pointer to the field.
	Path string `json:"path"`
	// The operation's value.
	Value apiextensionsv1.JSON `json:"value,omitzero"`
}

// OverridePolicyStatus counts a policy's users.
type OverridePolicyStatus struct {
	GenericRefCountedStatus `json:",inline"`
}
