package choose

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	schedulingv1alpha1 "github.com/flotilla-sh/flotilla/api/scheduling/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/placement/record"
	"github.com/flotilla-sh/flotilla/test/seed"
)

const inAmerica = "locationSelectors: [{matchLabels: {region: us}}], "

func (h *hub) rebalance() {
	p := named(h.Placements, "p")
	p.Annotations = map[string]string{corev1alpha1.RebalanceAnnotation: p.Status.ObservedRebalance + "again"}
}

// downgrade leaves only what a hub without records stored.
func (h *hub) downgrade() {
	h.recorded = nil
	for _, p := range h.Placements {
		p.Status.InstanceSelector, p.Status.LocationSelectors = nil, nil
	}
	delete(h.Namespaces[0].Annotations, schedulingv1alpha1.RecordAnnotation)
}

// onB has shop running on b, which a new Placement would not choose.
func onB(t *testing.T) *hub {
	h := newHub(t)
	h.taint(corev1.TaintEffectNoSchedule, "a")
	h.placement("p", inEurope+forShop)
	h.expect(0, "Bound eu b", "b")
	named(h.Members, "a").Spec.Taints = nil
	return h
}

// withData has shop running on a, where the claim of its StatefulSet is bound.
func withData(t *testing.T) *hub {
	h := newHub(t)
	h.add("shop", "{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: db}, spec: {volumeClaimTemplates: [{metadata: {name: data}}]}}")
	h.claims["a/shop"] = []string{"data-db-0"}
	h.recorded = map[string][]corev1alpha1.MemberClaims{"db": {{Cluster: "a", Claims: []corev1alpha1.BoundClaim{{Name: "data-db-0"}}}}}
	h.placement("p", inEurope+forShop)
	h.expect(0, "Bound eu a", "a")
	return h
}

func TestADeletedPlacementIsRememberedUntilItsCopiesAreWithdrawn(t *testing.T) {
	h := bound(t, inEurope)
	h.Placements = nil
	h.expect(time.Hour, "", "(a)")
	h.placement("p", forShop)
	h.expect(time.Hour, "Pending LocationNoMatch ScheduleLocationNotFound", "(a)")
	h.Placements = nil
	h.running["shop"] = nil
	h.expect(0, "", "")
	assert.Empty(t, h.Namespaces[0].Annotations)
	assert.Empty(t, h.Namespaces[0].Status.Conditions)
	assert.Equal(t, map[string]string{"name": "shop"}, h.Namespaces[0].Labels)
}

func TestANewPlacementTakesOverWhatRuns(t *testing.T) {
	for _, name := range []string{"p", "renamed"} {
		t.Run(name+" takes the member that has the copies, even a cordoned one", func(t *testing.T) {
			h := onB(t)
			h.Placements = nil
			h.taint(corev1.TaintEffectNoSchedule, "b")
			h.expect(0, "", "(b)")
			h.placement(name, anyLocation+forShop)
			h.settle(time.Hour)
			assert.Equal(t, "b", h.members("shop"))
			assert.Empty(t, h.moves)
		})
		t.Run(name+" makes before it breaks if it may not", func(t *testing.T) {
			h := onB(t)
			h.Placements, h.lacking = nil, "nothing has arrived"
			h.expect(0, "", "(b)")
			h.placement(name, inAmerica+forShop)
			h.settle(0)
			h.settle(time.Hour)
			assert.Equal(t, "b c", h.members("shop"))
			h.lacking = ""
			h.settle(0)
			h.settle(removalGrace)
			assert.Equal(t, "c", h.members("shop"))
		})
		t.Run(name+" leaves data where it is", func(t *testing.T) {
			h := withData(t)
			h.Placements = nil
			h.expect(0, "", "(a)")
			h.placement(name, inAmerica+forShop)
			h.settle(time.Hour)
			assert.Equal(t, "a!", h.members("shop"))
		})
	}
}

func TestANamespaceWhoseLabelReturnsGetsItsMemberBack(t *testing.T) {
	h := bound(t, inEurope)
	delete(h.Namespaces[0].Labels, "name")
	h.taint(corev1.TaintEffectNoExecute, "a")
	h.expect(0, "Unbound eu b", "(a)")
	named(h.Members, "a").Spec.Taints = nil
	h.Namespaces[0].Labels["name"] = "shop"
	h.expect(time.Hour, "Bound eu a", "a")
}

func TestOneOfTwoPlacementsGoes(t *testing.T) {
	setUp := func(t *testing.T) *hub {
		h := bound(t, inEurope)
		h.placement("q", inEurope+forShop)
		h.expect(0, "Bound eu a", "a b")
		h.Placements = without(h.Placements, "q")
		h.expect(0, "Bound eu a", "a (b)")
		h.expect(time.Hour, "Bound eu a", "a (b)")
		return h
	}
	t.Run("and returns", func(t *testing.T) {
		h := setUp(t)
		h.placement("other", anyLocation+forShop)
		h.expect(0, "Bound eu a", "a b")
	})
	t.Run("and the other's move leaves its copies alone", func(t *testing.T) {
		h := setUp(t)
		h.placement("p", inAmerica+forShop)
		h.expect(0, "Bound us c", "-a (b) c")
		h.expect(time.Hour, "Bound us c", "(b) c")
	})
	t.Run("and its member is drained", func(t *testing.T) {
		h := setUp(t)
		h.claims["b/shop"] = []string{"books"}
		h.taint(corev1.TaintEffectNoExecute, "b")
		h.expect(0, "Bound eu a", "a (b)!")
		h.claims = nil
		h.expect(0, "Bound eu a", "a -(b)")
		h.expect(removalGrace, "Bound eu a", "a")
	})
}

func TestWhatEndsAMembersMismatch(t *testing.T) {
	tests := map[string]struct {
		change             func(*hub)
		placement, members string
	}{
		"its label":   {func(h *hub) { named(h.Members, "a").Labels = map[string]string{"region": "eu"} }, "Bound eu a", "a"},
		"a wider one": {func(h *hub) { h.location("eu", "{}") }, "Bound eu a", "a"},
		"a drain":     {func(h *hub) { h.taint(corev1.TaintEffectNoExecute, "a") }, "Bound eu b", "-a? b"},
		"a rebalance": {(*hub).rebalance, "Bound eu b", "-a? b"},
		"an outage":   {func(h *hub) { h.setReady(corev1.ConditionUnknown, "a") }, "Bound eu b", "-a? b"},
		"not an edit that leaves it out as before": {
			func(h *hub) { h.location("eu", "{matchExpressions: [{key: region, operator: In, values: [eu, us]}]}") }, "Bound eu a MemberUnmatched", "a?",
		},
		"not an upgrade": {(*hub).downgrade, "Bound eu a MemberUnmatched", "a?"},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			h := bound(t, inEurope)
			named(h.Members, "a").Labels = nil
			h.expect(time.Hour, "Bound eu a MemberUnmatched", "a?")
			tt.change(h)
			h.expect(time.Hour, tt.placement, tt.members)
		})
	}
}

func TestARebalanceActsOnceAndOnlyForAGain(t *testing.T) {
	h := onB(t)
	h.rebalance()
	h.expect(0, "Bound eu b", "b")
	h.placement("o", inEurope)
	h.Placements[1].Status = h.Placements[0].Status
	h.Placements[1].Status.NamespaceSelector = nil
	h.expect(0, "Bound eu b", "b")
	h.rebalance()
	h.expect(0, "Bound eu a", "a -b")
}

func TestWhatLetsANamespaceLeaveItsData(t *testing.T) {
	yes := map[string]string{corev1alpha1.MovableAnnotation: "True"}
	const stays, moves = "Bound eu a BoundClaim", "Bound eu b"
	tests := map[string]struct {
		change func(*hub)
		want   string
	}{
		"nothing":             {func(*hub) {}, stays},
		"not another object":  {func(h *hub) { named(h.sources, "web").SetAnnotations(yes) }, stays},
		"not a rebalance":     {(*hub).rebalance, stays},
		"its workload":        {func(h *hub) { named(h.sources, "db").SetAnnotations(yes) }, moves},
		"its namespace":       {func(h *hub) { h.Namespaces[0].Annotations[corev1alpha1.MovableAnnotation] = "true" }, moves},
		"the member's unjoin": {func(h *hub) { named(h.Members, "a").DeletionTimestamp = new(metav1.Now()) }, moves},
		"the claim": {func(h *hub) {
			h.add("shop", `{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data-db-0, annotations: {flotilla.sh/movable: "true"}}}`)
		}, moves},
		"not one of two workloads": {func(h *hub) {
			named(h.sources, "db").SetAnnotations(yes)
			h.add("shop", "{apiVersion: v1, kind: Pod, metadata: {name: backup}, spec: {volumes: [{persistentVolumeClaim: {claimName: data-db-0}}]}}")
		}, stays},
		"--leave-data": {func(h *hub) {
			named(h.Members, "a").Spec.Taints = []corev1.Taint{{Key: corev1alpha1.DrainTaint, Effect: corev1.TaintEffectNoExecute}}
			named(h.Members, "a").Annotations = map[string]string{corev1alpha1.LeaveDataAnnotation: "true"}
		}, moves},
	}
	causes := map[string]func(*hub){
		"a drain":   func(h *hub) { h.taint(corev1.TaintEffectNoExecute, "a") },
		"an outage": func(h *hub) { h.setReady(corev1.ConditionUnknown, "a") },
	}
	for cause, begin := range causes {
		for name, tt := range tests {
			t.Run(cause+", "+name, func(t *testing.T) {
				h := withData(t)
				begin(h)
				h.expect(time.Hour, stays, "a!")
				h.HubStarted = h.Now
				h.expect(0, stays, "a!")
				assert.Contains(t, h.message(schedulingv1alpha1.PlacementScheduled), "data-db-0")
				tt.change(h)
				h.expect(time.Hour, tt.want, map[string]string{stays: "a!", moves: "-a b"}[tt.want])
			})
		}
	}
}

func TestOtherNamespacesMoveWithoutTheOneThatHasData(t *testing.T) {
	h := withData(t)
	h.Namespaces = append(h.Namespaces, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "blog", Labels: map[string]string{"name": "shop"}}})
	h.settle(0)
	h.setReady(corev1.ConditionUnknown, "a")
	h.expect(time.Hour, "Bound eu b BoundClaim", "a!")
	h.expect(time.Hour, "Bound eu b BoundClaim", "a!")
	assert.Equal(t, "b", h.members("blog"))

	h.setReady(corev1.ConditionTrue, "a")
	h.expect(0, "Bound eu b", "a!")
	h.rebalance()
	h.expect(0, "Bound eu a", "a")
	assert.Equal(t, "a -b", h.members("blog"))
}

func TestClaimsThatAreNotKnownAreNotTakenForNone(t *testing.T) {
	h := bound(t, inEurope)
	h.claimsState = decide.ClaimsUnknown
	h.taint(corev1.TaintEffectNoExecute, "a")
	h.expect(time.Hour, "Bound eu a", "a")
	assert.Contains(t, h.message(schedulingv1alpha1.PlacementScheduled), "until the hub can list its volume claims")
	h.claimsState = decide.ClaimsCurrent
	h.expect(0, "Bound eu b", "-a b")
}

func TestAReplacedMembersClaimsAreForgottenThoughItHidesItsOwn(t *testing.T) {
	h := withData(t)
	h.claimsState = decide.ClaimsForbidden
	h.expect(0, "Bound eu a", "a")
	require.NotNil(t, record.Of(h.Namespaces[0])["a"].Claims)
	named(h.Members, "a").Annotations = map[string]string{health.ReplacementAnnotation: health.ReplacementSettling}
	h.expect(0, "Bound eu a", "a")
	assert.Nil(t, record.Of(h.Namespaces[0])["a"].Claims)
}

func TestWhereClaimsCannotBeSeenOnlyANamespaceThatNamesOneStays(t *testing.T) {
	for name, hide := range map[string]func(*hub){
		"the member is down": func(h *hub) { h.setReady(corev1.ConditionUnknown, "a") },
		"the member forbids listing them": func(h *hub) {
			h.claimsState = decide.ClaimsForbidden
			h.taint(corev1.TaintEffectNoExecute, "a")
		},
	} {
		t.Run(name, func(t *testing.T) {
			stateless, stateful := bound(t, inEurope), withData(t)
			for _, h := range []*hub{stateless, stateful} {
				h.downgrade()
				hide(h)
			}
			stateless.expect(time.Hour, "Bound eu b", "-a b")
			stateful.expect(time.Hour, "Bound eu a BoundClaim", "a!")
			named(stateful.sources, "db").SetAnnotations(map[string]string{corev1alpha1.MovableAnnotation: "true"})
			stateful.expect(0, "Bound eu b", "-a b")
		})
	}
}

func TestACustomResourceMayLeaveTheClaimsThatItOwns(t *testing.T) {
	h := bound(t, inEurope)
	h.add("shop", "{apiVersion: example.com/v1, kind: Database, metadata: {name: orders}}")
	h.claims["a/shop"] = []string{"wal"}
	h.recorded = map[string][]corev1alpha1.MemberClaims{"orders": {{Cluster: "a", Claims: []corev1alpha1.BoundClaim{{Name: "wal"}}}}}
	h.taint(corev1.TaintEffectNoExecute, "a")
	h.expect(0, "Bound eu a BoundClaim", "a!")
	named(h.sources, "orders").SetAnnotations(map[string]string{corev1alpha1.MovableAnnotation: "true"})
	h.expect(0, "Bound eu b", "-a b")
}

func TestAnUpgradeChangesNoMemberAndFinishesAMove(t *testing.T) {
	h := bound(t, inEurope)
	h.placement("q", inAmerica+forShop)
	h.expect(0, "Bound eu a", "a c")
	h.downgrade()
	h.expect(time.Hour, "Bound eu a", "a c")

	h.lacking = "nothing has arrived"
	h.taint(corev1.TaintEffectNoExecute, "a")
	h.expect(0, "Bound eu b", "a b c")
	h.downgrade()
	h.expect(time.Hour, "Bound eu b", "a b c")
	h.lacking = ""
	h.expect(0, "Bound eu b", "-a b c")
}

func TestNoRunOfMistakesAndOutagesPartsANamespaceFromItsData(t *testing.T) {
	random := rand.New(rand.NewPCG(seed.For(t), 0))
	pick := func(names ...string) string { return names[random.IntN(len(names))] }
	for range 100 {
		h := withData(t)
		if random.IntN(2) == 0 {
			h.placement("q", inEurope+forShop)
			h.claims["b/shop"] = []string{"data-db-0"}
			h.settle(0)
		}
		had, steps := h.running["shop"], []int{}
		mistakes := []func(){
			func() { h.Placements = without(h.Placements, pick("p", "q")) },
			func() { h.placement(pick("p", "q"), pick(inEurope, inAmerica, "")+pick(forShop, "")) },
			func() { h.Namespaces[0].Labels["name"] = pick("shop", "shpo") },
			func() { named(h.Members, pick("a", "b", "c")).Labels["region"] = pick("eu", "us", "ue") },
			func() { h.location("eu", fmt.Sprintf("{matchLabels: {region: %s}}", pick("eu", "us", "ue"))) },
			func() { h.Locations = without(h.Locations, "eu") },
			func() { h.setReady(corev1.ConditionStatus(pick("True", "Unknown")), pick("a", "b", "c")) },
			func() { h.taint(corev1.TaintEffect(pick("NoExecute", "PreferNoSchedule")), pick("a", "b", "c")) },
			func() { h.HubStarted = h.Now },
		}
		for range 20 {
			steps = append(steps, random.IntN(len(mistakes)))
			mistakes[steps[len(steps)-1]]()
			h.settle(time.Duration(random.IntN(60)) * time.Second)
			require.True(t, h.running["shop"].IsSuperset(had), "%v leave %s", steps, h.members("shop"))
		}
	}
}
