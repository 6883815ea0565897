package decide_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/decide/schedule"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

const onlyInOslo = `[{"cluster":"oslo"}]`

func TestAMistakeInAnAnnotationStallsItsObject(t *testing.T) {
	for name, mistake := range map[string]map[string]string{
		"a value that is not JSON":  {corev1alpha1.PlacementsAnnotation: "oslo"},
		"a misspelt key":            {"kubeadmiral.io/placement": onlyInOslo},
		"an orphan policy":          {corev1alpha1.OrphanAnnotation: "true"},
		"a safeguard":               {corev1alpha1.NoFederatedResourceAnnotation: "yes"},
		"beside an order to remove": {corev1alpha1.DisableFollowingAnnotation: "yes", corev1alpha1.WithdrawAnnotation: "true"},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHub(t)
			h.policy("main", "Duplicate")
			web := h.add(deployment(bound, "volumes: [{name: a, configMap: {name: settings}}]"))
			settings := h.add(`{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}}`)
			h.Sources[web].SetAnnotations(map[string]string{corev1alpha1.PlacementsAnnotation: onlyInOslo})
			require.Equal(t, "oslo", h.settle().placed(settings))

			h.Sources[web].SetAnnotations(mistake)
			h.set(web, int64(1), "spec", "replicas")
			assert.Equal(t, map[string]int64{"oslo": 6}, h.settle().replicas(web))
			assert.Equal(t, "oslo", h.placed(settings))
			assert.Equal(t, []string{decide.ReasonInvalidAnnotation}, h.problems(web))

			h.Sources[web].SetAnnotations(map[string]string{corev1alpha1.PlacementsAnnotation: onlyInOslo})
			assert.Equal(t, map[string]int64{"oslo": 1}, h.settle().replicas(web))
			assert.Empty(t, h.problems(web))

			// No decision sees the mistake before the deletion.
			h.Sources[web].SetAnnotations(mistake)
			h.Sources[web].SetDeletionTimestamp(new(metav1.NewTime(h.settings.Now)))
			h.settle()
			for _, ref := range []resource.Ref{web, settings} {
				assert.True(t, decide.Orphans(h.Objects[ref], "oslo", &unstructured.Unstructured{}), ref)
			}
		})
	}
}

func TestAnObjectWithAMistakeGoesNowhereNew(t *testing.T) {
	h := newHub(t)
	h.policy("main", "Duplicate", "oslo")
	h.add(deployment(bound, "volumes: [{name: a, secret: {secretName: used}}]"))
	used := h.add(`{apiVersion: v1, kind: Secret, metadata: {name: used}}`)
	own := h.add(`{apiVersion: v1, kind: Secret, metadata: {name: own, labels: {` + bound + `}, annotations: {kubeadmiral.io/placements: oslo}}}`)
	unused := h.add(`{apiVersion: v1, kind: Secret, metadata: {name: unused, annotations: {kubeadmiral.io/placements: oslo}}}`)
	assert.Empty(t, h.settle().placed(own))
	assert.Equal(t, []string{decide.ReasonInvalidAnnotation}, h.problems(own))
	assert.Nil(t, h.Objects[unused])

	h.set(used, "oslo", "metadata", "annotations", corev1alpha1.PlacementsAnnotation)
	h.policy("main", "Duplicate", "lima")
	assert.Equal(t, "oslo", h.settle().placed(used))

	h.Sources[own].SetAnnotations(map[string]string{corev1alpha1.NoFederatedResourceAnnotation: "TRUE"})
	assert.Nil(t, h.settle().Objects[own])
}

func TestAMisspeltPolicyLabelDoesNotFallBackToTheNamespaces(t *testing.T) {
	h := newHub(t)
	h.policy("main", "Duplicate", "oslo")
	h.policy("everywhere", "Duplicate")
	secret := h.add(`{apiVersion: v1, kind: Secret, metadata: {name: key, labels: {` + bound + `}}}`)
	h.settle().Sources[secret].SetLabels(map[string]string{"kubeadmiral.io/propegation-policy-name": "main"})
	assert.Equal(t, []string{decide.ReasonUnbound}, h.settle().problems(secret))

	h.Sources[secret].SetLabels(map[string]string{corev1alpha1.PropagationPolicyNameLabel: "main"})
	h.Namespaces["shop"].Labels[corev1alpha1.DefaultPropagationPolicyLabel] = "everywhere"
	h.settle().Sources[secret].SetLabels(map[string]string{"kubeadmiral.io/propegation-policy-name": "main"})
	assert.Equal(t, "oslo", h.settle().placed(secret))
	assert.Equal(t, []string{decide.ReasonUnbound}, h.problems(secret))
}

func TestAHandWrittenObjectWithAMistakeKeepsItsCopies(t *testing.T) {
	h := newHub(t)
	ref := resource.Ref{GroupKind: resource.SecretKind, Namespace: "shop", Name: "key"}
	federated := resource.NewFederated("shop", "key-secrets")
	federated.SetAnnotations(map[string]string{corev1alpha1.DryRunAnnotation: "maybe"})
	h.Objects = map[resource.Ref]corev1alpha1.GenericFederatedObject{ref: federated}
	assert.Equal(t, []string{decide.ReasonInvalidAnnotation}, h.settle().problems(ref))
	assert.True(t, decide.Orphans(h.Objects[ref], "oslo", &unstructured.Unstructured{}))
}

func TestAValueKeepsItsEarlierMeaningWhileItIsMarked(t *testing.T) {
	const everywhere = "lima oslo pune"
	for key, tt := range map[string]struct{ source, value, before, after string }{
		corev1alpha1.NoFederatedResourceAnnotation: {`{apiVersion: v1, kind: Secret, metadata: {name: a, labels: {` + bound + `}}, data: {a: c2VjcmV0}}`, "false", "", everywhere},
		corev1alpha1.NoSchedulingAnnotation:        {deployment(bound, ""), "false", "", everywhere},
		corev1alpha1.NoAutoPropagationAnnotation:   {`{apiVersion: v1, kind: Namespace, metadata: {name: shop}}`, "True", everywhere, ""},
	} {
		t.Run(key, func(t *testing.T) {
			h := newHub(t)
			h.policy("main", "Duplicate")
			ref := h.add(tt.source)
			h.Sources[ref].SetAnnotations(map[string]string{key: tt.value, corev1alpha1.AwaitsRebalanceAnnotation: key})
			assert.Equal(t, tt.before, h.settle().placed(ref))
			assert.Contains(t, h.problems(ref), schedule.ProblemAwaitsRebalance)
			assert.NotContains(t, string(h.spec(ref).Template.Raw), "c2VjcmV0")

			h.Sources[ref].SetAnnotations(map[string]string{key: tt.value, corev1alpha1.RebalanceAnnotation: "1"})
			assert.Equal(t, tt.after, h.settle().placed(ref))
			assert.Empty(t, h.problems(ref))
		})
	}
}
