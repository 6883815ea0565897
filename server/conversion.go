package server

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/warning"
)

// A conversion webhook that names a Service cannot be called, so a conversion changes only apiVersion.
// A write in any version but the stored one would then lose the fields that the two do not share.

func convertsByService(crd *apiextensionsv1.CustomResourceDefinition) bool {
	conversion := crd.Spec.Conversion
	return conversion != nil && conversion.Webhook != nil && conversion.Webhook.ClientConfig != nil && conversion.Webhook.ClientConfig.Service != nil
}

// onlyVersion returns the storage version of a CRD whose objects cannot be converted, or "" if they can.
func onlyVersion(crd *apiextensionsv1.CustomResourceDefinition) string {
	if !convertsByService(crd) {
		return ""
	}
	stored, _ := apihelpers.GetCRDStorageVersion(crd) // Validation ensures that there is one.
	return stored
}

// effectiveHubCRD is effectiveObject for a hub's CRDs. The versions that cannot be written lose their schemas,
// so that a delete in one of them prunes nothing, and a write gets as far as the refusal that explains it.
func effectiveHubCRD(object any) (any, error) {
	if crd, ok := object.(*apiextensionsv1.CustomResourceDefinition); ok && convertsByService(crd) {
		for i, version := range crd.Spec.Versions {
			if !version.Storage {
				crd.Spec.Versions[i].Schema = &apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: &apiextensionsv1.JSONSchemaProps{
					Type: "object", XPreserveUnknownFields: new(true), Description: "The hub cannot convert this version. Use " + onlyVersion(crd) + ".",
				}}
			}
		}
	}
	return effectiveObject(object)
}

// isOnlyVersion reports whether a version is the only one in which some kind of its group can be written.
func (p *Plane) isOnlyVersion(version schema.GroupVersion) bool {
	crds, _ := p.api.crds.List(labels.Everything()) // A cache does not fail.
	return slices.ContainsFunc(crds, func(crd *apiextensionsv1.CustomResourceDefinition) bool {
		return crd.Spec.Group == version.Group && onlyVersion(crd) == version.Version
	})
}

// checkVersion refuses a write that needs a conversion. A sandbox only warns, since the cluster that it stands for would accept the write.
func checkVersion(ctx context.Context, a admission.Attributes, crd *apiextensionsv1.CustomResourceDefinition, role Role) error {
	only, kind := onlyVersion(crd), crd.Spec.Names.Kind
	switch {
	case only == "" || only == a.GetResource().Version:
		return nil
	case role == Sandbox:
		warning.AddWarning(ctx, "", fmt.Sprintf(
			"%s is stored as %s, and its conversion webhook does not run here, so fields that %[2]s lacks are dropped: write it as %[2]s", kind, only))
		return nil
	case advancesDeletion(a):
		return nil
	}
	way := fmt.Sprintf("write it as %s/%s (for kubectl, %s.%[2]s.%[1]s)", crd.Spec.Group, only, crd.Spec.Names.Plural)
	if !apihelpers.HasServedCRDVersion(crd, only) {
		way = fmt.Sprintf("have CRD %s serve %s, and %s", crd.Name, only, way)
	}
	return admission.NewForbidden(a, fmt.Errorf(
		"%s is stored as %s, and the hub cannot call its conversion webhook, so a write in %s would lose fields: %s", kind, only, a.GetResource().Version, way))
}

// warnOfNewStorageVersion tells whoever changes the storage version of a CRD that its objects do not follow.
func warnOfNewStorageVersion(ctx context.Context, a admission.Attributes) {
	before, _ := a.GetOldObject().(*apiextensions.CustomResourceDefinition)
	after, _ := a.GetObject().(*apiextensions.CustomResourceDefinition)
	if before == nil || after == nil || after.Spec.Conversion == nil {
		return
	}
	was, _ := apiextensions.GetCRDStorageVersion(before) // Validation ensures that there is one.
	is, _ := apiextensions.GetCRDStorageVersion(after)
	if webhook := after.Spec.Conversion.WebhookClientConfig; webhook != nil && webhook.Service != nil && was != is {
		warning.AddWarning(ctx, "", fmt.Sprintf(
			"the conversion webhook does not run here, so the %s that are stored as %s read without the fields that %s lacks: apply each of them again as %s/%[3]s",
			after.Spec.Names.Plural, was, is, after.Spec.Group))
	}
}

// advancesDeletion reports whether an update only removes finalizers or changes owners. The garbage
// collector and other controllers do that in whatever version they know, and a deletion waits for them.
func advancesDeletion(a admission.Attributes) bool {
	before, isUpdate := a.GetOldObject().(*unstructured.Unstructured)
	after, _ := a.GetObject().(*unstructured.Unstructured)
	if !isUpdate || after == nil || a.GetSubresource() != "" {
		return false
	}
	had, has := sets.New(before.GetFinalizers()...), sets.New(after.GetFinalizers()...)
	advances := len(has) < len(had) || !equality.Semantic.DeepEqual(before.GetOwnerReferences(), after.GetOwnerReferences())
	content := func(object *unstructured.Unstructured) []any {
		fields := maps.Clone(object.Object)
		delete(fields, "metadata")
		return []any{fields, object.GetLabels(), object.GetAnnotations()}
	}
	return advances && had.IsSuperset(has) && equality.Semantic.DeepEqual(content(before), content(after))
}
