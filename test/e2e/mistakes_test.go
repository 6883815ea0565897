package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
)

func TestWhatCanNeverWorkIsRefusedWithItsPath(t *testing.T) {
	a := sharedApp(t)
	for path, spec := range map[string]corev1alpha1.PropagationPolicySpec{
		"spec.placement[0].preferences.minReplicas": {Placements: []corev1alpha1.DesiredPlacement{
			{Cluster: "member-1", Preferences: corev1alpha1.Preferences{MinReplicas: 3, MaxReplicas: new(int64(2))}},
		}},
		"spec.clusterAffinity[0].matchExpressions[0]": {ClusterAffinity: []corev1alpha1.ClusterSelectorTerm{
			{MatchExpressions: []corev1alpha1.ClusterSelectorRequirement{{Key: "size", Operator: "Gt", Values: []string{"large"}}}},
		}},
	} {
		spec.SchedulingMode = corev1alpha1.SchedulingModeDivide
		err := a.client.Create(t.Context(), &corev1alpha1.PropagationPolicy{ObjectMeta: metav1.ObjectMeta{Namespace: a.namespace, Name: "main"}, Spec: spec})
		assert.ErrorContains(t, err, path)
	}
}

func TestWhatMayNotWorkYetGetsAWarning(t *testing.T) {
	a := sharedApp(t)
	const ours = "apiVersion: core.kubeadmiral.io/v1alpha1"
	require.Empty(t, a.apply(appPolicy("Divide", 1, 1), appDeployment("web", 2, ""), `{`+ours+`, kind: OverridePolicy, metadata: {name: sites}, spec: {}}`))
	awaitObject(a.spot, "web", isRolledOut)

	// A dry run, or its pod would take the room of the tests that share this fleet.
	huge := strings.Replace(appDeployment("huge", 1, `initContainers: [{name: i, image: i, resources: {requests: {cpu: "500"}}}]`),
		"{BOUND}", `{BOUND}, annotations: {kubeadmiral.io/dry-run: "true"}`, 1)
	for manifest, want := range map[string]string{
		`{` + ours + `, kind: PropagationPolicy, metadata: {name: a}, spec: {schedulingMode: Divide, placement: [{cluster: membre-2}]}}`:    `no member "membre-2". Did you mean "member-2"?`,
		`{` + ours + `, kind: PropagationPolicy, metadata: {name: b}, spec: {schedulingMode: Divide, schedulingProfile: absent}}`:           `no SchedulingProfile "absent"`,
		`{` + ours + `, kind: SchedulingProfile, metadata: {name: NS}, spec: {plugins: {filter: {enabled: [{name: ClusterResourceFit}]}}}}`: `Did you mean "ClusterResourcesFit"?`,
		`{apiVersion: v1, kind: Secret, metadata: {name: a, labels: {kubeadmiral.io/propagation-policy-name: mian}}}`:                       `Did you mean "main"?`,
		`{apiVersion: v1, kind: Secret, metadata: {name: b, labels: {BOUND, kubeadmiral.io/override-policy-name: site}}}`:                   `Did you mean "sites"?`,
		`{apiVersion: v1, kind: PodTemplate, metadata: {name: a, labels: {BOUND}}, template: {spec: {containers: [{name: a, image: a}]}}}`:  `flotilla enable podtemplate`,
		appConfigMap("plain", "x"): "no replicas to divide",
		huge:                       "more than any member has free",
		`{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: a}, spec: {maxReplicas: 5,
			scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}}}`: "bounds apply to each",
		`{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: b, labels: {kubeadmiral.io/hpa-mode: centralized}}, spec: {maxReplicas: 5,
			scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}}}`: "Centralised autoscaling is not supported",
	} {
		assert.Contains(t, a.apply(manifest), want)
	}
	// Last, because it holds back everything else in the namespace.
	assert.Contains(t, a.apply(`{apiVersion: v1, kind: Namespace, metadata: {name: NS, labels: {flotilla.sh/override-policy: site}}}`), `Did you mean "sites"?`)
}

func TestAFailureStandsOnTheUsersObjectUntilItIsFixed(t *testing.T) {
	a := sharedApp(t)
	const overrides = `{apiVersion: core.kubeadmiral.io/v1alpha1, kind: OverridePolicy, metadata: {name: sites},
		spec: {overrideRules: [{targetClusters: {clusters: [member-2]}, overriders: {%s}}]}}`
	const fine = `image: [{operations: [{imageComponent: Tag, value: "2"}]}]`
	a.apply(appPolicy("Duplicate", 1, 1), fmt.Sprintf(overrides, fine), appDeployment("web", 1, ""))
	editObject(a.spot, "web", func(d *appsv1.Deployment) { d.Labels[corev1alpha1.OverridePolicyNameLabel] = "sites" })
	overridden := func(c *assert.CollectT, d *appsv1.Deployment) {
		assert.Equal(c, "app:2", d.Spec.Template.Spec.Containers[0].Image)
	}
	before := awaitObject(a.in(2), "web", overridden)
	untouched := awaitObject[appsv1.Deployment](a.in(1), "web")

	for _, mistake := range []struct {
		manifest, entries string
		words             []string
	}{
		{fmt.Sprintf(overrides, `jsonpatch: [{path: /spec/absent/field, value: 1}]`), "member-1=OK member-2=ApplyOverridesFailed", []string{"member-2", "/spec/absent/field"}},
		{fmt.Sprintf(overrides, `jsonpatch: [{operator: add, path: /spec/selector/matchLabels/a, value: b}, {operator: add, path: /spec/template/metadata/labels/a, value: b}]`),
			"member-1=OK member-2=UpdateFailed", []string{"member-2", "immutable"}},
		{`{apiVersion: core.kubeadmiral.io/v1alpha1, kind: PropagationPolicy, metadata: {name: main}, spec: {schedulingMode: Duplicate, clusterSelector: {tier: none}}}`,
			"member-1=OK member-2=OK", []string{"NoMemberFits"}},
	} {
		a.apply(mistake.manifest)
		a.awaitWarning("web", mistake.words...)
		awaitObject(a.spot, "web-deployments.apps", hasEntries(mistake.entries), func(c *assert.CollectT, f *corev1alpha1.FederatedObject) {
			assert.Equal(c, f.Generation, f.Status.SyncedGeneration)
			assert.True(c, slices.ContainsFunc(f.Status.Conditions, func(condition corev1alpha1.GenericFederatedObjectCondition) bool {
				return condition.Status == corev1.ConditionFalse
			}), "no condition is false: %v", f.Status.Conditions)
		})
		a.apply(appPolicy("Duplicate", 1, 1), fmt.Sprintf(overrides, fine))
		a.awaitWarning("web")
	}
	assert.Equal(t, before.UID, awaitObject(a.in(2), "web", overridden).UID)
	assert.Equal(t, untouched.Generation, awaitObject[appsv1.Deployment](a.in(1), "web").Generation)
}
