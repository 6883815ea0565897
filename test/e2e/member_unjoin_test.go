package e2e

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/member/join"
	"github.com/flotilla-sh/flotilla/embed"
	"github.com/flotilla-sh/flotilla/test/fleet"
)

// firstWatchEnds is a hub that closes the first watch at once.
type firstWatchEnds struct {
	client.WithWatch
	ended bool
}

func (c *firstWatchEnds) Watch(ctx context.Context, list client.ObjectList, options ...client.ListOption) (watch.Interface, error) {
	if !c.ended {
		c.ended = true
		return watch.NewEmptyWatch(), nil
	}
	return c.WithWatch.Watch(ctx, list, options...)
}

func TestUnjoinOutlastsAWatchThatEnds(t *testing.T) {
	site, f := newJoinSite(t), fleet.Start(t, embed.Options{})
	joinByHand(t, f, "oslo", site.config)
	joinAwait(t, f, "oslo", corev1alpha1.ClusterReadyReason, "")

	_, err := join.Unjoin(t.Context(), join.Client{WithWatch: &firstWatchEnds{WithWatch: f.Client}}, join.UnjoinOptions{Name: "oslo"})
	require.NoError(t, err)
	members, _ := joinRecords(t, f)
	assert.Empty(t, members)
	site.untouched(t)
}
