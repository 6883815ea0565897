package schedule

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
)

func TestFilters(t *testing.T) {
	fit := func(w *world) {
		w.profile("filter: {enabled: [{name: ClusterResourcesFit}]}")
		w.requests("memory", "2Gi")
		w.resources("a", "memory", "8Gi", "1Gi")
	}
	tests := map[string]struct {
		policy  string
		arrange func(*world)
		want    string
		// spared is true if the filter lets a current member stay.
		spared bool
	}{
		"another version of the API": {
			arrange: func(w *world) { w.member("a").Status.APIResourceTypes[0].Version = "v1beta1" },
			want:    "APIMissing: does not serve apps/v1 Deployment", spared: true,
		},
		"NoExecute": {
			arrange: func(w *world) { w.taint("a", corev1.TaintEffectNoExecute) },
			want:    "Tainted: has taint repair:NoExecute, which the policy does not tolerate",
		},
		"NoSchedule": {
			arrange: func(w *world) { w.taint("a", corev1.TaintEffectNoSchedule) },
			want:    "Tainted: has taint repair:NoSchedule, which the policy does not tolerate", spared: true,
		},
		"a tolerated taint": {
			policy:  "tolerations: [{key: repair, operator: Exists}]",
			arrange: func(w *world) { w.taint("a", corev1.TaintEffectNoExecute) },
			want:    "Selected: fits the policy and gets the whole object", spared: true,
		},
		"a selector": {
			policy:  prodOnly,
			arrange: func(w *world) { w.label("a", "tier", "dev") },
			want:    "LabelsMismatch: has tier=dev, policy wants tier=prod",
		},
		"affinity": {
			policy:  "clusterAffinity: [{matchExpressions: [{key: tier, operator: Exists}]}]",
			arrange: func(*world) {},
			want:    "LabelsMismatch: has no label tier, policy wants a label tier",
		},
		"not ready, where members are picked": {policy: "maxClusters: 2", arrange: func(w *world) { w.down("a") }, want: "NotReady: not ready", spared: true},
		"never reached, so its APIs are unknown": {
			arrange: func(w *world) {
				w.down("a")
				w.member("a").Status.APIResourceTypes = nil
			},
			want: "NotReady: not ready", spared: true,
		},
		"being deleted": {
			arrange: func(w *world) { w.member("a").DeletionTimestamp = &metav1.Time{Time: w.Now} },
			want:    "Terminating: leaving the fleet",
		},
		"too full for one pod": {arrange: fit, want: "InsufficientResources: has less free memory than the 2Gi that one pod needs", spared: true},
		"a disabled filter": {
			arrange: func(w *world) {
				w.profile("filter: {disabled: [{name: '*'}]}")
				w.down("a")
			},
			want: "Selected: fits the policy and gets the whole object", spared: true,
		},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, duplicate+tt.policy, 1, "a", "b")
			w.label("b", "tier", "prod")
			tt.arrange(w)
			w.decide()
			assert.Equal(t, tt.want, w.why("a"))
			w.running(placed{"a": 1})
			assert.Equal(t, tt.spared, byMember(w.decide().Decision)["a"].Chosen)
		})
	}
}

func TestOnlyJoinedMembersCount(t *testing.T) {
	w := newWorld(t, duplicate, 1, "a", "b")
	w.member("b").Condition(corev1alpha1.ClusterJoined).Status = corev1.ConditionFalse
	assert.Len(t, w.expect(placed{"a": whole}).Decision.Members, 1)

	w.member("a").Condition(corev1alpha1.ClusterJoined).Status = corev1.ConditionFalse
	w.expectNoWrite()
}

func TestScores(t *testing.T) {
	w := newWorld(t, duplicate, 1, "a", "b", "c")
	w.resources("a", "cpu", "8", "2")
	w.resources("b", "cpu", "8", "0")
	w.member("a").Spec.Taints = []corev1.Taint{{Key: "x", Effect: corev1.TaintEffectPreferNoSchedule}, {Key: "y", Effect: corev1.TaintEffectPreferNoSchedule}}
	w.taint("b", corev1.TaintEffectPreferNoSchedule)
	w.label("a", "disk", "ssd")
	w.label("a", "zone", "1")
	w.label("b", "zone", "1")
	w.annotate(corev1alpha1.AffinityAnnotation, `{"clusterAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [
		{"weight": 20, "preference": {"matchExpressions": [{"key": "disk", "operator": "Exists"}]}},
		{"weight": 10, "preference": {"matchExpressions": [{"key": "zone", "operator": "In", "values": ["1"]}]}}]}}`)
	scores := func() map[string][]int64 {
		load, err := readWorkload(w.Input)
		require.NoError(t, err)
		all := map[string][]int64{}
		for _, p := range builtIn {
			if p.score != nil {
				all[p.name] = p.score(load, readFleet(load))
			}
		}
		return all
	}
	assert.Equal(t, map[string][]int64{
		"TaintToleration":                    {0, 50, 100},
		"ClusterAffinity":                    {100, 33, 0},
		"ClusterResourcesBalancedAllocation": {62, 0, 100},
		"ClusterResourcesLeastAllocated":     {62, 50, 100},
		"ClusterResourcesMostAllocated":      {37, 50, 0},
	}, scores())

	w.requests("nvidia.com/gpu", "1")
	w.resources("a", gpu, "4", "4")
	assert.Equal(t, []int64{(25 + 100 + 4*75) / 6, 100 / 6, 200 / 6}, scores()["ClusterResourcesLeastAllocated"])
}

func TestSelection(t *testing.T) {
	const one = duplicate + "maxClusters: 1, "
	scenarios(t, map[string]func(*testing.T){
		"the emptiest member wins, and keeps the workload when it fills up": func(t *testing.T) {
			w := newWorld(t, one, 1, "a", "b")
			w.resources("a", "cpu", "8", "4")
			w.expect(placed{"b": whole})
			assert.Equal(t, "MaxClusters: maxClusters is 1 and others come first", w.why("a"))
			w.resources("b", "cpu", "8", "1")
			w.scale(2)
			w.expect(placed{"b": whole})
			w.annotate(corev1alpha1.RebalanceAnnotation, "1")
			w.expect(placed{"a": whole})
		},
		"with disruption allowed, only other workloads' usage moves it": func(t *testing.T) {
			w := newWorld(t, one+disrupt, 4, "a", "b")
			w.requests("cpu", "1")
			w.resources("b", "cpu", "8", "7")
			w.expect(placed{"a": whole})
			w.resources("a", "cpu", "8", "4")
			w.annotate(corev1alpha1.DryRunAnnotation, "false")
			w.expect(placed{"a": whole})
			w.resources("a", "cpu", "8", "1")
			w.unannotate(corev1alpha1.DryRunAnnotation)
			w.expect(placed{"b": whole})
		},
		"editing priorities moves the workload": func(t *testing.T) {
			w := newWorld(t, one+preferences("priority: 1", "priority: 2", ""), 1, "a", "b", "c")
			w.expect(placed{"b": whole})
			w.policy(one + preferences("priority: 3", "priority: 2", ""))
			w.expect(placed{"a": whole})
		},
		"a member that can hold no replica takes no slot": func(t *testing.T) {
			policy := divide + "maxClusters: 1, " + preferences("weight: 0", "weight: 1, maxReplicas: 0", "weight: 1")
			newWorld(t, policy, 3, "a", "b", "c").expect(placed{"c": 3})
		},
		"a profile's weights count, under both names": func(t *testing.T) {
			for field, want := range map[string]string{"weight: 1": "a", "weight: 9": "b", "wait: 9": "b"} {
				w := newWorld(t, one, 1, "a", "b")
				w.resources("b", "cpu", "8", "4")
				w.profile("score: {enabled: [{name: ClusterResourcesMostAllocated, " + field + "}]}")
				w.expect(placed{want: whole})
			}
		},
		"editing the profile decides again": func(t *testing.T) {
			w := newWorld(t, one, 1, "a", "b")
			w.profile("select: {enabled: [{name: MaxCluster}]}")
			w.expect(placed{"a": whole})
			w.profile("select: {disabled: [{name: MaxCluster}, {name: Unheard}]}")
			w.expect(placed{"a": whole, "b": whole})
		},
		"a plugin that cannot run is an error": func(t *testing.T) {
			for name, want := range map[string]string{"Missing": `unknown plugin "Missing"`, "MaxCluster": "not a filter plugin"} {
				w := newWorld(t, one, 1, "a")
				w.profile("filter: {enabled: [{name: " + name + "}]}")
				_, err := Decide(t.Context(), w.Input)
				assert.ErrorContains(t, err, want)
			}
		},
	})
}
