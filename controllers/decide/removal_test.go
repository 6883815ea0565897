package decide_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	networkingv1alpha1 "github.com/flotilla-sh/flotilla/api/networking/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/decide/schedule"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

func TestWhatRemovesACopy(t *testing.T) {
	both := []corev1alpha1.Withdrawal{{Cluster: "lima"}, {Cluster: "oslo"}}
	tests := map[string]struct {
		change    func(*hub, resource.Ref)
		placed    string
		withdrawn []corev1alpha1.Withdrawal
		problem   string
	}{
		"deleting the source": {
			change:    func(h *hub, web resource.Ref) { h.Sources[web].SetDeletionTimestamp(new(metav1.Now())) },
			withdrawn: []corev1alpha1.Withdrawal{{Cluster: "lima", SourceDeleted: true}, {Cluster: "oslo", SourceDeleted: true}},
		},
		"withdrawing what has lost its label": {change: (*hub).withdraw, withdrawn: both},
		"not withdrawing what is still bound": {
			change: func(h *hub, web resource.Ref) { h.annotate(web, corev1alpha1.WithdrawAnnotation, "true") },
			placed: "lima oslo",
		},
		"not removing the label": {
			change: func(h *hub, web resource.Ref) { h.Sources[web].SetLabels(nil) },
			placed: "lima oslo", problem: decide.ReasonUnbound,
		},
		"choosing other members": {
			change: func(h *hub, _ resource.Ref) { h.policy("main", "Divide", "oslo", "pune") },
			placed: "oslo pune", withdrawn: both[:1],
		},
		"not a missing policy": {
			change: func(h *hub, _ resource.Ref) { clear(h.PropagationPolicies) },
			placed: "lima oslo", problem: decide.ReasonPolicyNotFound,
		},
		"not a missing override policy": {
			change: func(h *hub, web resource.Ref) {
				h.set(web, "absent", "metadata", "labels", corev1alpha1.OverridePolicyNameLabel)
				h.policy("main", "Divide", "pune")
			},
			placed: "lima oslo", problem: decide.ReasonOverridePolicyNotFound,
		},
		"not a missing profile": {
			change: func(h *hub, _ resource.Ref) { h.policy("main", "Divide", "pune").SchedulingProfile = "absent" },
			placed: "lima oslo", problem: decide.ReasonProfileNotFound,
		},
		"not a decision that finds no member": {
			change: func(h *hub, _ resource.Ref) {
				h.policy("main", "Divide").ClusterSelector = map[string]string{"tier": "none"}
			},
			placed: "lima oslo", problem: schedule.ProblemNoMemberFits,
		},
		"not a mistyped member": {
			change: func(h *hub, _ resource.Ref) { h.policy("main", "Divide", "lmia", "oslo") },
			placed: "lima oslo", problem: decide.ReasonMisnamedMember,
		},
		"dropping a member beside one that has yet to join": {
			change: func(h *hub, _ resource.Ref) {
				h.policy("main", "Divide", "lima", "oslo", "reno")
				h.settle().policy("main", "Divide", "oslo", "reno")
			},
			placed: "oslo", withdrawn: both[:1], problem: decide.ReasonUnknownMember,
		},
		"an orphan annotation with a wrong value says that it will": {
			change: func(h *hub, web resource.Ref) {
				h.set(web, "true", "metadata", "annotations", corev1alpha1.OrphanAnnotation)
			},
			placed: "lima oslo", problem: decide.ReasonInvalidAnnotation,
		},
		"not scaling to zero": {
			change: func(h *hub, web resource.Ref) { h.set(web, int64(0), "spec", "replicas") },
			placed: "lima oslo",
		},
		"not a source missing from a cold cache": {
			change: func(h *hub, web resource.Ref) { delete(h.Sources, web) },
			placed: "lima oslo",
		},
		"not deleting only the federated object": {
			change: func(h *hub, web resource.Ref) { h.Objects[web].SetDeletionTimestamp(new(metav1.Now())) },
			placed: "lima oslo",
		},
		"not a Placement without a member": {
			change: func(h *hub, web resource.Ref) { h.withdraw(web); h.mark() },
			placed: "lima oslo", problem: decide.ReasonNoPlacementTarget,
		},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			h := newHub(t)
			h.policy("main", "Divide", "lima", "oslo")
			web := h.add(deployment(bound, ""))
			require.Equal(t, "lima oslo", h.settle().placed(web))

			tt.change(h, web)
			assert.Equal(t, tt.placed, h.settle().placed(web))
			assert.Equal(t, tt.withdrawn, h.spec(web).Withdrawn)
			if tt.problem == "" {
				assert.Empty(t, h.problems(web))
			} else {
				assert.Equal(t, []string{tt.problem}, h.problems(web))
			}
		})
	}
}

func TestAWithdrawalIsRememberedUntilItsCopyHasGone(t *testing.T) {
	h := newHub(t)
	h.policy("main", "Duplicate", "lima", "oslo")
	web := h.add(deployment(bound, ""))
	h.settle().withdraw(web)
	h.settle()

	h.Observed = func(member string, _ resource.Ref) decide.Observation {
		return decide.Observation{Reachable: member == "lima", Gone: member == "lima"}
	}
	assert.Equal(t, []corev1alpha1.Withdrawal{{Cluster: "oslo"}}, h.settle().spec(web).Withdrawn)

	h.Observed = func(string, resource.Ref) decide.Observation { return decide.Observation{Reachable: true, Gone: true} }
	assert.Empty(t, h.settle().Objects)
}

func TestACRDOutlivesTheResourcesThatItFollowed(t *testing.T) {
	h := newHub(t)
	h.mark("lima")
	config := h.Types[schema.GroupKind{Kind: "ConfigMap"}].DeepCopy()
	config.Name, config.Spec.SourceType = "gadgets.example.com", corev1alpha1.APIResource{Group: "example.com", Version: "v1", Kind: "Gadget", PluralName: "gadgets", Scope: "Namespaced"}
	h.Types[config.GVK().GroupKind()] = config
	crd := h.add(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: gadgets.example.com}}`)
	gadget := h.add(`{apiVersion: example.com/v1, kind: Gadget, metadata: {name: one}}`)
	require.Equal(t, "lima", h.settle().placed(crd))

	h.Sources[gadget].SetDeletionTimestamp(new(metav1.Now()))
	assert.Equal(t, "lima", h.settle().placed(crd))
}

func TestWhatIsLeftRunningKeepsItsFollowers(t *testing.T) {
	released := []corev1alpha1.Withdrawal{{Cluster: "lima", Release: true}}
	orphan := func(h *hub, web resource.Ref) {
		h.set(web, "all", "metadata", "annotations", corev1alpha1.OrphanAnnotation)
	}
	tests := map[string]struct {
		change    func(*hub, resource.Ref)
		placed    string
		withdrawn []corev1alpha1.Withdrawal
	}{
		"orphaned and deleted": {withdrawn: released, change: func(h *hub, web resource.Ref) {
			orphan(h, web)
			h.Sources[web].SetDeletionTimestamp(new(metav1.Now()))
		}},
		"orphaned and moved": {placed: "oslo", withdrawn: released, change: func(h *hub, web resource.Ref) {
			orphan(h, web)
			h.policy("main", "Duplicate", "oslo")
		}},
		"its type is switched off": {placed: "lima", change: func(h *hub, web resource.Ref) {
			delete(h.Types, web.GroupKind)
			delete(h.Objects, web)
		}},
		"its federated object is being replaced": {placed: "lima", change: func(h *hub, web resource.Ref) { delete(h.Objects, web) }},
		"its type returns while it is unbound": {placed: "lima", change: func(h *hub, web resource.Ref) {
			h.Sources[web].SetLabels(nil)
			h.annotate(web, corev1alpha1.SchedulingAnnotation, `{"placement":{"lima":null}}`)
			delete(h.Objects, web)
		}},
		"its overrides fail as it stops using them": {placed: "lima", change: func(h *hub, _ resource.Ref) {
			h.overrides("bad", `{overrideRules: [{overriders: {jsonpatch: [{operator: remove, path: /spec/absent}]}}]}`)
			h.add(deployment(bound+", kubeadmiral.io/override-policy-name: bad", ""))
		}},
		"but not what is deleted": {withdrawn: []corev1alpha1.Withdrawal{{Cluster: "lima"}}, change: func(h *hub, web resource.Ref) {
			h.Sources[web].SetDeletionTimestamp(new(metav1.Now()))
		}},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			h := newHub(t)
			h.policy("main", "Duplicate", "lima")
			web := h.add(deployment(bound, "volumes: [{name: v, configMap: {name: settings}}]"))
			settings := h.add(`{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}}`)
			tt.change(h.settle(), web)
			assert.Equal(t, tt.placed, h.settle().placed(settings))
			assert.Equal(t, tt.withdrawn, h.spec(settings).Withdrawn)
		})
	}
}

func TestWhatAnOwnerKeptOnTheHubMakesIsSwept(t *testing.T) {
	h := newHub(t)
	h.mark("lima")
	web := h.add(deployment("", ""))
	made := h.add(`{apiVersion: v1, kind: ConfigMap, metadata: {name: made, ownerReferences: [{apiVersion: apps/v1, kind: Deployment, name: web, controller: true}]}}`)
	assert.Empty(t, h.settle().placed(made))
	h.set(web, "true", "metadata", "annotations", corev1alpha1.NoFederatedResourceAnnotation)
	assert.Equal(t, "lima", h.settle().placed(made))
}

func TestAClaimStaysWhereverItHasBeen(t *testing.T) {
	h := newHub(t)
	h.mark("lima")
	claim := h.add(`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}}`)
	h.settle().mark("oslo")
	assert.Equal(t, "lima oslo", h.settle().placed(claim))

	h.Namespaces["shop"].Labels, h.Namespaces["shop"].Annotations = nil, nil
	assert.Equal(t, "lima oslo", h.settle().placed(claim), "after the Placement is deleted")

	h.Sources[claim].SetDeletionTimestamp(new(metav1.Now()))
	assert.Len(t, h.settle().spec(claim).Withdrawn, 2)
}

func TestAFinishedJobKeepsItsMembers(t *testing.T) {
	h := newHub(t)
	h.mark("lima")
	job := h.add(`{apiVersion: batch/v1, kind: Job, metadata: {name: migrate}}`)
	h.settle().set(job, []any{map[string]any{"type": "Complete", "status": "True"}}, "status", "conditions")
	h.mark("oslo")
	assert.Equal(t, "lima", h.settle().placed(job))
}

func TestAServiceOutlivesItsMultiClusterService(t *testing.T) {
	h := newHub(t)
	h.policy("main", "Duplicate", "lima")
	service := h.add(`{apiVersion: v1, kind: Service, metadata: {name: web, labels: {` + bound + `}}}`)
	h.MultiClusterServices[types.NamespacedName{Namespace: "shop", Name: "web"}] = &networkingv1alpha1.MultiClusterService{
		Spec: networkingv1alpha1.MultiClusterServiceSpec{
			Types:            []networkingv1alpha1.ExposureType{networkingv1alpha1.ExposureTypeCrossCluster},
			ProviderClusters: []networkingv1alpha1.ClusterSelector{{Name: "oslo"}}, ConsumerClusters: []networkingv1alpha1.ClusterSelector{{Name: "pune"}},
		},
	}
	assert.Equal(t, "lima oslo pune", h.settle().placed(service))

	// With or without a policy of its own.
	clear(h.MultiClusterServices)
	h.withdraw(service)
	assert.Equal(t, []corev1alpha1.Withdrawal{{Cluster: "lima"}, {Cluster: "oslo", Release: true}, {Cluster: "pune", Release: true}},
		h.settle().spec(service).Withdrawn)
}

func TestOrphaningInTheSameBreathAsDeleting(t *testing.T) {
	for name, orphan := range map[string]func(*hub, resource.Ref){
		"by annotation": func(h *hub, web resource.Ref) {
			h.Sources[web].SetAnnotations(map[string]string{corev1alpha1.OrphanAnnotation: "all"})
		},
		"by cascade": func(h *hub, web resource.Ref) {
			h.Sources[web].SetFinalizers([]string{metav1.FinalizerOrphanDependents})
		},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHub(t)
			h.policy("main", "Duplicate", "lima")
			web := h.add(deployment(bound, ""))
			live := h.settle().copyIn(web, "lima", nil)
			require.False(t, decide.Orphans(h.Objects[web], "lima", live))

			orphan(h, web)
			h.Sources[web].SetDeletionTimestamp(new(metav1.Now()))
			assert.True(t, decide.Orphans(h.settle().Objects[web], "lima", live))
		})
	}
}
