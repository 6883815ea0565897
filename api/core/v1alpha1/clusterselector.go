package v1alpha1

// ClusterSelectorTerm matches members that meet all of its requirements. An
// empty term matches none.
type ClusterSelectorTerm struct {
	// Requirements on the member's labels.
	MatchExpressions []ClusterSelectorRequirement `json:"matchExpressions,omitempty"`
	// Requirements on the member's fields, of which only metadata.name is known.
	MatchFields []ClusterSelectorRequirement `json:"matchFields,omitempty"`
}

// ClusterSelectorRequirement compares one label or field.
type ClusterSelectorRequirement struct {
	// The label or field.
	Key string `json:"key"`
	// The comparison.
	Operator ClusterSelectorOperator `json:"operator"`
	// What to compare with: none for Exists and DoesNotExist, one integer for Gt and Lt.
	Values []string `json:"values,omitempty"`
}

// ClusterSelectorOperator is a comparison.
//
// +kubebuilder:validation:Enum=In;NotIn;Exists;DoesNotExist;Gt;Lt
type ClusterSelectorOperator string

// The comparisons.
const (
	ClusterSelectorOpIn           ClusterSelectorOperator = "In"
	ClusterSelectorOpNotIn        ClusterSelectorOperator = "NotIn"
	ClusterSelectorOpExists       ClusterSelectorOperator = "Exists"
	ClusterSelectorOpDoesNotExist ClusterSelectorOperator = "DoesNotExist"
	ClusterSelectorOpGt           ClusterSelectorOperator = "Gt"
	ClusterSelectorOpLt           ClusterSelectorOperator = "Lt"
)
