package dropped

import (
	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	structural "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/defaulting"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/kubernetes/pkg/api/legacyscheme"

	// These put the built-in kinds and their defaults in legacyscheme. The hub's API server adds the other groups.
	_ "k8s.io/kubernetes/pkg/apis/apps/install"
	_ "k8s.io/kubernetes/pkg/apis/batch/install"
	_ "k8s.io/kubernetes/pkg/apis/core/install"

	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// defaulter returns a function that fills in the hub's defaults, and may change its argument.
// typed says that the kind is built in. The function then also drops the zero values that mean nothing.
func defaulter(kind schema.GroupVersionKind, crd func() *unstructured.Unstructured) (withDefaults func(map[string]any) map[string]any, typed bool) {
	if legacyscheme.Scheme.Recognizes(kind) {
		return func(fields map[string]any) map[string]any {
			object, _ := legacyscheme.Scheme.New(kind) // It is recognized.
			if runtime.DefaultUnstructuredConverter.FromUnstructured(fields, object) != nil {
				return fields
			}
			legacyscheme.Scheme.Default(object)
			defaulted, _ := runtime.DefaultUnstructuredConverter.ToUnstructured(object) // It was converted the other way.
			return defaulted
		}, true
	}
	versionSchema := schemaOf(crd(), kind.Version)
	return func(fields map[string]any) map[string]any {
		defaulting.Default(fields, versionSchema)
		return fields
	}, false
}

// schemaOf returns nil if a CRD, which may be nil, has no schema for a version.
func schemaOf(crd *unstructured.Unstructured, version string) *structural.Structural {
	if crd == nil {
		return nil
	}
	for _, served := range resource.ListAt(crd.Object, "spec", "versions") {
		if served["name"] != version {
			continue
		}
		var external apiextensionsv1.JSONSchemaProps
		var internal apiextensions.JSONSchemaProps
		if runtime.DefaultUnstructuredConverter.FromUnstructured(resource.ObjectAt(served, "schema", "openAPIV3Schema"), &external) != nil ||
			apiextensionsv1.Convert_v1_JSONSchemaProps_To_apiextensions_JSONSchemaProps(&external, &internal, nil) != nil {
			return nil
		}
		converted, _ := structural.NewStructural(&internal) // The hub stores no CRD for which this fails.
		return converted
	}
	return nil
}
