package v1alpha1

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Placement picks one Location, then one member of it, and sends whole namespaces
// there.
//
// +genclient
// +genclient:nonNamespaced
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=kcp
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=Phase,type=string,JSONPath=`.status.phase`
// +kubebuilder:printcolumn:name=Location,type=string,JSONPath=`.status.selectedLocation.locationName`
// +kubebuilder:printcolumn:name=Cluster,type=string,JSONPath=`.status.selectedCluster`
// +kubebuilder:printcolumn:name=Ready,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type Placement struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Which namespaces, and which Locations may take them.
	Spec PlacementSpec `json:"spec,omitzero"`
	// The Location and member chosen.
	Status PlacementStatus `json:"status,omitzero"`
}

// PlacementList is a list of Placement objects.
//
// +kubebuilder:object:root=true
type PlacementList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []Placement `json:"items"`
}

// PlacementSpec matches namespaces with Locations.
type PlacementSpec struct {
	// Selectors over Locations' labels, of which one must match. None matches nothing; [{}] matches all.
	LocationSelectors []metav1.LabelSelector `json:"locationSelectors,omitempty"`
	// What the Location holds. Both spellings mean members.
	// +kubebuilder:default={group:"workload.kcp.io",version:"v1alpha1",resource:"synctargets"}
	LocationResource GroupVersionResource `json:"locationResource,omitzero"`
	// Selects namespaces by label. Unset matches none; {} matches all.
	NamespaceSelector *metav1.LabelSelector `json:"namespaceSelector,omitempty"`
	// Echoed in the status. The hub has one set of Locations, so it selects nothing.
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(:[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`
	LocationWorkspace string `json:"locationWorkspace,omitempty"`
}

// PlacementPhase sums up a Placement.
//
// +kubebuilder:validation:Enum=Pending;Bound;Unbound
type PlacementPhase string

// The phases of a Placement.
const (
	PlacementPending PlacementPhase = "Pending"
	PlacementUnbound PlacementPhase = "Unbound"
	PlacementBound   PlacementPhase = "Bound"
)

// PlacementStatus is what a Placement chose.
type PlacementStatus struct {
	// Pending without a Location, Unbound with one but no namespace, Bound with both.
	// +kubebuilder:default=Pending
	Phase PlacementPhase `json:"phase,omitempty"`
	// The Location chosen.
	SelectedLocation *LocationReference `json:"selectedLocation,omitempty"`
	// The member chosen.
	SelectedCluster string `json:"selectedCluster,omitempty"`
	// The last namespaceSelector that matched. It stays in force while the spec's is malformed or matches nothing.
	NamespaceSelector *metav1.LabelSelector `json:"namespaceSelector,omitempty"`
	// The last locationSelectors that matched the chosen Location. They tell an edit of the Placement from a change to the Location.
	LocationSelectors []metav1.LabelSelector `json:"locationSelectors,omitempty"`
	// The Location's last instanceSelector that matched the chosen member. It tells an edit of the Location from a change to the member.
	InstanceSelector *metav1.LabelSelector `json:"instanceSelector,omitempty"`
	// The last value of annotation flotilla.sh/rebalance that the hub has acted on.
	ObservedRebalance string `json:"observedRebalance,omitempty"`
	// Ready and Scheduled.
	Conditions []Condition `json:"conditions,omitempty"`
}

// LocationReference names a Location.
type LocationReference struct {
	// The Placement's locationWorkspace, or root.
	Path string `json:"path"`
	// The Location's name.
	LocationName string `json:"locationName"`
}

// ConditionType names one aspect of a Placement's state.
type ConditionType string

// ConditionSeverity says how much a false condition matters.
type ConditionSeverity string

// Condition is one aspect of a Placement's state.
type Condition struct {
	// The aspect described.
	Type ConditionType `json:"type"`
	// True, False or Unknown.
	Status corev1.ConditionStatus `json:"status"`
	// Error or Warning, while the status is False.
	Severity ConditionSeverity `json:"severity,omitempty"`
	// When the status last changed.
	LastTransitionTime metav1.Time `json:"lastTransitionTime"`
	// The cause in one word, for scripts.
	Reason string `json:"reason,omitempty"`
	// The cause, for people.
	Message string `json:"message,omitempty"`
	// The generation of the spec that this condition describes.
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
}

// Conditions of a Placement.
const (
	PlacementReady     ConditionType = "Ready"
	PlacementScheduled ConditionType = "Scheduled"
)

// Severities of false conditions.
const (
	ConditionSeverityError   ConditionSeverity = "Error"
	ConditionSeverityWarning ConditionSeverity = "Warning"
)

// Reasons of a Placement's conditions.
const (
	LocationNotFoundReason      = "LocationNotFound"
	LocationNotMatchReason      = "LocationNoMatch"
	LocationInvalidReason       = "LocationInvalid"
	InvalidSelectorReason       = "InvalidSelector"
	NamespaceNoMatchReason      = "NamespaceNoMatch"
	MemberUnmatchedReason       = "MemberUnmatched"
	UnknownLabelValueReason     = "UnknownLabelValue"
	BoundClaimReason            = "BoundClaim"
	ScheduleLocationNotFound    = "ScheduleLocationNotFound"
	ScheduleNoValidTargetReason = "NoValidTarget"
)

// Condition returns the Placement's condition of that type, or nil.
func (p *Placement) Condition(conditionType ConditionType) *Condition {
	for i := range p.Status.Conditions {
		if p.Status.Conditions[i].Type == conditionType {
			return &p.Status.Conditions[i]
		}
	}
	return nil
}
