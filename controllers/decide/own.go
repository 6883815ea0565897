package decide

import (
	"context"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	networkingv1alpha1 "github.com/flotilla-sh/flotilla/api/networking/v1alpha1"
	schedulingv1alpha1 "github.com/flotilla-sh/flotilla/api/scheduling/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/placement/record"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// The reasons of the problems of an object that some member has although no Placement would send it there now.
const (
	ReasonPlacementGone = "PlacementGone"
	ReasonNotInLocation = "NotInLocation"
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
	namespace := f.world.Namespace(binding.Namespace)
	members := f.markedMembers(namespace)
	if len(members) == 0 {
		f.problem(ReasonNoPlacementTarget, "A Placement selects namespace %s but has no member for it. Run \"kubectl describe placements\" to see why.", binding.Namespace)
		return f.previousPlacement(true)
	}
	own := placement{members: map[string]sets.Set[string]{corev1alpha1.PlacementController: members}, frozen: sets.New[string](), leads: true}
	f.applyRecord(&own, record.Of(namespace), binding)

	// A Placement keeps both members marked during its own moves. Only an object that a policy has just released
	// needs a handover, one that was unbound while its namespace moved, or one that a pinned workload may use.
	wasUnbound := f.previous.LostBinding != nil && orZero(f.previous.Binding).Via != corev1alpha1.BoundByPlacement
	if f.previous.Decision != nil || len(f.previous.Held) > 0 || wasUnbound || f.leavesPinnedWorkload(members, binding) {
		return f.withHandover(own, whole(members), binding)
	}
	return own
}

// applyRecord changes own for the members that have a namespace although no Placement would send it there now.
// One that has lost its Placement, or no longer matches its Location, keeps the copy that it has and gets no new one.
func (f *federation) applyRecord(own *placement, entries record.Record, binding corev1alpha1.Binding) {
	members, had := own.members[corev1alpha1.PlacementController], resource.PlacedBy(f.previous, corev1alpha1.PlacementController)
	unbound := sets.New[string]()
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		entry, member := entries[name], f.member(name)
		switch {
		case member == nil:
		case entry.Unbound && had.Has(name) && !f.withdrawOrdered(binding.Namespace):
			unbound.Insert(name)
			members.Insert(name)
			own.frozen.Insert(name)
		case members.Has(name) && entry.Unmatched(member) && had.Has(name):
			own.frozen.Insert(name)
			if !entry.Leaving {
				f.reportNotInLocation(name, binding.Namespace, "its copy there gets no edits")
			}
		case members.Has(name) && entry.Unmatched(member):
			members.Delete(name)
			if !entry.Leaving {
				f.reportNotInLocation(name, binding.Namespace, "it is not sent there")
			}
		}
		if entry.Pinned != "" && members.Has(name) {
			own.pinned = append(own.pinned, corev1alpha1.Pin{Cluster: name, Reason: corev1alpha1.PinnedByClaim, Message: entry.Pinned})
		}
	}
	// During a move both members have the namespace, and a Job or a CronJob would run in each. pinStartedJob keeps one that has started.
	if kind := f.ref.GroupKind; kind == resource.JobKind || kind == resource.CronJobKind {
		leaving := slices.DeleteFunc(members.UnsortedList(), func(name string) bool { return !entries[name].Leaving })
		if len(leaving) < len(members) {
			members.Delete(leaving...)
		}
	}
	if len(unbound) > 0 {
		own.lostBinding = &corev1alpha1.Binding{Via: binding.Via, Namespace: binding.Namespace}
		f.problem(ReasonPlacementGone, "No Placement sends namespace %s to %s any more, so its copies there stay and get no edits. Select it again, or remove them with \"%s\".",
			binding.Namespace, memberNames(unbound), f.withdrawCommand(binding.Namespace))
	}
}

func (f *federation) reportNotInLocation(member, namespace, effect string) {
	f.problemIn(member, ReasonNotInLocation, "The labels of %s no longer match the Location of namespace %s, so %s. Restore them, drain it, or run \"flotilla rebalance namespace/%[2]s\".",
		member, namespace, effect)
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
