package decide_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
)

// endpointSlice is one of Service "app". labels and metadata are YAML fragments.
func endpointSlice(labels, metadata string) string {
	return `{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: app-a, labels: {kubernetes.io/service-name: app, ` + labels + `}, ` + metadata + `}}`
}

func TestAHandWrittenSliceGoesWithItsServiceUnlessItHasABindingOfItsOwn(t *testing.T) {
	const site = "kubeadmiral.io/propagation-policy-name: site"
	for name, tt := range map[string]struct{ namespacePolicy, labels, placed string }{
		"in a placed namespace": {namespacePolicy: "usual", placed: "lima oslo"},
		"one site's addresses":  {namespacePolicy: "usual", labels: site, placed: "pune"},
		"in no other namespace": {},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHub(t)
			h.policy("main", "Duplicate", "lima")
			h.policy("usual", "Duplicate", "oslo")
			h.policy("site", "Duplicate", "pune")
			h.namespacePolicy(tt.namespacePolicy)
			h.add(`{apiVersion: v1, kind: Service, metadata: {name: app, labels: {` + bound + `}}}`)
			slice := h.add(endpointSlice(tt.labels, ""))
			assert.Equal(t, tt.placed, h.settle().placed(slice))

			h.add(endpointSlice("", ""))
			assert.Equal(t, tt.placed, h.settle().placed(slice), "losing its label lets it no further")
		})
	}
}

// bindSystem gives kube-system a default policy that names lima.
func (h *hub) bindSystem() {
	h.Namespaces["kube-system"] = &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "kube-system", Labels: map[string]string{corev1alpha1.DefaultPropagationPolicyLabel: "system"}}}
	h.PropagationPolicies[types.NamespacedName{Namespace: "kube-system", Name: "system"}] = &corev1alpha1.PropagationPolicySpec{
		SchedulingMode: corev1alpha1.SchedulingModeDuplicate, Placements: []corev1alpha1.DesiredPlacement{{Cluster: "lima"}},
	}
}

func TestADefaultPolicyOnKubeSystemBindsOnlyHelmReleases(t *testing.T) {
	const release, hook = "annotations: {meta.helm.sh/release-namespace: kube-system}", "annotations: {helm.sh/hook: pre-install}"
	inSystem := func(kind, metadata string) string {
		return `{apiVersion: v1, kind: ` + kind + `, metadata: {name: a, namespace: kube-system, ` + metadata + `}}`
	}
	bindingTo := func(account string) string {
		return `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: a}, subjects: [{kind: ServiceAccount, namespace: kube-system, name: ` + account + `}], roleRef: {kind: ClusterRole, name: view}}`
	}
	for name, tt := range map[string]struct{ manifest, placed string }{
		"a release's object":               {inSystem("ConfigMap", release), "lima"},
		"its cluster role":                 {`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: a, ` + release + `}}`, "lima"},
		"its hook":                         {inSystem("Pod", hook), "lima"},
		"a binding to its account":         {bindingTo("chart"), "lima"},
		"another namespace's release":      {inSystem("ConfigMap", "annotations: {meta.helm.sh/release-namespace: shop}"), "oslo"},
		"no release that is bound nowhere": {inSystem("ConfigMap", "annotations: {meta.helm.sh/release-namespace: lab}"), ""},
		"no other object":                  {inSystem("ConfigMap", ""), ""},
		"no binding to another account":    {bindingTo("labelled"), ""},
		"no binding to default":            {bindingTo("default"), ""},
		"no join token, however annotated": {`{apiVersion: v1, kind: Secret, type: bootstrap.kubernetes.io/token, metadata: {name: a, namespace: kube-system, ` + release + `}}`, ""},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHub(t)
			h.mark("oslo")
			h.bindSystem()
			h.add(`{apiVersion: v1, kind: ServiceAccount, metadata: {name: chart, namespace: kube-system, ` + release + `}}`)
			h.add(`{apiVersion: v1, kind: ServiceAccount, metadata: {name: labelled, namespace: kube-system, labels: {kubeadmiral.io/propagation-policy-name: system}}}`)
			ref := h.add(tt.manifest)
			assert.Equal(t, tt.placed, h.settle().placed(ref))

			h.Namespaces["kube-system"].Labels = nil
			assert.Equal(t, tt.placed, h.settle().placed(ref), "a lost label removes nothing")
		})
	}
}

func TestOnlyKubeSystemOfTheReservedNamespacesTakesDefaultPolicies(t *testing.T) {
	h := newHub(t)
	h.bindSystem()
	system := h.Namespaces["kube-system"]
	assert.Empty(t, decide.DefaultPolicyProblems(h, system))

	system.Labels[corev1alpha1.DefaultOverridePolicyLabel] = "site"
	ofRelease := object(t, `{apiVersion: v1, kind: ConfigMap, metadata: {name: a, namespace: kube-system, annotations: {meta.helm.sh/release-namespace: kube-system}}}`)
	assert.Len(t, decide.Bind(h, ofRelease).OverridePolicies, 1)
	ofRelease.SetAnnotations(nil)
	assert.Empty(t, decide.Bind(h, ofRelease).OverridePolicies)

	system.Name = "kube-public"
	if problems := decide.DefaultPolicyProblems(h, system); assert.Len(t, problems, 1) {
		assert.Equal(t, decide.ReasonUnsupported, problems[0].Reason)
	}
}
