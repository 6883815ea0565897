package schedule

import (
	"context"
	"encoding/json"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/yaml"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
)

// placed is replicas by member, with whole for a copy under Duplicate.
type placed = map[string]int64

const whole = -1

// world is one Deployment, shop/web, and a healthy fleet that a test changes step by step.
type world struct {
	t require.TestingT
	Input
}

func newWorld(t require.TestingT, policy string, replicas int64, members ...string) *world {
	start := time.Date(2026, time.March, 1, 12, 0, 0, 0, time.UTC)
	w := &world{t: t, Input: Input{
		Source: &unstructured.Unstructured{Object: map[string]any{
			"apiVersion": "apps/v1", "kind": "Deployment", "metadata": map[string]any{"namespace": "shop", "name": "web"},
		}},
		Type: &corev1alpha1.FederatedTypeConfig{
			ObjectMeta: metav1.ObjectMeta{Name: "deployments.apps"},
			Spec: corev1alpha1.FederatedTypeConfigSpec{
				SourceType:     corev1alpha1.APIResource{Group: "apps", Version: "v1", Kind: "Deployment", PluralName: "deployments"},
				PathDefinition: corev1alpha1.PathDefinition{ReplicasSpec: "spec.replicas"},
			},
		},
		PolicyKind: "PropagationPolicy", PolicyName: "storefront", Now: start, HubStarted: start, FailoverAfter: 30 * time.Second,
	}}
	w.policy(policy)
	w.scale(replicas)
	for _, name := range members {
		w.join(name)
	}
	w.wait(time.Hour)
	return w
}

func parse[T any](t require.TestingT, text string) *T {
	value := new(T)
	require.NoError(t, yaml.UnmarshalStrict([]byte("{"+text+"}"), value))
	return value
}

func (w *world) policy(text string) { w.Policy = parse[corev1alpha1.PropagationPolicySpec](w.t, text) }

func (w *world) profile(plugins string) {
	w.Profile = parse[corev1alpha1.SchedulingProfile](w.t, "metadata: {name: custom}, spec: {plugins: {"+plugins+"}}")
}

func (w *world) scale(n int64) {
	require.NoError(w.t, unstructured.SetNestedField(w.Source.Object, n, "spec", "replicas"))
}

func (w *world) requests(name, amount string) {
	containers := []any{map[string]any{"name": "web", "resources": map[string]any{"requests": map[string]any{name: amount}}}}
	require.NoError(w.t, unstructured.SetNestedField(w.Source.Object, containers, "spec", "template", "spec", "containers"))
}

func (w *world) annotate(key, value string) {
	require.NoError(w.t, unstructured.SetNestedField(w.Source.Object, value, "metadata", "annotations", key))
}

func (w *world) unannotate(key string) {
	unstructured.RemoveNestedField(w.Source.Object, "metadata", "annotations", key)
}

func (w *world) wait(d time.Duration) { w.Now = w.Now.Add(d) }
func (w *world) restart()             { w.HubStarted = w.Now }

func (w *world) join(name string) {
	w.Members = append(w.Members, &corev1alpha1.FederatedCluster{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{}},
		Status: corev1alpha1.FederatedClusterStatus{
			Conditions:       []corev1alpha1.ClusterCondition{{Type: corev1alpha1.ClusterJoined, Status: corev1.ConditionTrue}, {Type: corev1alpha1.ClusterReady}},
			APIResourceTypes: []corev1alpha1.APIResource{w.Type.Spec.SourceType},
			Resources:        corev1alpha1.Resources{Allocatable: corev1.ResourceList{}, Available: corev1.ResourceList{}},
		},
	})
	w.up(name)
	w.resources(name, "cpu", "8", "8")
	w.resources(name, "memory", "8Gi", "8Gi")
}

func (w *world) leave(name string) {
	w.Members = slices.DeleteFunc(w.Members, func(m *corev1alpha1.FederatedCluster) bool { return m.Name == name })
}

func (w *world) member(name string) *corev1alpha1.FederatedCluster {
	return w.Members[slices.IndexFunc(w.Members, func(m *corev1alpha1.FederatedCluster) bool { return m.Name == name })]
}

func (w *world) resources(member string, name corev1.ResourceName, allocatable, available string) {
	r := w.member(member).Status.Resources
	r.Allocatable[name], r.Available[name] = resource.MustParse(allocatable), resource.MustParse(available)
}

func (w *world) up(name string)   { w.setReady(name, corev1.ConditionTrue) }
func (w *world) down(name string) { w.setReady(name, corev1.ConditionUnknown) }

func (w *world) setReady(name string, status corev1.ConditionStatus) {
	if c := w.member(name).Condition(corev1alpha1.ClusterReady); c.Status != status {
		c.Status, c.LastTransitionTime = status, metav1.NewTime(w.Now)
	}
}

func (w *world) label(name, key, value string) { w.member(name).Labels[key] = value }

func (w *world) taint(name string, effect corev1.TaintEffect) {
	w.member(name).Spec.Taints = []corev1.Taint{{Key: "repair", Effect: effect}}
}

func (w *world) untaint(name string) { w.member(name).Spec.Taints = nil }

// running makes a decision from other inputs the previous one.
func (w *world) running(replicas placed) {
	w.Previous = &corev1alpha1.Decision{Mode: corev1alpha1.SchedulingModeDivide}
	for name, n := range replicas {
		w.Previous.Members = append(w.Previous.Members, corev1alpha1.MemberDecision{Cluster: name, Chosen: true, Replicas: &n})
	}
}

// decide stores the next decision as the hub would, and checks what must hold
// of every one: the input is untouched, every member has a reason, and asking
// again writes nothing and reports the same problems.
func (w *world) decide() Outcome {
	snapshot := func() string { return hash(w.Source, w.Policy, w.Profile, w.Members, w.Previous, w.Migration) }
	before := snapshot()
	out, err := Decide(context.Background(), w.Input)
	require.NoError(w.t, err)
	require.Equal(w.t, before, snapshot(), "Decide changed its input")
	for _, entry := range out.Decision.Members {
		require.NotEmpty(w.t, entry.Reason, entry.Cluster)
		require.NotEmpty(w.t, entry.Message, entry.Cluster)
	}

	stored, err := json.Marshal(out.Decision)
	require.NoError(w.t, err)
	w.Previous, w.AppliedMigration = &corev1alpha1.Decision{}, out.AppliedMigration
	require.NoError(w.t, json.Unmarshal(stored, w.Previous))

	again, err := Decide(context.Background(), w.Input)
	require.NoError(w.t, err)
	require.Same(w.t, w.Previous, again.Decision, "a second pass decided again")
	require.Equal(w.t, problemReasons(out), problemReasons(again))
	return out
}

func (w *world) expect(want placed) Outcome {
	out := w.decide()
	require.Equal(w.t, want, placement(out.Decision))
	return out
}

func (w *world) expectNoWrite() Outcome {
	previous := w.Previous
	out := w.decide()
	require.Same(w.t, previous, out.Decision)
	return out
}

func (w *world) why(member string) string {
	entry := byMember(w.Previous)[member]
	return entry.Reason + ": " + entry.Message
}

func placement(decision *corev1alpha1.Decision) placed {
	result := placed{}
	for _, entry := range chosen(decision) {
		result[entry.Cluster] = ptr.Deref(entry.Replicas, whole)
	}
	return result
}

func problemReasons(out Outcome) []string {
	var reasons []string
	for _, problem := range out.Problems {
		reasons = append(reasons, problem.Reason)
	}
	return reasons
}

// Pieces of policies.
const (
	duplicate = "schedulingMode: Duplicate, "
	divide    = "schedulingMode: Divide, "
	binpack   = divide + "replicasStrategy: Binpack, "
	twoToOne  = divide + "placement: [{cluster: a, preferences: {weight: 2}}, {cluster: b, preferences: {weight: 1}}], "
	evenly    = divide + "placement: [{cluster: a, preferences: {weight: 1}}, {cluster: b, preferences: {weight: 1}}, {cluster: c, preferences: {weight: 1}}], "
	disrupt   = "reschedulePolicy: {replicaRescheduling: {avoidDisruption: false}}, "
	sticky    = "reschedulePolicy: {disableRescheduling: true}, "
	followAll = "reschedulePolicy: {rescheduleWhen: {policyContentChanged: true, clusterJoined: true, clusterLabelsChanged: true, clusterAPIResourcesChanged: true}}, "
	prodOnly  = "clusterSelector: {tier: prod}, "
	aThenB    = duplicate + "maxClusters: 1, placement: [{cluster: a, preferences: {priority: 2}}, {cluster: b, preferences: {priority: 1}}], "
)

func preferences(a, b, c string) string {
	return "placement: [{cluster: a, preferences: {" + a + "}}, {cluster: b, preferences: {" + b + "}}, {cluster: c, preferences: {" + c + "}}], "
}

// scenarios runs each named story as a subtest.
func scenarios(t *testing.T, stories map[string]func(*testing.T)) {
	for name, story := range stories {
		t.Run(name, story)
	}
}
