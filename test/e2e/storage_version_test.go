package e2e

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/discovery"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/embed"
	"github.com/flotilla-sh/flotilla/test/fleet"
)

// gaugeCRD has spec.size in v1 and spec.count in v2, and a conversion webhook behind a Service.
func gaugeCRD(storage string) string {
	version := func(name, field string) string {
		return fmt.Sprintf(`{name: %s, served: true, storage: %t, subresources: {status: {}, scale: {specReplicasPath: .spec.%s, statusReplicasPath: .status.%[3]s}},
			schema: {openAPIV3Schema: {type: object, properties: {
				spec: {type: object, required: [%[3]s], properties: {%[3]s: {type: integer}}}, status: {type: object, properties: {%[3]s: {type: integer}}}}}}}`,
			name, name == storage, field)
	}
	return `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: gauges.meters.example}, spec: {group: meters.example,
		scope: Namespaced, names: {kind: Gauge, plural: gauges}, versions: [` + version("v1", "size") + `, ` + version("v2", "count") + `],
		conversion: {strategy: Webhook, webhook: {conversionReviewVersions: [v1], clientConfig: {service: {namespace: default, name: converter}}}}}}`
}

func TestAKindThatTheHubCannotConvertIsPropagatedInItsStorageVersion(t *testing.T) {
	t.Parallel()
	const v1, v2, config = "meters.example/v1", "meters.example/v2", "gauges.meters.example"
	a := newApp(t, fleet.Start(t, embed.Options{Sandboxes: 1}))
	member, ctx := a.in(1), t.Context()
	gauge := func(version, name, spec string) string {
		return fmt.Sprintf(`{apiVersion: %s, kind: Gauge, metadata: {name: %s, labels: {BOUND}}, spec: {%s}}`, version, name, spec)
	}
	has := func(field string, want int64) func(*assert.CollectT, *unstructured.Unstructured) {
		return func(c *assert.CollectT, object *unstructured.Unstructured) {
			assert.Equal(c, want, resource.CountAt(object, field))
		}
	}
	awaitVersion := func(want string) {
		t.Helper()
		awaitObject(a.clusterWide(), config, func(c *assert.CollectT, found *corev1alpha1.FederatedTypeConfig) {
			assert.Equal(c, want, found.GVK().GroupVersion().String())
		})
		fleet.Eventually(t, func(c *assert.CollectT) {
			for _, legacy := range []bool{false, true} {
				finder := discovery.NewDiscoveryClientForConfigOrDie(a.fleet.Hub.RESTConfig())
				finder.UseLegacyDiscovery = legacy
				groups, err := finder.ServerGroups()
				require.NoError(c, err)
				var preferred []string
				for _, group := range groups.Groups {
					preferred = append(preferred, group.PreferredVersion.GroupVersion)
				}
				assert.Contains(c, preferred, want)
			}
		})
	}
	// A sandbox cannot call a webhook either, so the member's CRD keeps every field instead.
	const schema = "schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}"
	member.clusterWide().createDirectly(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: ` + config + `}, spec: {
		group: meters.example, scope: Namespaced, names: {kind: Gauge, plural: gauges},
		versions: [{name: v1, served: true, storage: true, ` + schema + `}, {name: v2, served: true, storage: false, ` + schema + `}]}}`)
	a.apply(gaugeCRD("v1"), appPolicy("Duplicate", 1), gauge(v1, "one", "size: 3"), gauge(v1, "two", "size: 1"))
	assert.Contains(t, a.flotilla("enable", "gauges.meters.example").Must(t), "spec.size")
	awaitVersion(v1)
	made := member.awaitAny(v1, "Gauge", "one", has("spec.size", 3))
	member.awaitAny(v1, "Gauge", "two", has("spec.size", 1))

	t.Log("every write in another version is refused")
	_, err := a.fleet.TryApply(t, a.namespace, a.manifest(gauge(v2, "new", "count: 1")))
	assert.ErrorContains(t, err, "write it as "+v1)
	other := a.awaitAny(v2, "Gauge", "one", has("spec.size", 3))
	patch := func(text string) client.Patch { return client.RawPatch(types.MergePatchType, []byte(text)) }
	assert.ErrorContains(t, a.client.Patch(ctx, other, patch(`{"metadata":{"labels":{"a":"b"}}}`)), "write it as "+v1)
	assert.ErrorContains(t, a.client.Status().Patch(ctx, other, patch(`{"status":{"count":1}}`)), "write it as "+v1)
	assert.ErrorContains(t, a.client.SubResource("scale").Patch(ctx, other, patch(`{"spec":{"replicas":1}}`)), "write it as "+v1)

	t.Log("a type config in another version moves back")
	editObject(a.clusterWide(), config, func(c *corev1alpha1.FederatedTypeConfig) { c.Spec.SourceType.Version = "v2" })
	awaitVersion(v1)
	a.awaitAny(v1, "Gauge", "one", has("spec.size", 3))
	assert.Equal(t, made.GetResourceVersion(), member.awaitAny(v1, "Gauge", "one", has("spec.size", 3)).GetResourceVersion())

	t.Log("a deletion in another version ends, and a change of owners loses nothing")
	require.NoError(t, a.client.Delete(ctx, a.awaitAny(v2, "Gauge", "two", has("spec.size", 1)), client.PropagationPolicy(metav1.DeletePropagationForeground)))
	for _, where := range []spot{a.spot, member} {
		fleet.Eventually(t, func(c *assert.CollectT) {
			assert.True(c, apierrors.IsNotFound(where.client.Get(ctx, client.ObjectKey{Namespace: a.namespace, Name: "two"}, other.DeepCopy())))
		})
	}
	a.apply(`{apiVersion: v1, kind: ConfigMap, metadata: {name: owner}}`)
	owner := awaitObject[corev1.ConfigMap](a.spot, "owner")
	source := a.awaitAny(v1, "Gauge", "one", has("spec.size", 3))
	require.NoError(t, a.client.Patch(ctx, source, patch(`{"metadata":{"ownerReferences":[{"apiVersion":"v1","kind":"ConfigMap","name":"owner","uid":"`+string(owner.UID)+`"}]}}`)))
	require.NoError(t, a.client.Patch(ctx, other, patch(`{"metadata":{"ownerReferences":null}}`)))
	a.awaitAny(v1, "Gauge", "one", has("spec.size", 3))

	t.Log("after a change of storage version, a source keeps its spec and its copy until it is written again")
	assert.Contains(t, a.apply(gaugeCRD("v2")), "apply each of them again as "+v2)
	awaitVersion(v2)
	a.awaitWarning("one", "NotConverted", "apply it as "+v2)
	a.awaitAny(v1, "Gauge", "one", has("spec.size", 3))
	assert.Equal(t, made.GetResourceVersion(), member.awaitAny(v1, "Gauge", "one", has("spec.size", 3)).GetResourceVersion())
	a.apply(gauge(v2, "one", "count: 4"))
	assert.Equal(t, made.GetUID(), member.awaitAny(v2, "Gauge", "one", has("spec.count", 4)).GetUID())
	a.awaitWarning("one")
}
