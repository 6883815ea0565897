package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	schedulingv1alpha1 "github.com/flotilla-sh/flotilla/api/scheduling/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/placement/record"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/embed"
	"github.com/flotilla-sh/flotilla/test/fleet"
)

// applyUnlabelled applies documents without the label of a policy, so that only a Placement binds them.
func (a app) applyUnlabelled(documents ...string) string {
	a.t.Helper()
	return a.apply(strings.ReplaceAll(strings.Join(documents, "\n---\n"), "BOUND", ""))
}

// placementOf selects the namespaces that have label "app" with the name of the test's namespace.
func placementOf(name, locationSelector string) string {
	return fmt.Sprintf(`{apiVersion: scheduling.kcp.io/v1alpha1, kind: Placement, metadata: {name: %s},
		spec: {locationSelectors: [%s], namespaceSelector: {matchLabels: {app: NS}}}}`, name, locationSelector)
}

func placementLabel(a app, value string) {
	editObject(a.clusterWide(), a.namespace, func(n *corev1.Namespace) { n.Labels["app"] = value })
}

// placedAndFrozen checks a federated object's members, those that get no edits, and the reasons of its problems.
func placedAndFrozen(placed, frozen, problems string) func(*assert.CollectT, *corev1alpha1.FederatedObject) {
	return func(c *assert.CollectT, federated *corev1alpha1.FederatedObject) {
		var reasons []string
		for _, problem := range federated.Spec.Problems {
			reasons = append(reasons, problem.Reason)
		}
		assert.ElementsMatch(c, strings.Fields(placed), federated.Spec.Clusters())
		assert.ElementsMatch(c, strings.Fields(frozen), resource.Frozen(&federated.Spec).UnsortedList())
		assert.ElementsMatch(c, strings.Fields(problems), reasons)
		assert.Equal(c, federated.Generation, federated.Status.SyncedGeneration)
	}
}

func TestAMemberThatLosesItsPlacementOrItsLabelKeepsItsCopies(t *testing.T) {
	t.Parallel()
	f := fleet.Start(t, embed.Options{Sandboxes: 2})
	a := newApp(t, f)
	const settings = "settings-configmaps"
	site := func(member, value string) {
		editObject(a.clusterWide(), member, func(m *corev1alpha1.FederatedCluster) { m.Labels = map[string]string{"site": value} })
	}
	location := func(sites string) {
		a.apply(`{apiVersion: scheduling.kcp.io/v1alpha1, kind: Location, metadata: {name: sites, labels: {pool: sites}},
			spec: {instanceSelector: {matchExpressions: [{key: site, operator: In, values: [` + sites + `]}]}}}`)
	}
	place := func(name, member string) {
		a.apply(placementOf(name, "{matchLabels: {pool: sites}}"))
		placementAwait(t, f, name, member, "")
	}
	site("member-1", "oslo")
	site("member-2", "lima")
	location("oslo, lima")
	placementLabel(a, a.namespace)
	place("first", "member-1")
	place("second", "member-2")
	a.applyUnlabelled(appConfigMap("settings", "one"), appDeployment("web", 1, ""))
	awaitObject(a.in(1), "settings", holdsValue("one"))
	web := awaitObject(a.in(2), "web", isRolledOut)

	t.Log("one of two Placements goes")
	deleteObject[schedulingv1alpha1.Placement](a.clusterWide(), "first")
	awaitObject(a.spot, settings, placedAndFrozen("member-1 member-2", "member-1", decide.ReasonPlacementGone))
	a.applyUnlabelled(appConfigMap("settings", "two"), appConfigMap("added", "two"))
	awaitObject(a.in(2), "settings", holdsValue("two"))
	awaitObject(a.spot, "added-configmaps", placedAndFrozen("member-2", "", ""))
	deleteObject[corev1.ConfigMap](a.in(1), "settings")
	awaitObject(a.in(1), "settings", holdsValue("one"))
	a.awaitView("explain configmap/settings", "member-1 .*lost its binding", "member-2 .*a Placement sends")
	a.flotilla("withdraw", "namespace/"+a.namespace).Must(t)
	awaitAbsent[appsv1.Deployment](a.in(1), "web")

	t.Log("the other is made again under a new name, and the namespace's label is lost and put back")
	deleteObject[schedulingv1alpha1.Placement](a.clusterWide(), "second")
	awaitObject(a.spot, settings, placedAndFrozen("member-2", "member-2", decide.ReasonUnbound))
	place("third", "member-2")
	placementLabel(a, "mistyped")
	awaitObject(a.spot, settings, placedAndFrozen("member-2", "member-2", decide.ReasonUnbound))
	placementLabel(a, a.namespace)
	awaitObject(a.spot, settings, placedAndFrozen("member-2", "", ""))

	t.Log("a typo in the Location, then in the member's label")
	location("oslo, lmia")
	assert.Contains(t, placementAwait(t, f, "third", "member-2", "UnknownLabelValue").Status.Conditions[0].Message, `Did you mean "site=lima"?`)
	location("oslo, lima")
	placementAwait(t, f, "third", "member-2", "")
	site("member-2", "lmia")
	placementAwait(t, f, "third", "member-2", "MemberUnmatched")
	a.applyUnlabelled(appConfigMap("settings", "three"), `{apiVersion: v1, kind: Secret, metadata: {name: key}}`)
	awaitObject(a.spot, settings, placedAndFrozen("member-2", "member-2", decide.ReasonNotInLocation))
	awaitObject(a.spot, "key-secrets", placedAndFrozen("", "", decide.ReasonNotInLocation))
	a.awaitView("explain secret/key", "member-2 .*no longer matches the Location")
	a.awaitView("status", "The labels of member-2 no longer match Location sites")
	awaitObject(a.in(2), "settings", holdsValue("two"))
	assert.Equal(t, web.UID, awaitObject(a.in(2), "web", isRolledOut).UID)

	assert.Contains(t, a.flotilla("rebalance", "deployment/web").Must(t), "Placement third moves from member-2 to member-1")
	awaitObject(a.in(1), "settings", holdsValue("three"))
	awaitObject(a.spot, "key-secrets", placedAndFrozen("member-1", "", ""))
	awaitAbsent[appsv1.Deployment](a.in(2), "web")
	for _, target := range []string{"placement/third", "namespace/" + a.namespace} {
		assert.Contains(t, a.flotilla("rebalance", target).Must(t), "Placement third stays on member-1")
	}
}

func TestANamespaceWithABoundClaimStaysWhileOthersMove(t *testing.T) {
	t.Parallel()
	f := fleet.Start(t, failoverOptions())
	shop, blog := newApp(t, f), newApp(t, f)
	placementLabel(shop, shop.namespace)
	placementLabel(blog, shop.namespace)
	shop.apply(placementOf("all", "{}"))
	shop.applyUnlabelled(appConfigMap("settings", "one"), appDeployment("db", 1, "volumes: [{name: v, persistentVolumeClaim: {claimName: books}}]"),
		`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: books}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`)
	blog.applyUnlabelled(appDeployment("web", 1, ""), `{apiVersion: batch/v1, kind: Job, metadata: {name: import},
		spec: {template: {metadata: {annotations: {flotilla.sh/run-for: 1h}}, spec: {restartPolicy: Never, containers: [{name: import, image: busybox}]}}}}`)
	db := awaitObject(shop.in(1), "db", isRolledOut)
	job := awaitObject(blog.in(1), "import", func(c *assert.CollectT, job *batchv1.Job) { assert.NotNil(c, job.Status.StartTime) })
	awaitObject(shop.clusterWide(), shop.namespace, func(c *assert.CollectT, n *corev1.Namespace) {
		assert.Equal(c, &record.Claims{Names: []string{"books"}}, record.Of(n)["member-1"].Claims)
	})
	staysWhole := func() {
		t.Helper()
		assert.Contains(t, placementAwait(t, f, "all", "member-2", "BoundClaim").Status.Conditions[1].Message, "data in volume claim books")
		for _, name := range []string{"db-deployments.apps", "settings-configmaps", "books-persistentvolumeclaims"} {
			awaitObject(shop.spot, name, func(c *assert.CollectT, federated *corev1alpha1.FederatedObject) {
				assert.Equal(c, []string{"member-1"}, federated.Spec.Clusters())
				assert.True(c, resource.IsPinned(&federated.Spec, "member-1"))
			})
		}
	}

	t.Log("a drain moves the other namespace, without waiting for its Job")
	plan, _ := shop.viewCommand("plan", "--drain", "member-1").Run(t.Context())
	assert.Regexp(t, `deployment/db in \S+\n  ! It stays in member-1. .*volume claim books`, plan.Stdout)
	assert.Regexp(t, `job/import in \S+\n  ! It stays in member-1. It has started`, plan.Stdout)
	assert.Regexp(t, `deployment/web in \S+ moves from member-1 to member-2`, plan.Stdout)
	output := drainLeavesWork(t, shop.viewCommand("drain", "member-1"))
	assert.Regexp(t, `namespace/`+shop.namespace+`: stays: .*volume claim books.*--leave-data`, output)
	assert.Contains(t, output, "deployment/db: stays with namespace/"+shop.namespace)
	assert.Contains(t, output, "deployment/web: moved")
	staysWhole()
	awaitObject(blog.in(2), "web", isRolledOut)
	awaitAbsent[appsv1.Deployment](blog.in(1), "web")
	awaitObject(blog.spot, "import-jobs.batch", placedAndFrozen("member-1", "", ""))
	assert.Equal(t, job.UID, awaitObject[batchv1.Job](blog.in(1), "import").UID)
	deleteObject[batchv1.Job](blog.spot, "import")
	shop.applyUnlabelled(appConfigMap("settings", "two"))
	awaitObject(shop.in(1), "settings", holdsValue("two"))

	t.Log("so does an outage, which a restart of the hub does not make it forget")
	shop.flotilla("uncordon", "member-1").Must(t)
	placementAwait(t, f, "all", "member-2", "")
	failoverStop(t, f, "member-1", true)
	f.Restart(t)
	shop.client = f.Client
	staysWhole()
	failoverStop(t, f, "member-1", false)
	require.Equal(t, db.UID, awaitObject(shop.in(1), "db", isRolledOut).UID)

	assert.Contains(t, shop.flotilla("drain", "member-1", "--leave-data").Must(t), "member-1 is drained")
	awaitObject(shop.in(2), "db", isRolledOut)
	awaitAbsent[appsv1.Deployment](shop.in(1), "db")
	assert.Nil(t, awaitObject[corev1.PersistentVolumeClaim](shop.in(1), "books").DeletionTimestamp)
}
