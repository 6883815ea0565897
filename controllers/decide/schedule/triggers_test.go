package schedule

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/health"
)

func TestFleetChangesFollowTheirSetting(t *testing.T) {
	tests := map[string]struct {
		change func(*world)
		want   placed
	}{
		"clusterJoined":              {func(w *world) { w.joinProd("c") }, placed{"a": whole, "b": whole, "c": whole}},
		"clusterLabelsChanged":       {func(w *world) { w.label("b", "tier", "dev") }, placed{"a": whole}},
		"clusterAPIResourcesChanged": {func(w *world) { w.member("b").Status.APIResourceTypes[0].Kind = "Other" }, placed{"a": whole}},
	}
	for setting, tt := range tests {
		t.Run(setting, func(t *testing.T) {
			w := prodWorld(t, duplicate+prodOnly+rescheduleWhen(setting+": true"), "a", "b")
			tt.change(w)
			assert.Empty(t, w.expect(tt.want).Deferred)
		})
	}
}

func TestAReplacedMemberKeepsItsReplicasWhileItsCRDsArrive(t *testing.T) {
	w := newWorld(t, divide+followAll, 6, "a", "b")
	w.decide()
	w.member("a").Annotations = map[string]string{health.ReplacementAnnotation: health.ReplacementSettling}
	w.member("a").Status.APIResourceTypes[0].Kind = "Other"
	w.expect(placed{"a": 3, "b": 3})
	w.member("a").Annotations = nil
	w.expect(placed{"b": 6})
}

func TestWhatMovesNothingWritesNothing(t *testing.T) {
	for name, change := range map[string]func(*world){
		"a restart":        (*world).restart,
		"a member joining": func(w *world) { w.join("c") },
		"a relabel":        func(w *world) { w.label("a", "team", "x") },
		"a member going":   func(w *world) { w.down("a") },
		"free resources":   func(w *world) { w.resources("a", "cpu", "8", "0") },
		"another API": func(w *world) {
			w.member("a").Status.APIResourceTypes = append(w.member("a").Status.APIResourceTypes, corev1alpha1.APIResource{})
		},
		"a template edit":    func(w *world) { w.Source.SetLabels(map[string]string{"v": "2"}) },
		"migration switched": func(w *world) { w.Policy.AutoMigration, w.Migration = &corev1alpha1.AutoMigration{}, &Migration{} },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, divide+followAll, 6, "a", "b")
			w.decide()
			change(w)
			w.expectNoWrite()
		})
	}
}

func TestTriggers(t *testing.T) {
	scenarios(t, map[string]func(*testing.T){
		"a join that moved nothing does not later let a relabel through": func(t *testing.T) {
			w := newWorld(t, divide+"clusterAffinity: [{matchExpressions: [{key: old, operator: DoesNotExist}]}], "+
				"reschedulePolicy: {rescheduleWhen: {policyContentChanged: true, clusterJoined: true}}", 6, "a", "b")
			w.decide()
			w.join("c")
			w.expectNoWrite()
			w.label("a", "old", "yes")
			w.expectUnmatched(placed{"a": 3, "b": 3})
		},
		"a lost API waits for the next decision": func(t *testing.T) {
			w := prodWorld(t, duplicate, "a", "b")
			w.member("b").Status.APIResourceTypes[0].Kind = "Other"
			assert.Contains(t, w.expectNoWrite().Deferred[0], "clusterAPIResourcesChanged")
			w.scale(2)
			assert.Empty(t, w.expect(placed{"a": whole}).Deferred)
		},
		"a policy edit waits if the policy says so": func(t *testing.T) {
			const manual = "reschedulePolicy: {rescheduleWhen: {policyContentChanged: false, clusterLabelsChanged: true}}"
			w := newWorld(t, duplicate, 1, "a", "b")
			w.decide()
			w.policy(duplicate + "placement: [{cluster: b}], " + manual)
			assert.Len(t, w.expectNoWrite().Deferred, 1)
			w.PolicyName = "another"
			w.expect(placed{"b": whole})
		},
		"setting only avoidDisruption leaves policy edits on": func(t *testing.T) {
			w := newWorld(t, divide+disrupt, 6, "a", "b")
			w.decide()
			w.policy(twoToOne + disrupt)
			w.expect(placed{"a": 4, "b": 2})
		},
		"new weights wait for a rebalance, which happens once": func(t *testing.T) {
			w := newWorld(t, divide, 6, "a", "b")
			w.decide()
			w.policy(twoToOne)
			assert.Contains(t, w.expect(placed{"a": 3, "b": 3}).Deferred[0], "flotilla rebalance")
			assert.Equal(t, "Undisturbed: weight 2 of 3 would give 4; keeps 3 to avoid disruption", w.why("a"))
			w.annotate(corev1alpha1.RebalanceAnnotation, "1")
			assert.Empty(t, w.expect(placed{"a": 4, "b": 2}).Deferred)
			w.policy(divide)
			w.expect(placed{"a": 4, "b": 2})
			w.unannotate(corev1alpha1.RebalanceAnnotation)
			w.expectNoWrite()
		},
		"a NoExecute taint drains, and lifting it moves nothing back": func(t *testing.T) {
			w := newWorld(t, twoToOne, 6, "a", "b")
			w.decide()
			w.taint("a", corev1.TaintEffectNoExecute)
			w.expect(placed{"b": 6})
			w.untaint("a")
			w.expect(placed{"b": 6})
		},
		"a member that has left drops out": func(t *testing.T) {
			w := newWorld(t, twoToOne, 6, "a", "b", "c")
			w.decide()
			w.leave("c")
			assert.Len(t, w.expect(placed{"a": 4, "b": 2}).Decision.Members, 2)
			w.leave("a")
			w.expect(placed{"b": 6})
			w.leave("b")
			assert.Equal(t, []string{ProblemNoMemberFits}, problemReasons(w.expect(placed{})))
		},
		"replicas leave a departing member early only if its copies will be deleted": func(t *testing.T) {
			w := newWorld(t, twoToOne, 6, "a", "b")
			w.decide()
			w.member("a").DeletionTimestamp = &metav1.Time{Time: w.Now}
			w.expectNoWrite()
			w.member("a").Annotations = map[string]string{corev1alpha1.CascadingDeleteAnnotation: ""}
			w.expect(placed{"b": 6})
		},
		"an object older than every member is placed when one turns ready": func(t *testing.T) {
			w := newWorld(t, divide, 2)
			assert.Contains(t, w.expect(placed{}).Problems[0].Message, "the fleet has no members")
			w.join("a")
			w.down("a")
			assert.Contains(t, w.expectNoWrite().Problems[0].Message, "a: not ready")
			w.up("a")
			assert.Empty(t, w.expect(placed{"a": 2}).Problems)
		},
		"Duplicate reaches a member that recovers or gains the API": func(t *testing.T) {
			w := newWorld(t, duplicate, 1, "a", "b", "c")
			w.down("b")
			w.member("b").Status.APIResourceTypes, w.member("c").Status.APIResourceTypes = nil, nil
			w.expect(placed{"a": whole})
			w.up("b")
			w.member("b").Status.APIResourceTypes = w.member("a").Status.APIResourceTypes
			w.expect(placed{"a": whole, "b": whole})
			w.member("c").Status.APIResourceTypes = w.member("a").Status.APIResourceTypes
			w.expect(placed{"a": whole, "b": whole, "c": whole})
		},
		"a member that serves only another version keeps its copy, and gets no new one": func(t *testing.T) {
			w := newWorld(t, duplicate, 1, "a", "b")
			w.expect(placed{"a": whole, "b": whole})
			w.join("c")
			w.member("b").Status.APIResourceTypes[0].Version = "v1beta1"
			w.member("c").Status.APIResourceTypes[0].Version = "v1beta1"
			w.scale(2)
			w.expect(placed{"a": whole, "b": whole})

			w.member("b").Status.APIResourceTypes[0].Kind = "Other"
			w.scale(3)
			w.expect(placed{"a": whole})
		},
		"a mistyped selector keeps the copies, which can still be scaled": func(t *testing.T) {
			w := newWorld(t, twoToOne, 6, "a", "b")
			w.decide()
			w.policy(twoToOne + prodOnly)
			out := w.expect(placed{"a": 4, "b": 2})
			assert.Equal(t, []corev1alpha1.Problem{{Reason: ProblemNoMemberFits, Message: "No member fits PropagationPolicy storefront " +
				"(a, b: has no label tier, policy wants tier=prod). The copies stay where they are. Change the policy, or join a member that fits."}}, out.Problems)
			w.scale(9)
			w.expect(placed{"a": 6, "b": 3})
			w.label("b", "tier", "prod")
			assert.Empty(t, w.expect(placed{"b": 9}).Problems)
		},
		"sticky pins the members but follows the total": func(t *testing.T) {
			w := newWorld(t, twoToOne+sticky, 6, "a", "b")
			w.decide()
			w.taint("a", corev1.TaintEffectNoExecute)
			assert.Len(t, w.expectNoWrite().Deferred, 1)
			w.scale(9)
			w.expect(placed{"a": 6, "b": 3})
			w.scale(1)
			w.expect(placed{"a": 1, "b": 0})
			w.leave("a")
			w.expect(placed{"b": 1})
		},
		"no-scheduling freezes, and what happened meanwhile is not replayed": func(t *testing.T) {
			w := newWorld(t, duplicate, 1, "a", "b")
			w.decide()
			w.annotate(corev1alpha1.NoSchedulingAnnotation, "true")
			w.policy(duplicate + "placement: [{cluster: b}]")
			w.expect(placed{"a": whole, "b": whole})
			w.unannotate(corev1alpha1.NoSchedulingAnnotation)
			w.expectNoWrite()
		},
		"an object frozen from the start is placed once it is let go": func(t *testing.T) {
			w := newWorld(t, duplicate, 1, "a")
			w.annotate(corev1alpha1.NoSchedulingAnnotation, "true")
			assert.Equal(t, []string{ProblemNoScheduling}, problemReasons(w.expect(placed{})))
			w.unannotate(corev1alpha1.NoSchedulingAnnotation)
			w.expect(placed{"a": whole})
		},
	})
}

func TestFailover(t *testing.T) {
	failed := func(t *testing.T, policy string) *world {
		w := newWorld(t, policy, 6, "a", "b")
		w.decide()
		w.down("a")
		w.wait(30 * time.Second)
		return w
	}
	scenarios(t, map[string]func(*testing.T){
		"without it a silent member keeps its replicas, even through scaling": func(t *testing.T) {
			w := failed(t, twoToOne)
			assert.Zero(t, w.expectNoWrite().RecheckAt)
			w.scale(9)
			w.expect(placed{"a": 4, "b": 5})
		},
		"it waits, and a restart starts the wait again": func(t *testing.T) {
			w := failed(t, twoToOne+"failover: {after: 1m}")
			assert.Equal(t, w.Now.Add(30*time.Second), w.expectNoWrite().RecheckAt)
			w.wait(time.Hour)
			w.restart()
			assert.Equal(t, w.Now.Add(time.Minute), w.expectNoWrite().RecheckAt)
			w.wait(time.Minute)
			assert.Zero(t, w.expect(placed{"b": 6}).RecheckAt)
			assert.Equal(t, "FailedOver: failed over while it was not ready", w.why("a"))
		},
		"replicas stay away without failback": func(t *testing.T) {
			w := failed(t, twoToOne+"failover: {}")
			w.expect(placed{"b": 6})
			w.up("a")
			assert.Contains(t, w.expectNoWrite().Deferred[0], "failback is off")
		},
		"failback restores the split, across restarts and other decisions": func(t *testing.T) {
			w := failed(t, twoToOne+"failover: {failback: true}")
			w.decide()
			w.restart()
			w.scale(9)
			w.expect(placed{"b": 9})
			w.up("a")
			w.expect(placed{"a": 6, "b": 3})
		},
		"a standby takes over, and gives back only on failback": func(t *testing.T) {
			w := failed(t, aThenB+"failover: {}")
			w.expect(placed{"b": whole})
			w.up("a")
			w.expectNoWrite()
			w.Policy.Failover.Failback = true
			w.expect(placed{"a": whole})
		},
		"plain Duplicate has nothing to move": func(t *testing.T) {
			failed(t, duplicate+"failover: {}").expectNoWrite()
		},
		"what no other member can take stays": func(t *testing.T) {
			w := failed(t, divide+preferences("weight: 2", "weight: 1, maxReplicas: 3", "weight: 1")+"failover: {}")
			assert.Equal(t, []string{ProblemNowhereToFailOver}, problemReasons(w.expect(placed{"a": 3, "b": 3})))
			w.restart()
			w.expectNoWrite()
			w.wait(time.Minute)
			w.join("c")
			assert.Empty(t, w.expect(placed{"b": 3, "c": 3}).Problems)
		},
		"a stranded member that returns is no longer a problem": func(t *testing.T) {
			w := failed(t, duplicate+"maxClusters: 1, placement: [{cluster: a}], failover: {}")
			assert.Equal(t, []string{ProblemNowhereToFailOver}, problemReasons(w.expect(placed{"a": whole})))
			w.up("a")
			assert.Empty(t, w.expect(placed{"a": whole}).Problems)
		},
		"the first member back after the hub lost its link does not get everything": func(t *testing.T) {
			w := failed(t, twoToOne+"failover: {}")
			w.down("b")
			w.wait(time.Hour)
			w.expectNoWrite()
			w.up("b")
			assert.Equal(t, w.Now.Add(30*time.Second), w.expectNoWrite().RecheckAt)
		},
	})
}

func TestTolerationSeconds(t *testing.T) {
	for _, stamped := range []bool{true, false} {
		t.Run(fmt.Sprint("timeAdded=", stamped), func(t *testing.T) {
			w := newWorld(t, twoToOne+"tolerations: [{key: repair, operator: Exists, effect: NoExecute, tolerationSeconds: 60}]", 6, "a", "b")
			w.decide()
			w.taint("a", corev1.TaintEffectNoExecute)
			if stamped {
				w.member("a").Spec.Taints[0].TimeAdded = &metav1.Time{Time: w.Now}
			}
			assert.WithinDuration(t, w.Now.Add(time.Minute), w.expect(placed{"a": 4, "b": 2}).RecheckAt, 0)
			w.wait(59 * time.Second)
			w.restart()
			w.wait(59 * time.Second)
			w.expectNoWrite()
			w.wait(time.Second)
			w.expect(placed{"b": 6})
			w.restart()
			w.annotate(corev1alpha1.RebalanceAnnotation, "1")
			w.expect(placed{"b": 6})
		})
	}
}
