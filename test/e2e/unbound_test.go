package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/test/fleet"
)

const namespaceWithPolicy = `{apiVersion: v1, kind: Namespace, metadata: {name: NS, labels: {flotilla.sh/propagation-policy: main}}}`

func withoutLabel(manifest string) string { return strings.Replace(manifest, "BOUND", "", 1) }

// awaitDecided waits until the members have acted on a federated object that passes the check.
func (a app) awaitDecided(name string, check func(*assert.CollectT, *corev1alpha1.FederatedObjectSpec)) {
	a.t.Helper()
	awaitObject(a.spot, name, func(c *assert.CollectT, f *corev1alpha1.FederatedObject) {
		check(c, &f.Spec)
		assert.Equal(c, f.Generation, f.Status.SyncedGeneration)
	})
}

func TestANamespaceAppliedWithoutItsLabelKeepsItsCopiesUntilItIsWithdrawn(t *testing.T) {
	a := sharedApp(t)
	const bare = `{apiVersion: v1, kind: Namespace, metadata: {name: NS}}`
	a.apply(appPolicy("Duplicate", 1, 1), namespaceWithPolicy, withoutLabel(appConfigMap("settings", "one")),
		withoutLabel(appDeployment("web", 1, "volumes: [{name: v, configMap: {name: settings}}]")))
	before := awaitObject(a.in(1), "web", isRolledOut)
	awaitObject(a.in(2), "settings", holdsValue("one"))
	result, err := a.viewCommand("withdraw", "namespace/"+a.namespace).Run(t.Context())
	require.Error(t, err)
	assert.Contains(t, result.Stderr, "is still bound")

	a.apply(bare)
	a.awaitWarning("web", "Unbound", "flotilla withdraw namespace/"+a.namespace)
	a.awaitWarning("settings", "Unbound")
	a.awaitView("status", `deployment \S+/web: .* stay and get no edits`, `1/1 frozen`)
	a.awaitView("explain deployment/web", "it has lost its binding", "flotilla withdraw deployment/web")

	t.Log("the copies get no edits, and are still repaired")
	a.apply(withoutLabel(appConfigMap("settings", "two")))
	a.awaitIdle()
	deleteObject[corev1.ConfigMap](a.in(1), "settings")
	editObject(a.in(2), "settings", func(m *corev1.ConfigMap) { m.Data["value"] = "drift" })
	awaitObject(a.in(1), "settings", holdsValue("one"))
	awaitObject(a.in(2), "settings", holdsValue("one"))

	t.Log("the label brings them up to date")
	a.apply(namespaceWithPolicy)
	awaitObject(a.in(1), "settings", holdsValue("two"))
	a.awaitWarning("web")
	after := awaitObject[appsv1.Deployment](a.in(1), "web")
	assert.Equal(t, []any{before.UID, before.Generation}, []any{after.UID, after.Generation})

	t.Log("a withdrawal removes them, and is no standing order")
	a.apply(bare)
	assert.Regexp(t, `deployment/web +member-2 +removed`, a.viewCommand("withdraw", "namespace/"+a.namespace).Must(t))
	awaitAbsent[appsv1.Deployment](a.in(1), "web")
	awaitAbsent[corev1.ConfigMap](a.in(2), "settings")
	awaitAbsent[corev1alpha1.FederatedObject](a.spot, "web-deployments.apps")
	assert.NotContains(t, awaitObject[corev1.Namespace](a.clusterWide(), a.namespace).Annotations, corev1alpha1.WithdrawAnnotation)
	assert.Contains(t, a.viewCommand("withdraw", "deployment/web").Must(t), "nothing to do")
}

func TestWithdrawingAWorkloadTakesItsFollowersAndLeavesItsClaims(t *testing.T) {
	a := sharedApp(t)
	web := appDeployment("web", 1, "volumes: [{name: a, configMap: {name: settings}}, {name: b, persistentVolumeClaim: {claimName: data}}]")
	a.apply(appPolicy("Duplicate", 1), withoutLabel(appConfigMap("settings", "one")), web,
		`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`)
	awaitObject(a.in(1), "web", isRolledOut)

	a.apply(withoutLabel(web))
	output := a.viewCommand("withdraw", "deployment/web").Must(t)
	assert.Regexp(t, `configmap/settings +member-1 +removed`, output)
	assert.Regexp(t, `persistentvolumeclaim/data +member-1 +stays: it may hold data`, output)
	awaitAbsent[appsv1.Deployment](a.in(1), "web")
	assert.Nil(t, awaitObject[corev1.PersistentVolumeClaim](a.in(1), "data").DeletionTimestamp)
}

func TestALostLabelDoesNotLeaveAnObjectToItsNamespacesPolicy(t *testing.T) {
	a := sharedApp(t)
	web := appDeployment("web", 1, "")
	a.apply(appPolicy("Duplicate", 1), strings.Replace(appPolicy("Duplicate", 0, 1), "name: main", "name: usual", 1),
		strings.Replace(namespaceWithPolicy, "main", "usual", 1), web)
	before := awaitObject(a.in(1), "web", isRolledOut)

	assert.Contains(t, a.apply(withoutLabel(web)), "or leave it to PropagationPolicy "+a.namespace+"/usual")
	a.awaitWarning("web", "Unbound")

	t.Log("nor does an edit of the federated object remove the copy")
	editObject(a.spot, "web-deployments.apps", func(f *corev1alpha1.FederatedObject) {
		f.Spec = corev1alpha1.FederatedObjectSpec{Template: f.Spec.Template}
	})
	a.awaitDecided("web-deployments.apps", func(c *assert.CollectT, spec *corev1alpha1.FederatedObjectSpec) {
		assert.NotEmpty(c, spec.Problems)
		assert.Equal(c, []string{"member-1"}, spec.Clusters())
	})
	assert.Equal(t, before.UID, awaitObject(a.in(1), "web", isRolledOut).UID)

	a.viewCommand("withdraw", "deployment/web").Must(t)
	awaitObject(a.in(2), "web", isRolledOut)
	awaitAbsent[appsv1.Deployment](a.in(1), "web")
	a.awaitWarning("web")
}

func TestAWithdrawalSaysThatACopyWaitsForItsHandover(t *testing.T) {
	a := sharedApp(t)
	// Only member-1 has a node that the pod can use, so the move to member-2 never ends.
	web := appDeployment("web", 1, "nodeSelector: {kubernetes.io/hostname: member-1-node-0}")
	a.apply(appPolicy("Duplicate", 1), strings.Replace(appPolicy("Duplicate", 0, 1), "name: main", "name: usual", 1),
		strings.Replace(namespaceWithPolicy, "main", "usual", 1), web)
	awaitObject(a.in(1), "web", isRolledOut)
	a.apply(withoutLabel(web))
	a.awaitWarning("web", "Unbound")

	assert.Regexp(t, `deployment/web +member-1 +will be removed when its replacement`, a.viewCommand("withdraw", "deployment/web").Must(t))
	assert.Nil(t, awaitObject(a.in(1), "web", isRolledOut).DeletionTimestamp)
}

func TestATypoInFollowersKeepsTheLiveService(t *testing.T) {
	a := sharedApp(t)
	web := strings.Replace(appDeployment("web", 1, ""), "{BOUND}", `{BOUND}, annotations: {kubeadmiral.io/followers: '[{"kind":"Service","name":"web"}]'}`, 1)
	a.apply(appPolicy("Duplicate", 1), `{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {selector: {app: web}, ports: [{port: 80}]}}`, web)
	before := awaitObject[corev1.Service](a.in(1), "web")

	assert.Contains(t, a.apply(strings.Replace(web, `"name":"web"`, `"name":"wbe"`, 1)), `names Service "wbe", which is not on the hub`)
	a.awaitWarning("web", "FollowerNotFound")
	a.awaitIdle()
	assert.Equal(t, before.UID, awaitObject[corev1.Service](a.in(1), "web").UID)
}

func TestATypoInAMultiClusterServiceKeepsTheEndpoints(t *testing.T) {
	a := sharedApp(t)
	const members = "providerClusters: [{name: member-1}], consumerClusters: [{name: member-2}]"
	a.apply(servicesWeb, servicesExposure(members))
	a.in(1).publishSlice("web-a", "192.0.2.1")
	before := a.in(2).awaitEndpoints(servicesDispatched, "192.0.2.1 http,admin")[0]

	a.apply(servicesExposure(strings.ReplaceAll(members, "member", "membre")))
	awaitObject(a.spot, "web", exposureSays("ServiceApplied=False", "membre-1"))
	a.in(1).publishSlice("web-a", "192.0.2.2")
	assert.Equal(t, before.UID, a.in(2).awaitEndpoints(servicesDispatched, "192.0.2.2 http,admin")[0].UID)
}

func TestASecretStaysWithinItsOwnPolicy(t *testing.T) {
	a := sharedApp(t)
	a.apply(appPolicy("Duplicate", 1, 1), strings.Replace(appPolicy("Duplicate", 1), "name: main", "name: narrow", 1),
		`{apiVersion: v1, kind: Secret, metadata: {name: key, labels: {kubeadmiral.io/propagation-policy-name: narrow}}}`,
		appDeployment("web", 1, "volumes: [{name: v, secret: {secretName: key}}]"))
	a.awaitWarning("web", "SecretNotAllowed", "member-2")
	awaitObject(a.in(1), "web", isRolledOut)
	a.awaitDecided("key-secrets", func(c *assert.CollectT, spec *corev1alpha1.FederatedObjectSpec) {
		assert.NotEmpty(c, spec.Follows)
		assert.Equal(c, []string{"member-1"}, spec.Clusters())
	})
}

func TestAStartedJobFinishesWhereItStarted(t *testing.T) {
	a := sharedApp(t)
	a.apply(appPolicy("Duplicate", 1), appDeployment("web", 1, ""), `{apiVersion: batch/v1, kind: Job, metadata: {name: import, labels: {BOUND}},
		spec: {template: {metadata: {annotations: {flotilla.sh/run-for: forever}}, spec: {restartPolicy: Never, containers: [{name: a, image: a}]}}}}`)
	awaitObject(a.in(1), "import", func(c *assert.CollectT, job *batchv1.Job) { assert.EqualValues(c, 1, job.Status.Active) })

	a.apply(appPolicy("Duplicate", 0, 1))
	awaitObject(a.in(2), "web", isRolledOut)
	awaitAbsent[appsv1.Deployment](a.in(1), "web")
	a.awaitView("explain job/import", "It stays in member-1")

	var pods corev1.PodList
	require.NoError(t, a.in(1).client.List(t.Context(), &pods, client.InNamespace(a.namespace), client.MatchingLabels{batchv1.JobNameLabel: "import"}))
	require.Len(t, pods.Items, 1)
	editObject(a.in(1), pods.Items[0].Name, func(pod *corev1.Pod) { pod.Annotations["flotilla.sh/run-for"] = "1s" })
	awaitObject(a.spot, "import", func(c *assert.CollectT, job *batchv1.Job) { assert.NotNil(c, job.Status.CompletionTime) })
	a.awaitDecided("import-jobs.batch", func(c *assert.CollectT, spec *corev1alpha1.FederatedObjectSpec) {
		assert.Empty(c, spec.Pinned)
		assert.Equal(c, []string{"member-1"}, spec.Clusters())
	})
}

// The test moves the start of the handover back by an hour, in place of waiting for that long.
func TestAMoveToACopyThatNeverTurnsReadyKeepsTheOldOne(t *testing.T) {
	a := sharedApp(t)
	a.apply(appPolicy("Duplicate", 1), `{apiVersion: core.kubeadmiral.io/v1alpha1, kind: OverridePolicy, metadata: {name: broken}, spec: {overrideRules: [{
			targetClusters: {clusters: [member-2]}, overriders: {jsonpatch: [{operator: add, path: /spec/template/metadata/annotations, value: {flotilla.sh/ready: "false"}}]}}]}}`,
		strings.Replace(appDeployment("web", 1, ""), "BOUND", "BOUND, kubeadmiral.io/override-policy-name: broken", 1))
	before := awaitObject(a.in(1), "web", isRolledOut)

	a.apply(appPolicy("Duplicate", 0, 1))
	awaitObject[appsv1.Deployment](a.in(2), "web")
	fleet.Eventually(t, func(c *assert.CollectT) {
		federated := awaitObject[corev1alpha1.FederatedObject](a.spot, "web-deployments.apps")
		federated.Spec.Held[0].Since = metav1.NewTime(time.Now().Add(-time.Hour))
		assert.NoError(c, a.client.Update(t.Context(), federated))
	})
	a.awaitWarning("web", "HandoverStalled", "member-2")
	assert.Equal(t, before.UID, awaitObject(a.in(1), "web", isRolledOut).UID)
}
