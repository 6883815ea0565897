package decide_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/validation"
	"pgregory.net/rapid"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/test/seed"
)

func TestObjectNames(t *testing.T) {
	assert.Equal(t, "web-deployments.apps", resource.ObjectName("web", "deployments.apps"))
	assert.Equal(t, "a.b-configmaps", resource.ObjectName("a.b", "configmaps"))
	assert.Equal(t, "system.viewer-roles-2196183938", resource.ObjectName("system:Viewer", "roles"))

	long := strings.Repeat("a", 252)
	assert.NotEqual(t, resource.ObjectName(long+"b", "secrets"), resource.ObjectName(long+"c", "secrets"))

	seed.Check(t, func(t *rapid.T) {
		source := rapid.OneOf(rapid.StringMatching(`[a-bA:._ é-]{1,8}`), rapid.StringMatching(`[a.-]{220,253}`)).Draw(t, "source")
		assert.Empty(t, validation.IsDNS1123Subdomain(resource.ObjectName(source, "roles.rbac.authorization.k8s.io")))
	})
}

func TestEachMemberKeepsWhatIsItsOwn(t *testing.T) {
	tests := map[string]struct{ head, source, live, want string }{
		"allocated addresses and ports": {
			head: "apiVersion: v1, kind: Service, metadata: {name: x, managedFields: [{fieldsV1: {'f:spec': {'f:ports': {'k:{\"port\":81,\"protocol\":\"TCP\"}': {'f:nodePort': {}}}}}}]}",
			source: `spec: {clusterIP: 10.96.0.9, clusterIPs: [10.96.0.9], ipFamilies: [IPv4, IPv6], healthCheckNodePort: 30003,
				ports: [{port: 80, protocol: TCP, nodePort: 30001}, {port: 81, protocol: TCP, nodePort: 30002}]}`,
			live: `spec: {clusterIP: 10.0.0.1, ipFamilies: [IPv4], ports: [{port: 80, protocol: TCP, nodePort: 31000}, {port: 81, protocol: TCP, nodePort: 31001}]}`,
			want: `spec: {clusterIP: 10.0.0.1, ipFamilies: [IPv4], ports: [{port: 80, protocol: TCP, nodePort: 31000}, {port: 81, protocol: TCP, nodePort: 30002}]}`,
		},
		"a claim's volume and default class": {
			head:   "apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: x}",
			source: `spec: {resources: {requests: {storage: 2Gi}}}`,
			live:   `spec: {resources: {requests: {storage: 1Gi}}, volumeName: pv-1, storageClassName: fast}`,
			want:   `spec: {resources: {requests: {storage: 2Gi}}, volumeName: pv-1, storageClassName: fast}`,
		},
		"a Job's selector": {
			head:   "apiVersion: batch/v1, kind: Job, metadata: {name: x}",
			source: `spec: {selector: {matchLabels: {controller-uid: hub}}, template: {metadata: {labels: {controller-uid: hub}}}}`,
			live:   `spec: {selector: {matchLabels: {controller-uid: member}}, template: {metadata: {labels: {controller-uid: member}}}}`,
			want:   `spec: {selector: {matchLabels: {controller-uid: member}}, template: {metadata: {labels: {controller-uid: member}}}}`,
		},
		"an injected CA bundle": {
			head:   "apiVersion: admissionregistration.k8s.io/v1, kind: MutatingWebhookConfiguration, metadata: {name: x}",
			source: `webhooks: [{name: a, clientConfig: {}}, {name: b, clientConfig: {caBundle: ours}}]`,
			live:   `webhooks: [{name: b, clientConfig: {caBundle: theirs}}, {name: a, clientConfig: {caBundle: injected}}]`,
			want:   `webhooks: [{name: a, clientConfig: {caBundle: injected}}, {name: b, clientConfig: {caBundle: ours}}]`,
		},
		"an account's secrets": {
			head: "apiVersion: v1, kind: ServiceAccount, metadata: {name: x}", live: `secrets: [{name: token}]`, want: `secrets: [{name: token}]`,
		},
		"what admission added to a pod": {
			head:   "apiVersion: v1, kind: Pod, metadata: {name: x}",
			source: `spec: {containers: [{name: a, image: "a:2"}]}`,
			live:   `spec: {nodeName: node-1, containers: [{name: a, image: "a:1"}, {name: sidecar, image: s}]}`,
			want:   `spec: {nodeName: node-1, containers: [{name: a, image: "a:2"}, {name: sidecar, image: s}]}`,
		},
		"but not drift": {
			head: "apiVersion: v1, kind: ConfigMap, metadata: {name: x}", source: `data: {a: hub}`, live: `data: {a: edited, b: added}`, want: `data: {a: hub, b: added}`,
		},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			manifest := func(body string) string { return "{" + tt.head + ", " + strings.ReplaceAll(body, "\t", " ") + "}" }
			h := newHub(t)
			h.mark("oslo")
			ref := h.add(manifest(tt.source))
			h.set(ref, "shop", "metadata", "annotations", "meta.helm.sh/release-namespace")

			got, want := h.settle().copyIn(ref, "oslo", object(t, manifest(tt.live))), object(t, manifest(tt.want))
			delete(got.Object, "metadata")
			delete(want.Object, "metadata")
			assert.Equal(t, want.Object, got.Object)
		})
	}
}

func TestOnlyLabelsThatTheHubSentAreRemoved(t *testing.T) {
	h := newHub(t)
	h.policy("main", "Duplicate", "oslo")
	web := h.add(deployment(bound+", tier: front, kustomize.toolkit.fluxcd.io/name: app, argocd.argoproj.io/instance: app, applyset.kubernetes.io/part-of: app", ""))
	marks := []string{"argocd.argoproj.io/tracking-id", "config.k8s.io/owning-inventory", "kubectl.kubernetes.io/last-applied-configuration"}
	for _, mark := range marks {
		h.set(web, "app", "metadata", "annotations", mark)
	}
	live := h.settle().copyIn(web, "oslo", nil)
	for _, mark := range marks {
		assert.NotContains(t, live.GetAnnotations(), mark)
		assert.NotContains(t, h.Objects[web].GetAnnotations(), mark)
	}
	require.Equal(t, map[string]string{"tier": "front", corev1alpha1.ManagedLabel: "true"}, live.GetLabels())
	assert.Equal(t, map[string]string{corev1alpha1.PropagationPolicyNameLabel: "main", "apps/v1": "Deployment"}, h.Objects[web].GetLabels())

	live.SetLabels(map[string]string{"tier": "front", "local": "yes", corev1alpha1.ManagedLabel: "true"})
	h.Sources[web].SetLabels(map[string]string{corev1alpha1.PropagationPolicyNameLabel: "main"})
	assert.Equal(t, map[string]string{"local": "yes", corev1alpha1.ManagedLabel: "true"}, h.settle().copyIn(web, "oslo", live).GetLabels())
}

func TestOneMembersOverridesTouchNoOther(t *testing.T) {
	h := newHub(t)
	h.policy("main", "Duplicate", "lima", "oslo")
	h.overrides("site", `overrideRules: []`)
	web := h.add(deployment(bound+", kubeadmiral.io/override-policy-name: site", ""))
	before := h.settle().delivery(web, "lima").Hash()

	h.overrides("site", `overrideRules: [{targetClusters: {clusters: [oslo]}, overriders: {jsonpatch: [{path: /spec/absent/field, value: 1}]}}]`)
	assert.Equal(t, before, h.settle().delivery(web, "lima").Hash())
	_, err := h.delivery(web, "oslo").Copy(nil)
	assert.ErrorContains(t, err, "/spec/absent/field")
}

func TestAdoption(t *testing.T) {
	const resolve, clusters = corev1alpha1.ConflictResolutionAnnotation, corev1alpha1.ClustersToAdoptAnnotation
	tests := map[string]struct {
		annotations map[string]string
		live        string
		refusal     string
	}{
		"not unasked":            {nil, "", "flotilla adopt -n shop --member oslo"},
		"not with half a wish":   {map[string]string{resolve: "adopt"}, "", "also needs annotation " + clusters},
		"not in another member":  {map[string]string{resolve: "adopt", clusters: `{"clusters":["lima"]}`}, "", "does not name oslo"},
		"not from another hub":   {nil, `labels: {kubeadmiral.io/managed: "true"}, annotations: {flotilla.sh/hub-id: other}`, "does not manage"},
		"never when it opts out": {map[string]string{resolve: "adopt", clusters: `{"regexp":".*"}`}, `labels: {kubeadmiral.io/managed: "false"}`, "left alone"},
		"not for a label alone":  {nil, `labels: {kubeadmiral.io/managed: "true"}`, "does not manage"},
		"by name":                {map[string]string{resolve: "adopt", clusters: `{"clusters":["oslo"]}`}, "", ""},
		"by unanchored pattern":  {map[string]string{resolve: "adopt", clusters: `{"regexp":"sl"}`}, "", ""},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			h := newHub(t)
			h.mark("oslo")
			web := h.add(deployment("", ""))
			h.Sources[web].SetAnnotations(tt.annotations)
			delivery, live := h.settle().delivery(web, "oslo"), object(t, `{apiVersion: apps/v1, kind: Deployment, metadata: {`+tt.live+`}}`)

			require.False(t, delivery.Owns(live))
			if conflict := delivery.Adopts(live); tt.refusal == "" {
				assert.Nil(t, conflict)
			} else {
				require.NotNil(t, conflict)
				assert.Contains(t, conflict.Message, tt.refusal)
			}
		})
	}
}
