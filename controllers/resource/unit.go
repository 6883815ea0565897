package resource

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
)

// RolloutKind is the kind in the Ref of a unit.
var RolloutKind = fleetv1alpha1.Kind("FleetRollout")

// UnitRef names the FleetRollout of what a policy binds in a namespace. No two policies share one.
func UnitRef(namespace string, policy corev1alpha1.PolicyReference) Ref {
	name := policy.Name
	if policy.Namespace == "" {
		name = "cluster." + name
	} else if strings.HasPrefix(name, "cluster.") || strings.HasPrefix(name, "policy.") {
		name = "policy." + name
	}
	return Ref{RolloutKind, namespace, name}
}

// UnitOf returns the unit of a federated object, which may be nil. It reports false if its changes go everywhere at once.
func UnitOf(federated corev1alpha1.GenericFederatedObject) (Ref, bool) {
	if federated == nil || federated.GetSpec().Rollout == nil {
		return Ref{}, false
	}
	membership := federated.GetSpec().Rollout
	return UnitRef(membership.Namespace, membership.Policy), true
}

// RevisionRef names an object of a revision.
func RevisionRef(object fleetv1alpha1.RevisionObject) Ref {
	return Ref{schema.GroupKind{Group: object.Group, Kind: object.Kind}, object.Namespace, object.Name}
}

// RolloutEntry returns a member's entry in a rollout, which may be nil.
func RolloutEntry(rollout *fleetv1alpha1.FleetRollout, member *corev1alpha1.FederatedCluster) (fleetv1alpha1.RolloutMember, bool) {
	if rollout != nil {
		entries := rollout.Status.Members
		at, found := slices.BinarySearchFunc(entries, member.Name, func(entry fleetv1alpha1.RolloutMember, name string) int { return strings.Compare(entry.Cluster, name) })
		if found && entries[at].UID == member.UID {
			return entries[at], true
		}
	}
	return fleetv1alpha1.RolloutMember{}, false
}
