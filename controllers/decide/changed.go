package decide

import (
	"bytes"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// changed returns when a Job was made, or when what another workload runs last changed. A member that is behind catches up
// in that order. It moves only with something else in the spec, so it never costs a write.
func (f *federation) changed(spec *corev1alpha1.GenericFederatedObjectSpec) *corev1alpha1.Moment {
	revision, _ := strconv.ParseInt(f.source.GetResourceVersion(), 10, 64) // A source that is only tried out has none.
	isNew := f.stored == nil || resource.SourceUID(f.stored) != f.source.GetUID()
	isJob := f.ref.GroupKind == resource.JobKind
	switch {
	case !f.hasPods():
		return nil
	case isJob && isNew:
		made := f.source.GetCreationTimestamp()
		if made.IsZero() {
			made = f.now()
		}
		return &corev1alpha1.Moment{Time: made, Revision: revision}
	case isJob:
	case isNew || !f.runsTheSame(spec):
		return &corev1alpha1.Moment{Time: f.now(), Revision: revision}
	case !f.overridesTheSame(spec):
		// A policy has changed, of which the source's resource version says nothing.
		return &corev1alpha1.Moment{Time: f.now()}
	}
	return f.previous.Changed
}

// runsTheSame reports whether a template differs from the stored one in no more than its metadata and replicas.
func (f *federation) runsTheSame(spec *corev1alpha1.GenericFederatedObjectSpec) bool {
	content := func(of *corev1alpha1.GenericFederatedObjectSpec) map[string]any {
		template, err := of.TemplateObject()
		if err != nil {
			return nil
		}
		delete(template.Object, "metadata")
		unstructured.RemoveNestedField(template.Object, strings.Split(f.config.Spec.PathDefinition.ReplicasSpec, ".")...)
		return template.Object
	}
	return bytes.Equal(spec.Template.Raw, f.previous.Template.Raw) || equality.Semantic.DeepEqual(content(spec), content(f.previous))
}

// overridesTheSame reports whether the override policies patch no member that stays differently, metadata and replicas aside.
func (f *federation) overridesTheSame(spec *corev1alpha1.GenericFederatedObjectSpec) bool {
	replicas := "/" + strings.ReplaceAll(f.config.Spec.PathDefinition.ReplicasSpec, ".", "/")
	content := func(of *corev1alpha1.GenericFederatedObjectSpec) map[string][]corev1alpha1.OverridePatch {
		patches := map[string][]corev1alpha1.OverridePatch{}
		for _, member := range patchesBy(of, corev1alpha1.OverridePolicyController) {
			patches[member.Cluster] = slices.DeleteFunc(slices.Clone(member.Patches), func(patch corev1alpha1.OverridePatch) bool {
				return patch.Path == replicas || strings.HasPrefix(patch.Path, "/metadata/")
			})
		}
		return patches
	}
	before, after := content(f.previous), content(spec)
	if len(before)+len(after) == 0 {
		return true
	}
	for member := range resource.Placed(spec).Intersection(resource.Placed(f.previous)) {
		if !equality.Semantic.DeepEqual(before[member], after[member]) {
			return false
		}
	}
	return true
}
