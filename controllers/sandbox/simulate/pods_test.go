package simulate

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

func TestMissingConfig(t *testing.T) {
	// Both a ConfigMap and a Secret are called "here", and hold the key "k".
	lookUp := func(_, name string) (func(string) bool, bool) {
		return func(key string) bool { return key == "k" }, name == "here"
	}
	for spec, want := range map[string]string{
		`volumes: [{configMap: {name: here}}, {secret: {secretName: here}}]`:                      ``,
		`volumes: [{configMap: {name: gone, optional: true}}]`:                                    ``,
		`imagePullSecrets: [{name: gone}]`:                                                        ``,
		`volumes: [{configMap: {name: gone}}]`:                                                    `configmap "gone" not found`,
		`volumes: [{secret: {secretName: here, items: [{key: x}]}}]`:                              `secret "here" has no key "x"`,
		`volumes: [{projected: {sources: [{secret: {name: gone}}]}}]`:                             `secret "gone" not found`,
		`volumes: [{projected: {sources: [{configMap: {name: gone}}]}}]`:                          `configmap "gone" not found`,
		`containers: [{envFrom: [{secretRef: {name: gone}}]}]`:                                    `secret "gone" not found`,
		`initContainers: [{envFrom: [{configMapRef: {name: gone}}]}]`:                             `configmap "gone" not found`,
		`containers: [{env: [{valueFrom: {secretKeyRef: {name: here, key: k}}}]}]`:                ``,
		`containers: [{env: [{valueFrom: {secretKeyRef: {name: gone, key: k}}}]}]`:                `secret "gone" not found`,
		`containers: [{env: [{value: a}, {valueFrom: {configMapKeyRef: {name: here, key: x}}}]}]`: `configmap "here" has no key "x"`,
	} {
		var pod corev1.PodSpec
		require.NoError(t, yaml.UnmarshalStrict([]byte(spec), &pod))
		assert.Equal(t, want, missingConfig(&pod, lookUp), spec)
	}
}
