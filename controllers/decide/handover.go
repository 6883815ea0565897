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
	"github.com/flotilla-sh/flotilla/controllers/decide/schedule"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// slowHandover is how long a move may take before it is a problem.
const slowHandover = 5 * time.Minute

// handsOver reports whether a kind has replicas that a move can wait for.
func handsOver(config *corev1alpha1.FederatedTypeConfig) bool {
	return config.Spec.PathDefinition.ReplicasSpec != "" || config.GVK().GroupKind() == resource.DaemonSetKind
}

// withHandover adds what must stay in the old members while an object moves to target, and each member's replicas.
// What is held is stored apart from the decision, so it survives a restart and never feeds the next one.
func (f *federation) withHandover(own placement, target shares, binding corev1alpha1.Binding) placement {
	path := f.config.Spec.PathDefinition.ReplicasSpec
	if handsOver(f.config) {
		own.held = f.holdForNodes(f.holdReplicas(target), own.decision)
	} else {
		own.held = f.holdWithWorkloads(target, binding)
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

// count returns a member's replicas. A whole object with no replica count has one.
func (f *federation) count(of shares, member string) int64 {
	share, placed := of[member]
	switch path := f.config.Spec.PathDefinition.ReplicasSpec; {
	case !placed:
		return 0
	case share != nil:
		return *share
	case path != "":
		return resource.CountAt(f.source, path)
	}
	return 1
}

// holdReplicas lets a member that loses replicas to another keep them until the new ones are ready.
func (f *federation) holdReplicas(target shares) (held []corev1alpha1.HeldReplicas) {
	before, gaining := f.previousShares(), sets.New[string]()
	anyReady := slices.ContainsFunc(slices.Collect(maps.Keys(target)), f.isReady)
	for member, share := range target {
		// A member that is away gets a whole copy only to catch up with, and the others do not wait for that.
		catchesUp := share == nil && anyReady && !f.isReady(member)
		if f.count(target, member) > f.count(before, member) && !catchesUp {
			gaining.Insert(member)
		}
	}
	successors := gaining.Clone()
	for _, hold := range f.previous.Held {
		successors.Insert(hold.For...)
	}
	if successors = successors.Intersection(sets.KeySet(target)); len(successors) == 0 {
		successors = sets.KeySet(target)
	}
	// Nothing could repair a copy in a paused member, so a move there ends neither by itself nor by a timeout.
	paused := slices.ContainsFunc(successors.UnsortedList(), func(name string) bool { return f.member(name) != nil && f.member(name).IsPaused() })
	if len(gaining) == 0 && (len(f.previous.Held) == 0 || (!paused && f.replaced(target, successors))) {
		return nil
	}
	if len(gaining) == 0 || f.dryRun() {
		before = nil
	}

	slow := sets.New[string]()
	for _, hold := range f.holds(before, f.previous.Held) {
		if f.member(hold.Cluster) == nil || f.count(shares{hold.Cluster: hold.Replicas}, hold.Cluster) <= f.count(target, hold.Cluster) {
			continue
		}
		if timeout := f.settings.HandoverTimeout; timeout != NoHandoverTimeout && !paused && f.hasPassed(hold.Since.Add(timeout)) && !f.copyRefused(target) {
			continue
		}
		if !paused && f.hasPassed(hold.Since.Add(slowHandover)) {
			slow.Insert(hold.Cluster)
		}
		hold.For = sets.List(successors)
		held = append(held, hold)
	}
	if len(slow) > 0 {
		f.problem(ReasonHandoverStalled, "Its move has waited over %.0f minutes for ready replicas in %s, so the old ones stay in %s. Repair the new copy, or undo the move.",
			slowHandover.Minutes(), memberNames(successors), memberNames(slow))
	}
	return held
}

func (f *federation) isReady(name string) bool {
	member := f.member(name)
	return member != nil && health.MemberReady(member)
}

// holdForNodes adds holds that keep a DaemonSet in the members which it was failed over from, until they have a ready node.
// It may be the network plugin, without which they never will.
func (f *federation) holdForNodes(held []corev1alpha1.HeldReplicas, decision *corev1alpha1.Decision) []corev1alpha1.HeldReplicas {
	if f.ref.GroupKind != resource.DaemonSetKind || f.dryRun() {
		return held
	}
	needed := slices.DeleteFunc(f.holds(f.previousShares(), f.previous.Held), func(hold corev1alpha1.HeldReplicas) bool {
		failedOver := slices.ContainsFunc(orZero(decision).Members, func(entry corev1alpha1.MemberDecision) bool {
			return entry.Cluster == hold.Cluster && entry.Reason == schedule.ReasonFailedOver
		})
		member := f.member(hold.Cluster)
		return !failedOver || member == nil || !health.LacksReadyNodes(member)
	})
	return f.holds(nil, slices.Concat(needed, held))
}

// hasPassed reports whether a moment has come. If not, the decision is repeated then.
func (f *federation) hasPassed(moment time.Time) bool {
	if f.settings.Now.Before(moment) {
		f.recheckAt(moment)
		return false
	}
	return true
}

// copyRefused reports whether a chosen member answers and has no copy. No timeout ends a handover to such a member.
func (f *federation) copyRefused(target shares) bool {
	if f.settings.HandoverTimeout == 0 {
		return false
	}
	for member := range target {
		if seen := f.world.Observe(member, f.ref); seen.Reachable && seen.Copy == nil && !seen.AwaitsStage {
			return true
		}
	}
	return false
}

// replaced reports whether ending the handover would cost no ready replica: the
// successors are short of no more replicas than the old members are, or those have none left.
func (f *federation) replaced(target shares, successors sets.Set[string]) bool {
	checker := health.Checker{Kind: f.ref.GroupKind, Paths: f.config.Spec.PathDefinition}
	unready, serving := int64(0), false
	for _, hold := range f.previous.Held {
		var old *health.Replicas
		if seen := f.world.Observe(hold.Cluster, f.ref); seen.Copy != nil {
			old = checker.Check(seen.Copy.Object).Replicas
		}
		// A copy that cannot be seen may be serving in full.
		remaining := f.count(target, hold.Cluster)
		serving = serving || old == nil || old.Ready > remaining
		if old != nil {
			unready += max(0, old.Desired-max(old.Ready, remaining))
		}
	}

	for member := range successors {
		if isHeld(f.previous, member) || ptr.Deref(target[member], 1) == 0 {
			continue
		}
		seen := f.world.Observe(member, f.ref)
		if f.ref.GroupKind == resource.NamespaceKind && seen.Delivered {
			continue // It may be the member's own, of which there is no copy to see.
		}
		if seen.AwaitsStage {
			continue // A move never waits for a stage, and the member's revision does without it.
		}
		if !seen.Current || seen.Copy == nil {
			return false
		}
		// Without a ready node its counts may be old, and a DaemonSet is complete with no pod at all.
		if cluster := f.member(member); serving && cluster != nil && health.LacksReadyNodes(cluster) {
			return false
		}
		status := checker.Check(seen.Copy.Object)
		replicas := orZero(status.Replicas)
		if serving && !status.CanReplace(replicas.Desired-unready) {
			return false
		}
		unready -= max(0, replicas.Desired-replicas.ReadyUpdated())
	}
	return true
}

func isHeld(spec *corev1alpha1.GenericFederatedObjectSpec, member string) bool {
	return slices.ContainsFunc(spec.Held, func(hold corev1alpha1.HeldReplicas) bool { return hold.Cluster == member })
}
