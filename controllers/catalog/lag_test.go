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

func lags(t *testing.T, hub *memory.Hub, members []*corev1alpha1.FederatedCluster) bool {
	lag, err := hub.Catalog.MembersLag(t.Context(), members, "")
	require.NoError(t, err)
	return lag
}

func TestMembersLagOnlyBehindAChangeThatCameBeforeThePolicy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hub := memory.NewHub(t, memory.Member("oslo"))
		before := hub.Catalog.Members()
		assert.False(t, lags(t, hub, before))

		hub.SetReady("oslo", corev1.ConditionFalse)
		memory.Pass(time.Second)
		assert.False(t, lags(t, hub, before), "nothing that a decision follows came after the change")

		hub.Create(memory.Policy("schedulingMode: Divide"))
		memory.Pass(time.Second)
		assert.True(t, lags(t, hub, before))
		assert.False(t, lags(t, hub, hub.Catalog.Members()))
	})
}

func TestMembersLagNeitherBehindCapacityNorBehindOneThatHasLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hub := memory.NewHub(t, memory.Member("oslo"), `{kind: FederatedCluster, metadata: {name: lima}}`, memory.Policy("schedulingMode: Divide"))
		require.False(t, lags(t, hub, hub.Catalog.Members()))

		memory.Delete[corev1alpha1.FederatedCluster](hub.Cluster, "lima")
		memory.Pass(time.Second)
		before := hub.Catalog.Members()
		assert.False(t, lags(t, hub, before), "the last list still has lima")

		memory.Edit(hub.Cluster, "oslo", func(m *corev1alpha1.FederatedCluster) { m.Status.Resources.Available = nil })
		hub.Create(`{apiVersion: v1, kind: Namespace, metadata: {name: later}}`)
		memory.Pass(time.Second)
		assert.False(t, lags(t, hub, before), "a busy fleet would hold up every decision")
	})
}
