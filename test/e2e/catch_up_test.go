package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/embed"
	"github.com/flotilla-sh/flotilla/test/fleet"
)

// endlessJob uses ConfigMap "script", and runs until endRun. spec is more of its spec.
func endlessJob(name, annotations, spec string) string {
	return fmt.Sprintf(`{apiVersion: batch/v1, kind: Job, metadata: {name: %s, labels: {BOUND}, annotations: {%s}}, spec: {backoffLimit: 0, template: {
		metadata: {annotations: {flotilla.sh/run-for: forever}},
		spec: {restartPolicy: Never, containers: [{name: app, image: app, envFrom: [{configMapRef: {name: script}}]}]}}, %s}}`, name, annotations, spec)
}

func scriptOf(value string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: ConfigMap, metadata: {name: script}, data: {value: %q}}`, value)
}

// endRun waits for the running pod of a Job in a sandbox, and makes it exit.
func endRun(in spot, job string, exitCode int) {
	in.t.Helper()
	fleet.Eventually(in.t, func(c *assert.CollectT) {
		var pods corev1.PodList
		require.NoError(c, in.client.List(in.t.Context(), &pods, client.InNamespace(in.namespace),
			client.MatchingLabels{batchv1.JobNameLabel: job}, client.MatchingFields{"status.phase": "Running"}))
		require.Len(c, pods.Items, 1)
		patch := fmt.Appendf(nil, `{"metadata":{"annotations":{"flotilla.sh/run-for":"0s","flotilla.sh/exit-code":"%d"}}}`, exitCode)
		require.NoError(c, in.client.Patch(in.t.Context(), &pods.Items[0], client.RawPatch(types.MergePatchType, patch)))
	})
}

func webAt(version string) string {
	return strings.Replace(appDeployment("web", 1, ""), "app:1", "app:"+version, 1)
}

func runsVersion(version string) func(*assert.CollectT, *appsv1.Deployment) {
	return func(c *assert.CollectT, d *appsv1.Deployment) {
		assert.Equal(c, "app:"+version, d.Spec.Template.Spec.Containers[0].Image)
	}
}

// missHook deletes a Job as Helm does a hook, once it has completed on the hub.
func (a app) missHook(name string) {
	a.t.Helper()
	awaitObject(a.spot, name, func(c *assert.CollectT, job *batchv1.Job) { assert.NotNil(c, job.Status.CompletionTime) })
	deleteObject[batchv1.Job](a.spot, name, client.PropagationPolicy(metav1.DeletePropagationBackground))
}

// awaitRuns waits until the namespace's owed Jobs stand like this in member-2, by their names.
func (a app) awaitRuns(want map[string]string) {
	a.t.Helper()
	fleet.Eventually(a.t, func(c *assert.CollectT) {
		var list fleetv1alpha1.OwedJobList
		require.NoError(c, a.client.List(a.t.Context(), &list, client.InNamespace(a.namespace)))
		runs := map[string]string{}
		for _, owed := range list.Items {
			require.Len(c, owed.Status.Members, 1)
			runs[owed.Spec.Job.Name] = owed.Status.Members[0].Reason
		}
		assert.Equal(c, want, runs)
	})
}

func TestAMemberThatReturnsCatchesUpInOrder(t *testing.T) {
	t.Parallel()
	f := fleet.Start(t, embed.Options{Sandboxes: 2})
	ordered, retried, skipped, suspended := newApp(t, f), newApp(t, f), newApp(t, f), newApp(t, f)
	all, migrated := []app{ordered, retried, skipped, suspended}, []app{ordered, retried, skipped}
	pause := func(to *corev1alpha1.Pause) {
		editObject(ordered.clusterWide(), "member-2", func(m *corev1alpha1.FederatedCluster) { m.Spec.Pause = to })
	}
	for _, a := range all {
		a.apply(appPolicy("Duplicate", 1, 1), webAt("1"), appConfigMap("old", "1"))
	}
	for _, a := range all {
		awaitObject(a.spot, "web-deployments.apps", hasEntries("member-1=OK member-2=OK"))
		awaitObject(a.spot, "old-configmaps", hasEntries("member-1=OK member-2=OK"))
	}

	// member-2 misses a migration, a new version, a deletion and a hook that follows the release.
	pause(&corev1alpha1.Pause{})
	ordered.awaitPause("member-2", "Requested")
	suspended.apply(scriptOf("migrate"), endlessJob("migrate", "", "suspend: true"))
	for _, a := range migrated {
		a.apply(scriptOf("migrate"), endlessJob("migrate", "", ""))
	}
	for _, a := range migrated {
		endRun(a.in(1), "migrate", 0)
	}
	for _, a := range migrated {
		a.missHook("migrate")
		deleteObject[corev1.ConfigMap](a.spot, "script")
	}
	for _, a := range all {
		a.apply(webAt("2"))
		deleteObject[corev1.ConfigMap](a.spot, "old")
	}
	ordered.apply(scriptOf("notify"), endlessJob("notify", "helm.sh/hook: post-upgrade", ""))
	endRun(ordered.in(1), "notify", 0)
	ordered.missHook("notify")
	pause(nil)

	// A suspended Job holds up nothing, nor does a Job in another namespace.
	awaitObject(suspended.in(2), "web", runsVersion("2"))
	awaitAbsent[corev1.ConfigMap](suspended.in(2), "old")
	suspended.awaitRuns(map[string]string{"migrate": "Suspended"})

	endRun(retried.in(2), "migrate", 1)
	endRun(skipped.in(2), "migrate", 1)
	ordered.awaitRuns(map[string]string{"migrate": "Running", "notify": "Waiting"})
	retried.awaitRuns(map[string]string{"migrate": "Failed"})
	skipped.awaitRuns(map[string]string{"migrate": "Failed"})
	run := awaitObject[batchv1.Job](ordered.in(2), "migrate")

	// A restart in mid-run changes none of that.
	f.Restart(t)
	retried.awaitView("status", "flotilla retry job/migrate -n "+retried.namespace+" --member member-2", "flotilla skip job/migrate -n "+retried.namespace+" --member member-2")
	for _, a := range migrated {
		awaitObject(a.spot, "web-deployments.apps", hasEntries("member-1=OK member-2=WaitingForTurn"))
		awaitObject(a.in(2), "web", runsVersion("1"))
		awaitObject(a.in(2), "script", holdsValue("migrate"))
		awaitObject[corev1.ConfigMap](a.in(2), "old")
	}
	assert.Equal(t, run.UID, awaitObject[batchv1.Job](ordered.in(2), "migrate").UID)

	endRun(ordered.in(2), "migrate", 0)
	retried.viewCommand("retry", "job/migrate", "--member", "member-2").Must(t)
	skipped.viewCommand("skip", "job/migrate", "--member", "member-2").Must(t)
	editObject(suspended.spot, "migrate", func(job *batchv1.Job) { job.Spec.Suspend = new(false) })

	// The hook starts with the release in place, and the removals wait for it.
	awaitObject[batchv1.Job](ordered.in(2), "notify")
	web := awaitObject[appsv1.Deployment](ordered.in(2), "web")
	assert.Equal(t, "app:2", web.Spec.Template.Spec.Containers[0].Image)
	assert.Equal(t, []int64{web.Generation, 1, 1}, []int64{web.Status.ObservedGeneration, int64(web.Status.UpdatedReplicas), int64(web.Status.Replicas)})
	awaitObject(ordered.in(2), "script", holdsValue("notify"))
	awaitObject[corev1.ConfigMap](ordered.in(2), "old")
	endRun(ordered.in(2), "notify", 0)

	retried.awaitRuns(map[string]string{"migrate": "Running"})
	awaitObject(retried.in(2), "web", runsVersion("1"))
	endRun(retried.in(2), "migrate", 0)
	endRun(suspended.in(1), "migrate", 0)
	endRun(suspended.in(2), "migrate", 0)
	for _, a := range all {
		a.awaitRuns(map[string]string{})
		awaitObject(a.in(2), "web", runsVersion("2"))
		awaitAbsent[corev1.ConfigMap](a.in(2), "old")
	}
	for _, a := range migrated {
		awaitAbsent[batchv1.Job](a.in(2), "migrate")
		awaitAbsent[corev1.ConfigMap](a.in(2), "script")
	}
	awaitAbsent[batchv1.Job](ordered.in(2), "notify")
}
