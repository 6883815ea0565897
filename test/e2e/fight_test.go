package e2e

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/test/fleet"
)

// enforce runs a controller in member-1 that applies a merge patch whenever an object of that name changes. It counts the patches that changed something.
func (a app) enforce(list client.ObjectList, name, patch string) (changes *atomic.Int32) {
	member, changes := a.fleet.Member(a.t, "member-1"), new(atomic.Int32)
	ctx, stop := context.WithCancel(context.Background())
	events, err := member.Watch(ctx, list, client.InNamespace(a.namespace), client.MatchingFields{"metadata.name": name})
	var running sync.WaitGroup
	a.t.Cleanup(func() { stop(); running.Wait() })
	require.NoError(a.t, err)
	running.Go(func() {
		for event := range events.ResultChan() {
			if object, ok := event.Object.(client.Object); ok && event.Type != watch.Deleted {
				seen := object.GetResourceVersion()
				err := member.Patch(ctx, object, client.RawPatch(types.MergePatchType, []byte(patch)), client.FieldOwner(operator))
				if err == nil && object.GetResourceVersion() != seen {
					changes.Add(1)
				}
			}
		}
	})
	return changes
}

func TestAFightIsSlowedShownAndEndedByRetainingTheField(t *testing.T) {
	a := sharedApp(t)
	a.apply(appPolicy("Duplicate", 1, 1), appConfigMap("fought", "hub"))
	changes := a.enforce(&corev1.ConfigMapList{}, "fought", `{"data": {"value": "theirs"}}`)

	federated := awaitObject(a.spot, "fought-configmaps", hasEntries("member-1=Contested member-2=OK"))
	assert.ErrorContains(t, health.Delivered(federated), `Field manager "some-operator" keeps changing data.value`)
	a.awaitWarning("fought", "Contested", "member-1", "flotilla.sh/retain-fields=data.value")
	a.awaitView("status", `fought.*member-1.*some-operator`)

	editObject(a.spot, "fought", func(m *corev1.ConfigMap) { m.Data["other"] = "edited" })
	awaitObject(a.in(1), "fought", func(c *assert.CollectT, m *corev1.ConfigMap) { assert.Equal(c, "edited", m.Data["other"]) })
	later := awaitObject(a.spot, "fought-configmaps", hasEntries("member-1=Contested member-2=OK"), func(c *assert.CollectT, f *corev1alpha1.FederatedObject) {
		assert.Greater(c, f.Generation, federated.Generation)
	})
	assert.Equal(t, federated.Status.Clusters[0].Message, later.Status.Clusters[0].Message)
	assert.Less(t, changes.Load(), int32(20))

	const retaining = `{apiVersion: v1, kind: ConfigMap, metadata: {name: fought, labels: {BOUND}, annotations: {flotilla.sh/retain-fields: `
	_, err := a.fleet.TryApply(t, a.namespace, a.manifest(retaining+`/data/value}}, data: {value: hub}}`))
	assert.ErrorContains(t, err, `"/data/value" is not field names joined by dots`)
	assert.Contains(t, a.apply(retaining+`data.valu}}, data: {value: hub}}`), "Did you mean data.value?")
	assert.Empty(t, a.apply(retaining+`data.value}}, data: {value: hub}}`))
	awaitObject(a.spot, "fought-configmaps", hasEntries("member-1=OK member-2=OK"))
	a.awaitWarning("fought")
	assert.NotContains(t, awaitObject(a.in(1), "fought", holdsValue("theirs")).Annotations, corev1alpha1.RetainFieldsAnnotation)
	awaitObject(a.in(2), "fought", holdsValue("hub"))
}

func TestANetworkPolicyIsStillRepairedInAFight(t *testing.T) {
	a := sharedApp(t)
	a.apply(appPolicy("Duplicate", 1), `{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: fought, labels: {BOUND}}, spec: {podSelector: {}, policyTypes: [Ingress]}}`)
	changes := a.enforce(&networkingv1.NetworkPolicyList{}, "fought", `{"spec": {"ingress": [{}]}}`)
	a.awaitWarning("fought", "Contested", "spec.ingress", "every few seconds")

	before := changes.Load()
	fleet.Eventually(t, func(c *assert.CollectT) { assert.Greater(c, changes.Load(), before+1) })
	awaitObject(a.spot, "fought-networkpolicies.networking.k8s.io", hasEntries("member-1=Contested"))
}
