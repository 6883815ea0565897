package admission

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/warning"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/admission/typed"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/decide/schedule"
)

// request runs the validation of a write or a deletion, and returns its warnings.
func (h *testHub) request(t *testing.T, operation admission.Operation, object *unstructured.Unstructured, next, old runtime.Object) (said warnings) {
	plural, _ := meta.UnsafeGuessKindToResource(object.GroupVersionKind())
	a := admission.NewAttributesRecord(next, old, object.GroupVersionKind(), object.GetNamespace(), object.GetName(), plural, "", operation, nil, operation == admission.Delete, nil)
	require.NoError(t, h.plugin().Validate(warning.WithWarningRecorder(t.Context(), &said), a, nil))
	return said
}

// delete is a dry run, which does not wait for a decision.
func (h *testHub) delete(t *testing.T, manifest string) warnings {
	object := parse(t, manifest)
	return h.request(t, admission.Delete, object, nil, object)
}

// writePolicy creates or edits the policy "main" of a namespace, or the cluster-wide one.
func (h *testHub) writePolicy(t *testing.T, namespace, spec string) warnings {
	kind := "PropagationPolicy"
	if namespace == "" {
		kind = "Cluster" + kind
	}
	policy := parse(t, fmt.Sprintf(`{apiVersion: core.kubeadmiral.io/v1alpha1, kind: %s, metadata: {name: main, namespace: %q}, spec: {%s}}`, kind, namespace, spec))
	stored := h.PropagationPolicy(namespace, "main")
	if stored == nil {
		return h.request(t, admission.Create, policy, policy, nil)
	}
	old := policy.DeepCopy()
	var err error
	old.Object["spec"], err = runtime.DefaultUnstructuredConverter.ToUnstructured(stored)
	require.NoError(t, err)
	return h.request(t, admission.Update, policy, policy, old)
}

func (h *testHub) setPolicy(t *testing.T, key types.NamespacedName, spec string) {
	policy, err := typed.Decode[corev1alpha1.PropagationPolicy](parse(t, core("PropagationPolicy", spec)))
	require.NoError(t, err)
	h.PropagationPolicies[key] = &policy.Spec
}

func mounting(name, labels string) string {
	return fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: %s, namespace: shop, labels: {%s}},
		spec: {replicas: 4, template: {spec: {volumes: [{name: v, configMap: {name: settings}}]}}}}`, name, labels)
}

const (
	followerSettings = `{apiVersion: v1, kind: ConfigMap, metadata: {name: settings, namespace: shop}}`
	onlyLima         = "schedulingMode: Duplicate, placement: [{cluster: lima}]"
)

func TestWhatAPolicyRemoves(t *testing.T) {
	const removes = "This change to PropagationPolicy main removes "
	byNamespace := func(t *testing.T, h *testHub) {
		h.Namespaces["shop"].Labels = map[string]string{corev1alpha1.DefaultPropagationPolicyLabel: "main"}
		h.store(t, mounting("web", ""))
	}
	tests := map[string]struct {
		given       func(*testing.T, *testHub)
		clusterWide bool
		spec        string
		want        warnings
	}{
		"a follower counts":        {spec: onlyLima, want: warnings{removes + "2 copies from oslo."}},
		"a smaller share does not": {spec: "schedulingMode: Divide"},
		"a misspelt name": {spec: "schedulingMode: Duplicate, placement: [{cluster: lima}, {cluster: olso}]", want: warnings{
			`spec.placement[1]: there is no member "olso". Did you mean "oslo"?`,
			`PropagationPolicy shop/main now names "olso", which is not a member, and not oslo. Copies stay as they are until you correct it or it joins. Did you mean "oslo"?`,
		}},
		"followers that stop following": {
			spec: "schedulingMode: Duplicate, disableFollowerScheduling: true", want: warnings{removes + "2 copies: 1 from lima, 1 from oslo."},
		},
		"a follower that another leader keeps": {
			given: func(t *testing.T, h *testHub) {
				h.setPolicy(t, types.NamespacedName{Namespace: "shop", Name: "other"}, "schedulingMode: Duplicate")
				h.store(t, mounting("api", corev1alpha1.PropagationPolicyNameLabel+": other"))
			},
			spec: onlyLima, want: warnings{removes + "1 copy from oslo."},
		},
		"copies that an earlier edit removes": {
			given: func(t *testing.T, h *testHub) { h.setPolicy(t, mainPolicy, onlyLima) },
			spec:  onlyLima + ", maxClusters: 5",
		},
		"a policy that objects name already": {
			given: func(_ *testing.T, h *testHub) { delete(h.PropagationPolicies, mainPolicy) },
			spec:  onlyLima, want: warnings{removes + "2 copies from oslo."},
		},
		"one that takes over from its cluster-wide namesake": {
			given: func(t *testing.T, h *testHub) {
				h.PropagationPolicies[types.NamespacedName{Name: "main"}] = h.PropagationPolicies[mainPolicy]
				delete(h.PropagationPolicies, mainPolicy)
				byNamespace(t, h)
			},
			spec: onlyLima, want: warnings{removes + "2 copies from oslo."},
		},
		"a cluster-wide one that a namespace names already": {
			given: func(t *testing.T, h *testHub) {
				byNamespace(t, h)
				delete(h.PropagationPolicies, mainPolicy)
				byNamespace(t, h)
			},
			clusterWide: true, spec: onlyLima, want: warnings{"This change to ClusterPropagationPolicy main removes 2 copies from oslo."},
		},
		"a webhook is not called": {
			given: func(_ *testing.T, h *testHub) {
				h.Webhooks = map[string]schedule.Webhook{"remote": struct{ schedule.Webhook }{}}
				h.Profiles = map[string]*corev1alpha1.SchedulingProfile{"asks": {Spec: corev1alpha1.SchedulingProfileSpec{
					Plugins: &corev1alpha1.Plugins{Filter: corev1alpha1.PluginSet{Enabled: []corev1alpha1.Plugin{{Name: "remote"}}}},
				}}}
			},
			spec: onlyLima + ", schedulingProfile: asks",
			want: warnings{`This change to PropagationPolicy main may remove copies: 1 object could not be checked without calling a scheduler webhook; "flotilla plan" checks all.`},
		},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				h := newHub()
				h.store(t, followerSettings)
				h.store(t, mounting("web", "BOUND"))
				if tt.given != nil {
					tt.given(t, h)
				}
				namespace := "shop"
				if tt.clusterWide {
					namespace = ""
				}
				assert.Equal(t, tt.want, h.writePolicy(t, namespace, tt.spec))
			})
		})
	}
}

func TestAPolicyWithManyUsersIsAnsweredInTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHub()
		for i := range 100 {
			h.store(t, mounting(fmt.Sprint("web-", i), "BOUND"))
		}
		h.delay = 8 * time.Millisecond
		began := time.Now()
		said := h.writePolicy(t, "shop", onlyLima)
		assert.Less(t, time.Since(began), trialTime+trialTime/5)
		require.Len(t, said, 1)
		assert.Regexp(t, `removes at least \d+ copies from oslo\. \d+ objects could not be checked in time`, said[0])

		h = newHub()
		h.store(t, mounting("web", "BOUND"))
		h.store(t, mounting("api", "BOUND"))
		h.delay = trialTime
		assert.Equal(t, warnings{"This change to PropagationPolicy main removes 2 copies from oslo."}, h.writePolicy(t, "shop", onlyLima), "a few are always counted")
	})
}

func TestWhatADeletionTakes(t *testing.T) {
	const namespace = `{apiVersion: v1, kind: Namespace, metadata: {name: shop}}`
	claim := func(annotations string) string {
		return `{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: files, namespace: shop, labels: {BOUND}, annotations: {` + annotations + `}}}`
	}
	set := func(annotations, whenDeleted string) string {
		return `{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: db, namespace: shop, labels: {BOUND}, annotations: {` + annotations + `}}, spec: {replicas: 1,
			persistentVolumeClaimRetentionPolicy: {whenDeleted: ` + whenDeleted + `}, volumeClaimTemplates: [{metadata: {name: data}}],
			template: {spec: {volumes: [{name: v, persistentVolumeClaim: {claimName: theirs}}]}}}}`
	}
	const orphan = corev1alpha1.OrphanAnnotation + ": all"
	tests := map[string]struct{ stored, deleted, want string }{
		"a claim":                            {claim(""), claim(""), "Deleting persistentvolumeclaim shop/files deletes its data in 2 members: lima, oslo."},
		"a claim that was just orphaned":     {claim(""), claim(orphan), ""},
		"a namespace with a claim":           {claim(""), namespace, "Deleting namespace shop deletes the data of its volume claims in 2 members: lima, oslo."},
		"a namespace with an orphaned claim": {claim(orphan), namespace, ""},
		"a namespace without claims":         {mounting("web", "BOUND"), namespace, ""},
		"a namespace with a StatefulSet":     {set("", "Retain"), namespace, "Deleting namespace shop deletes the data of its volume claims in 1 member: lima."},
		"a namespace with an orphaned one":   {set(orphan, "Delete"), namespace, ""},
		"a StatefulSet that keeps claims":    {set("", "Retain"), set("", "Retain"), ""},
		"a StatefulSet that deletes them":    {set("", "Delete"), set("", "Delete"), "Deleting statefulset shop/db deletes the data of its volume claims in 1 member: lima."},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			h := newHub()
			// The StatefulSet has made a claim in lima. In oslo it only mounts the member's own.
			h.Claimed = func(member, _ string) decide.Claims {
				name := map[string]string{"lima": "data-db-0", "oslo": "theirs"}[member]
				return decide.Claims{State: decide.ClaimsCurrent, Bound: []*corev1.PersistentVolumeClaim{{ObjectMeta: metav1.ObjectMeta{Name: name}}}}
			}
			h.store(t, namespace)
			h.store(t, tt.stored)
			var want warnings
			if tt.want != "" {
				want = warnings{tt.want}
			}
			assert.Equal(t, want, h.delete(t, tt.deleted))
		})
	}
}
