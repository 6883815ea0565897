package e2e

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	schedulingv1alpha1 "github.com/flotilla-sh/flotilla/api/scheduling/v1alpha1"
	"github.com/flotilla-sh/flotilla/test/fleet"
)

const placementStatefulParts = `
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: books}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db, annotations: {flotilla.sh/movable: "true"}}
spec:
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec:
      containers: [{name: db, image: postgres}]
      volumes: [{name: books, persistentVolumeClaim: {claimName: books}}]
  volumeClaimTemplates:
  - metadata: {name: data}
    spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: import}
spec:
  template:
    metadata: {annotations: {flotilla.sh/run-for: 1ms}}
    spec: {restartPolicy: Never, containers: [{name: import, image: busybox}]}`

// placementAwait waits for a Placement's member and the reasons of its false conditions.
func placementAwait(t *testing.T, f *fleet.Fleet, name, member, reasons string) *schedulingv1alpha1.Placement {
	t.Helper()
	placement := &schedulingv1alpha1.Placement{}
	fleet.Eventually(t, func(c *assert.CollectT) {
		require.NoError(c, f.Client.Get(t.Context(), client.ObjectKey{Name: name}, placement))
		require.Len(c, placement.Status.Conditions, 2)
		assert.Equal(c, placement.Generation, placement.Status.Conditions[0].ObservedGeneration)
		assert.Equal(c, schedulingv1alpha1.PlacementBound, placement.Status.Phase)
		assert.Equal(c, member, placement.Status.SelectedCluster)
		assert.Equal(c, schedulingv1alpha1.ClusterKey(member), placement.Annotations[schedulingv1alpha1.SyncTargetAnnotationKey])
		assert.Equal(c, reasons, strings.TrimSpace(placement.Status.Conditions[0].Reason+" "+placement.Status.Conditions[1].Reason))
	})
	return placement
}

// placementMarked returns the members that a namespace is sent to and not being removed from.
func placementMarked(t *testing.T, app schedulingApp) (members []string) {
	var namespace corev1.Namespace
	require.NoError(t, app.Client.Get(t.Context(), client.ObjectKey{Name: app.namespace}, &namespace))
	for _, member := range app.members {
		key := schedulingv1alpha1.ClusterKey(member)
		if namespace.Labels[schedulingv1alpha1.StateLabelPrefix+key] != "" && namespace.Annotations[schedulingv1alpha1.DeletionAnnotationPrefix+key] == "" {
			members = append(members, member)
		}
	}
	return members
}

func TestANamespaceMovesAndFailsOverWithItsWorkIntact(t *testing.T) {
	const one, two = "member-1", "member-2"
	f := fleet.Start(t, failoverOptions())
	app := schedulingApp{Fleet: f, namespace: "bookshop", members: []string{one, two}}
	get := func(member, name string, object client.Object) error {
		return f.Member(t, member).Get(t.Context(), client.ObjectKey{Namespace: app.namespace, Name: name}, object)
	}
	awaitOnlyOn := func(home string, others ...string) {
		t.Helper()
		app.only(append(others, home)...).awaitRunning(t, "web", schedulingSplit{home: 2})
		fleet.Eventually(t, func(c *assert.CollectT) {
			var db appsv1.StatefulSet
			assert.NoError(c, get(home, "db", &db))
			assert.EqualValues(c, 1, db.Status.ReadyReplicas)
			assert.NoError(c, get(home, "settings", &corev1.Secret{}))
			for _, other := range others {
				assert.True(c, apierrors.IsNotFound(get(other, "db", &appsv1.StatefulSet{})))
				assert.True(c, apierrors.IsNotFound(get(other, "settings", &corev1.Secret{})))
			}
		})
	}
	// identities changes if the Job runs again or a claim is made anew.
	identities := func(member string) (uids []string) {
		var (
			claims corev1.PersistentVolumeClaimList
			jobs   batchv1.JobList
			pods   corev1.PodList
		)
		require.NoError(t, f.Member(t, member).List(t.Context(), &claims, client.InNamespace(app.namespace)))
		require.NoError(t, f.Member(t, member).List(t.Context(), &jobs, client.InNamespace(app.namespace)))
		require.NoError(t, f.Member(t, member).List(t.Context(), &pods, client.InNamespace(app.namespace), client.HasLabels{batchv1.JobNameLabel}))
		for _, claim := range claims.Items {
			uids = append(uids, fmt.Sprint("claim ", claim.UID, claim.DeletionTimestamp))
		}
		for _, job := range jobs.Items {
			uids = append(uids, fmt.Sprint("job ", job.UID))
		}
		for _, pod := range pods.Items {
			uids = append(uids, fmt.Sprint("job's pod ", pod.UID))
		}
		return uids
	}

	example, err := os.ReadFile("../../examples/placement/placement.yaml")
	require.NoError(t, err)
	assert.Empty(t, f.Apply(t, "", string(example)))
	f.Apply(t, app.namespace, placementStatefulParts)
	placementAwait(t, f, "bookshop", one, "")
	awaitOnlyOn(one, two)
	fleet.Eventually(t, func(c *assert.CollectT) {
		var job batchv1.Job
		require.NoError(c, f.Client.Get(t.Context(), client.ObjectKey{Namespace: app.namespace, Name: "import"}, &job))
		assert.NotNil(c, job.Status.CompletionTime)
	})
	first := identities(one)
	require.Len(t, first, 4, "two claims, a Job and its pod")
	fallback := &schedulingv1alpha1.Location{ObjectMeta: metav1.ObjectMeta{Name: "default"}}
	require.NoError(t, f.Client.Delete(t.Context(), fallback))

	// A drain, held up by pods that cannot start, and interrupted by a restart.
	schedulingCordonNodes(t, f.Member(t, two), true)
	failoverDrain(t, f, one, true)
	awaitHeld := func() {
		t.Helper()
		fleet.Eventually(t, func(c *assert.CollectT) {
			message := placementAwait(t, f, "bookshop", two, "").Condition(schedulingv1alpha1.PlacementScheduled).Message
			assert.Contains(c, message, "stays on member-1 until member-2 has caught up: StatefulSet db has too few ready replicas")
		})
		assert.Equal(t, []string{one, two}, placementMarked(t, app))
	}
	awaitHeld()
	fleet.Eventually(t, func(c *assert.CollectT) {
		var events eventsv1.EventList
		require.NoError(c, f.Client.List(t.Context(), &events, client.MatchingFields{"reason": "Moved"}))
		require.Len(c, events.Items, 1)
		assert.Equal(c, "Moving from member-1 to member-2 because member-1 has taint repair:NoExecute.", events.Items[0].Note)
	})
	f.Restart(t)
	assert.True(t, apierrors.IsNotFound(f.Client.Get(t.Context(), client.ObjectKeyFromObject(fallback), fallback)), "a deleted default Location came back")
	// The outgoing member goes on receiving updates.
	f.Apply(t, app.namespace, "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: added}")
	fleet.Eventually(t, func(c *assert.CollectT) {
		assert.NoError(c, get(one, "added", &corev1.ConfigMap{}))
		assert.NoError(c, get(two, "added", &corev1.ConfigMap{}))
	})
	awaitHeld()
	lowest := failoverSample(t, app, "web", one, two)
	schedulingCordonNodes(t, f.Member(t, two), false)
	awaitOnlyOn(two, one)
	assert.GreaterOrEqual(t, lowest(), 2)
	assert.Equal(t, first, identities(one))
	second := identities(two)
	require.Len(t, second, 2, "two new claims and no Job")

	// A failover, and the clean-up when the member returns.
	failoverDrain(t, f, one, false)
	failoverStop(t, f, two, true)
	placementAwait(t, f, "bookshop", one, "")
	awaitOnlyOn(one)
	failoverStop(t, f, two, false)
	awaitOnlyOn(one, two)
	assert.Equal(t, first, identities(one))
	assert.Equal(t, second, identities(two))
}

func TestMistakesInAPlacementTakeNothingDown(t *testing.T) {
	t.Parallel()
	f := fleet.Shared(t)
	app := schedulingNewApp(t, f, "member-1", "member-2", "member-3")
	name := app.namespace
	placement := &schedulingv1alpha1.Placement{ObjectMeta: metav1.ObjectMeta{Name: name}}
	location := &schedulingv1alpha1.Location{ObjectMeta: metav1.ObjectMeta{Name: name}}
	t.Cleanup(func() {
		assert.NoError(t, client.IgnoreNotFound(f.Client.Delete(context.Background(), placement)))
		assert.NoError(t, client.IgnoreNotFound(f.Client.Delete(context.Background(), location)))
	})
	const header = "apiVersion: scheduling.kcp.io/v1alpha1\nkind: %s\nmetadata: {name: %s, labels: {pool: %[2]s}}\nspec: {%s}"
	place := func(namespaces string) []string {
		return f.Apply(t, "", fmt.Sprintf(header, "Placement", name, "locationSelectors: [{matchLabels: {pool: "+name+"}}], namespaceSelector: "+namespaces))
	}
	_, err := f.TryApply(t, "", fmt.Sprintf(header, "Location", name, "resource: {group: workload.kcp.io, version: v1alpha1, resource: federatedclusters}"))
	require.ErrorContains(t, err, "spec.resource")
	f.Apply(t, "", fmt.Sprintf(header, "Location", name, "resource: {version: v1alpha1, resource: federatedclusters}"))
	own := "{matchLabels: {kubernetes.io/metadata.name: " + name + "}}"
	assert.Empty(t, place(own))
	f.Apply(t, name, "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: settings}")

	var home string
	copied := &corev1.ConfigMap{}
	fleet.Eventually(t, func(c *assert.CollectT) {
		require.NoError(c, f.Client.Get(t.Context(), client.ObjectKeyFromObject(location), location))
		assert.Equal(c, schedulingv1alpha1.LocationStatus{Instances: new(uint32(3)), AvailableInstances: new(uint32(3))}, location.Status)
		assert.Equal(c, "pool="+name, location.Annotations[schedulingv1alpha1.LocationLabelsStringAnnotationKey])
		require.NoError(c, f.Client.Get(t.Context(), client.ObjectKeyFromObject(placement), placement))
		home = placement.Status.SelectedCluster
		require.NotEmpty(c, home)
		require.NoError(c, f.Member(t, home).Get(t.Context(), client.ObjectKey{Namespace: name, Name: "settings"}, copied))
	})
	stays := func(reasons string) {
		t.Helper()
		placementAwait(t, f, name, home, reasons)
		assert.Equal(t, []string{home}, placementMarked(t, app))
	}

	// What kubectl replace sends has no marks.
	replaced := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"team": "books"}}}
	require.NoError(t, f.Client.Update(t.Context(), replaced))
	assert.Contains(t, replaced.Labels, schedulingv1alpha1.StateLabelPrefix+schedulingv1alpha1.ClusterKey(home))
	assert.Contains(t, replaced.Annotations[schedulingv1alpha1.RecordAnnotation], home)
	fleet.Eventually(t, func(c *assert.CollectT) {
		var namespace corev1.Namespace
		require.NoError(c, f.Member(t, home).Get(t.Context(), client.ObjectKey{Name: name}, &namespace))
		assert.Equal(c, "books", namespace.Labels["team"])
		assert.NotContains(c, fmt.Sprint(namespace.Labels, namespace.Annotations), "kcp.io")
		assert.NotContains(c, namespace.Annotations, schedulingv1alpha1.RecordAnnotation)
	})

	place("{matchLabels: {kubernetes.io/metadata.name: mistyped}}")
	stays("NamespaceNoMatch")
	assert.Contains(t, strings.Join(place("{matchExpressions: [{key: team, operator: In}]}"), ""), "spec.namespaceSelector is malformed")
	stays("InvalidSelector")
	place(own)
	require.NoError(t, f.Client.Delete(t.Context(), location))
	stays("LocationInvalid ScheduleLocationNotFound")
	var still corev1.ConfigMap
	require.NoError(t, f.Member(t, home).Get(t.Context(), client.ObjectKeyFromObject(copied), &still))
	assert.Equal(t, copied.UID, still.UID)

	require.NoError(t, f.Client.Delete(t.Context(), placement))
	fleet.Eventually(t, func(c *assert.CollectT) {
		var federated corev1alpha1.FederatedObject
		require.NoError(c, f.Client.Get(t.Context(), client.ObjectKey{Namespace: name, Name: "settings-configmaps"}, &federated))
		assert.NotNil(c, federated.Spec.LostBinding)
		assert.Equal(c, []string{home}, federated.Spec.Clusters())
	})
	schedulingPatch(t, f.Client, replaced, `{"metadata": {"annotations": {"flotilla.sh/withdraw": "true"}}}`)
	fleet.Eventually(t, func(c *assert.CollectT) {
		assert.NoError(c, f.Client.Get(t.Context(), client.ObjectKeyFromObject(replaced), replaced))
		assert.NotContains(c, replaced.Annotations, schedulingv1alpha1.RecordAnnotation)
		assert.True(c, apierrors.IsNotFound(f.Member(t, home).Get(t.Context(), client.ObjectKeyFromObject(copied), &still)))
	})
	assert.NoError(t, f.Client.Get(t.Context(), client.ObjectKeyFromObject(copied), &still), "the hub keeps its object")
}
