package decide_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	networkingv1alpha1 "github.com/flotilla-sh/flotilla/api/networking/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/decide/schedule"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

func TestAFollowerStaysWhileItsReplacementNamesNothing(t *testing.T) {
	tests := map[string]struct {
		followers, problem string
	}{
		"a mistyped name": {`[{"kind":"Service","name":"wbe"}]`, decide.ReasonFollowerNotFound},
		"another kind":    {`[{"kind":"Secret","name":"web"}]`, decide.ReasonFollowerNotFound},
		"a mistyped kind": {`[{"kind":"Servcie","name":"web"}]`, decide.ReasonInvalidAnnotation},
		"broken JSON":     {`[{"kind":"Service","name":"web"`, decide.ReasonInvalidAnnotation},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			h := newHub(t)
			h.policy("main", "Duplicate", "lima")
			web, service := h.add(deployment(bound, "")), h.add(`{apiVersion: v1, kind: Service, metadata: {name: web}}`)
			h.annotate(web, corev1alpha1.FollowersAnnotation, `[{"kind":"Service","name":"web"}]`)
			h.settle().annotate(web, corev1alpha1.FollowersAnnotation, tt.followers)
			assert.Equal(t, "lima", h.settle().placed(service))
			assert.Equal(t, []string{tt.problem}, h.problems(web))

			h.annotate(web, corev1alpha1.FollowersAnnotation, `[]`)
			assert.Empty(t, h.settle().placed(service))
		})
	}
}

func TestAVolumesOldSourceStaysUntilItsNewOneExists(t *testing.T) {
	h := newHub(t)
	h.policy("main", "Duplicate", "lima")
	// The members have a ConfigMap "local" of their own.
	mount := func(name string) {
		h.add(deployment(bound, "volumes: [{name: a, configMap: {name: local}}, {name: b, configMap: {name: "+name+"}}]"))
	}
	first := h.add(`{apiVersion: v1, kind: ConfigMap, metadata: {name: first}}`)
	mount("first")
	h.settle()
	mount("second")
	assert.Equal(t, "lima", h.settle().placed(first))

	second := h.add(`{apiVersion: v1, kind: ConfigMap, metadata: {name: second}}`)
	assert.Empty(t, h.settle().placed(first))
	assert.Equal(t, "lima", h.placed(second))
}

func TestASecretWithABindingOfItsOwnGoesNoFurther(t *testing.T) {
	const narrow = "labels: {kubeadmiral.io/propagation-policy-name: narrow}"
	tests := map[string]struct {
		metadata, namespacePolicy, placed string
	}{
		"by label":                       {metadata: narrow, placed: "lima"},
		"by annotation":                  {metadata: `annotations: {kubeadmiral.io/placements: '[{"cluster":"lima"}]'}`, namespacePolicy: "main", placed: "lima"},
		"the namespace's is not its own": {namespacePolicy: "narrow", placed: "lima oslo"},
		"none":                           {placed: "lima oslo"},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			h := newHub(t)
			h.policy("main", "Duplicate", "lima", "oslo")
			h.policy("narrow", "Duplicate", "lima")
			h.Namespaces["shop"].Labels[corev1alpha1.DefaultPropagationPolicyLabel] = tt.namespacePolicy
			web := h.add(deployment(bound, "imagePullSecrets: [{name: pull}]"))
			secret := h.add(`{apiVersion: v1, kind: Secret, metadata: {name: pull, ` + tt.metadata + `}}`)
			assert.Equal(t, tt.placed, h.settle().placed(secret))
			assert.Equal(t, tt.placed == "lima", slices.Contains(h.problems(web), decide.ReasonSecretNotAllowed))
			assert.Empty(t, h.problems(secret))

			h.Sources[secret].SetLabels(nil)
			assert.Equal(t, tt.placed, h.settle().placed(secret), "losing its label lets it no further")
		})
	}
}

func TestASecretFollowsWithinThePolicyThatItShares(t *testing.T) {
	h := newHub(t)
	h.policy("main", "Duplicate", "lima", "oslo").MaxClusters = new(int64(1))
	secret := h.add(`{apiVersion: v1, kind: Secret, metadata: {name: pull, labels: {` + bound + `}}}`)
	require.Equal(t, "lima", h.settle().placed(secret))
	h.Clusters[0].Spec.Taints = []corev1.Taint{{Key: "full", Effect: corev1.TaintEffectNoSchedule}}
	web := h.add(deployment(bound, "imagePullSecrets: [{name: pull}]"))
	assert.Equal(t, "oslo", h.settle().placed(web))
	assert.Equal(t, "lima oslo", h.placed(secret))
	assert.Empty(t, h.problems(web))
}

func TestASecretThatAnEarlierReleaseSentBeyondItsBindingWaitsForARebalance(t *testing.T) {
	h := newHub(t)
	h.policy("main", "Duplicate", "lima", "oslo")
	h.policy("narrow", "Duplicate", "lima")
	h.add(deployment(bound, "imagePullSecrets: [{name: pull}]"))
	secret := h.add(`{apiVersion: v1, kind: Secret, metadata: {name: pull, labels: {kubeadmiral.io/propagation-policy-name: narrow}}, data: {key: old}}`)
	for i, entry := range h.settle().spec(secret).Placements {
		if entry.Controller == corev1alpha1.FollowerController {
			h.spec(secret).Placements[i].Placement = []corev1alpha1.ClusterReference{{Cluster: "lima"}, {Cluster: "oslo"}}
		}
	}
	h.set(secret, "new", "data", "key")
	assert.Equal(t, "lima oslo", h.settle().placed(secret))
	assert.Equal(t, []string{schedule.ProblemAwaitsRebalance}, h.problems(secret))
	assert.Equal(t, "old", resource.StringAt(h.copyIn(secret, "oslo", nil).Object, "data", "key"))

	h.annotate(secret, corev1alpha1.RebalanceAnnotation, "1")
	assert.Equal(t, "lima", h.settle().placed(secret))
	assert.Empty(t, h.problems(secret))
}

func TestAMistypedConsumerKeepsTheService(t *testing.T) {
	h := newHub(t)
	service := h.add(`{apiVersion: v1, kind: Service, metadata: {name: web}}`)
	consume := func(member string) string {
		h.MultiClusterServices[types.NamespacedName{Namespace: "shop", Name: "web"}] = &networkingv1alpha1.MultiClusterService{Spec: networkingv1alpha1.MultiClusterServiceSpec{
			Types:            []networkingv1alpha1.ExposureType{networkingv1alpha1.ExposureTypeCrossCluster},
			ProviderClusters: []networkingv1alpha1.ClusterSelector{{Name: "oslo"}}, ConsumerClusters: []networkingv1alpha1.ClusterSelector{{Name: member}},
		}}
		return h.settle().placed(service)
	}
	assert.Equal(t, "lima oslo", consume("lima"))
	assert.Equal(t, "lima oslo", consume("lmia"))
	assert.Equal(t, "oslo pune", consume("pune"))
}

func TestAMistakeInASecretsNewBindingTakesItFromNoMember(t *testing.T) {
	for _, policy := range []string{"absent", "nowhere"} {
		h := newHub(t)
		h.policy("main", "Duplicate", "lima")
		h.policy("nowhere", "Duplicate", "lmia")
		h.add(deployment(bound, "imagePullSecrets: [{name: pull}]"))
		secret := h.add(`{apiVersion: v1, kind: Secret, metadata: {name: pull}}`)
		h.settle().set(secret, policy, "metadata", "labels", corev1alpha1.PropagationPolicyNameLabel)
		h.policy("main", "Duplicate", "lima", "oslo")
		assert.Equal(t, "lima", h.settle().placed(secret), policy)
		assert.NotEmpty(t, h.problems(secret), policy)
	}
}

func TestAMistakeInAnAutoscalerKeepsItAndTheReplicasThatItSet(t *testing.T) {
	mistype := func(h *hub, scaler resource.Ref) { h.set(scaler, "wbe", "spec", "scaleTargetRef", "name") }
	tests := map[string]struct {
		byNamespace bool
		mistake     func(*hub, resource.Ref)
	}{
		"a mistyped target":        {mistake: mistype},
		"and in a bound namespace": {mistake: mistype, byNamespace: true},
		"an opt-out":               {mistake: func(h *hub, scaler resource.Ref) { h.annotate(scaler, corev1alpha1.DisableFollowingAnnotation, "true") }},
		"centralised mode": {mistake: func(h *hub, scaler resource.Ref) {
			h.Sources[scaler].SetLabels(map[string]string{corev1alpha1.HPAModeLabel: corev1alpha1.HPAModeCentralized})
		}},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			h := newHub(t)
			h.policy("main", "Duplicate", "lima")
			if tt.byNamespace {
				h.policy("usual", "Duplicate", "oslo")
				h.namespacePolicy("usual")
			}
			h.add(deployment(bound, ""))
			scaler := h.add(`{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: web}, spec: {scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}}}`)
			before := h.settle().hashes("lima")
			require.Len(t, before, 2)

			tt.mistake(h, scaler)
			assert.Equal(t, before, h.settle().hashes("lima"))
			assert.Contains(t, h.problems(scaler), decide.ReasonUnbound)

			h.annotate(scaler, corev1alpha1.WithdrawAnnotation, "true")
			assert.False(t, resource.IsPlaced(h.settle().spec(scaler), "lima"))
		})
	}
}
