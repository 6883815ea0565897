package e2e

import (
	"context"
	"net/http"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/embed"
	"github.com/flotilla-sh/flotilla/test/fleet"
)

// revision rises by one with each write to the hub, of any kind.
func (a app) revision() int {
	var list corev1.NamespaceList
	require.NoError(a.t, a.client.List(a.t.Context(), &list, client.Limit(1)))
	return revisionOf(a.t, &list)
}

// awaitRecords waits for everything that the hub writes about a delivered object.
func (a app) awaitRecords(name string, entries string) {
	a.t.Helper()
	awaitObject(a.spot, name, hasEntries(entries))
	awaitObject(a.spot, name, func(c *assert.CollectT, v *corev1alpha1.PropagatedVersion) {
		assert.NotEmpty(c, v.Status.ClusterVersions)
	})
	awaitObject[corev1alpha1.CollectedStatus](a.spot, name)
}

func (a app) awaitIdle() {
	a.t.Helper()
	kube, err := kubernetes.NewForConfig(a.fleet.Hub.RESTConfig())
	require.NoError(a.t, err)
	fleet.Eventually(a.t, func(c *assert.CollectT) {
		metrics, err := kube.RESTClient().Get().AbsPath("/metrics").DoRaw(a.t.Context())
		require.NoError(c, err)
		for _, stage := range []string{"federate", "deliver", "status"} {
			assert.True(c, strings.Contains(string(metrics), `flotilla_queue_depth{stage="`+stage+`"} 0`), stage)
		}
		assert.True(c, regexp.MustCompile(`flotilla_storage_revision [1-9]`).Match(metrics))
	})
}

func TestAChangeDoesNotWaitForASlowListing(t *testing.T) {
	t.Parallel()
	f := fleet.Start(t, embed.Options{UnreadyAfter: fleet.Patience})
	g, a := joinGated(t, f, "member-1"), newApp(t, f)
	held, release := context.WithCancel(t.Context())
	defer release()
	g.refuse.Store(new(func(r *http.Request) bool {
		if r.URL.Path == "/apis/apps/v1/deployments" {
			<-held.Done()
		}
		return false
	}))

	for replicas := 1; replicas <= 2; replicas++ {
		a.apply(appPolicy("Duplicate", 1), appDeployment("web", replicas, ""))
		awaitObject(g.in(a), "web", func(c *assert.CollectT, d *appsv1.Deployment) { assert.EqualValues(c, replicas, *d.Spec.Replicas) })
	}
	release()
	a.awaitRecords("web-deployments.apps", "member-1=OK")
	assert.EqualValues(t, 2, awaitObject[appsv1.Deployment](g.in(a), "web").Generation, "the listing caused no further write")

	kube, err := kubernetes.NewForConfig(f.Hub.RESTConfig())
	require.NoError(t, err)
	metrics, err := kube.RESTClient().Get().AbsPath("/metrics").DoRaw(t.Context())
	require.NoError(t, err)
	assert.Regexp(t, `flotilla_propagation_delay_seconds_count [1-9]`, string(metrics))
}

func TestAChangeAfterARestartTakesItsNamespaceToTheFront(t *testing.T) {
	t.Parallel()
	f := fleet.Start(t, embed.Options{UnreadyAfter: fleet.Patience})
	g, a := joinGated(t, f, "member-1"), newApp(t, f)
	a.apply(appPolicy("Duplicate", 1), appDeployment("old", 1, ""))
	a.awaitRecords("old-deployments.apps", "member-1=OK")
	a.awaitIdle()

	// The backlog of namespaces never gets its turn.
	var checked atomic.Bool
	g.refuse.Store(new(func(r *http.Request) bool {
		switch r.URL.Path {
		case "/api/v1/namespaces":
			<-t.Context().Done()
		case "/api/v1/namespaces/" + a.namespace:
			checked.Store(true)
		}
		return false
	}))
	f.Restart(t)
	a.apply(appDeployment("new", 1, ""))
	awaitObject[appsv1.Deployment](g.in(a), "new")
	assert.True(t, checked.Load(), "the copy was made only when the wait for its namespace ran out")
}

func TestANewDeploymentCostsSevenWritesAndARestartNone(t *testing.T) {
	t.Parallel()
	f := fleet.Start(t, embed.Options{UnreadyAfter: fleet.Patience})
	gates := []*gate{joinGated(t, f, "member-1"), joinGated(t, f, "member-2")}
	a := newApp(t, f)
	const both = "member-1=OK member-2=OK"
	bound := func(count int64) {
		awaitObject(a.spot, "main", func(c *assert.CollectT, p *corev1alpha1.PropagationPolicy) { assert.Equal(c, count, p.Status.RefCount) })
	}
	place := func(name string, count int64) {
		a.apply(appDeployment(name, 4, ""))
		a.awaitRecords(name+"-deployments.apps", both)
		awaitObject(a.spot, name, func(c *assert.CollectT, d *appsv1.Deployment) { assert.NotEmpty(c, d.Status.Conditions) })
		bound(count)
		a.awaitIdle()
	}
	// The first object waits out what joining and the namespace write.
	a.apply(appPolicy("Divide", 1, 1))
	place("first", 1)

	revision, writes := a.revision(), gates[0].writes.Load()
	place("web", 2)
	const refCount = 1
	assert.LessOrEqual(t, a.revision()-revision-refCount, 7)
	assert.EqualValues(t, 1, gates[0].writes.Load()-writes)

	revision, writes = a.revision(), gates[0].writes.Load()
	f.Restart(t)
	place("later", 3)
	assert.EqualValues(t, 1, gates[0].writes.Load()-writes, "only the new object is written")
	for _, kept := range []client.Object{
		awaitObject[appsv1.Deployment](a.spot, "web"),
		awaitObject[corev1alpha1.FederatedObject](a.spot, "web-deployments.apps"),
		awaitObject[corev1alpha1.PropagatedVersion](a.spot, "web-deployments.apps"),
		awaitObject[corev1alpha1.CollectedStatus](a.spot, "web-deployments.apps"),
	} {
		assert.LessOrEqual(t, revisionOf(t, kept), revision, "%T was rewritten", kept)
	}
}

func TestOneMembersTroubleTouchesNothingElse(t *testing.T) {
	t.Parallel()
	f := fleet.Start(t, embed.Options{UnreadyAfter: fleet.Patience})
	one, two := joinGated(t, f, "member-1"), joinGated(t, f, "member-2")
	a := newApp(t, f)
	everything := func(*http.Request) bool { return true }
	a.apply(`{apiVersion: core.kubeadmiral.io/v1alpha1, kind: PropagationPolicy, metadata: {name: main},
		spec: {schedulingMode: Duplicate, reschedulePolicy: {rescheduleWhen: {clusterJoined: true}}}}`,
		appConfigMap("kept", "one"), appConfigMap("doomed", "one"), `{apiVersion: v1, kind: Secret, metadata: {name: key, labels: {BOUND}}}`)
	for _, name := range []string{"kept-configmaps", "doomed-configmaps", "key-secrets"} {
		a.awaitRecords(name, "member-1=OK member-2=OK")
	}
	key := awaitObject[corev1.Secret](two.in(a), "key")

	t.Log("a member that is silent over a restart keeps its copies, and delays no other")
	two.fail(everything)
	f.Restart(t)
	a.apply(appConfigMap("kept", "two"))
	awaitObject(one.in(a), "kept", holdsValue("two"))
	awaitObject(a.spot, "key-secrets", hasEntries("member-1=OK member-2=OK"))

	t.Log("a kind that cannot be listed holds up no other, and is not taken for deleted")
	two.fail(func(r *http.Request) bool {
		return r.URL.Path == "/api/v1/secrets" || strings.HasPrefix(r.URL.Path, "/apis/batch")
	})
	awaitObject(two.in(a), "kept", holdsValue("two"))
	awaitObject(a.spot, "key-secrets", hasEntries("member-1=OK member-2=CachedRetrievalFailed"))
	assert.Equal(t, key.ResourceVersion, awaitObject[corev1.Secret](two.in(a), "key").ResourceVersion)

	t.Log("an offline member's report is stale, and the order to remove a copy waits for it alone")
	two.fail(everything)
	f.Options.UnreadyAfter = 3 * time.Second
	f.Restart(t)
	awaitReadiness(t, f, "member-2", false)
	awaitObject(a.spot, "kept-configmaps", func(c *assert.CollectT, s *corev1alpha1.CollectedStatus) {
		require.Len(c, s.Clusters, 2)
		assert.Equal(c, []bool{false, true}, []bool{s.Clusters[0].Stale, s.Clusters[1].Stale})
	})
	doomed := awaitObject[corev1.ConfigMap](a.spot, "doomed")
	deleteObject[corev1.ConfigMap](a.spot, "doomed")
	awaitAbsent[corev1.ConfigMap](one.in(a), "doomed")
	a.awaitOrder(doomed, "member-2")
	awaitObject[corev1.ConfigMap](two.in(a), "doomed")

	f.Restart(t)
	two.fail(nil)
	awaitAbsent[corev1.ConfigMap](two.in(a), "doomed")
	fleet.Eventually(t, func(c *assert.CollectT) { assert.Empty(c, a.ordersFor(c, doomed)) })
	awaitObject(a.spot, "key-secrets", hasEntries("member-1=OK member-2=OK"))
	a.awaitWarning("key")

	t.Log("a member that joins later gets everything")
	awaitObject(joinGated(t, f, "member-3").in(a), "kept", holdsValue("two"))
}
