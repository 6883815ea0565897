package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/test/fleet"
)

func TestADeploymentIsDividedScaledAndDeleted(t *testing.T) {
	a := sharedApp(t)
	assert.Empty(t, a.apply(appPolicy("Divide", 3, 2, 1), appDeployment("web", 6, "")))
	awaitObject(a.spot, "web", isRolledOut, func(c *assert.CollectT, d *appsv1.Deployment) {
		assert.Contains(c, d.Annotations[corev1alpha1.SchedulingAnnotation], `"placement":{"member-1":3,"member-2":2,"member-3":1}`)
		assert.EqualValues(c, 1, d.Generation)
	})
	for n := 1; n <= 3; n++ {
		awaitObject(a.in(n), "web", wantsReplicas(int32(4-n)), isRolledOut)
	}
	awaitObject(a.spot, "web-deployments.apps", hasEntries("member-1=OK member-2=OK member-3=OK"))
	awaitObject(a.spot, "web-deployments.apps", func(c *assert.CollectT, s *corev1alpha1.CollectedStatus) {
		require.Len(c, s.Clusters, 3)
		assert.Contains(c, string(s.Clusters[0].CollectedFields.Raw), `"readyReplicas":3`)
	})
	awaitObject(a.spot, "main", func(c *assert.CollectT, p *corev1alpha1.PropagationPolicy) {
		assert.EqualValues(c, 1, p.Status.RefCount)
		assert.Equal(c, []corev1alpha1.TypedRefCount{{Group: "apps", Resource: "deployments", Count: 1}}, p.Status.TypedRefCount)
	})

	a.apply(appDeployment("web", 0, ""))
	awaitObject(a.spot, "web", isRolledOut)
	awaitObject(a.in(3), "web", wantsReplicas(0))

	deleteObject[appsv1.Deployment](a.spot, "web", client.PropagationPolicy(metav1.DeletePropagationForeground))
	awaitAbsent[appsv1.Deployment](a.spot, "web")
	for n := 1; n <= 3; n++ {
		assert.True(t, apierrors.IsNotFound(a.in(n).client.Get(t.Context(), client.ObjectKey{Namespace: a.namespace, Name: "web"}, &appsv1.Deployment{})),
			"in the foreground, the source goes last")
	}
	awaitAbsent[corev1alpha1.CollectedStatus](a.spot, "web-deployments.apps")
	awaitAbsent[corev1alpha1.PropagatedVersion](a.spot, "web-deployments.apps")
}

func TestDriftIsRepairedAndAMembersAdditionsStay(t *testing.T) {
	a := sharedApp(t)
	member := a.in(1)
	a.apply(appPolicy("Duplicate", 1), `{apiVersion: v1, kind: ConfigMap, metadata: {name: settings, labels: {BOUND, tier: front}}, data: {value: hub}}`)

	editObject(member, "settings", func(m *corev1.ConfigMap) {
		m.Data["value"], m.Labels["local"] = "edited", "yes"
		delete(m.Labels, corev1alpha1.ManagedLabel)
	})
	awaitObject(member, "settings", holdsValue("hub"))

	a.apply(appConfigMap("settings", "hub"))
	first := awaitObject(member, "settings", func(c *assert.CollectT, m *corev1.ConfigMap) {
		assert.Equal(c, map[string]string{"local": "yes", corev1alpha1.ManagedLabel: "true"}, m.Labels)
	})

	deleteObject[corev1.ConfigMap](member, "settings")
	second := awaitObject(member, "settings", holdsValue("hub"))
	assert.NotEqual(t, first.UID, second.UID)

	namespace := awaitObject[corev1.Namespace](member.clusterWide(), a.namespace)
	deleteObject[corev1.Namespace](member.clusterWide(), a.namespace)
	awaitObject(member.clusterWide(), a.namespace, func(c *assert.CollectT, n *corev1.Namespace) { assert.NotEqual(c, namespace.UID, n.UID) })
	awaitObject(member, "settings", holdsValue("hub"))
}

func TestAllocatedFieldsAreEachMembersOwn(t *testing.T) {
	a := sharedApp(t)
	const service = `{apiVersion: v1, kind: Service, metadata: {name: web, labels: {BOUND}}, spec: {type: NodePort, selector: {app: %s},
		ports: [{name: any, port: 80}, {name: chosen, port: 81, nodePort: 30017}]}}`
	const claim = `{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data, labels: {BOUND, round: "%d"}},
		spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`
	a.apply(appPolicy("Duplicate", 1), fmt.Sprintf(service, "old"), fmt.Sprintf(claim, 1),
		appDeployment("web", 1, "volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]"))

	template := awaitObject[corev1alpha1.FederatedObject](a.spot, "web-services").Spec.Template.Raw
	assert.NotContains(t, string(template), "clusterIP")
	assert.Equal(t, 1, strings.Count(string(template), "nodePort"))
	before := awaitObject[corev1.Service](a.in(1), "web")
	assert.EqualValues(t, 30017, before.Spec.Ports[1].NodePort)
	isBound := func(c *assert.CollectT, p *corev1.PersistentVolumeClaim) {
		assert.Equal(c, corev1.ClaimBound, p.Status.Phase)
	}
	volume := awaitObject(a.in(1), "data", isBound).Spec.VolumeName
	awaitObject(a.spot, "data", isBound)

	a.apply(fmt.Sprintf(service, "new"), fmt.Sprintf(claim, 2))
	after := awaitObject(a.in(1), "web", func(c *assert.CollectT, s *corev1.Service) { assert.Equal(c, "new", s.Spec.Selector["app"]) })
	assert.Equal(t, before.Spec.ClusterIP, after.Spec.ClusterIP)
	assert.Equal(t, before.Spec.Ports, after.Spec.Ports)
	awaitObject(a.in(1), "data", func(c *assert.CollectT, p *corev1.PersistentVolumeClaim) {
		assert.Equal(c, "2", p.Labels["round"])
		assert.Equal(c, volume, p.Spec.VolumeName)
	})
	deleteObject[corev1.Service](a.spot, "web")
}

func TestWhatIsLeftToAMemberStopsTheWrites(t *testing.T) {
	a := sharedApp(t)
	member := a.in(1)
	a.apply(appPolicy("Duplicate", 1), appDeployment("web", 1, "serviceAccountName: web"), `{apiVersion: v1, kind: ServiceAccount, metadata: {name: web}}`,
		`{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: web}, spec: {maxReplicas: 5, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}}}`)
	awaitObject[autoscalingv2.HorizontalPodAutoscaler](member, "web")
	awaitObject(a.spot, "web-deployments.apps", func(c *assert.CollectT, f *corev1alpha1.FederatedObject) {
		assert.Equal(c, "true", f.Annotations[corev1alpha1.RetainReplicasAnnotation])
	})
	// Once a later change has arrived, delivery knows of the autoscaler too.
	editObject(a.spot, "web", func(d *appsv1.Deployment) { d.Labels["later"] = "true" })
	awaitObject(member, "web", func(c *assert.CollectT, d *appsv1.Deployment) { assert.Contains(c, d.Labels, "later") })

	editObject(member, "web", func(d *appsv1.Deployment) { d.Spec.Replicas = new(int32(3)) })
	editObject(member, "web", func(s *corev1.ServiceAccount) { s.Secrets = []corev1.ObjectReference{{Name: "token"}} })
	scaled, account := awaitObject(member, "web", wantsReplicas(3), isRolledOut), awaitObject[corev1.ServiceAccount](member, "web")

	// The hub records a version once it has looked at it and let it be.
	for name, version := range map[string]string{"web-deployments.apps": fmt.Sprint("gen:", scaled.Generation), "web-serviceaccounts": "rv:" + account.ResourceVersion} {
		awaitObject(a.spot, name, func(c *assert.CollectT, v *corev1alpha1.PropagatedVersion) {
			require.Len(c, v.Status.ClusterVersions, 1)
			assert.Equal(c, version, v.Status.ClusterVersions[0].Version)
		})
	}
	assert.Len(t, account.Secrets, 1)
	awaitObject(a.spot, "web", wantsReplicas(1), isRolledOut)
}

func TestTheLongestNamesPropagate(t *testing.T) {
	t.Parallel()
	f := fleet.Shared(t)
	a := app{spot{t, f.Client, strings.Repeat("n", 63)}, f}
	require.NoError(t, f.Client.Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: a.namespace}}))
	stem := strings.Repeat("a", 252)
	a.apply(appPolicy("Duplicate", 1), appConfigMap(stem+"b", "b"), appConfigMap(stem+"c", "c"))
	awaitObject(a.in(1), stem+"b", holdsValue("b"))
	awaitObject(a.in(1), stem+"c", holdsValue("c"))

	editObject(a.spot, stem+"b", func(m *corev1.ConfigMap) { m.Labels[corev1alpha1.PropagationPolicyNameLabel] = "mian" })
	a.awaitWarning(stem+"b", `Did you mean "main"?`)
	removeObject[corev1.Namespace](a.clusterWide(), a.namespace)
}

func TestTheLargestObjectsPropagateAndLargerOnesAreRefused(t *testing.T) {
	a := sharedApp(t)
	a.apply(appPolicy("Duplicate", 1))
	named := func(name string) metav1.ObjectMeta {
		return metav1.ObjectMeta{Namespace: a.namespace, Name: name, Labels: map[string]string{corev1alpha1.PropagationPolicyNameLabel: "main"}}
	}
	full := strings.Repeat("x", 1<<20)
	require.NoError(t, a.client.Create(t.Context(), &corev1.ConfigMap{ObjectMeta: named("full"), Data: map[string]string{"value": full}}))
	require.NoError(t, a.client.Create(t.Context(), &corev1.Secret{ObjectMeta: named("full"), Data: map[string][]byte{"value": []byte(full)}}))
	assert.Len(t, awaitObject[corev1.ConfigMap](a.in(1), "full").Data["value"], len(full))
	assert.Len(t, awaitObject[corev1.Secret](a.in(1), "full").Data["value"], len(full))

	// Each of these takes six bytes as JSON.
	markup := strings.Repeat("<", 1<<20)
	require.NoError(t, a.client.Create(t.Context(), &corev1.ConfigMap{ObjectMeta: named("markup"), Data: map[string]string{"value": markup}}))
	assert.True(t, awaitObject[corev1.ConfigMap](a.in(1), "markup").Data["value"] == markup, "the data has changed")

	over := &corev1.Pod{ObjectMeta: named("over"), Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "a", Image: "a", Args: []string{markup[:450<<10]}}}}}
	err := a.client.Create(t.Context(), over)
	assert.ErrorContains(t, err, "the most that can be propagated is 2560 KiB")
}

func TestFollowersComeFirstAndStayWhileNeeded(t *testing.T) {
	a := sharedApp(t)
	const uses = "volumes: [{name: settings, configMap: {name: settings}}]"
	const settings = `{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {value: %s}}`
	a.apply(fmt.Sprintf(settings, "one"))
	awaitAbsent[corev1alpha1.FederatedObject](a.spot, "settings-configmaps")

	arrivals, err := a.fleet.Member(t, "member-1").Watch(t.Context(), &appsv1.DeploymentList{}, client.InNamespace(a.namespace))
	require.NoError(t, err)
	defer arrivals.Stop()
	a.apply(appPolicy("Duplicate", 1), appDeployment("web", 1, uses), appDeployment("api", 1, uses))
	awaitObject(a.spot, "web", isRolledOut)
	assert.Less(t, revisionOf(t, awaitObject[corev1.ConfigMap](a.in(1), "settings")), revisionOf(t, (<-arrivals.ResultChan()).Object.(client.Object)))

	a.apply(appPolicy("Duplicate", 0, 1), fmt.Sprintf(settings, "two"))
	awaitObject(a.in(2), "settings", holdsValue("two"))
	awaitAbsent[corev1.ConfigMap](a.in(1), "settings")

	removeObject[appsv1.Deployment](a.spot, "web")
	a.apply(fmt.Sprintf(settings, "three"))
	awaitObject(a.in(2), "settings", holdsValue("three"))

	deleteObject[appsv1.Deployment](a.spot, "api")
	awaitAbsent[corev1.ConfigMap](a.in(2), "settings")
	awaitAbsent[corev1alpha1.FederatedObject](a.spot, "settings-configmaps")
}

func TestDryRunDecidesWithoutDelivering(t *testing.T) {
	a := sharedApp(t)
	a.apply(appPolicy("Duplicate", 1), `{apiVersion: v1, kind: ConfigMap, metadata: {name: trial, labels: {BOUND}, annotations: {kubeadmiral.io/dry-run: "true"}}}`)
	awaitObject(a.spot, "trial-configmaps", func(c *assert.CollectT, f *corev1alpha1.FederatedObject) {
		assert.Equal(c, []string{"member-1"}, f.Spec.Clusters())
		require.NotEmpty(c, f.Status.Conditions)
		assert.EqualValues(c, "DryRun", f.Status.Conditions[0].Reason)
	})
	awaitAbsent[corev1.ConfigMap](a.in(1), "trial")
	a.apply(appConfigMap("trial", "real"))
	awaitObject(a.in(1), "trial", holdsValue("real"))
}

func TestAHandWrittenFederatedObjectIsDeliveredAndWithdrawn(t *testing.T) {
	a := sharedApp(t)
	const federated = `{apiVersion: core.kubeadmiral.io/v1alpha1, kind: FederatedObject, metadata: {name: mine}, spec: {
		template: {apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {value: plain}},
		placements: [{controller: me, placement: [{cluster: %[1]s}]}],
		overrides: [{controller: me, clusters: [{cluster: member-2, patches: [{path: /data/value, value: patched}]}]}]}}`
	a.apply(fmt.Sprintf(federated, "member-1"))
	awaitObject(a.in(1), "settings", holdsValue("plain"))

	a.apply(fmt.Sprintf(federated, "member-2"))
	awaitObject(a.in(2), "settings", holdsValue("patched"))
	awaitAbsent[corev1.ConfigMap](a.in(1), "settings")

	deleteObject[corev1alpha1.FederatedObject](a.spot, "mine")
	awaitAbsent[corev1.ConfigMap](a.in(2), "settings")
	awaitAbsent[corev1alpha1.FederatedObject](a.spot, "mine")
}
