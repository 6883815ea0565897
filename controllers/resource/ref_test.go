package resource

import (
	"testing"

	"github.com/stretchr/testify/assert"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
)

func TestSourceRef(t *testing.T) {
	const (
		owner     = `ownerReferences: [{apiVersion: apps/v1, kind: Deployment, name: web, controller: true}]`
		generated = `annotations: {` + corev1alpha1.SourceUIDAnnotation + `: uid}`
		template  = `spec: {template: {apiVersion: v1, kind: Secret, metadata: {namespace: other, name: keys}}}`
	)
	for name, tt := range map[string]struct{ metadata, want string }{
		"a generated object's owner":              {"namespace: shop, " + generated + ", " + owner, "Deployment.apps shop/web"},
		"the template, in the object's namespace": {"namespace: shop", "Secret shop/keys"},
		"not a hand-written object's owner":       {"namespace: shop, " + owner, "Secret shop/keys"},
		"cluster-scoped":                          {"", "Secret keys"},
	} {
		t.Run(name, func(t *testing.T) {
			assert.Equal(t, tt.want, SourceRef(parse[corev1alpha1.FederatedObject](t, "{metadata: {"+tt.metadata+"}, "+template+"}")).String())
		})
	}
}
