package decide

import (
	"maps"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// handOver lets a member that loses replicas to another keep them until the new
// ones are ready. What is held is stored apart from the target, so it survives
// a restart and never feeds the next decision.
func (f *federation) handOver(target shares) {
	replicasPath := f.config.Spec.PathDefinition.ReplicasSpec
	if replicasPath == "" {
		f.accompany(target)
		return
	}
	count := func(of shares, member string) int64 {
		share, placed := of[member]
		switch {
		case !placed:
			return 0
		case share == nil:
			return resource.CountAt(f.source, replicasPath)
		}
		return *share
	}

	before := whole(resource.PlacedBy(f.previous, corev1alpha1.PlacementController))
	maps.Copy(before, chosen(f.previous.Decision))
	gained := false
	for member := range target {
		gained = gained || count(target, member) > count(before, member)
	}

	held := map[string]corev1alpha1.HeldReplicas{}
	if gained && !f.dryRun() {
		for member, share := range before {
			held[member] = corev1alpha1.HeldReplicas{Cluster: member, Replicas: share, Since: f.now()}
		}
	}
	if gained || len(f.previous.Held) > 0 && !f.takenOver(target) {
		for _, old := range f.previous.Held {
			held[old.Cluster] = old
		}
	}

	running := maps.Clone(target)
	for _, member := range sets.List(sets.KeySet(held)) {
		hold := held[member]
		deadline := hold.Since.Add(f.settings.HandoverTimeout)
		late := !f.settings.Now.Before(deadline)
		if f.member(member) == nil || count(shares{member: hold.Replicas}, member) <= count(target, member) || late && !f.refused(target) {
			continue
		}
		f.spec.Held = append(f.spec.Held, hold)
		running[member] = hold.Replicas
		if !late {
			f.recheckAt(deadline)
		}
	}
	f.place(resource.HandoverController, sets.KeySet(running).Difference(sets.KeySet(target)))
	f.patchReplicas(running)
}

// refused reports whether a chosen member answers and has no copy. That is a mistake, which no timeout mends.
func (f *federation) refused(target shares) bool {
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

// takenOver reports whether every member that holds nothing back runs its whole share.
func (f *federation) takenOver(target shares) bool {
	waitFor := sets.KeySet(target)
	for _, held := range f.previous.Held {
		waitFor.Delete(held.Cluster)
	}
	for member := range waitFor {
		if share := target[member]; share != nil && *share == 0 {
			continue
		}
		if seen := f.world.Observe(member, f.ref); !seen.Current || seen.Copy == nil || !replicasReady(seen.Copy, f.config) {
			return false
		}
	}
	return true
}

func replicasReady(live *unstructured.Unstructured, config *corev1alpha1.FederatedTypeConfig) bool {
	if observed, reported := resource.ValueAt(live.Object, "status", "observedGeneration").(int64); reported && observed < live.GetGeneration() {
		return false
	}
	paths := config.Spec.PathDefinition
	for _, path := range []string{paths.ReadyReplicasStatus, paths.AvailableReplicasStatus, paths.ReplicasStatus} {
		if path != "" {
			return resource.CountAt(live, path) >= resource.CountAt(live, paths.ReplicasSpec)
		}
	}
	return true
}
