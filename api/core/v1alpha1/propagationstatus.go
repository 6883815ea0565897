package v1alpha1

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// GenericFederatedObjectStatus is how far delivery has got.
type GenericFederatedObjectStatus struct {
	// The generation of the spec that this status describes.
	SyncedGeneration int64 `json:"syncedGeneration,omitempty"`
	// Scheduled and Propagated.
	Conditions []GenericFederatedObjectCondition `json:"conditions,omitempty"`
	// The outcome in each member, sorted by name.
	Clusters []PropagationStatus `json:"clusters,omitempty"`
}

// FederatedObjectConditionType names one aspect of an object's progress.
type FederatedObjectConditionType string

// FederatedObjectConditionReason is a condition's cause in one word.
type FederatedObjectConditionReason string

// GenericFederatedObjectCondition is one aspect of an object's progress.
type GenericFederatedObjectCondition struct {
	// The aspect described.
	Type FederatedObjectConditionType `json:"type"`
	// True, False or Unknown.
	Status corev1.ConditionStatus `json:"status"`
	// When anything in this condition last changed.
	LastUpdateTime metav1.Time `json:"lastUpdateTime,omitzero"`
	// When the status last changed.
	LastTransitionTime metav1.Time `json:"lastTransitionTime,omitzero"`
	// The cause in one word, for scripts.
	Reason FederatedObjectConditionReason `json:"reason,omitempty"`
	// The cause, for people.
	Message string `json:"message,omitempty"`
}

// PropagationStatusType is the outcome of delivery to one member.
type PropagationStatusType string

// PropagationStatus is the outcome of delivery to one member.
type PropagationStatus struct {
	// The member's name.
	Cluster string `json:"cluster"`
	// OK, or what stands in the way.
	Status PropagationStatusType `json:"status"`
	// The copy's generation after the last write.
	LastObservedGeneration int64 `json:"lastObservedGeneration,omitempty"`
	// The cause and the way out, for people.
	Message string `json:"message,omitempty"`
	// With WaitingForTurn, the earlier revision whose version the member holds in good order.
	Revision int64 `json:"revision,omitempty"`
	// What is wrong with a copy that has been delivered, one entry for each reason.
	Problems []CopyProblem `json:"problems,omitempty"`
	// Set while the hub's changes do not reach the member.
	Behind *Behind `json:"behind,omitempty"`
}

// Behind says why a member gets no changes, and which version it was left with.
type Behind struct {
	// NotReady or Paused.
	Reason BehindReason `json:"reason"`
	// When the member fell behind.
	Since metav1.Time `json:"since,omitzero"`
	// The version of the object that the member last got, for people.
	Version string `json:"version,omitempty"`
	// That version is not the present one.
	Outdated bool `json:"outdated,omitempty"`
}

// BehindReason is why a member is behind.
type BehindReason string

// The reasons for which a member is behind.
const (
	BehindNotReady BehindReason = "NotReady"
	BehindPaused   BehindReason = "Paused"
)

// CopyProblem is a fault that a member reports of a copy, or of its pods.
type CopyProblem struct {
	// The cause in one word, for scripts.
	Reason string `json:"reason"`
	// The cause, for people.
	Message string `json:"message"`
	// One of the pods that have the fault.
	Pod string `json:"pod,omitempty"`
	// That pod's container, if the fault is of one.
	Container string `json:"container,omitempty"`
}

// Conditions of a FederatedObject.
const (
	PropagationConditionType FederatedObjectConditionType = "Propagated"
	ScheduledConditionType   FederatedObjectConditionType = "Scheduled"
)

// Reasons of the Propagated condition.
const (
	AggregateSuccess       FederatedObjectConditionReason = ""
	CheckClusters          FederatedObjectConditionReason = "CheckClusters"
	ClusterRetrievalFailed FederatedObjectConditionReason = "ClusterRetrievalFailed"
)

// Outcomes of delivery to one member.
const (
	ClusterPropagationOK        PropagationStatusType = "OK"
	ClusterNotReady             PropagationStatusType = "ClusterNotReady"
	WaitingForResume            PropagationStatusType = "WaitingForResume"
	WaitingForTurn              PropagationStatusType = "WaitingForTurn"
	Contested                   PropagationStatusType = "Contested"
	ClusterTerminating          PropagationStatusType = "ClusterTerminating"
	PendingCreate               PropagationStatusType = "PendingCreate"
	WaitingForRemoval           PropagationStatusType = "WaitingForRemoval"
	WaitingForCascadingDeletion PropagationStatusType = "WaitingForCascadingDeletion"
	AlreadyExists               PropagationStatusType = "AlreadyExists"
	ManagedLabelFalse           PropagationStatusType = "ManagedLabelFalse"
	CreationFailed              PropagationStatusType = "CreationFailed"
	CreationTimedOut            PropagationStatusType = "CreationTimedOut"
	UpdateFailed                PropagationStatusType = "UpdateFailed"
	UpdateTimedOut              PropagationStatusType = "UpdateTimedOut"
	DeletionFailed              PropagationStatusType = "DeletionFailed"
	DeletionTimedOut            PropagationStatusType = "DeletionTimedOut"
	LabelRemovalFailed          PropagationStatusType = "LabelRemovalFailed"
	LabelRemovalTimedOut        PropagationStatusType = "LabelRemovalTimedOut"
	CachedRetrievalFailed       PropagationStatusType = "CachedRetrievalFailed"
	RetrievalFailed             PropagationStatusType = "RetrievalFailed"
	ClientRetrievalFailed       PropagationStatusType = "ClientRetrievalFailed"
	VersionRetrievalFailed      PropagationStatusType = "VersionRetrievalFailed"
	ComputeResourceFailed       PropagationStatusType = "ComputeResourceFailed"
	ApplyOverridesFailed        PropagationStatusType = "ApplyOverridesFailed"
	FieldRetentionFailed        PropagationStatusType = "FieldRetentionFailed"
	FinalizerCheckFailed        PropagationStatusType = "FinalizerCheckFailed"
	SetLastReplicasetNameFailed PropagationStatusType = "SetLastReplicasetNameFailed"
)

// Occupied reports whether the member has somebody else's object where the copy would be.
func (t PropagationStatusType) Occupied() bool { return t == AlreadyExists || t == ManagedLabelFalse }

// Condition returns the condition of that type, or nil.
func (s *GenericFederatedObjectStatus) Condition(conditionType FederatedObjectConditionType) *GenericFederatedObjectCondition {
	for i := range s.Conditions {
		if s.Conditions[i].Type == conditionType {
			return &s.Conditions[i]
		}
	}
	return nil
}
