package e2e

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/test/fleet"
)

// webReading is webAt, with pods that read a ConfigMap.
func webReading(version, config string) string {
	return strings.Replace(webAt(version), `"app:`+version+`"`, `"app:`+version+`", envFrom: [{configMapRef: {name: `+config+`}}]`, 1)
}

func followingConfig(name, value string) string {
	return strings.Replace(appConfigMap(name, value), "BOUND", "", 1)
}

// awaitCopies waits until a member's Deployments and ConfigMaps from the hub have just these names.
func (s spot) awaitCopies(want ...string) {
	s.t.Helper()
	slices.Sort(want)
	fleet.Eventually(s.t, func(c *assert.CollectT) {
		var names []string
		for _, list := range []client.ObjectList{&appsv1.DeploymentList{}, &corev1.ConfigMapList{}} {
			require.NoError(c, s.client.List(s.t.Context(), list, client.InNamespace(s.namespace), client.MatchingLabels{corev1alpha1.ManagedLabel: "true"}))
			require.NoError(c, meta.EachListItem(list, func(item runtime.Object) error {
				names = append(names, item.(client.Object).GetName())
				return nil
			}))
		}
		slices.Sort(names)
		assert.Equal(c, want, names)
	})
}

// awaitLatest waits until the latest revision, whatever its number, is in a phase. Edits with waits in between may make several.
func (s spot) awaitLatest(after int64, phase fleetv1alpha1.RolloutPhase) int64 {
	s.t.Helper()
	return s.awaitRollout(func(c *assert.CollectT, r *fleetv1alpha1.FleetRollout) {
		assert.True(c, r.Status.Revision > after && r.Status.Phase == phase && r.Generation == r.Status.ObservedGeneration, "%+v", r.Status)
	}).Status.Revision
}

// install gives a new unit its first revision in every stage.
func (a app) install(documents ...string) int64 {
	a.t.Helper()
	a.apply(documents...)
	first := a.awaitLatest(0, fleetv1alpha1.RolloutWaitingForApproval)
	a.approveStage(first, "rest")
	a.awaitPhase(first, fleetv1alpha1.RolloutComplete)
	return first
}

func TestAMemberKeepsItsRevisionWholeUntilItsTurn(t *testing.T) {
	a := sharedApp(t)
	policy := func(members string) string {
		return explainPolicy("schedulingMode: Duplicate, placement: [" + members + "], rollout: {" + canaryThenRest("", "approval: true") + "}")
	}
	first := a.install(policy("{cluster: member-1}, {cluster: member-2}"),
		followingConfig("old", "a"), webReading("1", "old"), appDeployment("worker", 1, ""), appConfigMap("notes", "a"))
	// The revision's template now has an earlier generation than the copy records.
	editObject(a.spot, "web", func(d *appsv1.Deployment) { d.Spec.Replicas = new(int32(2)) })
	waiting := a.in(2)
	web, worker := awaitObject(waiting, "web", wantsReplicas(2), isRolledOut), awaitObject(waiting, "worker", isRolledOut)
	pods := waiting.podUIDs("web")

	a.apply(followingConfig("new", "b"), strings.Replace(webReading("2", "new"), "replicas: 1", "replicas: 2", 1), appDeployment("added", 1, ""))
	deleted := awaitObject[appsv1.Deployment](a.spot, "worker")
	deleteObject[appsv1.Deployment](a.spot, "worker")
	deleteObject[corev1.ConfigMap](a.spot, "notes")
	second := a.awaitLatest(first, fleetv1alpha1.RolloutWaitingForApproval)
	a.in(1).awaitCopies("added", "new", "web")
	waiting.awaitCopies("notes", "old", "web", "worker")
	assert.Equal(t, web.Generation, awaitObject[appsv1.Deployment](waiting, "web").Generation, "it was written")
	assert.Equal(t, worker.Generation, awaitObject[appsv1.Deployment](waiting, "worker").Generation, "it was written")

	t.Log("It is scaled, and restarts nothing.")
	editObject(a.spot, "web", func(d *appsv1.Deployment) { d.Spec.Replicas = new(int32(3)) })
	awaitObject(waiting, "web", wantsReplicas(3), runsVersion("1"), isRolledOut)
	assert.Subset(t, waiting.podUIDs("web"), pods)

	t.Log("Drift is repaired to its own revision, whether or not the hub still has the source.")
	editObject(waiting, "web", func(d *appsv1.Deployment) { d.Spec.Template.Spec.Containers[0].Image = "app:drifted" })
	editObject(waiting, "old", func(m *corev1.ConfigMap) { m.Data["value"] = "drifted" })
	deleteObject[corev1.ConfigMap](waiting, "notes")
	awaitObject(waiting, "web", runsVersion("1"))
	awaitObject(waiting, "old", holdsValue("a"))
	awaitObject(waiting, "notes", holdsValue("a"))

	t.Log("A new member gets the last good revision, and loses what no order names at its turn.")
	a.apply(policy("{cluster: member-1}, {cluster: member-2}, {cluster: member-3}"))
	a.in(3).awaitCopies("notes", "old", "web", "worker")
	awaitObject(a.in(3), "web", runsVersion("1"), wantsReplicas(3))
	a.approveStage(second, "rest")
	for n := range 3 {
		a.in(n+1).awaitCopies("added", "new", "web")
	}
	a.awaitPhase(second, fleetv1alpha1.RolloutComplete, func(c *assert.CollectT, r *fleetv1alpha1.FleetRollout) {
		for _, member := range r.Status.Members {
			assert.Empty(c, member.Leaving, member.Cluster)
		}
		assert.Empty(c, a.ordersFor(c, deleted))
	})
}

func TestARollbackRestoresObjectsAndLeavesData(t *testing.T) {
	a := sharedApp(t)
	crd := "gauges." + a.namespace + ".example.com"
	t.Cleanup(func() {
		assert.NoError(t, client.IgnoreNotFound(a.client.Delete(context.Background(), &apiextensionsv1.CustomResourceDefinition{ObjectMeta: metav1.ObjectMeta{Name: crd}})))
	})
	claim := func(name, stamp string) string {
		return fmt.Sprintf(`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: %s, labels: {stamp: %s}},
			spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`, name, stamp)
	}
	unlabelled := func(document string) string { return strings.Replace(document, "BOUND", "", 1) }
	canary := a.in(1)
	first := a.install(explainPolicy("schedulingMode: Duplicate, placement: [{cluster: member-1}, {cluster: member-2}], rollout: {"+canaryThenRest("", "approval: true")+"}"),
		`{apiVersion: v1, kind: Namespace, metadata: {name: NS, labels: {flotilla.sh/propagation-policy: main}}}`,
		followingConfig("old", "a"), unlabelled(webReading("1", "old")), unlabelled(appDeployment("worker", 1, "")), claim("data", "first"))

	a.apply(followingConfig("new", "b"), unlabelled(webReading("2", "new")), unlabelled(appDeployment("added", 1, "")), claim("data", "second"), claim("more", "second"),
		strings.Replace(followingConfig("certificate", "fresh"), "metadata: {", "metadata: {annotations: {flotilla.sh/rollout: immediate}, ", 1),
		`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: `+crd+`, annotations: {meta.helm.sh/release-name: shop, meta.helm.sh/release-namespace: NS}},
			spec: {group: NS.example.com, scope: Namespaced, names: {kind: Gauge, plural: gauges}, versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}`)
	deleteObject[appsv1.Deployment](a.spot, "worker")
	deleteObject[corev1.ConfigMap](a.spot, "old")
	second := a.awaitLatest(first, fleetv1alpha1.RolloutWaitingForApproval)
	canary.awaitCopies("added", "certificate", "new", "web")
	awaitObject[apiextensionsv1.CustomResourceDefinition](canary.clusterWide(), crd)
	awaitAbsent[apiextensionsv1.CustomResourceDefinition](a.in(2).clusterWide(), crd)

	rolledBack := func(members ...int) {
		t.Helper()
		a.requestRollout(fleetv1alpha1.ActionUndo)
		for _, n := range members {
			a.in(n).awaitCopies("certificate", "old", "web", "worker")
			awaitObject(a.in(n), "web", runsVersion("1"), isRolledOut)
		}
		a.awaitPhase(second, fleetv1alpha1.RolloutRolledBack, func(c *assert.CollectT, r *fleetv1alpha1.FleetRollout) {
			for _, member := range r.Status.Members {
				assert.Empty(c, member.Leaving, member.Cluster)
			}
		})
		for _, n := range members {
			for _, name := range []string{"data", "more"} {
				kept := awaitObject[corev1.PersistentVolumeClaim](a.in(n), name)
				assert.Equal(t, []any{"second", "true", true}, []any{kept.Labels["stamp"], kept.Labels[corev1alpha1.ManagedLabel], kept.DeletionTimestamp == nil}, name)
			}
			assert.Nil(t, awaitObject[apiextensionsv1.CustomResourceDefinition](a.in(n).clusterWide(), crd).DeletionTimestamp)
		}
	}
	rolledBack(1)
	awaitObject(a.spot, "web", runsVersion("2"))

	t.Log("After a complete rollout no order is left, and the revisions alone restore and clear away.")
	a.requestRollout(fleetv1alpha1.ActionRetry)
	a.awaitPhase(second, fleetv1alpha1.RolloutWaitingForApproval)
	a.approveStage(second, "rest")
	a.awaitPhase(second, fleetv1alpha1.RolloutComplete)
	a.in(2).awaitCopies("added", "certificate", "new", "web")
	rolledBack(1, 2)
	a.apply(unlabelled(webReading("3", "new")))
	a.awaitLatest(second, fleetv1alpha1.RolloutWaitingForApproval)
	canary.awaitCopies("added", "certificate", "new", "web")
	a.in(2).awaitCopies("certificate", "old", "web", "worker")

	t.Log("The namespace's deletion takes along what only a revision had brought back.")
	deleteObject[corev1.Namespace](a.clusterWide(), a.namespace)
	awaitAbsent[corev1.Namespace](a.in(2).clusterWide(), a.namespace)
}

func TestANameThatIsUsedAgainIsReplacedOnlyInTurn(t *testing.T) {
	a := sharedApp(t)
	first := a.install(stagedPolicy(canaryThenRest("", "approval: true")), webAt("1"), appConfigMap("notes", "a"))
	original := awaitObject(a.in(2), "web", isRolledOut)
	pods := a.in(2).podUIDs("web")

	// No member would accept this selector in an update.
	deleteObject[appsv1.Deployment](a.spot, "web")
	a.apply(strings.ReplaceAll(webAt("2"), "{app: web}", "{app: web, track: new}"))
	second := a.awaitLatest(first, fleetv1alpha1.RolloutWaitingForApproval)
	awaitObject(a.in(1), "web", runsVersion("2"))
	assert.Equal(t, original.Generation, awaitObject(a.in(2), "web", runsVersion("1")).Generation)

	a.requestRollout(fleetv1alpha1.ActionUndo)
	awaitObject(a.in(1), "web", runsVersion("1"), isRolledOut)

	deleteObject[appsv1.Deployment](a.spot, "web")
	a.apply(webAt("1"))
	a.awaitLatest(second, fleetv1alpha1.RolloutComplete)
	source := awaitObject[appsv1.Deployment](a.spot, "web")
	taken := awaitObject(a.in(2), "web", func(c *assert.CollectT, d *appsv1.Deployment) {
		assert.EqualValues(c, source.UID, d.Annotations[corev1alpha1.SourceUIDAnnotation])
	})
	assert.Equal(t, original.UID, taken.UID)
	assert.Equal(t, pods, a.in(2).podUIDs("web"))
}

func TestPodsRestartOnlyOnceTheirConfigurationHasBeenWritten(t *testing.T) {
	a := sharedApp(t)
	a.apply(explainPolicy("schedulingMode: Duplicate, placement: [{cluster: member-1}], rollout: {}"), followingConfig("settings", "a"), webReading("1", "settings"))
	a.awaitLatest(0, fleetv1alpha1.RolloutComplete)
	member := a.in(1)
	pods := member.podUIDs("web")

	editObject(member, "settings", func(m *corev1.ConfigMap) { m.Immutable = new(true) })
	a.apply(followingConfig("settings", "b"))
	awaitObject(a.spot, "settings-configmaps", hasEntries("member-1=UpdateFailed"))
	awaitObject(a.spot, "web-deployments.apps", func(c *assert.CollectT, federated *corev1alpha1.FederatedObject) {
		require.Len(c, federated.Status.Clusters, 1)
		assert.Contains(c, federated.Status.Clusters[0].Message, "It waits for configmap/settings")
	})
	assert.Equal(t, pods, member.podUIDs("web"))

	deleteObject[corev1.ConfigMap](member, "settings")
	awaitObject(member, "settings", holdsValue("b"))
	fleet.Eventually(t, func(c *assert.CollectT) { assert.NotContains(c, member.podUIDs("web"), pods[0]) })
}

func TestDrainsAndFailoverDoNotWaitForAStage(t *testing.T) {
	t.Parallel()
	options := failoverOptions()
	options.Sandboxes = 3
	a := newApp(t, stagedFleet(t, options))
	weights := "{cluster: member-1, preferences: {weight: 100}}, {cluster: member-2, preferences: {weight: 100}}, {cluster: member-3, preferences: {weight: 1}}"
	two := func(document string) string { return strings.Replace(document, "replicas: 1", "replicas: 2", 1) }
	// Failover comes last, or a slow restart would set it off.
	policy := func(more string) string {
		return explainPolicy(more + "schedulingMode: Divide, placement: [" + weights + "], rollout: {" + canaryThenRest("", "approval: true") + "}")
	}
	first := a.install(policy(""), followingConfig("old", "a"), two(webReading("1", "old")))
	a.apply(followingConfig("new", "b"), two(webReading("2", "new")), appDeployment("added", 2, ""))
	deleteObject[corev1.ConfigMap](a.spot, "old")
	a.awaitLatest(first, fleetv1alpha1.RolloutWaitingForApproval)
	a.in(1).awaitCopies("added", "new", "web")

	t.Log("A restart writes to no member that holds an older revision.")
	before := awaitObject(a.in(2), "web", runsVersion("1"), isRolledOut)
	a.fleet.Restart(t)
	a = app{spot{t, a.fleet.Client, a.namespace}, a.fleet}
	editObject(a.in(2), "old", func(m *corev1.ConfigMap) { m.Data["value"] = "drifted" })
	awaitObject(a.in(2), "old", holdsValue("a"))
	assert.Equal(t, before.Generation, awaitObject[appsv1.Deployment](a.in(2), "web").Generation)

	t.Log("The canary's replicas go to a member with the good revision, and what that lacks holds up nothing.")
	failoverDrain(t, a.fleet, "member-1", true)
	a.in(1).awaitCopies()
	awaitObject(a.in(2), "web", runsVersion("1"), wantsReplicas(2), isRolledOut)

	failoverStop(t, a.fleet, "member-2", true)
	a.apply(policy("failover: {}, "))
	awaitObject(a.in(3), "web", runsVersion("1"), wantsReplicas(2), isRolledOut)
	a.in(3).awaitCopies("old", "web")
	assert.NotEqual(t, fleetv1alpha1.RolloutFailed, a.awaitRollout().Status.Phase)

	t.Log("An unjoin takes along what only the member's revision accounts for.")
	leaving := a.in(3)
	editObject(a.clusterWide(), "member-3", func(m *corev1alpha1.FederatedCluster) {
		metav1.SetMetaDataAnnotation(&m.ObjectMeta, corev1alpha1.CascadingDeleteAnnotation, "")
	})
	deleteObject[corev1alpha1.FederatedCluster](a.clusterWide(), "member-3")
	leaving.awaitCopies()
}
