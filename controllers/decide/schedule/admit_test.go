package schedule

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
)

// storedDefaults is what the last release stored for a policy that had no reschedulePolicy.
const storedDefaults = "reschedulePolicy: {replicaRescheduling: {avoidDisruption: true}, " +
	"rescheduleWhen: {policyContentChanged: true, clusterJoined: false, clusterLabelsChanged: false, clusterAPIResourcesChanged: false}}, "

// downgradeRecord leaves in the previous decision's record only what the last release stored.
func (w *world) downgradeRecord() {
	r := decodeRecord(w.Previous.Triggers)
	r.Version, r.Wanted, r.Departed, r.Displaced = 0, nil, nil, false
	for name, m := range r.Members {
		m.Matched, m.Unmatched, m.Mismatch, m.Excluded = "", false, false, ""
		r.Members[name] = m
	}
	w.Previous.Triggers = r.encode()
}

func (w *world) joinProd(name string) {
	w.join(name)
	w.label(name, "tier", "prod")
	w.member(name).CreationTimestamp = metav1.NewTime(w.Now)
}

// arrivals are the two ways in which member c comes to fit a policy for tier=prod, by the setting that governs each.
var arrivals = map[string]func(*world){
	"clusterJoined": func(w *world) { w.joinProd("c") },
	"clusterLabelsChanged": func(w *world) {
		w.join("c")
		w.decide()
		w.label("c", "tier", "prod")
	},
}

func TestByDefaultAMemberIsAddedAndNothingMoves(t *testing.T) {
	for setting, arrive := range arrivals {
		t.Run(setting, func(t *testing.T) {
			scenarios(t, map[string]func(*testing.T){
				"Duplicate adds it": func(t *testing.T) {
					w := prodWorld(t, duplicate+prodOnly, "a", "b")
					arrive(w)
					assert.Empty(t, w.expect(placed{"a": whole, "b": whole, "c": whole}).Problems)
				},
				"Divide uses it when scaled up": func(t *testing.T) {
					for _, settings := range []string{"", disrupt} {
						w := prodWorld(t, evenly+prodOnly+settings, "a", "b")
						arrive(w)
						assert.Contains(t, w.expectNoWrite().Deferred[0], "scaled up or rebalanced")
						w.scale(9)
						w.expect(placed{"a": 3, "b": 3, "c": 3})
					}
				},
				"it takes a free place under maxClusters, and displaces nobody": func(t *testing.T) {
					ranked := duplicate + prodOnly + disrupt + preferences("priority: 1", "priority: 1", "priority: 9")
					w := prodWorld(t, ranked+"maxClusters: 2", "a", "b")
					arrive(w)
					w.expectNoWrite()
					w = prodWorld(t, ranked+"maxClusters: 2", "a")
					arrive(w)
					w.expect(placed{"a": whole, "c": whole})
				},
				"it sets off no change that the policy defers": func(t *testing.T) {
					w := prodWorld(t, duplicate+prodOnly, "a", "b")
					w.member("b").Status.APIResourceTypes = nil
					arrive(w)
					assert.Len(t, w.expect(placed{"a": whole, "b": whole, "c": whole}).Deferred, 1)
				},
				"a sticky workload stays where it is": func(t *testing.T) {
					w := prodWorld(t, duplicate+prodOnly+sticky, "a")
					arrive(w)
					w.expect(placed{"a": whole})
				},
			})
		})
	}
}

func TestAnExplicitFalseKeepsAMemberOut(t *testing.T) {
	for setting, arrive := range arrivals {
		off := prodOnly + rescheduleWhen(setting+": false")
		arrived := func(t *testing.T, policy string) *world {
			w := prodWorld(t, policy+off, "a", "b")
			arrive(w)
			assert.Contains(t, w.expectNoWrite().Deferred[0], setting+" is false")
			return w
		}
		t.Run(setting, func(t *testing.T) {
			scenarios(t, map[string]func(*testing.T){
				"whatever happens to one object or to the member": func(t *testing.T) {
					w := arrived(t, duplicate)
					for _, change := range []func(){
						func() { w.down("c") },
						func() { w.scale(9) },
						func() { w.up("c") },
						func() { w.requests("cpu", "100m") },
						func() { w.annotate(corev1alpha1.MaxClustersAnnotation, "3") },
						func() { w.taint("c", corev1.TaintEffectNoSchedule) },
						func() { w.untaint("c") },
						w.restart,
					} {
						change()
						w.expect(placed{"a": whole, "b": whole})
					}
					assert.Contains(t, w.why("c"), "flotilla rebalance --policy storefront")
				},
				"a rebalance lets it in": func(t *testing.T) {
					w := arrived(t, evenly)
					w.scale(12)
					w.expect(placed{"a": 6, "b": 6})
					w.rebalance()
					w.expect(placed{"a": 4, "b": 4, "c": 4})
				},
				"a policy edit lets it in": func(t *testing.T) {
					w := arrived(t, duplicate)
					w.policy(duplicate + off + "maxClusters: 3")
					w.expect(placed{"a": whole, "b": whole, "c": whole})
				},
				"failover does not use it, and says so": func(t *testing.T) {
					w := arrived(t, divide+preferences("weight: 1", "weight: 1, maxReplicas: 3", "weight: 1")+"failover: {}, ")
					w.down("a")
					w.wait(time.Minute)
					assert.Contains(t, w.expect(placed{"a": 3, "b": 3}).Problems[0].Message, "To let in c, run")
				},
				"a drain uses it only once every object of the policy must move": func(t *testing.T) {
					w := arrived(t, divide)
					w.taint("a", corev1.TaintEffectNoExecute)
					w.expect(placed{"b": 6})
					w.taint("a", corev1.TaintEffectNoSchedule)
					w.taint("b", corev1.TaintEffectNoExecute)
					assert.Equal(t, []string{ProblemNoMemberFits}, problemReasons(w.expect(placed{"b": 6})))
					w.taint("a", corev1.TaintEffectNoExecute)
					w.expect(placed{"c": 6})
				},
			})
		})
	}
	scenarios(t, map[string]func(*testing.T){
		"an object that has never had a member takes the first to join": func(t *testing.T) {
			w := prodWorld(t, duplicate+storedDefaults)
			w.join("a")
			w.expect(placed{"a": whole})
		},
		"an edit of the object's own list can name it, but a scale cannot": func(t *testing.T) {
			w := prodWorld(t, duplicate+storedDefaults, "a")
			w.join("b")
			w.annotate(corev1alpha1.PlacementsAnnotation, `[{"cluster": "b"}, {"cluster": "c"}]`)
			w.expect(placed{"b": whole})
			w.join("c")
			w.decide()
			w.scale(7)
			w.expect(placed{"b": whole})
		},
	})
}

func TestAMemberThatRejoins(t *testing.T) {
	for name, settings := range map[string]string{"by default": "", "with an explicit false": storedDefaults} {
		rejoined := func(t *testing.T, policy string, running int64) *world {
			w := prodWorld(t, policy+settings, "a", "b")
			w.leave("a")
			w.decide()
			w.join("a")
			w.decide()
			if running > 0 {
				w.CopyIn = func(string) *unstructured.Unstructured {
					return &unstructured.Unstructured{Object: map[string]any{"spec": map[string]any{"replicas": running}}}
				}
			}
			return w
		}
		t.Run(name, func(t *testing.T) {
			scenarios(t, map[string]func(*testing.T){
				"gets the object again": func(t *testing.T) {
					assert.Empty(t, rejoined(t, duplicate, 0).expect(placed{"a": whole, "b": whole}).Problems)
				},
				"gets it once it is labelled again": func(t *testing.T) {
					w := rejoined(t, duplicate+prodOnly, 0)
					w.expect(placed{"b": whole})
					w.label("a", "tier", "prod")
					w.expect(placed{"a": whole, "b": whole})
				},
				"starts no replica if it runs none": func(t *testing.T) {
					assert.Empty(t, rejoined(t, divide, 0).expect(placed{"b": 6}).Problems)
				},
				"keeps the replicas that it still runs, which are reported": func(t *testing.T) {
					w := rejoined(t, divide, 3)
					assert.Equal(t, []string{ProblemSurplus}, problemReasons(w.expect(placed{"a": 3, "b": 6})))
					w.rebalance()
					assert.Empty(t, w.expect(placed{"a": 3, "b": 3}).Problems)
				},
				"does not displace the member that took its place": func(t *testing.T) {
					w := rejoined(t, aThenB, 6)
					assert.Equal(t, []string{ProblemSurplus}, problemReasons(w.expect(placed{"a": whole, "b": whole})))
					w.scale(7)
					w.expect(placed{"b": whole})
				},
			})
		})
	}
}

func TestAfterAnUpgrade(t *testing.T) {
	// upgraded has a, which runs the object, b, which has come to match, and c, which has joined.
	upgraded := func(t *testing.T, policy string) *world {
		w := newWorld(t, policy+prodOnly, 6, "a", "b", "d")
		w.label("a", "tier", "prod")
		w.decide()
		w.downgradeRecord()
		w.label("b", "tier", "prod")
		w.joinProd("c")
		w.wait(time.Minute)
		w.restart()
		return w
	}
	scenarios(t, map[string]func(*testing.T){
		"earlier members wait for a rebalance, and later ones do not": func(t *testing.T) {
			w := upgraded(t, duplicate)
			w.joinProd("e")
			out := w.expect(placed{"a": whole, "e": whole})
			require.Equal(t, []string{ProblemAwaitsRebalance}, problemReasons(out))
			assert.Contains(t, out.Problems[0].Message, "not in b, c,")
			w.label("d", "tier", "prod")
			w.joinProd("f")
			w.wait(time.Minute)
			w.restart()
			w.scale(7)
			out = w.expect(placed{"a": whole, "d": whole, "e": whole, "f": whole})
			assert.Equal(t, []string{ProblemAwaitsRebalance}, problemReasons(out))
			w.rebalance()
			out = w.decide()
			assert.Len(t, chosen(out.Decision), 6)
			assert.Empty(t, out.Problems)
		},
		"a scale does not take a workload where the rest of its application waits": func(t *testing.T) {
			w := upgraded(t, divide)
			assert.Empty(t, w.expect(placed{"a": 6}).Problems)
			w.scale(9)
			w.expect(placed{"a": 9})
		},
		"a stored false is explicit, and nothing is written": func(t *testing.T) {
			assert.Empty(t, upgraded(t, duplicate+storedDefaults).expectNoWrite().Problems)
		},
	})
}

// The digest is of the policy's JSON, so the JSON must stay as the last release wrote it.
func TestAStoredPolicyEncodesAsItDid(t *testing.T) {
	for _, stored := range []string{
		`{"policyContentChanged":true,"clusterJoined":false,"clusterLabelsChanged":false,"clusterAPIResourcesChanged":false}`,
		`{"policyContentChanged":false,"clusterJoined":true,"clusterLabelsChanged":true,"clusterAPIResourcesChanged":true}`,
		`{"policyContentChanged":true,"clusterAPIResourcesChanged":false}`,
	} {
		var trigger corev1alpha1.RescheduleTrigger
		require.NoError(t, json.Unmarshal([]byte(stored), &trigger))
		assert.Equal(t, hash(json.RawMessage(stored)), hash(trigger.DeepCopy()), stored)
	}
}
