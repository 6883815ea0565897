package decide

import (
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// ClaimUser is a workload, with what decides whether it may leave its volume claims in one member.
// A drain and a Placement both ask it, so that flotilla.sh/movable means the same to each.
type ClaimUser struct {
	// Versions are the source, and then the member's version of it if that differs.
	Versions []*unstructured.Unstructured
	// Recorded is what its federated object says of the member.
	Recorded corev1alpha1.MemberClaims
	// MovableOnHub reports whether the hub has a claim of that name which is annotated as movable.
	MovableOnHub func(claim string) bool
}

// Uses reports whether the workload mounts a claim, or is on record as having it.
func (u ClaimUser) Uses(claim string) bool {
	return slices.ContainsFunc(u.Recorded.Claims, func(recorded corev1alpha1.BoundClaim) bool { return recorded.Name == claim }) ||
		slices.ContainsFunc(u.Versions, func(version *unstructured.Unstructured) bool { return resource.UsesClaim(version, claim) })
}

// MayLeave reports whether the workload, the claim's template or the hub's claim is annotated as movable.
func (u ClaimUser) MayLeave(claim string) bool {
	fromMovableTemplate := slices.ContainsFunc(u.Versions, func(version *unstructured.Unstructured) bool {
		template := resource.ClaimTemplate(version, claim)
		return template != nil && resource.Movable(template)
	})
	return resource.Movable(u.Versions[0]) || fromMovableTemplate || u.MovableOnHub(claim)
}

// KeptBy returns the recorded claims that the workload may not leave.
func (u ClaimUser) KeptBy() (claims []string) {
	for _, claim := range u.Recorded.Claims {
		if !claim.Movable && !u.MayLeave(claim.Name) {
			claims = append(claims, claim.Name)
		}
	}
	return claims
}

// MayHaveUnseenData reports whether the workload names a claim that it may not leave, of which the hub
// knows nothing. seen says that the record is current. Such a workload stays, as if the claim were bound.
func (u ClaimUser) MayHaveUnseenData(seen bool) bool {
	if len(u.Recorded.Claims) > 0 || (seen && !u.Recorded.Unreadable) || resource.Movable(u.Versions[0]) {
		return false
	}
	return slices.ContainsFunc(u.Versions, func(version *unstructured.Unstructured) bool {
		return slices.ContainsFunc(resource.MountedClaims(version), func(claim string) bool { return !u.MovableOnHub(claim) }) ||
			slices.ContainsFunc(resource.ClaimTemplates(version), func(template *unstructured.Unstructured) bool { return !resource.Movable(template) })
	})
}
