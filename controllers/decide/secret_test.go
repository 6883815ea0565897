package decide_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

func ingress(labels, secret string) string {
	return `{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: door, labels: {` + labels + `}}, spec: {tls: [{hosts: [a.example]}, {secretName: ` + secret + `}]}}`
}

func pullingAccount(labels string) string {
	return `{apiVersion: v1, kind: ServiceAccount, metadata: {name: app, labels: {` + labels + `}}, imagePullSecrets: [{name: key}], secrets: [{name: issued}]}`
}

func keySecret(labels string) string {
	return `{apiVersion: v1, kind: Secret, metadata: {name: key, labels: {` + labels + `}}}`
}

// secretUsers each add an object that names Secret "key", and return it with the source that has the label of policy "main".
var secretUsers = map[string]func(h *hub) (user, labelled resource.Ref){
	"an Ingress": func(h *hub) (resource.Ref, resource.Ref) {
		door := h.add(ingress(bound, "key"))
		return door, door
	},
	"a ServiceAccount": func(h *hub) (resource.Ref, resource.Ref) {
		account := h.add(pullingAccount(bound))
		return account, account
	},
	"an Ingress that follows": func(h *hub) (resource.Ref, resource.Ref) {
		web := h.add(deployment(bound, ""))
		h.annotate(web, corev1alpha1.FollowersAnnotation, `[{"group":"networking.k8s.io","kind":"Ingress","name":"door"}]`)
		return h.add(ingress("", "key")), web
	},
	"a ServiceAccount that follows": func(h *hub) (resource.Ref, resource.Ref) {
		return h.add(pullingAccount("")), h.add(deployment(bound, "serviceAccountName: app"))
	},
}

func TestASecretFollowsWhatNamesIt(t *testing.T) {
	for name, addUser := range secretUsers {
		t.Run(name+" brings it and takes it away", func(t *testing.T) {
			h := newHub(t)
			h.policy("main", "Duplicate", "lima", "oslo")
			_, labelled := addUser(h)
			key, issued := h.add(keySecret("")), h.add(`{apiVersion: v1, kind: Secret, metadata: {name: issued}}`)
			assert.Equal(t, "lima oslo", h.settle().placed(key))
			assert.Nil(t, h.Objects[issued])

			h.policy("main", "Duplicate", "oslo")
			assert.Equal(t, "oslo", h.settle().placed(key))
			h.withdraw(labelled)
			assert.Empty(t, h.settle().placed(key))
		})
		t.Run(name+" takes it no further than its own binding", func(t *testing.T) {
			h := newHub(t)
			h.policy("main", "Duplicate", "lima", "oslo")
			h.policy("narrow", "Duplicate", "lima")
			user, _ := addUser(h)
			key := h.add(keySecret("kubeadmiral.io/propagation-policy-name: narrow"))
			assert.Equal(t, "lima", h.settle().placed(key))
			assert.Equal(t, []string{decide.ReasonSecretNotAllowed}, h.problems(user))
		})
		t.Run(name+" takes it anywhere within the policy that they share", func(t *testing.T) {
			h := newHub(t)
			h.policy("main", "Duplicate", "lima", "oslo").MaxClusters = new(int64(1))
			key := h.add(keySecret(bound))
			require.Equal(t, "lima", h.settle().placed(key))
			h.Clusters[0].Spec.Taints = []corev1.Taint{{Key: "full", Effect: corev1.TaintEffectNoSchedule}}
			user, _ := addUser(h)
			assert.Equal(t, "lima oslo", h.settle().placed(key))
			assert.Empty(t, h.problems(user))
		})
		t.Run(name+" leaves it behind if the policy says so", func(t *testing.T) {
			h := newHub(t)
			h.policy("main", "Duplicate", "lima").DisableFollowerScheduling = true
			addUser(h)
			key := h.add(keySecret(""))
			assert.Empty(t, h.settle().placed(key))
		})
	}
}

func TestAnAccountThatSharesASecretsPolicyDoesNotTakeItAfterAWorkload(t *testing.T) {
	const narrow = "kubeadmiral.io/propagation-policy-name: narrow"
	h := newHub(t)
	h.policy("main", "Duplicate", "lima", "oslo")
	h.policy("narrow", "Duplicate", "lima")
	h.add(deployment(bound, "serviceAccountName: app"))
	account, key := h.add(pullingAccount(narrow)), h.add(keySecret(narrow))
	require.Equal(t, "lima oslo", h.settle().placed(account))
	assert.Equal(t, "lima", h.placed(key))
	assert.Equal(t, []string{decide.ReasonSecretNotAllowed}, h.problems(account))
}

func TestACertificateThatOnlyAnOverrideNamesGoesToThatMember(t *testing.T) {
	h := newHub(t)
	h.policy("main", "Duplicate", "lima", "oslo")
	h.overrides("site", `overrideRules: [{targetClusters: {clusters: [oslo]}, overriders: {jsonpatch: [{operator: replace, path: /spec/tls/1/secretName, value: key}]}}]`)
	h.add(ingress(bound+", kubeadmiral.io/override-policy-name: site", "other"))
	key := h.add(keySecret(""))
	assert.Equal(t, "oslo", h.settle().placed(key))
}

func TestAMistypedCertificateNameKeepsTheCertificate(t *testing.T) {
	h := newHub(t)
	h.policy("main", "Duplicate", "lima")
	h.add(ingress(bound, "key"))
	key := h.add(keySecret(""))
	h.settle().add(ingress(bound, "kye"))
	assert.Equal(t, "lima", h.settle().placed(key))
}
