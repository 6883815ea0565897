package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/embed"
	"github.com/flotilla-sh/flotilla/test/fleet"
)

// beside starts a second hub on dir, and returns the same namespace there.
func (a app) beside(dir string) app {
	f := fleet.Start(a.t, embed.Options{DataDir: dir, UnreadyAfter: a.fleet.Options.UnreadyAfter})
	return app{spot{a.t, f.Client, a.namespace}, f}
}

// restoredCopy backs the hub up, and returns the directory that the backup is restored to.
func (a app) restoredCopy() string {
	archive, dir := filepath.Join(a.t.TempDir(), "hub.tar.gz"), filepath.Join(a.t.TempDir(), "drill")
	backupCommand(a.t, "backup", archive, a.fleet.Options.DataDir).Must(a.t)
	assert.Contains(a.t, backupCommand(a.t, "restore", archive, dir).Must(a.t), "It starts with its members paused")
	return dir
}

func TestARestoreDrillBesideTheLiveHubWritesNothing(t *testing.T) {
	t.Parallel()
	f := fleet.Start(t, embed.Options{Sandboxes: 1})
	g, live := joinGated(t, f, "member-2"), app{spot{t, f.Client, "shop"}, f}
	// The preview must leave out a namespace of the member's own, which the hub never writes to. So the member makes it first.
	for _, cluster := range []client.Client{g.client, f.Client} {
		require.NoError(t, cluster.Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: live.namespace}}))
	}
	live.apply(appPolicy("Duplicate", 1, 1), appDeployment("web", 1, ""))
	awaitObject(live.spot, "web-deployments.apps", hasEntries("member-1=OK member-2=OK"))
	dir := live.restoredCopy()
	live.apply(appDeployment("web", 2, ""), appConfigMap("newer", "1"))
	awaitObject(live.spot, "newer-configmaps", hasEntries("member-1=OK member-2=OK"))
	awaitObject(g.in(live), "web", wantsReplicas(2))
	inSandbox := awaitObject(live.in(1), "web", wantsReplicas(2))
	writes := g.writes.Load() + g.claimWrites.Load()

	// The drill's own sandbox cannot start, since the live one has its port and takes its credentials.
	f.Options.UnreadyAfter = failoverOptions().UnreadyAfter
	drill := live.beside(dir)
	drill.awaitPause("member-2", corev1alpha1.PauseRestored)
	awaitObject(drill.spot, "web-deployments.apps", hasEntries("member-1=ClusterNotReady member-2=WaitingForResume"))
	assert.Equal(t, map[string]string{"Deployment/web": "change", "ConfigMap/newer": "unknown"}, drill.pendingCopies("--all", "--dry-run"))
	assert.Equal(t, writes, g.writes.Load()+g.claimWrites.Load())
	assert.Equal(t, inSandbox.Generation, awaitObject[appsv1.Deployment](live.in(1), "web").Generation)
	assert.False(t, awaitObject[corev1alpha1.FederatedCluster](live.clusterWide(), "member-2").IsPaused())

	generation := awaitObject[appsv1.Deployment](g.in(live), "web").Generation
	drill.viewCommand("resume", "--all").Must(t)
	assert.Contains(t, live.awaitPause("member-2", corev1alpha1.PauseOtherHub).Spec.Pause.Message, drill.fleet.Hub.Address())
	live.awaitView("status", `member-2 is paused.*Another run of this hub`)
	awaitObject(live.spot, "web-deployments.apps", hasEntries("member-1=OK member-2=WaitingForResume"))
	// The live hub may repair the copy once, if its watch on the claim is the slower.
	assert.LessOrEqual(t, awaitObject(g.in(live), "web", wantsReplicas(1)).Generation, generation+3)
	awaitObject[corev1.ConfigMap](g.in(live), "newer")

	// The restore pauses once, and the member can be taken back.
	drill.fleet.Restart(t)
	assert.False(t, awaitObject[corev1alpha1.FederatedCluster](drill.clusterWide(), "member-2").IsPaused())
	live.viewCommand("resume", "member-2").Must(t)
	drill.awaitPause("member-2", corev1alpha1.PauseOtherHub)
	awaitObject(g.in(live), "web", wantsReplicas(2))
}

func TestHubsFromACopiedDirectoryDoNotFight(t *testing.T) {
	t.Parallel()
	f := fleet.Start(t, embed.Options{UnreadyAfter: fleet.Patience})
	g, first := joinGated(t, f, "member-1"), newApp(t, f)
	first.apply(appPolicy("Duplicate", 1), appConfigMap("settings", "1"))
	awaitObject(first.spot, "settings-configmaps", hasEntries("member-1=OK"))
	require.NoError(t, f.Hub.Close())
	idleDir, staleDir, moved := t.TempDir(), t.TempDir(), filepath.Join(t.TempDir(), "moved")
	require.NoError(t, os.CopyFS(idleDir, os.DirFS(f.Options.DataDir)))
	require.NoError(t, os.CopyFS(staleDir, os.DirFS(f.Options.DataDir)))
	require.NoError(t, os.Rename(f.Options.DataDir, moved))

	// Neither can tell that it is a copy until one of them writes.
	f.Options.DataDir = moved
	f.Restart(t)
	idle := first.beside(idleDir)
	first.apply(appConfigMap("settings", "2"))
	idle.awaitPause("member-1", corev1alpha1.PauseOtherHub)
	awaitObject(idle.spot, "settings-configmaps", hasEntries("member-1=WaitingForResume"))
	written := awaitObject(g.in(first), "settings", holdsValue("2"))

	stale := first.beside(staleDir)
	stale.awaitPause("member-1", corev1alpha1.PauseOtherHub)
	awaitObject(stale.spot, "settings-configmaps", hasEntries("member-1=WaitingForResume"))
	assert.Equal(t, written.ResourceVersion, awaitObject[corev1.ConfigMap](g.in(first), "settings").ResourceVersion)
	assert.Nil(t, awaitObject[corev1alpha1.FederatedCluster](first.clusterWide(), "member-1").Condition(corev1alpha1.ClusterPaused), "a moved directory pauses nothing")
}

func TestAMemberThatKeepsItsClaimFromTheHubStillGetsItsCopies(t *testing.T) {
	t.Parallel()
	f := fleet.Start(t, embed.Options{UnreadyAfter: fleet.Patience})
	g, a := joinGated(t, f, "member-1"), newApp(t, f)
	(&fleet.Fleet{Client: g.client}).Apply(t, "", denialPolicy("fixed",
		`apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [namespaces], resourceNames: [`+corev1alpha1.SystemNamespace+`]`, "false", "it is fixed"))
	fleet.Eventually(t, func(c *assert.CollectT) {
		system := awaitObject[corev1.Namespace](g.in(a).clusterWide(), corev1alpha1.SystemNamespace)
		assert.ErrorContains(c, g.client.Update(t.Context(), system, client.DryRunAll), "it is fixed")
	})

	f.Restart(t)
	a.apply(appPolicy("Duplicate", 1), appConfigMap("settings", "1"))
	awaitObject(g.in(a), "settings", holdsValue("1"))
	a.awaitView("status", "would not notice this one")
}
