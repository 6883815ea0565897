package resource_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/flotilla-sh/flotilla/controllers/resource"
)

func TestUsesClaim(t *testing.T) {
	const (
		pod         = `{volumes: [{name: a, emptyDir: {}}, {name: b, persistentVolumeClaim: {claimName: files}}]}`
		statefulSet = `{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: db}, spec: {replicas: 1, volumeClaimTemplates: [{metadata: {name: data}}]}}`
	)
	tests := map[string]struct {
		workload, claim string
		want            bool
	}{
		"a Pod's volume":                {`{apiVersion: v1, kind: Pod, spec: ` + pod + `}`, "files", true},
		"a CronJob's volume":            {`{apiVersion: batch/v1, kind: CronJob, spec: {jobTemplate: {spec: {template: {spec: ` + pod + `}}}}}`, "files", true},
		"a custom resource's template":  {`{apiVersion: argoproj.io/v1alpha1, kind: Rollout, spec: {template: {spec: ` + pod + `}}}`, "files", true},
		"a volume's name is no claim's": {`{apiVersion: v1, kind: Pod, spec: ` + pod + `}`, "b", false},
		"an ordinal above the replicas": {statefulSet, "data-db-12", true},
		"no ordinal":                    {statefulSet, "data-db-", false},
		"another StatefulSet's claim":   {statefulSet, "data-db-2-0", false},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			workload := &unstructured.Unstructured{}
			require.NoError(t, yaml.Unmarshal([]byte(tt.workload), &workload.Object))
			assert.Equal(t, tt.want, resource.UsesClaim(workload, tt.claim))
		})
	}
}

func TestHoldsData(t *testing.T) {
	const ofPod = `ownerReferences: [{apiVersion: v1, kind: Pod, name: web, controller: true}]`
	for claim, want := range map[string]bool{
		`{metadata: {name: files}, status: {phase: Bound}}`:                      true,
		`{metadata: {name: files}, status: {phase: Pending}}`:                    false,
		`{metadata: {name: web-scratch, ` + ofPod + `}, status: {phase: Bound}}`: false,
		`{metadata: {name: files, ` + ofPod + `}, status: {phase: Bound}}`:       true,
	} {
		parsed := &corev1.PersistentVolumeClaim{}
		require.NoError(t, yaml.Unmarshal([]byte(claim), parsed))
		assert.Equal(t, want, resource.HoldsData(parsed), claim)
	}
}
