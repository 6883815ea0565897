package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// RolloutAnnotation with the value RolloutImmediate sends an object's changes to all its members at once.
const (
	RolloutAnnotation = "flotilla.sh/rollout"
	RolloutImmediate  = "immediate"
)

// RolloutStrategy sends changes through the members in stages. The empty one takes one member at a time, and stops at the first failure.
//
// +structType=atomic
type RolloutStrategy struct {
	// The stages, in order. A member belongs to the first that matches it, and those in none form a last stage.
	// +kubebuilder:validation:MaxItems=32
	Stages []RolloutStage `json:"stages,omitempty"`
	// How long each member has to complete a revision, from when it gets it. Unset means 10m.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=64
	// +kubebuilder:validation:XValidation:rule="duration(self) > duration('0s')",message="must be a duration above zero, such as 30s or 5m"
	Deadline *metav1.Duration `json:"deadline,omitempty"`
	// How many members may fail, as a number or a percentage of all. Unset means none.
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:MaxLength=64
	// +kubebuilder:validation:XValidation:rule="type(self) == string || (self >= 0 && self <= 2147483647)",message="must be a number from 0 to 2147483647, or a percentage such as 25%"
	MaxFailures *intstr.IntOrString `json:"maxFailures,omitempty"`
	// What follows when more than that have failed. Unset means Pause.
	OnFailure OnFailure `json:"onFailure,omitempty"`
}

// RolloutStage is a group of members that get a change before those of later stages.
type RolloutStage struct {
	// The stage's name.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=63
	Name string `json:"name"`
	// Labels that a member must all have. Unset means every member that is left.
	ClusterSelector map[string]string `json:"clusterSelector,omitempty"`
	// How many members take the change at once, as a number or a percentage of the stage. Unset means 1.
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:MaxLength=64
	// +kubebuilder:validation:XValidation:rule="type(self) == string || (self >= 1 && self <= 2147483647)",message="must be a number from 1 to 2147483647, or a percentage such as 25%"
	MaxConcurrent *intstr.IntOrString `json:"maxConcurrent,omitempty"`
	// How long a member must stay complete to pass.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=64
	// +kubebuilder:validation:XValidation:rule="duration(self) >= duration('0s')",message="must be a duration such as 30s or 5m"
	Soak *metav1.Duration `json:"soak,omitempty"`
	// The stage starts only once a user has approved the revision for it.
	Approval bool `json:"approval,omitempty"`
}

// OnFailure is what a failed rollout does.
//
// +kubebuilder:validation:Enum=Pause;Rollback
type OnFailure string

// The answers to a failure.
const (
	OnFailurePause    OnFailure = "Pause"
	OnFailureRollback OnFailure = "Rollback"
)

// RolloutMembership puts an object in a unit. Each member then gets the version in its own revision, which need not be the template.
type RolloutMembership struct {
	// The namespace of the unit's FleetRollout.
	Namespace string `json:"namespace"`
	// The policy that the unit is of.
	Policy PolicyReference `json:"policy"`
	// The object is a hook, or only Jobs use it, so its changes start no revision.
	Hook bool `json:"hook,omitempty"`
	// The template is what the members had before the object joined. Edits wait until a revision has stored it.
	Joining bool `json:"joining,omitempty"`
}
