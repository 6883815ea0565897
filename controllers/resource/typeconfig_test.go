package resource

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
)

func TestTypeConfigsInForce(t *testing.T) {
	type configs = []*corev1alpha1.FederatedTypeConfig
	config := func(name string, created int64, group, version string) *corev1alpha1.FederatedTypeConfig {
		c := &corev1alpha1.FederatedTypeConfig{ObjectMeta: metav1.ObjectMeta{Name: name, CreationTimestamp: metav1.Unix(created, 0)}}
		c.Spec.SourceType = corev1alpha1.APIResource{Group: group, Version: version, Kind: "Widget"}
		return c
	}
	terminating := config("b", 1, "x", "v1")
	terminating.DeletionTimestamp = new(metav1.Unix(3, 0))

	for name, tt := range map[string]struct {
		configs configs
		want    map[string]string
	}{
		"the oldest wins":                     {configs{config("a", 2, "x", "v1"), config("b", 1, "x", "v1")}, map[string]string{"Widget.x": "b"}},
		"then the first by name":              {configs{config("b", 1, "x", "v1"), config("a", 1, "x", "v1")}, map[string]string{"Widget.x": "a"}},
		"versions are one kind":               {configs{config("a", 1, "x", "v1"), config("b", 2, "x", "v2")}, map[string]string{"Widget.x": "a"}},
		"groups are not":                      {configs{config("a", 1, "x", "v1"), config("b", 2, "y", "v1")}, map[string]string{"Widget.x": "a", "Widget.y": "b"}},
		"one that is being deleted gives way": {configs{config("a", 2, "x", "v1"), terminating}, map[string]string{"Widget.x": "a"}},
		"but holds if it is alone":            {configs{terminating}, map[string]string{"Widget.x": "b"}},
	} {
		t.Run(name, func(t *testing.T) {
			for range 2 {
				got := map[string]string{}
				for kind, config := range TypeConfigsInForce(tt.configs) {
					got[kind.String()] = config.Name
				}
				assert.Equal(t, tt.want, got)
				slices.Reverse(tt.configs)
			}
		})
	}
}

func TestStatusVersions(t *testing.T) {
	const versions = `spec: {versions: [{name: v1, subresources: {status: {}}}, {name: v2}, {name: v3, subresources: {scale: {}}}]}`
	assert.Equal(t, []string{"v1"}, StatusVersions(object(t, `{kind: CustomResourceDefinition, `+versions+`}`)))
	assert.Empty(t, StatusVersions(object(t, `{kind: Widget, `+versions+`}`)))
}
