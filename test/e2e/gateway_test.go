package e2e

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/cert"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	infrastructurev1alpha1 "github.com/flotilla-sh/flotilla/api/infrastructure/v1alpha1"
	networkingv1alpha1 "github.com/flotilla-sh/flotilla/api/networking/v1alpha1"
	"github.com/flotilla-sh/flotilla/embed"
	"github.com/flotilla-sh/flotilla/test/fleet"
)

func gatewayIngress(name, spec string) string {
	return fmt.Sprintf("---\n{apiVersion: networking.karmada.io/v1alpha1, kind: MultiClusterIngress, metadata: {name: %s}, spec: {%s}}", name, spec)
}

// gatewayAwait returns the ingress's status once its condition has the reason.
func gatewayAwait(t *testing.T, f *fleet.Fleet, namespace, name, reason string, blocked ...string) networkingv1alpha1.MultiClusterIngressStatus {
	t.Helper()
	var ingress networkingv1alpha1.MultiClusterIngress
	fleet.Eventually(t, func(c *assert.CollectT) {
		ingress = networkingv1alpha1.MultiClusterIngress{}
		require.NoError(c, f.Client.Get(t.Context(), client.ObjectKey{Namespace: namespace, Name: name}, &ingress))
		ready := meta.FindStatusCondition(ingress.Status.Conditions, "Ready")
		require.NotNil(c, ready)
		assert.Equal(c, ingress.Generation, ready.ObservedGeneration)
		assert.Equal(c, reason, ready.Reason, ready.Message)
		assert.Equal(c, blocked, ingress.Status.TrafficBlockClusters)
	})
	return ingress.Status
}

// gatewayAsk returns the member that answered, or else the status code.
func gatewayAsk(t require.TestingT, url, host string) string {
	request, err := http.NewRequest(http.MethodGet, url, nil)
	require.NoError(t, err)
	request.Host, request.Close = host, true
	response, err := (&http.Client{Timeout: fleet.Patience}).Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	if response.StatusCode != http.StatusOK {
		return fmt.Sprint(response.StatusCode)
	}
	var answer struct{ Cluster, Host string }
	require.NoError(t, json.Unmarshal(body, &answer))
	assert.Equal(t, host, answer.Host)
	return answer.Cluster
}

func gatewayAnswers(t require.TestingT, url string) []string {
	seen := map[string]bool{}
	for range 8 {
		seen[gatewayAsk(t, url, "site.example")] = true
	}
	return slices.Sorted(maps.Keys(seen))
}

func TestGateway(t *testing.T) {
	f := fleet.Start(t, embed.Options{Sandboxes: 2, Gateway: "127.0.0.1:0", GatewayTLS: "127.0.0.1:0", UnreadyAfter: 5 * time.Second, FailoverAfter: time.Second})
	namespace, both := f.Namespace(t), []string{"member-1", "member-2"}
	patch := func(t *testing.T, object client.Object, text string) {
		require.NoError(t, f.Client.Patch(t.Context(), object, client.RawPatch(types.MergePatchType, []byte(text))))
	}
	await := func(t *testing.T, url string, want ...string) {
		t.Helper()
		fleet.Eventually(t, func(c *assert.CollectT) { assert.Equal(c, want, gatewayAnswers(c, url)) })
	}

	example, err := os.ReadFile("../../examples/gateway/site.yaml")
	require.NoError(t, err)
	assert.Empty(t, f.Apply(t, namespace, string(example)))
	address := gatewayAwait(t, f, namespace, "site", "Serving").LoadBalancer.Ingress[0]
	url := fmt.Sprintf("http://%s:%d/", address.IP, address.Ports[0].Port)
	await(t, url, both...)
	assert.Equal(t, []networkingv1alpha1.ServiceLocation{{Name: "site", Clusters: both}}, gatewayAwait(t, f, namespace, "site", "Serving").ServiceLocations)
	assert.Equal(t, "404", gatewayAsk(t, url, "other.example"))
	const toSite = "defaultBackend: {service: {name: site, port: {number: 8000}}}"

	t.Run("requests are counted", func(t *testing.T) {
		text, err := kubernetes.NewForConfigOrDie(f.Hub.RESTConfig()).RESTClient().Get().AbsPath("/metrics").DoRaw(t.Context())
		require.NoError(t, err)
		assert.True(t, strings.Contains(string(text), `flotilla_gateway_requests_total{backend="`+namespace+`/site:8000",code="200"}`))
	})

	t.Run("another namespace's Service is out of reach", func(t *testing.T) {
		other := f.Namespace(t)
		f.Apply(t, other, gatewayIngress("thief", toSite+", rules: [{host: thief.example}]"))
		gatewayAwait(t, f, other, "thief", "ServiceNotFound")
		assert.Equal(t, "503", gatewayAsk(t, url, "thief.example"))
	})

	t.Run("a class can be aliased", func(t *testing.T) {
		f.Apply(t, namespace, gatewayIngress("ported", toSite+", ingressClassName: nginx, rules: [{host: ported.example}]"))
		assert.Empty(t, gatewayAwait(t, f, namespace, "ported", "OtherClass").LoadBalancer.Ingress)
		assert.Equal(t, "404", gatewayAsk(t, url, "ported.example"))
		f.Apply(t, "", "---\n{apiVersion: networking.k8s.io/v1, kind: IngressClass, metadata: {name: nginx}, spec: {controller: flotilla.sh/gateway}}")
		gatewayAwait(t, f, namespace, "ported", "Serving")
		assert.Contains(t, both, gatewayAsk(t, url, "ported.example"))
	})

	t.Run("a broken certificate is reported until it is mended", func(t *testing.T) {
		secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "keys"}, StringData: map[string]string{"tls.crt": "nonsense"}}
		require.NoError(t, f.Client.Create(t.Context(), secret))
		f.Apply(t, namespace, gatewayIngress("secure", toSite+", rules: [{host: secure.example}], tls: [{hosts: [secure.example], secretName: keys}]"))
		gatewayAwait(t, f, namespace, "secure", "InvalidCertificate")

		certificate, key, err := cert.GenerateSelfSignedCertKey("secure.example", nil, nil)
		require.NoError(t, err)
		secret.Data = map[string][]byte{"tls.crt": certificate, "tls.key": key}
		require.NoError(t, f.Client.Update(t.Context(), secret))
		gatewayAwait(t, f, namespace, "secure", "Serving")
		roots, err := cert.NewPoolFromBytes(certificate)
		require.NoError(t, err)
		conn, err := tls.Dial("tcp", fmt.Sprintf("%s:%d", address.IP, address.Ports[1].Port), &tls.Config{ServerName: "secure.example", RootCAs: roots})
		require.NoError(t, err)
		assert.NoError(t, conn.Close())
	})

	t.Run("a LoadBalancer opens its port once that is free", func(t *testing.T) {
		holder, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(t, err)
		defer holder.Close()
		f.Apply(t, namespace, fmt.Sprintf(`---
{apiVersion: v1, kind: Service, metadata: {name: direct, labels: {kubeadmiral.io/propagation-policy-name: site}}, spec: {selector: {app: site}, ports: [{port: %d, targetPort: 80}]}}
---
{apiVersion: networking.karmada.io/v1alpha1, kind: MultiClusterService, metadata: {name: direct}, spec: {types: [LoadBalancer]}}`, holder.Addr().(*net.TCPAddr).Port))
		var balancer networkingv1alpha1.MultiClusterService
		says := func(reason string) {
			fleet.Eventually(t, func(c *assert.CollectT) {
				require.NoError(c, f.Client.Get(t.Context(), client.ObjectKey{Namespace: namespace, Name: "direct"}, &balancer))
				require.Len(c, balancer.Status.Conditions, 1)
				assert.Equal(c, reason, balancer.Status.Conditions[0].Reason)
			})
		}
		says("PortUnavailable")
		require.NoError(t, holder.Close())
		says("Serving")
		open := balancer.Status.LoadBalancer.Ingress[0]
		await(t, fmt.Sprintf("http://%s:%d/", open.IP, open.Ports[0].Port), both...)

		require.NoError(t, f.Client.Delete(t.Context(), &balancer))
		fleet.Eventually(t, func(c *assert.CollectT) {
			again, err := net.Listen("tcp", holder.Addr().String())
			require.NoError(c, err)
			assert.NoError(c, again.Close())
		})
	})

	t.Run("a drained member gets no traffic, though its pods stay", func(t *testing.T) {
		f.Apply(t, namespace, "---\n{apiVersion: core.kubeadmiral.io/v1alpha1, kind: PropagationPolicy, metadata: {name: site}, spec: {schedulingMode: Duplicate, tolerations: [{operator: Exists}]}}")
		member := &corev1alpha1.FederatedCluster{ObjectMeta: metav1.ObjectMeta{Name: "member-1"}}
		patch(t, member, `{"spec": {"taints": [{"key": "`+corev1alpha1.DrainTaint+`", "effect": "NoExecute"}]}}`)
		gatewayAwait(t, f, namespace, "site", "Serving", "member-1")
		assert.Equal(t, []string{"member-2"}, gatewayAnswers(t, url))
		patch(t, member, `{"spec": {"taints": null}}`)
		await(t, url, both...)
	})

	t.Run("an outage costs no request", func(t *testing.T) {
		sandbox := &infrastructurev1alpha1.KinkCluster{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "member-2"}}
		patch(t, sandbox, `{"spec": {"stopped": true}}`)
		fleet.Eventually(t, func(c *assert.CollectT) {
			assert.Subset(t, both, gatewayAnswers(c, url))
			var ingress networkingv1alpha1.MultiClusterIngress
			require.NoError(c, f.Client.Get(t.Context(), client.ObjectKey{Namespace: namespace, Name: "site"}, &ingress))
			assert.Equal(c, []string{"member-2"}, ingress.Status.TrafficBlockClusters)
		})
		patch(t, sandbox, `{"spec": {"stopped": false}}`)
		await(t, url, both...)
	})

	t.Run("a move costs no request, however long the new pods take", func(t *testing.T) {
		a := app{spot{t, f.Client, namespace}, f}
		only := func(member string) {
			a.apply("{apiVersion: core.kubeadmiral.io/v1alpha1, kind: PropagationPolicy, metadata: {name: site}, spec: {schedulingMode: Duplicate, placement: [{cluster: " + member + "}]}}")
		}
		only("member-1")
		awaitAbsent[appsv1.Deployment](a.in(2), "site")
		awaitAbsent[corev1.Service](a.in(2), "site")
		await(t, url, "member-1")
		cordon := func(unschedulable bool) {
			for _, node := range []string{"member-2-node-0", "member-2-node-1"} {
				editObject(a.in(2).clusterWide(), node, func(n *corev1.Node) { n.Spec.Unschedulable = unschedulable })
			}
		}
		cordon(true)
		only("member-2")
		awaitObject[corev1.Service](a.in(2), "site")
		awaitObject[appsv1.Deployment](a.in(2), "site")
		assert.Equal(t, []string{"member-1"}, gatewayAnswers(t, url))

		cordon(false)
		await(t, url, "member-2")
		awaitAbsent[corev1.Service](a.in(1), "site")
	})
}

func TestIngressAdmission(t *testing.T) {
	f := fleet.Shared(t)
	namespace := f.Namespace(t)
	const backend = "{service: {name: web, port: {number: 80}}}"
	path := func(fields string) string {
		return "rules: [{http: {paths: [{backend: " + backend + ", " + fields + "}]}}]"
	}
	for spec, field := range map[string]string{
		"":                                     "spec",
		"rules: [{host: 10.0.0.1}]":            "spec.rules[0].host",
		`rules: [{host: "a.*.io"}]`:            "spec.rules[0].host",
		"rules: [{http: {paths: []}}]":         "spec.rules[0].http.paths",
		path("pathType: Regex, path: /"):       "spec.rules[0].http.paths[0].pathType",
		path("pathType: Prefix, path: a"):      "spec.rules[0].http.paths[0].path",
		path("pathType: Exact, path: /a/../b"): "spec.rules[0].http.paths[0].path",
		"defaultBackend: {}":                   "spec.defaultBackend",
		"defaultBackend: {service: {name: other/web, port: {number: 80}}}":       "spec.defaultBackend.service.name",
		"defaultBackend: {service: {name: web, port: {number: 80, name: http}}}": "spec.defaultBackend",
		"defaultBackend: " + backend + ", tls: [{secretName: other/keys}]":       "spec.tls[0].secretName",
		"defaultBackend: " + backend + ", ingressClassName: Nginx":               "spec.ingressClassName",
	} {
		_, err := f.TryApply(t, namespace, gatewayIngress("bad", spec))
		assert.True(t, apierrors.IsInvalid(err), "%s: %v", spec, err)
		assert.ErrorContains(t, err, field+":", spec)
	}

	warnings := f.Apply(t, namespace, gatewayIngress("good, annotations: {nginx.ingress.kubernetes.io/rewrite-target: /}", "defaultBackend: "+backend))
	assert.Equal(t, []string{"annotation nginx.ingress.kubernetes.io/rewrite-target has no effect on flotilla's gateway"}, warnings)
	gatewayAwait(t, f, namespace, "good", "GatewayOff")

	var ingress networkingv1alpha1.MultiClusterIngress
	require.NoError(t, f.Client.Get(t.Context(), client.ObjectKey{Namespace: namespace, Name: "good"}, &ingress))
	ingress.Status.LoadBalancer.Ingress = []networkingv1.IngressLoadBalancerIngress{{Hostname: "10.0.0.1"}}
	assert.ErrorContains(t, f.Client.Status().Update(t.Context(), &ingress), "status.loadBalancer.ingress[0].hostname")
}
