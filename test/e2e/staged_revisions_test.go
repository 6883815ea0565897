package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide/revision"
	"github.com/flotilla-sh/flotilla/test/fleet"
)

// revisedApp is Deployment "web", with override policy "sites" and a ConfigMap that follows it.
func revisedApp(version, site string) []string {
	web := appDeployment("web", 1, "volumes: [{name: settings, configMap: {name: settings}}]")
	return []string{
		`{apiVersion: core.kubeadmiral.io/v1alpha1, kind: OverridePolicy, metadata: {name: sites},
			spec: {overrideRules: [{overriders: {labels: [{operator: addIfAbsent, value: {site: ` + site + `}}]}}]}}`,
		`{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {value: "` + version + `"}}`,
		strings.NewReplacer("app:1", "app:"+version, "BOUND", "BOUND, kubeadmiral.io/override-policy-name: sites").Replace(web),
	}
}

// awaitRevisedApp waits until member-n has one version of revisedApp whole.
func (a app) awaitRevisedApp(n int, version, site string, checks ...func(*assert.CollectT, *appsv1.Deployment)) {
	a.t.Helper()
	hasSite := func(c *assert.CollectT, d *appsv1.Deployment) { assert.Equal(c, site, d.Labels["site"]) }
	awaitObject(a.in(n), "web", append(checks, runsVersion(version), hasSite, isRolledOut)...)
	awaitObject(a.in(n), "settings", holdsValue(version))
}

// awaitStored waits until the namespace has this many revisions and templates.
func (a app) awaitStored(revisions, templates int) {
	a.t.Helper()
	fleet.Eventually(a.t, func(c *assert.CollectT) {
		var listed fleetv1alpha1.FleetRevisionList
		var stored fleetv1alpha1.RevisionTemplateList
		require.NoError(c, a.client.List(a.t.Context(), &listed, client.InNamespace(a.namespace)))
		require.NoError(c, a.client.List(a.t.Context(), &stored, client.InNamespace(a.namespace)))
		assert.Equal(c, []int{revisions, templates}, []int{len(listed.Items), len(stored.Items)})
	})
}

func TestAnApplicationMovesAsOneFromItsFirstRevisionToItsUninstall(t *testing.T) {
	a := sharedApp(t)
	const service = `{apiVersion: v1, kind: Service, metadata: {name: web, labels: {BOUND}}, spec: {selector: {app: web}, ports: [{port: 80}]}}`

	// The first revision goes through the stages too.
	a.apply(append(revisedApp("1", "north"), stagedPolicy(canaryThenRest("", "approval: true")), appConfigMap("legacy", "1"))...)
	a.awaitPhase(1, fleetv1alpha1.RolloutWaitingForApproval)
	a.awaitRevisedApp(1, "1", "north")
	awaitAbsent[appsv1.Deployment](a.in(2), "web")
	awaitAbsent[corev1.ConfigMap](a.in(2), "settings")
	a.approveStage(1, "rest")
	a.awaitPhase(1, fleetv1alpha1.RolloutComplete)

	// Edits, an addition and a deletion are one revision, which a member has whole or not at all.
	deleteObject[corev1.ConfigMap](a.spot, "legacy")
	a.apply(append(revisedApp("2", "north"), service)...)
	rollout := a.awaitPhase(2, fleetv1alpha1.RolloutWaitingForApproval)
	assert.Equal(t, "deployment/web image app:1 -> app:2; changed configmap/settings; added service/web; deleted configmap/legacy", rollout.Status.History[1].Changes)
	a.awaitRevisedApp(1, "2", "north")
	awaitObject[corev1.Service](a.in(1), "web")
	awaitAbsent[corev1.ConfigMap](a.in(1), "legacy")

	// Scaling waits for no stage. The next revision's number shows that it made none.
	editObject(a.spot, "web", func(d *appsv1.Deployment) { d.Spec.Replicas = new(int32(2)) })
	a.awaitRevisedApp(2, "1", "north", wantsReplicas(2))
	awaitObject[corev1.ConfigMap](a.in(2), "legacy")
	awaitAbsent[corev1.Service](a.in(2), "web")
	a.awaitRevisedApp(1, "2", "north", wantsReplicas(2))
	a.awaitPhase(2, fleetv1alpha1.RolloutWaitingForApproval, func(c *assert.CollectT, r *fleetv1alpha1.FleetRollout) { assert.False(c, r.Status.Collecting) })

	a.apply(revisedApp("2", "south")[0])
	rollout = a.awaitPhase(3, fleetv1alpha1.RolloutWaitingForApproval)
	assert.Equal(t, "changed the overrides of deployment/web", rollout.Status.History[2].Changes)
	a.awaitRevisedApp(1, "2", "south")
	a.awaitRevisedApp(2, "1", "north")

	// An uninstall waits for no approval, and takes what only an old revision had.
	deleteObject[appsv1.Deployment](a.spot, "web")
	deleteObject[corev1.Service](a.spot, "web")
	awaitAbsent[fleetv1alpha1.FleetRollout](a.spot, "main")
	a.awaitStored(0, 0)
	for n := 1; n <= 2; n++ {
		awaitAbsent[appsv1.Deployment](a.in(n), "web")
		awaitAbsent[corev1.Service](a.in(n), "web")
		awaitAbsent[corev1.ConfigMap](a.in(n), "settings")
		awaitAbsent[corev1.ConfigMap](a.in(n), "legacy")
	}
}

func TestSwitchingRolloutOnAndOffRestartsNoPodAndLetsNoEditPast(t *testing.T) {
	a := sharedApp(t)
	direct, staged := explainPolicy("schedulingMode: Duplicate"), stagedPolicy(canaryThenRest("", "approval: true"))
	a.apply(append(revisedApp("1", "north"), direct)...)
	a.awaitRevisedApp(1, "1", "north")
	a.awaitRevisedApp(2, "1", "north")
	canary, other := a.in(1).podUIDs("web"), a.in(2).podUIDs("web")

	a.apply(staged)
	a.awaitPhase(1, fleetv1alpha1.RolloutComplete)
	a.awaitStored(1, 2)
	a.apply(direct)
	awaitAbsent[fleetv1alpha1.FleetRollout](a.spot, "main")
	a.awaitStored(0, 0)
	a.awaitRevisedApp(1, "1", "north")
	assert.Equal(t, canary, a.in(1).podUIDs("web"))

	// Edits that come in the same apply as the switch are staged already.
	a.apply(append([]string{staged}, revisedApp("2", "south")...)...)
	a.awaitPhase(2, fleetv1alpha1.RolloutWaitingForApproval)
	a.awaitRevisedApp(1, "2", "south")
	a.awaitRevisedApp(2, "1", "north")
	assert.Equal(t, other, a.in(2).podUIDs("web"))

	// Without the stages, the present version goes everywhere, and the canary has it already.
	canary = a.in(1).podUIDs("web")
	a.apply(direct)
	a.awaitRevisedApp(2, "2", "south")
	awaitAbsent[fleetv1alpha1.FleetRollout](a.spot, "main")
	assert.Equal(t, canary, a.in(1).podUIDs("web"))
}

func TestABoundedHistoryKeepsTheRevisionThatMembersHold(t *testing.T) {
	a := sharedApp(t)
	a.apply(stagedPolicy(canaryThenRest("", "")), appConfigMap("settings", "1"))
	a.awaitPhase(1, fleetv1alpha1.RolloutComplete)
	a.steer(func(r *fleetv1alpha1.FleetRollout) { r.Spec.Paused = true })

	// The members' revision and the latest are kept beside the history, so revision 2 is the one too many.
	const latest = revision.KeptHistory + 3
	for number := int64(2); number <= latest; number++ {
		a.apply(appConfigMap("settings", fmt.Sprint(number)))
		a.awaitPhase(number, fleetv1alpha1.RolloutPaused)
	}
	a.awaitStored(latest-1, latest-1)
	a.awaitRollout(func(c *assert.CollectT, r *fleetv1alpha1.FleetRollout) {
		require.Len(c, r.Status.History, latest-1)
		assert.Equal(c, []int64{1, 3}, []int64{r.Status.History[0].Revision, r.Status.History[1].Revision})
	})
	deleteObject[corev1.ConfigMap](a.in(2), "settings")
	awaitObject(a.in(2), "settings", holdsValue("1"))
}

func TestAUnitOutlivesItsRolloutAndItsWorkloadButNotItsNamespace(t *testing.T) {
	a := sharedApp(t)
	const hook = `{apiVersion: v1, kind: ConfigMap, metadata: {name: script, labels: {BOUND}, annotations: {helm.sh/hook: pre-install}}, data: {value: run}}`
	a.apply(stagedPolicy(canaryThenRest("", "approval: true")), hook, webAt("1"))
	a.approveStage(1, "rest")
	a.awaitPhase(1, fleetv1alpha1.RolloutComplete)
	awaitObject(a.spot, "main-1", func(c *assert.CollectT, r *fleetv1alpha1.FleetRevision) {
		assert.Contains(c, r.Annotations, revision.CommonAnnotation)
	})
	pods := a.in(2).podUIDs("web")

	// The approval goes with the FleetRollout, and is not needed again.
	deleted := a.awaitRollout()
	deleteObject[fleetv1alpha1.FleetRollout](a.spot, "main")
	a.awaitPhase(1, fleetv1alpha1.RolloutComplete, func(c *assert.CollectT, r *fleetv1alpha1.FleetRollout) { assert.NotEqual(c, deleted.UID, r.UID) })
	assert.Equal(t, pods, a.in(2).podUIDs("web"))

	// The hook that an uninstall leaves is still repaired.
	deleteObject[appsv1.Deployment](a.spot, "web")
	a.awaitPhase(2, fleetv1alpha1.RolloutComplete)
	awaitAbsent[appsv1.Deployment](a.in(2), "web")
	a.awaitStored(1, 1)
	deleteObject[corev1.ConfigMap](a.in(2), "script")
	awaitObject(a.in(2), "script", holdsValue("run"))

	deleteObject[corev1.Namespace](a.clusterWide(), a.namespace)
	awaitAbsent[corev1.Namespace](a.clusterWide(), a.namespace)
	awaitAbsent[corev1.ConfigMap](a.in(2), "script")
}
