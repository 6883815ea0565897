package interop

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/flotilla-sh/flotilla/test/fleet"
	"github.com/flotilla-sh/flotilla/test/stock"
)

func TestRestoredHubKeepsItsAgentAndNewerCopies(t *testing.T) {
	ctx, archive := t.Context(), filepath.Join(t.TempDir(), "hub.tar.gz")
	hub := stock.TestHub(t, stock.HubOptions{Binary: fleet.Binary(t)})
	member := stock.TestCluster(t, stock.ClusterOptions{})
	agent := hub.Agent("edge", member).Background(t)
	hub.Kubectl("apply", "-f", "-").Input(ledgerManifest).Must(t)
	oldKube := hub.Kube
	inMember := func(ctx context.Context, name string) error {
		_, err := member.Kube.CoreV1().ConfigMaps(ledgerNamespace).Get(ctx, name, metav1.GetOptions{})
		return err
	}
	deliver := func(name string) {
		_, err := oldKube.CoreV1().ConfigMaps(ledgerNamespace).Create(ctx, &corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"kubeadmiral.io/propagation-policy-name": "everywhere"}},
		}, metav1.CreateOptions{})
		require.NoError(t, err)
		require.NoError(t, agent.Await(ctx, func(ctx context.Context) error { return inMember(ctx, name) }))
	}

	deliver("older")
	hub.Flotilla("backup", archive).Must(t)
	deliver("newer")
	hub.Kill()
	require.NoError(t, os.RemoveAll(hub.DataDir))
	hub.Flotilla("restore", archive).Must(t)
	require.NoError(t, hub.Start(ctx))

	require.NoError(t, hub.AwaitOutput(ctx, "This hub was restored from a backup. These members are paused, and get no writes: edge."))
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		preview, err := hub.Flotilla("resume", "--all", "--dry-run").Run(ctx)
		require.NoError(c, err)
		assert.Contains(c, preview.Stdout, "configmap/newer in ledger")
	}, stock.Patience, 250*time.Millisecond)
	hub.Flotilla("resume", "--all").Must(t)
	deliver("restored")
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		report, err := hub.Kubectl("get", "federatedcluster", "edge", "-o", `jsonpath={.status.conditions[?(@.type=="UnknownCopies")].message}`).Run(ctx)
		require.NoError(c, err)
		assert.Contains(c, report.Stdout, "leaves them running: ConfigMap ledger/newer.")
	}, stock.Patience, 250*time.Millisecond)
	assert.NoError(t, inMember(ctx, "newer"))
}
