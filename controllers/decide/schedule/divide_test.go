package schedule

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
)

// These are the numbers that KubeAdmiral gives.
func TestWorkedExamples(t *testing.T) {
	weights := func(a, b, c int) string {
		return divide + preferences(fmt.Sprint("weight: ", a), fmt.Sprint("weight: ", b), fmt.Sprint("weight: ", c))
	}
	packed := binpack + preferences("priority: 9, maxReplicas: 8", "priority: 5, maxReplicas: 11", "priority: 1, minReplicas: 2")
	migrating := divide + "placement: [{cluster: a, preferences: {weight: 3}}, {cluster: b, preferences: {weight: 1}}], "
	cramped := func(w *world) { w.Migration = &Migration{EstimatedCapacity: map[string]int64{"a": 7}} }

	tests := map[string]struct {
		policy  string
		total   int64
		current placed
		arrange func(*world)
		want    placed
	}{
		"1 shares round up, heaviest first":  {policy: weights(7, 4, 2), total: 23, want: placed{"a": 13, "b": 8, "c": 2}},
		"2 rounding can leave a member none": {policy: weights(6, 5, 4), total: 4, want: placed{"a": 2, "b": 2}},
		"3 minimums come first": {
			policy: divide + preferences("weight: 4", "weight: 3, minReplicas: 6", "weight: 1"), total: 22, want: placed{"a": 8, "b": 12, "c": 2},
		},
		"4 a maximum passes the rest on": {
			policy: divide + preferences("weight: 6, maxReplicas: 5", "weight: 3", "weight: 1"), total: 29, want: placed{"a": 5, "b": 18, "c": 6},
		},
		"5 growth fills the gaps": {
			policy: weights(3, 2, 1), total: 27, current: placed{"a": 2, "b": 13, "c": 1}, want: placed{"a": 11, "b": 13, "c": 3},
		},
		"5 with disruption allowed": {
			policy: weights(3, 2, 1) + disrupt, total: 27, current: placed{"a": 2, "b": 13, "c": 1}, want: placed{"a": 14, "b": 9, "c": 4},
		},
		"6 shrinking takes from the excess": {
			policy: weights(4, 2, 1), total: 14, current: placed{"a": 5, "b": 12, "c": 6}, want: placed{"a": 5, "b": 6, "c": 3},
		},
		"7 unschedulable replicas migrate": {
			policy: migrating + "autoMigration: {}", total: 16, current: placed{"a": 12, "b": 4}, arrange: cramped, want: placed{"a": 7, "b": 9},
		},
		"7 and can stay requested too": {
			policy: migrating + "autoMigration: {keepUnschedulableReplicas: true}", total: 16, current: placed{"a": 12, "b": 4}, arrange: cramped,
			want: placed{"a": 12, "b": 9},
		},
		"8 weights come from free CPU": {
			policy: divide, total: 21, want: placed{"a": 3, "b": 5, "c": 13},
			arrange: func(w *world) {
				w.resources("a", "cpu", "40", "36")
				w.resources("b", "cpu", "120", "24")
				w.resources("c", "cpu", "240", "60")
			},
		},
		"9 binpack fills by priority": {policy: packed, total: 17, want: placed{"a": 8, "b": 7, "c": 2}},
		"9 growing":                   {policy: packed, total: 26, current: placed{"a": 8, "b": 7, "c": 2}, want: placed{"a": 8, "b": 11, "c": 7}},
		"9 shrinking":                 {policy: packed, total: 12, current: placed{"a": 8, "b": 7, "c": 2}, want: placed{"a": 8, "b": 2, "c": 2}},
		"10 a hash breaks ties": {
			policy: divide + "placement: [{cluster: east, preferences: {weight: 1}}, {cluster: north, preferences: {weight: 1}}, {cluster: west, preferences: {weight: 1}}]",
			total:  7, want: placed{"west": 3, "east": 3, "north": 1},
			arrange: func(w *world) {
				w.join("east")
				w.join("north")
				w.join("west")
			},
		},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, tt.policy, tt.total, "a", "b", "c")
			if tt.current != nil {
				w.running(tt.current)
			}
			if tt.arrange != nil {
				tt.arrange(w)
			}
			assert.Empty(t, w.expect(tt.want).Problems)
		})
	}
}

func TestDivide(t *testing.T) {
	scenarios(t, map[string]func(*testing.T){
		"each share says how it came about": func(t *testing.T) {
			w := newWorld(t, divide+preferences("weight: 2, maxReplicas: 3", "weight: 1", "weight: 0"), 6, "a", "b", "c", "d")
			w.expect(placed{"a": 3, "b": 3})
			assert.Equal(t, "Weighted: weight 2 of 3, capped by maxReplicas 3", w.why("a"))
			assert.Equal(t, "Weighted: weight 1 of 3", w.why("b"))
			assert.Equal(t, "NoReplicas: weight 0 of 3, which leaves it no replica", w.why("c"))
			assert.Equal(t, "NotInPlacement: not in the placement list", w.why("d"))
		},
		"replicas beyond the bounds are a problem until a member has room": func(t *testing.T) {
			w := newWorld(t, divide+preferences("weight: 1, maxReplicas: 2", "weight: 1, maxReplicas: 3", "weight: 1"), 9, "a", "b")
			out := w.expect(placed{"a": 2, "b": 3})
			assert.EqualValues(t, 4, out.Decision.Unplaced)
			require.Equal(t, []string{ProblemUnplacedReplicas}, problemReasons(out))
			assert.Contains(t, out.Problems[0].Message, "Only 5 of 9 replicas fit")
			w.join("c")
			assert.Empty(t, w.expect(placed{"a": 2, "b": 3, "c": 4}).Problems)
		},
		"scaling to zero keeps the members": func(t *testing.T) {
			w := newWorld(t, twoToOne, 6, "a", "b")
			w.decide()
			w.scale(0)
			assert.Empty(t, w.expect(placed{"a": 0, "b": 0}).Problems)
			w.down("a")
			w.scale(3)
			w.expect(placed{"b": 3})
		},
		"a workload created with no replicas goes where its first would": func(t *testing.T) {
			newWorld(t, twoToOne, 0, "a", "b").expect(placed{"a": 0})
		},
		"a cordoned member keeps its replicas and gains none": func(t *testing.T) {
			w := newWorld(t, twoToOne, 6, "a", "b")
			w.decide()
			w.taint("a", corev1.TaintEffectNoSchedule)
			w.scale(9)
			w.expect(placed{"a": 4, "b": 5})
		},
		"copies count as the whole total when Duplicate turns to Divide": func(t *testing.T) {
			w := newWorld(t, duplicate, 6, "a", "b")
			w.decide()
			w.policy(twoToOne)
			w.expect(placed{"a": 4, "b": 2})
		},
		"a workload's own pods do not make its member look full": func(t *testing.T) {
			w := newWorld(t, divide+disrupt, 8, "a", "b")
			w.requests("cpu", "1")
			w.resources("b", "cpu", "8", "0")
			w.expect(placed{"a": 8})
			w.resources("a", "cpu", "8", "0")
			w.resources("b", "cpu", "8", "8")
			w.scale(6)
			w.expect(placed{"a": 3, "b": 3})
		},
		"a pod that wants GPUs is weighted by them": func(t *testing.T) {
			w := newWorld(t, divide, 4, "a", "b")
			w.requests("nvidia.com/gpu", "1")
			w.resources("b", gpu, "4", "4")
			w.expect(placed{"b": 4})
		},
		"a kind without replicas is duplicated, with a problem": func(t *testing.T) {
			w := newWorld(t, divide, 4, "a", "b")
			w.Type.Spec.PathDefinition.ReplicasSpec = ""
			out := w.expect(placed{"a": whole, "b": whole})
			assert.Equal(t, corev1alpha1.SchedulingModeDuplicate, out.Decision.Mode)
			assert.Equal(t, []string{ProblemNotDivisible}, problemReasons(out))
		},
		"a missing replica count is an error": func(t *testing.T) {
			w := newWorld(t, divide, 4, "a")
			w.decide()
			unstructured.RemoveNestedField(w.Source.Object, "spec", "replicas")
			out, err := Decide(t.Context(), w.Input)
			require.ErrorContains(t, err, "set spec.replicas")
			assert.Same(t, w.Previous, out.Decision)
		},
		"Katalyst resources are told to be unsupported": func(t *testing.T) {
			w := newWorld(t, divide, 2, "a")
			w.requests("resource.katalyst.kubewharf.io/reclaimed_millicpu", "500")
			assert.Equal(t, []string{ProblemUnsupported}, problemReasons(w.expect(placed{"a": 2})))
		},
		"one-replica workloads spread over equal members": func(t *testing.T) {
			for _, policy := range []string{divide, divide + preferences("weight: 1", "weight: 1", "weight: 1")} {
				counts := placed{}
				for i := range 300 {
					w := newWorld(t, policy, 1, "a", "b", "c")
					w.Source.SetName(fmt.Sprintf("tenant-%d-web", i))
					counts[chosen(w.decide().Decision)[0].Cluster]++
				}
				for _, name := range []string{"a", "b", "c"} {
					assert.Greater(t, counts[name], int64(50), "%s under %s", name, policy)
				}
			}
		},
		"binpack waits for pods to find nodes, but not with a scale request": func(t *testing.T) {
			w := newWorld(t, binpack+"autoMigration: {}", 6, "a", "b")
			w.expect(placed{"a": 6})
			w.Migration = &Migration{ScheduledReplicas: map[string]int64{"a": 2}, EstimatedCapacity: map[string]int64{"a": 4}}
			w.expect(placed{"a": 6})
			w.scale(3)
			w.expect(placed{"a": 3})
		},
		"binpack spills what does not fit and then settles": func(t *testing.T) {
			w := newWorld(t, binpack+"autoMigration: {}", 6, "a", "b")
			w.decide()
			w.Migration = &Migration{ScheduledReplicas: map[string]int64{"a": 4}, EstimatedCapacity: map[string]int64{"a": 4}}
			w.expect(placed{"a": 6, "b": 2})
			w.Migration.ScheduledReplicas["b"] = 2
			w.expect(placed{"a": 4, "b": 2})
			w.Migration.EstimatedCapacity = nil
			w.expect(placed{"a": 4, "b": 2})
		},
	})
}
