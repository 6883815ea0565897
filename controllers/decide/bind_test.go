package decide_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
)

func TestALabelBeatsTheNamespaceDefaultWhichBeatsPlacements(t *testing.T) {
	h := newHub(t)
	h.policy("main", "Duplicate", "lima")
	h.policy("usual", "Divide", "oslo")
	h.mark("pune")
	h.Namespaces["shop"].Labels[corev1alpha1.DefaultPropagationPolicyLabel] = "usual"
	settings := h.add(`{apiVersion: v1, kind: ConfigMap, metadata: {name: settings, labels: {` + bound + `}}}`)
	assert.Equal(t, "lima", h.settle().placed(settings))

	h.withdraw(settings)
	assert.Equal(t, "oslo", h.settle().placed(settings))
	assert.Empty(t, h.problems(settings), "Divide is no mistake in a default that covers every kind")

	delete(h.Namespaces["shop"].Labels, corev1alpha1.DefaultPropagationPolicyLabel)
	assert.Equal(t, "pune", h.settle().placed(settings))
}

func TestWhatAPlacedNamespaceTakesAlong(t *testing.T) {
	const rbac = "apiVersion: rbac.authorization.k8s.io/v1"
	const release = "annotations: {meta.helm.sh/release-namespace: shop}"
	tests := map[string]struct {
		manifest string
		goes     bool
	}{
		"a bare pod":                     {`{apiVersion: v1, kind: Pod, metadata: {name: test}}`, true},
		"the chart's cluster role":       {`{` + rbac + `, kind: ClusterRole, metadata: {name: chart, ` + release + `}}`, true},
		"the chart's system object":      {`{apiVersion: v1, kind: ConfigMap, metadata: {name: chart, namespace: kube-system, ` + release + `}}`, true},
		"a hook's binding":               {`{` + rbac + `, kind: ClusterRoleBinding, metadata: {name: hook}, subjects: [{kind: ServiceAccount, namespace: shop, name: app}], roleRef: {kind: ClusterRole, name: view}}`, true},
		"a binding to default":           {`{` + rbac + `, kind: ClusterRoleBinding, metadata: {name: hook}, subjects: [{kind: ServiceAccount, namespace: shop, name: default}], roleRef: {kind: ClusterRole, name: view}}`, true},
		"a bound role":                   {`{` + rbac + `, kind: ClusterRole, metadata: {name: reader}}`, true},
		"a webhook on its Service":       {`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: guard}, webhooks: [{clientConfig: {service: {namespace: shop, name: app}}}]}`, true},
		"an APIService on it":            {`{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1.a.example}, spec: {service: {namespace: shop, name: app}}}`, true},
		"a Job made from a CronJob":      {`{apiVersion: batch/v1, kind: Job, metadata: {name: now, ownerReferences: [{apiVersion: batch/v1, kind: CronJob, name: nightly, uid: u, controller: true}]}}`, true},
		"no unrelated cluster role":      {`{` + rbac + `, kind: ClusterRole, metadata: {name: other}}`, false},
		"no default role, even bound":    {`{` + rbac + `, kind: ClusterRole, metadata: {name: reader, labels: {kubernetes.io/bootstrapping: rbac-defaults}}}`, false},
		"no release record":              {`{apiVersion: v1, kind: Secret, metadata: {name: record}, type: helm.sh/release.v1}`, false},
		"no cluster's kubeconfig":        {`{apiVersion: v1, kind: Secret, metadata: {name: pull, labels: {cluster.x-k8s.io/cluster-name: a}}}`, false},
		"no root certificate":            {`{apiVersion: v1, kind: ConfigMap, metadata: {name: kube-root-ca.crt}}`, false},
		"the default account":            {`{apiVersion: v1, kind: ServiceAccount, metadata: {name: default}}`, true},
		"a hand-written slice":           {endpointSlice("", ""), true},
		"also one that its Service owns": {endpointSlice("", "ownerReferences: [{apiVersion: v1, kind: Service, name: app, uid: u, controller: true}]"), true},
		"no slice that Kubernetes made":  {endpointSlice("endpointslice.kubernetes.io/managed-by: endpointslice-controller.k8s.io", ""), false},
		"nothing its owner remakes":      {`{apiVersion: v1, kind: Secret, metadata: {name: made, ownerReferences: [{apiVersion: apps/v1, kind: Deployment, name: web, uid: u, controller: true}]}}`, false},
		"nothing that opts out":          {`{apiVersion: v1, kind: Secret, metadata: {name: mine, annotations: {kubeadmiral.io/no-federated-resource: "1"}}}`, false},
		"nothing of the hub's":           {`{apiVersion: v1, kind: Secret, metadata: {name: oslo, namespace: kube-admiral-system, ` + release + `}}`, false},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			h := newHub(t)
			h.mark("oslo")
			h.add(deployment("", "imagePullSecrets: [{name: pull}]"))
			h.add(`{apiVersion: v1, kind: ServiceAccount, metadata: {name: app}}`)
			h.add(`{apiVersion: v1, kind: Service, metadata: {name: app}}`)
			h.add(`{apiVersion: batch/v1, kind: CronJob, metadata: {name: nightly}}`)
			h.add(`{` + rbac + `, kind: RoleBinding, metadata: {name: app}, roleRef: {kind: ClusterRole, name: reader}}`)
			ref := h.add(tt.manifest)
			if h.settle(); tt.goes {
				assert.Equal(t, "oslo", h.placed(ref))
			} else {
				assert.Nil(t, h.Objects[ref])
			}
		})
	}
}

func TestACRDFollowsItsResourcesToMembersThatLackIt(t *testing.T) {
	h := newHub(t)
	h.policy("usual", "Duplicate", "oslo")
	h.Namespaces["shop"].Labels[corev1alpha1.DefaultPropagationPolicyLabel] = "usual"
	h.Types[schema.GroupKind{Group: "a.example", Kind: "Widget"}] = &corev1alpha1.FederatedTypeConfig{Spec: corev1alpha1.FederatedTypeConfigSpec{
		SourceType: corev1alpha1.APIResource{Group: "a.example", Version: "v1", Kind: "Widget", PluralName: "widgets", Scope: "Namespaced"},
	}}
	crd := h.add(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: widgets.a.example}}`)
	widget := h.add(`{apiVersion: a.example/v1, kind: Widget, metadata: {name: one}}`)
	assert.Equal(t, "oslo", h.settle().placed(widget))
	assert.Equal(t, "oslo", h.placed(crd))
}

func TestFollowers(t *testing.T) {
	h := newHub(t)
	h.policy("main", "Duplicate", "lima", "oslo")
	h.overrides("site", `overrideRules: [{targetClusters: {clusters: [oslo]}, overriders: {jsonpatch: [{operator: add, path: /spec/template/spec/imagePullSecrets, value: [{name: oslo-pull}]}]}}]`)
	web := h.add(deployment(bound+", kubeadmiral.io/override-policy-name: site", "volumes: [{name: v, projected: {sources: [{configMap: {name: settings}}, {secret: {name: private}}]}}]"))
	settings := h.add(`{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}}`)
	private := h.add(`{apiVersion: v1, kind: Secret, metadata: {name: private, annotations: {kubeadmiral.io/disable-following: "true"}}}`)
	pull := h.add(`{apiVersion: v1, kind: Secret, metadata: {name: oslo-pull}}`)
	scaler := h.add(`{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: web}, spec: {scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}}}`)

	assert.Equal(t, "lima oslo", h.settle().placed(settings))
	assert.Equal(t, "oslo", h.placed(pull), "only where an override refers to it")
	assert.Equal(t, "lima oslo", h.placed(scaler))
	assert.Nil(t, h.Objects[private])

	live := h.copyIn(web, "lima", nil)
	require.NoError(t, unstructured.SetNestedField(live.Object, int64(9), "spec", "replicas"))
	assert.True(t, decide.SameCopy(h.copyIn(web, "lima", live), live), "an autoscaler's replicas are the member's")

	before := h.Objects[settings]
	h.add(`{apiVersion: v1, kind: Pod, metadata: {name: second, labels: {` + bound + `}}, spec: {volumes: [{name: v, configMap: {name: settings}}]}}`)
	assert.Same(t, before, h.settle().Objects[settings], "a leader that brings no new member costs no write")

	h.withdraw(web)
	assert.Equal(t, "lima oslo", h.settle().placed(settings), "while another workload needs it")
	assert.Empty(t, h.placed(pull))
}

func TestADefaultOverridePolicyStaysInItsNamespace(t *testing.T) {
	h := newHub(t)
	h.mark("oslo")
	h.Namespaces["shop"].Labels[corev1alpha1.DefaultOverridePolicyLabel] = "site"
	h.overrides("site", `overrideRules: [{overriders: {image: [{operations: [{imageComponent: Tag, value: "2"}]}], labels: [{operator: addIfAbsent, value: {site: x}}]}}]`)
	web := h.add(deployment("", ""))
	settings := h.add(`{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}}`)
	role := h.add(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: chart, annotations: {meta.helm.sh/release-namespace: shop}}}`)
	h.settle()

	containers, _, _ := unstructured.NestedSlice(h.copyIn(web, "oslo", nil).Object, "spec", "template", "spec", "containers")
	assert.Equal(t, "web:2", containers[0].(map[string]any)["image"])
	assert.Equal(t, "x", h.copyIn(settings, "oslo", nil).GetLabels()["site"], "the image rule does not fail on a kind without pods")
	assert.NotContains(t, h.copyIn(role, "oslo", nil).GetLabels(), "site")
}

func TestNamespacesGoEverywhereUnlessTheyOptOut(t *testing.T) {
	h := newHub(t)
	h.Namespaces["kube-extra"] = &corev1.Namespace{}
	shop := h.add(`{apiVersion: v1, kind: Namespace, metadata: {name: shop}}`)
	system := h.add(`{apiVersion: v1, kind: Namespace, metadata: {name: kube-extra}}`)
	builtin := h.add(`{apiVersion: v1, kind: Namespace, metadata: {name: default}}`)
	assert.Equal(t, "lima oslo pune", h.settle().placed(shop))
	assert.Empty(t, h.placed(system))
	assert.Nil(t, h.Objects[builtin])

	h.Sources[shop].SetAnnotations(map[string]string{corev1alpha1.NoAutoPropagationAnnotation: "true"})
	assert.Empty(t, h.settle().placed(shop))
	assert.True(t, decide.Orphans(h.Objects[shop], "oslo", &unstructured.Unstructured{}), "opting out must not wipe its contents")
}
