package e2e

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	infrastructurev1alpha1 "github.com/flotilla-sh/flotilla/api/infrastructure/v1alpha1"
	"github.com/flotilla-sh/flotilla/embed"
	"github.com/flotilla-sh/flotilla/test/fleet"
	"github.com/flotilla-sh/flotilla/test/seed"
)

const (
	oneGibibyte = "spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}"
	// databaseClaim is made in each member by StatefulSet db.
	databaseClaim = "claim/data-db-0"
)

// goods are the objects of a chain's namespace. STAMP tells one object of a name from the next. SHAPE is in a field
// that cannot change, so that some of them can be written over the old copy and others cannot.
var goods = map[string]string{
	"configmap/settings": `{apiVersion: v1, kind: ConfigMap, metadata: {name: settings, labels: {stamp: STAMP}}, immutable: true, data: {shape: SHAPE}}`,
	"service/web":        `{apiVersion: v1, kind: Service, metadata: {name: web, labels: {stamp: STAMP}}, spec: {selector: {app: web}, ports: [{port: 80}]}}`,
	"claim/data":         `{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data, labels: {stamp: STAMP}}, ` + oneGibibyte + `}`,
	"job/report": `{apiVersion: batch/v1, kind: Job, metadata: {name: report, labels: {stamp: STAMP}},
		spec: {suspend: true, template: {spec: {restartPolicy: Never, containers: [{name: report, image: report}]}}}}`,
	"deployment/web": `{apiVersion: apps/v1, kind: Deployment, metadata: {name: web, labels: {stamp: STAMP}}, spec: {selector: {matchLabels: {app: web, shape: SHAPE}},
		template: {metadata: {labels: {app: web, shape: SHAPE}}, spec: {containers: [{name: web, image: web}], volumes: [{name: v, persistentVolumeClaim: {claimName: data}}]}}}}`,
	"statefulset/db": `{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: db, labels: {stamp: STAMP}}, spec: {serviceName: SHAPE, selector: {matchLabels: {app: db}},
		persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete}, volumeClaimTemplates: [{metadata: {name: data}, ` + oneGibibyte + `}],
		template: {metadata: {labels: {app: db}}, spec: {containers: [{name: db, image: db}]}}}}`,
}

// lots are the goods that are deleted and made together. A claim that a pod goes on using would stay terminating on one cluster too.
var lots = [][]string{{"configmap/settings"}, {"service/web"}, {"job/report"}, {"statefulset/db"}, {"deployment/web"}, {"claim/data", "deployment/web"}}

var chainNamespaces = []string{"shop", "depot"}

// chain is a fleet whose owner keeps deleting objects and making them again.
type chain struct {
	app
	random *rand.Rand
	stamps int
	// wanted has the hub's objects by namespace, and then by their names in goods.
	wanted map[string]map[string]*unstructured.Unstructured
	// away has the members that are off or paused.
	away map[string]*absence
}

type absence struct {
	paused bool
	// data has the claims with which the member left, by namespace and name.
	data map[[2]string]types.UID
}

func (c *chain) create(namespace string, names ...string) {
	if c.wanted[namespace] == nil {
		c.wanted[namespace] = map[string]*unstructured.Unstructured{}
		labels := map[string]string{"flotilla.sh/propagation-policy": "all"}
		require.NoError(c.t, c.client.Create(c.t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace, Labels: labels}}))
	}
	if slices.Contains(names, "deployment/web") {
		names = append([]string{"claim/data"}, names...)
	}
	for _, name := range names {
		if c.wanted[namespace][name] != nil {
			continue
		}
		c.stamps++
		text := strings.NewReplacer("STAMP", fmt.Sprint("s", c.stamps), "SHAPE", fmt.Sprint("shape-", c.random.IntN(2))).Replace(goods[name])
		object := &unstructured.Unstructured{}
		require.NoError(c.t, yaml.Unmarshal([]byte(c.manifest(text)), &object.Object))
		object.SetNamespace(namespace)
		require.NoError(c.t, c.client.Create(c.t.Context(), object), "a deleted name is free at once")
		c.wanted[namespace][name] = object
	}
}

func (c *chain) delete(namespace string, names ...string) {
	for _, name := range names {
		if object := c.wanted[namespace][name]; object != nil {
			require.NoError(c.t, c.client.Delete(c.t.Context(), object, client.PropagationPolicy(metav1.DeletePropagationBackground)))
			delete(c.wanted[namespace], name)
		}
	}
}

// deleteNamespace waits until it has gone from the hub, whoever is away.
func (c *chain) deleteNamespace(name string) {
	if c.wanted[name] != nil {
		require.NoError(c.t, c.client.Delete(c.t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}))
		awaitAbsent[corev1.Namespace](c.clusterWide(), name)
		delete(c.wanted, name)
	}
}

// contents returns what a member has in a namespace, by kind and name.
func (c *chain) contents(t require.TestingT, member, namespace string) map[string]client.Object {
	found := map[string]client.Object{}
	for kind, list := range map[string]client.ObjectList{
		"configmap": &corev1.ConfigMapList{}, "service": &corev1.ServiceList{}, "claim": &corev1.PersistentVolumeClaimList{}, "pod": &corev1.PodList{},
		"job": &batchv1.JobList{}, "deployment": &appsv1.DeploymentList{}, "statefulset": &appsv1.StatefulSetList{},
	} {
		require.NoError(t, c.fleet.Member(c.t, member).List(c.t.Context(), list, client.InNamespace(namespace)))
		require.NoError(t, meta.EachListItem(list, func(item runtime.Object) error {
			found[kind+"/"+item.(client.Object).GetName()] = item.(client.Object)
			return nil
		}))
	}
	delete(found, "configmap/kube-root-ca.crt")
	return found
}

// awaitCurrent waits until a member has a copy and the pods of each of the hub's objects, no others, and nothing that is terminating.
func (c *chain) awaitCurrent(member string) {
	fleet.Eventually(c.t, func(t *assert.CollectT) {
		for _, namespace := range chainNamespaces {
			var want, got []string
			for name, source := range c.wanted[namespace] {
				want = append(want, name+" "+source.GetLabels()["stamp"])
				if name == "deployment/web" || name == "statefulset/db" {
					want = append(want, "pod of "+source.GetName()+", ready: true")
				}
			}
			contents := c.contents(t, member, namespace)
			for name, object := range contents {
				assert.Nil(t, object.GetDeletionTimestamp(), "%s in %s of %s is terminating", name, namespace, member)
				if pod, isPod := object.(*corev1.Pod); isPod {
					got = append(got, fmt.Sprintf("pod of %s, ready: %t", pod.Labels["app"], sandboxPodIs(pod, corev1.PodReady)))
				} else if name != databaseClaim {
					got = append(got, name+" "+object.GetLabels()["stamp"])
				}
			}
			assert.ElementsMatch(t, want, got, "%s in %s", namespace, member)

			var live corev1.Namespace
			require.NoError(t, client.IgnoreNotFound(c.fleet.Member(c.t, member).Get(c.t.Context(), client.ObjectKey{Name: namespace}, &live)))
			assert.Nil(t, live.DeletionTimestamp, "%s in %s is terminating", namespace, member)
			// A namespace that has been left in the member for the sake of data is the member's own from then on.
			if c.wanted[namespace] == nil {
				assert.Empty(t, live.Labels[corev1alpha1.ManagedLabel], "%s is left over in %s", namespace, member)
			}
		}
	})
}

// data returns a member's claims that belong to objects which are on the hub, so that no earlier order can take them.
func (c *chain) data(member string) map[[2]string]types.UID {
	claims := map[[2]string]types.UID{}
	for namespace, sources := range c.wanted {
		var contents map[string]client.Object
		fleet.Eventually(c.t, func(t *assert.CollectT) { contents = c.contents(t, member, namespace) })
		isCurrent := func(name string) bool {
			return sources[name] != nil && contents[name] != nil && contents[name].GetLabels()["stamp"] == sources[name].GetLabels()["stamp"]
		}
		if isCurrent("claim/data") {
			claims[[2]string{namespace, "claim/data"}] = contents["claim/data"].GetUID()
		}
		if claim := contents[databaseClaim]; isCurrent("statefulset/db") && claim != nil && claim.GetDeletionTimestamp() == nil && metav1.IsControlledBy(claim, contents["statefulset/db"]) {
			claims[[2]string{namespace, databaseClaim}] = claim.GetUID()
		}
	}
	return claims
}

func (c *chain) setAway(member string, paused, away bool) {
	if paused {
		pause := map[bool]string{true: "{}", false: "null"}[away]
		schedulingPatch(c.t, c.client, &corev1alpha1.FederatedCluster{ObjectMeta: metav1.ObjectMeta{Name: member}}, `{"spec": {"pause": `+pause+`}}`)
	} else {
		sandbox := &infrastructurev1alpha1.KinkCluster{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: member}}
		schedulingPatch(c.t, c.client, sandbox, fmt.Sprintf(`{"spec": {"stopped": %t}}`, away))
	}
}

func (c *chain) leave(member string, paused bool) {
	if c.away[member] != nil {
		return
	}
	c.away[member] = &absence{paused, c.data(member)}
	if c.setAway(member, paused, true); paused {
		c.awaitPause(member, corev1alpha1.PauseRequested)
	} else {
		awaitReadiness(c.t, c.fleet, member, false)
	}
}

// comeBack ends an absence. If audited, it waits for the member, which must have kept the data of all that the hub has at this moment.
// Otherwise the next steps overtake its catching up.
func (c *chain) comeBack(member string, audited bool) {
	absence := c.away[member]
	if absence == nil {
		return
	}
	delete(c.away, member)
	c.setAway(member, absence.paused, false)
	awaitObject(c.clusterWide(), member, func(t *assert.CollectT, m *corev1alpha1.FederatedCluster) {
		assert.True(t, m.IsReady() && !m.IsPaused())
	})
	if !audited {
		return
	}
	c.awaitCurrent(member)
	for claim, uid := range absence.data {
		namespace, name := claim[0], claim[1]
		if c.wanted[namespace][strings.Replace(name, databaseClaim, "statefulset/db", 1)] != nil {
			assert.Equal(c.t, uid, c.contents(c.t, member, namespace)[name].GetUID(), "%s in %s of %s has been emptied", name, namespace, member)
		}
	}
}

func TestMembersEndUpAsAskedWhenNamesAreDeletedAndUsedAgain(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(seed.For(t), 0))
	f := fleet.Start(t, embed.Options{Sandboxes: 3, UnreadyAfter: time.Second, FailoverAfter: -1})
	c := &chain{app: newApp(t, f), random: random, wanted: map[string]map[string]*unstructured.Unstructured{}, away: map[string]*absence{}}
	c.apply(`{apiVersion: core.kubeadmiral.io/v1alpha1, kind: ClusterPropagationPolicy, metadata: {name: all}, spec: {schedulingMode: Duplicate}}`)
	everything := slices.Sorted(maps.Keys(goods))
	for _, namespace := range chainNamespaces {
		c.create(namespace, everything...)
	}
	for _, member := range estateMembers {
		c.awaitCurrent(member)
	}

	// The kinds of step are dealt in fixed shares, so that no seed leaves one out.
	round := slices.Concat(slices.Repeat([]string{"replace"}, 16), slices.Repeat([]string{"create", "delete", "replace namespace"}, 4),
		slices.Repeat([]string{"stop", "return", "audited return"}, 2), []string{"pause", "pause", "audited return", "delete namespace", "restart", "restart"})
	steps := slices.Repeat(round, max(1, *modelSteps/2/len(round)))
	random.Shuffle(len(steps), func(i, j int) { steps[i], steps[j] = steps[j], steps[i] })
	for _, step := range steps {
		namespace, lot, member := chainNamespaces[random.IntN(len(chainNamespaces))], lots[random.IntN(len(lots))], estateMembers[random.IntN(3)]
		if away := slices.Sorted(maps.Keys(c.away)); strings.HasSuffix(step, "return") && len(away) > 0 {
			member = away[random.IntN(len(away))]
		} else if len(away) == 0 {
			// Most steps are to meet a member that is behind.
			t.Log("pause", member)
			c.leave(member, true)
		}
		t.Log(step, namespace, lot, member)
		switch step {
		case "replace":
			c.delete(namespace, lot...)
			c.create(namespace, lot...)
		case "create":
			c.create(namespace, everything...)
		case "delete":
			c.delete(namespace, lot...)
		case "replace namespace":
			c.deleteNamespace(namespace)
			c.create(namespace, everything...)
		case "delete namespace":
			c.deleteNamespace(namespace)
		case "pause", "stop":
			c.leave(member, step == "pause")
		case "return", "audited return":
			c.comeBack(member, step == "audited return")
		case "restart":
			f.Restart(t)
			c.client = f.Client
		}
	}

	for _, member := range estateMembers {
		c.comeBack(member, true)
		c.awaitCurrent(member)
	}
	fleet.Eventually(t, func(collect *assert.CollectT) {
		var removals fleetv1alpha1.RemovalList
		var decisions corev1alpha1.FederatedObjectList
		require.NoError(collect, c.client.List(t.Context(), &removals))
		require.NoError(collect, c.client.List(t.Context(), &decisions))
		assert.Empty(collect, removals.Items)
		assert.Len(collect, decisions.Items, len(c.wanted["shop"])+len(c.wanted["depot"]))
		for _, federated := range decisions.Items {
			assert.Nil(collect, federated.DeletionTimestamp, federated.Name)
			hasEntries("member-1=OK member-2=OK member-3=OK")(collect, &federated)
		}
	})
}
