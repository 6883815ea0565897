package decide

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// One change to a policy or a member decides many objects again, in any order.
const turnToDecide = 10 * time.Second

// accompany keeps an object without replicas, such as a Service or a NetworkPolicy,
// in a member that it leaves for as long as workloads of its namespace are held there.
func (f *federation) accompany(target shares) {
	namespace := cmp.Or(f.spec.Binding.Namespace, f.ref.Namespace)
	// Work that runs to an end would be done twice.
	if namespace == "" || resource.RunsOnce(f.source) || f.ref.GroupKind == resource.CronJobKind || f.settings.HandoverTimeout == 0 || f.dryRun() {
		return
	}
	since := map[string]corev1alpha1.HeldReplicas{}
	for member := range resource.PlacedBy(f.previous, corev1alpha1.PlacementController).Union(sets.KeySet(chosen(f.previous.Decision))) {
		since[member] = corev1alpha1.HeldReplicas{Cluster: member, Since: f.now()}
	}
	for _, hold := range f.previous.Held {
		since[hold.Cluster] = hold
	}

	held := sets.New[string]()
	for _, member := range sets.List(sets.KeySet(since).Difference(sets.KeySet(target))) {
		if f.member(member) != nil && f.stillServes(namespace, since[member]) {
			f.spec.Held = append(f.spec.Held, since[member])
			held.Insert(member)
		}
	}
	f.place(resource.HandoverController, held)
}

// stillServes reports whether a workload is held in the member, or may be about to be.
func (f *federation) stillServes(namespace string, hold corev1alpha1.HeldReplicas) bool {
	deadline := hold.Since.Add(min(turnToDecide, f.settings.HandoverTimeout))
	for _, candidate := range f.world.Workloads(namespace) {
		ref := resource.SourceRef(candidate)
		if !resource.IsPlaced(candidate.GetSpec(), hold.Cluster) {
			continue
		}
		// Reading it by name is what brings this object up again when it changes.
		config, workload := f.world.Type(ref.GroupKind), f.world.Federated(ref)
		if config == nil || workload == nil || config.Spec.PathDefinition.ReplicasSpec == "" {
			continue
		}
		spec := workload.GetSpec()
		if slices.ContainsFunc(spec.Held, func(h corev1alpha1.HeldReplicas) bool { return h.Cluster == hold.Cluster }) {
			return true
		}
		if f.settings.Now.Before(deadline) && resource.IsPlaced(spec, hold.Cluster) && f.boundAlike(orZero(spec.Binding)) {
			f.recheckAt(deadline)
			return true
		}
	}
	return false
}

func (f *federation) boundAlike(other corev1alpha1.Binding) bool {
	own := f.spec.Binding
	return own.Namespace != "" && own.Namespace == other.Namespace ||
		slices.ContainsFunc([]*corev1alpha1.PolicyReference{own.Policy, orZero(f.previous.Binding).Policy}, func(policy *corev1alpha1.PolicyReference) bool {
			return policy != nil && ptr.Equal(policy, other.Policy)
		})
}
