package revision

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/message"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/controllers/resource/podspec"
)

// describedNames is how many objects of each sort a description names.
const describedNames = 3

// Restores reports whether a revision has the content of an earlier one, hooks aside, and brings no Job. The earlier one may be nil.
func Restores(revision, earlier *fleetv1alpha1.FleetRevision) bool {
	if earlier == nil || earlier.Spec.Revision >= revision.Spec.Revision || len(revision.Spec.Jobs) > 0 {
		return false
	}
	edits, _ := cutDifferences(listingsOf(earlier), listingsOf(revision))
	return len(edits) == 0
}

// Changed returns the objects of a revision that are new or different since another, which may be nil,
// and those that need one which is, or which has gone.
func Changed(before, after *fleetv1alpha1.FleetRevision) sets.Set[resource.Ref] {
	now := listingsOf(after)
	edits, hooks := cutDifferences(listingsOf(before), now)
	changed := sets.New(slices.Concat(edits, hooks)...)
	for found := true; found; {
		found = false
		for ref, l := range now {
			if !changed.Has(ref) && slices.ContainsFunc(l.entry.Needs, func(need corev1alpha1.Need) bool { return changed.Has(resource.NeedRef(need)) }) {
				changed.Insert(ref)
				found = true
			}
		}
	}
	return changed.Intersection(sets.KeySet(now))
}

// Describe says in one line what a revision changes since another, which may be nil. Of their content it shows only images.
func (u *Unit) Describe(before, after *fleetv1alpha1.FleetRevision) string {
	if before == nil && after.Spec.Baseline {
		return "what the members had when rollout was switched on"
	}
	was, now := listingsOf(before), listingsOf(after)
	edits, _ := cutDifferences(was, now)
	var images, changed, overridden, added, deleted, jobs []string
	for _, ref := range edits {
		from, existed := was[ref]
		to, exists := now[ref]
		switch {
		case !exists:
			deleted = append(deleted, ref.KindName())
		case !existed:
			added = append(added, ref.KindName())
		case from.entry.Template == to.entry.Template:
			overridden = append(overridden, ref.KindName())
		default:
			if change := u.describeImages(from.entry, to.entry); change != "" {
				images = append(images, ref.KindName()+" "+change)
			} else {
				changed = append(changed, ref.KindName())
			}
		}
	}
	for _, job := range unitJobs(u.hub, u.ref) {
		if slices.Contains(after.Spec.Jobs, job.uid) {
			jobs = append(jobs, resource.Ref{GroupKind: resource.JobKind, Name: job.name}.KindName())
		}
	}

	var parts []string
	add := func(verb string, names []string) {
		if len(names) > 0 {
			parts = append(parts, verb+message.List(names, ", ", describedNames))
		}
	}
	add("", images)
	add("changed ", changed)
	add("changed the overrides of ", overridden)
	add("added ", slices.Concat(added, jobs))
	add("deleted ", deleted)
	return strings.Join(parts, "; ")
}

// describeImages is "" unless the later version has an image that the earlier lacks.
func (u *Unit) describeImages(from, to fleetv1alpha1.RevisionObject) string {
	was, now := u.images(from), u.images(to)
	gone, fresh := sets.List(was.Difference(now)), sets.List(now.Difference(was))
	switch {
	case len(fresh) == 0 || len(was) == 0:
		return ""
	case len(gone) == 0:
		return fmt.Sprintf("adds image %.200s", message.List(fresh, ", ", describedNames))
	}
	return fmt.Sprintf("image %.200s -> %.200s", message.List(gone, ", ", describedNames), message.List(fresh, ", ", describedNames))
}

func (u *Unit) images(entry fleetv1alpha1.RevisionObject) sets.Set[string] {
	kind, stored := resource.RevisionRef(entry).GroupKind, u.hub.RevisionTemplate(u.ref.Namespace, entry.Template)
	if stored == nil || !resource.HasPods(kind, u.hub.Type(kind)) {
		return nil
	}
	template, err := corev1alpha1.DecodeTemplate(stored.Spec.Template)
	if err != nil {
		return nil
	}
	return sets.New(podspec.Images(template)...)
}
