package deliver

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/yaml"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/test/memory"
)

const (
	webManifest       = `{apiVersion: apps/v1, kind: Deployment, metadata: {name: web, namespace: shop}, spec: {template: {spec: {volumes: [{name: v, persistentVolumeClaim: {claimName: data}}]}}}}`
	claimManifest     = `{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data, namespace: shop}}`
	namespaceManifest = `{apiVersion: v1, kind: Namespace, metadata: {name: shop}}`
	jobManifest       = `{apiVersion: batch/v1, kind: Job, metadata: {name: migrate, namespace: shop}}`
	dbManifest        = `{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: db, namespace: shop},
  spec: {persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete}, volumeClaimTemplates: [{metadata: {name: data}}]}}`
	dbClaimManifest = `{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data-db-0, namespace: shop}}`
)

// life takes one name through the steps that a user and the federate controller take, for member oslo.
type life struct {
	*testFleet
	manifest string
	object   *unstructured.Unstructured
	resource schema.GroupVersionResource
	// uid is that of the latest source.
	uid         types.UID
	orphansPods bool
}

func (f *testFleet) lifeOf(manifest string) *life {
	l := &life{testFleet: f, manifest: manifest, object: &unstructured.Unstructured{}}
	require.NoError(f.t, yaml.Unmarshal([]byte(manifest), &l.object.Object))
	l.resource, _ = meta.UnsafeGuessKindToResource(l.object.GroupVersionKind())
	return l
}

func (l *life) in(cluster *memory.Cluster) dynamic.ResourceInterface {
	return cluster.Dynamic.Resource(l.resource).Namespace(l.object.GetNamespace())
}

func (l *life) createSource() *life {
	source, err := l.in(l.Cluster).Create(l.t.Context(), l.object, metav1.CreateOptions{})
	require.NoError(l.t, err)
	l.uid = source.GetUID()
	return l
}

func (l *life) federate() *life {
	kind := "FederatedObject"
	if l.object.GetNamespace() == "" {
		kind = "ClusterFederatedObject"
	}
	l.Create(fmt.Sprintf(`{kind: %s, metadata: {name: %s, annotations: {%s: %q}}, spec: {placements: [{controller: test, placement: [{cluster: oslo}]}], template: %s}}`,
		kind, l.object.GetName(), corev1alpha1.SourceUIDAnnotation, l.uid, l.manifest))
	memory.Pass(time.Minute)
	return l
}

func (l *life) deleteSource() {
	require.NoError(l.t, l.in(l.Cluster).Delete(l.t.Context(), l.object.GetName(), metav1.DeleteOptions{}))
}

// order stores the Removal for a source.
func (l *life) order(source types.UID, entry fleetv1alpha1.RemovalMember) *fleetv1alpha1.Removal {
	entry.Cluster, entry.UID = "oslo", l.Catalog.Member("oslo").UID
	removal := &fleetv1alpha1.Removal{ObjectMeta: metav1.ObjectMeta{Name: string(source)}, Spec: fleetv1alpha1.RemovalSpec{
		OrphanPods: l.orphansPods, Members: []fleetv1alpha1.RemovalMember{entry},
		Object: fleetv1alpha1.DeletedObject{
			Group: l.resource.Group, Version: l.resource.Version, Resource: l.resource.Resource, Kind: l.object.GetKind(),
			Namespace: l.object.GetNamespace(), Name: l.object.GetName(), UID: source,
		},
	}}
	require.NoError(l.t, l.Client.Create(l.t.Context(), removal))
	memory.Pass(time.Second)
	return removal
}

func (l *life) dropFederated() {
	require.NoError(l.t, l.Client.Delete(l.t.Context(), resource.NewFederated(l.object.GetNamespace(), l.object.GetName())))
	memory.Pass(time.Second)
}

func (l *life) delete(entry fleetv1alpha1.RemovalMember) *fleetv1alpha1.Removal {
	l.deleteSource()
	removal := l.order(l.uid, entry)
	l.dropFederated()
	return removal
}

// remake deletes the source and makes it again before the order is stored. The new one has no federated object yet.
func (l *life) remake(behind bool) *fleetv1alpha1.Removal {
	deleted := l.uid
	l.deleteSource()
	l.createSource()
	memory.Pass(time.Second)
	removal := l.order(deleted, fleetv1alpha1.RemovalMember{Behind: behind})
	require.NoError(l.t, l.Client.Delete(l.t.Context(), resource.NewFederated(l.object.GetNamespace(), l.object.GetName())))
	return removal
}

// live returns the object in oslo, or nil.
func (l *life) live() *unstructured.Unstructured {
	live, err := l.in(l.members["oslo"]).Get(l.t.Context(), l.object.GetName(), metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	require.NoError(l.t, err)
	return live
}

func (l *life) state() CopyState {
	ref := resource.RefOf(l.object)
	return l.deliverer.State("oslo", ref, l.Catalog.Federated(ref))
}

func (f *testFleet) done(removal *fleetv1alpha1.Removal) bool {
	return f.deliverer.Removal("oslo", removal).Gone
}

func setFinalizers(l *life, finalizers ...string) {
	live := l.live()
	live.SetFinalizers(finalizers)
	_, err := l.in(l.members["oslo"]).Update(l.t.Context(), live, metav1.UpdateOptions{})
	require.NoError(l.t, err)
	memory.Pass(time.Minute)
}

// refuseOnce makes the member find the next update of a resource invalid.
func refuseOnce(cluster *memory.Cluster, resource string) {
	refused := false
	cluster.Intercept(func(r memory.Request) error {
		if r.Resource != resource || r.Verb != "update" || refused {
			return nil
		}
		refused = true
		return apierrors.NewInvalid(schema.GroupKind{}, r.Name, nil)
	})
	memory.Pass(time.Second)
}

func TestARemovalTakesTheCopyAndItsFederatedObjectDoesNotBringItBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t, "oslo")
		web := f.lifeOf(webManifest).createSource().federate()
		setFinalizers(web, "example.com/slow")
		web.deleteSource()
		removal := web.order(web.uid, fleetv1alpha1.RemovalMember{})
		assert.Equal(t, "Its deletion waits for finalizer example.com/slow.", f.deliverer.Removal("oslo", removal).Message)
		assert.False(t, f.deliverer.Removal("lima", removal).Reachable)

		setFinalizers(web)
		assert.True(t, f.done(removal))
		require.NoError(t, f.Client.Delete(t.Context(), removal))
		memory.Pass(time.Minute)
		assert.Nil(t, web.live())

		web.dropFederated()
		assert.Empty(t, f.deliverer.session("oslo").orders, "nothing is remembered")
	})
}

func TestADeletedNamespaceTakesItsRestoredCopiesEvenFromAMembersOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t, "oslo")
		namespace := f.lifeOf(namespaceManifest)
		if namespace.live() == nil {
			f.members["oslo"].Create(namespaceManifest)
		}
		namespace.createSource().federate()
		// Each copy loses its federated object without an order, unless it is placed.
		copyOf := func(name string, restored, placed bool) *life {
			l := f.lifeOf(`{apiVersion: v1, kind: ConfigMap, metadata: {name: ` + name + `, namespace: shop}}`).createSource().federate()
			if !placed {
				l.dropFederated()
			}
			if live := l.live(); restored {
				require.NoError(t, unstructured.SetNestedField(live.Object, "true", "metadata", "annotations", restoredAnnotation))
				_, err := l.in(f.members["oslo"]).Update(t.Context(), live, metav1.UpdateOptions{FieldManager: resource.FieldManager})
				require.NoError(t, err)
			}
			return l
		}
		restored, unknown, governed := copyOf("restored", true, false), copyOf("unknown", false, false), copyOf("governed", true, true)
		before := governed.live().GetUID()

		removal := namespace.delete(fleetv1alpha1.RemovalMember{})
		memory.Pass(time.Minute)
		assert.True(t, f.done(removal))
		assert.Nil(t, restored.live())
		assert.NotNil(t, namespace.live())
		assert.NotNil(t, unknown.live())
		assert.Equal(t, before, governed.live().GetUID(), "its own order may spare it")
	})
}

func TestARemovalTakesOnlyWhatItIsFor(t *testing.T) {
	for name, tt := range map[string]struct {
		order func(*life) *fleetv1alpha1.Removal
		// want is the managed label of what stays.
		want string
		goes bool
	}{
		"an order to release": {order: func(l *life) *fleetv1alpha1.Removal { return l.delete(fleetv1alpha1.RemovalMember{Release: true}) }},
		"an order for an earlier source": {want: "true", order: func(l *life) *fleetv1alpha1.Removal {
			return l.order("earlier", fleetv1alpha1.RemovalMember{})
		}},
		"an order for a later source, which never arrived": {goes: true, order: func(l *life) *fleetv1alpha1.Removal {
			l.uid = "later"
			l.deleteSource()
			l.dropFederated()
			return l.order(l.uid, fleetv1alpha1.RemovalMember{})
		}},
		"an order for a later source, when the earlier order is dropped as needless": {goes: true, order: func(l *life) *fleetv1alpha1.Removal {
			l.members["oslo"].Intercept(memory.Refuse("deployments", "delete"))
			first, later := l.delete(fleetv1alpha1.RemovalMember{Behind: true}), l.order("later", fleetv1alpha1.RemovalMember{Behind: true})
			require.NoError(l.t, l.Client.Delete(l.t.Context(), first))
			memory.Pass(time.Second)
			l.members["oslo"].Intercept(nil)
			return later
		}},
		"an order whose type config has gone": {goes: true, order: func(l *life) *fleetv1alpha1.Removal {
			memory.Delete[corev1alpha1.FederatedTypeConfig](l.Cluster, "deployments.apps")
			return l.delete(fleetv1alpha1.RemovalMember{})
		}},
		"a missed order to delete, and a later one to release": {order: func(l *life) *fleetv1alpha1.Removal {
			l.members["oslo"].Intercept(memory.Refuse("deployments", "get"))
			first := l.delete(fleetv1alpha1.RemovalMember{Behind: true})
			l.order("later", fleetv1alpha1.RemovalMember{Behind: true, Release: true})
			l.members["oslo"].Intercept(nil)
			return first
		}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newFleet(t, "oslo")
				web := f.lifeOf(webManifest).createSource().federate()
				before, removal := web.live(), tt.order(web)
				memory.Pass(time.Minute)
				assert.True(t, f.done(removal))
				require.Equal(t, tt.goes, web.live() == nil)
				if !tt.goes {
					assert.Equal(t, before.GetUID(), web.live().GetUID())
					assert.Equal(t, tt.want, web.live().GetLabels()[corev1alpha1.ManagedLabel])
				}
			})
		})
	}
}

func TestTheCopyOfAnObjectThatIsMadeAgain(t *testing.T) {
	const service = `{apiVersion: v1, kind: Service, metadata: {name: web, namespace: shop}, spec: {%s}}`
	for name, tt := range map[string]struct {
		manifest, next            string
		behind, refused, keepsUID bool
		notice                    string
	}{
		"is replaced in a current member":                {manifest: webManifest},
		"is replaced in a current member, a claim too":   {manifest: claimManifest},
		"is written over in a member that was behind":    {manifest: webManifest, behind: true, keepsUID: true},
		"is replaced if that member refuses the write":   {manifest: webManifest, behind: true, refused: true},
		"is replaced there if it is a Job":               {manifest: jobManifest, behind: true},
		"is replaced there if it stops being headless":   {manifest: fmt.Sprintf(service, "clusterIP: None"), next: fmt.Sprintf(service, ""), behind: true},
		"is kept and reported there if it is a claim":    {manifest: claimManifest, behind: true, keepsUID: true, notice: health.ReasonDataKept},
		"is kept there though a claim's write is denied": {manifest: claimManifest, behind: true, refused: true, keepsUID: true, notice: health.ReasonDataKept},
		"is written over there if it is a namespace":     {manifest: namespaceManifest, behind: true, keepsUID: true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newFleet(t, "oslo")
				l := f.lifeOf(tt.manifest).createSource().federate()
				before := l.live()
				if tt.refused {
					refuseOnce(f.members["oslo"], l.resource.Resource)
				}
				removal := l.remake(tt.behind)
				if tt.next != "" {
					l.manifest = tt.next
				}
				l.federate()

				assert.True(t, f.done(removal))
				assert.True(t, l.state().Current(), l.state().Message)
				assert.Equal(t, tt.keepsUID, l.live().GetUID() == before.GetUID())
				assert.Equal(t, tt.notice != "", hasNotice(l.state().Notices, health.ReasonDataKept))
				assert.Empty(t, f.strays("oslo"))
			})
		})
	}
}

func TestAClaimIsKeptBeforeTheHubHasSaidThatItsMemberWasBehind(t *testing.T) {
	for name, absence := range map[string]func(f *testFleet) (end func()){
		"the member is not marked Ready yet": func(f *testFleet) func() {
			f.SetReady("oslo", corev1.ConditionFalse)
			return func() {}
		},
		"the order is older than the session": func(f *testFleet) func() {
			f.stopSessions()
			memory.Pass(time.Second)
			return func() { f.Each(f.deliverer.serve) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newFleet(t, "oslo")
				claim := f.lifeOf(claimManifest).createSource().federate()
				before, end := claim.live(), absence(f)
				removal := claim.remake(false)
				end()
				memory.Pass(time.Minute)
				assert.True(t, f.done(removal))
				assert.Equal(t, before.GetUID(), claim.live().GetUID())
				assert.Contains(t, f.strays("oslo"), "PersistentVolumeClaim shop/data", "it is reported while the new claim is placed elsewhere")

				claim.federate()
				assert.True(t, hasNotice(claim.state().Notices, health.ReasonDataKept))
				memory.Edit(f.members["oslo"], "data", func(c *corev1.PersistentVolumeClaim) { delete(c.Annotations, keptDataAnnotation) })
				memory.Pass(time.Minute)
				assert.Empty(t, claim.state().Notices)
			})
		})
	}
}

func TestAClaimThatIsMadeAgainIsKeptWhileItsKindIsNotListed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t, "oslo")
		claim := f.lifeOf(claimManifest).createSource().federate()
		memory.Delete[corev1alpha1.FederatedTypeConfig](f.Cluster, "persistentvolumeclaims")
		memory.Pass(time.Second)
		removal := claim.remake(true)
		memory.Pass(time.Minute)
		assert.NotNil(t, claim.live())
		assert.Contains(t, f.deliverer.Removal("oslo", removal).Message, "It has been made again")

		claim.deleteSource()
		memory.Pass(time.Minute)
		assert.Nil(t, claim.live())
		assert.True(t, f.done(removal))
	})
}

func TestAnOrderCanTakeAJobWithoutItsPods(t *testing.T) {
	for orphanPods, want := range map[bool]metav1.DeletionPropagation{false: metav1.DeletePropagationBackground, true: metav1.DeletePropagationOrphan} {
		synctest.Test(t, func(t *testing.T) {
			f := newFleet(t, "oslo")
			job := f.lifeOf(jobManifest).createSource().federate()
			var options metav1.DeleteOptions
			f.members["oslo"].Intercept(func(r memory.Request) error {
				if r.Verb == "delete" {
					return yaml.Unmarshal(r.Body, &options)
				}
				return nil
			})
			job.orphansPods = orphanPods
			removal := job.delete(fleetv1alpha1.RemovalMember{})
			memory.Pass(time.Minute)
			assert.True(t, f.done(removal))
			assert.Nil(t, job.live())
			assert.Equal(t, &want, options.PropagationPolicy)
		})
	}
}

func TestNoNewCopyStartsOnWhatIsAboutToGo(t *testing.T) {
	for name, manifest := range map[string]string{"persistentvolumeclaim/data": claimManifest, "namespace/shop": namespaceManifest} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newFleet(t, "oslo")
				holder := f.lifeOf(manifest).createSource().federate()
				before, deleted := holder.live(), holder.uid
				setFinalizers(holder, "example.com/slow")
				holder.deleteSource()
				holder.createSource()
				web := f.lifeOf(webManifest).createSource().federate()
				assert.Nil(t, web.live(), "the order has yet to be stored")

				holder.order(deleted, fleetv1alpha1.RemovalMember{})
				holder.dropFederated()
				holder.federate()
				assert.Nil(t, web.live(), "the old copy is terminating")
				assert.Equal(t, "It is created once the deleted "+name+" has gone from the member.", web.state().Message)
				assert.Equal(t, corev1alpha1.WaitingForRemoval, holder.state().Status)

				setFinalizers(holder)
				assert.NotEqual(t, before.GetUID(), holder.live().GetUID())
				assert.True(t, web.state().Current())
			})
		})
	}
}

func TestAWorkloadIsReplacedIfItsPodsWouldKeepADeletedClaimTerminating(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t, "oslo")
		claim, web := f.lifeOf(claimManifest).createSource().federate(), f.lifeOf(webManifest).createSource().federate()
		setFinalizers(claim, "kubernetes.io/pvc-protection")
		claim.remake(false)
		claim.federate()
		web.remake(true)
		web.federate()
		assert.Nil(t, web.live())
		setFinalizers(claim)
		assert.True(t, web.state().Current())
	})
}

func TestWhatIsMadeAgainForOtherMembersTakesNoDataFromOneThatWasBehind(t *testing.T) {
	for name, behind := range map[string]bool{"behind": true, "current": false} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newFleet(t, "oslo")
				namespace, db, claim := f.lifeOf(namespaceManifest).createSource().federate(), f.lifeOf(dbManifest).createSource().federate(), f.lifeOf(dbClaimManifest)
				_, err := claim.in(f.members["oslo"]).Create(t.Context(), claim.object, metav1.CreateOptions{})
				require.NoError(t, err)
				db.remake(behind)
				memory.Pass(time.Minute)
				assert.Nil(t, memory.Get[appsv1.StatefulSet](f.members["oslo"], "db"))
				assert.Equal(t, behind, len(claim.live().GetOwnerReferences()) == 1, "whether the namespace keeps the claim from the garbage collector")

				removal := namespace.remake(behind)
				memory.Pass(time.Minute)
				assert.True(t, f.done(removal))
				assert.Equal(t, behind, namespace.live() != nil, "whether the namespace stays")
			})
		})
	}
}

func TestAnOrderDoesNotWaitForTheRunThatHasReplacedItsCopy(t *testing.T) {
	duringAbsence(t, func(t *testing.T, a *absence) {
		first := a.put("Job", "migrate", "v1")
		a.comeBack()
		a.leave()
		removal := first.delete(fleetv1alpha1.RemovalMember{Behind: true})
		owed := a.owe(a.put("Job", "migrate", "v2"), "")
		a.comeBack()
		memory.Pass(time.Minute)
		assert.Equal(t, fleetv1alpha1.RunRunning, a.run(owed).Reason)
		assert.True(t, a.done(removal))
	})
}

func TestANamespaceAndAnUnjoinWaitForTheOrdersOfTheirContents(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t, "oslo")
		namespace, web := f.lifeOf(namespaceManifest).createSource().federate(), f.lifeOf(webManifest).createSource().federate()
		f.members["oslo"].Intercept(memory.Refuse("deployments", "delete"))
		content, removal := web.delete(fleetv1alpha1.RemovalMember{}), namespace.delete(fleetv1alpha1.RemovalMember{})
		memory.Pass(time.Minute)
		assert.Equal(t, corev1alpha1.DeletionFailed, f.deliverer.Removal("oslo", content).Status)
		assert.Equal(t, awaitingContents.Message, f.deliverer.Removal("oslo", removal).Message)
		assert.Empty(t, f.strays("oslo"), "a copy that has an order is no stray")

		memory.Edit(f.Cluster, "oslo", func(m *corev1alpha1.FederatedCluster) {
			m.Annotations = map[string]string{corev1alpha1.CascadingDeleteAnnotation: "true"}
		})
		memory.Delete[corev1alpha1.FederatedCluster](f.Cluster, "oslo")
		memory.Pass(time.Minute)
		require.NotNil(t, f.Catalog.Member("oslo"))

		f.members["oslo"].Intercept(nil)
		memory.Pass(10 * time.Minute)
		assert.Nil(t, web.live())
		assert.Nil(t, namespace.live())
		assert.Nil(t, f.Catalog.Member("oslo"))
	})
}
