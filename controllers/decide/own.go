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

// placeOwn places an object on its own account, as against following another.
func (f *federation) placeOwn(ctx context.Context, binding corev1alpha1.Binding) {
	switch {
	case f.ref.GroupKind == resource.NamespaceKind:
		f.placeNamespace(ctx, binding)
	case binding.Policy != nil:
		f.schedule(ctx, binding)
	case binding.Via == corev1alpha1.BoundByPlacement:
		f.sweep(binding.Namespace)
	}
}

func (f *federation) sweep(namespace string) {
	f.leads = true
	members := f.marked(f.world.Namespace(namespace))
	if len(members) == 0 {
		f.problem(ReasonNoPlacementTarget, "A Placement selects namespace %s but has no member for it. Run \"kubectl describe placements\" to see why.", namespace)
		f.keepOwn()
		return
	}
	f.place(corev1alpha1.PlacementController, members)
	// A Placement moves in its own way; only an object that a policy hands back to it is held.
	if f.previous.Decision != nil || len(f.previous.Held) > 0 {
		f.handOver(whole(members))
	}
}

// marked returns the members that Placements currently send a namespace to.
func (f *federation) marked(namespace *corev1.Namespace) sets.Set[string] {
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
func (f *federation) placeNamespace(ctx context.Context, binding corev1alpha1.Binding) {
	f.notes[corev1alpha1.InternalConflictResolutionAnnotation] = corev1alpha1.ConflictResolutionAdopt
	f.notes[corev1alpha1.InternalClustersToAdoptAnnotation] = `{"regexp":".*"}`
	if f.source.GetAnnotations()[corev1alpha1.OrphanAnnotation] != corev1alpha1.OrphanAll {
		f.notes[corev1alpha1.InternalOrphanAnnotation] = corev1alpha1.OrphanAdopted
	}

	namespace := f.world.Namespace(f.ref.Name)
	if namespace != nil {
		f.spec.Problems = append(f.spec.Problems, DefaultPolicyProblems(f.world, namespace)...)
	}
	if !strings.HasPrefix(f.ref.Name, "kube-") && f.source.GetAnnotations()[corev1alpha1.NoAutoPropagationAnnotation] != "true" {
		f.place(corev1alpha1.NamespaceController, f.joined())
		return
	}
	if binding.Policy != nil {
		f.schedule(ctx, binding)
	}
	f.place(corev1alpha1.PlacementController, f.marked(namespace).Union(resource.PlacedBy(f.previous, corev1alpha1.PlacementController)))
}

// claim returns the MultiClusterService that sends this Service to members, if any.
func (f *federation) claim() *networkingv1alpha1.MultiClusterService {
	if f.ref.GroupKind != resource.ServiceKind {
		return nil
	}
	service := f.world.MultiClusterService(f.ref.Namespace, f.ref.Name)
	if service == nil || service.DeletionTimestamp != nil || !service.Spec.Has(networkingv1alpha1.ExposureTypeCrossCluster) {
		return nil
	}
	return service
}

func (f *federation) placeClaim(service *networkingv1alpha1.MultiClusterService) {
	if service == nil {
		return
	}
	members := f.joined()
	if providers, consumers := service.Spec.Providers(), service.Spec.Consumers(); len(providers) > 0 && len(consumers) > 0 {
		members = members.Intersection(sets.New(providers...).Insert(consumers...))
	}
	f.place(corev1alpha1.MultiClusterServiceController, members)
}

// retainData leaves a claim or a volume wherever it has been, since its data is never copied.
// A CRD stays too: deleting it would delete every resource of its kind, the member's own included.
func (f *federation) retainData() {
	if kind := f.ref.GroupKind; (kind == resource.PVCKind || kind == resource.PVKind || kind == resource.CRDKind) && !f.dryRun() {
		f.place(resource.RetainController, resource.Placed(f.previous).Difference(resource.Placed(f.spec)))
	}
}
