package e2e

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/flotilla-sh/flotilla/api/infrastructure/v1alpha1"
	"github.com/flotilla-sh/flotilla/test/fleet"
)

// sandboxKillNode stops a machine of member-1, and returns the check of what follows.
func sandboxKillNode(t *testing.T, f *fleet.Fleet) func(*testing.T) {
	hub := sandboxAt{f.Client, "default"}
	in := hub.inside(t, "member-1")
	in.create(t, sandboxApp("Deployment", "survivor", "replicas: 1,",
		"tolerations: [{key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 0}],"))
	doomed := in.awaitPods(t, "survivor", 1)[0]
	machine := &infrav1.KinkMachine{ObjectMeta: sandboxNamed(doomed.Spec.NodeName)}
	hub.patch(t, machine, `spec: {stopped: true}`)
	assert.True(t, hub.awaitMachine(t, machine.Name, "Ready", "Stopped").Status.Ready, "once provisioned, always provisioned")

	return func(t *testing.T) {
		fleet.Eventually(t, func(c *assert.CollectT) {
			var pods corev1.PodList
			require.NoError(c, in.List(t.Context(), &pods, client.MatchingLabels{"app": "survivor"}))
			require.Len(c, pods.Items, 2, "nobody is there to finish off the evicted pod")
			for _, pod := range pods.Items {
				assert.Equal(c, pod.Spec.NodeName != machine.Name, sandboxPodIs(&pod, corev1.PodReady))
				assert.Equal(c, pod.UID == doomed.UID, pod.DeletionTimestamp != nil)
				assert.Equal(c, pod.UID == doomed.UID, pod.Spec.NodeName == machine.Name)
			}
		})
		hub.patch(t, machine, `spec: {stopped: false}`)
		in.awaitGone(t, &doomed)
		hub.awaitMachine(t, machine.Name, "Ready", "Ready")
	}
}

func sandboxNodes(t *testing.T, hub sandboxAt) {
	for _, name := range []string{"oslo-small-0", "oslo-small-1", "oslo-small-2"} {
		assert.Equal(t, "small", hub.awaitMachine(t, name, "Ready", "Ready").Annotations["cluster.x-k8s.io/cloned-from-name"])
	}
	cluster, machine := hub.awaitCluster(t, "oslo", "Ready", "Ready"), hub.awaitMachine(t, "oslo-gpu", "Ready", "Ready")
	assert.Equal(t, new(true), cluster.Status.Initialization.Provisioned)
	assert.Equal(t, new(true), machine.Status.Initialization.Provisioned)
	assert.Equal(t, []string{"10.129.0.0/16", "10.64.16.0/20"}, []string{cluster.Spec.PodCIDR, cluster.Spec.ServiceCIDR})

	in := hub.inside(t, "oslo")
	node := sandboxAwait[corev1.Node](t, in, "oslo-gpu", nil)
	assert.Equal(t, "kink://"+hub.namespace+"/oslo/oslo-gpu", node.Spec.ProviderID)
	assert.Equal(t, &node.Spec.ProviderID, machine.Spec.ProviderID)
	assert.Subset(t, node.Labels, map[string]string{
		"accelerator": "gpu", "topology.kubernetes.io/zone": "oslo-b", "flotilla.sh/simulated": "true", "kubernetes.io/hostname": "oslo-gpu",
	})
	assert.Equal(t, machine.Spec.Taints, node.Spec.Taints)
	assert.Equal(t, "32", node.Status.Allocatable.Cpu().String())
	assert.Equal(t, "110", node.Status.Allocatable.Pods().String())
	podCIDR := netip.MustParsePrefix(node.Spec.PodCIDR)
	assert.True(t, netip.MustParsePrefix(cluster.Spec.PodCIDR).Contains(podCIDR.Addr()))
	assert.Contains(t, machine.Status.Addresses, infrav1.MachineAddress{Type: "InternalIP", Address: podCIDR.Addr().Next().String()})
}

func sandboxMachines(t *testing.T, hub sandboxAt) {
	in := hub.inside(t, "oslo")
	gpu := hub.awaitMachine(t, "oslo-gpu", "Ready", "Ready")

	t.Run("edits reach the Node, and a deleted Node returns", func(t *testing.T) {
		in.patch(t, &corev1.Node{ObjectMeta: sandboxNamed(gpu.Name)}, `metadata: {labels: {theirs: x}}`)
		hub.patch(t, gpu, `spec: {nodeLabels: null, taints: [{key: other, effect: NoSchedule}], capacity: {cpu: 64}}`)
		old := sandboxAwait(t, in, gpu.Name, func(c *assert.CollectT, node *corev1.Node) {
			assert.NotContains(c, node.Labels, "accelerator")
			assert.Contains(c, node.Labels, "theirs")
			assert.Equal(c, gpu.Spec.Taints, node.Spec.Taints)
			assert.Equal(c, "64", node.Status.Capacity.Cpu().String())
		})
		in.remove(t, old)
		sandboxAwait(t, in, gpu.Name, func(c *assert.CollectT, node *corev1.Node) {
			assert.NotEqual(c, old.UID, node.UID)
			assert.Equal(c, old.Spec.PodCIDR, node.Spec.PodCIDR)
		})
	})

	t.Run("a provider ID serves one machine at a time", func(t *testing.T) {
		twin := hub.create(t, sandboxKink+`Machine, metadata: {name: twin}, spec: {providerID: "`+*gpu.Spec.ProviderID+`"}`)
		assert.False(t, hub.awaitMachine(t, "twin", "Ready", "DuplicateProviderID").Status.Ready)
		hub.remove(t, gpu)
		hub.awaitMachine(t, "twin", "Ready", "Ready")
		hub.remove(t, twin)
		hub.awaitGone(t, twin)
	})

	t.Run("a group replaces what is deleted, and scales down from the top", func(t *testing.T) {
		in.create(t, sandboxApp("Deployment", "displaced", "replicas: 3,", ""))
		in.awaitPods(t, "displaced", 3)
		old := hub.awaitMachine(t, "oslo-small-0", "Ready", "Ready")
		hub.remove(t, old)
		sandboxAwait(t, hub, old.Name, func(c *assert.CollectT, machine *infrav1.KinkMachine) {
			assert.NotEqual(c, old.UID, machine.UID)
			assert.True(c, machine.Status.Ready)
		})

		in.create(t, `apiVersion: v1, kind: Pod, metadata: {name: pinned, labels: {app: pinned}}, spec: {nodeName: oslo-small-2, containers: [{name: app, image: app}]}`)
		pinned := in.awaitPods(t, "pinned", 1)[0]
		hub.patch(t, &infrav1.KinkCluster{ObjectMeta: sandboxNamed("oslo")}, `spec: {machineGroups: [{name: small, replicas: 2, templateName: small}]}`)
		top := sandboxNamed("oslo-small-2")
		hub.awaitGone(t, &infrav1.KinkMachine{ObjectMeta: top})
		in.awaitGone(t, &corev1.Node{ObjectMeta: top})
		sandboxAt{in.Client, corev1.NamespaceNodeLease}.awaitGone(t, &coordinationv1.Lease{ObjectMeta: top})
		in.awaitGone(t, &pinned)
		in.awaitPods(t, "displaced", 3)
	})
}
