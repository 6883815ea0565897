package deliver

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/yaml"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/member"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/test/memory"
)

// absence is a fleet whose member oslo comes and goes. The test does the work of the hub's other controllers, and of oslo's.
type absence struct {
	*testFleet
	oslo *memory.Cluster
	// leave ends oslo's session.
	leave func()

	mu     sync.Mutex
	writes []string
	refuse func(memory.Request) error
}

func duringAbsence(t *testing.T, test func(*testing.T, *absence)) {
	synctest.Test(t, func(t *testing.T) {
		a := &absence{testFleet: newFleet(t), oslo: memory.NewCluster(t)}
		a.Create(memory.Member("oslo"))
		a.members["oslo"] = a.oslo
		a.oslo.Intercept(func(r memory.Request) error {
			a.mu.Lock()
			refuse := a.refuse
			a.mu.Unlock()
			if refuse != nil {
				if err := refuse(r); err != nil {
					return err
				}
			}
			if r.Context.Value(bySession{}) != nil && slices.Contains([]string{"create", "update", "delete"}, r.Verb) {
				a.mu.Lock()
				defer a.mu.Unlock()
				a.writes = append(a.writes, r.Verb+" "+r.Resource)
			}
			return nil
		})
		memory.Pass(time.Second)
		test(t, a)
	})
}

type bySession struct{}

func (a *absence) comeBack() {
	ctx, cancel := context.WithCancel(context.WithValue(a.t.Context(), bySession{}, true))
	ended := make(chan struct{})
	a.leave = func() { cancel(); <-ended }
	go func() {
		defer close(ended)
		a.deliverer.serve(ctx, &member.Member{
			Name: "oslo", UID: a.Catalog.Member("oslo").UID, Dynamic: a.oslo.Dynamic, Metadata: a.oslo.Metadata, Kube: discoverable{a.oslo.Kube},
			Interrupted: a.interrupted.Load, APIRevision: func(string) string { return "1" },
		})
	}()
	memory.Pass(2 * time.Second)
}

func (a *absence) setRefusal(refuse func(memory.Request) error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.refuse = refuse
}

// written returns the hub's writes to oslo since the last call.
func (a *absence) written() string {
	a.mu.Lock()
	defer a.mu.Unlock()
	defer func() { a.writes = nil }()
	return strings.Join(a.writes, ", ")
}

// manifestOf makes a manifest whose label "version" tells its copies apart.
func manifestOf(kind, name, version string) string {
	apiVersion := map[string]string{"Deployment": "apps/v1", "Job": "batch/v1", "ConfigMap": "v1"}[kind]
	return fmt.Sprintf(`{apiVersion: %s, kind: %s, metadata: {name: %s, namespace: shop, labels: {version: %s}}}`, apiVersion, kind, name, version)
}

// put makes an object on the hub, a second after the last.
func (a *absence) put(kind, name, version string, needs ...*life) *life {
	l := a.lifeOf(manifestOf(kind, name, version)).createSource()
	federated := &corev1alpha1.FederatedObject{ObjectMeta: metav1.ObjectMeta{Namespace: memory.Namespace, Name: name, Annotations: map[string]string{corev1alpha1.SourceUIDAnnotation: string(l.uid)}}}
	federated.Spec.Placements = []corev1alpha1.PlacementWithController{{Controller: "test", Placement: []corev1alpha1.ClusterReference{{Cluster: "oslo"}}}}
	federated.Spec.Template.Raw, federated.Spec.Changed = a.json(l.manifest), &corev1alpha1.Moment{Time: metav1.Now()}
	for _, need := range needs {
		federated.Spec.Needs = append(federated.Spec.Needs, corev1alpha1.Need{Kind: need.object.GetKind(), Namespace: memory.Namespace, Name: need.object.GetName()})
	}
	require.NoError(a.t, a.Client.Create(a.t.Context(), federated))
	memory.Pass(time.Second)
	return l
}

func (a *absence) json(manifest string) []byte {
	raw, err := yaml.YAMLToJSON([]byte(manifest))
	require.NoError(a.t, err)
	return raw
}

func (a *absence) edit(l *life, version string) {
	memory.Edit(a.Cluster, l.object.GetName(), func(f *corev1alpha1.FederatedObject) {
		f.Spec.Template.Raw, f.Spec.Changed = a.json(manifestOf(l.object.GetKind(), l.object.GetName(), version)), &corev1alpha1.Moment{Time: metav1.Now()}
	})
	memory.Pass(time.Second)
}

// owe stores that oslo owes a Job which has finished elsewhere, and returns the OwedJob's name.
func (a *absence) owe(job *life, turn fleetv1alpha1.Turn, needs ...*life) string {
	keep := func(l *life) fleetv1alpha1.KeptObject {
		ref := resource.RefOf(l.object)
		return fleetv1alpha1.KeptObject{Group: ref.Group, Kind: ref.Kind, Namespace: ref.Namespace, Name: ref.Name, UID: l.uid, Spec: a.Catalog.Federated(ref).GetSpec()}
	}
	owed := &fleetv1alpha1.OwedJob{ObjectMeta: metav1.ObjectMeta{Namespace: memory.Namespace, Name: string(job.uid)}, Spec: fleetv1alpha1.OwedJobSpec{
		Job: keep(job), Made: *keep(job).Spec.Changed, Turn: turn, Finished: true, Members: []fleetv1alpha1.OwingMember{{Cluster: "oslo", UID: a.Catalog.Member("oslo").UID}},
	}}
	for _, need := range needs {
		owed.Spec.Needs = append(owed.Spec.Needs, keep(need))
	}
	require.NoError(a.t, a.Client.Create(a.t.Context(), owed))
	memory.Edit(a.Cluster, job.object.GetName(), func(j *batchv1.Job) {
		j.Status.Conditions = []batchv1.JobCondition{{Type: batchv1.JobComplete, Status: corev1.ConditionTrue}}
	})
	memory.Pass(time.Second)
	return owed.Name
}

func (a *absence) run(owed string) fleetv1alpha1.MemberStatus {
	status, _ := a.deliverer.Run("oslo", memory.Get[fleetv1alpha1.OwedJob](a.Cluster, owed))
	return status
}

func (a *absence) end(job string, how batchv1.JobConditionType) {
	memory.Edit(a.oslo, job, func(j *batchv1.Job) {
		j.Status.Conditions = []batchv1.JobCondition{{Type: how, Status: corev1.ConditionTrue, Message: "Job has reached the specified backoff limit"}}
	})
	memory.Pass(2 * time.Second)
}

// settle does what the hub does with a run that it has heard is complete.
func (a *absence) settle(owed string) {
	require.Equal(a.t, fleetv1alpha1.RunComplete, a.run(owed).Reason)
	memory.Delete[fleetv1alpha1.OwedJob](a.Cluster, owed)
	memory.Pass(2 * time.Second)
}

func (a *absence) rollOut(name string) {
	memory.Edit(a.oslo, name, func(d *appsv1.Deployment) {
		d.Status = appsv1.DeploymentStatus{ObservedGeneration: d.Generation + 1, Replicas: 1, UpdatedReplicas: 1, ReadyReplicas: 1, AvailableReplicas: 1}
	})
	memory.Pass(2 * time.Second)
}

// version is that of the copy in oslo, or "" if there is none.
func (l *life) version() string {
	if live := l.live(); live != nil {
		return live.GetLabels()["version"]
	}
	return ""
}

var wasBehind = fleetv1alpha1.RemovalMember{Behind: true}

func TestAMemberRunsTheMigrationThenTheWorkloadsThenThePostHookThenTheRemovals(t *testing.T) {
	duringAbsence(t, func(t *testing.T, a *absence) {
		settings, old := a.put("ConfigMap", "settings", "v1"), a.put("ConfigMap", "old", "v1")
		web := a.put("Deployment", "web", "v1", settings)
		a.comeBack()
		a.leave()

		a.edit(settings, "v2")
		script := a.put("ConfigMap", "script", "v2")
		migrate := a.put("Job", "migrate", "v2", script, settings)
		migration := a.owe(migrate, "", script, settings)
		migrate.delete(wasBehind)
		script.delete(wasBehind)
		a.edit(settings, "v3")
		a.edit(web, "v3")
		old.delete(wasBehind)
		notify := a.put("Job", "notify", "v3", settings)
		notification := a.owe(notify, fleetv1alpha1.AfterWorkloads, settings)
		a.edit(settings, "v4")
		versions := func() []string {
			return []string{script.version(), migrate.version(), settings.version(), web.version(), notify.version(), old.version()}
		}

		a.comeBack()
		assert.Equal(t, []string{"v2", "v2", "v2", "v1", "", "v1"}, versions(), "the migration has its needs as they were")
		assert.Equal(t, fleetv1alpha1.RunRunning, a.run(migration).Reason)
		assert.Equal(t, corev1alpha1.WaitingForTurn, web.state().Status)
		assert.Contains(t, web.state().Message, "job/migrate")
		assert.Empty(t, a.strays("oslo"))

		// It goes off in mid-run, and the Job ends meanwhile.
		a.leave()
		a.written()
		a.comeBack()
		assert.Empty(t, a.written())
		a.leave()
		a.end("migrate", batchv1.JobComplete)
		a.comeBack()
		assert.Equal(t, "update configmaps, update deployments", a.written())
		assert.Equal(t, []string{"v2", "v2", "v4", "v3", "", "v1"}, versions())
		assert.Contains(t, a.run(notification).Message, "deployment/web")

		a.settle(migration)
		a.rollOut("web")
		assert.Equal(t, []string{"v2", "v2", "v4", "v3", "v3", "v1"}, versions(), "a later Job rolls no follower back")
		a.end("notify", batchv1.JobComplete)
		a.settle(notification)
		assert.Equal(t, []string{"", "", "v4", "v3", "v3", ""}, versions())
		assert.Empty(t, notify.live().GetFinalizers())
	})
}

// upgrade has oslo miss a migration, and the new version of Deployment web that follows it.
func (a *absence) upgrade() (web, migrate *life, owed string) {
	web = a.put("Deployment", "web", "v1")
	a.comeBack()
	a.leave()
	migrate = a.put("Job", "migrate", "v2")
	owed = a.owe(migrate, "")
	a.edit(web, "v2")
	return web, migrate, owed
}

func TestAFailedJobHoldsTheWorkloadsUntil(t *testing.T) {
	editDebt := func(a *absence, owed string, edit func(*fleetv1alpha1.OwingMember)) {
		memory.Edit(a.Cluster, owed, func(o *fleetv1alpha1.OwedJob) { edit(&o.Spec.Members[0]) })
		memory.Pass(2 * time.Second)
	}
	for name, wayOut := range map[string]func(*testing.T, *absence, *life, string){
		"a retry succeeds": func(t *testing.T, a *absence, migrate *life, owed string) {
			for retry := 1; retry <= 2; retry++ {
				editDebt(a, owed, func(m *fleetv1alpha1.OwingMember) { m.Retries++ })
				assert.Equal(t, fleetv1alpha1.RunRunning, a.run(owed).Reason)
				assert.Equal(t, fmt.Sprint(retry+1), migrate.live().GetAnnotations()[decide.TryAnnotation])
				a.end("migrate", []batchv1.JobConditionType{batchv1.JobFailed, batchv1.JobComplete}[retry-1])
			}
			assert.Equal(t, 2, strings.Count(a.written(), "create jobs"))
		},
		"it is skipped": func(t *testing.T, a *absence, _ *life, owed string) {
			editDebt(a, owed, func(m *fleetv1alpha1.OwingMember) { m.Skipped = true })
			assert.NotContains(t, a.written(), "create jobs")
		},
		"a later Job of its name succeeds": func(t *testing.T, a *absence, migrate *life, _ string) {
			a.leave()
			migrate.delete(wasBehind)
			fixed := a.put("Job", "migrate", "v3")
			a.owe(fixed, "")
			a.comeBack()
			assert.Equal(t, "v3", fixed.version())
			assert.NotContains(t, a.written(), "deployments")
			a.end("migrate", batchv1.JobComplete)
		},
	} {
		t.Run(name, func(t *testing.T) {
			duringAbsence(t, func(t *testing.T, a *absence) {
				web, migrate, owed := a.upgrade()
				a.comeBack()
				a.end("migrate", batchv1.JobFailed)
				// Neither its time to live nor a new session runs it again.
				memory.Delete[batchv1.Job](a.oslo, "migrate")
				a.leave()
				a.written()
				a.comeBack()
				memory.Pass(time.Hour)
				assert.Empty(t, a.written())
				assert.Equal(t, fleetv1alpha1.MemberStatus{Cluster: "oslo", Reason: fleetv1alpha1.RunFailed, Message: "The owed run of job/migrate failed in oslo: Job has reached the specified backoff limit. " +
					`The namespace's workloads stay as they were there. Run it again with "flotilla retry job/migrate -n shop --member oslo", ` +
					`or go on without it with "flotilla skip job/migrate -n shop --member oslo".`}, a.run(owed))
				assert.Contains(t, web.state().Message, "job/migrate, which has failed")

				wayOut(t, a, migrate, owed)
				assert.Equal(t, "v2", web.version())
			})
		})
	}
}

func TestWhileAJobHoldsANamespaceItsCopiesAreRepairedAndOthersAreDelivered(t *testing.T) {
	duringAbsence(t, func(t *testing.T, a *absence) {
		settings := a.put("ConfigMap", "settings", "v1")
		web, _, owed := a.upgrade()
		a.comeBack()
		a.written()
		memory.Delete[corev1.ConfigMap](a.oslo, "settings")
		a.Create(`{kind: FederatedObject, metadata: {name: far, namespace: other}, spec: {placements: [{controller: test, placement: [{cluster: oslo}]}],
			template: {apiVersion: apps/v1, kind: Deployment, metadata: {name: far}}}}`)
		memory.Pass(time.Second)
		assert.Contains(t, a.written(), "create deployments")
		assert.Equal(t, "v1", settings.version())

		memory.Pass(longRun + heldPoll)
		assert.Equal(t, RunStalled, a.run(owed).Reason)
		assert.Contains(t, a.run(owed).Message, "flotilla skip job/migrate -n shop --member oslo")
		assert.Equal(t, "v1", web.version())
	})
}

func TestAJobThatBeganOnTimeHoldsUpNothingWhileTheOtherMembersRunItToo(t *testing.T) {
	duringAbsence(t, func(t *testing.T, a *absence) {
		web, batch := a.put("Deployment", "web", "v1"), a.put("Job", "batch", "v1")
		a.comeBack()
		a.leave()
		owed := a.owe(batch, "")
		finish := func(finished bool) {
			memory.Edit(a.Cluster, owed, func(o *fleetv1alpha1.OwedJob) { o.Spec.Finished = finished })
			memory.Pass(time.Second)
		}
		finish(false)
		a.edit(web, "v2")
		a.comeBack()
		assert.Equal(t, "v2", web.version())
		assert.Equal(t, fleetv1alpha1.RunRunning, a.run(owed).Reason)

		finish(true)
		a.edit(web, "v3")
		assert.Equal(t, "v2", web.version(), "this change may rely on the Job's end")
	})
}

func TestAJobHoldsNothingOnceTheWorkloadThatFollowedItIsDeleted(t *testing.T) {
	duringAbsence(t, func(t *testing.T, a *absence) {
		web, _, _ := a.upgrade()
		settings := a.put("ConfigMap", "settings", "v1")
		a.comeBack()
		require.Nil(t, settings.live())
		web.delete(fleetv1alpha1.RemovalMember{})
		assert.NotNil(t, settings.live())
		assert.NotNil(t, web.live(), "removals come last")
	})
}

func TestAMigrationFindsItsDatabaseAndItsNamespace(t *testing.T) {
	duringAbsence(t, func(t *testing.T, a *absence) {
		namespace := a.lifeOf(namespaceManifest).createSource().federate()
		db, web := a.put("Deployment", "db", "v1"), a.put("Deployment", "web", "v1")
		migrate := a.put("Job", "migrate", "v2")
		a.owe(migrate, "")
		a.edit(web, "v2")
		a.comeBack()
		// A create is repeated if the cache has yet to show it.
		assert.Regexp(t, "^create namespaces(, create deployments)+$", a.written())
		assert.NotNil(t, namespace.live())
		assert.Equal(t, []string{"v1", ""}, []string{db.version(), web.version()})

		a.rollOut("db")
		assert.Equal(t, "create jobs", a.written())
	})
}

func TestAHookGetsItsNamespaceAlthoughThatHasBeenWithdrawn(t *testing.T) {
	duringAbsence(t, func(t *testing.T, a *absence) {
		a.lifeOf(namespaceManifest).createSource().federate()
		hook := a.put("Job", "migrate", "v1")
		a.owe(hook, fleetv1alpha1.BeforeWorkloads)
		hook.delete(wasBehind)
		memory.Edit(a.Cluster, "shop", func(f *corev1alpha1.ClusterFederatedObject) {
			f.Spec.Placements, f.Spec.Withdrawn = nil, []corev1alpha1.Withdrawal{{Cluster: "oslo"}}
		})
		memory.Pass(time.Second)
		a.comeBack()
		memory.Pass(time.Minute)
		assert.Equal(t, "create namespaces, create jobs", a.written())
	})
}

func TestALaterJobWaitsForTheWorkloadsOnlyForAWhile(t *testing.T) {
	duringAbsence(t, func(t *testing.T, a *absence) {
		a.put("Deployment", "web", "v1")
		seed := a.put("Job", "seed", "v1")
		a.owe(seed, "")
		a.comeBack()
		memory.Pass(patience / 2)
		assert.Nil(t, seed.live())
		memory.Pass(patience / 2)
		assert.NotNil(t, seed.live())
	})
}

func TestASuspendedJobHoldsUpNothingAndIsResumedInItsTurn(t *testing.T) {
	duringAbsence(t, func(t *testing.T, a *absence) {
		suspend := func(to bool) {
			memory.Edit(a.Cluster, "migrate", func(f *corev1alpha1.FederatedObject) {
				f.Spec.Template.Raw = a.json(fmt.Sprintf(`{apiVersion: batch/v1, kind: Job, metadata: {name: migrate}, spec: {suspend: %t}}`, to))
			})
			memory.Pass(2 * time.Second)
		}
		a.owe(a.put("Job", "first", "v1"), "")
		web, migrate := a.put("Deployment", "web", "v1"), a.put("Job", "migrate", "v2")
		suspend(true)
		owed := a.owe(migrate, "")
		a.edit(web, "v2")
		a.comeBack()
		assert.Equal(t, fleetv1alpha1.RunSuspended, a.run(owed).Reason)

		suspend(false)
		assert.True(t, resource.Suspended(migrate.live()), "an earlier Job still runs")
		suspend(true)
		a.end("first", batchv1.JobComplete)
		assert.Equal(t, "v2", web.version())
		suspend(false)
		assert.Equal(t, fleetv1alpha1.RunRunning, a.run(owed).Reason)
	})
}

func TestARunReplacesTheCopiesOfAnEarlierHook(t *testing.T) {
	duringAbsence(t, func(t *testing.T, a *absence) {
		script := a.put("ConfigMap", "script", "v1")
		migrate := a.put("Job", "migrate", "v1", script)
		a.comeBack()
		a.end("migrate", batchv1.JobComplete)
		a.leave()
		migrate.delete(wasBehind)
		script.delete(wasBehind)
		script = a.put("ConfigMap", "script", "v2")
		migrate = a.put("Job", "migrate", "v2", script)
		owed := a.owe(migrate, fleetv1alpha1.BeforeWorkloads, script)
		migrate.delete(wasBehind)
		script.delete(wasBehind)

		a.setRefusal(func(r memory.Request) error {
			if r.Verb == "update" && r.Resource == "configmaps" {
				return apierrors.NewInvalid(schema.GroupKind{Kind: "ConfigMap"}, r.Name, field.ErrorList{field.Forbidden(field.NewPath("data"), "field is immutable")})
			}
			return nil
		})
		a.comeBack()
		assert.Equal(t, []string{"v2", "v2"}, []string{script.version(), migrate.version()})
		a.end("migrate", batchv1.JobComplete)
		a.settle(owed)
		assert.Empty(t, script.version()+migrate.version())
	})
}

func TestAJobThatCannotStartIsAProblemAndIsTriedAgain(t *testing.T) {
	for _, refused := range []string{"jobs", "configmaps"} {
		t.Run(refused, func(t *testing.T) {
			duringAbsence(t, func(t *testing.T, a *absence) {
				script := a.put("ConfigMap", "script", "v1")
				owed := a.owe(a.put("Job", "migrate", "v1", script), "", script)
				web := a.put("Deployment", "web", "v1")
				a.setRefusal(memory.Refuse(refused, "create"))
				a.comeBack()
				assert.Equal(t, RunBlocked, a.run(owed).Reason)
				assert.Regexp(t, `refused by the test.*"flotilla skip job/migrate -n shop --member oslo"`, a.run(owed).Message)
				assert.Nil(t, web.live())

				a.setRefusal(nil)
				memory.Pass(time.Minute)
				assert.Equal(t, fleetv1alpha1.RunRunning, a.run(owed).Reason)
			})
		})
	}
}

func TestAJobThatWasDeletedBeforeItFinishedIsNotStarted(t *testing.T) {
	duringAbsence(t, func(t *testing.T, a *absence) {
		web, migrate, owed := a.upgrade()
		memory.Edit(a.Cluster, owed, func(o *fleetv1alpha1.OwedJob) { o.Spec.Finished = false })
		migrate.delete(wasBehind)
		a.comeBack()
		memory.Delete[fleetv1alpha1.OwedJob](a.Cluster, owed)
		memory.Pass(time.Second)
		assert.NotContains(t, a.written(), "jobs")
		assert.Equal(t, "v2", web.version())
	})
}

func TestNothingOvertakesAnOwedJobThatTheCatalogHasYetToSee(t *testing.T) {
	duringAbsence(t, func(t *testing.T, a *absence) {
		caughtUp := make(chan struct{})
		a.Intercept(func(r memory.Request) error {
			if r.Resource == "owedjobs" && r.Verb == "watch" {
				select {
				case <-caughtUp:
				case <-r.Context.Done():
				}
			}
			return nil
		})
		memory.Pass(time.Second)
		web, migrate, _ := a.upgrade()
		removal := migrate.delete(wasBehind)
		a.comeBack()
		memory.Pass(time.Minute)
		close(caughtUp)
		memory.Pass(2 * time.Second)
		assert.Equal(t, []string{"v2", "v1"}, []string{migrate.version(), web.version()})
		assert.Equal(t, corev1alpha1.WaitingForTurn, a.deliverer.Removal("oslo", removal).Status)
	})
}

func TestAWorkloadWaitsAMomentForANewJobToBeOwedWhileTheMemberIsNotYetReady(t *testing.T) {
	for name, isOwed := range map[string]bool{"it is owed": true, "it is never owed": false} {
		t.Run(name, func(t *testing.T) {
			duringAbsence(t, func(t *testing.T, a *absence) {
				web := a.put("Deployment", "web", "v1")
				a.SetReady("oslo", corev1.ConditionFalse)
				a.comeBack()
				memory.Pass(time.Minute)
				migrate := a.put("Job", "migrate", "v2")
				a.edit(web, "v2")
				if assert.Equal(t, "v1", web.version()); isOwed {
					a.owe(migrate, "")
				}
				memory.Pass(owingLag)
				assert.Equal(t, !isOwed, web.version() == "v2")
			})
		})
	}
}

func TestWithNothingOwedFollowersComeBeforeWorkloadsAndRemovalsLast(t *testing.T) {
	duringAbsence(t, func(t *testing.T, a *absence) {
		settings, old := a.put("ConfigMap", "settings", "v1"), a.put("Deployment", "old", "v1")
		web := a.put("Deployment", "web", "v1", settings)
		a.comeBack()
		a.leave()
		old.delete(wasBehind)
		a.edit(web, "v2")
		a.edit(settings, "v2")

		a.written()
		a.setRefusal(func(r memory.Request) error {
			if r.Verb == "update" {
				<-time.After(map[string]time.Duration{"configmaps": 3 * time.Second, "deployments": time.Second}[r.Resource])
			}
			return nil
		})
		a.comeBack()
		memory.Pass(5 * time.Second)
		assert.Equal(t, "update configmaps, update deployments, delete deployments", a.written())
	})
}
