package interop

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/flotilla-sh/flotilla/test/fleet"
	"github.com/flotilla-sh/flotilla/test/stock"
)

// The oldest Kubernetes still gives each account a token Secret, and would make another if the hub dropped it.
func TestAStockMembersDefaultAccountGainsAndLosesOnlyTheHubsSettings(t *testing.T) {
	t.Parallel()
	cluster := stock.TestCluster(t, stock.ClusterOptions{Oldest: true})
	require.NoError(t, cluster.StartControllers("serviceaccount", "serviceaccount-token"))
	hub := stock.TestHub(t, stock.HubOptions{Binary: fleet.Binary(t)})
	hub.Join("old", cluster).Must(t)
	hub.Kubectl("apply", "-f", "-").Input(helmPolicy("shop", "schedulingMode: Duplicate")).Must(t)
	onHub, inMember := hub.Kubectl("-n", "shop"), cluster.Kubectl("-n", "shop")
	account := func(fields string) stock.Command {
		return inMember.With("get", "serviceaccount/default", "-o", "jsonpath="+fields)
	}
	awaitOutput(t, inMember.With("get", "secrets", "-o", "jsonpath={.items[*].type}"), "kubernetes.io/service-account-token")
	awaitOutput(t, account("{.secrets[*].name}"), inMember.With("get", "secrets", "-o", "jsonpath={.items[0].metadata.name}").Must(t))
	inMember.With("patch", "serviceaccount/default", "-p", `{"imagePullSecrets": [{"name": "site"}, {"name": "both"}], "automountServiceAccountToken": false}`).Must(t)
	own := account("{.metadata.uid} {.secrets} {.automountServiceAccountToken}")
	before := own.Must(t)

	onHub.With("apply", "-f", "-").Input("---\n{apiVersion: v1, kind: ServiceAccount, metadata: {name: default}, imagePullSecrets: [{name: both}, {name: hub}]}").Must(t)
	awaitOutput(t, account("{.imagePullSecrets[*].name}"), "site", "both", "hub")
	assert.Equal(t, before, own.Must(t))

	onHub.With("delete", "serviceaccount/default", "--cascade=foreground").Must(t)
	assert.Equal(t, "site both", account("{.imagePullSecrets[*].name}{.metadata.labels}{.metadata.annotations}").Must(t))
	assert.Equal(t, before, own.Must(t))
}
