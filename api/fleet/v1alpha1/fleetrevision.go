package v1alpha1

import (
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
)

// FleetRevision lists the objects and override rules of one revision. The hub writes it,
// and deletes it once neither a member nor the history needs it.
//
// +genclient
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Namespaced
// +kubebuilder:printcolumn:name=Policy,type=string,JSONPath=`.spec.policy.name`
// +kubebuilder:printcolumn:name=Revision,type=integer,JSONPath=`.spec.revision`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type FleetRevision struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// The revision's objects.
	Spec FleetRevisionSpec `json:"spec"`
}

// FleetRevisionList is a list of FleetRevision objects.
//
// +kubebuilder:object:root=true
type FleetRevisionList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []FleetRevision `json:"items"`
}

// FleetRevisionSpec is all that is needed to give a member the revision, whether or not the hub still holds its sources.
type FleetRevisionSpec struct {
	// The policy that the unit is of.
	Policy corev1alpha1.PolicyReference `json:"policy"`
	// The revision's number, which rises with each change.
	Revision int64 `json:"revision"`
	// A random word that a unit's revisions share, so that no digest lets anyone guess a Secret.
	Salt string `json:"salt"`
	// Every member gets it at once: it is what they had before the stages were switched on, or what an uninstall has left.
	Baseline bool `json:"baseline,omitempty"`
	// The UIDs of the Jobs, hooks aside, that came with it.
	Jobs []types.UID `json:"jobs,omitempty"`
	// The objects, but for the Jobs, sorted by kind and name.
	Objects []RevisionObject `json:"objects,omitempty"`
	// The override policies that the objects name, as they were.
	OverridePolicies []RevisionOverridePolicy `json:"overridePolicies,omitempty"`
}

// RevisionObject is one object of a revision.
type RevisionObject struct {
	// The object's API group.
	Group string `json:"group,omitempty"`
	// The object's kind.
	Kind string `json:"kind"`
	// Empty for a cluster-scoped object.
	Namespace string `json:"namespace,omitempty"`
	// The object's name.
	Name string `json:"name"`
	// The UID that its copies are annotated with.
	UID types.UID `json:"uid"`
	// The name of the RevisionTemplate that holds it.
	Template string `json:"template"`
	// Equal for two versions that differ in no more than their replicas, generation and UID.
	Digest string `json:"digest"`
	// Its changes start no revision.
	Hook bool `json:"hook,omitempty"`
	// The labels and annotations of its federated object that steer delivery.
	Labels map[string]string `json:"labels,omitempty"`
	// See labels.
	Annotations map[string]string `json:"annotations,omitempty"`
	// What bound it, and which override policies it named.
	Binding *corev1alpha1.Binding `json:"binding,omitempty"`
	// The objects that accompany it.
	Needs []corev1alpha1.Need `json:"needs,omitempty"`
	// The patches that members had when it joined, where the override rules would give others. They take the rules' place there.
	Patches []corev1alpha1.ClusterReferenceWithPatches `json:"patches,omitempty"`
	// Where it was last placed, for when its source has gone. Unset means every member of the unit.
	Placement []RevisionPlacement `json:"placement,omitempty"`
	// It was last placed in no member.
	Unplaced bool `json:"unplaced,omitempty"`
	// The replicas that its source last asked for.
	Replicas *int64 `json:"replicas,omitempty"`
}

// RevisionPlacement is one member that an object was sent to.
type RevisionPlacement struct {
	// The member's name.
	Cluster string `json:"cluster"`
	// The member's replicas, if Divide or an override gave it a number of its own.
	Replicas *int64 `json:"replicas,omitempty"`
}

// RevisionOverridePolicy is an override policy as it was in one revision.
type RevisionOverridePolicy struct {
	// Which policy it is.
	Policy corev1alpha1.PolicyReference `json:"policy"`
	// Its rules.
	Spec corev1alpha1.OverridePolicySpec `json:"spec"`
}

// RevisionTemplate is one version of one object, which any number of revisions may share. The hub writes it.
//
// +genclient
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Namespaced
// +kubebuilder:printcolumn:name=Policy,type=string,JSONPath=`.spec.policy.name`
// +kubebuilder:printcolumn:name=Kind,type=string,JSONPath=`.spec.template.kind`
// +kubebuilder:printcolumn:name=Object,type=string,JSONPath=`.spec.template.metadata.name`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type RevisionTemplate struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// The object.
	Spec RevisionTemplateSpec `json:"spec"`
}

// RevisionTemplateList is a list of RevisionTemplate objects.
//
// +kubebuilder:object:root=true
type RevisionTemplateList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []RevisionTemplate `json:"items"`
}

// RevisionTemplateSpec holds one version of an object.
type RevisionTemplateSpec struct {
	// The policy that the unit is of.
	Policy corev1alpha1.PolicyReference `json:"policy"`
	// The template, as its federated object held it.
	Template apiextensionsv1.JSON `json:"template"`
}
