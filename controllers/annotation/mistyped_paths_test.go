package annotation

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"
)

func TestMistypedPaths(t *testing.T) {
	var object map[string]any
	require.NoError(t, yaml.Unmarshal([]byte(`{data: {a: x, tls: x, tls.crt: x}, spec: {replicas: 1, containers: [{name: app, image: x}], tolerations: [{key: x}]}}`), &object))
	for path, meant := range map[string]string{
		"spec.replicas": "", "spec.containers.app.image": "", "data.tls.crt": "",
		// A member may set these.
		"spec.paused": "", "data.b": "", "data.tls.key": "", "spec.containers.proxy": "", "rules": "",

		"spec.replica":             "spec.replicas",
		"Spec.Replicas":            "spec.replicas",
		"replicas":                 "spec.replicas",
		"spec.container.app.imge":  "spec.containers.app.image",
		"spec.containers.0.image":  "spec.containers.app.image",
		"spec.continers.app.ports": "spec.containers.app.ports",
	} {
		if warnings := MistypedPaths(object, path); meant == "" {
			assert.Empty(t, warnings, path)
		} else if assert.Len(t, warnings, 1, path) {
			assert.Contains(t, warnings[0], "Did you mean "+meant+"?")
		}
	}
}
