package decide_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// addHerd stores a custom workload that goes to lima and oslo, and whose kind has pod templates at these paths.
func (h *hub) addHerd(spec string, paths ...string) resource.Ref {
	config := h.Types[resource.ConfigMapKind].DeepCopy()
	config.Name, config.Spec.PathDefinition.PodTemplates = "herds.farm.example", paths
	config.Spec.SourceType = corev1alpha1.APIResource{Group: "farm.example", Version: "v1", Kind: "Herd", PluralName: "herds", Scope: "Namespaced"}
	h.Types[schema.GroupKind{Group: "farm.example", Kind: "Herd"}] = config
	for _, member := range h.Clusters {
		member.Status.APIResourceTypes = append(member.Status.APIResourceTypes, config.Spec.SourceType)
	}
	h.policy("main", "Duplicate", "lima", "oslo")
	return h.add(`{apiVersion: farm.example/v1, kind: Herd, metadata: {name: goats, labels: {` + bound + `}}, spec: {` + spec + `}}`)
}

func TestACustomWorkloadNeedsWhatItsPodTemplatesUse(t *testing.T) {
	mounting := func(name string) string { return `{spec: {volumes: [{name: a, configMap: {name: ` + name + `}}]}}` }
	tests := map[string]struct{ path, spec, want string }{
		"a template": {"spec.template", `template: {spec: {serviceAccountName: herder, imagePullSecrets: [{name: pull}],
  initContainers: [{envFrom: [{configMapRef: {name: feed}}]}], containers: [{env: [{name: A, valueFrom: {secretKeyRef: {name: gate, key: a}}}]}],
  volumes: [{name: a, persistentVolumeClaim: {claimName: barn}}]}}`, "barn feed gate herder pull"},
		"a pod spec":                     {"spec", `serviceAccount: herder, envFrom: [{secretRef: {name: gate}}]`, "gate herder"},
		"each entry of a list":           {"spec.pens.*.template", `pens: [{template: ` + mounting("a") + `}, {}, {template: ` + mounting("b") + `}]`, "a b"},
		"each entry of a map":            {"spec.pens.*", `pens: {x: ` + mounting("a") + `, z: ` + mounting("b") + `}`, "a b"},
		"fields of the operator's own":   {"spec.pod", `pod: {priority: high, volumes: [text, {name: 1}, {name: a, secret: {secretName: gate}}], containers: [{ports: all, envFrom: [{configMapRef: {name: feed}}]}]}`, "feed gate"},
		"nothing from elsewhere":         {"spec.template", `other: ` + mounting("a"), ""},
		"nothing from what is no object": {"spec.template.*", `template: text`, ""},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			h := newHub(t)
			herd := h.addHerd(tt.spec, tt.path)
			var names []string
			for _, need := range h.settle().spec(herd).Needs {
				names = append(names, need.Name)
			}
			assert.ElementsMatch(t, strings.Fields(tt.want), names)
		})
	}
}

func TestWhatAnOverrideAddsToACustomWorkloadGoesToThatMemberAlone(t *testing.T) {
	h := newHub(t)
	herd := h.addHerd(`pod: {imagePullSecrets: [{name: everywhere}, {name: everywhere}]}`, "spec.pod")
	h.overrides("site", `overrideRules: [{targetClusters: {clusters: [oslo]}, overriders: {jsonpatch: [{operator: replace, path: /spec/pod/imagePullSecrets/1/name, value: north}]}}]`)
	h.set(herd, "site", "metadata", "labels", corev1alpha1.OverridePolicyNameLabel)
	everywhere, north := h.add(`{apiVersion: v1, kind: Secret, metadata: {name: everywhere}}`), h.add(`{apiVersion: v1, kind: Secret, metadata: {name: north}}`)
	assert.Equal(t, "lima oslo", h.settle().placed(everywhere))
	assert.Equal(t, "oslo", h.placed(north))
}

func TestAClaimThatACustomWorkloadsTemplateMountsIsItsData(t *testing.T) {
	h := newHub(t)
	herd := h.addHerd(`pens: [{volumes: [{name: a, persistentVolumeClaim: {claimName: barn}}]}]`, "spec.pens.*")
	h.Claimed = func(_, _ string) decide.Claims {
		return decide.Claims{State: decide.ClaimsCurrent, Bound: []*corev1.PersistentVolumeClaim{
			{ObjectMeta: metav1.ObjectMeta{Name: "barn"}}, {ObjectMeta: metav1.ObjectMeta{Name: "other"}},
		}}
	}
	require.Equal(t, "lima oslo", h.settle().placed(herd))
	assert.Equal(t, []corev1alpha1.BoundClaim{{Name: "barn"}}, resource.ClaimsIn(h.spec(herd), "lima").Claims)
}
