package v1alpha1

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// PropagationPolicy chooses members for the objects in its namespace that name it
// in the label kubeadmiral.io/propagation-policy-name.
//
// +genclient
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Namespaced,shortName=pp
// +kubebuilder:subresource:status
// +kubebuilder:validation:XValidation:rule="size(self.metadata.name) <= 63",message="a policy is named in a label, so its name can have at most 63 characters"
// +kubebuilder:printcolumn:name=Mode,type=string,JSONPath=`.spec.schedulingMode`
// +kubebuilder:printcolumn:name=Strategy,type=string,JSONPath=`.spec.replicasStrategy`,priority=1
// +kubebuilder:printcolumn:name=Max-Clusters,type=integer,JSONPath=`.spec.maxClusters`,priority=1
// +kubebuilder:printcolumn:name=Objects,type=integer,JSONPath=`.status.refCount`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type PropagationPolicy struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Which members, and how many replicas in each.
	Spec PropagationPolicySpec `json:"spec"`
	// How many objects use the policy.
	Status PropagationPolicyStatus `json:"status,omitzero"`
}

// PropagationPolicyList is a list of PropagationPolicy objects.
//
// +kubebuilder:object:root=true
type PropagationPolicyList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []PropagationPolicy `json:"items"`
}

// ClusterPropagationPolicy chooses members for the objects that name it in the
// label kubeadmiral.io/cluster-propagation-policy-name.
//
// +genclient
// +genclient:nonNamespaced
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,shortName=cpp
// +kubebuilder:subresource:status
// +kubebuilder:validation:XValidation:rule="size(self.metadata.name) <= 63",message="a policy is named in a label, so its name can have at most 63 characters"
// +kubebuilder:printcolumn:name=Mode,type=string,JSONPath=`.spec.schedulingMode`
// +kubebuilder:printcolumn:name=Strategy,type=string,JSONPath=`.spec.replicasStrategy`,priority=1
// +kubebuilder:printcolumn:name=Max-Clusters,type=integer,JSONPath=`.spec.maxClusters`,priority=1
// +kubebuilder:printcolumn:name=Objects,type=integer,JSONPath=`.status.refCount`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type ClusterPropagationPolicy struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Which members, and how many replicas in each.
	Spec PropagationPolicySpec `json:"spec"`
	// How many objects use the policy.
	Status PropagationPolicyStatus `json:"status,omitzero"`
}

// ClusterPropagationPolicyList is a list of ClusterPropagationPolicy objects.
//
// +kubebuilder:object:root=true
type ClusterPropagationPolicyList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []ClusterPropagationPolicy `json:"items"`
}

// GenericPropagationPolicy is a PropagationPolicy or its cluster-scoped twin.
//
// +kubebuilder:object:generate=false
type GenericPropagationPolicy interface {
	metav1.Object
	runtime.Object
	GetSpec() *PropagationPolicySpec
	GetStatus() *PropagationPolicyStatus
}

// GetSpec returns the spec, which the caller may change.
func (o *PropagationPolicy) GetSpec() *PropagationPolicySpec { return &o.Spec }

// GetStatus returns the status, which the caller may change.
func (o *PropagationPolicy) GetStatus() *PropagationPolicyStatus { return &o.Status }

// GetSpec returns the spec, which the caller may change.
func (o *ClusterPropagationPolicy) GetSpec() *PropagationPolicySpec { return &o.Spec }

// GetStatus returns the status, which the caller may change.
func (o *ClusterPropagationPolicy) GetStatus() *PropagationPolicyStatus { return &o.Status }

// ClusterPropagationPolicySpec is the spec of a ClusterPropagationPolicy.
type ClusterPropagationPolicySpec = PropagationPolicySpec

// SchedulingMode says whether members share an object's replicas.
//
// +kubebuilder:validation:Enum=Duplicate;Divide
type SchedulingMode string

// The scheduling modes.
const (
	SchedulingModeDuplicate SchedulingMode = "Duplicate"
	SchedulingModeDivide    SchedulingMode = "Divide"
)

// ReplicasStrategy says how Divide splits replicas.
//
// +kubebuilder:validation:Enum=Binpack;Spread
type ReplicasStrategy string

// The ways to split replicas.
const (
	ReplicasStrategyBinpack ReplicasStrategy = "Binpack"
	ReplicasStrategySpread  ReplicasStrategy = "Spread"
)

// PropagationPolicySpec chooses members and splits replicas between them.
type PropagationPolicySpec struct {
	// The SchedulingProfile to use. Unset means the built-in plugins.
	SchedulingProfile string `json:"schedulingProfile,omitempty"`
	// Duplicate gives every chosen member the whole object. Divide splits its replicas.
	SchedulingMode SchedulingMode `json:"schedulingMode"`
	// Under Divide, Spread splits by weight and Binpack fills members in order of priority.
	// +kubebuilder:default=Spread
	ReplicasStrategy *ReplicasStrategy `json:"replicasStrategy,omitempty"`
	// Labels that a member must all have.
	ClusterSelector map[string]string `json:"clusterSelector,omitempty"`
	// Terms of which a member must match one.
	ClusterAffinity []ClusterSelectorTerm `json:"clusterAffinity,omitempty"`
	// Member taints that do not keep the object away.
	Tolerations []corev1.Toleration `json:"tolerations,omitempty"`
	// The most members to choose. Unset means no limit.
	MaxClusters *int64 `json:"maxClusters,omitempty"`
	// The only members allowed, each with its preferences. Empty allows all.
	Placements []DesiredPlacement `json:"placement,omitempty"`
	// Stops the ConfigMaps, Secrets and claims that a workload uses from going with it.
	DisableFollowerScheduling bool `json:"disableFollowerScheduling,omitempty"`
	// If set, replicas that a member cannot schedule move elsewhere.
	AutoMigration *AutoMigration `json:"autoMigration,omitempty"`
	// When to decide again, and how much may move then.
	// +kubebuilder:default={rescheduleWhen:{policyContentChanged:true}}
	ReschedulePolicy *ReschedulePolicy `json:"reschedulePolicy,omitempty"`
	// If set, work moves away from a member that stays not ready.
	Failover *Failover `json:"failover,omitempty"`
	// Under Duplicate, whether a source's status waits for members that are not ready or are paused. Unset means Skip.
	AbsentMembers AbsentMembers `json:"absentMembers,omitempty"`
	// If set, changes go through the members in stages. Unset means everywhere at once.
	Rollout *RolloutStrategy `json:"rollout,omitempty"`
}

// AbsentMembers says whether a rollout is complete without the members that are behind.
//
// +kubebuilder:validation:Enum=Skip;Wait
type AbsentMembers string

// The ways to treat a member that is behind.
const (
	AbsentMembersSkip AbsentMembers = "Skip"
	AbsentMembersWait AbsentMembers = "Wait"
)

// DesiredPlacement allows one member.
type DesiredPlacement struct {
	// The member's name.
	Cluster string `json:"cluster"`
	// The member's share of the replicas.
	Preferences Preferences `json:"preferences,omitzero"`
}

// Preferences shape one member's share.
type Preferences struct {
	// Replicas that the member gets before any are shared out.
	// +kubebuilder:validation:Minimum=0
	MinReplicas int64 `json:"minReplicas,omitempty"`
	// The most replicas that the member gets. Unset means no limit.
	// +kubebuilder:validation:Minimum=0
	MaxReplicas *int64 `json:"maxReplicas,omitempty"`
	// The member's share under Spread. If no member has one, free capacity decides.
	// +kubebuilder:validation:Minimum=0
	Weight *int64 `json:"weight,omitempty"`
	// Members with a higher priority are chosen, and filled, first.
	// +kubebuilder:validation:Minimum=0
	Priority *int64 `json:"priority,omitempty"`
}

// AutoMigration moves replicas that a member cannot schedule.
type AutoMigration struct {
	// When a replica counts as stuck.
	// +optional
	// +kubebuilder:default={podUnschedulableFor:"1m"}
	Trigger AutoMigrationTrigger `json:"when,omitzero"`
	// Go on asking for stuck replicas where they are, as well as elsewhere.
	// +optional
	// +kubebuilder:default=false
	KeepUnschedulableReplicas bool `json:"keepUnschedulableReplicas"`
}

// AutoMigrationTrigger says when a replica counts as stuck.
//
// +kubebuilder:validation:MinProperties=1
type AutoMigrationTrigger struct {
	// How long a pod must have been unschedulable.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=64
	// +kubebuilder:validation:XValidation:rule="duration(self) >= duration('0s')",message="must be a duration such as 30s or 5m"
	PodUnschedulableDuration *metav1.Duration `json:"podUnschedulableFor,omitempty"`
}

// ReschedulePolicy says when to decide again.
type ReschedulePolicy struct {
	// Keep the members first chosen.
	DisableRescheduling bool `json:"disableRescheduling,omitempty"`
	// Which changes lead to a new decision.
	Trigger *RescheduleTrigger `json:"rescheduleWhen,omitempty"`
	// How much a new decision may move.
	// +kubebuilder:default={}
	ReplicaRescheduling *ReplicaRescheduling `json:"replicaRescheduling,omitempty"`
}

// RescheduleTrigger lists the changes that lead to a new decision.
type RescheduleTrigger struct {
	// The policy is edited.
	// +optional
	// +kubebuilder:default=true
	PolicyContentChanged bool `json:"policyContentChanged"`
	// A member joins. Unset adds the member and moves no running replica. False keeps it out until a policy edit or a rebalance.
	// +optional
	ClusterJoined bool `json:"clusterJoined"`
	// A member's labels change. Unset adds a member that comes to match, and false keeps it out. Only true moves work off one that stops matching.
	// +optional
	ClusterLabelsChanged bool `json:"clusterLabelsChanged"`
	// The kinds that a member serves change.
	// +optional
	// +kubebuilder:default=false
	ClusterAPIResourcesChanged bool `json:"clusterAPIResourcesChanged"`

	// ClusterJoinedSet makes a false ClusterJoined explicit; without it, false means unset. Decoding sets it if the field is present.
	ClusterJoinedSet bool `json:"-"`
	// ClusterLabelsChangedSet does the same for ClusterLabelsChanged.
	ClusterLabelsChangedSet bool `json:"-"`
}

// ReplicaRescheduling limits what a new decision moves.
type ReplicaRescheduling struct {
	// Leave running replicas where they are, even if the weights now say otherwise.
	// +optional
	// +kubebuilder:default=true
	AvoidDisruption bool `json:"avoidDisruption"`
}

// Failover moves work away from a member that stays not ready.
type Failover struct {
	// How long the member must have been not ready. Unset means the hub's --failover-after.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=64
	// +kubebuilder:validation:XValidation:rule="duration(self) >= duration('0s')",message="must be a duration such as 30s or 5m"
	After *metav1.Duration `json:"after,omitempty"`
	// Move the work back when the member recovers.
	Failback bool `json:"failback,omitempty"`
}

// PropagationPolicyStatus counts a policy's users.
type PropagationPolicyStatus struct {
	GenericRefCountedStatus `json:",inline"`
}

// GenericRefCountedStatus counts the objects that use a policy.
type GenericRefCountedStatus struct {
	// How many objects use the policy.
	// +kubebuilder:validation:Minimum=0
	RefCount int64 `json:"refCount,omitempty"`
	// The same count, kind by kind.
	TypedRefCount []TypedRefCount `json:"typedRefCount,omitempty"`
}

// TypedRefCount counts the objects of one kind that use a policy.
type TypedRefCount struct {
	// The kind's API group.
	Group string `json:"group,omitempty"`
	// The kind's plural name.
	Resource string `json:"resource"`
	// How many objects.
	// +kubebuilder:validation:Minimum=0
	Count int64 `json:"count"`
}
