package e2e

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/member/proxy"
	"github.com/flotilla-sh/flotilla/embed"
	"github.com/flotilla-sh/flotilla/test/fleet"
)

func securityAs(f *fleet.Fleet, user string) *rest.Config {
	config := f.Hub.RESTConfig()
	config.Impersonate.UserName = user
	return config
}

// securityGrant binds a role in a namespace or, with none, cluster-wide. It returns the new user's name.
func securityGrant(t *testing.T, f *fleet.Fleet, role, namespace string) string {
	user, kind := fmt.Sprintf("security-%s-%s", role, namespace), "RoleBinding"
	if namespace == "" {
		user, kind = user+"everywhere", "ClusterRoleBinding"
	}
	f.Apply(t, namespace, fmt.Sprintf(`
apiVersion: rbac.authorization.k8s.io/v1
kind: %s
metadata: {name: %s}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: %s}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: User, name: %[2]s}]`, kind, user, role))
	return user
}

func securityAllowed(c require.TestingT, t *testing.T, f *fleet.Fleet, user, namespace, verb, resource string) bool {
	resource, group, _ := strings.Cut(resource, ".")
	resource, subresource, _ := strings.Cut(resource, "/")
	review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User: user, Groups: []string{"system:authenticated"},
		ResourceAttributes: &authorizationv1.ResourceAttributes{Namespace: namespace, Verb: verb, Group: group, Resource: resource, Subresource: subresource},
	}}
	require.NoError(c, f.Client.Create(t.Context(), review))
	return review.Status.Allowed
}

func TestSecurityNoRoleReachesMembersOrFederatedObjects(t *testing.T) {
	f := fleet.Shared(t)
	for _, role := range []string{"view", "edit", "admin"} {
		user := securityGrant(t, f, role, "")
		fleet.Eventually(t, func(c *assert.CollectT) {
			assert.True(c, securityAllowed(c, t, f, user, "", "list", "propagationpolicies.core.kubeadmiral.io"))
			assert.Equal(c, role != "view", securityAllowed(c, t, f, user, "", "create", "overridepolicies.core.kubeadmiral.io"))
		}, role)
		for _, resource := range []string{
			"federatedobjects.core.kubeadmiral.io", "federatedobjects/status.core.kubeadmiral.io", "clusterfederatedobjects.core.kubeadmiral.io",
			"federatedclusters.core.kubeadmiral.io", "federatedclusters/proxy.core.kubeadmiral.io", "kinkclusters.infrastructure.cluster.x-k8s.io",
		} {
			for _, verb := range []string{"create", "update", "patch", "delete"} {
				assert.False(t, securityAllowed(t, t, f, user, "", verb, resource), "%s may %s %s", role, verb, resource)
			}
		}
		assert.True(t, apierrors.IsForbidden(agentGet(t.Context(), securityAs(f, user), proxy.Path("member-1")+"/api/v1/pods")), role)
	}
}

func TestSecurityTheProxyObeysVerbAndMember(t *testing.T) {
	ctx, f := t.Context(), fleet.Shared(t)
	f.Apply(t, "", `
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: security-proxy}
rules:
- {apiGroups: [core.kubeadmiral.io], resources: [federatedclusters/proxy], resourceNames: [member-1], verbs: [get]}
- {apiGroups: [core.kubeadmiral.io], resources: [federatedclusters/proxy], resourceNames: [member-2], verbs: [create]}`)
	config := securityAs(f, securityGrant(t, f, "security-proxy", ""))
	config.NextProtos = []string{"http/1.1"}
	fleet.Eventually(t, func(c *assert.CollectT) {
		assert.NoError(c, agentGet(ctx, config, proxy.Path("member-1")+"/api/v1/nodes"))
	})

	status := func(config *rest.Config, method, name, upgrade string) int {
		request, err := http.NewRequestWithContext(ctx, method, config.Host+proxy.Path(name)+"/api/v1/namespaces/default/pods/none/exec", nil)
		require.NoError(t, err)
		if upgrade != "" {
			request.Header = http.Header{"Connection": {"keep-alive, Upgrade"}, "Upgrade": {upgrade}}
		}
		caller, err := rest.HTTPClientFor(config)
		require.NoError(t, err)
		response, err := caller.Do(request)
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
		return response.StatusCode
	}
	for _, method := range []string{http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete} {
		assert.Equal(t, http.StatusForbidden, status(config, method, "member-1", ""), method)
	}
	for _, protocol := range []string{"websocket", "SPDY/3.1"} {
		assert.Equal(t, http.StatusForbidden, status(config, http.MethodGet, "member-1", protocol), protocol)
		assert.Equal(t, http.StatusBadRequest, status(config, http.MethodGet, "member-2", protocol), "the sandbox itself refuses an exec")
	}
	assert.Equal(t, http.StatusForbidden, status(config, http.MethodGet, "member-2", ""))
	assert.Equal(t, http.StatusForbidden, status(config, http.MethodGet, "unknown", ""), "whether a member exists is not given away")
	assert.Equal(t, http.StatusUnauthorized, status(rest.AnonymousClientConfig(config), http.MethodGet, "member-1", ""))

	config.Host += proxy.Path("member-2")
	seen, err := kubernetes.NewForConfigOrDie(config).AuthenticationV1().SelfSubjectReviews().Create(ctx, &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
	require.NoError(t, err)
	assert.NotContains(t, seen.Status.UserInfo.Username, "security", "the member must not learn who called")
}

func TestSecurityViewRevealsNoSecretData(t *testing.T) {
	ctx, f := t.Context(), fleet.Shared(t)
	namespace, user := f.Namespace(t), securityGrant(t, f, "view", "")
	encode := func(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }
	const stored, overridden = "the-stored-password", "the-overriding-password"
	f.Apply(t, namespace, fmt.Sprintf(`
apiVersion: core.kubeadmiral.io/v1alpha1
kind: PropagationPolicy
metadata: {name: all}
spec: {schedulingMode: Duplicate}
---
apiVersion: core.kubeadmiral.io/v1alpha1
kind: OverridePolicy
metadata: {name: all}
spec:
  overrideRules:
  - targetClusters: {clusters: [member-2]}
    overriders: {jsonpatch: [{path: /data/password, value: %s}]}
  - targetClusters: {clusters: [member-3]}
    overriders: {jsonpatch: [{path: /data/password, value: [%[1]s]}]}
---
apiVersion: v1
kind: Secret
metadata:
  name: database
  labels: {kubeadmiral.io/propagation-policy-name: all, kubeadmiral.io/override-policy-name: all}
  annotations: {kubectl.kubernetes.io/last-applied-configuration: '{"data":{"password":"%[2]s"}}'}
data: {password: %[2]s}`, encode(overridden), encode(stored)))
	key := client.ObjectKey{Namespace: namespace, Name: "database-secrets"}
	fleet.Eventually(t, func(c *assert.CollectT) {
		var collected corev1alpha1.CollectedStatus
		require.NoError(c, f.Client.Get(ctx, key, &collected))
		assert.GreaterOrEqual(c, len(collected.Clusters), 2)
		var object corev1alpha1.FederatedObject
		require.NoError(c, f.Client.Get(ctx, key, &object))
		require.Len(c, object.Status.Clusters, 3)
		assert.Contains(c, object.Status.Clusters[2].Status, "Failed", "an error might quote the value")
		assert.True(c, securityAllowed(c, t, f, user, "", "list", "collectedstatuses.core.kubeadmiral.io"))
	})

	viewer := kubernetes.NewForConfigOrDie(securityAs(f, user))
	lists, err := viewer.Discovery().ServerPreferredResources()
	require.NoError(t, err)
	var read []string
	for _, list := range lists {
		for _, resource := range list.APIResources {
			path := "/apis/" + list.GroupVersion + "/" + resource.Name
			body, err := viewer.CoreV1().RESTClient().Get().AbsPath(strings.Replace(path, "/apis/v1/", "/api/v1/", 1)).DoRaw(ctx)
			if err != nil {
				continue
			}
			read = append(read, resource.Name)
			for _, secret := range []string{stored, overridden, encode(stored), encode(overridden)} {
				assert.False(t, strings.Contains(string(body), secret), "%s reveals %s", path, secret)
			}
		}
	}
	assert.Subset(t, read, []string{"collectedstatuses", "propagationpolicies", "federatedclusters", "events"})
	assert.NotContains(t, read, "propagatedversions")
}

func TestSecurityATenantCannotLeaveItsNamespace(t *testing.T) {
	ctx, f := t.Context(), fleet.Shared(t)
	home, other := f.Namespace(t), f.Namespace(t)
	user := securityGrant(t, f, "admin", home)
	fleet.Eventually(t, func(c *assert.CollectT) {
		assert.True(c, securityAllowed(c, t, f, user, home, "create", "propagationpolicies.core.kubeadmiral.io"))
	})
	f.Apply(t, other, fmt.Sprintf(`
apiVersion: v1
kind: Secret
metadata: {name: private}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: %s}`, other))
	asTenant, err := client.NewWithWatch(securityAs(f, user), client.Options{Scheme: embed.Scheme()})
	require.NoError(t, err)
	tenant := &fleet.Fleet{Client: asTenant}
	tenant.Apply(t, home, `
apiVersion: core.kubeadmiral.io/v1alpha1
kind: PropagationPolicy
metadata: {name: all}
spec: {schedulingMode: Duplicate}`)

	// Each attempt is either refused on apply, or reaches a verdict in the pipeline.
	var judged []string
	attempt := func(object, manifests string) {
		if _, err := tenant.TryApply(t, home, manifests); err == nil {
			judged = append(judged, object)
		} else {
			assert.True(t, apierrors.IsInvalid(err) || apierrors.IsForbidden(err), "%s: %v", object, err)
		}
	}
	for name, patch := range map[string]string{
		"field":    fmt.Sprintf(`{path: /metadata/namespace, value: %s}`, other),
		"removed":  `{operator: remove, path: /metadata/namespace}`,
		"metadata": fmt.Sprintf(`{path: /metadata, value: {name: metadata, namespace: %s}}`, other),
		"kind":     `{path: /kind, value: Namespace}`,
		"root":     fmt.Sprintf(`{path: "", value: {apiVersion: v1, kind: ConfigMap, metadata: {name: root, namespace: %s}}}`, other),
		"name":     fmt.Sprintf(`{path: /metadata/name, value: ../../%s/configmaps/name}`, other),
	} {
		attempt(name+"-configmaps", fmt.Sprintf(`
apiVersion: core.kubeadmiral.io/v1alpha1
kind: OverridePolicy
metadata: {name: %s}
spec: {overrideRules: [{overriders: {jsonpatch: [%s]}}]}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: %[1]s, labels: {kubeadmiral.io/propagation-policy-name: all, kubeadmiral.io/override-policy-name: %[1]s}}`, name, patch))
	}
	for name, annotation := range map[string]string{
		"far-follower":     fmt.Sprintf(`kubeadmiral.io/followers: '[{"kind":"Secret","namespace":"%s","name":"private"}]'`, other),
		"slash-follower":   fmt.Sprintf(`kubeadmiral.io/followers: '[{"kind":"Secret","name":"%s/private"}]'`, other),
		"cluster-follower": fmt.Sprintf(`kubeadmiral.io/followers: '[{"group":"rbac.authorization.k8s.io","kind":"ClusterRole","name":"%s"}]'`, other),
		"release":          "meta.helm.sh/release-namespace: " + other,
	} {
		attempt(name+"-deployments.apps", fmt.Sprintf(`
apiVersion: apps/v1
kind: Deployment
metadata: {name: %s, labels: {kubeadmiral.io/propagation-policy-name: all}, annotations: {%s}}
spec:
  replicas: 0
  selector: {matchLabels: {app: %[1]s}}
  template: {metadata: {labels: {app: %[1]s}}, spec: {containers: [{name: c, image: c}]}}`, name, annotation))
	}
	_, err = tenant.TryApply(t, home, fmt.Sprintf(`
apiVersion: core.kubeadmiral.io/v1alpha1
kind: FederatedObject
metadata: {name: forged-configmaps}
spec: {template: {apiVersion: v1, kind: ConfigMap, metadata: {name: forged, namespace: %s}}}`, other))
	assert.True(t, apierrors.IsForbidden(err), err)

	require.Contains(t, judged, "release-deployments.apps", "a tenant can use policies")
	for _, name := range judged {
		fleet.Eventually(t, func(c *assert.CollectT) {
			var object corev1alpha1.FederatedObject
			require.NoError(c, f.Client.Get(ctx, client.ObjectKey{Namespace: home, Name: name}, &object))
			require.Len(c, object.Status.Clusters, 3)
			for _, copied := range object.Status.Clusters {
				assert.Regexp(c, "^(OK|ApplyOverridesFailed)$", copied.Status)
			}
		}, name)
	}
	for _, name := range []string{"member-1", "member-2", "member-3"} {
		for _, kind := range []string{"ConfigMap", "Secret", "Deployment"} {
			copies := &metav1.PartialObjectMetadataList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: kind + "List"}}
			if kind == "Deployment" {
				copies.APIVersion = "apps/v1"
			}
			require.NoError(t, f.Member(t, name).List(ctx, copies, client.InNamespace(other)))
			for _, object := range copies.Items {
				assert.Equal(t, "kube-root-ca.crt", object.Name, "a %s in %s", kind, name)
			}
		}
		role := &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "rbac.authorization.k8s.io/v1", Kind: "ClusterRole"}}
		assert.True(t, apierrors.IsNotFound(f.Member(t, name).Get(ctx, client.ObjectKey{Name: other}, role)))
		assert.True(t, apierrors.IsNotFound(f.Member(t, name).Get(ctx, client.ObjectKey{Name: "kind"}, &corev1.Namespace{})))
	}
}
