package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Decision is the scheduler's choice of members for one object.
type Decision struct {
	// PropagationPolicy or ClusterPropagationPolicy.
	PolicyKind string `json:"policyKind,omitempty"`
	// The policy that was followed.
	PolicyName string `json:"policyName,omitempty"`
	// The mode in effect.
	Mode SchedulingMode `json:"mode,omitempty"`
	// Every member considered, chosen or not.
	Members []MemberDecision `json:"members,omitempty"`
	// Replicas that no member could take.
	Unplaced int64 `json:"unplaced,omitempty"`
	// An opaque digest of the inputs, so that a restart moves nothing.
	Triggers string `json:"triggers,omitempty"`
}

// MemberDecision says why one member was chosen or left out.
type MemberDecision struct {
	// The member's name.
	Cluster string `json:"cluster"`
	// Whether the member gets a copy.
	Chosen bool `json:"chosen,omitempty"`
	// The member's share under Divide.
	Replicas *int64 `json:"replicas,omitempty"`
	// The cause in one word, for scripts.
	Reason string `json:"reason,omitempty"`
	// The cause, for people.
	Message string `json:"message,omitempty"`
}

// HeldReplicas keeps a member's replicas during a move.
type HeldReplicas struct {
	// The member that is handing over.
	Cluster string `json:"cluster"`
	// How many it keeps. Unset means the whole object.
	Replicas *int64 `json:"replicas,omitempty"`
	// When the handover began.
	Since metav1.Time `json:"since,omitzero"`
}

// Withdrawal orders one member's copy removed.
type Withdrawal struct {
	// The member's name.
	Cluster string `json:"cluster"`
	// Leave the copy running, no longer managed, instead of deleting it.
	Release bool `json:"release,omitempty"`
}

// Problem is something that the user must put right.
type Problem struct {
	// The cause in one word, for scripts.
	Reason string `json:"reason"`
	// The cause and the way out, for people.
	Message string `json:"message,omitempty"`
	// The one member affected. Unset means all of them.
	Cluster string `json:"cluster,omitempty"`
}
