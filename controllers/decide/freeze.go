package decide

import (
	"bytes"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// frozenMembers returns the members of spec whose copies get no edits: those where
// something keeps the copy as it is, and nothing asks for the present version.
func (f *federation) frozenMembers(spec *corev1alpha1.GenericFederatedObjectSpec, own placement, leaders leaders, decided bool) sets.Set[string] {
	before := resource.Frozen(f.previous)
	frozen := before.Union(own.frozen).Union(leaders.frozen)
	if len(frozen) == 0 {
		return nil
	}
	for _, entry := range spec.Placements {
		members := resource.PlacedBy(spec, entry.Controller)
		switch entry.Controller {
		case resource.HandoverController, resource.RetainController:
			continue // A copy that is on its way out stays as frozen as it was.
		case corev1alpha1.SchedulerController, corev1alpha1.PlacementController:
			members = members.Difference(own.frozen)
		case corev1alpha1.FollowerController:
			members = leaders.edited
		}
		frozen = frozen.Difference(members)
	}
	if !decided || resource.Finished(f.source) {
		frozen = frozen.Union(before)
	}
	return frozen.Intersection(resource.Placed(spec)).Intersection(resource.Placed(f.previous))
}

// freeze records the version that each frozen member has, in room bytes. Members with the same one share an entry.
func (f *federation) freeze(members sets.Set[string], present apiextensionsv1.JSON, room int) (groups []corev1alpha1.FrozenCopies) {
	byVersion, unrecorded := map[string]int{}, sets.New[string]()
	_, tooLargeBefore := f.previousProblem(ReasonVersionNotStored, "")
	for _, member := range sets.List(members) {
		template, recorded := templateFor(f.previous, member)
		at, known := byVersion[string(template.Raw)]
		if !known {
			var group corev1alpha1.FrozenCopies
			switch {
			case bytes.Equal(template.Raw, present.Raw):
			case recorded && len(template.Raw) <= room:
				group.Template, room = &template, room-len(template.Raw)
			default:
				group.Unrecorded = true
			}
			at, groups = len(groups), append(groups, group)
			byVersion[string(template.Raw)] = at
		}
		// A member whose revision lacked the object has no version to store.
		if groups[at].Clusters = append(groups[at].Clusters, member); groups[at].Unrecorded && (recorded || tooLargeBefore) {
			unrecorded.Insert(member)
		}
	}
	if len(unrecorded) > 0 {
		f.problem(ReasonVersionNotStored, "The older version in %s is too large to store beside the present one, so changes to it there are not repaired.", memberNames(unrecorded))
	}
	return groups
}

// templateFor returns the version that a member should hold. It reports false if that is not stored.
func templateFor(spec *corev1alpha1.GenericFederatedObjectSpec, member string) (template apiextensionsv1.JSON, recorded bool) {
	for _, group := range spec.Frozen {
		switch {
		case !slices.Contains(group.Clusters, member):
		case group.Unrecorded:
			return apiextensionsv1.JSON{}, false
		case group.Template != nil:
			return *group.Template, true
		}
	}
	return spec.Template, true
}

// repeatOverrideFailures keeps a frozen member whose overrides failed from getting a copy without them.
func (f *federation) repeatOverrideFailures(frozen sets.Set[string]) {
	for _, problem := range f.previous.Problems {
		if problem.Reason == ReasonOverrideFailed && frozen.Has(problem.Cluster) {
			f.problems = append(f.problems, problem)
		}
	}
}
