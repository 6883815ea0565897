package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/embed"
	"github.com/flotilla-sh/flotilla/test/fleet"
	"github.com/flotilla-sh/flotilla/test/stock"
)

// drainLeavesWork runs a drain that must end by itself with status 1, and returns what it says of each object.
func drainLeavesWork(t *testing.T, drain stock.Command) string {
	t.Helper()
	result, err := drain.Run(t.Context())
	require.Equal(t, 1, result.ExitCode, "%v\n%s", err, result.Stdout)
	require.Contains(t, result.Stderr, "some work keeps running there", result.Stdout)
	t.Logf("%s%s", result.Stdout, result.Stderr)
	return result.Stdout
}

const drainClaimSpec = `{accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}`

func drainStatefulSet(name string) string {
	return fmt.Sprintf(`{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: %[1]s, labels: {BOUND}}, spec: {replicas: 1, selector: {matchLabels: {app: %[1]s}},
		template: {metadata: {labels: {app: %[1]s}}, spec: {containers: [{name: app, image: "app:1"}]}},
		volumeClaimTemplates: [{metadata: {name: data}, spec: %s}]}}`, name, drainClaimSpec)
}

// drainWithClaim is a Deployment and the hub's claim that it mounts.
func drainWithClaim(name string) []string {
	return []string{
		`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: ` + name + `}, spec: ` + drainClaimSpec + `}`,
		appDeployment(name, 1, `volumes: [{name: data, persistentVolumeClaim: {claimName: `+name+`}}]`),
	}
}

func (a app) awaitClaimsIn(member, federated string) *corev1alpha1.FederatedObject {
	a.t.Helper()
	return awaitObject(a.spot, federated, func(c *assert.CollectT, o *corev1alpha1.FederatedObject) {
		assert.NotEmpty(c, resource.ClaimsIn(&o.Spec, member).Claims)
	})
}

func makeMovable(claim *corev1.PersistentVolumeClaim) {
	metav1.SetMetaDataAnnotation(&claim.ObjectMeta, corev1alpha1.MovableAnnotation, "true")
}

func TestADrainLeavesDataAndWhatUsesIt(t *testing.T) {
	t.Parallel()
	a := newApp(t, fleet.Start(t, embed.Options{Sandboxes: 2}))
	drain := a.viewCommand("drain", "member-1", "--timeout", fleet.Patience.String())
	a.apply(append(drainWithClaim("wiki"), explainPolicy(`schedulingMode: Duplicate, placement: [{cluster: member-1}]`),
		drainStatefulSet("db"), drainStatefulSet("cache"), appDeployment("web", 1, ""),
		`{apiVersion: v1, kind: Service, metadata: {name: db, labels: {BOUND}}, spec: {selector: {app: db}, ports: [{port: 5432}]}}`,
		`{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: db, labels: {BOUND}}, spec: {podSelector: {}}}`)...)
	for _, name := range []string{"db-statefulsets.apps", "cache-statefulsets.apps", "wiki-deployments.apps"} {
		a.awaitClaimsIn("member-1", name)
	}
	db, service := awaitObject[appsv1.StatefulSet](a.in(1), "db"), awaitObject[corev1.Service](a.in(1), "db")
	assert.Empty(t, a.apply(explainPolicy(`schedulingMode: Duplicate, maxClusters: 1`)), "an edit that moves nothing")

	t.Log("the plan and the drain agree on what stays")
	plan, _ := a.viewCommand("plan", "--drain", "member-1").Run(t.Context())
	assert.Regexp(t, `statefulset/db in \S+\n  ! It stays in member-1. Its volume claim data-db-0 is bound`, plan.Stdout)
	assert.Regexp(t, `deployment/web in \S+ moves from member-1 to member-2`, plan.Stdout)
	assert.NotRegexp(t, `service/db in \S+ moves`, plan.Stdout)
	plan, _ = a.viewCommand("plan", "--drain", "member-1", "--leave-data").Run(t.Context())
	assert.Regexp(t, `statefulset/db in \S+ moves from member-1 to member-2`, plan.Stdout)

	output := drainLeavesWork(t, drain)
	assert.Regexp(t, `statefulset/db: stays: Its volume claim data-db-0 is bound there.*flotilla.sh/movable=true.*--leave-data`, output)
	assert.Contains(t, output, "deployment/wiki: stays: Its volume claim wiki")
	assert.Contains(t, output, "service/db: stays with")
	awaitAbsent[appsv1.Deployment](a.in(1), "web")
	awaitAbsent[appsv1.StatefulSet](a.in(2), "db")

	t.Log("the hub's claim, or the member's, lets its workload go while the drain is in force")
	editObject(a.spot, "wiki", makeMovable)
	editObject(a.in(1), "data-cache-0", makeMovable)
	awaitAbsent[appsv1.Deployment](a.in(1), "wiki")
	awaitAbsent[appsv1.StatefulSet](a.in(1), "cache")

	t.Log("a restart moves nothing")
	a.fleet.Restart(t)
	a.client = a.fleet.Client
	drain = a.viewCommand("drain", "member-1", "--timeout", fleet.Patience.String())
	assert.Contains(t, drainLeavesWork(t, drain), "statefulset/db: stays")
	assert.Equal(t, db.UID, awaitObject[appsv1.StatefulSet](a.in(1), "db").UID)
	assert.Equal(t, service.UID, awaitObject[corev1.Service](a.in(1), "db").UID)
	awaitObject[networkingv1.NetworkPolicy](a.in(1), "db")

	t.Log("--leave-data moves the rest, and the claims stay")
	output = drain.With("--leave-data").Must(t)
	assert.Contains(t, output, "statefulset/db: moved to member-2")
	assert.Contains(t, output, "statefulset/db: has left its data in volume claim data-db-0")
	assert.Contains(t, output, "member-1 is drained")
	awaitAbsent[corev1.Service](a.in(1), "db")
	for _, name := range []string{"data-db-0", "data-cache-0", "wiki"} {
		assert.Nil(t, awaitObject[corev1.PersistentVolumeClaim](a.in(1), name).DeletionTimestamp)
	}
	a.awaitView("explain statefulset/db", `Its data stayed in member-1 when it moved, in volume claim data-db-0`)

	a.viewCommand("uncordon", "member-1").Must(t)
	assert.NotContains(t, awaitObject[corev1alpha1.FederatedCluster](a.clusterWide(), "member-1").Annotations, corev1alpha1.LeaveDataAnnotation)
}

func TestADrainSaysWhyEachThingStays(t *testing.T) {
	t.Parallel()
	a := newApp(t, fleet.Start(t, embed.Options{Sandboxes: 2}))
	annotated := func(name, key, value string) string {
		return strings.Replace(appDeployment(name, 1, ""), "labels: {BOUND}", fmt.Sprintf("labels: {BOUND}, annotations: {%s: '%s'}", key, value), 1)
	}
	job := func(name, seconds string) string {
		return `{apiVersion: batch/v1, kind: Job, metadata: {name: ` + name + `, labels: {BOUND}}, spec: {template: {
			metadata: {annotations: {flotilla.sh/run-for: "` + seconds + `"}}, spec: {restartPolicy: Never, containers: [{name: app, image: "app:1"}]}}}}`
	}
	a.apply(explainPolicy(`schedulingMode: Duplicate, placement: [{cluster: member-1}]`), job("done", "1ms"), job("running", "1h"), appConfigMap("unbound", "one"),
		annotated("sticky", corev1alpha1.StickyClusterAnnotation, "true"), annotated("tolerant", corev1alpha1.TolerationsAnnotation, `[{"operator": "Exists"}]`),
		annotated("slow", corev1alpha1.TolerationsAnnotation, `[{"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 3}]`))
	awaitObject(a.spot, "done", func(c *assert.CollectT, j *batchv1.Job) { assert.NotNil(c, j.Status.CompletionTime) })
	awaitObject(a.spot, "running", func(c *assert.CollectT, j *batchv1.Job) { assert.NotNil(c, j.Status.StartTime) })
	for _, name := range []string{"sticky", "tolerant", "slow"} {
		awaitObject[appsv1.Deployment](a.in(1), name)
	}
	awaitObject[corev1.ConfigMap](a.in(1), "unbound")
	editObject(a.spot, "unbound", func(o *corev1.ConfigMap) { o.Labels = nil })
	a.apply(explainPolicy(`schedulingMode: Duplicate, maxClusters: 1`))

	drain := a.viewCommand("drain", "member-1", "--timeout", fleet.Patience.String())
	output := drainLeavesWork(t, drain)
	for _, line := range []string{
		`job/running: stays: It has started`, `job/done: stays: it has finished`, `configmap/unbound: stays: .*flotilla withdraw`,
		`deployment/sticky: stays: Annotation kubeadmiral.io/sticky-cluster`, `deployment/tolerant: stays: It tolerates the drain`,
	} {
		assert.Regexp(t, line, output)
	}
	assert.NotContains(t, output, "deployment/slow: stays", "a toleration that runs out is waited for")
	awaitAbsent[appsv1.Deployment](a.in(1), "slow")

	t.Log("a finished Job does not fail a drain")
	removeObject[batchv1.Job](a.spot, "running", client.PropagationPolicy(metav1.DeletePropagationBackground))
	removeObject[corev1.ConfigMap](a.spot, "unbound")
	removeObject[appsv1.Deployment](a.spot, "sticky")
	removeObject[appsv1.Deployment](a.spot, "tolerant")
	assert.Contains(t, drain.Must(t), "job/done: stays: it has finished")
}

func TestAnEditThatMovesAWorkloadFromItsDataGetsAWarning(t *testing.T) {
	a := sharedApp(t)
	namespace := func(policy string) string {
		return `{apiVersion: v1, kind: Namespace, metadata: {name: NS, labels: {` + corev1alpha1.DefaultPropagationPolicyLabel + `: ` + policy + `}}}`
	}
	a.apply(appPolicy("Duplicate", 1), strings.Replace(appPolicy("Duplicate", 0, 1), "name: main", "name: other", 1), namespace("main"),
		drainStatefulSet("db"), drainStatefulSet("log"), strings.Replace(drainStatefulSet("queue"), "BOUND", "", 1))
	for _, name := range []string{"db", "log", "queue"} {
		a.awaitClaimsIn("member-1", name+"-statefulsets.apps")
	}
	warns := func(name, manifest string) {
		t.Helper()
		want := fmt.Sprintf("%s/%s leaves its data behind in member-1 (volume claim data-%[2]s-0)", a.namespace, name)
		a.awaitView("explain statefulset/"+name, "member-1 has its data")
		assert.Contains(t, a.apply(manifest), want)
		a.awaitView("explain statefulset/"+name, "Its data stayed in member-1")
	}
	warns("db", strings.Replace(drainStatefulSet("db"), "BOUND", corev1alpha1.PropagationPolicyNameLabel+": other", 1))
	warns("queue", namespace("other"))
	warns("log", appPolicy("Duplicate", 0, 0, 1))

	t.Log("the hub forgets the data once its claim is deleted")
	deleteObject[corev1.PersistentVolumeClaim](a.in(1), "data-db-0")
	awaitObject(a.spot, "db-statefulsets.apps", func(c *assert.CollectT, o *corev1alpha1.FederatedObject) {
		assert.Empty(c, resource.ClaimsIn(&o.Spec, "member-1").Claims)
	})
}

func TestAMemberThatForbidsListingClaimsIsReadyAndKeepsWhatMayHaveData(t *testing.T) {
	t.Parallel()
	f, site := fleet.Start(t, embed.Options{Sandboxes: 1}), newJoinSite(t)
	site.breakWith(func(w http.ResponseWriter, r *http.Request) bool {
		if r.URL.Path != "/api/v1/persistentvolumeclaims" {
			return false
		}
		http.Error(w, "claims are private", http.StatusForbidden)
		return true
	})
	joinByHand(t, f, "private", site.frontConfig())
	a := newApp(t, f)
	awaitObject(a.clusterWide(), "private", func(c *assert.CollectT, m *corev1alpha1.FederatedCluster) { assert.True(c, m.IsReady()) })
	a.apply(explainPolicy(`schedulingMode: Duplicate`), drainStatefulSet("db"))
	awaitObject(a.spot, "db-statefulsets.apps", func(c *assert.CollectT, o *corev1alpha1.FederatedObject) {
		assert.True(c, resource.ClaimsIn(&o.Spec, "private").Unreadable)
	})

	output := drainLeavesWork(t, a.viewCommand("drain", "private", "--timeout", fleet.Patience.String()))
	assert.Contains(t, output, "statefulset/db: stays: It may have a bound volume claim there")
	assert.True(t, awaitObject[corev1alpha1.FederatedCluster](a.clusterWide(), "private").IsReady())
}
