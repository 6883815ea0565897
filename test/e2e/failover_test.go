package e2e

import (
	"context"
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	infrastructurev1alpha1 "github.com/flotilla-sh/flotilla/api/infrastructure/v1alpha1"
	"github.com/flotilla-sh/flotilla/embed"
	"github.com/flotilla-sh/flotilla/test/fleet"
)

// failoverOptions are as impatient as a busy machine allows.
func failoverOptions() embed.Options {
	return embed.Options{Sandboxes: 2, UnreadyAfter: 6 * time.Second, FailoverAfter: 2 * time.Second}
}

func failoverStop(t *testing.T, f *fleet.Fleet, member string, stopped bool) {
	t.Helper()
	sandbox := &infrastructurev1alpha1.KinkCluster{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: member}}
	schedulingPatch(t, f.Client, sandbox, fmt.Sprintf(`{"spec": {"stopped": %t}}`, stopped))
	fleet.Eventually(t, func(c *assert.CollectT) {
		var cluster corev1alpha1.FederatedCluster
		require.NoError(c, f.Client.Get(t.Context(), client.ObjectKey{Name: member}, &cluster))
		assert.Equal(c, stopped, !cluster.IsReady())
	})
}

func failoverDrain(t *testing.T, f *fleet.Fleet, member string, drained bool) {
	t.Helper()
	patch := `{"spec": {"taints": null}}`
	if drained {
		patch = `{"spec": {"taints": [{"key": "repair", "effect": "NoExecute"}]}}`
	}
	schedulingPatch(t, f.Client, &corev1alpha1.FederatedCluster{ObjectMeta: metav1.ObjectMeta{Name: member}}, patch)
}

// failoverSample counts an app's ready pods until the returned function is
// called, which gives the lowest count seen. The losing member is read first:
// the other order could miss a pod on both sides of its handover.
func failoverSample(t *testing.T, app schedulingApp, name, losing, gaining string) (lowest func() int) {
	members := []client.Client{app.Member(t, losing), app.Member(t, gaining)}
	ctx, stop := context.WithCancel(t.Context())
	result := make(chan int, 1)
	go func() {
		least := math.MaxInt
		wait.UntilWithContext(ctx, func(context.Context) {
			ready := 0
			for _, member := range members {
				// A stopped member lists nothing, and serves nothing.
				var pods corev1.PodList
				_ = member.List(t.Context(), &pods, client.InNamespace(app.namespace), client.MatchingLabels{"app": name})
				for _, pod := range pods.Items {
					if pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
						return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
					}) {
						ready++
					}
				}
			}
			least = min(least, ready)
		}, 20*time.Millisecond)
		result <- least
	}()
	return func() int {
		stop()
		least := <-result
		require.NotEqual(t, math.MaxInt, least, "no sample was taken")
		return least
	}
}

// failoverAwaitPending waits until a member's copy asks for replicas and has made the pods.
func failoverAwaitPending(t *testing.T, app schedulingApp, name, member string, replicas int32) {
	t.Helper()
	fleet.Eventually(t, func(c *assert.CollectT) {
		var deployment appsv1.Deployment
		require.NoError(c, app.Member(t, member).Get(t.Context(), client.ObjectKey{Namespace: app.namespace, Name: name}, &deployment))
		assert.Equal(c, replicas, deployment.Status.Replicas)
		assert.Less(c, deployment.Status.ReadyReplicas, replicas)
	})
}

func TestReplicasFollowTheMembersHealth(t *testing.T) {
	const (
		one, two = "member-1", "member-2"
		twoToOne = "schedulingMode: Divide, placement: [{cluster: member-1, preferences: {weight: 2}}, {cluster: member-2, preferences: {weight: 1}}]"
	)
	f := fleet.Start(t, failoverOptions())
	app := schedulingNewApp(t, f, one, two)

	t.Log("a member too small for its share has the excess migrated")
	// Each member has room for four such pods.
	app.policy(t, "migrating", twoToOne+", autoMigration: {when: {podUnschedulableFor: 1s}}")
	app.deploy(t, "big", "migrating", 7, "1500m")
	app.awaitRunning(t, "big", schedulingSplit{one: 4, two: 3})

	t.Log("a workload's own pods do not make its member look full")
	f.Apply(t, "", "apiVersion: core.kubeadmiral.io/v1alpha1\nkind: SchedulingProfile\nmetadata: {name: fit}\n"+
		"spec: {plugins: {filter: {enabled: [{name: ClusterResourcesFit}]}}}")
	fleet.Eventually(t, func(c *assert.CollectT) {
		var cluster corev1alpha1.FederatedCluster
		require.NoError(c, f.Client.Get(t.Context(), client.ObjectKey{Name: one}, &cluster))
		assert.Equal(c, "2", cluster.Status.Resources.Available.Cpu().String())
	})
	// By what is free, member-1 would now get two replicas of six.
	app.policy(t, "by-capacity", "schedulingMode: Divide, schedulingProfile: fit, reschedulePolicy: {replicaRescheduling: {avoidDisruption: false}}")
	app.deploy(t, "big", "by-capacity", 6, "1500m")
	app.awaitRunning(t, "big", schedulingSplit{one: 3, two: 3})
	require.NoError(t, f.Client.Delete(t.Context(), &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: app.namespace, Name: "big"}}))

	t.Log("stopping a member moves only the replicas that ask for it and can go")
	app.policy(t, "returning", twoToOne+", failover: {failback: true}")
	app.policy(t, "staying", twoToOne+", failover: {}")
	app.policy(t, "patient", twoToOne)
	app.policy(t, "cornered", "schedulingMode: Divide, placement: [{cluster: member-1}], failover: {}")
	for _, name := range []string{"returning", "staying", "patient"} {
		app.deploy(t, name, name, 3, "0")
	}
	app.deploy(t, "cornered", "cornered", 1, "0")
	for _, name := range []string{"returning", "staying", "patient"} {
		app.awaitRunning(t, name, schedulingSplit{one: 2, two: 1})
	}
	app.awaitRunning(t, "cornered", schedulingSplit{one: 1})

	schedulingCordonNodes(t, f.Member(t, one), true)
	failoverStop(t, f, one, true)
	app.only(two).awaitRunning(t, "returning", schedulingSplit{two: 3})
	app.only(two).awaitRunning(t, "staying", schedulingSplit{two: 3})
	app.awaitProblem(t, "cornered", "NowhereToFailOver")

	app.deploy(t, "patient", "patient", 6, "0")
	app.deploy(t, "returning", "returning", 6, "0")
	app.policy(t, "everywhere", "schedulingMode: Duplicate")
	app.deploy(t, "late", "everywhere", 1, "0")
	app.only(two).awaitRunning(t, "patient", schedulingSplit{two: 4})
	app.only(two).awaitRunning(t, "returning", schedulingSplit{two: 6})
	app.only(two).awaitRunning(t, "late", schedulingSplit{two: 1})

	t.Log("starting it brings replicas back with none missing meanwhile")
	lowest := failoverSample(t, app, "returning", two, one)
	failoverStop(t, f, one, false)
	failoverAwaitPending(t, app, "returning", one, 4)
	assert.NotEmpty(t, app.federated(t, t, "returning").Spec.Held)
	schedulingCordonNodes(t, f.Member(t, one), false)
	app.awaitRunning(t, "returning", schedulingSplit{one: 4, two: 2})
	assert.GreaterOrEqual(t, lowest(), 6)

	app.awaitRunning(t, "staying", schedulingSplit{two: 3})
	app.awaitRunning(t, "patient", schedulingSplit{one: 2, two: 4})
	app.awaitRunning(t, "late", schedulingSplit{one: 1, two: 1})
	app.awaitRunning(t, "cornered", schedulingSplit{one: 1})
	app.awaitProblem(t, "cornered", "")

	t.Log("a drain keeps the old replicas until the new ones are ready")
	lowest = failoverSample(t, app, "returning", one, two)
	schedulingCordonNodes(t, f.Member(t, two), true)
	failoverDrain(t, f, one, true)
	failoverAwaitPending(t, app, "returning", two, 6)
	assert.NotEmpty(t, app.federated(t, t, "returning").Spec.Held)
	schedulingCordonNodes(t, f.Member(t, two), false)
	app.awaitRunning(t, "returning", schedulingSplit{two: 6})
	assert.GreaterOrEqual(t, lowest(), 6)

	app.awaitProblem(t, "cornered", "NoMemberFits")
	app.awaitRunning(t, "cornered", schedulingSplit{one: 1})
	failoverDrain(t, f, one, false)
	app.awaitProblem(t, "cornered", "")

	t.Log("one-replica workloads spread, and a restart moves none")
	// A slow start must not count as a failure.
	f.Options.UnreadyAfter = fleet.Patience
	app.policy(t, "even", "schedulingMode: Divide, placement: [{cluster: member-1, preferences: {weight: 1}}, {cluster: member-2, preferences: {weight: 1}}]")
	generations, homes := map[string]int64{}, map[string]int{}
	for i := range 12 {
		name := fmt.Sprintf("tenant-%d-web", i)
		app.deploy(t, name, "even", 1, "0")
		fleet.Eventually(t, func(c *assert.CollectT) { assert.Len(c, app.federated(t, c, name).Spec.Clusters(), 1) })
		federated := app.federated(t, t, name)
		generations[name] = federated.Generation
		homes[federated.Spec.Clusters()[0]]++
	}
	assert.Len(t, homes, 2)

	// A handover is under way too.
	schedulingCordonNodes(t, f.Member(t, one), true)
	schedulingPatch(t, f.Client, &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: app.namespace, Name: "staying"}},
		`{"metadata": {"annotations": {"flotilla.sh/rebalance": "1"}}}`)
	failoverAwaitPending(t, app, "staying", one, 2)
	generations["staying"] = app.federated(t, t, "staying").Generation

	f.Restart(t)
	// A whole round trip gives the hub time to look at everything again.
	app.deploy(t, "patient", "patient", 1, "0")
	app.awaitRunning(t, "patient", schedulingSplit{two: 1})
	for name, generation := range generations {
		assert.Equal(t, generation, app.federated(t, t, name).Generation, name)
	}
	app.only(two).awaitRunning(t, "staying", schedulingSplit{two: 3})

	t.Log("old replicas go when the handover times out")
	f.Options.HandoverTimeout = time.Second
	f.Restart(t)
	app.only(two).awaitRunning(t, "staying", schedulingSplit{two: 1})
	failoverAwaitPending(t, app, "staying", one, 2)
}
