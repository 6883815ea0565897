package decide_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

func (h *hub) annotate(ref resource.Ref, key, value string) {
	h.set(ref, value, "metadata", "annotations", key)
}

// withdraw takes a source's labels away, and orders its copies removed.
func (h *hub) withdraw(ref resource.Ref) {
	h.Sources[ref].SetLabels(nil)
	h.annotate(ref, corev1alpha1.WithdrawAnnotation, "true")
}

// hashes stand for the content of every copy in a member.
func (h *hub) hashes(member string) map[resource.Ref]string {
	hashes := map[resource.Ref]string{}
	for ref, federated := range h.Objects {
		if resource.IsPlaced(federated.GetSpec(), member) {
			hashes[ref] = h.delivery(ref, member).Hash()
		}
	}
	return hashes
}

func (h *hub) editEverything(text string) {
	for ref := range h.Sources {
		h.annotate(ref, "example.com/edit", text)
	}
}

// addChart adds an application without policy labels, part of which is outside its namespace.
func (h *hub) addChart() {
	const rbac = "apiVersion: rbac.authorization.k8s.io/v1"
	h.add(deployment("", "serviceAccountName: app, imagePullSecrets: [{name: pull}]"))
	h.add(`{apiVersion: v1, kind: Secret, metadata: {name: pull}}`)
	h.add(`{apiVersion: v1, kind: ServiceAccount, metadata: {name: app}}`)
	h.add(`{apiVersion: v1, kind: Service, metadata: {name: app}}`)
	h.add(`{apiVersion: batch/v1, kind: Job, metadata: {name: migrate}, status: {startTime: "2001-01-01T00:00:00Z"}}`)
	h.add(`{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: web}, spec: {scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}}}`)
	h.add(`{` + rbac + `, kind: ClusterRole, metadata: {name: chart, annotations: {meta.helm.sh/release-namespace: shop}}}`)
	h.add(`{` + rbac + `, kind: ClusterRole, metadata: {name: reader}}`)
	h.add(`{` + rbac + `, kind: ClusterRoleBinding, metadata: {name: hook}, subjects: [{kind: ServiceAccount, namespace: shop, name: app}], roleRef: {kind: ClusterRole, name: reader}}`)
	h.add(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: guard}, webhooks: [{clientConfig: {service: {namespace: shop, name: app}}}]}`)
}

func TestANamespaceThatLosesItsBindingKeepsEveryCopyUnchanged(t *testing.T) {
	byPolicy := func(h *hub) {
		h.Namespaces["shop"].Labels = map[string]string{corev1alpha1.DefaultPropagationPolicyLabel: "main", corev1alpha1.DefaultOverridePolicyLabel: "site"}
	}
	relabel := func(key, value string) func(*hub) {
		return func(h *hub) { h.Namespaces["shop"].Labels = map[string]string{key: value} }
	}
	tests := map[string]struct {
		bind, lose func(*hub)
		problem    string
	}{
		"a lost label":        {byPolicy, relabel("other", "label"), decide.ReasonUnbound},
		"an emptied label":    {byPolicy, relabel(corev1alpha1.DefaultPropagationPolicyLabel, ""), decide.ReasonUnbound},
		"a mistyped key":      {byPolicy, relabel("flotilla.sh/propegation-policy", "main"), decide.ReasonUnbound},
		"a mistyped name":     {byPolicy, relabel(corev1alpha1.DefaultPropagationPolicyLabel, "mian"), decide.ReasonPolicyNotFound},
		"a deleted Placement": {func(h *hub) { h.mark("oslo") }, func(h *hub) { h.Namespaces["shop"].ObjectMeta = metav1.ObjectMeta{Name: "shop"} }, decide.ReasonUnbound},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			h := newHub(t)
			h.policy("main", "Duplicate", "oslo")
			h.overrides("site", `overrideRules: [{overriders: {labels: [{operator: addIfAbsent, value: {site: x}}]}}]`)
			h.addChart()
			tt.bind(h)
			before := h.settle().hashes("oslo")
			require.Len(t, before, len(h.Sources))
			web := resource.Ref{GroupKind: schema.GroupKind{Group: "apps", Kind: "Deployment"}, Namespace: "shop", Name: "web"}

			tt.lose(h)
			assert.Equal(t, before, h.settle().hashes("oslo"))
			h.editEverything("one")
			assert.Equal(t, before, h.settle().hashes("oslo"), "edits wait")
			assert.Equal(t, []string{tt.problem}, h.problems(web))

			tt.bind(h)
			for ref, hash := range h.settle().hashes("oslo") {
				assert.NotEqual(t, before[ref], hash, "%s catches up", ref)
				assert.Empty(t, h.problems(ref), ref)
				assert.Empty(t, h.spec(ref).Frozen, ref)
			}

			tt.lose(h)
			h.settle().Namespaces["shop"].Annotations = map[string]string{corev1alpha1.WithdrawAnnotation: "True"}
			assert.Empty(t, h.settle().hashes("oslo"))
			h.Namespaces["shop"].Annotations = nil
			assert.Empty(t, h.settle().hashes("oslo"), "the order outlasts its annotation")
		})
	}
}

func TestAFollowerThatOptsOutKeepsItsCopiesUntilItIsWithdrawn(t *testing.T) {
	for _, key := range []string{corev1alpha1.DisableFollowingAnnotation, corev1alpha1.NoFederatedResourceAnnotation} {
		h := newHub(t)
		h.policy("main", "Duplicate", "lima")
		h.add(deployment(bound, "volumes: [{name: v, configMap: {name: settings}}]"))
		settings := h.add(`{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}}`)
		h.settle().annotate(settings, key, "true")
		h.policy("main", "Duplicate", "lima", "oslo")
		assert.Equal(t, "lima", h.settle().placed(settings), key)
		assert.Equal(t, []string{decide.ReasonUnbound}, h.problems(settings), key)

		h.withdraw(settings)
		assert.Empty(t, h.settle().placed(settings), key)
	}
}

// twoLeaders has a Secret that web uses in lima and oslo, and a Pod in oslo alone.
func twoLeaders(t *testing.T, value string) (h *hub, web, secret resource.Ref) {
	h = newHub(t)
	h.policy("main", "Duplicate", "lima", "oslo")
	h.policy("other", "Duplicate", "oslo")
	web = h.add(deployment(bound, "imagePullSecrets: [{name: pull}]"))
	h.add(`{apiVersion: v1, kind: Pod, metadata: {name: job, labels: {kubeadmiral.io/propagation-policy-name: other}}, spec: {imagePullSecrets: [{name: pull}]}}`)
	secret = h.add(`{apiVersion: v1, kind: Secret, metadata: {name: pull}}`)
	h.set(secret, value, "data", "key")
	return h.settle(), web, secret
}

func TestAFrozenCopyIsRepairedToItsOwnVersionWhileOthersAreEdited(t *testing.T) {
	h, web, secret := twoLeaders(t, "old")
	h.Sources[web].SetLabels(nil)
	h.settle().set(secret, "newer", "data", "key")
	h.settle().set(secret, "newest", "data", "key")
	h.settle()
	assert.Equal(t, "old", resource.StringAt(h.copyIn(secret, "lima", nil).Object, "data", "key"))
	assert.Equal(t, "newest", resource.StringAt(h.copyIn(secret, "oslo", nil).Object, "data", "key"))
}

func TestAFrozenVersionThatDoesNotFitIsLeftAlone(t *testing.T) {
	h, web, secret := twoLeaders(t, binaryNoise(1, 1200<<10))
	live := h.copyIn(secret, "lima", nil)
	h.Sources[web].SetLabels(nil)
	h.settle().set(secret, binaryNoise(2, 1200<<10), "data", "key")

	assert.True(t, decide.SameCopy(h.settle().copyIn(secret, "lima", live), live))
	assert.Equal(t, []corev1alpha1.FrozenCopies{{Clusters: []string{"lima"}, Unrecorded: true}}, h.spec(secret).Frozen)
	assert.Equal(t, []string{decide.ReasonVersionNotStored}, h.problems(secret))
	_, err := h.delivery(secret, "lima").Copy(nil)
	assert.Error(t, err, "the present version must not stand in for it")
}
