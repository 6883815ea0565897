package stages

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
)

func TestAssign(t *testing.T) {
	tests := map[string]struct {
		strategy string
		want     []Stage
	}{
		"no stages is one member at a time": {`{}`, []Stage{{Name: "all", Members: []string{"a", "b", "c", "d"}, MaxConcurrent: 1, Implicit: true}}},
		"the first match wins, and an empty stage is listed": {
			`{stages: [` + soaking + `, {name: again, clusterSelector: {ring: canary}}, {name: rest, maxConcurrent: 2, approval: true}]}`,
			[]Stage{
				{Name: "canary", Members: []string{"c"}, MaxConcurrent: 1, Soak: time.Hour},
				{Name: "again", MaxConcurrent: 1},
				{Name: "rest", Members: []string{"a", "b", "d"}, MaxConcurrent: 2, Approval: true},
			},
		},
		"those in none form a last stage, under a name that is free": {
			`{stages: [{name: rest, clusterSelector: {ring: canary}}]}`,
			[]Stage{{Name: "rest", Members: []string{"c"}, MaxConcurrent: 1}, {Name: "rest-2", Members: []string{"a", "b", "d"}, MaxConcurrent: 1, Implicit: true}},
		},
		"a percentage rounds down":   {`{stages: [{name: s, maxConcurrent: 70%}]}`, []Stage{{Name: "s", Members: []string{"a", "b", "c", "d"}, MaxConcurrent: 2}}},
		"a percentage is at least 1": {`{stages: [{name: s, maxConcurrent: 1%}]}`, []Stage{{Name: "s", Members: []string{"a", "b", "c", "d"}, MaxConcurrent: 1}}},
		"a malformed number is 1":    {`{stages: [{name: s, maxConcurrent: many}]}`, []Stage{{Name: "s", Members: []string{"a", "b", "c", "d"}, MaxConcurrent: 1}}},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t, tt.strategy, "d b c=canary a")
			var clusters []*corev1alpha1.FederatedCluster
			for _, s := range f.sites {
				clusters = append(clusters, s.cluster())
			}
			assert.Equal(t, tt.want, Assign(f.strategy, clusters))
		})
	}
}

func TestDurationsAreShort(t *testing.T) {
	for _, text := range []string{"10s", "10m", "1m30s", "1h", "1h10m", "500ms"} {
		d, err := time.ParseDuration(text)
		assert.NoError(t, err)
		assert.Equal(t, text, short(d))
	}
}
