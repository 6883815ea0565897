package override

import (
	"k8s.io/apimachinery/pkg/runtime/schema"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource/podspec"
)

// NamedBy reports whether a source's own labels name a policy, so that its namespace's default does not apply.
func NamedBy(labels map[string]string) bool {
	return labels[corev1alpha1.OverridePolicyNameLabel] != "" || labels[corev1alpha1.ClusterOverridePolicyNameLabel] != ""
}

// Bound resolves the policies that are bound to a source of this kind and with these labels. find returns nil for one that is absent.
func Bound(find func(namespace, name string) *corev1alpha1.OverridePolicySpec, kind schema.GroupKind, labels map[string]string, bound []corev1alpha1.PolicyReference) (policies []Policy, absent []corev1alpha1.PolicyReference) {
	_, hasPods := podspec.Path(kind)
	for _, named := range bound {
		spec := find(named.Namespace, named.Name)
		if spec == nil {
			absent = append(absent, named)
			continue
		}
		if !NamedBy(labels) && !hasPods {
			spec = withoutContainerRules(spec)
		}
		policies = append(policies, Policy{Kind: named.Kind, Name: named.Name, Spec: spec})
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
