package decide_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

func (h *hub) namespacePolicy(name string) {
	h.Namespaces["shop"].Labels[corev1alpha1.DefaultPropagationPolicyLabel] = name
}

func TestTheBindingThatIsLeftRemovesNothingUnasked(t *testing.T) {
	unlabel := func(h *hub, web resource.Ref) { h.Sources[web].SetLabels(nil) }
	usual := func(mode corev1alpha1.SchedulingMode, members ...string) func(*hub) {
		return func(h *hub) { h.policy("usual", mode, members...); h.namespacePolicy("usual") }
	}
	clusterWide := func(h *hub, name string) {
		h.PropagationPolicies[types.NamespacedName{Name: name}] = h.policy("spare", "Duplicate", "pune")
	}
	pune, everywhere := map[string]int64{"pune": 6}, map[string]int64{"lima": 6, "oslo": 6, "pune": 6}
	tests := map[string]struct {
		labels string
		given  func(*hub)
		lose   func(*hub, resource.Ref)
		atOnce bool
		want   map[string]int64
	}{
		"a namespace's policy with other members":  {labels: bound, given: usual("Duplicate", "pune"), lose: unlabel, want: pune},
		"a namespace's policy with fewer replicas": {labels: bound, given: usual("Divide", "lima", "oslo"), lose: unlabel, want: map[string]int64{"lima": 3, "oslo": 3}},
		"a Placement":        {labels: bound, given: func(h *hub) { h.mark("pune") }, lose: unlabel, want: pune},
		"one that only adds": {labels: bound, given: usual("Duplicate"), lose: unlabel, atOnce: true, want: everywhere},
		"but not for an emptied label": {labels: bound, given: usual("Duplicate"), want: everywhere, lose: func(h *hub, web resource.Ref) {
			h.Sources[web].SetLabels(map[string]string{corev1alpha1.PropagationPolicyNameLabel: ""})
		}},
		"nor for a misspelt one": {labels: bound, given: usual("Duplicate"), want: everywhere, lose: func(h *hub, web resource.Ref) {
			h.Sources[web].SetLabels(map[string]string{"kubeadmiral.io/propegation-policy-name": "main"})
		}},
		"the second label": {
			labels: bound + ", kubeadmiral.io/cluster-propagation-policy-name: wide", given: func(h *hub) { clusterWide(h, "wide") }, want: pune,
			lose: func(h *hub, web resource.Ref) {
				h.Sources[web].SetLabels(map[string]string{corev1alpha1.ClusterPropagationPolicyNameLabel: "wide"})
			},
		},
		"a new label is an order": {
			labels: bound, given: func(h *hub) { clusterWide(h, "wide") }, atOnce: true, want: pune,
			lose: func(h *hub, web resource.Ref) {
				h.Sources[web].SetLabels(map[string]string{corev1alpha1.ClusterPropagationPolicyNameLabel: "wide"})
			},
		},
		"a namespace's label that is lost too, and comes back first": {labels: bound, given: usual("Duplicate", "pune"), want: pune, lose: func(h *hub, web resource.Ref) {
			unlabel(h, web)
			clear(h.settle().Namespaces["shop"].Labels)
			h.settle().namespacePolicy("usual")
		}},
		"a Placement that selects an unbound namespace is an order": {given: func(h *hub) { h.namespacePolicy("main") }, atOnce: true, want: pune, lose: func(h *hub, _ resource.Ref) {
			clear(h.Namespaces["shop"].Labels)
			h.settle().mark("pune")
		}},
		"a Placement behind the namespace's policy": {
			given: func(h *hub) { h.mark("pune"); h.namespacePolicy("main") }, want: pune,
			lose: func(h *hub, _ resource.Ref) { h.mark("pune") },
		},
		"a cluster-wide policy of the same name": {
			given: func(h *hub) { clusterWide(h, "main"); h.namespacePolicy("main") }, want: pune,
			lose: func(h *hub, _ resource.Ref) {
				delete(h.PropagationPolicies, types.NamespacedName{Namespace: "shop", Name: "main"})
			},
		},
		"a policy that has yet to be made": {labels: bound, given: func(h *hub) { h.namespacePolicy("usual") }, want: pune, lose: func(h *hub, web resource.Ref) {
			unlabel(h, web)
			h.settle().policy("usual", "Duplicate", "pune")
		}},
	}
	for name, tt := range tests {
		for _, order := range []string{corev1alpha1.WithdrawAnnotation, corev1alpha1.RebalanceAnnotation} {
			t.Run(name, func(t *testing.T) {
				h := newHub(t)
				h.policy("main", "Duplicate", "lima", "oslo")
				tt.given(h)
				web := h.add(deployment(tt.labels, ""))
				require.Equal(t, "lima oslo", h.settle().placed(web))
				before := h.hashes("lima")

				tt.lose(h, web)
				if h.settle().editEverything("one"); !tt.atOnce {
					assert.Equal(t, "lima oslo", h.settle().placed(web))
					assert.Equal(t, before, h.hashes("lima"))
					assert.Equal(t, []string{decide.ReasonUnbound}, h.problems(web))
					h.annotate(web, order, "true")
				}
				assert.Equal(t, tt.want, h.settle().replicas(web))
				h.Sources[web].SetAnnotations(nil)
				assert.Empty(t, h.settle().problems(web))
			})
		}
	}
}

func TestASecretThatLosesItsLabelDoesNotSpread(t *testing.T) {
	h := newHub(t)
	h.policy("main", "Duplicate", "lima")
	h.policy("usual", "Duplicate")
	h.namespacePolicy("usual")
	secret := h.add(`{apiVersion: v1, kind: Secret, metadata: {name: key, labels: {` + bound + `}}}`)
	h.settle().Sources[secret].SetLabels(nil)
	assert.Equal(t, "lima", h.settle().placed(secret))

	h.namespacePolicy("main")
	assert.Empty(t, h.settle().problems(secret), "the same policy binds it again")
}

func TestReplicasStayWhenTheirTypeConfigIsMadeAgain(t *testing.T) {
	h := newHub(t)
	h.policy("main", "Divide", "lima")
	web := h.add(deployment(bound, ""))
	h.annotate(web, corev1alpha1.RebalanceAnnotation, "long ago")
	h.settle().policy("main", "Divide", "lima", "oslo")
	h.annotate(web, corev1alpha1.SchedulingAnnotation, h.settle().Objects[web].GetAnnotations()[corev1alpha1.SchedulingAnnotation])

	delete(h.Objects, web)
	assert.Equal(t, map[string]int64{"lima": 6}, h.settle().replicas(web))

	delete(h.Objects, web)
	h.set(web, "2001-01-01T00:00:00Z", "metadata", "creationTimestamp")
	assert.Equal(t, map[string]int64{"lima": 3, "oslo": 3}, h.settle().replicas(web), "a new source from an exported manifest has not run anywhere")
}
