package v1alpha1

// Labels on a Namespace that name a policy for everything in it: one in that
// namespace, else a cluster-wide one.
const (
	DefaultPropagationPolicyLabel = "flotilla.sh/propagation-policy"
	DefaultOverridePolicyLabel    = "flotilla.sh/override-policy"
)

// EnableFollowerSchedulingAnnotation is "true" on a federated object that others may follow.
const EnableFollowerSchedulingAnnotation = "internal.kubeadmiral.io/enable-follower-scheduling"

// BindingSource is where an object's binding comes from.
type BindingSource string

// The ways in which an object is bound, in order of precedence.
const (
	BoundByLabel     BindingSource = "Label"
	BoundByNamespace BindingSource = "Namespace"
	BoundByPlacement BindingSource = "Placement"
)

// Binding says what sends an object to members on its own account.
type Binding struct {
	// Label for the object's own label, Namespace for a namespace's default
	// policy, or Placement. Empty if the object only accompanies others.
	Via BindingSource `json:"via,omitempty"`
	// The namespace whose default policy or Placement applies.
	Namespace string `json:"namespace,omitempty"`
	// The propagation policy named, whether or not it exists.
	Policy *PolicyReference `json:"policy,omitempty"`
	// The override policies named, in the order they apply.
	OverridePolicies []PolicyReference `json:"overridePolicies,omitempty"`
}

// PolicyReference names a propagation or override policy.
type PolicyReference struct {
	// The policy's kind.
	Kind string `json:"kind"`
	// Empty for a cluster-wide policy.
	Namespace string `json:"namespace,omitempty"`
	// The policy's name.
	Name string `json:"name"`
}

// Need is an object that another refers to. If it is on the hub, it goes to the same members first.
type Need struct {
	// The object's API group.
	Group string `json:"group,omitempty"`
	// The object's kind.
	Kind string `json:"kind"`
	// Empty for a cluster-scoped object.
	Namespace string `json:"namespace,omitempty"`
	// The object's name.
	Name string `json:"name"`
	// The members that need it, when only their copies refer to it. Empty means all.
	Clusters []string `json:"clusters,omitempty"`
	// It is not on the hub, so the objects that it replaced are still needed.
	Unresolved bool `json:"unresolved,omitempty"`
}
