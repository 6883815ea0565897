package deliver

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/events"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/member"
	"github.com/flotilla-sh/flotilla/controllers/queue"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/test/memory"
)

const hubID = "this-hub"

// testFleet is a hub that delivers to members in memory.
type testFleet struct {
	*memory.Hub
	deliverer *Deliverer
	members   map[string]*memory.Cluster
	t         *testing.T
	// interrupted says that every member fails its probes.
	interrupted atomic.Bool
	// apiChanges counts the changes to the members' CRDs.
	apiChanges atomic.Int64
	// stopSessions ends what Each has last started.
	stopSessions context.CancelFunc
}

func newFleet(t *testing.T, names ...string) *testFleet {
	f := &testFleet{Hub: memory.NewHub(t), members: map[string]*memory.Cluster{}, t: t}
	for _, name := range names {
		f.Create(memory.Member(name))
		f.members[name] = memory.NewCluster(t)
	}
	// A namespace without a federated object would be waited for.
	memory.Delete[corev1.Namespace](f.Cluster, memory.Namespace)
	memory.Pass(time.Second)
	f.deliverer = &Deliverer{Catalog: f.Catalog, Fleet: f, Hub: f.Client, Events: &events.FakeRecorder{}, Delay: NewDelayHistogram(), HubID: hubID}
	memory.Run(t, f.deliverer.Start)
	memory.Pass(time.Second)
	return f
}

func (f *testFleet) Each(run func(context.Context, *member.Member)) {
	var ctx context.Context
	ctx, f.stopSessions = context.WithCancel(f.t.Context())
	for name, cluster := range f.members {
		go run(ctx, &member.Member{
			Name: name, UID: f.Catalog.Member(name).UID, Dynamic: cluster.Dynamic, Metadata: cluster.Metadata, Kube: discoverable{cluster.Kube}, Interrupted: f.interrupted.Load,
			APIRevision: func(string) string { return fmt.Sprint(f.apiChanges.Load()) },
		})
	}
}

func (f *testFleet) Report(name string, c metav1.Condition) {
	memory.Edit(f.Cluster, name, func(m *corev1alpha1.FederatedCluster) {
		m.Status.Conditions = append(m.Status.Conditions[:2], corev1alpha1.ClusterCondition{
			Type: corev1alpha1.ClusterConditionType(c.Type), Status: corev1.ConditionStatus(c.Status), Message: c.Message,
		})
	})
}

// place stores a federated object, which has the name of its template, for every member.
func (f *testFleet) place(apiVersion, kind, name string) {
	placement := strings.Join(slices.Collect(maps.Keys(f.members)), "}, {cluster: ")
	f.Create(fmt.Sprintf(`{kind: FederatedObject, metadata: {name: %[1]s}, spec: {placements: [{controller: test, placement: [{cluster: %s}]}],
		template: {apiVersion: %s, kind: %s, metadata: {name: %[1]s, namespace: shop}, spec: {parallelism: 1}}}}`, name, placement, apiVersion, kind))
	memory.Pass(time.Minute)
}

func (f *testFleet) withdraw(name, from string) {
	memory.Edit(f.Cluster, name, func(o *corev1alpha1.FederatedObject) {
		o.Spec.Placements, o.Spec.Withdrawn = nil, []corev1alpha1.Withdrawal{{Cluster: from}}
	})
	memory.Pass(time.Minute)
}

func (f *testFleet) state(in, name string) CopyState {
	federated := f.Catalog.FederatedNamed(memory.Namespace, name)
	return f.deliverer.State(in, resource.SourceRef(federated), federated)
}

func (f *testFleet) strays(in string) string {
	if c := f.Catalog.Member(in).Condition(ConditionUnknownCopies); c != nil && c.Status == corev1.ConditionTrue {
		return c.Message
	}
	return ""
}

func TestACopyIsMadeRepairedAndRemovedOnlyOnAnOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t, "oslo")
		oslo := f.members["oslo"]
		f.place("apps/v1", "Deployment", "web")
		assert.True(t, f.state("oslo", "web").Current())
		assert.Equal(t, 1, oslo.Writes())

		memory.Delete[appsv1.Deployment](oslo, "web")
		memory.Pass(time.Second)
		assert.NotNil(t, memory.Get[appsv1.Deployment](oslo, "web"))

		memory.Edit(f.Cluster, "web", func(o *corev1alpha1.FederatedObject) { o.Spec.Placements = nil })
		memory.Pass(time.Minute)
		assert.NotNil(t, memory.Get[appsv1.Deployment](oslo, "web"), "absence is not an order")

		f.withdraw("web", "oslo")
		assert.Nil(t, memory.Get[appsv1.Deployment](oslo, "web"))
		assert.True(t, f.state("oslo", "web").Gone)
	})
}

func TestAFailingWatchIsAProblemWithin15SecondsAndMendedWithin5(t *testing.T) {
	for _, verbs := range [][]string{{"list", "watch"}, {"watch"}} {
		t.Run(strings.Join(verbs, " and "), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newFleet(t, "oslo", "lima")
				oslo := f.members["oslo"]
				f.place("apps/v1", "Deployment", "web")

				oslo.Intercept(memory.Refuse("deployments", verbs...))
				memory.Pass(10 * time.Second)
				state := f.state("oslo", "web")
				assert.Equal(t, corev1alpha1.CachedRetrievalFailed, state.Status)
				assert.Contains(t, state.Message, "refused by the test")
				assert.Nil(t, state.Copy, "a stale copy says nothing of health")
				assert.True(t, f.state("lima", "web").Current())
				assert.Equal(t, 1, oslo.Writes())

				f.place("apps/v1", "Deployment", "api")
				assert.NotNil(t, memory.Get[appsv1.Deployment](oslo, "api"), "delivery goes on")

				memory.Delete[appsv1.Deployment](oslo, "web")
				memory.Pass(5 * time.Minute)
				oslo.Intercept(nil)
				memory.Pass(5 * time.Second)
				assert.NotNil(t, memory.Get[appsv1.Deployment](oslo, "web"))
				assert.True(t, f.state("oslo", "web").Current())
			})
		})
	}
}

func TestAWatchThatFailsForAMomentChangesNoResult(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t, "oslo")
		f.place("apps/v1", "Deployment", "web")
		var told atomic.Int32
		f.deliverer.Subscribe(func(resource.Ref, queue.Priority) { told.Add(1) })
		f.members["oslo"].Intercept(memory.Refuse("deployments", "list", "watch"))
		memory.Pass(3 * time.Second)
		f.members["oslo"].Intercept(nil)
		memory.Pass(time.Minute)
		assert.Zero(t, told.Load())
	})
}

func TestStraysAreReportedWheneverTheyAppear(t *testing.T) {
	copyOf := func(hub, apiVersion, kind string) string {
		return fmt.Sprintf(`{apiVersion: %s, kind: %s, metadata: {name: old, labels: {%s: "true"}, annotations: {%s: %s}}}`,
			apiVersion, kind, corev1alpha1.ManagedLabel, corev1alpha1.HubIDAnnotation, hub)
	}
	tests := map[string]struct {
		act    func(*testFleet)
		within time.Duration
		want   string
	}{
		"its federated object vanishes": {func(f *testFleet) { memory.Delete[corev1alpha1.FederatedObject](f.Cluster, "web") }, 5 * time.Second, "Deployment shop/web"},
		"the member is restored":        {func(f *testFleet) { f.members["oslo"].Create(copyOf(hubID, "apps/v1", "Deployment")) }, 5 * time.Second, "Deployment shop/old"},
		"its kind is not watched":       {func(f *testFleet) { f.members["oslo"].Create(copyOf(hubID, "v1", "ConfigMap")) }, 13 * time.Minute, "ConfigMap shop/old"},
		"it is another hub's":           {func(f *testFleet) { f.members["oslo"].Create(copyOf("other", "apps/v1", "Deployment")) }, time.Minute, ""},
		"it is withdrawn":               {func(f *testFleet) { f.withdraw("web", "oslo") }, time.Minute, ""},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newFleet(t, "oslo")
				f.place("apps/v1", "Deployment", "web")
				tt.act(f)
				writes := f.members["oslo"].Writes()
				memory.Pass(tt.within)
				assert.Contains(t, f.strays("oslo"), tt.want)
				assert.Equal(t, tt.want == "", f.strays("oslo") == "")
				assert.Equal(t, writes, f.members["oslo"].Writes(), "a stray is never touched")
			})
		})
	}
}

func TestAStrayStopsBeingOneWhenItIsDeletedOrPlacedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t, "oslo")
		for _, name := range []string{"web", "api"} {
			f.place("apps/v1", "Deployment", name)
			memory.Delete[corev1alpha1.FederatedObject](f.Cluster, name)
		}
		memory.Pass(time.Minute)
		assert.Contains(t, f.strays("oslo"), "Deployment shop/api, Deployment shop/web.")
		f.place("apps/v1", "Deployment", "web")
		assert.Contains(t, f.strays("oslo"), ": Deployment shop/api.")
		memory.Delete[appsv1.Deployment](f.members["oslo"], "api")
		memory.Pass(5 * time.Second)
		assert.Empty(t, f.strays("oslo"))
	})
}

func TestMembersThatHangWhileLeavingHoldUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hanging := []string{"a", "b", "c", "d", "e", "f"}
		f := newFleet(t, append(hanging, "oslo")...)
		f.place("batch/v1", "Job", "run")
		require.NotEmpty(t, memory.Get[batchv1.Job](f.members["oslo"], "run").Finalizers)
		for _, name := range hanging {
			f.members[name].Intercept(func(r memory.Request) error {
				<-r.Context.Done()
				return r.Context.Err()
			})
			memory.Delete[corev1alpha1.FederatedCluster](f.Cluster, name)
		}
		memory.Pass(time.Millisecond)
		memory.Delete[corev1alpha1.FederatedCluster](f.Cluster, "oslo")
		memory.Pass(time.Second)
		assert.Nil(t, f.Catalog.Member("oslo"))
		assert.Empty(t, memory.Get[batchv1.Job](f.members["oslo"], "run").Finalizers)

		memory.Pass(10 * time.Second)
		assert.Empty(t, f.Catalog.Members(), "those that hang are let go in the end")
	})
}

func TestACopyIsRemovedThroughTheVersionThatItsMemberServes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t, "oslo")
		oslo := f.members["oslo"]
		f.place("apps/v1", "Deployment", "web")
		oslo.Intercept(func(r memory.Request) error {
			if r.Version != "v1" {
				return apierrors.NewNotFound(schema.GroupResource{Resource: r.Resource}, "")
			}
			return nil
		})
		memory.Edit(f.Cluster, "deployments.apps", func(c *corev1alpha1.FederatedTypeConfig) { c.Spec.SourceType.Version = "v2" })
		memory.Pass(time.Minute)
		assert.Contains(t, f.state("oslo", "web").Message, "does not serve deployments in apps/v2. Upgrade the member's Kubernetes")

		f.withdraw("web", "oslo")
		assert.Nil(t, memory.Get[appsv1.Deployment](oslo, "web"))
	})
}

func TestACopyThatWaitsForItsNamespaceIsMadeThoughItsKindCannotBeWatched(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t, "oslo")
		f.members["oslo"].Intercept(memory.Refuse("deployments", "list", "watch"))
		f.Create(`{apiVersion: v1, kind: Namespace, metadata: {name: shop}}`)
		f.place("apps/v1", "Deployment", "web")
		assert.NotNil(t, memory.Get[appsv1.Deployment](f.members["oslo"], "web"))
	})
}

func TestAnOutageOfAWholeMemberIsNoProblemOfItsCopies(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t, "oslo")
		f.place("apps/v1", "Deployment", "web")
		f.members["oslo"].Intercept(func(memory.Request) error { return errors.New("connection refused") })
		memory.Pass(2 * time.Second)
		f.interrupted.Store(true)
		memory.Pass(time.Minute)
		assert.Equal(t, corev1alpha1.ClusterPropagationOK, f.state("oslo", "web").Status)
	})
}

func TestAHandWrittenJobThatLosesItsMemberFinishesThere(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t, "oslo")
		oslo := f.members["oslo"]
		f.place("batch/v1", "Job", "run")
		f.withdraw("run", "oslo")
		assert.Contains(t, f.state("oslo", "run").Message, "stays until it has finished")

		memory.Edit(oslo, "run", func(job *batchv1.Job) {
			job.Status.Conditions = []batchv1.JobCondition{{Type: batchv1.JobComplete, Status: corev1.ConditionTrue}}
		})
		memory.Pass(5 * time.Second)
		assert.Nil(t, memory.Get[batchv1.Job](oslo, "run"))
	})
}

func TestAMembersOwnNamespaceIsNotPolledAndIsMadeOnceItHasGone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t, "oslo")
		oslo := f.members["oslo"]
		oslo.Create(`{apiVersion: v1, kind: Namespace, metadata: {name: depot}}`)
		f.placeClusterWide("depot", `{apiVersion: v1, kind: Namespace, metadata: {name: depot}}`)
		var asked atomic.Int32
		oslo.Intercept(func(r memory.Request) error {
			if r.Verb == "get" {
				asked.Add(1)
			}
			return nil
		})
		memory.Pass(time.Hour)
		assert.Zero(t, asked.Load())
		assert.Empty(t, memory.Get[corev1.Namespace](oslo, "depot").Labels)

		memory.Delete[corev1.Namespace](oslo, "depot")
		memory.Pass(time.Second)
		assert.NotNil(t, memory.Get[corev1.Namespace](oslo, "depot"))
	})
}
