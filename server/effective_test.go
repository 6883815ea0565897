package server

import (
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"
	kubeoptions "k8s.io/kubernetes/pkg/kubeapiserver/options"
)

const privilegedPod = `{apiVersion: v1, kind: Pod, metadata: {name: p, namespace: %s},
	spec: {%s containers: [{name: c, image: i, securityContext: {privileged: true}}]}}`

func TestHubLeavesAdmissionToMembers(t *testing.T) {
	assert.Subset(t, kubeoptions.AllOrderedPlugins, memberAdmission, "a misspelt plugin would stay on")

	p := startPlane(t, newConfig(t, Hub))
	ns := p.namespace(t)
	p.create(t, `{apiVersion: v1, kind: LimitRange, metadata: {name: l, namespace: %s}, spec: {limits: [{type: Container, default: {cpu: 1}}]}}`, ns)
	quota := p.create(t, `{apiVersion: v1, kind: ResourceQuota, metadata: {name: q, namespace: %s}, spec: {hard: {pods: 0}}}`, ns)
	p.create(t, `{apiVersion: storage.k8s.io/v1, kind: StorageClass, provisioner: p, metadata: {name: s, annotations: {storageclass.kubernetes.io/is-default-class: "true"}}}`)
	p.create(t, `{apiVersion: networking.k8s.io/v1, kind: IngressClass, spec: {controller: a.b/c}, metadata: {name: i, annotations: {ingressclass.kubernetes.io/is-default-class: "true"}}}`)

	p.create(t, privilegedPod, ns, "serviceAccountName: absent, priorityClassName: absent, runtimeClassName: absent,")
	pod, err := p.kube.CoreV1().Pods(ns).Get(t.Context(), "p", metav1.GetOptions{})
	require.NoError(t, err)
	assert.Empty(t, pod.Spec.Tolerations)
	assert.Empty(t, pod.Spec.Volumes)
	assert.Empty(t, pod.Spec.Containers[0].Resources.Limits)
	assert.Nil(t, pod.Spec.Priority)

	claim := p.create(t, `{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: c, namespace: %s}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`, ns)
	assert.Empty(t, claim.GetFinalizers())
	assert.NotContains(t, claim.Object["spec"], "storageClassName")
	ingress := p.create(t, `{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: i, namespace: %s}, spec: {defaultBackend: {service: {name: s, port: {number: 80}}}}}`, ns)
	assert.NotContains(t, ingress.Object["spec"], "ingressClassName")
	later, err := quota.client.Get(t.Context(), "q", metav1.GetOptions{})
	require.NoError(t, err)
	assert.Equal(t, quota.GetResourceVersion(), later.GetResourceVersion())

	service := p.create(t, `{apiVersion: v1, kind: Service, metadata: {name: s, namespace: %s}, spec: {ipFamilyPolicy: RequireDualStack, ports: [{port: 80}]}}`, ns)
	addresses, _, _ := unstructured.NestedStringSlice(service.Object, "spec", "clusterIPs")
	assert.Regexp(t, `^\[10\.96\.\S+ fd00:10:96::\S+\]$`, fmt.Sprint(addresses))
}

func TestSandboxAdmitsAsAClusterDoes(t *testing.T) {
	config := newConfig(t, Sandbox)
	config.ServiceCIDR = "10.100.0.0/20"
	p := startPlane(t, config)
	_, err := p.tryCreate(t.Context(), privilegedPod, "default", "serviceAccountName: absent,")
	require.ErrorContains(t, err, `serviceaccount "absent" not found`)

	p.create(t, `{apiVersion: v1, kind: ServiceAccount, metadata: {name: default, namespace: default}}`)
	pod := p.create(t, privilegedPod, "default", "priorityClassName: system-node-critical,")
	assert.Contains(t, pod.Object["spec"], "tolerations")
	assert.Contains(t, pod.Object["spec"], "priority")

	service, err := p.kube.CoreV1().Services("default").Get(t.Context(), "kubernetes", metav1.GetOptions{})
	require.NoError(t, err)
	assert.Equal(t, "10.100.0.1", service.Spec.ClusterIP)
}

// webhookConfig serves handler, and returns the clientConfig that reaches it.
func webhookConfig(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewTLSServer(handler)
	t.Cleanup(server.Close)
	bundle := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	return fmt.Sprintf(`{url: %q, caBundle: %q}`, server.URL, base64.StdEncoding.EncodeToString(bundle))
}

func review[T any](t *testing.T, answer func(*T)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var review T
		assert.NoError(t, json.NewDecoder(r.Body).Decode(&review))
		answer(&review)
		w.Header().Set("Content-Type", "application/json")
		assert.NoError(t, json.NewEncoder(w).Encode(review))
	}
}

func TestNothingBehindAServiceOrANodeIsCalled(t *testing.T) {
	const byService = `{service: {name: absent, namespace: default}}`
	for name, tt := range map[string]struct {
		role   Role
		noNode string
	}{"hub": {Hub, "the hub has no nodes"}, "sandbox": {Sandbox, "the node is simulated"}} {
		t.Run(name, func(t *testing.T) {
			converter := webhookConfig(t, review(t, func(r *apiextensionsv1.ConversionReview) {
				r.Response = &apiextensionsv1.ConversionResponse{UID: r.Request.UID, Result: metav1.Status{Status: metav1.StatusSuccess}}
				for _, raw := range r.Request.Objects {
					var widget unstructured.Unstructured
					assert.NoError(t, widget.UnmarshalJSON(raw.Raw))
					widget.Object["apiVersion"], widget.Object["size"] = r.Request.DesiredAPIVersion, 7
					r.Response.ConvertedObjects = append(r.Response.ConvertedObjects, runtime.RawExtension{Object: &widget})
				}
			}))
			p := startPlane(t, newConfig(t, tt.role))

			t.Run("admission webhooks", func(t *testing.T) {
				byURL := webhookConfig(t, review(t, func(r *admissionv1.AdmissionReview) {
					r.Response = &admissionv1.AdmissionResponse{UID: r.Request.UID, Allowed: r.Request.Name != "refused", Result: &metav1.Status{Message: "says the webhook"}}
				}))
				for _, kind := range []string{"Mutating", "Validating"} {
					ns := p.namespace(t)
					hook := `sideEffects: None, admissionReviewVersions: [v1], namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: ` + ns + `}},
						rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [configmaps]}]`
					hooks := p.create(t, `{apiVersion: admissionregistration.k8s.io/v1, kind: %sWebhookConfiguration, metadata: {name: hooks},
						webhooks: [{name: service.example.com, clientConfig: %s, %s}, {name: url.example.com, clientConfig: %s, %[3]s}]}`, kind, byService, hook, byURL)
					const configMap = `{apiVersion: v1, kind: ConfigMap, metadata: {name: %s, namespace: %s}}`
					eventually(t, func(c *assert.CollectT) {
						_, err := p.tryCreate(t.Context(), configMap, "refused", ns)
						assert.ErrorContains(c, err, "says the webhook")
					})
					p.create(t, configMap, "allowed", ns)
					stored, err := hooks.client.Get(t.Context(), "hooks", metav1.GetOptions{})
					require.NoError(t, err)
					assert.Len(t, stored.Object["webhooks"], 2)
				}
			})

			t.Run("conversion webhooks", func(t *testing.T) {
				const conversion = `{strategy: Webhook, webhook: {conversionReviewVersions: [v1], clientConfig: %s}}`
				crd := p.define(t, "service.example.com", fmt.Sprintf(conversion, byService))
				p.create(t, `{apiVersion: service.example.com/v1, kind: Widget, metadata: {name: a, namespace: default}, size: 1}`)
				_, body := get(t.Context(), p.RESTConfig(), "/apis/service.example.com/v2/namespaces/default/widgets/a")
				assert.Contains(t, body, `"size":1`)
				stored, err := crd.client.Get(t.Context(), crd.GetName(), metav1.GetOptions{})
				require.NoError(t, err)
				assert.Equal(t, crd.Object["spec"], stored.Object["spec"])

				var warnings lines
				config := p.RESTConfig()
				config.WarningHandler = &warnings
				warned := testPlane{Plane: p.Plane, dynamic: dynamic.NewForConfigOrDie(config)}
				warned.create(t, `{apiVersion: service.example.com/v1, kind: Widget, metadata: {name: b, namespace: default}}`)
				assert.Empty(t, warnings.take())
				_, err = warned.tryCreate(t.Context(), `{apiVersion: service.example.com/v2, kind: Widget, metadata: {name: c, namespace: default}}`)
				if tt.role == Hub {
					assert.ErrorContains(t, err, "write it as service.example.com/v1")
				} else {
					require.NoError(t, err)
					assert.Contains(t, warnings.take(), "write it as v1")
				}

				p.define(t, "url.example.com", fmt.Sprintf(conversion, converter))
				p.create(t, `{apiVersion: url.example.com/v1, kind: Widget, metadata: {name: a, namespace: default}, size: 1}`)
				_, body = get(t.Context(), p.RESTConfig(), "/apis/url.example.com/v2/namespaces/default/widgets/a")
				assert.Contains(t, body, `"size":7`)
			})

			t.Run("APIServices", func(t *testing.T) {
				p.create(t, `{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1beta1.metrics.k8s.io}, spec: {group: metrics.k8s.io,
					version: v1beta1, groupPriorityMinimum: 100, versionPriority: 100, insecureSkipTLSVerify: true, service: {name: absent, namespace: default}}}`)
				namespace := p.create(t, `{apiVersion: v1, kind: Namespace, metadata: {name: doomed}}`)
				namespace.delete(t, metav1.DeletePropagationBackground)
				namespace.awaitGone(t)
				groups, _, err := p.kube.Discovery().ServerGroupsAndResources()
				require.NoError(t, err)
				for _, group := range groups {
					assert.NotEqual(t, "metrics.k8s.io", group.Name)
				}
			})

			t.Run("nodes and pods", func(t *testing.T) {
				for _, path := range []string{"pods/p/log", "pods/p/exec", "pods/p/attach", "pods/p/portforward", "pods/p:80/proxy/x", "services/kubernetes/proxy/"} {
					status, body := get(t.Context(), p.RESTConfig(), "/api/v1/namespaces/default/"+path)
					assert.Equal(t, http.StatusBadRequest, status, path)
					assert.Contains(t, body, tt.noNode, path)
				}
				_, body := get(t.Context(), p.RESTConfig(), "/api/v1/nodes/n/proxy/metrics")
				assert.Contains(t, body, tt.noNode)
				_, err := p.kube.CoreV1().Pods("default").GetLogs("p", &corev1.PodLogOptions{}).Stream(t.Context())
				assert.ErrorContains(t, err, tt.noNode)
				status, _ := get(t.Context(), p.RESTConfig(), "/api/v1/componentstatuses")
				assert.Equal(t, http.StatusNotFound, status)
			})
		})
	}
}

func TestCreatesAreNotDelayedAfterACRDIsEstablished(t *testing.T) {
	now := time.Now()
	for established, want := range map[time.Time]time.Time{
		now:                   now.Add(-establishDelay),
		now.AddDate(10, 0, 0): now.Add(-establishDelay),
		now.Add(-time.Hour):   now.Add(-time.Hour),
	} {
		crd := &apiextensionsv1.CustomResourceDefinition{}
		crd.Status.Conditions = []apiextensionsv1.CustomResourceDefinitionCondition{{Type: apiextensionsv1.Established, LastTransitionTime: metav1.NewTime(established)}}
		skipEstablishDelay(crd, now)
		assert.Equal(t, want, crd.Status.Conditions[0].LastTransitionTime.Time)
	}
}
