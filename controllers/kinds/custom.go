package kinds

import (
	"cmp"
	"slices"
	"strings"

	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/version"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// For makes the type config for a kind that the hub serves. crd is nil for a built-in kind.
func For(mapping *meta.RESTMapping, crd *apiextensionsv1.CustomResourceDefinition) *corev1alpha1.FederatedTypeConfig {
	gvk := mapping.GroupVersionKind
	for _, known := range Defaults() {
		if known.GVK() == gvk {
			return known
		}
	}

	if crd != nil {
		gvk.Version = cmp.Or(OnlyVersion(crd), gvk.Version)
	}
	c := build(gvk.GroupVersion().String(), gvk.Kind, mapping.Resource.Resource, collect())
	if mapping.Scope.Name() == meta.RESTScopeNameRoot {
		clusterScoped(c)
	}
	if crd == nil {
		return c
	}
	AddPodTemplates(c, crd)
	// Both calls fail only for a version that the CRD lacks, which then has neither.
	subresources, _ := apihelpers.GetSubresourcesForVersion(crd, gvk.Version)
	validation, _ := apihelpers.GetSchemaForVersion(crd, gvk.Version)
	if subresources != nil && subresources.Status != nil {
		collect("metadata.generation", "status")(c)
	}
	// The scale subresource's selector is a string in the status, so it gives no labelSelector path.
	if subresources != nil && subresources.Scale != nil {
		paths := &c.Spec.PathDefinition
		paths.ReplicasSpec, paths.ReplicasStatus = scalePaths(subresources.Scale)
		collect("metadata.generation", paths.ReplicasSpec, "status")(c)
		if validation != nil && validation.OpenAPIV3Schema != nil {
			if _, counted := validation.OpenAPIV3Schema.Properties["status"].Properties["readyReplicas"]; counted {
				paths.ReadyReplicasStatus = "status.readyReplicas"
			}
		}
	}
	return c
}

// PreferredVersion returns a version that a CRD serves, or nil: the stored one if possible,
// since it needs no conversion webhook, or else the most stable.
func PreferredVersion(crd *apiextensionsv1.CustomResourceDefinition) (best *apiextensionsv1.CustomResourceDefinitionVersion) {
	for _, candidate := range crd.Spec.Versions {
		if candidate.Served && (best == nil || candidate.Storage || !best.Storage && version.CompareKubeAwareVersionStrings(candidate.Name, best.Name) > 0) {
			best = &candidate
		}
	}
	return best
}

// OnlyVersion is resource.OnlyVersion for a typed CRD.
func OnlyVersion(crd *apiextensionsv1.CustomResourceDefinition) string {
	fields, _ := runtime.DefaultUnstructuredConverter.ToUnstructured(crd) // An API type always converts.
	return resource.OnlyVersion(fields)
}

// FollowCRD returns a type config moved to a version that its CRD serves, and that the hub can write.
// It is nil if no move is needed or possible.
func FollowCRD(c *corev1alpha1.FederatedTypeConfig, crd *apiextensionsv1.CustomResourceDefinition) *corev1alpha1.FederatedTypeConfig {
	best := PreferredVersion(crd)
	if best == nil || best.Name == c.Spec.SourceType.Version {
		return nil
	}
	if apihelpers.HasServedCRDVersion(crd, c.Spec.SourceType.Version) && OnlyVersion(crd) == "" {
		return nil
	}
	c = c.DeepCopy()
	c.Spec.SourceType.Version = best.Name
	// The replica count may have moved with the version.
	if paths := &c.Spec.PathDefinition; paths.ReplicasSpec != "" && best.Subresources != nil && best.Subresources.Scale != nil {
		was := paths.ReplicasSpec
		paths.ReplicasSpec, paths.ReplicasStatus = scalePaths(best.Subresources.Scale)
		if collection := c.Spec.StatusCollection; collection != nil && slices.Contains(collection.Fields, was) {
			collection.Fields[slices.Index(collection.Fields, was)] = paths.ReplicasSpec
		}
	}
	// So may the pod templates.
	paths := &c.Spec.PathDefinition
	if moved := func(path string) bool { return MatchPodTemplate(crd, best.Name, path) == NoTemplate }; slices.ContainsFunc(paths.PodTemplates, moved) {
		paths.PodTemplates = slices.DeleteFunc(paths.PodTemplates, moved)
		AddPodTemplates(c, crd)
	}
	return c
}

func scalePaths(scale *apiextensionsv1.CustomResourceSubresourceScale) (spec, status string) {
	return strings.TrimPrefix(scale.SpecReplicasPath, "."), strings.TrimPrefix(scale.StatusReplicasPath, ".")
}
