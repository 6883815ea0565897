package interop

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/flotilla-sh/flotilla/test/fleet"
	"github.com/flotilla-sh/flotilla/test/stock"
)

func TestLogsAreMergedFromEveryMember(t *testing.T) {
	ctx, kubeletPort := t.Context(), proxyKubelet{}.serve(t)
	hub := stock.TestHub(t, stock.HubOptions{Binary: fleet.Binary(t)})
	clusters := map[string]*stock.Cluster{}
	for _, name := range []string{"early", "late"} {
		clusters[name] = stock.TestCluster(t, stock.ClusterOptions{Args: []string{"--disable-admission-plugins", "ServiceAccount"}})
		proxyRunPod(t, clusters[name], kubeletPort)
		hub.Join(name, clusters[name]).Must(t)
	}
	hub.Kubectl("create", "deployment", "web", "--image", "web").Must(t)
	clusters["early"].Kubectl("label", "pod", "web", "app=web").Must(t)
	assert.Equal(t, "[early/web] a line of the log\n", hub.Flotilla("logs", "deployment/web").Must(t))

	following := hub.Flotilla("logs", "deployment/web", "-f").Background(t)
	require.NoError(t, following.AwaitOutput(ctx, "[early/web] a line of the log"))
	clusters["late"].Kubectl("label", "pod", "web", "app=web").Must(t)
	require.NoError(t, following.AwaitOutput(ctx, "[late/web] a line of the log"))
	require.NoError(t, following.Stop())
	assert.Equal(t, "[early/web] a line of the log\n[late/web] a line of the log\n", following.Stdout())

	clusters["late"].Stop()
	result, err := hub.Flotilla("pods").Run(ctx)
	require.NoError(t, err)
	assert.Regexp(t, `early +default +web`, result.Stdout)
	assert.Contains(t, result.Stderr, "late is left out")
}
