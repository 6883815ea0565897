package v1alpha1

import (
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
)

// FederatedObject records where one namespaced object goes, why, and how far it
// has got. The hub writes it.
//
// +genclient
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Namespaced,shortName=fo
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=Policy,type=string,JSONPath=`.spec.decision.policyName`
// +kubebuilder:printcolumn:name=Scheduled,type=string,JSONPath=`.status.conditions[?(@.type=="Scheduled")].status`
// +kubebuilder:printcolumn:name=Propagated,type=string,JSONPath=`.status.conditions[?(@.type=="Propagated")].status`
// +kubebuilder:printcolumn:name=Reason,type=string,JSONPath=`.status.conditions[?(@.type=="Propagated")].reason`
// +kubebuilder:printcolumn:name=Message,type=string,JSONPath=`.status.conditions[?(@.type=="Propagated")].message`,priority=1
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type FederatedObject struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// The object, its members and each member's patches.
	Spec GenericFederatedObjectSpec `json:"spec"`
	// The outcome in each member.
	Status GenericFederatedObjectStatus `json:"status,omitzero"`
}

// FederatedObjectList is a list of FederatedObject objects.
//
// +kubebuilder:object:root=true
type FederatedObjectList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []FederatedObject `json:"items"`
}

// ClusterFederatedObject records where one cluster-scoped object goes, why, and
// how far it has got. The hub writes it.
//
// +genclient
// +genclient:nonNamespaced
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,shortName=cfo
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=Policy,type=string,JSONPath=`.spec.decision.policyName`
// +kubebuilder:printcolumn:name=Scheduled,type=string,JSONPath=`.status.conditions[?(@.type=="Scheduled")].status`
// +kubebuilder:printcolumn:name=Propagated,type=string,JSONPath=`.status.conditions[?(@.type=="Propagated")].status`
// +kubebuilder:printcolumn:name=Reason,type=string,JSONPath=`.status.conditions[?(@.type=="Propagated")].reason`
// +kubebuilder:printcolumn:name=Message,type=string,JSONPath=`.status.conditions[?(@.type=="Propagated")].message`,priority=1
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type ClusterFederatedObject struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// The object, its members and each member's patches.
	Spec GenericFederatedObjectSpec `json:"spec"`
	// The outcome in each member.
	Status GenericFederatedObjectStatus `json:"status,omitzero"`
}

// ClusterFederatedObjectList is a list of ClusterFederatedObject objects.
//
// +kubebuilder:object:root=true
type ClusterFederatedObjectList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []ClusterFederatedObject `json:"items"`
}

// GenericFederatedObject is a FederatedObject or its cluster-scoped twin.
//
// +kubebuilder:object:generate=false
type GenericFederatedObject interface {
	metav1.Object
	runtime.Object
	GetSpec() *GenericFederatedObjectSpec
	GetStatus() *GenericFederatedObjectStatus
}

// GetSpec returns the spec, which the caller may change.
func (o *FederatedObject) GetSpec() *GenericFederatedObjectSpec { return &o.Spec }

// GetStatus returns the status, which the caller may change.
func (o *FederatedObject) GetStatus() *GenericFederatedObjectStatus { return &o.Status }

// GetSpec returns the spec, which the caller may change.
func (o *ClusterFederatedObject) GetSpec() *GenericFederatedObjectSpec { return &o.Spec }

// GetStatus returns the status, which the caller may change.
func (o *ClusterFederatedObject) GetStatus() *GenericFederatedObjectStatus { return &o.Status }

type (
	// FederatedObjectSpec is the spec of a FederatedObject.
	FederatedObjectSpec = GenericFederatedObjectSpec
	// ClusterFederatedObjectSpec is the spec of a ClusterFederatedObject.
	ClusterFederatedObjectSpec = GenericFederatedObjectSpec
)

// GenericFederatedObjectSpec is all that is needed to make each member's copy.
type GenericFederatedObjectSpec struct {
	// The source object, without its status and what only the hub needs.
	Template apiextensionsv1.JSON `json:"template"`
	// Patches for single members, grouped by the controller that made them.
	Overrides []OverrideWithController `json:"overrides,omitempty"`
	// Members chosen by each controller. The object goes to all of them.
	Placements []PlacementWithController `json:"placements,omitempty"`
	// Workloads that this object accompanies.
	Follows []LeaderReference `json:"follows,omitempty"`
	// The scheduler's last decision, with its reasons.
	Decision *Decision `json:"decision,omitempty"`
	// What binds the source, and which policies it names.
	Binding *Binding `json:"binding,omitempty"`
	// What bound the source, while its copies wait to be bound again or withdrawn.
	LostBinding *Binding `json:"lostBinding,omitempty"`
	// Objects that this one refers to, and that accompany it.
	Needs []Need `json:"needs,omitempty"`
	// Replicas kept where they are until their replacements are ready.
	Held []HeldReplicas `json:"held,omitempty"`
	// Members that a workload stays in, though it was asked to move.
	Pinned []Pin `json:"pinned,omitempty"`
	// The members that hold bound volume claims of a workload, those that it has left included.
	VolumeClaims []MemberClaims `json:"volumeClaims,omitempty"`
	// Copies that stay and get no edits.
	Frozen []FrozenCopies `json:"frozen,omitempty"`
	// Members whose copy is yet to be removed or released.
	Withdrawn []Withdrawal `json:"withdrawn,omitempty"`
	// When a Job was made, or when what another workload runs last changed.
	Changed *Moment `json:"changed,omitempty"`
	// The unit that the object's changes go through the stages with.
	Rollout *RolloutMembership `json:"rollout,omitempty"`
	// What keeps the object from being placed or patched as asked.
	Problems []Problem `json:"problems,omitempty"`
}

// PlacementWithController is one controller's choice of members.
type PlacementWithController struct {
	// The controller that chose.
	Controller string `json:"controller"`
	// The members, sorted by name.
	Placement []ClusterReference `json:"placement"`
}

// ClusterReference names a member.
type ClusterReference struct {
	// The member's name.
	Cluster string `json:"cluster"`
}

// OverrideWithController is one controller's patches.
type OverrideWithController struct {
	// The controller that made the patches.
	Controller string `json:"controller"`
	// The patches, member by member.
	Override []ClusterReferenceWithPatches `json:"clusters"`
}

// ClusterReferenceWithPatches is the patches for one member.
type ClusterReferenceWithPatches struct {
	// The member's name.
	Cluster string `json:"cluster"`
	// JSON Patch operations, applied in order.
	Patches []OverridePatch `json:"patches,omitempty"`
}

// OverridePatches is a JSON Patch.
type OverridePatches []OverridePatch

// OverridePatch is one JSON Patch operation.
type OverridePatch struct {
	// The operation. Unset means replace.
	Op string `json:"op,omitempty"`
	// A JSON Pointer to the field.
	Path string `json:"path"`
	// The operation's value.
	Value apiextensionsv1.JSON `json:"value,omitzero"`
}

// LeaderReference names a workload that another object accompanies.
type LeaderReference struct {
	// The workload's API group.
	Group string `json:"group,omitempty"`
	// The workload's kind.
	Kind string `json:"kind"`
	// The workload's namespace.
	Namespace string `json:"namespace,omitempty"`
	// The workload's name.
	Name string `json:"name"`
}

// TemplateObject decodes the template.
func (s *GenericFederatedObjectSpec) TemplateObject() (*unstructured.Unstructured, error) {
	return DecodeTemplate(s.Template)
}

// Clusters returns every member that some controller chose, sorted.
func (s *GenericFederatedObjectSpec) Clusters() []string {
	var names []string
	for _, placement := range s.Placements {
		for _, member := range placement.Placement {
			names = append(names, member.Cluster)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
