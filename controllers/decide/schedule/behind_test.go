package schedule

import (
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
)

func (w *world) pause(name string) { w.member(name).Spec.Pause = &corev1alpha1.Pause{} }

func TestAMemberThatIsBehind(t *testing.T) {
	scenarios(t, map[string]func(*testing.T){
		"gets what every member gets, and its return changes nothing": func(t *testing.T) {
			for _, policy := range []string{duplicate, duplicate + sticky, duplicate + "failover: {}"} {
				w := newWorld(t, policy, 1, "a", "b", "c")
				w.down("a")
				w.pause("b")
				assert.Empty(t, w.expect(placed{"a": whole, "b": whole, "c": whole}).Problems)
				w.up("a")
				w.expectNoWrite()
			}
		},
		"is added when it comes to match": func(t *testing.T) {
			w := newWorld(t, duplicate+prodOnly, 1, "a", "b")
			w.label("b", "tier", "prod")
			w.down("a")
			w.expect(placed{"b": whole})
			w.label("a", "tier", "prod")
			w.expect(placed{"a": whole, "b": whole})
		},
		"is no place to move running work to": func(t *testing.T) {
			w := newWorld(t, duplicate+"placement: [{cluster: a}]", 1, "a", "b")
			w.decide()
			w.down("b")
			w.policy(duplicate + "placement: [{cluster: b}]")
			assert.Equal(t, []string{ProblemNoMemberFits}, problemReasons(w.expect(placed{"a": whole})))
			w.up("b")
			w.expect(placed{"b": whole})
		},
		"and has yet to get its copy takes nothing over": func(t *testing.T) {
			placedWhileAway := func() *world {
				w := newWorld(t, duplicate, 4, "a", "b")
				w.down("b")
				w.expect(placed{"a": whole, "b": whole})
				w.Undelivered = []string{"b"}
				w.expectNoWrite()
				return w
			}
			drained := placedWhileAway()
			drained.taint("a", corev1.TaintEffectNoExecute)
			assert.Equal(t, []string{ProblemNoMemberFits}, problemReasons(drained.expect(placed{"a": whole})))

			divided := placedWhileAway()
			divided.policy(divide)
			divided.expect(placed{"a": 4})

			preferred := placedWhileAway()
			preferred.policy(duplicate + "maxClusters: 1, placement: [{cluster: b, preferences: {priority: 2}}, {cluster: a, preferences: {priority: 1}}]")
			preferred.expect(placed{"a": whole})
		},
		"keeps a workload that fits nowhere else": func(t *testing.T) {
			w := newWorld(t, duplicate, 1, "a")
			w.down("a")
			w.decide()
			w.Undelivered = []string{"a"}
			w.scale(2)
			assert.Empty(t, w.expect(placed{"a": whole}).Problems)
		},
		"that an earlier release left out is added on its return, not by the upgrade": func(t *testing.T) {
			w := newWorld(t, duplicate, 1, "a", "b")
			served := w.member("a").Status.APIResourceTypes
			w.down("a")
			w.member("a").Status.APIResourceTypes = nil
			w.expect(placed{"b": whole})
			w.member("a").Status.APIResourceTypes = served
			w.expectNoWrite()
			w.up("a")
			w.expect(placed{"a": whole, "b": whole})
		},
		"is passed over for maxClusters, but keeps its place": func(t *testing.T) {
			for _, leave := range []func(*world, string){(*world).down, (*world).pause} {
				w := newWorld(t, aThenB, 1, "a", "b")
				leave(w, "a")
				w.expect(placed{"b": whole})

				w = newWorld(t, aThenB, 1, "a", "b")
				w.decide()
				leave(w, "a")
				w.scale(2)
				w.expect(placed{"a": whole})
			}
		},
		"is the one to go when maxClusters is lowered": func(t *testing.T) {
			w := newWorld(t, duplicate, 1, "a", "b")
			w.down("a")
			w.decide()
			w.policy(duplicate + "maxClusters: 1")
			w.expect(placed{"b": whole})
		},
		"keeps its replicas and gains none": func(t *testing.T) {
			for _, policy := range []string{evenly, evenly + sticky, evenly + disrupt} {
				w := newWorld(t, policy, 3, "a", "b", "c")
				w.decide()
				w.down("a")
				w.pause("b")
				w.expectNoWrite()
				w.scale(9)
				assert.Empty(t, w.expect(placed{"a": 1, "b": 1, "c": 7}).Problems)
				w.up("a")
				w.expectNoWrite()
			}
		},
		"gets no replicas of a new workload while it is paused": func(t *testing.T) {
			w := newWorld(t, evenly, 6, "a", "b", "c")
			w.pause("a")
			w.expect(placed{"b": 3, "c": 3})
			assert.Equal(t, "NoReplicas: weight 1 of 3, but it was paused and not able to take more", w.why("a"))
		},
		"takes the replicas that no other member can": func(t *testing.T) {
			w := newWorld(t, divide+preferences("weight: 1", "weight: 1, maxReplicas: 2", "weight: 0"), 2, "a", "b", "c")
			w.decide()
			w.down("a")
			w.scale(6)
			assert.Empty(t, w.expect(placed{"a": 4, "b": 2}).Problems)
		},
	})
}

func TestEditingAbsentMembersDecidesNothing(t *testing.T) {
	w := newWorld(t, divide+disrupt, 4, "a", "b")
	w.decide()
	w.resources("a", "cpu", "8", "1")
	w.policy(divide + disrupt + "absentMembers: Wait")
	assert.Empty(t, w.expectNoWrite().Deferred)
}
