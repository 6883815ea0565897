package e2e

import (
	"fmt"
	"math"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	infrav1 "github.com/flotilla-sh/flotilla/api/infrastructure/v1alpha1"
	"github.com/flotilla-sh/flotilla/embed"
	"github.com/flotilla-sh/flotilla/test/fleet"
)

func TestSandboxesKeepTheirPodsThroughOutagesAndRestarts(t *testing.T) {
	dir := t.TempDir()
	f := fleet.Start(t, embed.Options{DataDir: dir, Sandboxes: 2})
	hub := sandboxAt{f.Client, "default"}
	in := map[string]sandboxAt{"member-1": hub.inside(t, "member-1"), "member-2": hub.inside(t, "member-2")}
	before := map[string][]corev1.Pod{}
	for name, at := range in {
		at.create(t, sandboxApp("Deployment", "web", "replicas: 4,", "nodeSelector: {kubernetes.io/hostname: "+name+"-node-0},"))
		before[name] = at.awaitPods(t, "web", 4)
	}

	paused, stopped := &infrav1.KinkCluster{ObjectMeta: sandboxNamed("member-1")}, &infrav1.KinkCluster{ObjectMeta: sandboxNamed("member-2")}
	hub.patch(t, paused, `{metadata: {annotations: {cluster.x-k8s.io/paused: ""}}, spec: {stopped: true}}`)
	hub.awaitCluster(t, paused.Name, "Paused", "Paused")
	hub.patch(t, stopped, `spec: {stopped: true}`)
	assert.True(t, hub.awaitCluster(t, stopped.Name, "Ready", "Stopped").Status.Ready)
	hub.patch(t, stopped, `spec: {machineGroups: [{name: node, replicas: 1}]}`)
	hub.awaitGone(t, &infrav1.KinkMachine{ObjectMeta: sandboxNamed("member-2-node-1")})
	stray, foreign := filepath.Join(dir, "sandboxes", "7b3e1c52-0000-4000-8000-000000000000"), filepath.Join(dir, "sandboxes", "notes")
	require.NoError(t, os.Mkdir(stray, 0o700))
	require.NoError(t, os.Mkdir(foreign, 0o700))

	f.Restart(t)
	hub.Client = f.Client
	assert.NoDirExists(t, stray)
	assert.DirExists(t, foreign)
	assert.NoError(t, sandboxPing(t, hub.config(t, paused.Name)), "a paused sandbox keeps serving")
	assert.Error(t, sandboxPing(t, hub.config(t, stopped.Name)), "a stopped one stays stopped")
	hub.patch(t, stopped, `spec: {stopped: false}`)
	hub.awaitCluster(t, stopped.Name, "Ready", "Ready")
	in[stopped.Name].awaitGone(t, &corev1.Node{ObjectMeta: sandboxNamed("member-2-node-1")})

	// The clients from before still work, so port and authority are the same too.
	for name, at := range in {
		at.create(t, sandboxApp("Deployment", "new", "replicas: 1,", "nodeSelector: {kubernetes.io/hostname: "+name+"-node-0},"))
		newcomer := at.awaitPods(t, "new", 1)[0]
		after := at.awaitPods(t, "web", 4)
		assert.Equal(t, before[name], after, "no pod was so much as written to")
		for _, pod := range after {
			assert.NotEqual(t, pod.Status.PodIP, newcomer.Status.PodIP)
		}
	}
}

func TestDeletedSandboxesLeaveNothing(t *testing.T) {
	dir := t.TempDir()
	hub := sandboxAt{fleet.Start(t, embed.Options{DataDir: dir}).Client, "default"}
	cycle := func() {
		hub.create(t, sandboxKink+`Cluster, metadata: {name: brief}, spec: {machineGroups: [{name: node}]}`)
		cluster := hub.awaitCluster(t, "brief", "Joined", "Joined")
		machine := hub.awaitMachine(t, "brief-node-0", "Ready", "Ready")
		assert.Equal(t, "10.128.0.0/16", cluster.Spec.PodCIDR, "the range was freed")
		hub.remove(t, cluster)
		for _, object := range []client.Object{
			cluster, machine, &corev1alpha1.FederatedCluster{ObjectMeta: sandboxNamed("brief")}, &corev1.Secret{ObjectMeta: sandboxNamed("brief-kubeconfig")},
		} {
			hub.awaitGone(t, object)
		}
		sandboxAt{hub.Client, corev1alpha1.SystemNamespace}.awaitGone(t, &corev1.Secret{ObjectMeta: sandboxNamed("brief-sandbox")})
		assert.NoDirExists(t, filepath.Join(dir, "sandboxes", string(cluster.UID)))
		listener, err := net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", cluster.Spec.ControlPlaneEndpoint.Port))
		require.NoError(t, err, "the port was freed")
		require.NoError(t, listener.Close())
	}

	const warmUp, cycles = 4, 20
	cycle()
	// A sandbox takes a moment to let go, so one sample alone could flatter the comparison.
	base := sandboxFootprint{math.MaxInt, math.MaxInt, math.MaxInt}
	for range warmUp - 1 {
		cycle()
		now := sandboxUsage(t)
		base = sandboxFootprint{min(base.goroutines, now.goroutines), min(base.files, now.files), min(base.heapKiB, now.heapKiB)}
	}
	for range cycles - warmUp {
		cycle()
	}
	// Each margin is less than one goroutine, one file, or a small part of a sandbox's heap for each cycle.
	fleet.Eventually(t, func(c *assert.CollectT) {
		now := sandboxUsage(t)
		assert.Less(c, now.goroutines-base.goroutines, cycles-warmUp)
		assert.Less(c, now.files-base.files, cycles-warmUp)
		assert.Less(c, now.heapKiB-base.heapKiB, (cycles-warmUp)*1024)
	})
	t.Logf("after %d cycles: %+v; after %d: %+v", warmUp, base, cycles, sandboxUsage(t))
}

type sandboxFootprint struct{ goroutines, files, heapKiB int }

func sandboxUsage(t *testing.T) sandboxFootprint {
	runtime.GC()
	runtime.GC() // the second empties the pools
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	files, err := os.ReadDir("/dev/fd")
	require.NoError(t, err)
	return sandboxFootprint{runtime.NumGoroutine(), len(files), int(memory.HeapAlloc >> 10)}
}
