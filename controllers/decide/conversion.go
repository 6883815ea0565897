package decide

import (
	"maps"
	"slices"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// ReasonNotConverted is the problem of a source that is stored in a version which its CRD has left, and that the hub cannot convert.
const ReasonNotConverted = "NotConverted"

// unconverted reports whether a source only seems to have changed. When the storage version of a CRD changes and the hub
// cannot call its webhook, a source that was written before reads without the fields that the new version lacks.
func (f *federation) unconverted() bool {
	if f.source == nil || f.stored == nil || !resource.Generated(f.stored) || !resource.MayHaveCRD(f.ref.GroupKind) {
		return false
	}
	head := resource.TemplateHead(f.stored)
	rewritten := head.Generation != f.source.GetGeneration() || resource.SourceUID(f.stored) != f.source.GetUID()
	if head.APIVersion == f.source.GetAPIVersion() || rewritten {
		return false
	}
	crd := f.world.Source(resource.CRDRef(f.config))
	if crd == nil || resource.OnlyVersion(crd.Object) == "" {
		return false
	}
	storedVersions, _ := resource.ValueAt(crd.Object, "status", "storedVersions").([]any)
	template, err := f.previous.TemplateObject()
	if err != nil || !slices.Contains(storedVersions, any(head.GroupVersionKind().Version)) {
		return false
	}
	content := maps.Clone(template.Object)
	delete(content, "apiVersion")
	delete(content, "metadata")
	return lacksFields(f.source.Object, content)
}

// lacksFields reports whether a JSON value has lost any field that it had.
func lacksFields(now, had any) bool {
	switch had := had.(type) {
	case map[string]any:
		fields, _ := now.(map[string]any)
		for name, value := range had {
			if kept, found := fields[name]; !found || lacksFields(kept, value) {
				return true
			}
		}
	case []any:
		items, _ := now.([]any)
		for i, item := range had {
			if i >= len(items) || lacksFields(items[i], item) {
				return true
			}
		}
	}
	return false
}

// keepUnconverted returns the stored decision, with a problem. No other can be made from a source whose spec cannot be read.
func (f *federation) keepUnconverted() corev1alpha1.GenericFederatedObject {
	old := resource.TemplateHead(f.stored).GroupVersionKind().Version
	f.problem(ReasonNotConverted, "It was written as %s, which the hub cannot convert to %s, the version that its CRD now stores. Its copies stay as they are until you apply it as %s.",
		old, f.config.Spec.SourceType.Version, f.source.GetAPIVersion())
	object := clone(f.stored)
	spec := object.GetSpec()
	// The other problems still hold, and one of them may be what keeps a copy from being written.
	others := slices.DeleteFunc(spec.Problems, func(p corev1alpha1.Problem) bool { return p.Reason == ReasonNotConverted })
	spec.Problems, spec.Withdrawn = slices.Concat(f.problems, others), f.unfinishedWithdrawals()
	spec.Rollout = f.keptMembership()
	f.recordOrphanPolicy(object)
	return object
}
