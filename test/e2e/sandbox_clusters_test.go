package e2e

import (
	"fmt"
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	infrav1 "github.com/flotilla-sh/flotilla/api/infrastructure/v1alpha1"
	"github.com/flotilla-sh/flotilla/test/fleet"
)

func sandboxMembership(t *testing.T, hub sandboxAt) {
	cluster := hub.awaitCluster(t, "oslo", "Joined", "Joined")
	ready := func(c *assert.CollectT, member *corev1alpha1.FederatedCluster) {
		assert.True(c, member.IsReady(), member.Status.Conditions)
	}
	member := sandboxAwait(t, hub, "oslo", ready)
	assert.Equal(t, "north", member.Labels["region"])
	assert.True(t, member.Status.Simulated)
	system := sandboxAt{hub.Client, corev1alpha1.SystemNamespace}

	t.Run("labels follow, and others' stay", func(t *testing.T) {
		hub.patch(t, member, `metadata: {labels: {theirs: x}}`)
		hub.patch(t, cluster, `metadata: {labels: {region: null, tier: prod}}`)
		sandboxAwait(t, hub, "oslo", func(c *assert.CollectT, member *corev1alpha1.FederatedCluster) {
			assert.Subset(c, member.Labels, map[string]string{"theirs": "x", "tier": "prod"})
			assert.NotContains(c, member.Labels, "region")
		})
	})

	t.Run("what is deleted or dropped is restored", func(t *testing.T) {
		hub.remove(t, &corev1.Secret{ObjectMeta: sandboxNamed("oslo-kubeconfig")})
		assert.NoError(t, sandboxPing(t, hub.config(t, "oslo")))
		system.remove(t, &corev1.Secret{ObjectMeta: sandboxNamed(member.Spec.SecretRef.Name)})
		hub.remove(t, member)
		sandboxAwait(t, hub, "oslo", func(c *assert.CollectT, again *corev1alpha1.FederatedCluster) {
			assert.NotEqual(c, member.UID, again.UID)
			ready(c, again)
		})

		replaced := &infrav1.KinkCluster{ObjectMeta: sandboxNamed("oslo")}
		hub.patch(t, replaced, `spec: {controlPlaneEndpoint: null, podCIDR: null, serviceCIDR: null, memberName: null}`)
		assert.Equal(t, cluster.Spec, replaced.Spec)
	})

	t.Run("a deleted member keeps its Secret and address, which its clean-up needs", func(t *testing.T) {
		leaving := sandboxAwait(t, hub, "oslo", ready)
		finalize := func(operation string) {
			require.NoError(t, hub.Patch(t.Context(), leaving, client.RawPatch(types.JSONPatchType, []byte("["+operation+"]"))))
		}
		finalize(`{"op": "add", "path": "/metadata/finalizers/0", "value": "example.com/hold"}`)
		hub.remove(t, leaving)
		system.remove(t, &corev1.Secret{ObjectMeta: sandboxNamed(member.Spec.SecretRef.Name)})
		hub.patch(t, leaving, `spec: {secretRef: {name: mistyped}, apiEndpoint: "https://127.0.0.1:1"}`)
		sandboxAwait[corev1.Secret](t, system, member.Spec.SecretRef.Name, nil)
		finalize(`{"op": "remove", "path": "/metadata/finalizers/0"}`)
		sandboxAwait(t, hub, "oslo", func(c *assert.CollectT, again *corev1alpha1.FederatedCluster) {
			assert.NotEqual(c, leaving.UID, again.UID)
			ready(c, again)
		})
	})

	t.Run("a busy port is waited for, and the kubeconfig follows the endpoint", func(t *testing.T) {
		squatter, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(t, err)
		port := squatter.Addr().(*net.TCPAddr).Port
		hub.patch(t, cluster, fmt.Sprintf(`spec: {controlPlaneEndpoint: {host: oslo.test, port: %d}}`, port))
		hub.awaitCluster(t, "oslo", "Ready", "PortInUse")
		require.NoError(t, squatter.Close())
		hub.awaitCluster(t, "oslo", "Ready", "Ready")

		config := hub.config(t, "oslo")
		require.Equal(t, fmt.Sprintf("https://oslo.test:%d", port), config.Host)
		config.Host, config.ServerName = "https://"+squatter.Addr().String(), "oslo.test"
		assert.NoError(t, sandboxPing(t, config))
		hub.patch(t, cluster, `spec: {controlPlaneEndpoint: {host: 127.0.0.1}}`)
		sandboxAwait(t, hub, "oslo-kubeconfig", func(c *assert.CollectT, secret *corev1.Secret) {
			assert.NotContains(c, string(secret.Data["value"]), "oslo.test")
		})
	})

	t.Run("it leaves while stopped, and joins again", func(t *testing.T) {
		hub.patch(t, cluster, `spec: {stopped: true, join: false}`)
		hub.awaitCluster(t, "oslo", "Joined", "JoinDisabled")
		hub.awaitGone(t, member)
		system.awaitGone(t, &corev1.Secret{ObjectMeta: sandboxNamed(member.Spec.SecretRef.Name)})
		hub.patch(t, cluster, `spec: {stopped: false, join: true}`)
		sandboxAwait(t, hub, "oslo", ready)
	})
}

func sandboxConflicts(t *testing.T, f *fleet.Fleet, osloAt sandboxAt) {
	oslo := osloAt.awaitCluster(t, "oslo", "Ready", "Ready")
	hub := sandboxAt{f.Client, f.Namespace(t)}
	hub.create(t, sandboxKink+`Machine, metadata: {name: orphan, labels: {cluster.x-k8s.io/cluster-name: nowhere}}`)
	hub.awaitMachine(t, "orphan", "Ready", "ClusterNotFound")

	for reason, spec := range map[string]string{
		"NetworkConflict": "serviceCIDR: " + oslo.Spec.PodCIDR,
		"PortInUse":       fmt.Sprintf("controlPlaneEndpoint: {port: %d}", oslo.Spec.ControlPlaneEndpoint.Port),
	} {
		late := hub.create(t, sandboxKink+`Cluster, metadata: {name: late}, spec: {`+spec+`}`)
		conditions := hub.awaitCluster(t, "late", "Ready", reason).Status.Conditions
		assert.Contains(t, meta.FindStatusCondition(conditions, "Ready").Message, osloAt.namespace+"/oslo")
		hub.remove(t, late)
		hub.awaitGone(t, late)
	}

	// A second oslo wants the first one's member, and a Secret that is a stranger's.
	hub.create(t, `apiVersion: v1, kind: Secret, metadata: {name: oslo-kubeconfig}, stringData: {value: mine}`)
	second := hub.create(t, sandboxKink+`Cluster, metadata: {name: oslo, labels: {a: own}}, spec: {templateName: tiny}`)
	hub.awaitCluster(t, "oslo", "Ready", "TemplateNotFound")
	assert.Len(t, f.Apply(t, hub.namespace, `{`+sandboxKink+`ClusterTemplate, metadata: {name: tiny}, spec: {template: {metadata: {labels: {a: stamped, b: stamped}},
  spec: {memberName: ignored, machineGroups: [{name: node}]}}}}`), 1, "memberName is never copied")
	stamped := hub.awaitCluster(t, "oslo", "Joined", "NameConflict")
	assert.Equal(t, map[string]string{"a": "own", "b": "stamped"}, stamped.Labels)
	assert.Equal(t, "oslo", stamped.Spec.MemberName)
	assert.False(t, stamped.Status.Ready)
	hub.awaitMachine(t, "oslo-node-0", "Ready", "Ready")
	replaced := &infrav1.KinkCluster{ObjectMeta: sandboxNamed("oslo")}
	hub.patch(t, replaced, `spec: {machineGroups: null}`)
	assert.Equal(t, stamped.Spec, replaced.Spec, "its own manifest does not undo the template")

	hub.remove(t, second)
	hub.awaitGone(t, second)
	hub.awaitGone(t, &infrav1.KinkMachine{ObjectMeta: sandboxNamed("oslo-node-0")})
	assert.Equal(t, "mine", string(sandboxAwait[corev1.Secret](t, hub, "oslo-kubeconfig", nil).Data["value"]))
	member := sandboxAwait[corev1alpha1.FederatedCluster](t, hub, "oslo", nil)
	assert.EqualValues(t, oslo.UID, member.Annotations["flotilla.sh/kink-cluster-uid"])
	assert.Nil(t, member.DeletionTimestamp)

	// The first goes without waiting for its finalizer, and still leaves nothing.
	config := osloAt.config(t, "oslo")
	osloAt.patch(t, oslo, `metadata: {annotations: {cluster.x-k8s.io/paused: ""}, finalizers: null}`)
	osloAt.remove(t, oslo)
	hub.awaitGone(t, member)
	assert.Error(t, sandboxPing(t, config))
}

func sandboxAdmission(t *testing.T, f *fleet.Fleet) {
	hub := sandboxAt{f.Client, f.Namespace(t)}
	warnings := f.Apply(t, hub.namespace, `{`+sandboxKink+`Machine, metadata: {name: kink, labels: {cluster.x-k8s.io/cluster-name: nowhere}},
  spec: {image: kindest/node, persistence: {emptyDir: {}}, resources: {limits: {cpu: 1}}}}`)
	require.Len(t, warnings, 2)
	assert.Contains(t, warnings[0], "spec.image has no effect")
	_, err := hub.tryCreate(t, sandboxKink+`Cluster, metadata: {name: wide}, spec: {podCIDR: 10.0.0.0/8}`)
	assert.True(t, apierrors.IsInvalid(err), err)

	var existing infrav1.KinkClusterList
	require.NoError(t, hub.List(t.Context(), &existing))
	for range 64 - len(existing.Items) {
		hub.create(t, sandboxKink+`Cluster, metadata: {generateName: idle-}, spec: {stopped: true}`)
	}
	_, err = hub.tryCreate(t, sandboxKink+`Cluster, metadata: {name: last}`)
	assert.ErrorContains(t, err, "at most 64 sandboxes")
	require.NoError(t, hub.DeleteAllOf(t.Context(), &infrav1.KinkCluster{}, client.InNamespace(hub.namespace)))
	fleet.Eventually(t, func(c *assert.CollectT) {
		require.NoError(c, hub.List(t.Context(), &existing, client.InNamespace(hub.namespace)))
		assert.Zero(c, len(existing.Items))
	})
}

// sandboxClusterAPI plays Cluster API's part by hand; make capi runs its real controllers.
func sandboxClusterAPI(t *testing.T, f *fleet.Fleet) {
	hub := sandboxAt{f.Client, f.Namespace(t)}
	for kind, plural := range map[string]string{"Cluster": "clusters", "Machine": "machines"} {
		hub.create(t, `apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: `+plural+`.cluster.x-k8s.io},
  spec: {group: cluster.x-k8s.io, scope: Namespaced, names: {kind: `+kind+`, plural: `+plural+`}, versions: [{name: v1beta2, served: true, storage: true,
  schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}`)
	}
	create := func(fields string) (object client.Object) {
		fleet.Eventually(t, func(c *assert.CollectT) {
			var err error
			object, err = hub.tryCreate(t, "apiVersion: cluster.x-k8s.io/v1beta2, "+fields)
			assert.NoError(c, err)
		})
		return object
	}
	cluster := create(`kind: Cluster, metadata: {name: lima}, spec: {paused: true, infrastructureRef: {kind: KinkCluster, name: lima-infra}}`)
	foreign := hub.create(t, sandboxKink+`Cluster, metadata: {name: foreign, labels: {cluster.x-k8s.io/managed-by: other}}`)
	infra := hub.create(t, sandboxKink+`Cluster, metadata: {name: lima-infra}`)
	assert.Empty(t, hub.awaitCluster(t, "lima-infra", "Paused", "Paused").Spec.PodCIDR)
	hub.patch(t, cluster, `spec: {paused: false}`)
	assert.Equal(t, "lima", hub.awaitCluster(t, "lima-infra", "Ready", "Ready").Spec.MemberName)
	secret := sandboxAwait[corev1.Secret](t, hub, "lima-kubeconfig", nil)
	assert.EqualValues(t, "cluster.x-k8s.io/secret", secret.Type)
	assert.Equal(t, "lima", secret.Labels["cluster.x-k8s.io/cluster-name"])

	machine := hub.create(t, sandboxKink+`Machine, metadata: {name: head-infra}, spec: {zone: own}`)
	hub.awaitMachine(t, "head-infra", "Ready", "ClusterNotFound")
	create(`kind: Machine, metadata: {name: head, labels: {cluster.x-k8s.io/control-plane: ""}},
  spec: {clusterName: lima, failureDomain: east, infrastructureRef: {kind: KinkMachine, name: head-infra}}`)
	in := hub.inside(t, "lima")
	sandboxAwait(t, in, "head-infra", func(c *assert.CollectT, node *corev1.Node) {
		assert.Subset(c, node.Labels, map[string]string{"topology.kubernetes.io/zone": "east", "node-role.kubernetes.io/control-plane": ""})
		assert.Equal(c, []corev1.Taint{{Key: "node-role.kubernetes.io/control-plane", Effect: corev1.TaintEffectNoSchedule}}, node.Spec.Taints)
	})

	hub.patch(t, cluster, `spec: {paused: true}`)
	hub.awaitMachine(t, "head-infra", "Paused", "Paused")
	hub.remove(t, machine)
	hub.remove(t, infra)
	// Deletion raises the generation, so this condition was written after it.
	sandboxAwait(t, hub, "lima-infra", func(c *assert.CollectT, held *infrav1.KinkCluster) {
		assert.Equal(c, held.Generation, meta.FindStatusCondition(held.Status.Conditions, "Paused").ObservedGeneration)
	})
	sandboxAwait[corev1.Node](t, in, "head-infra", nil)
	hub.patch(t, cluster, `spec: {paused: false}`)
	hub.awaitGone(t, machine)
	hub.awaitGone(t, infra)
	assert.Equal(t, foreign.GetResourceVersion(), sandboxAwait[infrav1.KinkCluster](t, hub, "foreign", nil).ResourceVersion)
}
