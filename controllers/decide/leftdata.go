package decide

import (
	"fmt"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/message"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// DataLeftBehind returns the warning for a decision that takes a workload, or some of its replicas,
// away from its bound volume claims. It is "" for any other, and if either object is nil.
func DataLeftBehind(stored, next corev1alpha1.GenericFederatedObject) string {
	if stored == nil || next == nil || len(stored.GetSpec().VolumeClaims) == 0 {
		return ""
	}
	before, after := stored.GetSpec(), next.GetSpec()
	left := destinations(before).Difference(destinations(after)).Union(givingReplicas(before.Decision, after.Decision))
	var places []string
	for _, entry := range before.VolumeClaims {
		withdrawal := resource.WithdrawalFrom(after, entry.Cluster)
		if left.Has(entry.Cluster) && !withdrawal.SourceDeleted && !withdrawal.Release {
			places = append(places, fmt.Sprintf("%s (%s)", entry.Cluster, RecordedClaims(entry)))
		}
	}
	if len(places) == 0 {
		return ""
	}
	return fmt.Sprintf("%s leaves its data behind in %s. The claims stay there, and pods in other members start without what they hold.",
		resource.SourceRef(stored), message.List(places, ", ", mostNamed))
}

// RecordedClaims names a member's claims in a message.
func RecordedClaims(entry corev1alpha1.MemberClaims) string {
	if len(entry.Claims) == 0 {
		return "volume claims that the hub may not list"
	}
	names := make([]string, len(entry.Claims))
	for i, claim := range entry.Claims {
		names[i] = claim.Name
	}
	return ClaimNames(names)
}

// destinations are the members that hold a copy once every handover has ended.
func destinations(spec *corev1alpha1.GenericFederatedObjectSpec) sets.Set[string] {
	members := sets.New[string]()
	for _, entry := range spec.Placements {
		if entry.Controller != resource.HandoverController {
			members = members.Union(resource.PlacedBy(spec, entry.Controller))
		}
	}
	return members
}

// givingReplicas returns the members whose share shrinks while another's grows.
func givingReplicas(before, after *corev1alpha1.Decision) sets.Set[string] {
	old, giving, taken := chosen(before), sets.New[string](), false
	for member, share := range chosen(after) {
		if had, was := old[member]; share != nil && (had != nil || !was) {
			taken = taken || *share > ptr.Deref(had, 0)
			if *share < ptr.Deref(had, 0) {
				giving.Insert(member)
			}
		}
	}
	if !taken {
		return nil
	}
	return giving
}
