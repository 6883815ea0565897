package decide

import (
	"cmp"
	"iter"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// workloadDecisionWait is how long an object waits for the workloads beside it to be decided.
// One change to a policy or a member decides many objects again, in any order.
const workloadDecisionWait = 10 * time.Second

// holdWithWorkloads keeps an object without replicas, such as a Service or a NetworkPolicy,
// in a member that it leaves for as long as workloads of its namespace are held or pinned there.
func (f *federation) holdWithWorkloads(target shares, binding corev1alpha1.Binding) []corev1alpha1.HeldReplicas {
	wouldRunTwice := resource.RunsOnce(f.source) || f.ref.GroupKind == resource.CronJobKind || len(f.claims.recorded) > 0
	if wouldRunTwice || f.dryRun() {
		return nil
	}
	return slices.DeleteFunc(f.holds(f.previousShares(), f.previous.Held), func(hold corev1alpha1.HeldReplicas) bool {
		_, stays := target[hold.Cluster]
		return stays || f.member(hold.Cluster) == nil || !f.workloadStays(hold, binding)
	})
}

// workloadStays reports whether a workload of the namespace stays in the hold's member, or may once it is decided again.
func (f *federation) workloadStays(hold corev1alpha1.HeldReplicas, binding corev1alpha1.Binding) bool {
	for workload := range f.workloadsIn(hold.Cluster, binding) {
		spec, ref := workload.GetSpec(), resource.SourceRef(workload)
		related := f.sharesBinding(spec, binding)
		if (related && resource.IsPinned(spec, hold.Cluster)) || f.staysWithData(workload, hold.Cluster) {
			return true
		}
		config := f.world.Type(ref.GroupKind)
		if config == nil || f.settings.HandoverTimeout == 0 {
			continue
		}
		if handsOver(config) && isHeld(spec, hold.Cluster) {
			return true
		}
		// A related workload is probably about to move too.
		mayStay := handsOver(config) || (ref.GroupKind == resource.JobKind && !f.hasFinished(ref))
		if related && mayStay && !f.hasPassed(hold.Since.Add(min(workloadDecisionWait, f.settings.HandoverTimeout))) {
			return true
		}
	}
	return false
}

// leavesPinnedWorkload reports whether going to target alone would leave a related workload behind.
func (f *federation) leavesPinnedWorkload(target sets.Set[string], binding corev1alpha1.Binding) bool {
	for member := range resource.PlacedBy(f.previous, corev1alpha1.PlacementController).Difference(target) {
		for workload := range f.workloadsIn(member, binding) {
			if !handsOver(f.config) && resource.IsPinned(workload.GetSpec(), member) && f.sharesBinding(workload.GetSpec(), binding) {
				return true
			}
		}
	}
	return false
}

// workloadsIn yields the workloads of the source's namespace that are placed in a member.
func (f *federation) workloadsIn(member string, binding corev1alpha1.Binding) iter.Seq[corev1alpha1.GenericFederatedObject] {
	return func(yield func(corev1alpha1.GenericFederatedObject) bool) {
		namespace := cmp.Or(binding.Namespace, f.ref.Namespace)
		if namespace == "" {
			return
		}
		for _, candidate := range f.world.Workloads(namespace) {
			if !resource.IsPlaced(candidate.GetSpec(), member) {
				continue
			}
			// Reading the workload by name is what has this object decided again when the workload changes.
			if workload := f.world.Federated(resource.SourceRef(candidate)); workload != nil && resource.IsPlaced(workload.GetSpec(), member) && !yield(workload) {
				return
			}
		}
	}
}

// sharesBinding reports whether a workload has the source's namespace binding, its policy, or the policy that it had.
func (f *federation) sharesBinding(workload *corev1alpha1.GenericFederatedObjectSpec, binding corev1alpha1.Binding) bool {
	other := orZero(workload.Binding)
	sameNamespace := binding.Namespace != "" && binding.Namespace == other.Namespace
	return sameNamespace || (other.Policy != nil && (ptr.Equal(other.Policy, binding.Policy) || ptr.Equal(other.Policy, orZero(f.previous.Binding).Policy)))
}

func (f *federation) hasFinished(job resource.Ref) bool {
	source := f.world.Source(job)
	return source == nil || resource.Finished(source)
}
