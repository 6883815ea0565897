package catalog

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// federatedIndex returns a federated object's keys. A prefix keeps each sort of key apart.
func federatedIndex(object client.Object) []string {
	federated := object.(corev1alpha1.GenericFederatedObject)
	ref := resource.SourceRef(federated)
	keys := []string{"source " + ref.String(), "kind " + ref.GroupKind.String(), "namespace " + ref.Namespace}
	if resource.IsWorkload(federated) {
		keys = append(keys, "workloads "+ref.Namespace)
	}
	if unit, staged := resource.UnitOf(federated); staged {
		keys = append(keys, "unit "+unit.String())
	}
	for _, need := range federated.GetSpec().Needs {
		keys = append(keys, "needs "+resource.NeedRef(need).String())
	}
	for _, policy := range BoundPolicies(federated) {
		keys = append(keys, "policy "+policy.String())
	}
	return keys
}

// BoundPolicies returns the policies that a federated object counts towards, as a Setting names them.
func BoundPolicies(federated corev1alpha1.GenericFederatedObject) []resource.Ref {
	if federated == nil || federated.GetSpec().Binding == nil {
		return nil
	}
	var policies []resource.Ref
	binding := federated.GetSpec().Binding
	if policy := binding.Policy; policy != nil {
		policies = append(policies, resource.Ref{GroupKind: PropagationPolicyKind, Namespace: policy.Namespace, Name: policy.Name})
	}
	for _, policy := range binding.OverridePolicies {
		policies = append(policies, resource.Ref{GroupKind: OverridePolicyKind, Namespace: policy.Namespace, Name: policy.Name})
	}
	return policies
}

func (c *Catalog) federatedBy(key string) []corev1alpha1.GenericFederatedObject {
	return all[corev1alpha1.GenericFederatedObject](append(c.federated.namespaced.ByIndex(key), c.federated.cluster.ByIndex(key)...))
}

// Federated returns a source's federated object; the oldest, should someone have written a second.
func (c *Catalog) Federated(ref resource.Ref) corev1alpha1.GenericFederatedObject {
	found := c.FederatedFor(ref)
	if len(found) == 0 {
		return nil
	}
	return slices.MinFunc(found, func(a, b corev1alpha1.GenericFederatedObject) int { return resource.CompareAge(a, b) })
}

// FederatedFor returns every federated object whose template has this kind and name.
func (c *Catalog) FederatedFor(ref resource.Ref) []corev1alpha1.GenericFederatedObject {
	return c.federatedBy("source " + ref.String())
}

// FederatedNamed finds a federated object by its own name.
func (c *Catalog) FederatedNamed(namespace, name string) corev1alpha1.GenericFederatedObject {
	return get[corev1alpha1.GenericFederatedObject](c.federated.in(namespace), namespace, name)
}

// AllFederated returns every federated object.
func (c *Catalog) AllFederated() []corev1alpha1.GenericFederatedObject {
	return all[corev1alpha1.GenericFederatedObject](c.federated.list())
}

// FederatedOfKind returns the federated objects whose sources have a kind.
func (c *Catalog) FederatedOfKind(kind schema.GroupKind) []corev1alpha1.GenericFederatedObject {
	return c.federatedBy("kind " + kind.String())
}

// FederatedIn returns the federated objects in a namespace.
func (c *Catalog) FederatedIn(namespace string) []corev1alpha1.GenericFederatedObject {
	return c.federatedBy("namespace " + namespace)
}

// Workloads returns the federated objects in a namespace that have pods or volume claims.
func (c *Catalog) Workloads(namespace string) []corev1alpha1.GenericFederatedObject {
	return c.federatedBy("workloads " + namespace)
}

// Needing returns the federated objects that need a source.
func (c *Catalog) Needing(ref resource.Ref) []corev1alpha1.GenericFederatedObject {
	return c.federatedBy("needs " + ref.String())
}

// BoundTo returns the federated objects bound to a policy.
func (c *Catalog) BoundTo(policy resource.Ref) []corev1alpha1.GenericFederatedObject {
	return c.federatedBy("policy " + policy.String())
}

// Collected returns the CollectedStatus of a federated object.
func (c *Catalog) Collected(of corev1alpha1.GenericFederatedObject) corev1alpha1.GenericCollectedStatus {
	return get[corev1alpha1.GenericCollectedStatus](c.collected.in(of.GetNamespace()), of.GetNamespace(), of.GetName())
}

// Version returns the PropagatedVersion of a federated object.
func (c *Catalog) Version(of corev1alpha1.GenericFederatedObject) corev1alpha1.GenericPropagatedVersion {
	return get[corev1alpha1.GenericPropagatedVersion](c.versions.in(of.GetNamespace()), of.GetNamespace(), of.GetName())
}

// Refs names the sources of federated objects.
func Refs(federated []corev1alpha1.GenericFederatedObject) []resource.Ref {
	refs := make([]resource.Ref, len(federated))
	for i, object := range federated {
		refs[i] = resource.SourceRef(object)
	}
	return refs
}
