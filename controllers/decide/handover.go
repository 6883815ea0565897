package decide

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// workloadDecisionWait is how long an object waits for the workloads beside it to be decided.
// One change to a policy or a member decides many objects again, in any order.
const workloadDecisionWait = 10 * time.Second

// withHandover adds what must stay in the old members while an object moves to target, and each member's replicas.
// What is held is stored apart from the decision, so it survives a restart and never feeds the next one.
func (f *federation) withHandover(own placement, target shares, binding corev1alpha1.Binding) placement {
	path := f.config.Spec.PathDefinition.ReplicasSpec
	if path == "" {
		own.held = f.holdWithWorkloads(target, binding)
	} else {
		own.held = f.holdReplicas(target)
	}
	running := maps.Clone(target)
	for _, hold := range own.held {
		running[hold.Cluster] = hold.Replicas
	}
	own.members[resource.HandoverController] = sets.KeySet(running).Difference(sets.KeySet(target))
	for _, name := range sets.List(sets.KeySet(running)) {
		if path != "" && running[name] != nil && f.member(name) != nil {
			count := apiextensionsv1.JSON{Raw: strconv.AppendInt(nil, *running[name], 10)}
			patch := corev1alpha1.OverridePatch{Op: "replace", Path: "/" + strings.ReplaceAll(path, ".", "/"), Value: count}
			own.replicas = append(own.replicas, corev1alpha1.ClusterReferenceWithPatches{Cluster: name, Patches: []corev1alpha1.OverridePatch{patch}})
		}
	}
	return own
}

// previousShares is what the object's policy or Placement last gave each member, holds aside.
func (f *federation) previousShares() shares {
	before := whole(resource.PlacedBy(f.previous, corev1alpha1.PlacementController))
	maps.Copy(before, chosen(f.previous.Decision))
	return before
}

// holds lists, by member, new holds on some shares and stored ones. A stored hold wins, and so keeps its start.
func (f *federation) holds(begun shares, stored []corev1alpha1.HeldReplicas) []corev1alpha1.HeldReplicas {
	byMember := map[string]corev1alpha1.HeldReplicas{}
	for member, share := range begun {
		byMember[member] = corev1alpha1.HeldReplicas{Cluster: member, Replicas: share, Since: f.now()}
	}
	for _, hold := range stored {
		byMember[hold.Cluster] = hold
	}
	return slices.SortedFunc(maps.Values(byMember), func(a, b corev1alpha1.HeldReplicas) int { return cmp.Compare(a.Cluster, b.Cluster) })
}

// holdReplicas lets a member that loses replicas to another keep them until the new ones are ready.
func (f *federation) holdReplicas(target shares) (held []corev1alpha1.HeldReplicas) {
	all := resource.CountAt(f.source, f.config.Spec.PathDefinition.ReplicasSpec)
	count := func(of shares, member string) int64 {
		if share, placed := of[member]; placed {
			return ptr.Deref(share, all)
		}
		return 0
	}
	before, gained := f.previousShares(), false
	for member := range target {
		gained = gained || count(target, member) > count(before, member)
	}
	if !gained && (len(f.previous.Held) == 0 || f.replacementsReady(target)) {
		return nil
	}
	if !gained || f.dryRun() {
		before = nil
	}
	for _, hold := range f.holds(before, f.previous.Held) {
		if f.member(hold.Cluster) == nil || ptr.Deref(hold.Replicas, all) <= count(target, hold.Cluster) {
			continue
		}
		if deadline := hold.Since.Add(f.settings.HandoverTimeout); f.settings.Now.Before(deadline) {
			f.recheckAt(deadline)
		} else if !f.copyRefused(target) {
			continue
		}
		held = append(held, hold)
	}
	return held
}

// copyRefused reports whether a chosen member answers and has no copy. No timeout ends a handover to such a member.
func (f *federation) copyRefused(target shares) bool {
	if f.settings.HandoverTimeout == 0 {
		return false
	}
	for member := range target {
		if seen := f.world.Observe(member, f.ref); seen.Reachable && seen.Copy == nil {
			return true
		}
	}
	return false
}

// replacementsReady reports whether every chosen member that holds no old replicas runs its whole share.
func (f *federation) replacementsReady(target shares) bool {
	checker := health.Checker{Kind: f.ref.GroupKind, Paths: f.config.Spec.PathDefinition}
	for member, share := range target {
		if isHeld(f.previous, member) || ptr.Deref(share, 1) == 0 {
			continue
		}
		if seen := f.world.Observe(member, f.ref); !seen.Current || seen.Copy == nil || !checker.Check(seen.Copy.Object).CanReplace(health.AllReplicas) {
			return false
		}
	}
	return true
}

func isHeld(spec *corev1alpha1.GenericFederatedObjectSpec, member string) bool {
	return slices.ContainsFunc(spec.Held, func(hold corev1alpha1.HeldReplicas) bool { return hold.Cluster == member })
}

// holdWithWorkloads keeps an object without replicas, such as a Service or a NetworkPolicy,
// in a member that it leaves for as long as workloads of its namespace are held there.
func (f *federation) holdWithWorkloads(target shares, binding corev1alpha1.Binding) []corev1alpha1.HeldReplicas {
	namespace := cmp.Or(binding.Namespace, f.ref.Namespace)
	wouldRunTwice := resource.RunsOnce(f.source) || f.ref.GroupKind == resource.CronJobKind
	if namespace == "" || wouldRunTwice || f.settings.HandoverTimeout == 0 || f.dryRun() {
		return nil
	}
	return slices.DeleteFunc(f.holds(f.previousShares(), f.previous.Held), func(hold corev1alpha1.HeldReplicas) bool {
		_, stays := target[hold.Cluster]
		return stays || f.member(hold.Cluster) == nil || !f.workloadHeld(namespace, hold, binding)
	})
}

// workloadHeld reports whether a workload of the namespace is held in the hold's member, or may be once it is decided again.
func (f *federation) workloadHeld(namespace string, hold corev1alpha1.HeldReplicas, binding corev1alpha1.Binding) bool {
	deadline := hold.Since.Add(min(workloadDecisionWait, f.settings.HandoverTimeout))
	for _, candidate := range f.world.Workloads(namespace) {
		if !resource.IsPlaced(candidate.GetSpec(), hold.Cluster) {
			continue
		}
		// Reading the workload by name is what has this object decided again when the workload changes.
		ref := resource.SourceRef(candidate)
		config, workload := f.world.Type(ref.GroupKind), f.world.Federated(ref)
		if config == nil || workload == nil || config.Spec.PathDefinition.ReplicasSpec == "" {
			continue
		}
		spec := workload.GetSpec()
		if isHeld(spec, hold.Cluster) {
			return true
		}
		// A workload with the same namespace binding or policy is probably about to move too.
		other := orZero(spec.Binding)
		sameNamespace := binding.Namespace != "" && binding.Namespace == other.Namespace
		samePolicy := other.Policy != nil && (ptr.Equal(other.Policy, binding.Policy) || ptr.Equal(other.Policy, orZero(f.previous.Binding).Policy))
		if f.settings.Now.Before(deadline) && resource.IsPlaced(spec, hold.Cluster) && (sameNamespace || samePolicy) {
			f.recheckAt(deadline)
			return true
		}
	}
	return false
}
