package decide

import (
	"cmp"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	networkingv1alpha1 "github.com/flotilla-sh/flotilla/api/networking/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/message"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

var builtinControllers = sets.New(
	corev1alpha1.SchedulerController, corev1alpha1.OverridePolicyController, corev1alpha1.NamespaceController,
	corev1alpha1.FollowerController, corev1alpha1.HPAController,
	corev1alpha1.PlacementController, resource.HandoverController, resource.RetainController, corev1alpha1.MultiClusterServiceController,
)

// IsBuiltinController reports whether the hub itself writes a controller's entries in a federated object.
func IsBuiltinController(name string) bool { return builtinControllers.Has(name) }

// placement is where an object goes on its own account, apart from following others.
type placement struct {
	// members has the members by the controller that chose them.
	members  map[string]sets.Set[string]
	decision *corev1alpha1.Decision
	held     []corev1alpha1.HeldReplicas
	pinned   []corev1alpha1.Pin
	// frozen are those of the members that get no edits.
	frozen sets.Set[string]
	// lostBinding is set if some of the frozen members have lost their Placement, while others still have one.
	lostBinding *corev1alpha1.Binding
	// mayReturn are the failed members that get the object back when they recover.
	mayReturn sets.Set[string]
	// replicas are the patches that give each member its share.
	replicas []corev1alpha1.ClusterReferenceWithPatches
	// leads says that the objects which this one refers to follow it.
	leads bool
	// stalled says that the members could not be decided, and are the previous ones.
	stalled bool
}

func (p placement) allMembers() sets.Set[string] { return union(p.members) }

// ownMembers returns the members that an object's own binding has placed it in, by controller.
func ownMembers(spec *corev1alpha1.GenericFederatedObjectSpec) map[string]sets.Set[string] {
	members := map[string]sets.Set[string]{}
	for _, controller := range []string{corev1alpha1.SchedulerController, corev1alpha1.PlacementController, resource.HandoverController} {
		members[controller] = resource.PlacedBy(spec, controller)
	}
	return members
}

func union[K comparable](groups map[K]sets.Set[string]) sets.Set[string] {
	all := sets.New[string]()
	for _, members := range groups {
		maps.Copy(all, members)
	}
	return all
}

// addPlacements records the members that each built-in controller asks for.
func (f *federation) addPlacements(spec *corev1alpha1.GenericFederatedObjectSpec, own placement, leaders leaders, service *networkingv1alpha1.MultiClusterService) {
	for controller, members := range own.members {
		f.addPlacement(spec, controller, members)
	}
	spec.Decision, spec.Held, spec.Pinned = own.decision, own.held, own.pinned
	addOverrides(spec, corev1alpha1.SchedulerController, own.replicas)

	f.addPlacement(spec, corev1alpha1.FollowerController, union(leaders.members))
	spec.Follows = f.follows(leaders)

	if service != nil {
		f.addPlacement(spec, corev1alpha1.MultiClusterServiceController, f.serviceMembers(service))
	}
	// A claim or a volume stays wherever it has been, since its data is never copied. A CRD
	// stays too: deleting it would delete every resource of its kind, the member's own included.
	if kind := f.ref.GroupKind; (resource.IsStorage(kind) || kind == resource.CRDKind) && !f.dryRun() {
		f.addPlacement(spec, resource.RetainController, resource.Placed(f.previous).Difference(resource.Placed(spec)))
	}
}

// serviceMembers returns the members that provide or consume a MultiClusterService.
func (f *federation) serviceMembers(service *networkingv1alpha1.MultiClusterService) sets.Set[string] {
	before, providers, consumers := resource.PlacedBy(f.previous, corev1alpha1.MultiClusterServiceController), service.Spec.Providers(), service.Spec.Consumers()
	if resource.KeptOnHub(f.source) {
		return before
	}
	if len(providers) == 0 || len(consumers) == 0 {
		// A member that is joining again has not left.
		return f.joined().Union(before)
	}
	listed := slices.Concat(providers, consumers)
	members := f.joined().Intersection(sets.New(listed...))
	for member := range before {
		if slices.Contains(listed, member) || message.Misspells(listed, member, func(name string) bool { return f.member(name) != nil }) {
			members.Insert(member)
		}
	}
	return members
}

// addPlacement records one controller's members, leaving out those that have left the fleet.
func (f *federation) addPlacement(spec *corev1alpha1.GenericFederatedObjectSpec, controller string, members sets.Set[string]) {
	entry := corev1alpha1.PlacementWithController{Controller: controller}
	for _, name := range sets.List(members) {
		if f.member(name) != nil {
			entry.Placement = append(entry.Placement, corev1alpha1.ClusterReference{Cluster: name})
		}
	}
	if len(entry.Placement) > 0 {
		spec.Placements = append(spec.Placements, entry)
		slices.SortFunc(spec.Placements, func(a, b corev1alpha1.PlacementWithController) int { return cmp.Compare(a.Controller, b.Controller) })
	}
}

// entries returns a spec with only the placements and overrides that built-in controllers wrote, or only the others.
func entries(spec *corev1alpha1.GenericFederatedObjectSpec, builtin bool) *corev1alpha1.GenericFederatedObjectSpec {
	return &corev1alpha1.GenericFederatedObjectSpec{
		Placements: slices.DeleteFunc(slices.Clone(spec.Placements), func(p corev1alpha1.PlacementWithController) bool {
			return builtinControllers.Has(p.Controller) != builtin
		}),
		Overrides: slices.DeleteFunc(slices.Clone(spec.Overrides), func(o corev1alpha1.OverrideWithController) bool {
			return builtinControllers.Has(o.Controller) != builtin
		}),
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
