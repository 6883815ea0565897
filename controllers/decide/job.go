package decide

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// pinStartedJob undoes a change of members that would stop a Job that has started, or start it again elsewhere.
// A policy may still add members, since that moves nothing.
func (f *federation) pinStartedJob(spec *corev1alpha1.GenericFederatedObjectSpec, binding corev1alpha1.Binding) {
	if f.ref.GroupKind != resource.JobKind || f.stored == nil || f.dryRun() || resource.Finished(f.source) {
		return
	}
	before, after := resource.Placed(f.previous), resource.Placed(spec)
	_, orphaned := f.previousProblem(ReasonJobMemberLeft, "")
	staying := sets.New(slices.DeleteFunc(sets.List(before), func(name string) bool { return f.member(name) == nil })...)
	grows := binding.Policy != nil && orZero(spec.Decision).Mode != corev1alpha1.SchedulingModeDivide && after.IsSuperset(before)
	moves := orphaned || (len(before) > 0 && !grows && !after.Equal(staying))
	if !moves || !f.mayHaveStarted(staying) {
		return
	}

	previous := entries(f.previous, true)
	*spec = *entries(f.previous, false)
	for _, entry := range previous.Placements {
		f.addPlacement(spec, entry.Controller, resource.PlacedBy(previous, entry.Controller))
	}
	addOverrides(spec, corev1alpha1.SchedulerController, patchesBy(previous, corev1alpha1.SchedulerController))
	spec.Decision, spec.Follows = f.previous.Decision, f.previous.Follows
	for _, member := range sets.List(staying) {
		spec.Pinned = append(spec.Pinned, corev1alpha1.Pin{Cluster: member, Reason: corev1alpha1.PinnedByJob, Message: "It has started, and finishes there."})
	}
	if len(staying) == 0 {
		f.problem(ReasonJobMemberLeft, "It started in a member that has left the fleet, and is not run a second time. To run it again, delete it and create it anew.")
	}
}

// mayHaveStarted is false only for a Job that is suspended, or that no member is known to have been given.
func (f *federation) mayHaveStarted(members sets.Set[string]) bool {
	if resource.Started(f.source) {
		return true
	}
	for member := range members {
		seen := f.world.Observe(member, f.ref)
		if seen.Copy != nil {
			if resource.Started(seen.Copy) || !resource.Suspended(seen.Copy) {
				return true
			}
			continue
		}
		// Its copy may be on its way, or not yet seen.
		delivering := seen.Reachable && !seen.Tried
		if (delivering || seen.Delivered || health.Delivery(f.stored, member).Status == corev1alpha1.ClusterPropagationOK) && !resource.Suspended(f.source) {
			return true
		}
	}
	return false
}
