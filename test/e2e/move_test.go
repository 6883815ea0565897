package e2e

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	schedulingv1alpha1 "github.com/flotilla-sh/flotilla/api/scheduling/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/embed"
	"github.com/flotilla-sh/flotilla/test/fleet"
)

// moveDeploy applies two replicas of web. The pods of a version that is not ready never turn ready.
func moveDeploy(t *testing.T, app schedulingApp, labels string, ready bool) {
	t.Helper()
	app.Apply(t, app.namespace, fmt.Sprintf(`
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, labels: {%s}}
spec:
  replicas: 2
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}, annotations: {flotilla.sh/ready: "%t"}}
    spec: {containers: [{name: app, image: nginx}]}`, labels, ready))
}

// moveStallRollout runs web in both members, then starts a rollout that leaves only the old pods ready.
func moveStallRollout(t *testing.T, app schedulingApp, labels string) {
	t.Helper()
	moveDeploy(t, app, labels, true)
	app.awaitRunning(t, "web", schedulingSplit{"member-1": 2, "member-2": 2})
	moveDeploy(t, app, labels, false)
	fleet.Eventually(t, func(c *assert.CollectT) {
		var web appsv1.Deployment
		require.NoError(c, app.Member(t, "member-2").Get(t.Context(), client.ObjectKey{Namespace: app.namespace, Name: "web"}, &web))
		assert.Equal(c, []int32{3, 1, 2}, []int32{web.Status.Replicas, web.Status.UpdatedReplicas, web.Status.ReadyReplicas})
	})
}

func TestAMoveDoesNotFinishOnReadyPodsOfAnOldVersion(t *testing.T) {
	f := fleet.Start(t, embed.Options{Sandboxes: 2})

	t.Run("by policy", func(t *testing.T) {
		const labels = "kubeadmiral.io/propagation-policy-name: main"
		app := schedulingNewApp(t, f, "member-1", "member-2")
		app.policy(t, "main", "schedulingMode: Duplicate")
		moveStallRollout(t, app, labels)

		// The override keeps member-2 at the two replicas that it has ready, while its share grows from one to two.
		app.Apply(t, app.namespace, `{apiVersion: core.kubeadmiral.io/v1alpha1, kind: OverridePolicy, metadata: {name: two},
spec: {overrideRules: [{overriders: {jsonpatch: [{path: /spec/replicas, value: 2}]}}]}}`)
		moveDeploy(t, app, labels+", kubeadmiral.io/override-policy-name: two", false)
		awaitSpec := func(check func(*assert.CollectT, corev1alpha1.GenericFederatedObjectSpec)) {
			t.Helper()
			fleet.Eventually(t, func(c *assert.CollectT) {
				federated := app.federated(t, c, "web")
				require.Equal(c, federated.Generation, federated.Status.SyncedGeneration)
				check(c, federated.Spec)
			})
		}
		awaitSpec(func(c *assert.CollectT, spec corev1alpha1.GenericFederatedObjectSpec) {
			assert.Len(c, spec.Overrides, 1)
		})
		app.policy(t, "main", "schedulingMode: Divide, placement: [{cluster: member-1, preferences: {maxReplicas: 1}}, {cluster: member-2, preferences: {maxReplicas: 1}}]")
		awaitSpec(func(c *assert.CollectT, spec corev1alpha1.GenericFederatedObjectSpec) {
			assert.Len(c, spec.Overrides, 2)
		})
		app.policy(t, "main", "schedulingMode: Divide, placement: [{cluster: member-2}]")
		held := func(c *assert.CollectT, spec corev1alpha1.GenericFederatedObjectSpec) { assert.Len(c, spec.Held, 1) }
		awaitSpec(held)

		// An edit is decided with all that member-2 has reported so far, so the hold has had its chance to end.
		schedulingPatch(t, f.Client, &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: app.namespace, Name: "web"}}, `{"metadata": {"labels": {"edited": "later"}}}`)
		awaitSpec(func(c *assert.CollectT, spec corev1alpha1.GenericFederatedObjectSpec) {
			assert.Contains(c, string(spec.Template.Raw), "later")
			held(c, spec)
		})

		moveDeploy(t, app, labels, true)
		app.awaitRunning(t, "web", schedulingSplit{"member-2": 2})
	})

	t.Run("by Placement", func(t *testing.T) {
		app := schedulingNewApp(t, f, "member-1", "member-2")
		// Two Placements take one member each. A drain sends the first to the second's.
		for _, name := range []string{"first", "second"} {
			f.Apply(t, "", fmt.Sprintf(`{apiVersion: scheduling.kcp.io/v1alpha1, kind: Placement, metadata: {name: %s},
spec: {locationSelectors: [{}], namespaceSelector: {matchLabels: {%s: %s}}}}`, name, corev1.LabelMetadataName, app.namespace))
		}
		placementAwait(t, f, "first", "member-1", "")
		placementAwait(t, f, "second", "member-2", "")
		moveStallRollout(t, app, "")

		failoverDrain(t, f, "member-1", true)
		fleet.Eventually(t, func(c *assert.CollectT) {
			message := placementAwait(t, f, "first", "member-2", "").Condition(schedulingv1alpha1.PlacementScheduled).Message
			assert.Contains(c, message, "stays on member-1 until member-2 has caught up: Deployment web has too few ready replicas of its current version")
		})
		assert.Equal(t, app.members, placementMarked(t, app))

		moveDeploy(t, app, "", true)
		app.awaitRunning(t, "web", schedulingSplit{"member-2": 2})
	})
}

func TestAPlacementThatTheHubCannotWriteHasAProblem(t *testing.T) {
	f := fleet.Start(t, embed.Options{})
	f.Apply(t, "", denialPolicy("frozen", `apiGroups: [scheduling.kcp.io], apiVersions: ["*"], operations: [UPDATE], resources: [placements/status]`, "false", "statuses are frozen"))
	const manifest = "{apiVersion: scheduling.kcp.io/v1alpha1, kind: Placement, metadata: {name: shop}, spec: {locationSelectors: [{}], namespaceSelector: {matchLabels: {app: %s}}}}"
	f.Apply(t, "", fmt.Sprintf(manifest, "before"))
	placement := &schedulingv1alpha1.Placement{ObjectMeta: metav1.ObjectMeta{Name: "shop"}}
	fleet.Eventually(t, func(c *assert.CollectT) {
		err := f.Client.Status().Patch(t.Context(), placement, client.RawPatch(types.MergePatchType, []byte("{}")), client.DryRunAll)
		assert.ErrorContains(c, err, "statuses are frozen")
	})
	problems := func(c *assert.CollectT) []corev1.Event {
		var events corev1.EventList
		require.NoError(c, f.Client.List(t.Context(), &events, client.MatchingLabels{resource.ProblemLabel: "placement"}))
		return events.Items
	}

	f.Apply(t, "", fmt.Sprintf(manifest, "after"))
	fleet.Eventually(t, func(c *assert.CollectT) {
		events := problems(c)
		require.Len(c, events, 1)
		assert.Equal(c, "shop", events[0].InvolvedObject.Name)
		assert.Contains(c, events[0].Message, "statuses are frozen")
	})

	require.NoError(t, f.Client.Delete(t.Context(), placement))
	fleet.Eventually(t, func(c *assert.CollectT) { assert.Empty(c, problems(c)) })
}
