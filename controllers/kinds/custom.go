package kinds

import (
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
)

// For makes the type config for a kind that the hub serves. crd is nil for a built-in kind.
func For(mapping *meta.RESTMapping, crd *apiextensionsv1.CustomResourceDefinition) *corev1alpha1.FederatedTypeConfig {
	gvk := mapping.GroupVersionKind
	for _, known := range Defaults() {
		if known.GVK() == gvk {
			return known
		}
	}

	c := build(gvk.GroupVersion().String(), gvk.Kind, mapping.Resource.Resource, collect())
	if mapping.Scope.Name() == meta.RESTScopeNameRoot {
		clusterScoped(c)
	}
	if crd == nil {
		return c
	}
	for _, version := range crd.Spec.Versions {
		if version.Name != gvk.Version || version.Subresources == nil {
			continue
		}
		if version.Subresources.Status != nil {
			collect("metadata.generation", "status")(c)
		}
		// The scale subresource's selector is a string in the status, so it gives no labelSelector path.
		if scale := version.Subresources.Scale; scale != nil {
			paths := &c.Spec.PathDefinition
			paths.ReplicasSpec, paths.ReplicasStatus = scalePaths(scale)
			collect("metadata.generation", paths.ReplicasSpec, "status")(c)
			if version.Schema != nil && version.Schema.OpenAPIV3Schema != nil {
				if _, counted := version.Schema.OpenAPIV3Schema.Properties["status"].Properties["readyReplicas"]; counted {
					paths.ReadyReplicasStatus = "status.readyReplicas"
				}
			}
		}
	}
	return c
}
