package schedule

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"pgregory.net/rapid"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/test/seed"
)

func drawPolicy(t *rapid.T) string {
	policy := ""
	for _, choices := range [][]string{
		{divide, binpack, duplicate},
		{"", preferences("weight: 3", "weight: 1, minReplicas: 1", "weight: 2, maxReplicas: 2"), preferences("priority: 1, maxReplicas: 3", "priority: 2, maxReplicas: 3", "maxReplicas: 1")},
		{"", "maxClusters: 1, ", "maxClusters: 2, "},
		{"", "clusterAffinity: [{matchExpressions: [{key: tier, operator: NotIn, values: [dev]}]}], "},
		{"", disrupt, followAll, sticky, storedDefaults},
		{"", "failover: {}, ", "failover: {failback: true}, "},
		{"", "tolerations: [{operator: Exists, effect: NoExecute, tolerationSeconds: 45}], "},
	} {
		policy += rapid.SampledFrom(choices).Draw(t, "setting")
	}
	return policy
}

// movesNothing checks that a change in the fleet takes no replica from any member, unless the policy asks for that or work waits for a place.
func movesNothing(t *rapid.T, w *world, change func()) {
	before := w.decide()
	change()
	after := placement(w.decide().Decision)
	awaitsRoom := slices.ContainsFunc(before.Problems, func(p corev1alpha1.Problem) bool { return p.Reason != ProblemUnmatched })
	failedOver := slices.ContainsFunc(before.Decision.Members, func(entry corev1alpha1.MemberDecision) bool { return entry.Reason == ReasonFailedOver })
	if p := w.Policy.ReschedulePolicy; awaitsRoom || failedOver || (p != nil && p.Trigger != nil && p.Trigger.ClusterJoined) {
		return
	}
	require.Subset(t, after, placement(before.Decision))
}

// Every step also passes the checks in world.decide.
func TestAnyHistoryKeepsThePromises(t *testing.T) {
	seed.Check(t, func(t *rapid.T) {
		w := newWorld(t, drawPolicy(t), 6, "a", "b", "c")
		total := int64(6)
		someone := func() string { return w.Members[rapid.IntRange(0, len(w.Members)-1).Draw(t, "member")].Name }
		t.Repeat(map[string]func(*rapid.T){
			"scale": func(t *rapid.T) {
				total = rapid.Int64Range(0, 12).Draw(t, "total")
				w.scale(total)
			},
			"edit":    func(t *rapid.T) { w.policy(drawPolicy(t)) },
			"down":    func(*rapid.T) { w.down(someone()) },
			"up":      func(*rapid.T) { w.up(someone()) },
			"cordon":  func(*rapid.T) { w.taint(someone(), corev1.TaintEffectNoSchedule) },
			"drain":   func(*rapid.T) { w.taint(someone(), corev1.TaintEffectNoExecute) },
			"untaint": func(*rapid.T) { w.untaint(someone()) },
			"relabel": func(t *rapid.T) {
				movesNothing(t, w, func() { w.label(someone(), "tier", rapid.SampledFrom([]string{"dev", "prod"}).Draw(t, "tier")) })
			},
			"wait":      func(*rapid.T) { w.wait(40 * time.Second) },
			"join":      func(t *rapid.T) { movesNothing(t, w, func() { w.join(fmt.Sprint("m", len(w.Members))) }) },
			"rebalance": func(*rapid.T) { w.annotate(corev1alpha1.RebalanceAnnotation, w.Now.String()) },
			"restart": func(*rapid.T) {
				w.restart()
				w.expectNoWrite()
			},
			"load": func(t *rapid.T) {
				before := w.Previous
				w.resources(someone(), "cpu", "8", fmt.Sprint(rapid.IntRange(0, 8).Draw(t, "free")))
				require.Equal(t, placement(before), placement(w.decide().Decision), "free resources moved replicas")
			},
			"": func(t *rapid.T) {
				reversed := w.Input
				reversed.Members = slices.Clone(w.Members)
				slices.Reverse(reversed.Members)
				other, err := Decide(context.Background(), reversed)
				require.NoError(t, err)

				ran := len(chosen(w.Previous)) > 0
				out := w.decide()
				require.Equal(t, other, out, "the order of members matters")
				require.False(t, ran && len(chosen(out.Decision)) == 0, "the workload was dropped")
				// An unmatched member keeps the whole object through a change to Divide.
				if out.Decision.Mode == corev1alpha1.SchedulingModeDivide && !slices.Contains(slices.Collect(maps.Values(placement(out.Decision))), whole) {
					sum := out.Decision.Unplaced
					for _, n := range placement(out.Decision) {
						sum += n
					}
					require.Equal(t, total, sum)
					require.True(t, out.Decision.Unplaced == 0 || len(out.Problems) > 0, "replicas are missing in silence")
				}
			},
		})
	})
}

func BenchmarkDecide(b *testing.B) {
	for _, members := range []int{3, 100} {
		w := newWorld(b, divide, 500)
		w.requests("cpu", "100m")
		for i := range members {
			w.join(fmt.Sprint("member-", i))
			w.label(fmt.Sprint("member-", i), "tier", "prod")
		}
		first := w.Input
		w.decide()
		for name, in := range map[string]Input{"new": first, "unchanged": w.Input} {
			b.Run(fmt.Sprintf("%s/members=%d", name, members), func(b *testing.B) {
				for b.Loop() {
					if _, err := Decide(b.Context(), in); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
	}
}
