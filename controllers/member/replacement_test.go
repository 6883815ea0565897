package member

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/events"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/member/access"
	"github.com/flotilla-sh/flotilla/controllers/member/inventory"
	"github.com/flotilla-sh/flotilla/controllers/queue"
	"github.com/flotilla-sh/flotilla/controllers/watch"
	"github.com/flotilla-sh/flotilla/test/memory"
)

func TestAReplacedMemberIsReadyOnlyWithWhatItsNewClusterShows(t *testing.T) {
	old := healthy
	old.capacity = &inventory.Capacity{HasNodes: true, Simulated: true}
	old.reported = map[string]metav1.Condition{"UnknownCopies": {Status: metav1.ConditionTrue}, string(ConditionOwedJobs): {Status: metav1.ConditionTrue}}
	cluster := &corev1alpha1.FederatedCluster{Status: failed(old.apply(status{KnownRuns: []string{"7-OLD"}}, epoch), unreachable, epoch)}
	access.Replace(cluster, access.Identity{ClusterID: "new"})
	forgetOldCluster(cluster, epoch.Add(time.Hour))

	assert.Equal(t, "True/False/ ClusterReplaced", summary(cluster.Status))
	assert.Equal(t, epoch, cluster.Condition(corev1alpha1.ClusterReady).LastTransitionTime.UTC(), "its outage goes on")
	assert.Nil(t, cluster.Condition("UnknownCopies"))
	assert.NotNil(t, cluster.Condition(ConditionOwedJobs), "the member still owes them")
	assert.False(t, health.LacksReadyNodes(cluster) || cluster.Status.Simulated)
	assert.Empty(t, cluster.Status.KnownRuns)
	assert.Empty(t, knownKinds(cluster))
	assert.NotEmpty(t, cluster.Status.APIResourceTypes, "the scheduler still needs them")

	after := func(o observation) status { o.replaced = true; return o.apply(cluster.Status, epoch) }
	assert.Equal(t, "True/False/ ClusterReplaced", summary(after(observation{checked: true})))
	assert.Equal(t, "True/Unknown/True ClusterNotReachable", summary(after(observation{checked: true, failure: unreachable})))
	shown := healthy
	shown.api = &inventory.API{Version: "v1.33.0", Kinds: []corev1alpha1.APIResource{{Kind: "Secret"}}}
	cluster.Status = after(shown)
	assert.Equal(t, "True/True/False ClusterReady", summary(cluster.Status))
	assert.Equal(t, shown.api.Kinds, knownKinds(cluster))
}

func TestAReplacementEndsOnceTheNewClusterHasBeenReadyForAWhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hub, f := memory.NewHub(t, memory.Member("oslo")), NewFleet()
		f.options = Options{Client: hub.Client, Events: &events.FakeRecorder{}, Changed: func() {}}
		f.queue = queue.New(t.Context(), queue.Options[*monitor]{Name: "member"})
		f.clusters = watch.New(watch.Options[*corev1alpha1.FederatedCluster]{
			Changed: func(before, after *corev1alpha1.FederatedCluster, _ bool) {
				f.clusterChanged(t.Context(), before, after)
			},
		})
		go f.clusters.Run(t.Context(), watch.Of[*corev1alpha1.FederatedCluster](watch.Kind{Client: hub.Client, Empty: &corev1alpha1.FederatedClusterList{}}))
		go f.queue.Run(t.Context(), 1, func(ctx context.Context, m *monitor, _ queue.Priority) (time.Duration, error) {
			return 0, m.followReplacement(ctx)
		})
		stored := func() *corev1alpha1.FederatedCluster {
			return memory.Get[corev1alpha1.FederatedCluster](hub.Cluster, "oslo")
		}
		memory.Pass(time.Second)
		old := f.monitor("oslo")

		memory.Edit(hub.Cluster, "oslo", func(cluster *corev1alpha1.FederatedCluster) {
			access.Replace(cluster, access.Identity{ClusterID: "new"})
		})
		memory.Pass(time.Hour)
		require.Error(t, old.ctx.Err())
		assert.Empty(t, old.clusterID(), "the old monitor knows nothing of the new cluster")
		assert.Equal(t, ReasonReplaced, stored().Condition(corev1alpha1.ClusterReady).Reason)

		hub.SetReady("oslo", corev1.ConditionTrue)
		memory.Pass(settleTime / 2)
		assert.True(t, health.JustReplaced(stored()))
		memory.Pass(settleTime)
		assert.False(t, health.JustReplaced(stored()))
		assert.True(t, stored().IsReady())
	})
}
