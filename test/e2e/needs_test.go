package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
)

func needsSecret(name string) string {
	return `{apiVersion: v1, kind: Secret, metadata: {name: ` + name + `}}`
}

const (
	needsIngress = `{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: door, labels: {BOUND}},
		spec: {tls: [{secretName: door-tls}], defaultBackend: {service: {name: web, port: {number: 80}}}}}`
	needsAccount        = `{apiVersion: v1, kind: ServiceAccount, metadata: {name: web}, imagePullSecrets: [{name: registry}]}`
	needsBoundNamespace = `{apiVersion: v1, kind: Namespace, metadata: {name: NS, labels: {flotilla.sh/propagation-policy: main}}}`
)

// siteController is the same cluster, written to by a controller of its own.
func (s spot) siteController() spot {
	return spot{s.t, client.WithFieldOwner(s.client, "site-controller"), s.namespace}
}

func pullsWith(names ...string) func(*assert.CollectT, *corev1.ServiceAccount) {
	return func(c *assert.CollectT, account *corev1.ServiceAccount) {
		var found []string
		for _, secret := range account.ImagePullSecrets {
			found = append(found, secret.Name)
		}
		assert.Equal(c, names, found)
	}
}

func TestTLSAndPullSecretsArriveFirstAndLeaveLast(t *testing.T) {
	a := sharedApp(t)
	member := a.in(1).siteController()
	a.apply(appPolicy("Duplicate", 1), needsSecret("door-tls"), needsSecret("registry"), needsIngress, needsAccount)
	awaitObject[corev1.Secret](member, "door-tls")
	a.apply(appDeployment("web", 0, "serviceAccountName: web"))
	awaitObject[appsv1.Deployment](member, "web")
	editObject(member, "door", func(door *networkingv1.Ingress) { door.Finalizers = []string{"example.com/balancer"} })
	editObject(member, "web", func(account *corev1.ServiceAccount) { account.Finalizers = []string{"example.com/identity"} })

	a.apply(appPolicy("Duplicate", 0, 1))
	assert.Less(t, revisionOf(t, awaitObject[corev1.Secret](a.in(2), "door-tls")), revisionOf(t, awaitObject[networkingv1.Ingress](a.in(2), "door")))
	assert.Less(t, revisionOf(t, awaitObject[corev1.Secret](a.in(2), "registry")), revisionOf(t, awaitObject[corev1.ServiceAccount](a.in(2), "web")))
	awaitObject(a.spot, "door-tls-secrets", removalWaitsFor("ingress/door"))
	awaitObject(a.spot, "registry-secrets", removalWaitsFor("serviceaccount/web"))

	editObject(member, "door", func(door *networkingv1.Ingress) { door.Finalizers = nil })
	editObject(member, "web", func(account *corev1.ServiceAccount) { account.Finalizers = nil })
	awaitAbsent[corev1.Secret](member, "door-tls")
	awaitAbsent[corev1.Secret](member, "registry")
}

func TestAnOrphanedWorkloadKeepsItsAccountsPullSecret(t *testing.T) {
	a := sharedApp(t)
	a.apply(appPolicy("Duplicate", 1), needsSecret("registry"), needsAccount, appDeployment("web", 0, "serviceAccountName: web"))
	awaitObject(a.spot, "registry-secrets", hasEntries("member-1=OK"))
	awaitObject(a.spot, "web-serviceaccounts", hasEntries("member-1=OK"))

	editObject(a.spot, "web", func(web *appsv1.Deployment) {
		web.Annotations = map[string]string{corev1alpha1.OrphanAnnotation: corev1alpha1.OrphanAll}
	})
	removeObject[appsv1.Deployment](a.spot, "web")
	assert.NotContains(t, awaitObject[appsv1.Deployment](a.in(1), "web").Labels, corev1alpha1.ManagedLabel)
	awaitAbsent[corev1alpha1.FederatedObject](a.spot, "registry-secrets")
	assert.NotContains(t, awaitObject[corev1.Secret](a.in(1), "registry").Labels, corev1alpha1.ManagedLabel)
}

func TestAPlacedNamespaceTakesItsSlicesAndNamesWhatStaysBehind(t *testing.T) {
	a := sharedApp(t)
	a.apply(appPolicy("Duplicate", 1), `{apiVersion: v1, kind: Endpoints, metadata: {name: legacy}}`,
		`{apiVersion: v1, kind: Service, metadata: {name: vault}, spec: {ports: [{port: 443}]}}`,
		`{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: vault-a, labels: {kubernetes.io/service-name: vault}},
		addressType: IPv4, ports: [{port: 443}], endpoints: [{addresses: [192.0.2.20]}]}`)
	// Admission must know the namespace as it was before.
	awaitObject[corev1.Namespace](a.in(1).clusterWide(), a.namespace)
	assert.Contains(t, a.apply(needsBoundNamespace), "Endpoints legacy stays on the hub")
	assert.Equal(t, []string{"192.0.2.20"}, awaitObject[discoveryv1.EndpointSlice](a.in(1), "vault-a").Endpoints[0].Addresses)
	assert.Contains(t, a.apply(`{apiVersion: v1, kind: Secret, type: kubernetes.io/service-account-token, metadata: {name: token, annotations: {kubernetes.io/service-account.name: web}}}`),
		"Secret token stays on the hub")

	deleteObject[discoveryv1.EndpointSlice](a.spot, "vault-a")
	awaitAbsent[discoveryv1.EndpointSlice](a.in(1), "vault-a")
}

func TestTheDefaultAccountsSettingsMoveWithItsNamespace(t *testing.T) {
	a := sharedApp(t)
	member := a.in(1).siteController()
	editObject(member, "default", func(account *corev1.ServiceAccount) {
		account.ImagePullSecrets, account.AutomountServiceAccountToken = []corev1.LocalObjectReference{{Name: "site"}}, new(true)
	})
	own := awaitObject[corev1.ServiceAccount](member, "default")
	removalCreate(member, `{apiVersion: v1, kind: Pod, metadata: {name: theirs}, spec: {containers: [{name: app, image: app}]}}`)

	a.apply(appPolicy("Duplicate", 1), needsBoundNamespace, needsSecret("registry"),
		`{apiVersion: v1, kind: ServiceAccount, metadata: {name: default}, imagePullSecrets: [{name: registry}], automountServiceAccountToken: false}`)
	merged := awaitObject(member, "default", pullsWith("site", "registry"))
	assert.False(t, *merged.AutomountServiceAccountToken)
	assert.NotContains(t, merged.Annotations, corev1alpha1.AdoptedAnnotation)
	a.apply(appDeployment("web", 1, ""))
	awaitObject(a.spot, "web", isRolledOut)

	plan, _ := a.flotilla("plan", "-f", "-").Input(a.manifest(appPolicy("Duplicate", 0, 1))).Run(t.Context())
	assert.Contains(t, plan.Stdout, "the account stays, without the hub's settings")

	a.apply(appPolicy("Duplicate", 0, 1))
	awaitAbsent[corev1.Secret](member, "registry")
	left := awaitObject(member, "default", pullsWith("site"))
	left.ResourceVersion, left.ManagedFields = own.ResourceVersion, own.ManagedFields
	assert.Equal(t, own, left)

	var pods corev1.PodList
	if assert.NoError(t, a.in(2).client.List(t.Context(), &pods, client.InNamespace(a.namespace))) && assert.Len(t, pods.Items, 1) {
		assert.Equal(t, []corev1.LocalObjectReference{{Name: "registry"}}, pods.Items[0].Spec.ImagePullSecrets, "the settings come before the pod")
	}
}
