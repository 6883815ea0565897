package catalog_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/test/memory"
)

func TestMembersLagOnlyBehindAChangeThatCameBeforeThePolicy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hub := memory.NewHub(t, memory.Member("oslo"))
		lag := func(members []*corev1alpha1.FederatedCluster) bool {
			lag, err := hub.Catalog.MembersLag(t.Context(), members, "")
			require.NoError(t, err)
			return lag
		}
		before := hub.Catalog.Members()
		assert.False(t, lag(before))

		hub.SetReady("oslo", corev1.ConditionFalse)
		memory.Pass(time.Second)
		assert.False(t, lag(before), "nothing that a decision follows came after the change")

		hub.Create(memory.Policy("schedulingMode: Divide"))
		memory.Pass(time.Second)
		assert.True(t, lag(before))
		assert.False(t, lag(hub.Catalog.Members()))
	})
}

func TestMembersDoNotLagBehindOneThatHasLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hub := memory.NewHub(t, memory.Member("oslo"), `{kind: FederatedCluster, metadata: {name: lima}}`, memory.Policy("schedulingMode: Divide"))
		lag := func() bool {
			lag, err := hub.Catalog.MembersLag(t.Context(), hub.Catalog.Members(), "")
			require.NoError(t, err)
			return lag
		}
		require.False(t, lag())

		memory.Delete[corev1alpha1.FederatedCluster](hub.Cluster, "lima")
		memory.Pass(time.Second)
		assert.False(t, lag() && lag(), "the list that still has lima is dropped")
	})
}
