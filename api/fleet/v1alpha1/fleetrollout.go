package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
)

// FleetRollout says which revision each member has of what one policy binds in one namespace.
// The hub makes it and writes its status. Users steer it through its spec.
//
// +genclient
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Namespaced,shortName=fro
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=Phase,type=string,JSONPath=`.status.phase`
// +kubebuilder:printcolumn:name=Revision,type=integer,JSONPath=`.status.revision`
// +kubebuilder:printcolumn:name=Stage,type=string,JSONPath=`.status.stage`
// +kubebuilder:printcolumn:name=Message,type=string,JSONPath=`.status.message`,priority=1
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type FleetRollout struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// The policy, and what users have asked for.
	Spec FleetRolloutSpec `json:"spec"`
	// Each stage, member and revision.
	Status FleetRolloutStatus `json:"status,omitzero"`
}

// FleetRolloutList is a list of FleetRollout objects.
//
// +kubebuilder:object:root=true
type FleetRolloutList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []FleetRollout `json:"items"`
}

// FleetRolloutSpec is what users have asked of a rollout.
type FleetRolloutSpec struct {
	// The policy that the unit is of.
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="cannot be changed"
	Policy corev1alpha1.PolicyReference `json:"policy"`
	// No further member gets a revision, a newer one included.
	Paused bool `json:"paused,omitempty"`
	// The stages that may start, each for one revision.
	// +kubebuilder:validation:MaxItems=64
	Approvals []Approval `json:"approvals,omitempty"`
	// The latest undo or retry.
	Request *RolloutRequest `json:"request,omitempty"`
}

// Approval lets one stage start one revision.
type Approval struct {
	// The revision's number.
	// +kubebuilder:validation:Minimum=1
	Revision int64 `json:"revision"`
	// The stage's name.
	// +kubebuilder:validation:MaxLength=63
	Stage string `json:"stage"`
}

// RolloutRequest is carried out once.
type RolloutRequest struct {
	// Any number but status.handledRequest.
	// +kubebuilder:validation:Minimum=1
	ID int64 `json:"id"`
	// Undo puts the last good revision back. Retry tries the latest revision again.
	Action RolloutAction `json:"action"`
	// The status.revision that the request is about. It does nothing once there is a newer one.
	Revision int64 `json:"revision"`
}

// RolloutAction is what a request asks for.
//
// +kubebuilder:validation:Enum=Undo;Retry
type RolloutAction string

// The actions.
const (
	ActionUndo  RolloutAction = "Undo"
	ActionRetry RolloutAction = "Retry"
)

// FleetRolloutStatus is the whole state of a rollout. A member gets what its entry here says.
type FleetRolloutStatus struct {
	// The generation of the spec that this status has acted on.
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// The ID of the last request that was carried out or declined.
	HandledRequest int64 `json:"handledRequest,omitempty"`
	// Progressing, WaitingForApproval, Paused, Failed, RolledBack or Complete.
	Phase RolloutPhase `json:"phase,omitempty"`
	// What it waits for, or why it has stopped, for people.
	Message string `json:"message,omitempty"`
	// Complete and Failed, for "kubectl wait".
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
	// The number of the latest revision.
	Revision int64 `json:"revision,omitempty"`
	// The last revision that went through every stage and has not been undone.
	GoodRevision int64 `json:"goodRevision,omitempty"`
	// The latest revision has had the real success without which it stays in the first stage.
	Proven bool `json:"proven,omitempty"`
	// Why the latest revision was stopped, for people.
	Failure string `json:"failure,omitempty"`
	// The unit has edits that are in no revision yet.
	Collecting bool `json:"collecting,omitempty"`
	// The name of the stage that is under way, or at which it stopped.
	Stage string `json:"stage,omitempty"`
	// The stages, in order.
	Stages []StageStatus `json:"stages,omitempty"`
	// The members, sorted by name.
	Members []RolloutMember `json:"members,omitempty"`
	// The Jobs that some member has yet to run, each with its revision.
	Jobs []RolloutJob `json:"jobs,omitempty"`
	// The stored revisions, oldest first.
	History []RevisionSummary `json:"history,omitempty"`
}

// RolloutPhase sums up a rollout.
type RolloutPhase string

// The phases.
const (
	RolloutProgressing        RolloutPhase = "Progressing"
	RolloutWaitingForApproval RolloutPhase = "WaitingForApproval"
	RolloutPaused             RolloutPhase = "Paused"
	RolloutFailed             RolloutPhase = "Failed"
	RolloutRolledBack         RolloutPhase = "RolledBack"
	RolloutComplete           RolloutPhase = "Complete"
)

// StageStatus is how far the latest revision has got in one stage.
type StageStatus struct {
	// The stage's name.
	Name string `json:"name"`
	// Empty, Waiting, WaitingForApproval, Progressing, Passed or Failed.
	State StageState `json:"state"`
	// What it waits for, for people.
	Message string `json:"message,omitempty"`
}

// StageState sums up a stage.
type StageState string

// The states of a stage.
const (
	StageEmpty              StageState = "Empty"
	StageWaiting            StageState = "Waiting"
	StageWaitingForApproval StageState = "WaitingForApproval"
	StageProgressing        StageState = "Progressing"
	StagePassed             StageState = "Passed"
	StageFailed             StageState = "Failed"
)

// RolloutMember is the revision that one member is to hold, and how it fares.
type RolloutMember struct {
	// The member's name.
	Cluster string `json:"cluster"`
	// The UID of its FederatedCluster.
	UID types.UID `json:"uid"`
	// The name of its stage.
	Stage string `json:"stage,omitempty"`
	// The revision that it is to hold. Unset means none, so nothing of the unit is written there.
	Revision int64 `json:"revision,omitempty"`
	// The latest revision that it has been given, if that is a later one. Its claims, volumes and CRDs stay at that.
	Reached int64 `json:"reached,omitempty"`
	// Revisions that it has left, whose other objects it has yet to remove.
	Leaving []int64 `json:"leaving,omitempty"`
	// Waiting, Updating, Soaking, Passed, Failed, PassedOver or RolledBack.
	State MemberState `json:"state,omitempty"`
	// Why it failed or is passed over, in one word, for scripts.
	Reason string `json:"reason,omitempty"`
	// What it waits for, or why it failed, for people.
	Message string `json:"message,omitempty"`
	// When it got its revision. Unset if it has been behind ever since.
	Since *metav1.MicroTime `json:"since,omitempty"`
	// Since when that revision has been complete there.
	CompleteSince *metav1.MicroTime `json:"completeSince,omitempty"`
	// When that revision stopped being complete there. Its deadline then counts from this.
	Lapsed *metav1.MicroTime `json:"lapsed,omitempty"`
	// How many pods it was to run when it was last complete in its soak, to tell scaling from a fault.
	Replicas int64 `json:"replicas,omitempty"`
	// The workloads that were not complete there before it got the revision. Those that are unchanged block nothing.
	AlreadyFailing []string `json:"alreadyFailing,omitempty"`
	// Some of its revision has been written there.
	Taken bool `json:"taken,omitempty"`
	// It had failed, and is being tried again where it stands.
	Retried bool `json:"retried,omitempty"`
	// It joined after its stage had passed, so it neither holds up the rollout nor fails it.
	Joined bool `json:"joined,omitempty"`
}

// MemberState is where one member stands in the latest revision's rollout.
type MemberState string

// The states of a member.
const (
	MemberWaiting    MemberState = "Waiting"
	MemberUpdating   MemberState = "Updating"
	MemberSoaking    MemberState = "Soaking"
	MemberPassed     MemberState = "Passed"
	MemberFailed     MemberState = "Failed"
	MemberPassedOver MemberState = "PassedOver"
	MemberRolledBack MemberState = "RolledBack"
)

// RolloutJob ties a Job to the revision with which members run it.
type RolloutJob struct {
	// The Job's name.
	Name string `json:"name"`
	// The Job's UID on the hub.
	UID types.UID `json:"uid"`
	// A member runs the Job once it has this revision or a later one.
	Revision int64 `json:"revision"`
	// Its revision was given up, so no further member runs it.
	Cancelled bool `json:"cancelled,omitempty"`
}

// RevisionSummary describes a revision without its content.
type RevisionSummary struct {
	// The revision's number.
	Revision int64 `json:"revision"`
	// When it was made.
	Created metav1.Time `json:"created"`
	// Complete, Failed, RolledBack or Superseded. Unset while it is under way.
	Outcome string `json:"outcome,omitempty"`
	// What differs from the revision before, for people.
	Changes string `json:"changes,omitempty"`
}
