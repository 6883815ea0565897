package revision_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/yaml"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/decide/revision"
	"github.com/flotilla-sh/flotilla/controllers/kinds"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

var (
	viewPolicy = corev1alpha1.PolicyReference{Kind: "PropagationPolicy", Namespace: "shop", Name: "main"}
	viewUnit   = resource.UnitRef("shop", viewPolicy)
	viewTypes  = kinds.Defaults()
)

// viewWorld is a hub with the real decisions and revisions, and members that do as their views say.
// Policy "main" is staged, and sends to lima and oslo but not to pune. Policy "plain" is not staged.
type viewWorld struct {
	*decide.Snapshot
	t         require.TestingT
	rollout   *fleetv1alpha1.FleetRollout
	revisions []*fleetv1alpha1.FleetRevision
	templates map[string]*fleetv1alpha1.RevisionTemplate
	removals  []*fleetv1alpha1.Removal
	cache     revision.Cache
	// names are all that have ever been applied, and copies what each member holds.
	names  sets.Set[resource.Ref]
	copies map[string]map[resource.Ref]*unstructured.Unstructured
	// clock makes UIDs and generations.
	clock int64
}

func newViewWorld(t require.TestingT) *viewWorld {
	w := &viewWorld{
		t: t, templates: map[string]*fleetv1alpha1.RevisionTemplate{}, names: sets.New[resource.Ref](), copies: map[string]map[resource.Ref]*unstructured.Unstructured{},
		rollout: &fleetv1alpha1.FleetRollout{Spec: fleetv1alpha1.FleetRolloutSpec{Policy: viewPolicy}},
		Snapshot: &decide.Snapshot{
			Namespaces:          map[string]*corev1.Namespace{"shop": {ObjectMeta: metav1.ObjectMeta{Name: "shop"}}},
			Types:               map[schema.GroupKind]*corev1alpha1.FederatedTypeConfig{},
			PropagationPolicies: map[types.NamespacedName]*corev1alpha1.PropagationPolicySpec{},
			OverridePolicies:    map[types.NamespacedName]*corev1alpha1.OverridePolicySpec{},
			Sources:             map[resource.Ref]*unstructured.Unstructured{},
			Objects:             map[resource.Ref]corev1alpha1.GenericFederatedObject{},
		},
	}
	var served []corev1alpha1.APIResource
	for _, config := range viewTypes {
		w.Types[config.GVK().GroupKind()], served = config, append(served, config.Spec.SourceType)
	}
	for _, name := range []string{"lima", "oslo", "pune"} {
		w.Clusters = append(w.Clusters, &corev1alpha1.FederatedCluster{
			ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name)},
			Status: corev1alpha1.FederatedClusterStatus{APIResourceTypes: served, Conditions: []corev1alpha1.ClusterCondition{
				{Type: corev1alpha1.ClusterJoined, Status: corev1.ConditionTrue}, {Type: corev1alpha1.ClusterReady, Status: corev1.ConditionTrue},
			}},
		})
		w.rollout.Status.Members = append(w.rollout.Status.Members, fleetv1alpha1.RolloutMember{Cluster: name, UID: types.UID(name)})
		w.copies[name] = map[resource.Ref]*unstructured.Unstructured{}
	}
	w.Observed = func(member string, ref resource.Ref) decide.Observation {
		return decide.Observation{Reachable: true, Gone: w.copies[member][ref] == nil}
	}
	w.policy("main", "lima", "oslo")
	w.policy("plain", "lima", "oslo")
	return w
}

func (w *viewWorld) Rollout(resource.Ref) *fleetv1alpha1.FleetRollout      { return w.rollout }
func (w *viewWorld) Revisions(resource.Ref) []*fleetv1alpha1.FleetRevision { return w.revisions }
func (w *viewWorld) OwedIn(string) []*fleetv1alpha1.OwedJob                { return nil }

func (w *viewWorld) RevisionTemplate(_, name string) *fleetv1alpha1.RevisionTemplate {
	return w.templates[name]
}

func (w *viewWorld) InUnit(resource.Ref) []corev1alpha1.GenericFederatedObject {
	return slices.DeleteFunc(slices.Collect(maps.Values(w.Objects)), func(o corev1alpha1.GenericFederatedObject) bool { return o.GetSpec().Rollout == nil })
}

func (w *viewWorld) Removals(ref resource.Ref) []*fleetv1alpha1.Removal {
	return slices.DeleteFunc(slices.Clone(w.removals), func(r *fleetv1alpha1.Removal) bool { return resource.RemovedRef(r) != ref })
}

func (w *viewWorld) RevisionsListing(ref resource.Ref) []*fleetv1alpha1.FleetRevision {
	return w.revisionsWith(func(o fleetv1alpha1.RevisionObject) bool { return resource.RevisionRef(o) == ref })
}

func (w *viewWorld) RevisionsNeeding(ref resource.Ref) []*fleetv1alpha1.FleetRevision {
	return w.revisionsWith(func(o fleetv1alpha1.RevisionObject) bool {
		return slices.ContainsFunc(o.Needs, func(need corev1alpha1.Need) bool { return resource.NeedRef(need) == ref })
	})
}

func (w *viewWorld) revisionsWith(matches func(fleetv1alpha1.RevisionObject) bool) []*fleetv1alpha1.FleetRevision {
	return slices.DeleteFunc(slices.Clone(w.revisions), func(r *fleetv1alpha1.FleetRevision) bool { return !slices.ContainsFunc(r.Spec.Objects, matches) })
}

func (w *viewWorld) tick() int64 {
	w.clock++
	return w.clock
}

func (w *viewWorld) cluster(name string) *corev1alpha1.FederatedCluster {
	return w.Clusters[slices.IndexFunc(w.Clusters, func(c *corev1alpha1.FederatedCluster) bool { return c.Name == name })]
}

// policy makes a policy duplicate to these members.
func (w *viewWorld) policy(name string, members ...string) *corev1alpha1.PropagationPolicySpec {
	spec := &corev1alpha1.PropagationPolicySpec{SchedulingMode: corev1alpha1.SchedulingModeDuplicate}
	for _, member := range members {
		spec.Placements = append(spec.Placements, corev1alpha1.DesiredPlacement{Cluster: member, Preferences: corev1alpha1.Preferences{Weight: new(int64(1))}})
	}
	if name == viewPolicy.Name {
		spec.Rollout = &corev1alpha1.RolloutStrategy{}
	}
	w.PropagationPolicies[types.NamespacedName{Namespace: "shop", Name: name}] = spec
	w.settle()
	return spec
}

// overrides sets the rules of override policy "sites".
func (w *viewWorld) overrides(rules string) {
	spec := &corev1alpha1.OverridePolicySpec{}
	require.NoError(w.t, yaml.UnmarshalStrict([]byte("overrideRules: ["+rules+"]"), spec))
	w.OverridePolicies[types.NamespacedName{Namespace: "shop", Name: "sites"}] = spec
	w.settle()
}

// apply stores sources in "shop". MAIN, PLAIN and SITES stand for the labels that name those policies.
func (w *viewWorld) apply(documents ...string) {
	for _, text := range documents {
		raw, err := yaml.YAMLToJSON([]byte(strings.NewReplacer("\t", " ", "MAIN", corev1alpha1.PropagationPolicyNameLabel+": main",
			"PLAIN", corev1alpha1.PropagationPolicyNameLabel+": plain", "SITES", corev1alpha1.OverridePolicyNameLabel+": sites").Replace(text)))
		require.NoError(w.t, err)
		source := &unstructured.Unstructured{}
		require.NoError(w.t, source.UnmarshalJSON(raw))
		source.SetNamespace("shop")
		ref := resource.RefOf(source)
		source.SetUID(types.UID(fmt.Sprint("source-", w.tick())))
		if stored := w.Sources[ref]; stored != nil {
			source.SetUID(stored.GetUID())
		}
		if source.Object["spec"] != nil {
			source.SetGeneration(w.tick())
		}
		w.Sources[ref] = source
		w.names.Insert(ref)
	}
	w.settle()
}

// ref finds a name that has been applied, given as "kind/name".
func (w *viewWorld) ref(name string) resource.Ref {
	for ref := range w.names {
		if ref.KindName() == name {
			return ref
		}
	}
	return resource.Ref{}
}

// remove deletes sources, with the orders that the hub would store.
func (w *viewWorld) remove(names ...string) {
	for _, name := range names {
		ref := w.ref(name)
		if federated := w.Objects[ref]; federated != nil {
			if removal := decide.RemovalFor(decide.Result{Object: federated}, w.Types[ref.GroupKind], w.Clusters); removal != nil {
				w.removals = append(w.removals, removal)
			}
		}
		delete(w.Sources, ref)
		delete(w.Objects, ref)
	}
	w.settle()
}

// settle decides every source, amends the revisions, and has the members act.
func (w *viewWorld) settle() {
	for range 2 { // The second round drops the withdrawals that the first has carried out.
		before := maps.Clone(w.Objects)
		_, err := w.Settle(context.Background(), decide.Settings{Now: time.Unix(1e9, 0), HubStarted: time.Unix(1e9, 0)})
		require.NoError(w.t, err)
		for ref, federated := range w.Objects {
			if before[ref] == nil || !equality.Semantic.DeepEqual(before[ref].GetSpec(), federated.GetSpec()) {
				federated.SetGeneration(w.tick())
			}
		}
		unit := w.survey()
		w.store(unit, unit.Amended()...)
		w.deliver()
	}
}

func (w *viewWorld) survey() *revision.Unit {
	return revision.Survey(w, viewUnit, &revision.Memory{Salt: "salt"})
}

func (w *viewWorld) store(unit *revision.Unit, revisions ...*fleetv1alpha1.FleetRevision) {
	for _, template := range unit.MissingTemplates(revisions...) {
		w.templates[template.Name] = template
	}
	for _, stored := range revisions {
		stored.Generation = w.tick()
		if at := int(stored.Spec.Revision) - 1; at < len(w.revisions) {
			w.revisions[at] = stored
		} else {
			w.revisions = append(w.revisions, stored)
		}
	}
}

// cut makes the next revision, and gives it to these members.
func (w *viewWorld) cut(members ...string) {
	unit := w.survey()
	w.store(unit, unit.Draft(revision.StepRevise))
	w.rollout.Status.Revision = int64(len(w.revisions))
	w.give(w.rollout.Status.Revision, members...)
}

// give moves members to a revision, as the stage machine does, and waits until they have cleared away the one that they leave.
func (w *viewWorld) give(number int64, members ...string) {
	entries := w.rollout.Status.Members
	for i, entry := range entries {
		if slices.Contains(members, entry.Cluster) {
			entries[i].Revision, entries[i].Reached, entries[i].Leaving = number, max(number, entry.Reached), []int64{entry.Revision}
		}
	}
	w.settle()
	for i := range entries {
		entries[i].Leaving = nil
	}
	w.settle()
}

// view is the cached view, which must be the same as a fresh one.
func (w *viewWorld) view(member string, ref resource.Ref) revision.View {
	view := w.cache.For(w, w.cluster(member), ref)
	require.Equal(w.t, revision.For(w, w.cluster(member), ref), view, "the cache is stale for %s in %s", ref, member)
	return view
}

// deliver does in each member what a deliverer would.
func (w *viewWorld) deliver() {
	for _, cluster := range w.Clusters {
		member, copies := cluster.Name, w.copies[cluster.Name]
		for ref := range w.names {
			view := w.view(member, ref)
			placed := view.Federated != nil && resource.IsPlaced(view.Federated.GetSpec(), member)
			if !view.HoldsRemovals() && w.carryOut(cluster, ref) && !placed {
				delete(copies, ref)
			}
			switch {
			case view.Federated == nil || !resource.IsInvolved(view.Federated.GetSpec(), member):
			case view.Skipped && copies[ref] == nil:
			case placed && cluster.DeletionTimestamp == nil:
				if wanted, err := view.Delivery(w.Types[ref.GroupKind], member, "hub").Copy(copies[ref]); err == nil {
					copies[ref] = wanted
				}
			case !decide.SparesData(view.Federated, member):
				delete(copies, ref)
			}
		}
	}
}

// carryOut takes a member off the orders for a name, and reports whether it was on any.
func (w *viewWorld) carryOut(member *corev1alpha1.FederatedCluster, ref resource.Ref) (ordered bool) {
	for _, removal := range w.Removals(ref) {
		if order, found := resource.OrderFor(removal, member); found {
			removal.Spec.Members, ordered = slices.DeleteFunc(removal.Spec.Members, func(m fleetv1alpha1.RemovalMember) bool { return m == order }), true
		}
	}
	w.removals = slices.DeleteFunc(w.removals, func(r *fleetv1alpha1.Removal) bool { return len(r.Spec.Members) == 0 })
	return ordered
}

// holds describes a member's copies, as "conf=a web=1x2": the name, the label "version", and any replicas.
func (w *viewWorld) holds(member string) string {
	var described []string
	for ref, live := range w.copies[member] {
		text := ref.Name + "=" + live.GetLabels()["version"]
		if replicas := resource.CountAt(live, "spec.replicas"); replicas > 0 {
			text += fmt.Sprint("x", replicas)
		}
		described = append(described, text)
	}
	slices.Sort(described)
	return strings.Join(described, " ")
}

// viewDeployment is bound to policy "main", and its pods read these ConfigMaps.
func viewDeployment(name, version string, replicas int, configs ...string) string {
	var env []string
	for _, config := range configs {
		env = append(env, "{configMapRef: {name: "+config+"}}")
	}
	return fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: %s, labels: {MAIN, version: %[2]q}},
		spec: {replicas: %d, template: {spec: {containers: [{name: app, image: "app:%[2]s", envFrom: [%[4]s]}]}}}}`, name, version, replicas, strings.Join(env, ", "))
}

// viewConfig only follows.
func viewConfig(name, version string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: ConfigMap, metadata: {name: %s, labels: {version: %[2]q}}, data: {value: %[2]q}}`, name, version)
}

// labelled adds to a document's labels.
func labelled(document, labels string) string {
	return strings.Replace(document, "labels: {", "labels: {"+labels+", ", 1)
}
