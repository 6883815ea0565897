package decide_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/sets"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/decide/schedule"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// newProdHub has labelled each member with tier=prod and its name as region. Policy "main" selects that tier.
func newProdHub(t *testing.T) *hub {
	h := newHub(t)
	for _, member := range h.Clusters {
		member.Labels = map[string]string{"tier": "prod", "region": member.Name}
	}
	h.policy("main", corev1alpha1.SchedulingModeDuplicate).ClusterSelector = map[string]string{"tier": "prod"}
	return h
}

func TestAFollowerIsFrozenEvenIfItIsDecidedBeforeItsLeader(t *testing.T) {
	h := newProdHub(t)
	h.Namespaces["shop"].Labels[corev1alpha1.DefaultPropagationPolicyLabel] = "elsewhere"
	h.policy("elsewhere", corev1alpha1.SchedulingModeDuplicate, "pune")
	web := h.add(deployment(bound, "serviceAccountName: web, imagePullSecrets: [{name: key}, {name: later}]"))
	key := h.add(`{apiVersion: v1, kind: Secret, metadata: {name: key}, data: {token: b2xk}}`)
	h.add(`{apiVersion: v1, kind: ServiceAccount, metadata: {name: web}}`)
	grant := h.add(`{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: web},
  subjects: [{kind: ServiceAccount, name: web, namespace: shop}], roleRef: {kind: ClusterRole, name: view}}`)
	require.Equal(t, "lima oslo pune", h.settle().placed(grant))

	h.Clusters[0].Labels["tier"] = "dev"
	h.set(key, "bmV3", "data", "token")
	later := h.add(`{apiVersion: v1, kind: Secret, metadata: {name: later}}`)
	for _, follower := range []resource.Ref{key, grant, later} {
		result, err := decide.Federate(t.Context(), h, h.settings, follower)
		require.NoError(t, err)
		h.Objects[follower] = result.Object
	}
	check := func() {
		t.Helper()
		assert.Equal(t, "b2xk", resource.StringAt(h.copyIn(key, "lima", nil).Object, "data", "token"))
		assert.Equal(t, "bmV3", resource.StringAt(h.copyIn(key, "oslo", nil).Object, "data", "token"))
		assert.Equal(t, sets.New("lima"), resource.Frozen(h.spec(grant)), "it follows a follower")
		assert.Equal(t, "oslo pune", h.placed(later))
	}
	check()
	assert.Equal(t, []string{schedule.ProblemUnmatched}, h.settle().problems(web))
	check()

	h.Clusters[0].Labels["tier"] = "prod"
	assert.Equal(t, "lima oslo pune", h.settle().placed(later))
	assert.Equal(t, "bmV3", resource.StringAt(h.copyIn(key, "lima", nil).Object, "data", "token"))
	assert.Empty(t, h.spec(grant).Frozen)
}

func TestAMistypedSelectorKeepsTheCopies(t *testing.T) {
	inRegions := func(values ...string) []corev1alpha1.ClusterSelectorTerm {
		return []corev1alpha1.ClusterSelectorTerm{{MatchExpressions: []corev1alpha1.ClusterSelectorRequirement{{Key: "region", Operator: "In", Values: values}}}}
	}
	tests := map[string]struct {
		mistype func(*hub, resource.Ref)
		blamed  string
	}{
		"in the policy": {
			mistype: func(h *hub, _ resource.Ref) {
				h.PropagationPolicy("shop", "main").ClusterAffinity = inRegions("oslo", "lmia")
			},
			blamed: "PropagationPolicy shop/main",
		},
		"in an annotation": {
			mistype: func(h *hub, web resource.Ref) {
				h.set(web, `{"clusterAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"clusterSelectorTerms": [
					{"matchExpressions": [{"key": "region", "operator": "In", "values": ["oslo", "lmia"]}]}]}}}`, "metadata", "annotations", corev1alpha1.AffinityAnnotation)
			},
			blamed: "Annotation kubeadmiral.io/affinity",
		},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			h := newProdHub(t)
			h.PropagationPolicy("shop", "main").ClusterAffinity = inRegions("oslo", "lima")
			web := h.add(deployment(bound, ""))
			tt.mistype(h.settle(), web)
			assert.Equal(t, "lima oslo", h.settle().placed(web))
			assert.Equal(t, []corev1alpha1.Problem{{Reason: decide.ReasonMisnamedMember, Message: tt.blamed + " now asks for label region=lmia, which no member has, " +
				`and leaves out lima. Copies stay as they are until you correct it or a member has it. Did you mean "lima"?`}}, h.spec(web).Problems)

			h.Clusters[2].Labels["region"] = "lmia"
			assert.Equal(t, "oslo pune", h.settle().placed(web))
		})
	}
}

func TestCorrectingOneOfTwoMisspeltNamesRemovesNothing(t *testing.T) {
	h := newHub(t)
	h.policy("main", corev1alpha1.SchedulingModeDuplicate, "oslo", "lima")
	web := h.add(deployment(bound, ""))
	h.settle().policy("main", corev1alpha1.SchedulingModeDuplicate, "osol", "lmia")
	h.settle().policy("main", corev1alpha1.SchedulingModeDuplicate, "oslo", "lmia")
	assert.Equal(t, "lima oslo", h.settle().placed(web))
	assert.Equal(t, []string{decide.ReasonMisnamedMember}, h.problems(web))
}
