package decide_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
)

// defaultAccount is that of "shop". metadata and settings are YAML fragments.
func defaultAccount(metadata, settings string) string {
	return `{apiVersion: v1, kind: ServiceAccount, metadata: {name: default, namespace: shop, ` + metadata + `}, ` + settings + `}`
}

// withoutMarks leaves a copy with what people have set.
func withoutMarks(marked *unstructured.Unstructured) map[string]any {
	plain := marked.DeepCopy()
	unstructured.RemoveNestedField(plain.Object, "metadata", "labels", corev1alpha1.ManagedLabel)
	for _, key := range decide.Bookkeeping {
		unstructured.RemoveNestedField(plain.Object, "metadata", "annotations", key)
	}
	for _, field := range []string{"labels", "annotations", "finalizers", "managedFields"} {
		if entries, _, _ := unstructured.NestedMap(plain.Object, "metadata", field); len(entries) == 0 {
			unstructured.RemoveNestedField(plain.Object, "metadata", field)
		}
	}
	return plain.Object
}

func TestADefaultAccountGainsTheHubsSettingsAndLosesOnlyThose(t *testing.T) {
	const patched = `managedFields: [{manager: kubectl-patch, operation: Update, apiVersion: v1, fieldsType: FieldsV1, fieldsV1: {"f:automountServiceAccountToken": {}, "f:imagePullSecrets": {}}}]`
	tests := map[string]struct{ members, hubs, merged string }{
		"a bare account": {
			members: defaultAccount("", ""),
			hubs:    defaultAccount("annotations: {example.com/role: shop}", "imagePullSecrets: [{name: hub}]"),
			merged:  defaultAccount("annotations: {example.com/role: shop}", "imagePullSecrets: [{name: hub}]"),
		},
		"its tokens, and what was set with kubectl": {
			members: defaultAccount(patched, "secrets: [{name: token, namespace: shop}], imagePullSecrets: [{name: site}], automountServiceAccountToken: false"),
			hubs:    defaultAccount("", "imagePullSecrets: [{name: hub}]"),
			merged:  defaultAccount("", "secrets: [{name: token, namespace: shop}], imagePullSecrets: [{name: site}, {name: hub}], automountServiceAccountToken: false"),
		},
		"a pull Secret that both name": {
			members: defaultAccount("", "imagePullSecrets: [{name: both}, {name: site}]"),
			hubs:    defaultAccount("", "imagePullSecrets: [{name: hub}, {name: both}]"),
			merged:  defaultAccount("", "imagePullSecrets: [{name: both}, {name: site}, {name: hub}]"),
		},
		"values that the hub replaces": {
			members: defaultAccount("labels: {team: site, rack: a}, annotations: {example.com/role: site}", "automountServiceAccountToken: false"),
			hubs:    defaultAccount("labels: {team: hub}, annotations: {example.com/role: hub}", "automountServiceAccountToken: true"),
			merged:  defaultAccount("labels: {team: hub, rack: a}, annotations: {example.com/role: hub}", "automountServiceAccountToken: true"),
		},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			h := newHub(t)
			h.mark("oslo")
			account, own := h.add(tt.hubs), object(t, tt.members)
			delivery := h.settle().delivery(account, "oslo")
			require.Nil(t, delivery.Adopts(own))

			live, reverts, err := delivery.Merge(own, decide.Past{})
			require.NoError(t, err)
			delivery.MarkAdopted(live)
			assert.Empty(t, reverts)
			assert.Equal(t, object(t, tt.merged).Object, withoutMarks(live))
			assert.True(t, decide.SameCopy(h.copyIn(account, "oslo", live), live), "a second pass writes nothing")

			withdrawn := delivery.WithoutSettings(live)
			assert.Equal(t, withoutMarks(own), withoutMarks(withdrawn))
			assert.False(t, delivery.Owns(withdrawn))

			h.add(defaultAccount("", ""))
			assert.Equal(t, withoutMarks(own), withoutMarks(h.settle().copyIn(account, "oslo", live)), "after the hub stops sending them")
		})
	}
}

func TestADefaultAccountThatTheHubMadeFirstKeepsWhatTheMemberAdds(t *testing.T) {
	h := newHub(t)
	h.mark("oslo")
	account := h.add(defaultAccount("", "imagePullSecrets: [{name: hub}]"))
	live := h.settle().copyIn(account, "oslo", nil)
	live.Object["imagePullSecrets"] = []any{map[string]any{"name": "hub"}, map[string]any{"name": "site"}}
	assert.Equal(t, object(t, defaultAccount("", "imagePullSecrets: [{name: site}]")).Object, withoutMarks(h.delivery(account, "oslo").WithoutSettings(live)))
}

func TestADefaultAccountCanBeKeptFromTheHub(t *testing.T) {
	h := newHub(t)
	h.mark("oslo")
	account := h.add(defaultAccount("", ""))
	for metadata, want := range map[string]corev1alpha1.PropagationStatusType{
		`labels: {kubeadmiral.io/managed: "false"}`:                                                              corev1alpha1.ManagedLabelFalse,
		`labels: {kubeadmiral.io/managed: "true"}, annotations: {` + corev1alpha1.HubIDAnnotation + `: another}`: corev1alpha1.AlreadyExists,
	} {
		conflict := h.settle().delivery(account, "oslo").Adopts(object(t, defaultAccount(metadata, "")))
		require.NotNil(t, conflict, metadata)
		assert.Equal(t, want, conflict.Status)
	}
}

func TestTheDefaultAccountFollowsTheWorkloadsOfAPlacedNamespace(t *testing.T) {
	h := newHub(t)
	h.policy("main", "Duplicate", "lima")
	h.policy("usual", "Duplicate", "oslo")
	account, pull := h.add(defaultAccount("", "imagePullSecrets: [{name: pull}]")), h.add(`{apiVersion: v1, kind: Secret, metadata: {name: pull}}`)
	h.add(deployment(bound, "serviceAccountName: other"))
	h.namespacePolicy("usual")
	assert.Equal(t, "oslo", h.settle().placed(account))

	h.add(deployment(bound, ""))
	assert.Equal(t, "lima oslo", h.settle().placed(account))
	assert.Equal(t, "lima oslo", h.placed(pull))

	delete(h.Namespaces["shop"].Labels, corev1alpha1.DefaultPropagationPolicyLabel)
	assert.Equal(t, "lima oslo", h.settle().placed(account), "a lost label removes nothing")

	h.Namespaces["shop"].Annotations = map[string]string{corev1alpha1.WithdrawAnnotation: "true"}
	assert.Empty(t, h.settle().placed(account))
	h.Namespaces["shop"].Annotations = nil
	assert.Empty(t, h.settle().placed(account), "a workload's own label does not bring it")
}
