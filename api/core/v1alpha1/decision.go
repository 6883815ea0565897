package v1alpha1

import (
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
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
	// The members that take the replicas over. Empty means all that are chosen.
	For []string `json:"for,omitempty"`
}

// FrozenCopies are copies that get no edits, and are repaired to the version that they had.
type FrozenCopies struct {
	// The members that hold them.
	Clusters []string `json:"clusters"`
	// Their version of the template. Unset means that it is still the present one.
	Template *apiextensionsv1.JSON `json:"template,omitempty"`
	// Their version was too large to store beside the present one, so they are not repaired.
	Unrecorded bool `json:"unrecorded,omitempty"`
}

// Pin keeps a workload in a member that it would otherwise leave.
type Pin struct {
	// The member's name.
	Cluster string `json:"cluster"`
	// JobStarted or BoundClaim.
	Reason string `json:"reason"`
	// The cause and the way out, for people.
	Message string `json:"message,omitempty"`
}

// The reasons of a Pin.
const (
	PinnedByJob   = "JobStarted"
	PinnedByClaim = "BoundClaim"
)

// Withdrawal orders one member's copy removed.
type Withdrawal struct {
	// The member's name.
	Cluster string `json:"cluster"`
	// Leave the copy running, no longer managed, instead of deleting it.
	Release bool `json:"release,omitempty"`
	// The user has deleted the source. Otherwise the copy only moves or is withdrawn, and its data stays.
	SourceDeleted bool `json:"sourceDeleted,omitempty"`
	// The member may get the copy back when it returns, so nothing is removed until that has been decided.
	Provisional bool `json:"provisional,omitempty"`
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
