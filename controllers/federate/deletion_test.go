package federate

import (
	"context"
	"fmt"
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

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/catalog"
	"github.com/flotilla-sh/flotilla/controllers/deliver"
	"github.com/flotilla-sh/flotilla/controllers/kinds"
	"github.com/flotilla-sh/flotilla/controllers/queue"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/test/memory"
)

// slowFleet is a hub whose members lima and oslo run web and its ConfigMap, and carry out no Removal until the test says so.
type slowFleet struct {
	*memory.Hub
	obedient
	t    *testing.T
	stop func()

	mu      sync.Mutex
	results map[string]deliver.Result
	notify  func(resource.Ref, queue.Priority)
}

func newSlowFleet(t *testing.T) *slowFleet {
	f := &slowFleet{t: t, results: map[string]deliver.Result{}, Hub: memory.NewHub(t, memory.Member("lima"), memory.Member("oslo"),
		memory.Policy("schedulingMode: Duplicate"), memory.Deployment("web"), `{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}}`)}
	f.start()
	t.Cleanup(func() { f.stop() })
	return f
}

func (f *slowFleet) start() {
	c := newController(f.Hub)
	c.Copies = f
	ctx, cancel := context.WithCancel(f.t.Context())
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(f.t, c.Start(ctx)) })
	f.stop = func() {
		cancel()
		running.Wait()
	}
	memory.Pass(time.Second)
}

func (f *slowFleet) Subscribe(notify func(resource.Ref, queue.Priority)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.notify = notify
}

func (f *slowFleet) State(member string, ref resource.Ref, federated corev1alpha1.GenericFederatedObject) deliver.CopyState {
	if !f.Catalog.Member(member).IsReady() {
		return deliver.CopyState{}
	}
	return f.obedient.State(member, ref, federated)
}

func (f *slowFleet) Removal(member string, _ *fleetv1alpha1.Removal) deliver.CopyState {
	f.mu.Lock()
	defer f.mu.Unlock()
	result, tried := f.results[member]
	return deliver.CopyState{Reachable: true, Tried: tried, Result: result}
}

func (f *slowFleet) answer(result deliver.Result, members ...string) {
	f.mu.Lock()
	for _, member := range members {
		f.results[member] = result
	}
	f.notify(webRef, queue.Normal)
	f.mu.Unlock()
	memory.Pass(100 * time.Millisecond)
}

// orders has one line for each Removal of web, such as "lima:release oslo:behind".
func (f *slowFleet) orders() (lines []string) {
	memory.Pass(200 * time.Millisecond)
	for _, removal := range f.Catalog.Removals(webRef) {
		var words []string
		for _, order := range removal.Spec.Members {
			word := order.Cluster
			if order.Release {
				word += ":release"
			}
			if order.Behind {
				word += ":behind"
			}
			words = append(words, word)
		}
		lines = append(lines, strings.Join(words, " "))
	}
	return lines
}

func (f *slowFleet) federated() *corev1alpha1.FederatedObject {
	return memory.Get[corev1alpha1.FederatedObject](f.Cluster, webFederated)
}

func (f *slowFleet) editWeb(edit func(*appsv1.Deployment)) { memory.Edit(f.Cluster, "web", edit) }
func (f *slowFleet) deleteWeb()                            { memory.Delete[appsv1.Deployment](f.Cluster, "web") }

func (f *slowFleet) replaceWeb() {
	f.deleteWeb()
	f.Create(memory.Deployment("web"))
	memory.Pass(time.Second)
}

func (f *slowFleet) orphanWeb() {
	f.editWeb(func(d *appsv1.Deployment) {
		d.Annotations = map[string]string{corev1alpha1.OrphanAnnotation: corev1alpha1.OrphanAll}
	})
}

// disownWeb does what the garbage collector does for "kubectl delete --cascade=orphan".
func (f *slowFleet) disownWeb() {
	memory.Edit(f.Cluster, webFederated, func(o *corev1alpha1.FederatedObject) { o.OwnerReferences = nil })
}

// holdBack keeps the changes to a resource from the catalog, until the result is called.
func (f *slowFleet) holdBack(name string) (catchUp func()) {
	caughtUp := make(chan struct{})
	f.Intercept(func(r memory.Request) error {
		if r.Resource == name && r.Verb == "watch" {
			select {
			case <-caughtUp:
			case <-r.Context.Done():
			}
		}
		return nil
	})
	memory.Pass(time.Second)
	return func() {
		memory.Pass(5 * time.Second)
		close(caughtUp)
	}
}

func addOldFinalizer(hub *memory.Hub) {
	memory.Edit(hub.Cluster, "web", func(d *appsv1.Deployment) { d.Finalizers = append(d.Finalizers, corev1alpha1.FederateFinalizer) })
}

func TestWhatBecomesARemoval(t *testing.T) {
	deleted, released := []string{"lima oslo"}, []string{"lima:release oslo:release"}
	editType := func(f *slowFleet, edit func(*corev1alpha1.APIResource)) {
		memory.Edit(f.Cluster, "deployments.apps", func(c *corev1alpha1.FederatedTypeConfig) { edit(&c.Spec.SourceType) })
	}
	deleteType := func(f *slowFleet) {
		memory.Edit(f.Cluster, "deployments.apps", func(c *corev1alpha1.FederatedTypeConfig) { c.Finalizers = []string{kinds.Finalizer} })
		memory.Delete[corev1alpha1.FederatedTypeConfig](f.Cluster, "deployments.apps")
	}
	tests := map[string]struct {
		act  func(*slowFleet)
		want []string
		// federated says that a living source has a federated object in the end.
		federated bool
	}{
		"a deletion":                 {act: (*slowFleet).deleteWeb, want: deleted},
		"a new source of the name":   {act: (*slowFleet).replaceWeb, want: deleted, federated: true},
		"one while the hub was down": {want: deleted, federated: true, act: func(f *slowFleet) { f.stop(); f.replaceWeb(); f.start() }},
		"a deletion that another's finalizer holds": {want: deleted, act: func(f *slowFleet) {
			f.editWeb(func(d *appsv1.Deployment) { d.Finalizers = []string{"example.com/hold"} })
			f.deleteWeb()
		}},
		"a deletion of which the garbage collector tells first": {want: deleted, act: func(f *slowFleet) {
			defer f.holdBack("deployments")()
			f.deleteWeb()
			memory.Delete[corev1alpha1.FederatedObject](f.Cluster, webFederated)
			assert.Equal(f.t, deleted, f.orders())
		}},
		"a deletion while the federated object is made again": {want: deleted, act: func(f *slowFleet) {
			f.Intercept(memory.Refuse("federatedobjects", "create"))
			memory.Delete[corev1alpha1.FederatedObject](f.Cluster, webFederated)
			memory.Pass(time.Second)
			f.deleteWeb()
		}},
		"a deletion with a restart before the order is stored": {want: deleted, federated: true, act: func(f *slowFleet) {
			f.Intercept(memory.Refuse("removals", "create"))
			f.replaceWeb()
			f.stop()
			f.Intercept(nil)
			f.start()
		}},
		"a deletion with a restart after it": {want: deleted, federated: true, act: func(f *slowFleet) {
			f.Intercept(memory.Refuse("federatedobjects", "update"))
			f.replaceWeb()
			f.stop()
			f.Intercept(nil)
			f.start()
		}},
		"a deletion along with the type config": {want: deleted, act: func(f *slowFleet) { f.stop(); f.deleteWeb(); deleteType(f); memory.Pass(time.Second); f.start() }},
		"an orphan policy":                      {want: released, act: func(f *slowFleet) { f.orphanWeb(); memory.Pass(time.Second); f.deleteWeb() }},
		"an orphaning that the hub missed": {want: released, act: func(f *slowFleet) {
			f.stop()
			f.disownWeb()
			f.deleteWeb()
			f.start()
		}},
		"an orphaning that the hub sees before the deletion": {want: released, act: func(f *slowFleet) {
			defer f.holdBack("deployments")()
			f.editWeb(func(d *appsv1.Deployment) { d.Finalizers = []string{metav1.FinalizerOrphanDependents} })
			f.deleteWeb()
			f.disownWeb()
			memory.Pass(time.Second)
			f.editWeb(func(d *appsv1.Deployment) { d.Finalizers = nil })
		}},
		"a source that an earlier release held": {want: released, act: func(f *slowFleet) {
			f.stop()
			addOldFinalizer(f.Hub)
			f.orphanWeb()
			f.deleteWeb()
			f.start()
			assert.Nil(f.t, memory.Get[appsv1.Deployment](f.Cluster, "web"))
		}},
		"what an earlier release had yet to withdraw": {want: []string{"oslo:behind"}, act: func(f *slowFleet) {
			f.stop()
			f.SetReady("oslo", corev1.ConditionFalse)
			addOldFinalizer(f.Hub)
			f.deleteWeb()
			memory.Edit(f.Cluster, webFederated, func(o *corev1alpha1.FederatedObject) {
				o.Spec = corev1alpha1.GenericFederatedObjectSpec{Template: o.Spec.Template, Withdrawn: []corev1alpha1.Withdrawal{{Cluster: "oslo", SourceDeleted: true}}}
			})
			memory.Pass(time.Second)
			f.start()
			assert.Nil(f.t, memory.Get[appsv1.Deployment](f.Cluster, "web"))
		}},
		"not the upgrade of a living source": {federated: true, act: func(f *slowFleet) {
			addOldFinalizer(f.Hub)
			memory.Pass(time.Second)
			assert.Empty(f.t, memory.Get[appsv1.Deployment](f.Cluster, "web").Finalizers)
		}},
		"not a lost owner":          {federated: true, act: (*slowFleet).disownWeb},
		"not a deleted type config": {act: deleteType},
		"not a type config that lists another kind": {federated: true, act: func(f *slowFleet) {
			editType(f, func(kind *corev1alpha1.APIResource) { kind.PluralName = "statefulsets" })
		}},
		"not a federated object that is deleted while the type config lists another kind": {federated: true, act: func(f *slowFleet) {
			editType(f, func(kind *corev1alpha1.APIResource) { kind.PluralName = "statefulsets" })
			memory.Pass(time.Second)
			memory.Delete[corev1alpha1.FederatedObject](f.Cluster, webFederated)
			memory.Pass(time.Second)
			editType(f, func(kind *corev1alpha1.APIResource) { kind.PluralName = "deployments" })
		}},
		"not a type config with a version that is not served": {federated: true, act: func(f *slowFleet) {
			f.Intercept(func(r memory.Request) error {
				if r.Version == "v2" {
					return apierrors.NewNotFound(schema.GroupResource{}, "")
				}
				return nil
			})
			editType(f, func(kind *corev1alpha1.APIResource) { kind.Version = "v2" })
		}},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newSlowFleet(t)
				tt.act(f)
				memory.Pass(time.Minute)
				assert.Equal(t, tt.want, f.orders())
				if !tt.federated {
					assert.Nil(t, f.federated())
					return
				}
				assert.Equal(t, []string{"lima", "oslo"}, placed(t, f.Hub, webFederated))
				assert.True(t, metav1.IsControlledBy(f.federated(), memory.Get[appsv1.Deployment](f.Cluster, "web")))
				assert.Nil(t, f.federated().DeletionTimestamp)
			})
		})
	}
}

func TestTheResourcesOfACRDThatWasDeletedUnseenAreRemoved(t *testing.T) {
	const gadgets = `group: example.com, version: v1, kind: Gadget, pluralName: gadgets, scope: Namespaced`
	for crds, want := range map[string]int{"": 1, `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: other}, spec: {group: example.com, names: {kind: Gadget}}}`: 0} {
		synctest.Test(t, func(t *testing.T) {
			hub := memory.NewHub(t, memory.Member("oslo"))
			hub.Intercept(func(r memory.Request) error {
				if r.Resource == "gadgets" {
					return apierrors.NewNotFound(schema.GroupResource{}, "")
				}
				return nil
			})
			if crds != "" {
				hub.Create(crds)
			}
			hub.Create(`{kind: FederatedTypeConfig, metadata: {name: gadgets.example.com}, spec: {sourceType: {`+gadgets+`}}}`, fmt.Sprintf(
				`{kind: FederatedObject, metadata: {name: one, finalizers: [%s], annotations: {%s: uid}, ownerReferences: [{apiVersion: example.com/v1, kind: Gadget, name: one, uid: uid, controller: true}]},
				spec: {template: {apiVersion: example.com/v1, kind: Gadget, metadata: {name: one}}, placements: [{controller: mine, placement: [{cluster: oslo}]}]}}`,
				corev1alpha1.SyncFinalizer, corev1alpha1.SourceUIDAnnotation))
			f := &slowFleet{t: t, Hub: hub}
			f.start()
			defer f.stop()
			memory.Pass(time.Minute)
			assert.Len(t, hub.Catalog.AllRemovals(), want)
			assert.Len(t, hub.Catalog.FederatedOfKind(schema.GroupKind{Group: "example.com", Kind: "Gadget"}), 1-want)
		})
	}
}

func TestAnOrphansFollowersAreLeftRunningToo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newSlowFleet(t)
		f.stop()
		f.disownWeb()
		f.deleteWeb()
		memory.Pass(time.Hour)
		var seen []corev1alpha1.Withdrawal
		f.Catalog.Subscribe(func(change catalog.Change) {
			if change.After != nil && change.Ref.Name == "settings" && len(change.After.GetSpec().Withdrawn) > 0 {
				seen = change.After.GetSpec().Withdrawn
			}
		})
		f.start()
		assert.Equal(t, []corev1alpha1.Withdrawal{{Cluster: "lima", Release: true}, {Cluster: "oslo", Release: true}}, seen)
		assert.Nil(t, f.federated())
	})
}

func TestAJobThatIsDeletedWithoutItsDependentsLeavesOnlyItsPods(t *testing.T) {
	for policy, wantReleased := range map[string]bool{"": false, corev1alpha1.OrphanAdopted: false, corev1alpha1.OrphanAll: true} {
		t.Run("orphan="+policy, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newSlowFleet(t)
				f.Create(fmt.Sprintf(`{apiVersion: batch/v1, kind: Job, metadata: {name: migrate, labels: {%s: main}}}`, corev1alpha1.PropagationPolicyNameLabel))
				memory.Edit(f.Cluster, "migrate", func(job *batchv1.Job) {
					job.Finalizers = []string{metav1.FinalizerOrphanDependents}
					if policy != "" {
						job.Annotations = map[string]string{corev1alpha1.OrphanAnnotation: policy}
					}
				})
				memory.Pass(time.Second)
				memory.Delete[batchv1.Job](f.Cluster, "migrate")
				memory.Pass(time.Second)

				removals := f.Catalog.AllRemovals()
				require.Len(t, removals, 1)
				assert.Equal(t, wantReleased, removals[0].Spec.Members[0].Release)
				assert.Equal(t, !wantReleased, removals[0].Spec.OrphanPods)
				assert.Equal(t, policy == corev1alpha1.OrphanAdopted, removals[0].Spec.ReleaseAdopted)
			})
		})
	}
}

func TestARemovalShowsWhatIsLeftAndEndsWithIt(t *testing.T) {
	gone := deliver.Result{Gone: true}
	synctest.Test(t, func(t *testing.T) {
		f := newSlowFleet(t)
		f.deleteWeb()
		f.orders()
		writes := f.Writes()
		f.answer(gone, "lima")
		f.answer(deliver.Result{Status: corev1alpha1.WaitingForRemoval, Message: "It waits."}, "oslo")
		assert.Equal(t, writes, f.Writes(), "a young Removal waits for all current members")

		memory.Pass(slowRemoval)
		assert.Equal(t, []string{"oslo"}, f.orders())
		waiting := []fleetv1alpha1.MemberStatus{{Cluster: "oslo", Reason: string(corev1alpha1.WaitingForRemoval), Message: "It waits."}}
		assert.Equal(t, waiting, f.Catalog.Removals(webRef)[0].Status.Members)

		writes = f.Writes()
		f.stop()
		clear(f.results)
		f.start()
		memory.Pass(time.Hour)
		assert.Equal(t, writes, f.Writes(), "nothing is written on a restart or at rest")

		f.SetReady("oslo", corev1.ConditionFalse)
		assert.Equal(t, []string{"oslo:behind"}, f.orders())
		f.SetReady("oslo", corev1.ConditionTrue)
		assert.Equal(t, []string{"oslo:behind"}, f.orders())
		f.answer(gone, "oslo")
		assert.Empty(t, f.orders())
	})
}

func TestAMemberThatLeavesTakesItsOrdersAlong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newSlowFleet(t)
		f.deleteWeb()
		require.Equal(t, []string{"lima oslo"}, f.orders())
		memory.Edit(f.Cluster, "oslo", func(member *corev1alpha1.FederatedCluster) { member.Finalizers = nil })
		memory.Delete[corev1alpha1.FederatedCluster](f.Cluster, "oslo")
		f.Create(memory.Member("oslo"))
		assert.Equal(t, []string{"lima"}, f.orders())
	})
}

func TestALongAbsenceKeepsOneOrderForEachName(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newSlowFleet(t)
		f.answer(deliver.Result{Gone: true}, "lima")
		f.SetReady("oslo", corev1.ConditionFalse)
		for range 5 {
			f.replaceWeb()
		}
		assert.Equal(t, []string{"oslo:behind"}, f.orders())

		f.orphanWeb()
		memory.Pass(time.Second)
		f.replaceWeb()
		assert.Equal(t, []string{"oslo:behind", "oslo:release:behind"}, f.orders(), "but for those with another effect")
	})
}

func TestADeletionInTheForegroundWaitsForTheCurrentMembersOnly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newSlowFleet(t)
		f.SetReady("oslo", corev1.ConditionFalse)
		f.editWeb(func(d *appsv1.Deployment) { d.Finalizers = []string{metav1.FinalizerDeleteDependents} })
		f.deleteWeb()
		memory.Pass(time.Hour)
		assert.Empty(t, resource.Involved(&f.federated().Spec), "the garbage collector waits for it")

		f.answer(deliver.Result{Gone: true}, "lima")
		assert.Equal(t, []string{"oslo:behind"}, f.orders())
		assert.Nil(t, f.federated())
	})
}

func TestADeletionCostsFiveWrites(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hub := start(t, memory.Member("lima"), memory.Member("oslo"), memory.Policy("schedulingMode: Duplicate"), memory.Deployment("web"))
		writes := hub.Writes()
		memory.Delete[appsv1.Deployment](hub.Cluster, "web")
		memory.Pass(time.Minute)
		assert.Equal(t, 5, hub.Writes()-writes, "the user's own, and two each for the federated object and the Removal")
		assert.Empty(t, hub.Catalog.AllRemovals())
	})
}
