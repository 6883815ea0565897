package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/test/fleet"
)

// schedulingSplit is the replicas of a Deployment's copy in each member that has one.
type schedulingSplit = map[string]int32

// schedulingApp is one namespace of a fleet, seen through the members that are running.
type schedulingApp struct {
	*fleet.Fleet
	namespace string
	members   []string
}

func schedulingNewApp(t *testing.T, f *fleet.Fleet, members ...string) schedulingApp {
	return schedulingApp{Fleet: f, namespace: f.Namespace(t), members: members}
}

func (a schedulingApp) only(members ...string) schedulingApp {
	a.members = members
	return a
}

func (a schedulingApp) policy(t *testing.T, name, spec string) {
	t.Helper()
	a.Apply(t, a.namespace, fmt.Sprintf("apiVersion: core.kubeadmiral.io/v1alpha1\nkind: PropagationPolicy\nmetadata: {name: %s}\nspec: {%s}", name, spec))
}

func (a schedulingApp) deploy(t *testing.T, name, policy string, replicas int, cpu string) {
	t.Helper()
	a.Apply(t, a.namespace, fmt.Sprintf(`
apiVersion: apps/v1
kind: Deployment
metadata: {name: %[1]s, labels: {kubeadmiral.io/propagation-policy-name: %[2]s}}
spec:
  replicas: %[3]d
  selector: {matchLabels: {app: %[1]s}}
  template:
    metadata: {labels: {app: %[1]s}}
    spec: {containers: [{name: app, image: nginx, resources: {requests: {cpu: %[4]q}}}]}`, name, policy, replicas, cpu))
}

// split returns what each copy asks for and how much of it is ready.
func (a schedulingApp) split(t *testing.T, c require.TestingT, name string) (asked, ready schedulingSplit) {
	asked, ready = schedulingSplit{}, schedulingSplit{}
	for _, member := range a.members {
		var deployment appsv1.Deployment
		err := a.Member(t, member).Get(t.Context(), client.ObjectKey{Namespace: a.namespace, Name: name}, &deployment)
		require.NoError(c, client.IgnoreNotFound(err))
		if err == nil {
			asked[member], ready[member] = *deployment.Spec.Replicas, deployment.Status.ReadyReplicas
		}
	}
	return asked, ready
}

func (a schedulingApp) awaitRunning(t *testing.T, name string, want schedulingSplit) {
	t.Helper()
	fleet.Eventually(t, func(c *assert.CollectT) {
		asked, ready := a.split(t, c, name)
		assert.Equal(c, want, asked, "replicas of %s", name)
		assert.Equal(c, want, ready, "ready replicas of %s", name)
	})
}

func (a schedulingApp) federated(t *testing.T, c require.TestingT, name string) *corev1alpha1.FederatedObject {
	federated := &corev1alpha1.FederatedObject{}
	require.NoError(c, a.Client.Get(t.Context(), client.ObjectKey{Namespace: a.namespace, Name: name + "-deployments.apps"}, federated))
	return federated
}

// awaitProblem waits until the problem is the only one, or with "" until there is none.
func (a schedulingApp) awaitProblem(t *testing.T, name, reason string) {
	t.Helper()
	fleet.Eventually(t, func(c *assert.CollectT) {
		var got string
		for _, problem := range a.federated(t, c, name).Spec.Problems {
			got += problem.Reason
		}
		assert.Equal(c, reason, got)
	})
}

func schedulingPatch(t *testing.T, c client.Client, object client.Object, patch string) {
	t.Helper()
	require.NoError(t, c.Patch(t.Context(), object, client.RawPatch(types.MergePatchType, []byte(patch))))
}

func TestAWebhookDecidesAndItsOutageKeepsCopies(t *testing.T) {
	t.Parallel()
	app := schedulingNewApp(t, fleet.Shared(t), "member-1", "member-2", "member-3")
	var favourite atomic.Value
	favourite.Store("member-2")
	judge := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var request struct {
			SchedulingUnit struct{ Name string }
			Cluster        corev1alpha1.FederatedCluster
		}
		if json.NewDecoder(r.Body).Decode(&request) != nil || favourite.Load() == "" {
			http.Error(w, "out of order", http.StatusServiceUnavailable)
			return
		}
		_ = json.NewEncoder(w).Encode(map[string]bool{"selected": request.SchedulingUnit.Name == "web" && request.Cluster.Name == favourite.Load()})
	}))
	t.Cleanup(judge.Close)

	app.Apply(t, "", fmt.Sprintf(`
apiVersion: core.kubeadmiral.io/v1alpha1
kind: SchedulerPluginWebhookConfiguration
metadata: {name: %[1]s}
spec: {payloadVersions: [v1alpha1], urlPrefix: %[2]q, filterPath: filter, httpTimeout: 1m}
---
apiVersion: core.kubeadmiral.io/v1alpha1
kind: SchedulingProfile
metadata: {name: %[1]s}
spec: {plugins: {filter: {enabled: [{name: %[1]s, type: Webhook}]}}}`, app.namespace, judge.URL))
	t.Cleanup(func() {
		for _, object := range []client.Object{&corev1alpha1.SchedulingProfile{}, &corev1alpha1.SchedulerPluginWebhookConfiguration{}} {
			object.SetName(app.namespace)
			assert.NoError(t, app.Client.Delete(context.Background(), object))
		}
	})
	app.policy(t, "judged", "schedulingMode: Divide, schedulingProfile: "+app.namespace)
	app.deploy(t, "web", "judged", 2, "0")
	app.awaitRunning(t, "web", schedulingSplit{"member-2": 2})

	favourite.Store("")
	app.deploy(t, "web", "judged", 3, "0")
	app.awaitProblem(t, "web", "SchedulingFailed")
	assert.Equal(t, []string{"member-2"}, app.federated(t, t, "web").Spec.Clusters())
	app.awaitRunning(t, "web", schedulingSplit{"member-2": 2})

	// Nothing tells the hub that the webhook is back.
	favourite.Store("member-3")
	app.awaitRunning(t, "web", schedulingSplit{"member-3": 3})
	app.awaitProblem(t, "web", "")
}

func TestPolicyEditsNeverTakeAWorkloadDown(t *testing.T) {
	t.Parallel()
	app := schedulingNewApp(t, fleet.Shared(t), "member-1", "member-2", "member-3")
	weights := func(first, second int) string {
		return fmt.Sprintf("schedulingMode: Divide, placement: [{cluster: member-1, preferences: {weight: %d}}, {cluster: member-2, preferences: {weight: %d}}]", first, second)
	}
	app.policy(t, "p", weights(2, 1))
	app.deploy(t, "web", "p", 3, "0")
	app.awaitRunning(t, "web", schedulingSplit{"member-1": 2, "member-2": 1})

	app.policy(t, "p", weights(2, 1)+", clusterSelector: {tier: mistyped}")
	app.awaitProblem(t, "web", "NoMemberFits")
	assert.Equal(t, []string{"member-1", "member-2"}, app.federated(t, t, "web").Spec.Clusters())

	app.policy(t, "p", weights(1, 2))
	app.awaitProblem(t, "web", "")
	assert.True(t, slices.ContainsFunc(app.federated(t, t, "web").Spec.Decision.Members, func(m corev1alpha1.MemberDecision) bool {
		return m.Message == "weight 1 of 3 would give 1; keeps 2 to avoid disruption"
	}))
	web := &appsv1.Deployment{}
	web.Namespace, web.Name = app.namespace, "web"
	schedulingPatch(t, app.Client, web, `{"metadata": {"annotations": {"flotilla.sh/rebalance": "1"}}}`)
	app.awaitRunning(t, "web", schedulingSplit{"member-1": 1, "member-2": 2})

	app.deploy(t, "web", "p", 0, "0")
	app.awaitRunning(t, "web", schedulingSplit{"member-1": 0, "member-2": 0})
	app.deploy(t, "web", "p", 2, "0")
	app.policy(t, "p", "schedulingMode: Divide, placement: [{cluster: member-3}]")
	app.awaitRunning(t, "web", schedulingSplit{"member-3": 2})
}

func TestImpossibleSchedulingSettingsAreRefusedWithTheirPath(t *testing.T) {
	t.Parallel()
	f := fleet.Shared(t)
	namespace := f.Namespace(t)
	for path, manifest := range map[string]string{
		"spec.placement[0].preferences.minReplicas": "kind: PropagationPolicy\nmetadata: {name: bad}\n" +
			"spec: {schedulingMode: Divide, placement: [{cluster: member-1, preferences: {minReplicas: 2, maxReplicas: 1}}]}",
		"spec.overrideRules[0].overriders.jsonpatch[0].path": "kind: OverridePolicy\nmetadata: {name: bad}\n" +
			"spec: {overrideRules: [{overriders: {jsonpatch: [{path: /metadata/name, value: other}]}}]}",
		"spec.plugins.score.enabled[0].name": "kind: SchedulingProfile\nmetadata: {name: bad}\nspec: {plugins: {score: {enabled: [{name: ClusterReady}]}}}",
		"spec.urlPrefix":                     "kind: SchedulerPluginWebhookConfiguration\nmetadata: {name: bad}\nspec: {payloadVersions: [v1alpha1], urlPrefix: nowhere}",
	} {
		_, err := f.TryApply(t, namespace, "apiVersion: core.kubeadmiral.io/v1alpha1\n"+manifest)
		assert.ErrorContains(t, err, path)
	}
}

func TestTheSchedulingPagesHaveValidManifests(t *testing.T) {
	t.Parallel()
	f := fleet.Shared(t)
	for _, page := range []string{"policies", "plugins", "overrides", "placements", "rollouts"} {
		text, err := os.ReadFile("../../docs/" + page + ".md")
		require.NoError(t, err)
		manifests := regexp.MustCompile("(?s)```yaml\n(apiVersion:.*?)```").FindAllSubmatch(text, -1)
		require.NotEmpty(t, manifests, page)
		for _, manifest := range manifests {
			object := &unstructured.Unstructured{}
			require.NoError(t, yaml.Unmarshal(manifest[1], object), page)
			object.SetNamespace("default")
			assert.NoError(t, f.Client.Create(t.Context(), object, client.DryRunAll, client.FieldValidation("Strict")), page)
		}
	}
}

// schedulingCordonNodes keeps new pods in a member from starting, or lets them again.
func schedulingCordonNodes(t *testing.T, member client.Client, cordoned bool) {
	t.Helper()
	var nodes corev1.NodeList
	require.NoError(t, member.List(t.Context(), &nodes))
	require.NotEmpty(t, nodes.Items)
	for i := range nodes.Items {
		schedulingPatch(t, member, &nodes.Items[i], fmt.Sprintf(`{"spec": {"unschedulable": %t}}`, cordoned))
	}
}
