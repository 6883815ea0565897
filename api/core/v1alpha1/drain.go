package v1alpha1

// DrainTaint is the key of the NoExecute taint that "flotilla drain" sets.
// Besides moving work away, it takes the member out of the gateway's rotation.
const DrainTaint = "flotilla.sh/drain"

// LeaveDataAnnotation, on a drained member, lets workloads leave it without their bound volume claims.
const LeaveDataAnnotation = "flotilla.sh/leave-data"

// MemberClaims are the bound volume claims that one member holds of a workload.
type MemberClaims struct {
	// The member's name.
	Cluster string `json:"cluster"`
	// At most ten of the claims. Those that may not be left behind come first.
	Claims []BoundClaim `json:"claims,omitempty"`
	// The member does not let the hub list its claims, so it may hold some.
	Unreadable bool `json:"unreadable,omitempty"`
}

// BoundClaim is a PersistentVolumeClaim in a member.
type BoundClaim struct {
	// The claim's name.
	Name string `json:"name"`
	// The member's claim is annotated flotilla.sh/movable.
	Movable bool `json:"movable,omitempty"`
}
