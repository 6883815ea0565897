package kinds

import (
	"cmp"
	"testing"

	"github.com/stretchr/testify/assert"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
)

func TestFollowCRD(t *testing.T) {
	type versions = []apiextensionsv1.CustomResourceDefinitionVersion
	tests := map[string]struct {
		versions versions
		want     string
	}{
		"a version that is still served stays": {versions{{Name: "v1", Served: true, Storage: true}, {Name: "v1alpha1", Served: true}}, ""},
		"the stored version comes first":       {versions{{Name: "v1alpha1"}, {Name: "v1beta1", Served: true, Storage: true}, {Name: "v1", Served: true}}, "v1beta1"},
		"or else the most stable":              {versions{{Name: "v1alpha1", Storage: true}, {Name: "v1", Served: true}, {Name: "v2beta1", Served: true}}, "v1"},
		"a version that was dropped":           {versions{{Name: "v2", Served: true, Storage: true}}, "v2"},
		"none is served":                       {versions{{Name: "v1alpha1", Storage: true}}, ""},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			var got string
			crd := &apiextensionsv1.CustomResourceDefinition{Spec: apiextensionsv1.CustomResourceDefinitionSpec{Versions: tt.versions}}
			if moved := FollowCRD(build("example.com/v1alpha1", "Valve", "valves"), crd); moved != nil {
				got = moved.Spec.SourceType.Version
			}
			assert.Equal(t, tt.want, got)
		})
	}
}

func TestAKindThatCannotBeConvertedUsesItsStorageVersion(t *testing.T) {
	for name, tt := range map[string]struct {
		webhook apiextensionsv1.WebhookClientConfig
		served  bool
		want    string
	}{
		"behind a Service":             {apiextensionsv1.WebhookClientConfig{Service: &apiextensionsv1.ServiceReference{Name: "a"}}, true, "v1"},
		"at a URL":                     {apiextensionsv1.WebhookClientConfig{URL: new("https://127.0.0.1")}, true, "v2"},
		"a version that is not served": {apiextensionsv1.WebhookClientConfig{Service: &apiextensionsv1.ServiceReference{Name: "a"}}, false, "v2"},
	} {
		t.Run(name, func(t *testing.T) {
			crd := &apiextensionsv1.CustomResourceDefinition{Spec: apiextensionsv1.CustomResourceDefinitionSpec{
				Versions:   []apiextensionsv1.CustomResourceDefinitionVersion{{Name: "v1", Served: tt.served, Storage: true}, {Name: "v2", Served: true}},
				Conversion: &apiextensionsv1.CustomResourceConversion{Webhook: &apiextensionsv1.WebhookConversion{ClientConfig: &tt.webhook}},
			}}
			existing := build("example.com/v2", "Valve", "valves")
			mapping := &meta.RESTMapping{GroupVersionKind: existing.GVK(), Resource: existing.GVR(), Scope: meta.RESTScopeNamespace}
			assert.Equal(t, tt.want, For(mapping, crd).Spec.SourceType.Version)
			assert.Equal(t, tt.want, cmp.Or(FollowCRD(existing, crd), existing).Spec.SourceType.Version)
		})
	}
}

func TestFollowCRDTakesTheNewVersionsReplicaPaths(t *testing.T) {
	old := build("example.com/v1alpha1", "Valve", "valves", replicaPaths, collect("spec.replicas"))
	moved := FollowCRD(old, &apiextensionsv1.CustomResourceDefinition{Spec: apiextensionsv1.CustomResourceDefinitionSpec{
		Versions: []apiextensionsv1.CustomResourceDefinitionVersion{{Name: "v1", Served: true, Subresources: &apiextensionsv1.CustomResourceSubresources{
			Scale: &apiextensionsv1.CustomResourceSubresourceScale{SpecReplicasPath: ".spec.size", StatusReplicasPath: ".status.size"},
		}}},
	}})
	assert.Equal(t, "spec.size", moved.Spec.PathDefinition.ReplicasSpec)
	assert.Equal(t, "status.size", moved.Spec.PathDefinition.ReplicasStatus)
	assert.Contains(t, moved.Spec.StatusCollection.Fields, "spec.size")
	assert.Equal(t, "spec.replicas", old.Spec.PathDefinition.ReplicasSpec, "the catalog's own object is not changed")
}

func TestATypeConfigTakesItsPathsFromItsOwnVersion(t *testing.T) {
	scale := &apiextensionsv1.CustomResourceSubresources{Scale: &apiextensionsv1.CustomResourceSubresourceScale{SpecReplicasPath: ".spec.size", StatusReplicasPath: ".status.size"}}
	counted := &apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: &apiextensionsv1.JSONSchemaProps{
		Properties: map[string]apiextensionsv1.JSONSchemaProps{"status": {Properties: map[string]apiextensionsv1.JSONSchemaProps{"readyReplicas": {}}}},
	}}
	crd := &apiextensionsv1.CustomResourceDefinition{Spec: apiextensionsv1.CustomResourceDefinitionSpec{Versions: []apiextensionsv1.CustomResourceDefinitionVersion{
		{Name: "v1", Schema: counted}, {Name: "v2", Subresources: scale}, {Name: "v3", Subresources: scale, Schema: counted},
	}}}
	for version, want := range map[string]corev1alpha1.PathDefinition{
		"v1": {},
		"v2": {ReplicasSpec: "spec.size", ReplicasStatus: "status.size"},
		"v3": {ReplicasSpec: "spec.size", ReplicasStatus: "status.size", ReadyReplicasStatus: "status.readyReplicas"},
		"v4": {},
	} {
		group := schema.GroupVersion{Group: "example.com", Version: version}
		mapping := &meta.RESTMapping{GroupVersionKind: group.WithKind("Valve"), Resource: group.WithResource("valves"), Scope: meta.RESTScopeNamespace}
		assert.Equal(t, want, For(mapping, crd).Spec.PathDefinition, version)
	}
}
