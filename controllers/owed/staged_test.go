package owed

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/test/memory"
)

const (
	staged     = everywhere + `, rollout: {namespace: shop, policy: {namespace: shop, name: main}}`
	stagedHook = everywhere + `, rollout: {namespace: shop, policy: {namespace: shop, name: main}, hook: true}`
)

var inCanary = End{Completed: []string{"lima"}, Missed: []string{"oslo", "pune"}}

// inStages runs a test with a rollout that has given every member revision 1, and a Deployment in its unit.
func inStages(t *testing.T, test func(s *shop)) {
	inShop(t, func(s *shop) {
		s.Create(`{apiVersion: core.kubeadmiral.io/v1alpha1, kind: PropagationPolicy, metadata: {name: main}, spec: {rollout: {}}}`)
		s.Create(`{apiVersion: fleet.flotilla.sh/v1alpha1, kind: FleetRollout, metadata: {name: main}}`)
		s.add(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}}`, staged)
		s.roll(func(r *fleetv1alpha1.FleetRollout) {
			r.Status.Revision, r.Status.GoodRevision = 1, 1
			for _, member := range s.Catalog.Members() {
				r.Status.Members = append(r.Status.Members, fleetv1alpha1.RolloutMember{Cluster: member.Name, UID: member.UID, Revision: 1})
			}
		})
		test(s)
	})
}

func (s *shop) roll(edit func(*fleetv1alpha1.FleetRollout)) {
	memory.Edit(s.Cluster, "main", edit)
	memory.Pass(time.Second)
}

// release makes a revision for the latest Job of a name, and gives it to lima.
func (s *shop) release(job string) {
	uid := s.latest(job).Spec.Job.UID
	s.roll(func(r *fleetv1alpha1.FleetRollout) {
		r.Status.Revision++
		r.Status.Members[0].Revision = r.Status.Revision
		r.Status.Jobs = append(r.Status.Jobs, fleetv1alpha1.RolloutJob{Name: job, UID: uid, Revision: r.Status.Revision})
	})
}

// migrate takes a hook through its first stage and off the hub, and gives it a revision.
func (s *shop) migrate() {
	s.add(helmHook("migrate", "pre-upgrade"), stagedHook)
	s.reports("lima", "migrate", fleetv1alpha1.RunComplete)
	s.end("migrate", inCanary)
	s.remove("migrate")
	s.release("migrate")
}

func (s *shop) outstandingIn(member string) []Standing {
	return Outstanding(s.Catalog, s, memory.Get[fleetv1alpha1.FleetRollout](s.Cluster, "main"), s.Catalog.Member(member))
}

func TestAStagedJobStandsInForAnEarlierOneOnlyOnceItsRevisionIsGood(t *testing.T) {
	inStages(t, func(s *shop) {
		s.migrate()
		s.migrate()
		s.expect("migrate finished: oslo pune", "migrate finished: oslo pune")

		// oslo is away, and would go back to revision 2 if this one failed.
		s.roll(func(r *fleetv1alpha1.FleetRollout) { r.Status.Members[1].Revision = 3 })
		s.expect("migrate finished: oslo pune", "migrate finished: oslo pune")
		s.roll(func(r *fleetv1alpha1.FleetRollout) { r.Status.Members[2].Revision = 3 })
		s.reports("pune", "migrate", fleetv1alpha1.RunComplete)
		s.expect("migrate finished: oslo", "migrate finished: oslo")
		s.roll(func(r *fleetv1alpha1.FleetRollout) { r.Status.GoodRevision = 3 })
		s.expect("migrate finished: oslo")
	})
}

func TestAFailedRunFailsItsMemberUntilTheRevisionIsTriedAgain(t *testing.T) {
	inStages(t, func(s *shop) {
		s.add(helmHook("check", "post-upgrade"), stagedHook)
		s.release("check")
		s.reports("lima", "check", fleetv1alpha1.RunFailed)
		s.end("check", End{Failed: []string{"lima"}, Missed: []string{"oslo", "pune"}})
		s.remove("check")
		require.Len(t, s.outstandingIn("lima"), 1)
		assert.True(t, s.outstandingIn("lima")[0].Failed, "the Job has left the hub")
		assert.Empty(t, s.outstandingIn("pune"), "its turn has not come")
		assert.True(t, s.latest("check").Spec.Rollout.Cancelled)

		// The hub stops just as the request is carried out. The run is repeated once.
		s.stop()
		s.roll(func(r *fleetv1alpha1.FleetRollout) {
			r.Spec.Request, r.Status.HandledRequest = &fleetv1alpha1.RolloutRequest{ID: 1, Action: fleetv1alpha1.ActionRetry, Revision: 2}, 1
		})
		assert.False(t, s.outstandingIn("lima")[0].Failed)
		s.start()
		s.reports("lima", "check", fleetv1alpha1.RunFailed)
		owed := s.latest("check")
		assert.Equal(t, []int32{1, 0, 0}, []int32{owed.Spec.Members[0].Retries, owed.Spec.Members[1].Retries, owed.Spec.Members[2].Retries})

		s.reports("lima", "check", fleetv1alpha1.RunComplete)
		assert.Empty(t, s.outstandingIn("lima"))
		s.expect("check finished: oslo pune")
		assert.False(t, s.latest("check").Spec.Rollout.Cancelled)
	})
}

func TestHelmsRecordTellsHowAHooksReleaseEnds(t *testing.T) {
	for status, failed := range map[string]bool{"deployed": false, "failed": true} {
		t.Run(status, func(t *testing.T) {
			inStages(t, func(s *shop) {
				h := helm{s, "Secret", memory.Namespace}
				h.write(record{version: 2, status: "pending-upgrade"})
				s.add(helmHook("migrate", "pre-upgrade"), stagedHook)
				s.end("migrate", inCanary)
				memory.Pass(time.Hour)
				assert.Nil(t, s.latest("migrate").Spec.Rollout.ReleaseEnd)

				// A rollback's record does not hide the failure before it.
				h.write(record{version: 2, status: status})
				h.write(record{version: 3, status: "deployed"})
				memory.Pass(time.Second)
				assert.NotNil(t, s.latest("migrate").Spec.Rollout.ReleaseEnd)
				assert.Equal(t, failed, s.latest("migrate").Spec.Rollout.ReleaseFailed)
			})
		})
	}
}

func TestAHookThatServesAsATestIsNotStaged(t *testing.T) {
	inStages(t, func(s *shop) {
		helm{s, "Secret", memory.Namespace}.write(record{version: 1, status: "deployed"})
		s.add(helmHook("migrate", "pre-upgrade,test"), stagedHook)
		assert.True(t, s.latest("migrate").Spec.Rollout.Exempt)
		s.end("migrate", withoutOslo)
		s.expect()
	})
}

func TestWhatBecomesOfDormantDebtsWhenTheirUnitEnds(t *testing.T) {
	for name, tt := range map[string]struct {
		end  func(*shop)
		owed bool
	}{
		"rollout is switched off": {owed: true, end: func(s *shop) {
			memory.Edit(s.Cluster, "main", func(p *corev1alpha1.PropagationPolicy) { p.Spec.Rollout = nil })
		}},
		"the workloads move to another policy": {owed: true, end: func(s *shop) {
			memory.Edit(s.Cluster, "web-deployment", func(f *corev1alpha1.FederatedObject) { f.Spec.Rollout = nil })
		}},
		"the workloads are deleted": {end: func(s *shop) { memory.Delete[corev1alpha1.FederatedObject](s.Cluster, "web-deployment") }},
	} {
		t.Run(name, func(t *testing.T) {
			inStages(t, func(s *shop) {
				s.migrate()
				tt.end(s)
				memory.Delete[fleetv1alpha1.FleetRollout](s.Cluster, "main")
				memory.Pass(time.Second)
				if !tt.owed {
					s.expect()
					return
				}
				s.expect("migrate finished: oslo pune")
				assert.Nil(t, s.latest("migrate").Spec.Rollout)
			})
		})
	}
}
