package placement

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/events"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	schedulingv1alpha1 "github.com/flotilla-sh/flotilla/api/scheduling/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/catalog"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/deliver"
	"github.com/flotilla-sh/flotilla/controllers/placement/record"
	"github.com/flotilla-sh/flotilla/controllers/queue"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/test/memory"
)

const (
	anyMember = `{apiVersion: scheduling.kcp.io/v1alpha1, kind: Location, metadata: {name: anywhere}, spec: {instanceSelector: {}}}`
	anyShop   = `{apiVersion: scheduling.kcp.io/v1alpha1, kind: Placement, metadata: {name: main}, spec: {locationSelectors: [{}], namespaceSelector: {}}}`
)

// delivered is a fleet that has every copy at once, and no volume claims.
type delivered struct{}

func (delivered) State(string, resource.Ref, corev1alpha1.GenericFederatedObject) deliver.CopyState {
	return deliver.CopyState{Reachable: true, Tried: true, Result: deliver.Result{Status: corev1alpha1.ClusterPropagationOK}, Copy: &catalog.Object{}}
}
func (delivered) Removal(string, *fleetv1alpha1.Removal) deliver.CopyState {
	return deliver.CopyState{Reachable: true, Tried: true, Result: deliver.Result{Gone: true}}
}
func (delivered) Subscribe(func(resource.Ref, queue.Priority)) {}
func (delivered) Backlog() int                                 { return 0 }
func (delivered) Claims(_, _ string) decide.Claims             { return decide.Claims{State: decide.ClaimsCurrent} }
func (delivered) OnClaims(func(_, _ string))                   {}

func start(t *testing.T, hub *memory.Hub) {
	c := &Controller{
		Catalog: hub.Catalog, Copies: delivered{}, Fleet: delivered{}, Hub: hub.Client, Events: &events.FakeRecorder{}, Problems: hub.Problems,
		HubStarted: time.Now(), FailoverAfter: time.Minute,
	}
	memory.Run(t, c.Start)
	memory.Pass(time.Minute)
}

func taint(hub *memory.Hub, member string, effect corev1.TaintEffect) {
	memory.Edit(hub.Cluster, member, func(m *corev1alpha1.FederatedCluster) {
		m.Spec.Taints = []corev1.Taint{{Key: "repairs", Effect: effect}}
	})
}

// membersOfShop returns the members that have the namespace.
func membersOfShop(hub *memory.Hub) []string {
	return sets.List(sets.KeySet(record.Of(memory.Get[corev1.Namespace](hub.Cluster, memory.Namespace))))
}

func TestAMemberThatWasTaintedJustBeforeAPlacementIsNotChosen(t *testing.T) {
	// Each member is tainted in turn, since one of them would have lost the tie anyway.
	for tainted, other := range map[string]string{"oslo": "lima", "lima": "oslo"} {
		t.Run(tainted, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				hub := memory.NewHub(t, memory.Member("oslo"), memory.Member("lima"), anyMember)
				start(t, hub)

				catchUp := hub.HoldBackMembers()
				taint(hub, tainted, corev1.TaintEffectNoSchedule)
				hub.Create(anyShop)
				memory.Pass(10 * time.Second)
				catchUp()
				assert.Equal(t, other, memory.Get[schedulingv1alpha1.Placement](hub.Cluster, "main").Status.SelectedCluster)
				assert.Equal(t, []string{other}, membersOfShop(hub))
			})
		})
	}
}

func TestAMoveDoesNotEndBeforeItsSourcesAreListed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hub := memory.NewHub(t, memory.Member("oslo"), anyMember, anyShop, `{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}}`,
			`{kind: FederatedObject, metadata: {name: settings-configmaps}, spec: {binding: {via: Placement, namespace: shop},
				placements: [{controller: `+corev1alpha1.PlacementController+`, placement: [{cluster: oslo}, {cluster: lima}]}],
				template: {apiVersion: v1, kind: ConfigMap, metadata: {name: settings, namespace: shop}}}}`)
		// A new catalog is that of a hub which has restarted.
		hub.Intercept(memory.Refuse("configmaps", "list"))
		hub.Catalog = catalog.New(hub.Client, hub.Dynamic)
		memory.Run(t, hub.Catalog.Start)
		start(t, hub)
		require.Equal(t, []string{"oslo"}, membersOfShop(hub))

		hub.Create(memory.Member("lima"))
		taint(hub, "oslo", corev1.TaintEffectNoExecute)
		memory.Pass(time.Hour)
		assert.Equal(t, []string{"lima", "oslo"}, membersOfShop(hub))
		assert.Contains(t, fmt.Sprint(memory.Get[schedulingv1alpha1.Placement](hub.Cluster, "main").Status.Conditions), "the hub has not read ConfigMap settings yet")

		hub.Intercept(nil)
		memory.Pass(time.Hour)
		assert.Equal(t, []string{"lima"}, membersOfShop(hub))
	})
}
