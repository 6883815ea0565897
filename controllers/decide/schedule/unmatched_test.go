package schedule

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
)

func rescheduleWhen(settings string) string {
	return "reschedulePolicy: {rescheduleWhen: {policyContentChanged: true, " + settings + "}}, "
}

func tierIn(values string) string {
	return "clusterAffinity: [{matchExpressions: [{key: tier, operator: In, values: [" + values + "]}]}], "
}

// prodWorld has decided for six replicas on members that are all labelled tier=prod.
func prodWorld(t *testing.T, policy string, members ...string) *world {
	w := newWorld(t, policy, 6, members...)
	for _, name := range members {
		w.label(name, "tier", "prod")
	}
	w.decide()
	return w
}

func (w *world) rebalance() {
	w.wait(time.Second)
	w.annotate(corev1alpha1.RebalanceAnnotation, w.Now.String())
}

// expectUnmatched also checks that a, and no other member, is frozen and reported.
func (w *world) expectUnmatched(want placed) Outcome {
	out := w.expect(want)
	require.Equal(w.t, []string{"a"}, out.Unmatched)
	require.Contains(w.t, problemReasons(out), ProblemUnmatched)
	return out
}

func TestOnlyAnOrderTakesWorkOffAnUnmatchedMember(t *testing.T) {
	policies := map[string]string{
		"by default":                   "",
		"with an explicit false":       rescheduleWhen("clusterLabelsChanged: false"),
		"sticky":                       sticky,
		"even without avoidDisruption": disrupt,
	}
	for name, settings := range policies {
		policy := divide + settings
		unmatched := func(t *testing.T) *world {
			w := prodWorld(t, policy+tierIn("prod"), "a", "b")
			w.label("a", "tier", "dev")
			w.expectUnmatched(placed{"a": 3, "b": 3})
			return w
		}
		t.Run(name, func(t *testing.T) {
			scenarios(t, map[string]func(*testing.T){
				"other changes leave it alone": func(t *testing.T) {
					w := unmatched(t)
					for _, change := range []func(){
						w.restart,
						func() { w.taint("b", corev1.TaintEffectPreferNoSchedule) },
						func() { w.taint("a", corev1.TaintEffectNoSchedule) },
						func() { w.untaint("a") },
						func() { w.down("a") },
						func() { w.requests("cpu", "100m") },
						func() { w.policy(policy + tierIn("prod") + "tolerations: [{key: other, operator: Exists}]") },
						func() { w.policy(policy + tierIn("prod, staging")) },
					} {
						change()
						w.expectUnmatched(placed{"a": 3, "b": 3})
						assert.Contains(t, w.why("a"), ReasonUnmatched)
					}
				},
				"it gets no more replicas, and loses its own last": func(t *testing.T) {
					w := unmatched(t)
					w.scale(10)
					w.expectUnmatched(placed{"a": 3, "b": 7})
					w.scale(4)
					w.expectUnmatched(placed{"a": 3, "b": 1})
					w.scale(2)
					assert.Equal(t, int64(2), placement(w.decide().Decision)["a"])
					w.scale(5)
					w.expectUnmatched(placed{"a": 2, "b": 3})
				},
				"it matches again": func(t *testing.T) {
					w := unmatched(t)
					w.label("a", "tier", "prod")
					out := w.expect(placed{"a": 3, "b": 3})
					assert.Empty(t, out.Unmatched)
					assert.Empty(t, out.Problems)
					assert.NotContains(t, w.why("a"), ReasonUnmatched)
				},
				"it is drained": func(t *testing.T) {
					w := unmatched(t)
					w.taint("a", corev1.TaintEffectNoExecute)
					assert.Empty(t, w.expect(placed{"b": 6}).Problems)
				},
				"it is rebalanced": func(t *testing.T) {
					w := unmatched(t)
					w.rebalance()
					assert.Empty(t, w.expect(placed{"b": 6}).Problems)
				},
			})
		})
	}
}

func TestUnmatchedMembers(t *testing.T) {
	scenarios(t, map[string]func(*testing.T){
		"the problem names the member and the ways out": func(t *testing.T) {
			w := prodWorld(t, duplicate+prodOnly, "a", "b")
			w.PolicyNamespace = "shop"
			delete(w.member("a").Labels, "tier")
			assert.Equal(t, []corev1alpha1.Problem{{Reason: ProblemUnmatched, Cluster: "a", Message: "a no longer matches PropagationPolicy storefront " +
				"(has no label tier, policy wants tier=prod), so it keeps what it runs and gets no edits. Restore its labels, " +
				`or move the work with "flotilla drain a" or "flotilla rebalance --policy storefront -n shop".`}}, w.decide().Problems)
		},
		"the only member stays frozen through a scale, a rebalance and a drain with nowhere to go": func(t *testing.T) {
			w := prodWorld(t, divide+prodOnly, "a")
			w.label("a", "tier", "dev")
			w.expectUnmatched(placed{"a": 6})
			w.scale(8)
			assert.Equal(t, int64(2), w.expectUnmatched(placed{"a": 6}).Decision.Unplaced)
			w.rebalance()
			w.expectUnmatched(placed{"a": 6})
			w.taint("a", corev1.TaintEffectNoExecute)
			assert.Contains(t, problemReasons(w.expectUnmatched(placed{"a": 6})), ProblemNoMemberFits)
			w.untaint("a")
			w.expectUnmatched(placed{"a": 6})
			w.label("a", "tier", "prod")
			assert.Empty(t, w.expect(placed{"a": 8}).Problems)
		},
		"no replacement starts under maxClusters": func(t *testing.T) {
			w := prodWorld(t, aThenB+prodOnly, "a", "b")
			w.label("a", "tier", "dev")
			w.scale(7)
			w.expectUnmatched(placed{"a": whole})
			w.rebalance()
			w.expect(placed{"b": whole})
		},
		"a lower maxClusters drops it before a member that matches": func(t *testing.T) {
			w := prodWorld(t, duplicate+prodOnly, "a", "b")
			w.label("a", "tier", "dev")
			w.decide()
			w.policy(duplicate + prodOnly + "maxClusters: 1")
			w.expect(placed{"b": whole})
		},
		"draining the last member that matches keeps its replicas": func(t *testing.T) {
			w := prodWorld(t, divide+prodOnly, "a", "b")
			w.label("a", "tier", "dev")
			w.taint("b", corev1.TaintEffectNoExecute)
			assert.Contains(t, problemReasons(w.expectUnmatched(placed{"a": 3, "b": 3})), ProblemNoMemberFits)
		},
		"a policy edit that would not have chosen it anyway drops it": func(t *testing.T) {
			w := prodWorld(t, duplicate+prodOnly, "a", "b")
			w.label("a", "tier", "dev")
			w.label("b", "zone", "north")
			w.decide()
			w.policy(duplicate + "clusterSelector: {zone: north}")
			assert.Nil(t, w.expect(placed{"b": whole}).Typo)
		},
		"labelling members and then selecting by that label is a policy edit": func(t *testing.T) {
			w := prodWorld(t, duplicate+tierIn("prod, staging"), "a", "b")
			w.label("a", "tier", "staging")
			w.decide()
			w.policy(duplicate + tierIn("prod"))
			w.expect(placed{"b": whole})
		},
		"a label that a term forbids counts too": func(t *testing.T) {
			w := prodWorld(t, duplicate+"clusterAffinity: [{matchExpressions: [{key: old, operator: DoesNotExist}]}]", "a", "b")
			w.label("a", "old", "")
			w.expectUnmatched(placed{"a": whole, "b": whole})
		},
		"a change of mode gives it nothing and takes nothing": func(t *testing.T) {
			w := prodWorld(t, divide+prodOnly, "a", "b")
			w.label("a", "tier", "dev")
			w.policy(duplicate + prodOnly)
			w.expectUnmatched(placed{"a": 3, "b": whole})
			w.label("a", "tier", "prod")
			w.expect(placed{"a": whole, "b": whole})
		},
		"an explicit true moves at once, and freezes what has nowhere to go": func(t *testing.T) {
			w := prodWorld(t, divide+prodOnly+followAll, "a", "b")
			w.label("b", "tier", "dev")
			assert.Empty(t, w.expect(placed{"a": 6}).Problems)
			w.label("a", "tier", "dev")
			w.expectUnmatched(placed{"a": 6})
			w.label("b", "tier", "prod")
			w.expect(placed{"b": 6})
		},
		"it fails over if the policy asks for that, but another's failback leaves it": func(t *testing.T) {
			w := prodWorld(t, evenly+prodOnly+"failover: {failback: true}", "a", "b", "c")
			w.label("a", "tier", "dev")
			w.down("b")
			w.wait(time.Minute)
			w.expectUnmatched(placed{"a": 2, "c": 4})
			w.up("b")
			w.expectUnmatched(placed{"a": 2, "b": 2, "c": 2})
			w.down("a")
			w.wait(time.Minute)
			w.expect(placed{"b": 3, "c": 3})
		},
		"it stays if the decision is lost": func(t *testing.T) {
			w := prodWorld(t, divide+prodOnly, "a", "b")
			w.label("a", "tier", "dev")
			w.Previous = nil
			w.Input = Recall(w.Input, map[string]*int64{"a": new(int64(3)), "b": new(int64(3))})
			w.expectUnmatched(placed{"a": 3, "b": 3})
			w.scale(8)
			w.expectUnmatched(placed{"a": 3, "b": 5})
		},
		"no-scheduling does not let edits through": func(t *testing.T) {
			w := prodWorld(t, duplicate+prodOnly, "a", "b")
			w.annotate(corev1alpha1.NoSchedulingAnnotation, "true")
			w.label("a", "tier", "dev")
			w.expectUnmatched(placed{"a": whole, "b": whole})
		},
		"a record of the last release tells a relabelled member too": func(t *testing.T) {
			w := prodWorld(t, duplicate+prodOnly+storedDefaults, "a", "b")
			w.downgradeRecord()
			w.label("a", "tier", "dev")
			w.scale(7)
			w.expectUnmatched(placed{"a": whole, "b": whole})
			w.policy(duplicate + tierIn("prod") + storedDefaults)
			w.expectUnmatched(placed{"a": whole, "b": whole})
		},
	})
}

func TestSelectorTypos(t *testing.T) {
	regions := func(values string) string {
		return "clusterAffinity: [{matchExpressions: [{key: region, operator: In, values: [" + values + "]}]}], "
	}
	const inOslo = "{matchExpressions: [{key: region, operator: In, values: [oslo]}]}"
	tests := map[string]struct {
		// policies are applied in turn, after one that allows oslo, lima and a region that is yet to come.
		policies []string
		want     *SelectorTypo
	}{
		"a misspelt value": {[]string{regions("oslo, lmia")}, &SelectorTypo{Wanted: "label region=lmia", Hint: ` Did you mean "lima"?`}},
		"a misspelt key": {
			[]string{"clusterAffinity: [" + inOslo + ", {matchExpressions: [{key: regoin, operator: Exists}]}]"},
			&SelectorTypo{Wanted: "label regoin", Hint: ` Did you mean "region"?`},
		},
		"a misspelt name": {
			[]string{"clusterAffinity: [" + inOslo + ", {matchFields: [{key: metadata.name, operator: In, values: [lmia]}]}]"},
			&SelectorTypo{Wanted: "the name lmia", Hint: ` Did you mean "lima"?`},
		},
		"two typos, of which one is corrected": {
			[]string{regions("osol, lmia"), regions("oslo, lmia")}, &SelectorTypo{Wanted: "label region=lmia", Hint: ` Did you mean "lima"?`},
		},
		"a member that is only dropped":       {policies: []string{regions("oslo")}},
		"a value that is only added":          {policies: []string{regions("oslo, lima, reno")}},
		"a value that was unknown before too": {policies: []string{regions("oslo, pune")}},
	}
	for name, tt := range tests {
		for _, record := range []string{"present", "older"} {
			t.Run(name+", "+record+" record", func(t *testing.T) {
				w := newWorld(t, duplicate+storedDefaults+regions("oslo, lima, pune"), 1, "oslo", "lima")
				w.label("oslo", "region", "oslo")
				w.label("lima", "region", "lima")
				out := w.decide()
				if record == "older" {
					w.downgradeRecord()
					w.decide()
				}
				for _, policy := range tt.policies {
					w.policy(duplicate + storedDefaults + policy)
					out = w.decide()
				}
				if tt.want != nil {
					tt.want.Annotation, tt.want.Dropped = corev1alpha1.AffinityAnnotation, "lima"
				}
				assert.Equal(t, tt.want, out.Typo)
			})
		}
	}
}
