package decide

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

var builtinControllers = sets.New(
	corev1alpha1.SchedulerController, corev1alpha1.OverridePolicyController, corev1alpha1.NamespaceController,
	corev1alpha1.FollowerController, corev1alpha1.HPAController,
	corev1alpha1.PlacementController, resource.HandoverController, resource.RetainController, corev1alpha1.MultiClusterServiceController,
)

// place records one controller's members, leaving out those that have left the fleet.
func (f *federation) place(controller string, members sets.Set[string]) {
	entry := corev1alpha1.PlacementWithController{Controller: controller}
	for _, name := range sets.List(members) {
		if f.member(name) != nil {
			entry.Placement = append(entry.Placement, corev1alpha1.ClusterReference{Cluster: name})
		}
	}
	if len(entry.Placement) == 0 {
		return
	}
	f.spec.Placements = append(f.spec.Placements, entry)
	slices.SortFunc(f.spec.Placements, func(a, b corev1alpha1.PlacementWithController) int { return cmp.Compare(a.Controller, b.Controller) })
}

// keepOthersEntries carries over what third-party stages wrote.
func (f *federation) keepOthersEntries() {
	for _, entry := range f.previous.Placements {
		if !builtinControllers.Has(entry.Controller) {
			f.spec.Placements = append(f.spec.Placements, entry)
		}
	}
	for _, group := range f.previous.Overrides {
		if !builtinControllers.Has(group.Controller) {
			f.spec.Overrides = append(f.spec.Overrides, group)
		}
	}
}

// builtinEntries returns the placements and overrides that no third party wrote.
func builtinEntries(spec *corev1alpha1.GenericFederatedObjectSpec) corev1alpha1.GenericFederatedObjectSpec {
	return corev1alpha1.GenericFederatedObjectSpec{
		Placements: slices.DeleteFunc(slices.Clone(spec.Placements), func(p corev1alpha1.PlacementWithController) bool { return !builtinControllers.Has(p.Controller) }),
		Overrides:  slices.DeleteFunc(slices.Clone(spec.Overrides), func(o corev1alpha1.OverrideWithController) bool { return !builtinControllers.Has(o.Controller) }),
	}
}

// member finds a member by name; World sorts them.
func (f *federation) member(name string) *corev1alpha1.FederatedCluster {
	members := f.world.Members()
	i, found := slices.BinarySearchFunc(members, name, func(m *corev1alpha1.FederatedCluster, name string) int { return cmp.Compare(m.Name, name) })
	if !found {
		return nil
	}
	return members[i]
}

func (f *federation) joined() sets.Set[string] {
	names := sets.New[string]()
	for _, member := range f.world.Members() {
		if member.IsJoined() {
			names.Insert(member.Name)
		}
	}
	return names
}
