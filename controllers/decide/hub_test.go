package decide_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/yaml"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	networkingv1alpha1 "github.com/flotilla-sh/flotilla/api/networking/v1alpha1"
	schedulingv1alpha1 "github.com/flotilla-sh/flotilla/api/scheduling/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/kinds"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// hub is a snapshot with three healthy members and a namespace "shop".
type hub struct {
	*decide.Snapshot
	t        *testing.T
	settings decide.Settings
}

func newHub(t *testing.T) *hub {
	h := &hub{t: t, settings: decide.Settings{Now: time.Unix(1e9, 0), HubStarted: time.Unix(1e9, 0)}, Snapshot: &decide.Snapshot{
		Namespaces:           map[string]*corev1.Namespace{"shop": {ObjectMeta: metav1.ObjectMeta{Name: "shop", Labels: map[string]string{}}}},
		Types:                map[schema.GroupKind]*corev1alpha1.FederatedTypeConfig{},
		PropagationPolicies:  map[types.NamespacedName]*corev1alpha1.PropagationPolicySpec{},
		OverridePolicies:     map[types.NamespacedName]*corev1alpha1.OverridePolicySpec{},
		MultiClusterServices: map[types.NamespacedName]*networkingv1alpha1.MultiClusterService{},
		Sources:              map[resource.Ref]*unstructured.Unstructured{},
	}}
	var served []corev1alpha1.APIResource
	for _, config := range kinds.Defaults() {
		h.Types[config.GVK().GroupKind()] = config
		served = append(served, config.Spec.SourceType)
	}
	for _, name := range []string{"lima", "oslo", "pune"} {
		h.Clusters = append(h.Clusters, &corev1alpha1.FederatedCluster{
			ObjectMeta: metav1.ObjectMeta{Name: name},
			Status: corev1alpha1.FederatedClusterStatus{APIResourceTypes: served, Conditions: []corev1alpha1.ClusterCondition{
				{Type: corev1alpha1.ClusterJoined, Status: corev1.ConditionTrue}, {Type: corev1alpha1.ClusterReady, Status: corev1.ConditionTrue},
			}},
		})
	}
	return h
}

func object(t *testing.T, text string) *unstructured.Unstructured {
	t.Helper()
	raw, err := yaml.YAMLToJSON([]byte(text))
	require.NoError(t, err)
	parsed := &unstructured.Unstructured{}
	require.NoError(t, parsed.UnmarshalJSON(raw))
	return parsed
}

// add stores a source; a namespaced one goes in "shop" unless it says otherwise.
func (h *hub) add(text string) resource.Ref {
	h.t.Helper()
	source := object(h.t, text)
	if h.Types[source.GroupVersionKind().GroupKind()].IsNamespaced() && source.GetNamespace() == "" {
		source.SetNamespace("shop")
	}
	ref := resource.RefOf(source)
	source.SetUID(types.UID(ref.String()))
	h.Sources[ref] = source
	return ref
}

// policy stores a policy in "shop" with equal weights on these members.
func (h *hub) policy(name string, mode corev1alpha1.SchedulingMode, members ...string) *corev1alpha1.PropagationPolicySpec {
	spec := &corev1alpha1.PropagationPolicySpec{SchedulingMode: mode}
	for _, member := range members {
		spec.Placements = append(spec.Placements, corev1alpha1.DesiredPlacement{Cluster: member, Preferences: corev1alpha1.Preferences{Weight: new(int64(1))}})
	}
	h.PropagationPolicies[types.NamespacedName{Namespace: "shop", Name: name}] = spec
	return spec
}

func (h *hub) overrides(name, spec string) {
	h.t.Helper()
	parsed := &corev1alpha1.OverridePolicySpec{}
	require.NoError(h.t, yaml.UnmarshalStrict([]byte(spec), parsed))
	h.OverridePolicies[types.NamespacedName{Namespace: "shop", Name: name}] = parsed
}

// mark does to "shop" what a Placement would.
func (h *hub) mark(members ...string) {
	shop := h.Namespaces["shop"]
	shop.Annotations, shop.Labels = map[string]string{schedulingv1alpha1.PlacementAnnotationKey: ""}, map[string]string{}
	for _, member := range members {
		shop.Labels[schedulingv1alpha1.StateLabelPrefix+schedulingv1alpha1.ClusterKey(member)] = schedulingv1alpha1.StateSync
	}
}

func (h *hub) set(ref resource.Ref, value any, path ...string) {
	h.t.Helper()
	require.NoError(h.t, unstructured.SetNestedField(h.Sources[ref].Object, value, path...))
}

func (h *hub) settle() *hub {
	h.t.Helper()
	_, err := h.Settle(h.t.Context(), h.settings)
	require.NoError(h.t, err)
	return h
}

func (h *hub) spec(ref resource.Ref) *corev1alpha1.GenericFederatedObjectSpec {
	if federated := h.Objects[ref]; federated != nil {
		return federated.GetSpec()
	}
	return &corev1alpha1.GenericFederatedObjectSpec{}
}

// placed is the members that should hold a copy, joined by spaces.
func (h *hub) placed(ref resource.Ref) string {
	return strings.Join(sets.List(resource.Placed(h.spec(ref))), " ")
}

func (h *hub) problems(ref resource.Ref) (reasons []string) {
	for _, problem := range h.spec(ref).Problems {
		reasons = append(reasons, problem.Reason)
	}
	return reasons
}

func (h *hub) delivery(ref resource.Ref, member string) decide.Delivery {
	return decide.Delivery{Federated: h.Objects[ref], Type: h.Types[ref.GroupKind], Member: member, HubID: "this-hub"}
}

func (h *hub) copyIn(ref resource.Ref, member string, live *unstructured.Unstructured) *unstructured.Unstructured {
	h.t.Helper()
	wanted, err := h.delivery(ref, member).Copy(live)
	require.NoError(h.t, err)
	return wanted
}

func (h *hub) replicas(ref resource.Ref) map[string]int64 {
	counts := map[string]int64{}
	for member := range resource.Placed(h.spec(ref)) {
		counts[member], _, _ = unstructured.NestedInt64(h.copyIn(ref, member, nil).Object, "spec", "replicas")
	}
	return counts
}

// deployment is "web" with six replicas. labels and pod are YAML fragments.
func deployment(labels, pod string) string {
	return fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: web, generation: 1, labels: {%s}},
spec: {replicas: 6, template: {spec: {containers: [{name: web, image: "web:1"}], %s}}}}`, labels, pod)
}

const bound = "kubeadmiral.io/propagation-policy-name: main"
