package decide

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide/override"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/controllers/resource/podspec"
)

// overridePolicies finds the bound override policies. Without one of them no
// correct copy can be made, so everything stays as it was and complete is false.
func (f *federation) overridePolicies(bound []corev1alpha1.PolicyReference, wanted bool) (policies []override.Policy, complete bool) {
	policies, absent := OverridePolicies(f.world, f.ref, f.source.GetLabels(), bound)
	if len(absent) == 0 {
		return policies, true
	}
	for _, named := range absent {
		f.spec.Problems = append(f.spec.Problems, missing(ReasonOverridePolicyNotFound, named, f.world))
	}
	f.stalled = true
	if wanted || len(f.spec.Placements) > 0 {
		kept := f.previous.DeepCopy()
		kept.Binding, kept.Problems, kept.Needs, kept.Withdrawn = f.spec.Binding, f.spec.Problems, nil, nil
		// A member whose overrides failed must not now get a copy without them.
		kept.Problems = append(kept.Problems, slices.DeleteFunc(slices.Clone(f.previous.Problems), func(p corev1alpha1.Problem) bool {
			return p.Reason != ReasonOverrideFailed
		})...)
		f.spec = kept
	}
	return nil, false
}

// OverridePolicies resolves the override policies bound to a source with these labels.
func OverridePolicies(world Hub, ref resource.Ref, labels map[string]string, bound []corev1alpha1.PolicyReference) (policies []override.Policy, absent []corev1alpha1.PolicyReference) {
	byDefault := labels[corev1alpha1.OverridePolicyNameLabel] == "" && labels[corev1alpha1.ClusterOverridePolicyNameLabel] == ""
	_, hasPods := podspec.Path(ref.GroupKind)
	for _, named := range bound {
		spec := world.OverridePolicy(named.Namespace, named.Name)
		if spec == nil {
			absent = append(absent, named)
			continue
		}
		if byDefault && !hasPods {
			spec = withoutContainerRules(spec)
		}
		policies = append(policies, override.Policy{Kind: named.Kind, Name: named.Name, Spec: spec})
	}
	return policies, absent
}

// withoutContainerRules lets a namespace's default change images without failing on every ConfigMap.
func withoutContainerRules(spec *corev1alpha1.OverridePolicySpec) *corev1alpha1.OverridePolicySpec {
	spec = spec.DeepCopy()
	for _, rule := range spec.OverrideRules {
		if o := rule.Overriders; o != nil {
			o.Image, o.Command, o.Args, o.Envs = nil, nil, nil, nil
		}
	}
	return spec
}

// override works out each member's patches. A failure holds back that member alone.
func (f *federation) override(policies []override.Policy) {
	if len(policies) == 0 {
		return
	}
	group := corev1alpha1.OverrideWithController{Controller: corev1alpha1.OverridePolicyController}
	unmatched := sets.New[string]()
	for _, name := range sets.List(resource.Placed(f.spec)) {
		member := f.member(name)
		if member == nil {
			continue
		}
		result, err := override.Patches(f.template, policies, member)
		if err != nil {
			f.spec.Problems = append(f.spec.Problems, corev1alpha1.Problem{
				Reason: ReasonOverrideFailed, Cluster: name, Message: fmt.Sprintf("Overrides for %s failed, so its copy is not written: %v.", name, err),
			})
			continue
		}
		unmatched.Insert(result.Notes...)
		if len(result.Patches) > 0 {
			group.Override = append(group.Override, corev1alpha1.ClusterReferenceWithPatches{Cluster: name, Patches: result.Patches})
		}
	}
	f.addOverrides(group)

	// A namespace's default is bound to match nothing in most of its objects.
	if labels := f.source.GetLabels(); labels[corev1alpha1.OverridePolicyNameLabel]+labels[corev1alpha1.ClusterOverridePolicyNameLabel] != "" {
		for _, note := range sets.List(unmatched) {
			f.problem(ReasonOverrideUnmatched, "%s", note)
		}
	}
}

func (f *federation) addOverrides(group corev1alpha1.OverrideWithController) {
	if len(group.Override) > 0 {
		f.spec.Overrides = append(f.spec.Overrides, group)
		slices.SortFunc(f.spec.Overrides, func(a, b corev1alpha1.OverrideWithController) int { return cmp.Compare(a.Controller, b.Controller) })
	}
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
