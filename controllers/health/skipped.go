package health

import (
	"k8s.io/apimachinery/pkg/util/sets"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// Hub is what Skipped reads. Each method returns nil for what does not exist.
type Hub interface {
	Members() []*corev1alpha1.FederatedCluster
	Federated(resource.Ref) corev1alpha1.GenericFederatedObject
	PropagationPolicy(namespace, name string) *corev1alpha1.PropagationPolicySpec
}

// Skipped returns the placed members that an object's status does not wait for: those
// that are behind, as long as another one is current and the object does not wait for all.
func Skipped(hub Hub, federated corev1alpha1.GenericFederatedObject) sets.Set[string] {
	spec := federated.GetSpec()
	var behind []string
	for _, member := range hub.Members() {
		if IsBehind(member) && member.IsJoined() && resource.IsPlaced(spec, member.Name) {
			behind = append(behind, member.Name)
		}
	}
	if len(behind) == 0 || !anyCurrent(hub.Members(), spec) || waitsForAll(hub, federated, sets.New[resource.Ref]()) {
		return nil
	}
	return sets.New(behind...)
}

// anyCurrent does not count a member that only retains a copy which nothing there uses.
func anyCurrent(members []*corev1alpha1.FederatedCluster, spec *corev1alpha1.GenericFederatedObjectSpec) bool {
	active := resource.Placed(spec).Difference(resource.PlacedBy(spec, resource.RetainController))
	for _, member := range members {
		if active.Has(member.Name) && !IsBehind(member) {
			return true
		}
	}
	return false
}

// waitsForAll goes by an object's own policy, or its namespace's. One that has neither waits if any of its leaders does.
func waitsForAll(hub Hub, federated corev1alpha1.GenericFederatedObject, visited sets.Set[resource.Ref]) bool {
	spec := federated.GetSpec()
	if spec.Decision != nil && spec.Decision.Mode == corev1alpha1.SchedulingModeDivide {
		return true // The replicas of a member that is behind are really missing.
	}
	for _, binding := range []*corev1alpha1.Binding{spec.LostBinding, spec.Binding} {
		if binding != nil && binding.Policy != nil {
			policy := hub.PropagationPolicy(binding.Policy.Namespace, binding.Policy.Name)
			// A policy that has gone may have said Wait.
			return policy == nil || policy.AbsentMembers == corev1alpha1.AbsentMembersWait
		}
	}
	for _, follows := range spec.Follows {
		ref := resource.LeaderRef(follows)
		if leader := hub.Federated(ref); leader != nil && !visited.Has(ref) && waitsForAll(hub, leader, visited.Insert(ref)) {
			return true
		}
	}
	return false
}
