package decide

import (
	"context"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	networkingv1alpha1 "github.com/flotilla-sh/flotilla/api/networking/v1alpha1"
	schedulingv1alpha1 "github.com/flotilla-sh/flotilla/api/scheduling/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// placeOwn places an object by its own policy or Placement. Without either, it leads if it follows.
func (f *federation) placeOwn(ctx context.Context, binding corev1alpha1.Binding, lost *corev1alpha1.Binding, boundByNamespace, follows bool) placement {
	switch {
	case f.ref.GroupKind == resource.NamespaceKind:
		return f.placeNamespace(ctx, binding)
	case lost != nil:
		own := f.stall()
		own.frozen = own.allMembers()
		return own
	case binding.Policy != nil:
		return f.placeByPolicy(ctx, binding, boundByNamespace)
	case binding.Via == corev1alpha1.BoundByPlacement:
		return f.placeByNamespace(binding)
	}
	return placement{leads: follows}
}

// placeByNamespace sends an object to the members that Placements chose for a namespace.
func (f *federation) placeByNamespace(binding corev1alpha1.Binding) placement {
	members := f.markedMembers(f.world.Namespace(binding.Namespace))
	if len(members) == 0 {
		f.problem(ReasonNoPlacementTarget, "A Placement selects namespace %s but has no member for it. Run \"kubectl describe placements\" to see why.", binding.Namespace)
		return f.previousPlacement(true)
	}
	own := placement{members: map[string]sets.Set[string]{corev1alpha1.PlacementController: members}, leads: true}
	// A Placement keeps both members marked during its own moves. Only an object that a policy has just
	// released needs a handover, or one that a pinned workload may use.
	if f.previous.Decision != nil || len(f.previous.Held) > 0 || f.leavesPinnedWorkload(members, binding) {
		return f.withHandover(own, whole(members), binding)
	}
	return own
}

// previousPlacement repeats the stored members and replicas.
func (f *federation) previousPlacement(leads bool) placement {
	return placement{
		members: ownMembers(f.previous), decision: f.previous.Decision, held: f.previous.Held, pinned: f.previous.Pinned,
		replicas: patchesBy(f.previous, corev1alpha1.SchedulerController), frozen: resource.Frozen(f.previous), mayReturn: provisional(f.previous), leads: leads,
	}
}

// markedMembers returns the members that Placements currently send a namespace to.
func (f *federation) markedMembers(namespace *corev1.Namespace) sets.Set[string] {
	members := sets.New[string]()
	if namespace == nil || !hasMarks(namespace) {
		return members
	}
	for _, member := range f.world.Members() {
		if _, ok := namespace.Labels[schedulingv1alpha1.StateLabelPrefix+schedulingv1alpha1.ClusterKey(member.Name)]; ok {
			members.Insert(member.Name)
		}
	}
	return members
}

func hasMarks(namespace *corev1.Namespace) bool {
	for key := range namespace.Labels {
		if strings.HasPrefix(key, schedulingv1alpha1.StateLabelPrefix) {
			return true
		}
	}
	return false
}

// placeNamespace sends a namespace to every member. One that opts out goes
// only where its own policy or a Placement sends it.
func (f *federation) placeNamespace(ctx context.Context, binding corev1alpha1.Binding) placement {
	f.annotations[corev1alpha1.InternalConflictResolutionAnnotation] = corev1alpha1.ConflictResolutionAdopt
	f.annotations[corev1alpha1.InternalClustersToAdoptAnnotation] = `{"regexp":".*"}`
	if f.source.GetAnnotations()[corev1alpha1.OrphanAnnotation] != corev1alpha1.OrphanAll {
		f.annotations[corev1alpha1.InternalOrphanAnnotation] = corev1alpha1.OrphanAdopted
	}

	namespace := f.world.Namespace(f.ref.Name)
	if namespace != nil {
		f.problems = append(f.problems, DefaultPolicyProblems(f.world, namespace)...)
	}
	if !strings.HasPrefix(f.ref.Name, "kube-") && !corev1alpha1.AnnotationMayBeTrue(f.source.GetAnnotations(), corev1alpha1.NoAutoPropagationAnnotation) {
		return placement{members: map[string]sets.Set[string]{corev1alpha1.NamespaceController: f.joined()}}
	}
	own := placement{members: map[string]sets.Set[string]{}}
	if binding.Policy != nil {
		own = f.placeByPolicy(ctx, binding, false)
	}
	own.members[corev1alpha1.PlacementController] = f.markedMembers(namespace).Union(resource.PlacedBy(f.previous, corev1alpha1.PlacementController))
	return own
}

// multiClusterService returns the MultiClusterService that sends this Service to members, if any.
func (f *federation) multiClusterService() *networkingv1alpha1.MultiClusterService {
	if f.ref.GroupKind != resource.ServiceKind {
		return nil
	}
	service := f.world.MultiClusterService(f.ref.Namespace, f.ref.Name)
	if service == nil || service.DeletionTimestamp != nil || !service.Spec.Has(networkingv1alpha1.ExposureTypeCrossCluster) {
		return nil
	}
	return service
}
