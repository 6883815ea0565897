package schedule

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
)

func TestAnnotationsReplaceThePolicy(t *testing.T) {
	byPolicy := placed{"a": 4, "b": 2}
	tests := map[string]struct {
		good string
		want placed
		bad  []string
	}{
		corev1alpha1.SchedulingModeAnnotation: {"Duplicate", placed{"a": whole, "b": whole}, []string{"divide", ""}},
		corev1alpha1.StickyClusterAnnotation:  {"true", byPolicy, []string{"yes"}},
		corev1alpha1.PlacementsAnnotation: {`[{"cluster": "b"}]`, placed{"b": 6}, []string{
			`{"cluster": "b"}`,
			`[{"cluster": "b", "preferences": {"minReplicas": 3, "maxReplicas": 2}}]`,
			`[{"cluster": "a", "preferences": {"weight": -1}}, {"cluster": "b", "preferences": {"weight": 1}}]`,
		}},
		corev1alpha1.TolerationsAnnotation:     {`[]`, placed{"b": 6}, []string{`[{`}},
		corev1alpha1.ClusterSelectorAnnotation: {`{"tier": "prod"}`, placed{"b": 6}, []string{`tier=prod`, `{"tier": "prod", "n": 1}`}},
		corev1alpha1.MaxClustersAnnotation:     {"1", placed{"a": 6}, []string{"-1", "one"}},
		corev1alpha1.AffinityAnnotation: {
			`{"clusterAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"clusterSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["b"]}]}]}}}`,
			placed{"b": 6},
			[]string{`{"clusterAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"clusterSelectorTerms": [{"matchExpressions": [{"key": "tier", "operator": "In"}]}]}}}`},
		},
	}
	for key, tt := range tests {
		t.Run(key, func(t *testing.T) {
			w := newWorld(t, twoToOne+"tolerations: [{operator: Exists}]", 6, "a", "b")
			w.taint("a", corev1.TaintEffectNoExecute)
			w.label("b", "tier", "prod")
			w.expect(byPolicy)
			for _, value := range tt.bad {
				w.annotate(key, value)
				out, err := Decide(t.Context(), w.Input)
				require.ErrorContains(t, err, key, value)
				assert.Same(t, w.Previous, out.Decision)
			}
			w.annotate(key, tt.good)
			assert.Empty(t, w.expect(tt.want).Problems)
		})
	}
}

func TestDrainingByAnnotation(t *testing.T) {
	const key = corev1alpha1.MigrationConfigurationAnnotation
	w := newWorld(t, twoToOne+disrupt, 6, "a", "b")
	w.annotate(key, `{"replicasMigrations": [{"cluster": "a", "limitedCapacity": 1}]}`)
	applied := w.expect(placed{"a": 1, "b": 5}).AppliedMigration
	assert.JSONEq(t, `{"limitedCapacity": {"a": 1}}`, applied)

	for _, bad := range []string{
		`nonsense`,
		`{"replicasMigrations": [{"cluster": "a"}]}`,
		`{"replicasMigrations": [{"cluster": "a", "limitedCapacity": -1}]}`,
		`{"replicasMigrations": [{"limitedCapacity": 1}]}`,
		`{"workloadMigrations": [{"cluster": "a", "validUntil": "tomorrow"}]}`,
		`{"replicasMigrations": [{"cluster": "a", "limitedCapacity": 1}], "workloadMigrations": [{"cluster": "a", "validUntil": "2030-01-01T00:00:00Z"}]}`,
	} {
		w.annotate(key, bad)
		out := w.expectNoWrite()
		assert.Equal(t, []string{ProblemInvalidMigration}, problemReasons(out), bad)
		assert.Equal(t, applied, out.AppliedMigration)
	}

	w.annotate(key, `{"workloadMigrations": [{"cluster": "a", "validUntil": "2026-03-01T14:00:00Z"}]}`)
	out := w.expect(placed{"b": 6})
	assert.JSONEq(t, `{"unavailableClusters": [{"cluster": "a", "validUntil": "2026-03-01T14:00:00Z"}]}`, out.AppliedMigration)
	assert.WithinDuration(t, w.Now.Add(time.Hour), out.RecheckAt, 0)
	w.wait(time.Hour)
	w.expect(placed{"a": 4, "b": 2})

	w.unannotate(key)
	assert.Empty(t, w.decide().AppliedMigration)
}
