package decide_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

func (h *hub) addCRD(name string) resource.Ref {
	return h.add(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: ` + name + `}}`)
}

func (h *hub) addRBAC(kind, metadata, body string) resource.Ref {
	return h.add(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ` + kind + `, metadata: {` + metadata + `}, ` + body + `}`)
}

// addOperator sends "shop" to lima, and binds a ServiceAccount in it to ClusterRole "operator".
func (h *hub) addOperator() (binding resource.Ref) {
	h.mark("lima")
	h.add(`{apiVersion: v1, kind: ServiceAccount, metadata: {name: operator}}`)
	return h.addRBAC("ClusterRoleBinding", "name: operator", `roleRef: {kind: ClusterRole, name: operator}, subjects: [{kind: ServiceAccount, namespace: shop, name: operator}]`)
}

const herdRules = `rules: [{apiGroups: [farm.example], resources: [herds]}]`

func TestACRDFollowsARoleThatNamesItsResource(t *testing.T) {
	tests := map[string]struct{ rule, want string }{
		"by name":                    {`apiGroups: [farm.example], resources: [herds]`, "herds.farm.example"},
		"by a subresource":           {`apiGroups: [farm.example], resources: [herds/status]`, "herds.farm.example"},
		"in each group of the rule":  {`apiGroups: ["", farm.example, hill.farm.example], resources: [pods, herds]`, "herds.farm.example herds.hill.farm.example"},
		"all of a group":             {`apiGroups: [farm.example], resources: ["*"]`, "barns.farm.example herds.farm.example"},
		"a subresource of all":       {`apiGroups: [farm.example], resources: ["*/scale"]`, "barns.farm.example herds.farm.example"},
		"the CRD itself":             {`apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], resourceNames: [barns.farm.example]`, "barns.farm.example"},
		"not any CRD":                {`apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions]`, ""},
		"not everything":             {`apiGroups: ["*"], resources: ["*"]`, ""},
		"not a name in every group":  {`apiGroups: ["*"], resources: [herds]`, ""},
		"not one that the hub lacks": {`apiGroups: [farm.example], resources: [ponds]`, ""},
		"not the hub's own":          {`apiGroups: [core.kubeadmiral.io], resources: ["*"]`, ""},
	}
	for name, tt := range tests {
		for _, kind := range []string{"Role", "ClusterRole"} {
			t.Run(name+"/"+kind, func(t *testing.T) {
				h := newHub(t)
				h.addOperator()
				crds := []resource.Ref{h.addCRD("barns.farm.example"), h.addCRD("herds.farm.example"), h.addCRD("herds.hill.farm.example"), h.addCRD("overridepolicies.core.kubeadmiral.io")}
				role := h.addRBAC(kind, "name: operator", "rules: [{"+tt.rule+"}]")
				require.Equal(t, "lima", h.settle().placed(role))
				var sent []string
				for _, crd := range crds {
					if h.placed(crd) == "lima" {
						sent = append(sent, crd.Name)
					}
				}
				assert.Equal(t, tt.want, strings.Join(sent, " "))
				assert.Len(t, h.spec(role).Needs, len(sent))
			})
		}
	}
}

func TestWhichRolesBringACRD(t *testing.T) {
	tests := map[string]struct {
		labels, want string
		change       func(*hub, resource.Ref)
	}{
		"one with a label of its own": {labels: bound, want: "oslo"},
		"not one that goes nowhere":   {},
		"not if the CRD opts out":     {labels: bound, change: func(h *hub, crd resource.Ref) { h.annotate(crd, corev1alpha1.DisableFollowingAnnotation, "true") }},
		"not if the policy opts out":  {labels: bound, change: func(h *hub, _ resource.Ref) { h.policy("main", "Duplicate", "oslo").DisableFollowerScheduling = true }},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			h := newHub(t)
			h.policy("main", "Duplicate", "oslo")
			crd := h.addCRD("herds.farm.example")
			h.addRBAC("Role", "name: reader, labels: {"+tt.labels+"}", herdRules)
			if tt.change != nil {
				tt.change(h, crd)
			}
			assert.Equal(t, tt.want, h.settle().placed(crd))
		})
	}
}

func TestNoChangeOfARoleRemovesACRD(t *testing.T) {
	for name, change := range map[string]func(h *hub, role resource.Ref){
		"it is deleted": func(h *hub, role resource.Ref) { delete(h.Sources, role); delete(h.Objects, role) },
		"it is being deleted": func(h *hub, role resource.Ref) {
			h.Sources[role].SetDeletionTimestamp(new(metav1.NewTime(h.settings.Now)))
		},
		"it loses the rule": func(h *hub, role resource.Ref) { h.set(role, []any{}, "rules") },
		"it moves":          func(h *hub, _ resource.Ref) { h.mark("oslo") },
	} {
		t.Run(name, func(t *testing.T) {
			h := newHub(t)
			h.addOperator()
			crd, role := h.addCRD("herds.farm.example"), h.addRBAC("ClusterRole", "name: operator", herdRules)
			require.Equal(t, "lima", h.settle().placed(crd))
			change(h, role)
			// The hub may come to the CRD before the role.
			early, err := decide.Federate(t.Context(), h, h.settings, crd)
			require.NoError(t, err)
			h.Objects[crd] = early.Object
			assert.True(t, resource.PlacedBy(h.settle().spec(crd), resource.RetainController).Has("lima"))
			assert.Empty(t, h.spec(crd).Withdrawn)
			assert.Empty(t, h.spec(crd).Frozen)
		})
	}
}

func TestAnAggregatedRoleBringsItsPartsAndTheirCRDs(t *testing.T) {
	aggregating := func(label string) string {
		return `aggregationRule: {clusterRoleSelectors: [{}, {matchExpressions: [{key: other, operator: DoesNotExist}]}, {matchLabels: {part: ` + label + `}}]}`
	}
	h := newHub(t)
	binding, herds, barns := h.addOperator(), h.addCRD("herds.farm.example"), h.addCRD("barns.farm.example")
	top := h.addRBAC("ClusterRole", "name: operator, labels: {part: top}", aggregating("top"))
	middle := h.addRBAC("ClusterRole", "name: middle, labels: {part: top}", aggregating("middle"))
	leaf := h.addRBAC("ClusterRole", "name: leaf, labels: {part: middle}", herdRules)
	circular := h.addRBAC("ClusterRole", "name: circular, labels: {part: top}", aggregating("top"))
	builtin := h.addRBAC("ClusterRole", "name: view, labels: {part: top, kubernetes.io/bootstrapping: rbac-defaults}", "rules: []")
	unrelated := h.addRBAC("ClusterRole", "name: unrelated", `rules: [{apiGroups: [farm.example], resources: [barns]}]`)
	widening := h.addRBAC("ClusterRole", `name: viewers, labels: {part: top, rbac.authorization.k8s.io/aggregate-to-view: "true"}`, `rules: [{apiGroups: [farm.example], resources: [barns]}]`)
	h.settle()
	assert.True(t, h.delivery(leaf, "lima").IsOnlyAPart(h.Needing(leaf)))
	assert.False(t, h.delivery(top, "lima").IsOnlyAPart(h.Needing(top)), "a binding asks for it")
	for ref, want := range map[resource.Ref]string{widening: "", top: "lima", middle: "lima", leaf: "lima", herds: "lima", circular: "", builtin: "", unrelated: "", barns: ""} {
		assert.Equal(t, want, h.placed(ref), ref)
	}

	delete(h.Sources, binding)
	delete(h.Objects, binding)
	assert.Empty(t, h.settle().placed(top)+h.placed(middle)+h.placed(leaf))
}

func TestAMembersOwnCRDStandsInForOneThatOnlyFollows(t *testing.T) {
	h := newHub(t)
	h.addOperator()
	crd := h.addCRD("herds.farm.example")
	h.addRBAC("ClusterRole", "name: operator", herdRules)
	theirs := object(t, `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: herds.farm.example}}`)
	assert.True(t, h.settle().delivery(crd, "lima").UsesAsItIs(theirs))
	assert.False(t, h.delivery(crd, "lima").UsesAsItIs(h.copyIn(crd, "lima", nil)), "the hub's own copy gets edits")

	h.annotate(crd, "meta.helm.sh/release-namespace", "shop")
	assert.False(t, h.settle().delivery(crd, "lima").UsesAsItIs(theirs), "one that is sent on its own account conflicts")

	h.Sources[crd].SetAnnotations(map[string]string{corev1alpha1.ConflictResolutionAnnotation: "adopt", corev1alpha1.ClustersToAdoptAnnotation: `{"clusters":["lima"]}`})
	h.annotate(crd, corev1alpha1.WithdrawAnnotation, "true")
	assert.False(t, h.settle().delivery(crd, "lima").UsesAsItIs(theirs), "it is adopted if the user asks")
}
