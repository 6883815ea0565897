package federate

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/decide/schedule"
	"github.com/flotilla-sh/flotilla/controllers/deliver"
	"github.com/flotilla-sh/flotilla/controllers/kinds"
	"github.com/flotilla-sh/flotilla/controllers/member"
	"github.com/flotilla-sh/flotilla/controllers/queue"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/test/memory"
)

const webFederated = "web-deployments.apps"

var webRef = resource.Ref{GroupKind: schema.GroupKind{Group: "apps", Kind: "Deployment"}, Namespace: memory.Namespace, Name: "web"}

// obedient is a fleet in which every withdrawal has been carried out at once.
type obedient struct{}

func (obedient) State(name string, _ resource.Ref, federated corev1alpha1.GenericFederatedObject) deliver.CopyState {
	return deliver.CopyState{Reachable: true, Tried: true, Result: deliver.Result{Gone: !resource.IsPlaced(federated.GetSpec(), name)}}
}
func (obedient) Removal(string, *fleetv1alpha1.Removal) deliver.CopyState {
	return deliver.CopyState{Reachable: true, Tried: true, Result: deliver.Result{Gone: true}}
}
func (obedient) Subscribe(func(resource.Ref, queue.Priority)) {}
func (obedient) Backlog() int                                 { return 0 }
func (obedient) Get(string) (*member.Member, bool)            { return nil, false }
func (obedient) Claims(_, _ string) decide.Claims             { return decide.Claims{State: decide.ClaimsUnknown} }
func (obedient) OnClaims(func(_, _ string))                   {}
func (obedient) OnUnschedulable(func(_, _ string))            {}

func newController(hub *memory.Hub) *Controller {
	return &Controller{
		Catalog: hub.Catalog, Copies: obedient{}, Fleet: obedient{}, Hub: hub.Client, Events: &events.FakeRecorder{}, Problems: hub.Problems,
		Settings: decide.Settings{HubStarted: time.Now(), FailoverAfter: time.Minute},
	}
}

func start(t *testing.T, documents ...string) *memory.Hub {
	hub := memory.NewHub(t, documents...)
	memory.Run(t, newController(hub).Start)
	memory.Pass(time.Minute)
	return hub
}

func placed(t *testing.T, hub *memory.Hub, name string) []string {
	t.Helper()
	federated := memory.Get[corev1alpha1.FederatedObject](hub.Cluster, name)
	require.NotNil(t, federated, name)
	return sets.List(resource.Placed(&federated.Spec))
}

func TestASourceIsFederatedWithItsFollowerAndLetGoWhenDeleted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hub := start(t, memory.Member("oslo"), memory.Policy("schedulingMode: Duplicate"), memory.Deployment("web"),
			`{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}}`, `{apiVersion: v1, kind: ConfigMap, metadata: {name: unused}}`)
		assert.Equal(t, []string{"oslo"}, placed(t, hub, webFederated))
		assert.Equal(t, []string{"oslo"}, placed(t, hub, "settings-configmaps"))
		assert.Nil(t, memory.Get[corev1alpha1.FederatedObject](hub.Cluster, "unused-configmaps"))
		writes := hub.Writes()
		memory.Pass(time.Hour)
		assert.Equal(t, writes, hub.Writes(), "nothing is written at rest")

		memory.Delete[appsv1.Deployment](hub.Cluster, "web")
		memory.Pass(time.Minute)
		assert.Nil(t, memory.Get[appsv1.Deployment](hub.Cluster, "web"))
		assert.Nil(t, memory.Get[corev1alpha1.FederatedObject](hub.Cluster, webFederated))
		assert.Nil(t, memory.Get[corev1alpha1.FederatedObject](hub.Cluster, "settings-configmaps"))
	})
}

func TestARefusedWriteIsTheSourcesProblemUntilItSucceeds(t *testing.T) {
	scale := func(hub *memory.Hub) {
		memory.Edit(hub.Cluster, "web", func(d *appsv1.Deployment) { d.Spec.Replicas = new(int32(5)) })
	}
	tests := map[string]struct {
		resource, verb string
		act            func(*memory.Hub)
		want           string
	}{
		"removing an earlier release's finalizer": {"deployments", "patch", addOldFinalizer, "do not reach the members"},
		"storing the order":                       {"removals", "create", func(hub *memory.Hub) { memory.Delete[appsv1.Deployment](hub.Cluster, "web") }, "deletion cannot finish"},
		"creating the federated object":           {"federatedobjects", "create", func(hub *memory.Hub) { hub.Create(memory.Deployment("new")) }, "cannot be stored"},
		"updating it":                             {"federatedobjects", "update", scale, "cannot be stored"},
		"deleting it":                             {"federatedobjects", "delete", func(hub *memory.Hub) { memory.Delete[appsv1.Deployment](hub.Cluster, "web") }, "deletion cannot finish"},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				hub := start(t, memory.Member("oslo"), memory.Policy("schedulingMode: Duplicate"), memory.Deployment("web"))
				hub.Intercept(memory.Refuse(tt.resource, tt.verb))
				tt.act(hub)
				memory.Pass(5 * time.Second)
				require.Len(t, hub.Warnings(), 1)
				assert.Regexp(t, "^FederateFailed: .*"+tt.want+".*refused by the test", hub.Warnings()[0])

				hub.Intercept(nil)
				memory.Pass(time.Minute)
				assert.Empty(t, hub.Warnings())
			})
		})
	}
}

func TestDeletingTheFederatedObjectOfALivingSourceMovesNothing(t *testing.T) {
	setFinalizers := func(hub *memory.Hub, finalizers ...string) {
		memory.Edit(hub.Cluster, webFederated, func(f *corev1alpha1.FederatedObject) { f.Finalizers = finalizers })
	}
	const other = "example.com/hold"
	deleteHeld := func(hub *memory.Hub) {
		setFinalizers(hub, corev1alpha1.SyncFinalizer, other)
		memory.Delete[corev1alpha1.FederatedObject](hub.Cluster, webFederated)
		memory.Pass(time.Minute)
	}
	tests := map[string]func(*memory.Hub){
		"a plain deletion": func(hub *memory.Hub) { memory.Delete[corev1alpha1.FederatedObject](hub.Cluster, webFederated) },
		"another finalizer holds it for a while": func(hub *memory.Hub) {
			deleteHeld(hub)
			setFinalizers(hub, corev1alpha1.SyncFinalizer)
		},
		"every finalizer is taken off by force": func(hub *memory.Hub) {
			deleteHeld(hub)
			setFinalizers(hub)
		},
		"its source is not listed at the time": func(hub *memory.Hub) {
			hub.Intercept(memory.Refuse("deployments", "list"))
			memory.Edit(hub.Cluster, "deployments.apps", func(c *corev1alpha1.FederatedTypeConfig) { c.Spec.SourceType.Version = "v2" })
			memory.Pass(time.Minute)
			memory.Delete[corev1alpha1.FederatedObject](hub.Cluster, webFederated)
			memory.Pass(time.Minute)
			memory.Edit(hub.Cluster, "deployments.apps", func(c *corev1alpha1.FederatedTypeConfig) { c.Spec.SourceType.Version = "v1" })
			memory.Pass(time.Minute)
			hub.Intercept(nil)
		},
		"it cannot be made again for a while": func(hub *memory.Hub) {
			hub.Intercept(memory.Refuse("federatedobjects", "create"))
			memory.Delete[corev1alpha1.FederatedObject](hub.Cluster, webFederated)
			memory.Pass(10 * time.Minute)
			hub.Intercept(nil)
		},
	}
	for name, remove := range tests {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				hub := start(t, memory.Member("oslo"), memory.Policy("schedulingMode: Duplicate, reschedulePolicy: {disableRescheduling: true}"),
					memory.Deployment("web"), `{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}}`)
				// A new decision would take this member too.
				hub.Create(memory.Member("lima"))
				memory.Pass(time.Minute)
				first, follower := memory.Get[corev1alpha1.FederatedObject](hub.Cluster, webFederated), memory.Get[corev1alpha1.FederatedObject](hub.Cluster, "settings-configmaps")

				remove(hub)
				memory.Pass(time.Minute)
				assert.Equal(t, []string{"oslo"}, placed(t, hub, webFederated))
				assert.NotEqual(t, first.UID, memory.Get[corev1alpha1.FederatedObject](hub.Cluster, webFederated).UID)
				assert.Equal(t, follower, memory.Get[corev1alpha1.FederatedObject](hub.Cluster, "settings-configmaps"))
			})
		})
	}
}

func TestCapacityThatComesDuringADecisionWakesIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hub := memory.NewHub(t, memory.Member("oslo"), memory.Deployment("web"))
		c := newController(hub)
		c.queue = queue.New(t.Context(), queue.Options[resource.Ref]{Name: Reporter})
		waiting := decide.Result{Object: &corev1alpha1.FederatedObject{Spec: corev1alpha1.GenericFederatedObjectSpec{
			Problems: []corev1alpha1.Problem{{Reason: schedule.ProblemUnplacedReplicas}},
		}}}
		decideWhile := func(meanwhile func()) int {
			w := c.newWorld(webRef)
			w.Members()
			meanwhile()
			memory.Pass(time.Second)
			w.finish(waiting)
			return c.queue.Len()
		}
		assert.Zero(t, decideWhile(func() {}))
		assert.Equal(t, 1, decideWhile(func() {
			memory.Edit(hub.Cluster, "oslo", func(m *corev1alpha1.FederatedCluster) { m.Status.Resources.SchedulableNodes = new(int64(9)) })
		}))
	})
}

func TestAFailoverPassesABacklog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hub := start(t, memory.Member("oslo"), memory.Policy("schedulingMode: Divide, failover: {}"), memory.Deployment("web"))
		hub.Create(memory.Member("lima"), `{kind: PropagationPolicy, metadata: {name: other}, spec: {schedulingMode: Duplicate}}`)
		hub.SetReady("oslo", corev1.ConditionFalse)
		memory.Pass(55 * time.Second)
		require.Equal(t, []string{"oslo"}, placed(t, hub, webFederated))

		// Each namespace has one new object, so none is a burst, and the workers need half a minute for them all.
		hub.Intercept(func(r memory.Request) error {
			if r.Resource == "federatedobjects" && r.Verb == "create" {
				<-time.After(2 * time.Second)
			}
			return nil
		})
		for i := range 15 * workers {
			hub.Create(fmt.Sprintf(`{apiVersion: v1, kind: ConfigMap, metadata: {name: c, namespace: n%d, labels: {%s: other}}}`, i, corev1alpha1.PropagationPolicyNameLabel))
		}
		memory.Pass(10 * time.Second)
		assert.Contains(t, placed(t, hub, webFederated), "lima")
		assert.Less(t, len(hub.Catalog.FederatedOfKind(resource.ConfigMapKind)), 10*workers)
		memory.Pass(time.Minute)
	})
}

// panicking is a hub client with a bug that shows on one object, once.
type panicking struct {
	client.Client
	panicked atomic.Bool
}

func (p *panicking) Create(ctx context.Context, object client.Object, options ...client.CreateOption) error {
	if object.GetName() == webFederated && !p.panicked.Swap(true) {
		panic("injected")
	}
	return p.Client.Create(ctx, object, options...)
}

func TestAPanicCostsItsKeyARetry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hub := memory.NewHub(t, memory.Member("oslo"), memory.Policy("schedulingMode: Duplicate"), memory.Deployment("web"), memory.Deployment("api"))
		c, buggy := newController(hub), &panicking{Client: hub.Client}
		c.Hub = buggy
		memory.Run(t, c.Start)
		memory.Pass(time.Second)
		assert.True(t, buggy.panicked.Load())
		assert.Equal(t, []string{"oslo"}, placed(t, hub, webFederated))
		assert.Equal(t, []string{"oslo"}, placed(t, hub, "api-deployments.apps"))
	})
}

func TestReplacingATypeConfigKeepsEveryDecision(t *testing.T) {
	for _, deleted := range []string{"deployments.apps", "successor"} {
		t.Run("deleting "+deleted, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				hub := start(t, memory.Member("oslo"), memory.Policy("schedulingMode: Duplicate"), memory.Deployment("web"))
				successor := &corev1alpha1.FederatedTypeConfig{ObjectMeta: metav1.ObjectMeta{Name: "successor"}, Spec: hub.Catalog.Type(webRef.GroupKind).Spec}
				require.NoError(t, hub.Client.Create(t.Context(), successor))
				memory.Edit(hub.Cluster, deleted, func(c *corev1alpha1.FederatedTypeConfig) { c.Finalizers = []string{kinds.Finalizer} })
				memory.Pass(time.Minute)
				before := memory.Get[corev1alpha1.FederatedObject](hub.Cluster, webFederated)

				memory.Delete[corev1alpha1.FederatedTypeConfig](hub.Cluster, deleted)
				memory.Pass(time.Minute)
				assert.Nil(t, memory.Get[corev1alpha1.FederatedTypeConfig](hub.Cluster, deleted))
				assert.Equal(t, before, memory.Get[corev1alpha1.FederatedObject](hub.Cluster, webFederated))
			})
		})
	}
}

func TestATypeConfigForAKindThatIsNotServedHasAProblem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hub := start(t)
		hub.Intercept(func(r memory.Request) error {
			if r.Resource == "servcies" {
				return apierrors.NewNotFound(schema.GroupResource{}, "")
			}
			return nil
		})
		rename := func(plural string) {
			memory.Edit(hub.Cluster, "services", func(c *corev1alpha1.FederatedTypeConfig) { c.Spec.SourceType.PluralName = plural })
			memory.Pass(5 * time.Second)
		}
		rename("servcies")
		require.Len(t, hub.Warnings(), 1)
		assert.Contains(t, hub.Warnings()[0], "KindNotServed: The hub does not serve servcies in v1.")
		rename("services")
		assert.Empty(t, hub.Warnings())

		rename("servcies")
		memory.Delete[corev1alpha1.FederatedTypeConfig](hub.Cluster, "services")
		memory.Pass(time.Second)
		assert.Empty(t, hub.Warnings())
	})
}
