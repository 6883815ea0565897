package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/embed"
	"github.com/flotilla-sh/flotilla/test/fleet"
)

// reportsAddition checks the notice of a delivered copy in member-1. An empty text stands for none.
func reportsAddition(text string) func(*assert.CollectT, *corev1alpha1.FederatedObject) {
	return func(c *assert.CollectT, federated *corev1alpha1.FederatedObject) {
		entry := health.Delivery(federated, "member-1")
		assert.Equal(c, corev1alpha1.ClusterPropagationOK, entry.Status)
		var want []corev1alpha1.CopyProblem
		if text != "" {
			want = append(want, corev1alpha1.CopyProblem{Reason: health.ReasonWorkloadExtended, Message: text})
		}
		assert.ElementsMatch(c, want, health.Notices(entry))
	}
}

func TestWhatAControllerAddsToAWorkloadIsReportedUntilItIsAccepted(t *testing.T) {
	t.Parallel()
	a := newApp(t, fleet.Start(t, embed.Options{Sandboxes: 1}))
	a.apply(appPolicy("Duplicate", 1), appDeployment("web", 1, ""))
	patch := func(spec string) {
		t.Helper()
		member := a.in(1)
		require.NoError(t, member.client.Patch(t.Context(), awaitObject[appsv1.Deployment](member, "web"),
			client.RawPatch(types.StrategicMergePatchType, []byte(`{"spec":{"template":{"spec":`+spec+`}}}`)), client.FieldOwner("log-agent")))
	}
	const (
		federated = "web-deployments.apps"
		both      = "Field manager log-agent added host path /var/log, container shipper, privileged mode in shipper. If that is as it should be, " +
			"add spec.template.spec.volumes.logs,spec.template.spec.containers.shipper to the source's annotation flotilla.sh/retain-fields."
	)
	awaitObject(a.spot, federated, reportsAddition(""))
	patch(`{"volumes":[{"name":"logs","hostPath":{"path":"/var/log"}}],"containers":[{"name":"shipper","image":"shipper:1","securityContext":{"privileged":true}}]}`)
	awaitObject(a.spot, federated, reportsAddition(both))
	a.awaitWarning("web", "WorkloadExtended", "log-agent added host path /var/log")

	t.Log("it stands through a restart and an edit, and holds up no rollout")
	a.fleet.Restart(t)
	a = app{spot{t, a.fleet.Client, a.namespace}, a.fleet}
	awaitObject(a.spot, federated, reportsAddition(both))
	editObject(a.spot, "web", func(d *appsv1.Deployment) { d.Spec.Replicas = new(int32(2)) })
	awaitObject(a.spot, "web", wantsReplicas(2), isRolledOut)
	awaitObject(a.spot, federated, reportsAddition(both))

	t.Log("it goes once each addition is accepted or removed")
	editObject(a.spot, "web", func(d *appsv1.Deployment) {
		metav1.SetMetaDataAnnotation(&d.ObjectMeta, corev1alpha1.RetainFieldsAnnotation, "spec.template.spec.containers.shipper")
	})
	awaitObject(a.spot, federated, reportsAddition("Field manager log-agent added host path /var/log. If that is as it should be, "+
		"add spec.template.spec.volumes.logs to the source's annotation flotilla.sh/retain-fields."))
	patch(`{"volumes":null}`)
	awaitObject(a.spot, federated, reportsAddition(""))
	a.awaitWarning("web")
	assert.Len(t, awaitObject[appsv1.Deployment](a.in(1), "web").Spec.Template.Spec.Containers, 2)
}

const sidecarInjector = `{apiVersion: admissionregistration.k8s.io/v1, kind: MutatingAdmissionPolicy, metadata: {name: NS}, spec: {reinvocationPolicy: Never,
	matchConstraints: {namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: NS}},
		resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]},
	mutations: [{patchType: JSONPatch, jsonPatch: {expression: '[JSONPatch{op: "add", path: "/spec/containers/-", value: {"name": "proxy", "image": "proxy:1"}}]'}}]}}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: MutatingAdmissionPolicyBinding, metadata: {name: NS}, spec: {policyName: NS}}`

func TestAMeshsSidecarInABarePodIsAnEventAndNoProblem(t *testing.T) {
	a := sharedApp(t)
	a.apply(appPolicy("Duplicate", 1))
	member := a.in(1)
	for document := range strings.SplitSeq(a.manifest(sidecarInjector), "\n---\n") {
		object := &unstructured.Unstructured{}
		require.NoError(t, yaml.Unmarshal([]byte(document), object))
		require.NoError(t, member.client.Create(t.Context(), object))
	}
	fleet.Eventually(t, func(c *assert.CollectT) {
		probe := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: a.namespace, Name: "probe"}, Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: "app:1"}}}}
		require.NoError(c, member.client.Create(t.Context(), probe, client.DryRunAll))
		assert.Len(c, probe.Spec.Containers, 2)
	})

	a.apply(`{apiVersion: v1, kind: Pod, metadata: {name: solo, labels: {BOUND}}, spec: {containers: [{name: app, image: "app:1"}]}}`)
	a.awaitWarning("solo", "PodInjected: member-1: The member's admission added container proxy.")
	awaitObject(a.spot, "solo-pods", reportsAddition(""))

	t.Log("a container that is added later is a problem")
	debugger := client.RawPatch(types.StrategicMergePatchType, []byte(`{"spec":{"ephemeralContainers":[{"name":"debugger","image":"shell:1"}]}}`))
	require.NoError(t, member.client.SubResource("ephemeralcontainers").Patch(t.Context(), awaitObject[corev1.Pod](member, "solo"), debugger, client.FieldOwner("kubectl-debug")))
	awaitObject(a.spot, "solo-pods", reportsAddition("Field manager kubectl-debug added ephemeral container debugger. If that is as it should be, "+
		"add spec.ephemeralContainers.debugger to the source's annotation flotilla.sh/retain-fields."))
}
