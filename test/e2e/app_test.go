package e2e

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/test/fleet"
)

// spot is one namespace of one cluster, the hub or a member.
type spot struct {
	t         *testing.T
	client    client.Client
	namespace string
}

// app is a namespace on a hub.
type app struct {
	spot
	fleet *fleet.Fleet
}

func newApp(t *testing.T, f *fleet.Fleet) app {
	return app{spot{t, f.Client, f.Namespace(t)}, f}
}

// sharedApp runs the test in parallel, in a namespace of the shared fleet.
func sharedApp(t *testing.T) app {
	t.Parallel()
	return newApp(t, fleet.Shared(t))
}

// in is the same namespace in member-n.
func (a app) in(n int) spot {
	return spot{a.t, a.fleet.Member(a.t, fmt.Sprint("member-", n)), a.namespace}
}

// clusterWide is the same cluster, outside any namespace.
func (s spot) clusterWide() spot {
	return spot{s.t, s.client, ""}
}

// manifest joins documents, in which NS stands for the namespace and BOUND for the label of policy "main".
func (a app) manifest(documents ...string) string {
	// A manifest that starts with a brace would be read as JSON.
	text := "---\n" + strings.Join(documents, "\n---\n")
	return strings.NewReplacer("NS", a.namespace, "BOUND", corev1alpha1.PropagationPolicyNameLabel+": main", "\t", "  ").Replace(text)
}

// apply returns the warnings.
func (a app) apply(documents ...string) string {
	a.t.Helper()
	return strings.Join(a.fleet.Apply(a.t, a.namespace, a.manifest(documents...)), "\n")
}

// appPolicy is policy "main", with a weight for each of member-1 and on; 0 leaves one out.
func appPolicy(mode string, weights ...int) string {
	var placement []string
	for i, weight := range weights {
		if weight > 0 {
			placement = append(placement, fmt.Sprintf("{cluster: member-%d, preferences: {weight: %d}}", i+1, weight))
		}
	}
	return fmt.Sprintf(`{apiVersion: core.kubeadmiral.io/v1alpha1, kind: PropagationPolicy, metadata: {name: main},
		spec: {schedulingMode: %s, placement: [%s]}}`, mode, strings.Join(placement, ", "))
}

// denialPolicy is a ValidatingAdmissionPolicy and its binding, which refuse the requests that match rule and fail the CEL expression.
func denialPolicy(name, rule, expression, message string) string {
	return fmt.Sprintf(`---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: %s}, spec: {
  matchConstraints: {resourceRules: [{%s}]}, validations: [{expression: %q, message: %q}]}}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: %[1]s}, spec: {policyName: %[1]s, validationActions: [Deny]}}`,
		name, rule, expression, message)
}

// appDeployment is bound to policy "main". pod is more of its pod spec.
func appDeployment(name string, replicas int, pod string) string {
	return fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: %[1]s, labels: {BOUND}}, spec: {replicas: %d,
		selector: {matchLabels: {app: %[1]s}}, template: {metadata: {labels: {app: %[1]s}}, spec: {containers: [{name: app, image: "app:1"}], %[3]s}}}}`, name, replicas, pod)
}

func appConfigMap(name, value string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: ConfigMap, metadata: {name: %s, labels: {BOUND}}, data: {value: %q}}`, name, value)
}

type kubeObject[T any] interface {
	*T
	client.Object
}

// awaitObject waits until an object exists and passes the checks.
func awaitObject[T any, P kubeObject[T]](s spot, name string, checks ...func(*assert.CollectT, *T)) *T {
	s.t.Helper()
	var found *T
	fleet.Eventually(s.t, func(c *assert.CollectT) {
		object := new(T)
		require.NoError(c, s.client.Get(s.t.Context(), client.ObjectKey{Namespace: s.namespace, Name: name}, P(object)))
		for _, check := range checks {
			check(c, object)
		}
		found = object
	})
	return found
}

func awaitAbsent[T any, P kubeObject[T]](s spot, name string) {
	s.t.Helper()
	fleet.Eventually(s.t, func(c *assert.CollectT) {
		err := s.client.Get(s.t.Context(), client.ObjectKey{Namespace: s.namespace, Name: name}, P(new(T)))
		assert.True(c, apierrors.IsNotFound(err), "%T %s is still there (%v)", new(T), name, err)
	})
}

func editObject[T any, P kubeObject[T]](s spot, name string, edit func(*T)) {
	s.t.Helper()
	require.NoError(s.t, retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		object := awaitObject[T, P](s, name)
		edit(object)
		return s.client.Update(s.t.Context(), P(object))
	}))
}

func deleteObject[T any, P kubeObject[T]](s spot, name string, options ...client.DeleteOption) {
	s.t.Helper()
	require.NoError(s.t, s.client.Delete(s.t.Context(), P(awaitObject[T, P](s, name)), options...))
}

// removeObject deletes a source on the hub, and waits until every member has carried that out.
func removeObject[T any, P kubeObject[T]](s spot, name string, options ...client.DeleteOption) {
	s.t.Helper()
	source := P(awaitObject[T, P](s, name))
	require.NoError(s.t, s.client.Delete(s.t.Context(), source, options...))
	awaitAbsent[T, P](s, name)
	fleet.Eventually(s.t, func(c *assert.CollectT) {
		// The order passes from the federated object to a Removal, so they are read in that order.
		var federated client.ObjectList = &corev1alpha1.FederatedObjectList{}
		if s.namespace == "" {
			federated = &corev1alpha1.ClusterFederatedObjectList{}
		}
		require.NoError(c, s.client.List(s.t.Context(), federated, client.InNamespace(s.namespace)))
		require.NoError(c, meta.EachListItem(federated, func(item runtime.Object) error {
			assert.NotEqual(c, source.GetUID(), resource.SourceUID(item.(client.Object)), "its federated object is still there")
			return nil
		}))
		assert.Empty(c, s.ordersFor(c, source))
	})
}

// ordersFor returns the members' entries in a deleted source's Removal.
func (s spot) ordersFor(c require.TestingT, source client.Object) []fleetv1alpha1.RemovalMember {
	var removals fleetv1alpha1.RemovalList
	require.NoError(c, s.client.List(s.t.Context(), &removals))
	for _, removal := range removals.Items {
		if removal.Spec.Object.UID == source.GetUID() {
			return removal.Spec.Members
		}
	}
	return nil
}

// awaitOrder waits until just one member, which is behind, has yet to remove a deleted source's copy.
func (s spot) awaitOrder(source client.Object, member string) {
	s.t.Helper()
	fleet.Eventually(s.t, func(c *assert.CollectT) {
		orders := s.ordersFor(c, source)
		require.Len(c, orders, 1)
		assert.Equal(c, fleetv1alpha1.RemovalMember{Cluster: member, UID: orders[0].UID, Behind: true}, orders[0])
	})
}

func holdsValue(value string) func(*assert.CollectT, *corev1.ConfigMap) {
	return func(c *assert.CollectT, m *corev1.ConfigMap) { assert.Equal(c, value, m.Data["value"]) }
}

func wantsReplicas(count int32) func(*assert.CollectT, *appsv1.Deployment) {
	return func(c *assert.CollectT, d *appsv1.Deployment) { assert.Equal(c, count, *d.Spec.Replicas) }
}

// isRolledOut is what "kubectl rollout status" waits for.
func isRolledOut(c *assert.CollectT, d *appsv1.Deployment) {
	s, want := d.Status, *d.Spec.Replicas
	assert.Equal(c, d.Generation, s.ObservedGeneration)
	assert.Equal(c, []int32{want, want, want}, []int32{s.Replicas, s.UpdatedReplicas, s.AvailableReplicas}, "%+v", s.Conditions)
}

// hasEntries checks a federated object's status for each member, as "member-1=OK member-2=OK".
func hasEntries(want string) func(*assert.CollectT, *corev1alpha1.FederatedObject) {
	return func(c *assert.CollectT, federated *corev1alpha1.FederatedObject) {
		var entries []string
		for _, entry := range federated.Status.Clusters {
			entries = append(entries, fmt.Sprintf("%s=%s", entry.Cluster, entry.Status))
		}
		assert.Equal(c, federated.Generation, federated.Status.SyncedGeneration)
		assert.Equal(c, want, strings.Join(entries, " "), "%+v", federated.Status.Conditions)
	}
}

// awaitWarning waits until the Warning events on an object have these words, or, with none, until there are no such events.
func (s spot) awaitWarning(name string, words ...string) {
	s.t.Helper()
	fleet.Eventually(s.t, func(c *assert.CollectT) {
		var events corev1.EventList
		require.NoError(c, s.client.List(s.t.Context(), &events, client.InNamespace(s.namespace), client.MatchingFields{"involvedObject.name": name, "type": "Warning"}))
		if len(words) == 0 {
			assert.Empty(c, events.Items)
		}
		var text string
		for _, event := range events.Items {
			text += event.Reason + ": " + event.Message + "\n"
		}
		for _, word := range words {
			assert.Contains(c, text, word)
		}
	})
}

// revisionOf orders the writes of one cluster, which has one store.
func revisionOf(t *testing.T, object interface{ GetResourceVersion() string }) int {
	t.Helper()
	revision, err := strconv.Atoi(object.GetResourceVersion())
	require.NoError(t, err)
	return revision
}
