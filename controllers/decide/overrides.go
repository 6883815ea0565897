package decide

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide/override"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// overridePolicies finds the bound override policies, and reports a problem for each that is missing.
func (f *federation) overridePolicies(bound []corev1alpha1.PolicyReference) (policies []override.Policy, complete bool) {
	policies, absent := OverridePolicies(f.world, f.ref, f.source.GetLabels(), bound)
	for _, named := range absent {
		f.problems = append(f.problems, missing(ReasonOverridePolicyNotFound, named, f.world))
	}
	return policies, len(absent) == 0
}

// previousSpec repeats the stored members and patches.
func (f *federation) previousSpec() *corev1alpha1.GenericFederatedObjectSpec {
	// A member whose overrides failed must not now get a copy without them.
	for _, problem := range f.previous.Problems {
		if problem.Reason == ReasonOverrideFailed {
			f.problems = append(f.problems, problem)
		}
	}
	spec := f.previous.DeepCopy()
	spec.Needs = nil
	return spec
}

// OverridePolicies resolves the override policies bound to a source with these labels.
func OverridePolicies(world HubState, ref resource.Ref, labels map[string]string, bound []corev1alpha1.PolicyReference) (policies []override.Policy, absent []corev1alpha1.PolicyReference) {
	return override.Bound(world.OverridePolicy, ref.GroupKind, labels, bound)
}

// override works out each member's patches, which must fit in room bytes. A failure holds back that member alone.
func (f *federation) override(template *unstructured.Unstructured, policies []override.Policy, members sets.Set[string], room int) (patches []corev1alpha1.ClusterReferenceWithPatches) {
	if len(policies) == 0 {
		return nil
	}
	unmatched := sets.New[string]()
	for _, name := range sets.List(members) {
		member := f.member(name)
		if member == nil {
			continue
		}
		result, err := override.Patches(template, policies, member)
		if err != nil {
			f.problemIn(name, ReasonOverrideFailed, "Overrides for %s failed, so its copy is not written: %v.", name, err)
			continue
		}
		unmatched.Insert(result.Notes...)
		if len(result.Patches) == 0 {
			continue
		}
		entry := corev1alpha1.ClusterReferenceWithPatches{Cluster: name, Patches: result.Patches}
		if size := patchBytes(entry); size <= room {
			patches, room = append(patches, entry), room-size
		} else {
			f.problemIn(name, ReasonOverrideFailed, "Overrides for %s are too large, so its copy is not written: the object and the overrides of all its members may come to %d KiB. Move large values to objects of their own.",
				name, maxContentBytes>>10)
		}
	}

	// A namespace's default is expected to match nothing in most of its objects.
	if override.NamedBy(f.source.GetLabels()) {
		for _, note := range sets.List(unmatched) {
			f.problem(ReasonOverrideUnmatched, "%s", note)
		}
	}
	return patches
}

func addOverrides(spec *corev1alpha1.GenericFederatedObjectSpec, controller string, patches []corev1alpha1.ClusterReferenceWithPatches) {
	if len(patches) > 0 {
		spec.Overrides = append(spec.Overrides, corev1alpha1.OverrideWithController{Controller: controller, Override: patches})
		slices.SortFunc(spec.Overrides, func(a, b corev1alpha1.OverrideWithController) int { return cmp.Compare(a.Controller, b.Controller) })
	}
}

// setOverridePatches replaces the patches that override policies have made.
func setOverridePatches(spec *corev1alpha1.GenericFederatedObjectSpec, patches []corev1alpha1.ClusterReferenceWithPatches) {
	spec.Overrides = slices.DeleteFunc(spec.Overrides, func(group corev1alpha1.OverrideWithController) bool {
		return group.Controller == corev1alpha1.OverridePolicyController
	})
	slices.SortFunc(patches, func(a, b corev1alpha1.ClusterReferenceWithPatches) int { return cmp.Compare(a.Cluster, b.Cluster) })
	addOverrides(spec, corev1alpha1.OverridePolicyController, patches)
}

// overridePatchesOf returns the patches that override policies have made for some members.
func overridePatchesOf(spec *corev1alpha1.GenericFederatedObjectSpec, members sets.Set[string]) (patches []corev1alpha1.ClusterReferenceWithPatches) {
	for _, entry := range patchesBy(spec, corev1alpha1.OverridePolicyController) {
		if members.Has(entry.Cluster) {
			patches = append(patches, entry)
		}
	}
	return patches
}

// patchesBy returns one controller's patches.
func patchesBy(spec *corev1alpha1.GenericFederatedObjectSpec, controller string) []corev1alpha1.ClusterReferenceWithPatches {
	for _, group := range spec.Overrides {
		if group.Controller == controller {
			return group.Override
		}
	}
	return nil
}

// patchesFor returns one member's patches in the order of the type's stages.
// The scheduler always comes first, so that a policy can change its replicas.
func patchesFor(spec *corev1alpha1.GenericFederatedObjectSpec, config *corev1alpha1.FederatedTypeConfig, member string) []corev1alpha1.OverridePatch {
	order := slices.Concat([]string{corev1alpha1.SchedulerController}, slices.Concat(config.Spec.Controllers...), []string{corev1alpha1.OverridePolicyController})
	rank := func(group corev1alpha1.OverrideWithController) int {
		if i := slices.Index(order, group.Controller); i >= 0 {
			return i
		}
		return len(order)
	}
	groups := slices.Clone(spec.Overrides)
	slices.SortStableFunc(groups, func(a, b corev1alpha1.OverrideWithController) int { return cmp.Compare(rank(a), rank(b)) })

	var patches []corev1alpha1.OverridePatch
	for _, group := range groups {
		for _, entry := range group.Override {
			if entry.Cluster == member {
				patches = append(patches, entry.Patches...)
			}
		}
	}
	return patches
}
