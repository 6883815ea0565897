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
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/embed"
	"github.com/flotilla-sh/flotilla/test/fleet"
	"github.com/flotilla-sh/flotilla/test/seed"
)

// mistakes are the ways to get each part of the manifests wrong. A mistake replaces the
// first text by the second, and one that leaves nothing of an object deletes it.
var mistakes = map[string][][2]string{
	"namespace/shop": {
		{"flotilla.sh/propagation-policy: sites", ""}, {"policy: sites", `policy: ""`}, {"policy: sites", "policy: sties"}, {"propagation-policy", "propegation-policy"},
	},
	"namespace/depot": {{"team: depot", ""}, {"team: depot", "team: deopt"}},
	"policy/sites":    {{"values: [site-", "values: [stie-"}, {"key: site", "key: stie"}, {}},
	"policy/main":     {{"[{cluster: member-", "[{cluster: membre-"}, {}},
	"deployment/web": {
		{"BOUND", ""}, {"BOUND", corev1alpha1.PropagationPolicyNameLabel + ": mian"}, {"BOUND", "kubeadmiral.io/propagation-policy: main"},
		{`"name":"web"`, `"name":"wbe"`}, {`"name":"web"}]`, `"name":"web"}`}, {"kubeadmiral.io/followers", "kubeadmiral.io/folowers"},
		{"annotations: {", "annotations: {kubeadmiral.io/placements: member-1, "},
	},
	"placement":       {{"team: depot", "team: deopt"}, {"pool: depot", "pool: deopt"}, {}},
	"location":        {{"site: site-1", "site: stie-1"}, {"pool: depot", ""}, {}},
	"member/member-1": {{"site: site-1", ""}, {"site: site-1", "site: stie-1"}},
	"member/member-2": {{"site: site-2", ""}},
	"member/member-3": {{"site: site-3", "stie: site-3"}},
}

// estate is three applications, one for each way to bind, with what their owner wants and what the members have run.
type estate struct {
	app
	members  []string
	replicas int
	value    int
	// wrong holds the mistake that stands in each part, and stopped the members that are off.
	wrong   map[string][2]string
	stopped sets.Set[string]
	// ledger has every ready pod, claim and copy that has been seen, and that no order has covered since.
	ledger map[types.UID]ledgerEntry
}

type ledgerEntry struct{ member, kind, namespace, name string }

var estateMembers = []string{"member-1", "member-2", "member-3"}

// part returns one part of the manifests as it was meant.
func (e *estate) part(name string) string {
	var sites, placement []string
	for _, member := range e.members {
		sites = append(sites, strings.Replace(member, "member", "site", 1))
		placement = append(placement, "{cluster: "+member+", preferences: {weight: 1}}")
	}
	if member, ok := strings.CutPrefix(name, "member/"); ok {
		return fmt.Sprintf(`{apiVersion: core.kubeadmiral.io/v1alpha1, kind: FederatedCluster, metadata: {name: %s, labels: {site: %s}}}`, member, strings.Replace(member, "member", "site", 1))
	}
	return map[string]string{
		"namespace/shop":  `{apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {flotilla.sh/propagation-policy: sites}}}`,
		"namespace/depot": `{apiVersion: v1, kind: Namespace, metadata: {name: depot, labels: {team: depot}}}`,
		"policy/sites": `{apiVersion: core.kubeadmiral.io/v1alpha1, kind: ClusterPropagationPolicy, metadata: {name: sites}, spec: {schedulingMode: Duplicate,
			clusterAffinity: [{matchExpressions: [{key: site, operator: In, values: [` + strings.Join(sites, ", ") + `]}]}]}}`,
		"policy/main": `{apiVersion: core.kubeadmiral.io/v1alpha1, kind: PropagationPolicy, metadata: {name: main, namespace: NS},
			spec: {schedulingMode: Divide, placement: [` + strings.Join(placement, ", ") + `]}}`,
		"deployment/web": strings.Replace(appDeployment("web", e.replicas, "volumes: [{name: v, configMap: {name: settings}}]"),
			"labels: {BOUND}", `labels: {BOUND}, annotations: {kubeadmiral.io/followers: '[{"kind":"Service","name":"web"}]'}`, 1),
		"placement": `{apiVersion: scheduling.kcp.io/v1alpha1, kind: Placement, metadata: {name: depot},
			spec: {locationSelectors: [{matchLabels: {pool: depot}}], namespaceSelector: {matchLabels: {team: depot}}}}`,
		"location": `{apiVersion: scheduling.kcp.io/v1alpha1, kind: Location, metadata: {name: depot, labels: {pool: depot}}, spec: {instanceSelector: {matchLabels: {site: site-1}}}}`,
	}[name]
}

// write applies a part with the mistake that stands in it. The hub may refuse a mistake.
func (e *estate) write(name string) {
	mistake, mistaken := e.wrong[name]
	switch text := e.part(name); {
	case !mistaken:
		e.apply(text)
	case mistake[0] == "":
		object := &unstructured.Unstructured{}
		require.NoError(e.t, yaml.Unmarshal([]byte(e.manifest(text)), &object.Object))
		require.NoError(e.t, client.IgnoreNotFound(e.client.Delete(e.t.Context(), object)))
	default:
		require.Contains(e.t, text, mistake[0])
		if _, err := e.fleet.TryApply(e.t, e.namespace, e.manifest(strings.Replace(text, mistake[0], mistake[1], 1))); err != nil {
			require.ErrorContains(e.t, err, "kubeadmiral.io/", "only an annotation that cannot be read is refused")
		}
	}
}

func (e *estate) writeSettings() {
	for _, namespace := range []string{"shop", "depot", e.namespace} {
		e.apply(fmt.Sprintf(`{apiVersion: v1, kind: ConfigMap, metadata: {name: settings, namespace: %s}, data: {value: "%d"}}`, namespace, e.value))
	}
}

// holdings lists a member's ready pods, and its claims and copies that are not being deleted.
func (e *estate) holdings(c require.TestingT, member string) map[types.UID]ledgerEntry {
	found := map[types.UID]ledgerEntry{}
	for kind, list := range map[string]client.ObjectList{
		"pod": &corev1.PodList{}, "claim": &corev1.PersistentVolumeClaimList{}, "service": &corev1.ServiceList{}, "configmap": &corev1.ConfigMapList{},
	} {
		require.NoError(c, e.fleet.Member(e.t, member).List(e.t.Context(), list))
		require.NoError(c, meta.EachListItem(list, func(item runtime.Object) error {
			object := item.(client.Object)
			pod, isPod := item.(*corev1.Pod)
			if object.GetDeletionTimestamp() == nil && (!isPod || sandboxPodIs(pod, corev1.PodReady) || e.ledger[pod.UID].name != "") {
				found[object.GetUID()] = ledgerEntry{member, kind, object.GetNamespace(), object.GetName()}
			}
			return nil
		}))
	}
	return found
}

// audit fails if a member that answers has lost anything in the ledger, and adds what is new.
func (e *estate) audit(step string) {
	e.awaitIdle()
	for _, member := range sets.List(sets.New(estateMembers...).Difference(e.stopped)) {
		var found map[types.UID]ledgerEntry
		fleet.Eventually(e.t, func(c *assert.CollectT) { found = e.holdings(c, member) })
		for uid, entry := range e.ledger {
			_, there := found[uid]
			require.True(e.t, there || entry.member != member, "%v went without an order, after: %s", entry, step)
		}
		maps.Copy(e.ledger, found)
	}
}

// release takes what an order covers off the ledger. No order here covers a claim.
func (e *estate) release(covered func(ledgerEntry) bool) {
	maps.DeleteFunc(e.ledger, func(_ types.UID, entry ledgerEntry) bool { return entry.kind != "claim" && covered(entry) })
}

func (e *estate) switchOff(member string, off bool) {
	if failoverStop(e.t, e.fleet, member, off); off {
		e.stopped.Insert(member)
	} else {
		e.stopped.Delete(member)
	}
}

// mend ends every outage and mistake, and waits until the members run what is wanted.
func (e *estate) mend() {
	for member := range e.stopped {
		e.switchOff(member, false)
	}
	clear(e.wrong)
	for _, name := range slices.Sorted(maps.Keys(mistakes)) {
		e.write(name)
	}
	fleet.Eventually(e.t, func(c *assert.CollectT) {
		want, got := map[string]int{"depot in member-1": 1, e.namespace: e.replicas}, map[string]int{}
		for _, member := range estateMembers {
			chosen := slices.Contains(e.members, member)
			if chosen {
				want["shop in "+member] = 1
			}
			for _, entry := range e.holdings(c, member) {
				switch {
				case entry.kind == "pod" && entry.namespace == e.namespace && chosen:
					got[e.namespace]++
				case entry.kind == "pod":
					got[entry.namespace+" in "+member]++
				case entry.name == "settings":
					var settings corev1.ConfigMap
					require.NoError(c, e.fleet.Member(e.t, member).Get(e.t.Context(), client.ObjectKey{Namespace: entry.namespace, Name: entry.name}, &settings))
					assert.Equal(c, fmt.Sprint(e.value), settings.Data["value"], entry)
				}
			}
		}
		assert.Equal(c, want, got)

		var decisions corev1alpha1.FederatedObjectList
		require.NoError(c, e.client.List(e.t.Context(), &decisions))
		for _, federated := range decisions.Items {
			spec := federated.Spec
			assert.Zero(c, len(spec.Held)+len(spec.Withdrawn)+len(spec.Frozen)+len(spec.Problems), "%s/%s: %v %v %v %v",
				federated.Namespace, federated.Name, spec.Held, spec.Withdrawn, spec.Frozen, spec.Problems)
		}
	})
}

// order gives a clear order on a mended estate, so that it is plain what the order covers.
func (e *estate) order(random *rand.Rand) string {
	e.mend()
	e.audit("mending everything")
	defer e.mend()
	switch random.IntN(4) {
	case 0:
		e.replicas = 1 + random.IntN(e.replicas)
		e.release(func(entry ledgerEntry) bool { return entry.namespace == e.namespace })
		return fmt.Sprint("scaling down to ", e.replicas)
	case 1:
		e.wrong["namespace/shop"] = mistakes["namespace/shop"][0]
		e.write("namespace/shop")
		e.viewCommand("withdraw", "namespace/shop").Must(e.t)
		e.release(func(entry ledgerEntry) bool { return entry.namespace == "shop" })
		return "withdrawing shop"
	}
	chosen := 1 + random.IntN(7)
	e.members = slices.DeleteFunc(slices.Clone(estateMembers), func(member string) bool { return chosen>>slices.Index(estateMembers, member)&1 == 0 })
	e.release(func(entry ledgerEntry) bool {
		return entry.namespace != "depot" && !slices.Contains(e.members, entry.member)
	})
	return fmt.Sprint("choosing ", e.members)
}

// shuffledSteps deals the kinds of step in fixed shares, so that no seed leaves one out.
func shuffledSteps(random *rand.Rand, count int) []string {
	round := slices.Concat(slices.Repeat([]string{"mistake"}, 10), slices.Repeat([]string{"correction", "edit", "outage", "order"}, 2), []string{"correction", "restart"})
	steps := slices.Repeat(round, max(1, count/len(round)))
	random.Shuffle(len(steps), func(i, j int) { steps[i], steps[j] = steps[j], steps[i] })
	return steps
}

func TestMembersEndUpAsAskedAndLoseNothingToMistakesOrOutages(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(seed.For(t), 0))
	f := fleet.Start(t, embed.Options{Sandboxes: 3, UnreadyAfter: 2 * time.Second, FailoverAfter: -1})
	e := &estate{app: newApp(t, f), members: estateMembers[:2], replicas: 3, wrong: map[string][2]string{}, stopped: sets.New[string](), ledger: map[types.UID]ledgerEntry{}}
	e.write("namespace/shop")
	e.write("namespace/depot")
	e.writeSettings()
	const storage = "spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}"
	e.apply(`{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {selector: {app: web}, ports: [{port: 80}]}}`,
		`{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: db, namespace: shop}, spec: {selector: {matchLabels: {app: db}},
			persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete, whenScaled: Delete}, volumeClaimTemplates: [{metadata: {name: data}, `+storage+`}],
			template: {metadata: {labels: {app: db}}, spec: {containers: [{name: db, image: db}]}}}}`,
		`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data, namespace: depot}, `+storage+`}`,
		strings.Replace(appDeployment("stock", 1, "volumes: [{name: v, persistentVolumeClaim: {claimName: data}}]"), "labels: {BOUND}", "namespace: depot", 1))
	e.mend()
	e.audit("the start")

	parts := slices.Sorted(maps.Keys(mistakes))
	// Each step waits for the hub to settle, so this takes half as many as the other model.
	for _, kind := range shuffledSteps(random, *modelSteps/2) {
		var detail string
		switch part, member := parts[random.IntN(len(parts))], estateMembers[random.IntN(3)]; kind {
		case "mistake":
			e.wrong[part] = mistakes[part][random.IntN(len(mistakes[part]))]
			e.write(part)
			detail = fmt.Sprintf("%s %q", part, e.wrong[part])
		case "correction":
			if standing := slices.Sorted(maps.Keys(e.wrong)); len(standing) > 0 {
				part = standing[random.IntN(len(standing))]
			}
			delete(e.wrong, part)
			e.write(part)
			detail = part
		case "edit":
			e.value, e.replicas = e.value+1, min(e.replicas+1, 9)
			e.writeSettings()
			e.write("deployment/web")
		case "outage":
			e.switchOff(member, !e.stopped.Has(member))
			detail = fmt.Sprint(sets.List(e.stopped))
		case "restart":
			f.Restart(t)
		case "order":
			detail = e.order(random)
		}
		t.Log(kind, detail)
		e.audit(kind + " " + detail)
	}
	e.mend()
	e.audit("mending everything")
}
