package resource

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"k8s.io/apimachinery/pkg/util/sets"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
)

func TestPlacedAndInvolved(t *testing.T) {
	for name, tt := range map[string]struct {
		spec                     string
		placed, byMine, involved []string
	}{
		"nowhere": {spec: `{}`},
		"the union of all controllers": {
			spec:   `placements: [{controller: mine, placement: [{cluster: lima}]}, {controller: theirs, placement: [{cluster: oslo}, {cluster: lima}]}]`,
			placed: []string{"lima", "oslo"}, byMine: []string{"lima"}, involved: []string{"lima", "oslo"},
		},
		"a withdrawn member is only involved": {
			spec:   `{placements: [{controller: theirs, placement: [{cluster: lima}]}], withdrawn: [{cluster: pune}]}`,
			placed: []string{"lima"}, involved: []string{"lima", "pune"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			spec := parse[corev1alpha1.GenericFederatedObjectSpec](t, tt.spec)
			assert.Equal(t, sets.New(tt.placed...), Placed(spec))
			assert.Equal(t, sets.New(tt.byMine...), PlacedBy(spec, "mine"))
			assert.Equal(t, sets.New(tt.involved...), Involved(spec))
			for _, member := range []string{"lima", "oslo", "pune", ""} {
				assert.Equal(t, slices.Contains(tt.placed, member), IsPlaced(spec, member), member)
				assert.Equal(t, slices.Contains(tt.involved, member), IsInvolved(spec, member), member)
			}
		})
	}
}
