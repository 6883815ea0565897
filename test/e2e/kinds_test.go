package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/kinds"
	"github.com/flotilla-sh/flotilla/embed"
	"github.com/flotilla-sh/flotilla/test/fleet"
	"github.com/flotilla-sh/flotilla/test/stock"
)

// flotilla is the program, pointed at this app's hub and namespace.
func (a app) flotilla(args ...string) stock.Command {
	return stock.Command{Program: fleet.Binary(a.t), Args: append(args, "--kubeconfig", a.fleet.Hub.Kubeconfig(), "-n", a.namespace)}
}

// awaitAny is awaitObject for a kind that has no Go type here.
func (s spot) awaitAny(apiVersion, kind, name string, check func(*assert.CollectT, *unstructured.Unstructured)) *unstructured.Unstructured {
	s.t.Helper()
	object := &unstructured.Unstructured{}
	object.SetAPIVersion(apiVersion)
	object.SetKind(kind)
	fleet.Eventually(s.t, func(c *assert.CollectT) {
		require.NoError(c, s.client.Get(s.t.Context(), client.ObjectKey{Namespace: s.namespace, Name: name}, object))
		check(c, object)
	})
	return object
}

func TestEveryDefaultTypePropagates(t *testing.T) {
	t.Parallel()
	f := fleet.Start(t, embed.Options{})
	member := joinGated(t, f, "member-1")
	a := newApp(t, f)
	const pod = "{restartPolicy: Never, containers: [{name: a, image: a}]}"
	const template = "template: {metadata: {labels: {a: b}}, spec: {containers: [{name: a, image: a}]}}"
	const set = "spec: {selector: {matchLabels: {a: b}}, " + template + "}"
	const webhooks = "webhooks: [{name: a.b.example, admissionReviewVersions: [v1], sideEffects: None, clientConfig: {service: {namespace: NS, name: a}}}]"
	const matches = "matchConstraints: {resourceRules: [{apiGroups: [a.example], apiVersions: [v1], resources: [as], operations: [CREATE]}]}"
	bodies := map[string]string{
		"Service": "spec: {ports: [{port: 80}]}", "Pod": "spec: " + pod, "ReplicationController": "spec: {" + template + "}",
		"Deployment": set, "StatefulSet": set, "ReplicaSet": set, "DaemonSet": set,
		"Job":                              "spec: {template: {spec: " + pod + "}}",
		"CronJob":                          `spec: {schedule: "@daily", jobTemplate: {spec: {template: {spec: ` + pod + "}}}}",
		"PersistentVolume":                 "spec: {accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, hostPath: {path: /a}}",
		"PersistentVolumeClaim":            "spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}",
		"HorizontalPodAutoscaler":          "spec: {maxReplicas: 2, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: other}}",
		"Ingress":                          "spec: {defaultBackend: {service: {name: a, port: {number: 80}}}}",
		"IngressClass":                     "spec: {controller: a.example/b}",
		"EndpointSlice":                    "addressType: IPv4, endpoints: []",
		"ServiceImport":                    "spec: {type: Headless, ports: []}",
		"RoleBinding":                      "roleRef: {kind: Role, name: a}",
		"ClusterRoleBinding":               "roleRef: {kind: ClusterRole, name: a}",
		"StorageClass":                     "provisioner: a.example/b",
		"RuntimeClass":                     "handler: a",
		"APIService":                       "spec: {group: a.example, version: v1, groupPriorityMinimum: 1, versionPriority: 1, service: {namespace: NS, name: a}}",
		"CustomResourceDefinition":         "spec: {group: b.example, scope: Cluster, names: {kind: A, plural: as}, versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, description: " + strings.Repeat("x", 700<<10) + "}}}]}",
		"MutatingWebhookConfiguration":     webhooks,
		"ValidatingWebhookConfiguration":   webhooks,
		"ValidatingAdmissionPolicy":        "spec: {" + matches + `, validations: [{expression: "true"}]}`,
		"ValidatingAdmissionPolicyBinding": "spec: {policyName: sample, validationActions: [Warn]}",
		"MutatingAdmissionPolicy":          "spec: {" + matches + `, reinvocationPolicy: Never, mutations: [{patchType: ApplyConfiguration, applyConfiguration: {expression: "Object{}"}}]}`,
		"MutatingAdmissionPolicyBinding":   "spec: {policyName: sample}",
	}
	names := map[string]string{"APIService": "v1.a.example", "CustomResourceDefinition": "as.b.example", "Namespace": "sampled"}
	a.apply(`{apiVersion: core.kubeadmiral.io/v1alpha1, kind: ClusterPropagationPolicy, metadata: {name: all}, spec: {schedulingMode: Duplicate}}`,
		`{apiVersion: v1, kind: ServiceAccount, metadata: {name: default, labels: {kubeadmiral.io/cluster-propagation-policy-name: all}}}`)
	for _, config := range kinds.Defaults() {
		kind := config.GVK()
		if names[kind.Kind] == "" {
			names[kind.Kind] = "sample"
		}
		a.apply(fmt.Sprintf("{apiVersion: %s, kind: %s, metadata: {name: %s, labels: {kubeadmiral.io/cluster-propagation-policy-name: all}}, %s}",
			kind.GroupVersion(), kind.Kind, names[kind.Kind], bodies[kind.Kind]))
	}
	for _, config := range kinds.Defaults() {
		kind, where := config.GVK(), member.in(a)
		if !config.IsNamespaced() {
			where = where.clusterWide()
		}
		where.awaitAny(kind.GroupVersion().String(), kind.Kind, names[kind.Kind], func(c *assert.CollectT, object *unstructured.Unstructured) {
			assert.Equal(c, "true", object.GetLabels()[corev1alpha1.ManagedLabel])
		})
	}
}

func TestDefaultTypesAreUpgradedUnlessAUserTouchedThem(t *testing.T) {
	t.Parallel()
	f := fleet.Start(t, embed.Options{})
	hub := spot{t, f.Client, ""}
	editObject(hub, "secrets", func(c *corev1alpha1.FederatedTypeConfig) { c.Spec.RetainFields = []string{"data.mine"} })
	deleteObject[corev1alpha1.FederatedTypeConfig](hub, "pods")
	awaitAbsent[corev1alpha1.FederatedTypeConfig](hub, "pods")

	newer := kinds.Defaults()
	for _, config := range newer {
		config.Spec.RetainFields = []string{"newer"}
	}
	require.NoError(t, kinds.Install(t.Context(), f.Client, newer))
	assert.Equal(t, []string{"newer"}, awaitObject[corev1alpha1.FederatedTypeConfig](hub, "configmaps").Spec.RetainFields)

	f.Restart(t)
	assert.Empty(t, awaitObject[corev1alpha1.FederatedTypeConfig](hub, "configmaps").Spec.RetainFields)
	assert.Equal(t, []string{"data.mine"}, awaitObject[corev1alpha1.FederatedTypeConfig](hub, "secrets").Spec.RetainFields)
	awaitAbsent[corev1alpha1.FederatedTypeConfig](hub, "pods")
}

func TestACustomKindIsEnabledDividedAndDisabledAtRunTime(t *testing.T) {
	a := sharedApp(t)
	const group, name = "shapes.example", "circles.shapes.example"
	const version = group + "/v1"
	definition := func() *apiextensionsv1.CustomResourceDefinition {
		crd := &apiextensionsv1.CustomResourceDefinition{}
		require.NoError(t, yaml.UnmarshalStrict([]byte(`{metadata: {name: `+name+`}, spec: {group: `+group+`, scope: Namespaced, names: {kind: Circle, plural: circles, shortNames: [ci]},
      versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}},
      subresources: {status: {}, scale: {specReplicasPath: .spec.size, statusReplicasPath: .status.size}}}]}}`), crd))
		return crd
	}
	sized := func(size int64, field string) func(*assert.CollectT, *unstructured.Unstructured) {
		return func(c *assert.CollectT, circle *unstructured.Unstructured) {
			got, _, _ := unstructured.NestedInt64(circle.Object, field, "size")
			assert.Equal(c, size, got)
		}
	}
	assert.Contains(t, a.flotilla("enable", "circle").Fails(t), "--from")
	require.NoError(t, a.in(1).client.Create(t.Context(), definition()))
	fleet.Eventually(t, func(c *assert.CollectT) {
		result, err := a.flotilla("enable", "ci", "--from", "member-1").Run(t.Context())
		require.NoError(c, err)
		assert.Contains(c, result.Stdout, "A Divide policy splits its spec.size.")
	})

	t.Log("a resource waits for its CRD to reach a member")
	a.apply(appPolicy("Divide", 0, 1), `{apiVersion: `+version+`, kind: Circle, metadata: {name: one, labels: {BOUND}}, spec: {size: 3}}`)
	a.awaitWarning("one", "NoMemberFits")
	require.NoError(t, a.in(2).client.Create(t.Context(), definition()))
	only := a.in(2).awaitAny(version, "Circle", "one", sized(3, "spec"))
	require.NoError(t, a.in(2).client.Status().Patch(t.Context(), only, client.RawPatch(types.MergePatchType, []byte(`{"status":{"size":3}}`))))
	a.awaitAny(version, "Circle", "one", sized(3, "status"))

	a.apply(appPolicy("Divide", 2, 1))
	fleet.Eventually(t, func(c *assert.CollectT) {
		assert.Regexp(c, `member-1 +2 `, a.flotilla("rebalance", "circle/one").Must(t))
	})
	a.in(1).awaitAny(version, "Circle", "one", sized(2, "spec"))

	t.Log("a third-party stage holds delivery until it has had its turn")
	editObject(a.clusterWide(), name, func(c *corev1alpha1.FederatedTypeConfig) {
		c.Spec.Controllers = append(c.Spec.Controllers, []string{"example.com/review"})
	})
	round := 0
	fleet.Eventually(t, func(c *assert.CollectT) {
		round++
		a.apply(fmt.Sprintf(`{apiVersion: %s, kind: Circle, metadata: {name: one, labels: {BOUND}}, spec: {size: 3, round: %d}}`, version, round))
		assert.Equal(c, `[["example.com/review"]]`, awaitObject[corev1alpha1.FederatedObject](a.spot, "one-"+name).Annotations[corev1alpha1.PendingControllersAnnotation])
	})
	a.apply(`{apiVersion: ` + version + `, kind: Circle, metadata: {name: one, labels: {BOUND}}, spec: {size: 3, colour: red}}`)
	awaitObject(a.spot, "one-"+name, func(c *assert.CollectT, f *corev1alpha1.FederatedObject) {
		assert.Contains(c, string(f.Spec.Template.Raw), "red")
		assert.Equal(c, "Waiting for controller example.com/review.", f.Status.Conditions[0].Message)
	})
	coloured := func(want string) func(*assert.CollectT, *unstructured.Unstructured) {
		return func(c *assert.CollectT, circle *unstructured.Unstructured) {
			colour, _, _ := unstructured.NestedString(circle.Object, "spec", "colour")
			assert.Equal(c, want, colour)
		}
	}
	a.in(1).awaitAny(version, "Circle", "one", coloured(""))
	editObject(a.spot, "one-"+name, func(f *corev1alpha1.FederatedObject) { f.Annotations[corev1alpha1.PendingControllersAnnotation] = "[]" })
	a.in(1).awaitAny(version, "Circle", "one", coloured("red"))

	t.Log("removing the type lets go of the sources and leaves the copies")
	deleteObject[corev1alpha1.FederatedTypeConfig](a.clusterWide(), name)
	awaitAbsent[corev1alpha1.FederatedTypeConfig](a.clusterWide(), name)
	awaitAbsent[corev1alpha1.FederatedObject](a.spot, "one-"+name)
	a.in(1).awaitAny(version, "Circle", "one", coloured("red"))

	t.Log("when the type returns, the replicas stay where they run")
	a.apply(appPolicy("Divide", 1, 2))
	a.flotilla("enable", "circle").Must(t)
	a.awaitDecided("one-"+name, func(c *assert.CollectT, spec *corev1alpha1.FederatedObjectSpec) {
		assert.Equal(c, new(int64(2)), spec.Decision.Members[0].Replicas)
	})
	a.in(1).awaitAny(version, "Circle", "one", sized(2, "spec"))
}
