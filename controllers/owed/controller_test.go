package owed

import (
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/catalog"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/test/memory"
)

var migrate = job("migrate", "", "")

func TestWhatIsOwed(t *testing.T) {
	failedInBoth := End{Failed: []string{"lima", "pune"}, Missed: []string{"oslo"}}
	for name, test := range map[string]func(s *shop){
		"a Job outlives its deletion until the member has run it": func(s *shop) {
			s.add(migrate, everywhere)
			s.expect("migrate: oslo")
			s.end("migrate", withoutOslo)
			s.remove("migrate")
			s.SetReady("oslo", corev1.ConditionTrue)
			s.reports("oslo", "migrate", fleetv1alpha1.RunRunning)
			s.expect("migrate finished: oslo=Running")
			s.reports("oslo", "migrate", fleetv1alpha1.RunComplete)
			s.expect()
		},
		"nothing is written while every member is current": func(s *shop) {
			s.SetReady("oslo", corev1.ConditionTrue)
			s.Intercept(func(r memory.Request) error {
				assert.False(s.t, r.Resource == "owedjobs" && r.Verb != "watch" && r.Verb != "list", r.Verb)
				return nil
			})
			s.add(migrate, everywhere)
			s.end("migrate", End{Completed: []string{"lima", "oslo", "pune"}})
			s.expect()
		},
		"a paused member owes": func(s *shop) {
			memory.Edit(s.Cluster, "pune", func(m *corev1alpha1.FederatedCluster) { m.Spec.Pause = &corev1alpha1.Pause{} })
			s.add(migrate, everywhere)
			s.expect("migrate: oslo pune")
		},
		"a member that the end has left out owes, though it has just returned": func(s *shop) {
			s.SetReady("oslo", corev1.ConditionTrue)
			s.missed("migrate", migrate)
			s.expect("migrate finished: oslo")
		},
		"not by a member that completed it before it left": func(s *shop) {
			done := &unstructured.Unstructured{}
			require.NoError(s.t, done.UnmarshalJSON([]byte(`{"apiVersion": "batch/v1", "kind": "Job", "status": {"conditions": [{"type": "Complete", "status": "True"}]}}`)))
			s.copies["oslo/migrate"] = catalog.Encode(done, &corev1alpha1.FederatedTypeConfig{})
			s.missed("migrate", migrate)
			s.expect()
		},
		"not by a member that does not match": func(s *shop) {
			s.add(migrate, `placements: [{controller: scheduler, placement: [{cluster: lima}]}]`)
			s.end("migrate", End{Completed: []string{"lima"}})
			s.expect()
		},
		"not by a member that falls behind after the end": func(s *shop) {
			s.add(migrate, everywhere)
			s.end("migrate", withoutOslo)
			s.SetReady("pune", corev1.ConditionFalse)
			memory.Pass(time.Second)
			s.expect("migrate finished: oslo")
		},
		"not by a member that has left, nor by a new one of its name": func(s *shop) {
			s.missed("migrate", migrate)
			s.stop()
			memory.Edit(s.Cluster, "oslo", func(m *corev1alpha1.FederatedCluster) { m.Finalizers = nil })
			memory.Delete[corev1alpha1.FederatedCluster](s.Cluster, "oslo")
			s.Create(memory.Member("oslo"))
			memory.Pass(time.Second)
			s.start()
			s.expect()
		},
		"not by a current member that owes only a suspended Job": func(s *shop) {
			s.add(migrate, everywhere)
			s.SetReady("oslo", corev1.ConditionTrue)
			s.reports("oslo", "migrate", fleetv1alpha1.RunSuspended)
			s.add(job("seed", "", ""), everywhere)
			s.expect("migrate: oslo=Suspended")
		},
		"not under Divide": func(s *shop) {
			s.add(migrate, everywhere+", decision: {mode: Divide}")
			s.expect()
		},
		"not a CronJob's run": func(s *shop) {
			s.missed("report", job("report", `ownerReferences: [{apiVersion: batch/v1, kind: CronJob, name: report, uid: a, controller: true}]`, ""))
			s.expect()
		},
		"not a Pod": func(s *shop) {
			s.add(`{apiVersion: v1, kind: Pod, metadata: {name: once}}`, everywhere)
			s.expect()
		},
		"not a Job that is deleted before its end, so an earlier one stands": func(s *shop) {
			s.missed("migrate", migrate)
			first := s.latest("migrate").Name
			s.add(migrate, everywhere)
			s.expect("migrate finished: oslo", "migrate: oslo")
			s.remove("migrate")
			s.expect("migrate finished: oslo")
			assert.Equal(s.t, first, s.latest("migrate").Name)
		},
		"not a Job that failed wherever it ran, so an earlier one stands": func(s *shop) {
			s.missed("migrate", migrate)
			first := s.latest("migrate").Name
			s.add(migrate, everywhere)
			s.end("migrate", failedInBoth)
			s.expect("migrate finished: oslo")
			assert.Equal(s.t, first, s.latest("migrate").Name)
		},
		"a Job that completed somewhere": func(s *shop) {
			s.add(migrate, everywhere)
			s.end("migrate", End{Completed: []string{"lima"}, Failed: []string{"pune"}, Missed: []string{"oslo"}})
			s.expect("migrate finished: oslo")
		},
		"a Job that failed only in members that were catching up, unless it is a hook": func(s *shop) {
			only := `placements: [{controller: scheduler, placement: [{cluster: oslo}]}]`
			s.add(migrate, only)
			s.add(helmHook("hook", "pre-upgrade"), only)
			s.SetReady("oslo", corev1.ConditionTrue)
			s.reports("oslo", "migrate", fleetv1alpha1.RunFailed)
			s.end("migrate", End{Failed: []string{"oslo"}})
			s.end("hook", End{Failed: []string{"oslo"}})
			s.expect("migrate finished: oslo=Failed")
		},
		"only the latest of each name": func(s *shop) {
			s.missed("migrate", migrate)
			s.missed("seed", job("seed", "", ""))
			s.SetReady("pune", corev1.ConditionFalse)
			s.add(migrate, everywhere)
			s.end("migrate", End{Completed: []string{"lima"}, Missed: []string{"oslo", "pune"}})
			s.expect("seed finished: oslo", "migrate finished: oslo pune")
		},
		"a member that has returned owes later Jobs until it has caught up": func(s *shop) {
			s.missed("migrate", migrate)
			s.SetReady("oslo", corev1.ConditionTrue)
			s.add(job("seed", "", ""), everywhere)
			s.expect("migrate finished: oslo", "seed: oslo")
		},
		"a Job that replaces a failed one takes its place before the workloads, and its debt": func(s *shop) {
			s.missed("migrate", migrate)
			s.SetReady("oslo", corev1.ConditionTrue)
			s.reports("oslo", "migrate", fleetv1alpha1.RunFailed)
			s.add(migrate, everywhere)
			assert.Equal(s.t, fleetv1alpha1.BeforeWorkloads, s.latest("migrate").Spec.Turn)
			s.reports("oslo", "migrate", fleetv1alpha1.RunComplete)
			s.end("migrate", End{Completed: []string{"lima", "oslo", "pune"}})
			s.expect()
		},
		"a skip is kept for as long as the Job could still be delivered": func(s *shop) {
			s.add(migrate, everywhere)
			s.skip("migrate")
			stored, err := s.settle("migrate", withoutOslo)
			require.NoError(s.t, err)
			require.True(s.t, stored)
			memory.Pass(time.Second)
			assert.True(s.t, s.latest("migrate").Spec.Members[0].Skipped)
			s.showEnd("migrate", batchv1.JobComplete)
			s.expect()
		},
		"a Job whose end someone else has written": func(s *shop) {
			s.add(migrate, everywhere)
			s.showEnd("migrate", batchv1.JobComplete)
			s.expect("migrate finished: oslo")
		},
		"a Job that is being deleted is not owed": func(s *shop) {
			s.add(job("migrate", "finalizers: [example.com/slow]", ""), everywhere)
			memory.Delete[batchv1.Job](s.Cluster, "migrate")
			memory.Pass(time.Second)
			s.expect()
		},
		"Jobs that the hub has stopped reading are not taken for deleted": func(s *shop) {
			s.add(migrate, everywhere)
			memory.Edit(s.Cluster, "jobs.batch", func(config *corev1alpha1.FederatedTypeConfig) { config.Finalizers = nil })
			memory.Delete[corev1alpha1.FederatedTypeConfig](s.Cluster, "jobs.batch")
			memory.Pass(time.Second)
			s.expect("migrate: oslo")
		},
	} {
		t.Run(name, func(t *testing.T) { inShop(t, test) })
	}
}

func TestARestartWritesNothingAndForgetsNoState(t *testing.T) {
	inShop(t, func(s *shop) {
		s.missed("migrate", migrate)
		s.add(job("seed", "", ""), everywhere)
		s.reports("oslo", "migrate", fleetv1alpha1.RunFailed)
		s.reports("oslo", "seed", fleetv1alpha1.RunComplete)
		writes := s.Writes()
		s.stop()
		s.start()
		s.reports("oslo", "seed", fleetv1alpha1.RunWaiting)
		s.expect("migrate finished: oslo=Failed", "seed: oslo=Complete")
		assert.Equal(t, writes, s.Writes())
	})
}

func TestAReplacedMemberOwesWhatItsOldClusterFailed(t *testing.T) {
	inShop(t, func(s *shop) {
		s.missed("migrate", migrate)
		s.reports("oslo", "migrate", fleetv1alpha1.RunFailed)
		s.stop()
		s.start()
		memory.Edit(s.Cluster, "oslo", func(member *corev1alpha1.FederatedCluster) {
			member.Annotations = map[string]string{health.ReplacementAnnotation: health.ReplacementSettling}
		})
		memory.Pass(time.Minute)
		s.expect("migrate finished: oslo")
	})
}

// Here a member has run the later of two Jobs, which takes three writes to settle.
func TestTheHubMayStopBetweenAnyTwoWrites(t *testing.T) {
	for allowed := range int32(4) {
		inShop(t, func(s *shop) {
			s.missed("migrate", migrate)
			s.add(migrate, everywhere)
			s.reports("oslo", "migrate", fleetv1alpha1.RunComplete)
			var writes atomic.Int32
			s.Intercept(func(r memory.Request) error {
				if r.Resource == "owedjobs" && (r.Verb == "update" || r.Verb == "delete") && writes.Add(1) > allowed {
					return apierrors.NewInternalError(errors.New("the hub has stopped"))
				}
				return nil
			})
			memory.Pass(time.Second)
			end := End{Completed: []string{"lima", "oslo", "pune"}}
			shown, err := s.settle("migrate", end)
			require.Equal(t, allowed > 0, shown, "the end is shown only once it is stored: %v", err)
			if shown {
				s.showEnd("migrate", batchv1.JobComplete)
				s.remove("migrate")
			}
			s.stop()
			s.Intercept(nil)
			s.start()
			if !shown {
				s.end("migrate", end)
			}
			s.expect()
		})
	}
}

func TestAFailureToStoreIsShownWithoutASecretsData(t *testing.T) {
	inShop(t, func(s *shop) {
		s.Intercept(func(r memory.Request) error {
			if r.Resource == "owedjobs" && r.Verb == "create" {
				return &apierrors.StatusError{ErrStatus: metav1.Status{Status: metav1.StatusFailure, Code: 403, Message: "denied: aHVudGVyMi1odW50ZXIy and b3Nsby1vbmx5LXNlY3JldA=="}}
			}
			return nil
		})
		s.add(`{apiVersion: v1, kind: Secret, metadata: {name: key}, data: {token: aHVudGVyMi1odW50ZXIy}}`,
			everywhere+`, overrides: [{controller: sites, clusters: [{cluster: oslo, patches: [{path: /data/token, value: b3Nsby1vbmx5LXNlY3JldA==}]}]}]`)
		s.add(job("migrate", "", "imagePullSecrets: [{name: key}]"), everywhere)
		require.Len(t, s.Warnings(), 1)
		assert.Regexp(t, "^OwedJobNotStored: .*denied", s.Warnings()[0])
		assert.NotRegexp(t, "aHVudGVy|b3Nsby1v", s.Warnings()[0])

		s.Intercept(nil)
		memory.Pass(time.Minute)
		s.expect("migrate: oslo")
		assert.Empty(t, s.Warnings())
	})
}
