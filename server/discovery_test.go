package server

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/discovery"
)

func TestDiscoveryAndOpenAPIFollowCRDs(t *testing.T) {
	p := startPlane(t, newConfig(t, Hub))
	const group = "a.example.com"
	eachDiscovery := func(check func(*assert.CollectT, []metav1.APIGroup)) {
		for _, legacy := range []bool{false, true} {
			client := discovery.NewDiscoveryClientForConfigOrDie(p.RESTConfig())
			client.UseLegacyDiscovery = legacy
			eventually(t, func(c *assert.CollectT) {
				list, err := client.ServerGroups()
				require.NoError(c, err)
				check(c, list.Groups)
			})
		}
	}
	v3 := func(path, mediaType string) (url, document string) {
		paths, err := p.kube.Discovery().OpenAPIV3().Paths()
		require.NoError(t, err)
		require.Contains(t, paths, path)
		data, err := paths[path].Schema(mediaType)
		require.NoError(t, err)
		return paths[path].ServerRelativeURL(), string(data)
	}

	crd := p.define(t, group, "null")
	eachDiscovery(func(c *assert.CollectT, groups []metav1.APIGroup) {
		assert.True(c, slices.ContainsFunc(groups, func(g metav1.APIGroup) bool { return g.Name == "apiextensions.k8s.io" }))
		last := groups[len(groups)-1]
		assert.Equal(c, group, last.Name, "built-in groups come first")
		assert.Len(c, last.Versions, 2)
		assert.Equal(c, "v2", last.PreferredVersion.Version)
	})
	for path, want := range map[string]string{
		"api/v1":                         "io.k8s.api.core.v1.Pod",
		"apis/apps/v1":                   "fieldValidation",
		"apis/apiextensions.k8s.io/v1":   "CustomResourceDefinitionSpec",
		"apis/apiregistration.k8s.io/v1": "APIServiceSpec",
		"apis/discovery.k8s.io/v1beta1":  "topology",
		"apis/" + group + "/v1":          "How big.",
	} {
		for _, mediaType := range []string{"application/json", "application/com.github.proto-openapi.spec.v3@v1.0+protobuf"} {
			_, document := v3(path, mediaType)
			assert.True(t, strings.Contains(document, want), "%s as %s lacks %s", path, mediaType, want)
		}
	}
	v2, err := p.kube.Discovery().OpenAPISchema()
	require.NoError(t, err)
	var names []string
	for _, definition := range v2.Definitions.AdditionalProperties {
		names = append(names, definition.Name)
	}
	assert.Subset(t, names, []string{"io.k8s.api.apps.v1.Deployment", "com.example.a.v1.Widget"})

	before, _ := v3("apis/"+group+"/v1", "application/json")
	_, err = crd.client.Patch(t.Context(), crd.GetName(), types.JSONPatchType,
		[]byte(`[{"op":"replace","path":"/spec/versions/0/schema/openAPIV3Schema/properties/size/description","value":"How small."}]`), metav1.PatchOptions{})
	require.NoError(t, err)
	eventually(t, func(c *assert.CollectT) {
		_, document := get(t.Context(), p.RESTConfig(), "/openapi/v3/apis/"+group+"/v1")
		assert.True(c, strings.Contains(document, "How small."))
	})
	after, _ := v3("apis/"+group+"/v1", "application/json")
	assert.NotEqual(t, before, after, "clients cache a document for ever under its URL")

	crd.delete(t, metav1.DeletePropagationBackground)
	eachDiscovery(func(c *assert.CollectT, groups []metav1.APIGroup) {
		assert.False(c, slices.ContainsFunc(groups, func(g metav1.APIGroup) bool { return g.Name == group }))
	})
	eventually(t, func(c *assert.CollectT) {
		status, _ := get(t.Context(), p.RESTConfig(), "/openapi/v3/apis/"+group+"/v1")
		assert.Equal(c, http.StatusNotFound, status)
	})
}
