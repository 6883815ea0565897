package podspec

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"
)

func TestOf(t *testing.T) {
	tests := map[string]struct {
		object     string
		found, bad bool
	}{
		"a Pod":                   {object: `{apiVersion: v1, kind: Pod, spec: {nodeName: here}}`, found: true},
		"a StatefulSet":           {object: `{apiVersion: apps/v1, kind: StatefulSet, spec: {template: {spec: {nodeName: here}}}}`, found: true},
		"a CronJob":               {object: `{apiVersion: batch/v1, kind: CronJob, spec: {jobTemplate: {spec: {template: {spec: {nodeName: here}}}}}}`, found: true},
		"another group's Job":     {object: `{apiVersion: example.com/v1, kind: Job, spec: {template: {spec: {nodeName: here}}}}`},
		"no template":             {object: `{apiVersion: v1, kind: ReplicationController, spec: {}}`},
		"text in place of a spec": {object: `{apiVersion: v1, kind: Pod, spec: text}`, bad: true},
		"a field of a wrong type": {object: `{apiVersion: v1, kind: Pod, spec: {containers: 1}}`, bad: true},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			object := &unstructured.Unstructured{}
			require.NoError(t, yaml.Unmarshal([]byte(tt.object), object))
			spec, err := Of(object)
			assert.Equal(t, tt.bad, err != nil, err)
			assert.Equal(t, tt.found, spec != nil && spec.NodeName == "here")
		})
	}
}
