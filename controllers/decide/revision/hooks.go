package revision

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// This file has the rules for hooks that are not Jobs. One that a workload uses too is staged like the rest of its revision.

// IsContent reports whether some objects of a revision have this one as other than a mere hook.
func IsContent(objects []fleetv1alpha1.RevisionObject, ref resource.Ref) bool {
	reached := sets.New(ref)
	for found := true; found; {
		found = false
		for i := range objects {
			object := &objects[i]
			name := resource.RevisionRef(*object)
			if name != ref && !slices.ContainsFunc(object.Needs, func(need corev1alpha1.Need) bool { return reached.Has(resource.NeedRef(need)) }) {
				continue
			}
			if !object.Hook {
				return slices.ContainsFunc(objects, func(listed fleetv1alpha1.RevisionObject) bool { return resource.RevisionRef(listed) == ref })
			}
			found = found || !reached.Has(name)
			reached.Insert(name)
		}
	}
	return false
}

// onlyHook reports whether a listed object is a hook that nothing but hooks and Jobs uses.
func (l listed) onlyHook() bool {
	return l.found() && l.Hook && !IsContent(l.revision.Spec.Objects, resource.RevisionRef(*l.RevisionObject))
}

// runsHook reports whether a hook Job that is in no revision has yet to end, and holds up the edits of its release.
func (u *Unit) runsHook() bool {
	return slices.ContainsFunc(unitJobs(u.hub, u.ref), func(job unitJob) bool {
		assigned := slices.ContainsFunc(u.status.Jobs, func(entry fleetv1alpha1.RolloutJob) bool { return entry.UID == job.uid })
		return job.hook && !job.failed && !assigned && (job.owed == nil || !job.owed.Spec.Finished && job.owed.Spec.Turn != fleetv1alpha1.AfterWorkloads)
	})
}

func isHookPod(federated corev1alpha1.GenericFederatedObject) bool {
	mark := federated.GetSpec().Rollout
	return mark != nil && mark.Hook && resource.SourceRef(federated).GroupKind == resource.PodKind
}

// hookIsDue reports whether the member gets the present version of a hook at once. entry is that of the member's revision.
// One that is content waits for its turn, unless a hook Pod needs it now. A Job's debt brings its own version.
func (v *viewer) hookIsDue(ref resource.Ref, present corev1alpha1.GenericFederatedObject, entry listed) bool {
	if !present.GetSpec().Rollout.Hook {
		return false
	}
	runsHere := func(leader corev1alpha1.GenericFederatedObject) bool {
		return isHookPod(leader) && HookDue(v.hub, v.member.Name, leader)
	}
	return ((!entry.found() || entry.onlyHook()) && HookDue(v.hub, v.member.Name, present)) || slices.ContainsFunc(v.hub.Needing(ref), runsHere)
}
