package interop

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/flotilla-sh/flotilla/test/fleet"
	"github.com/flotilla-sh/flotilla/test/stock"
)

func TestAFirstStartNeedsOnlyLoopback(t *testing.T) {
	// The namespace has no other interface, no route and no name server to reach.
	hub := stock.TestHub(t, stock.HubOptions{Binary: fleet.Binary(t), Namespace: stock.TestNamespace(t), Args: []string{"--sandbox", "1"}})

	assert.Regexp(t, `member-1 +True +True`, hub.Kubectl("get", "federatedclusters").Must(t))
	assert.Contains(t, hub.Kubectl("--context", "member-1", "get", "nodes").Must(t), "member-1-node-1")
	assert.Contains(t, hub.Kubectl("explain", "propagationpolicy.spec.placement.preferences.weight").Must(t), "share under Spread")

	require.NoError(t, hub.Stop())
	assert.NotRegexp(t, `level=(WARN|ERROR)`, hub.Stderr())
}
