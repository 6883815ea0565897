package e2e

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	kstatus "sigs.k8s.io/cli-utils/pkg/kstatus/status"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/annotation"
	"github.com/flotilla-sh/flotilla/embed"
	"github.com/flotilla-sh/flotilla/test/fleet"
)

// saysBehind checks a source's word on who is behind.
func saysBehind(pattern string) func(*assert.CollectT, *appsv1.Deployment) {
	return func(c *assert.CollectT, d *appsv1.Deployment) {
		assert.Regexp(c, pattern, d.Annotations[annotation.Behind])
	}
}

// waitsFor checks that a Deployment's rollout lacks these members, and no others.
func waitsFor(members string) func(*assert.CollectT, *appsv1.Deployment) {
	return func(c *assert.CollectT, d *appsv1.Deployment) {
		require.Len(c, d.Status.Conditions, 2)
		assert.Equal(c, "Waiting for "+members+".", d.Status.Conditions[1].Message)
		assert.Less(c, d.Status.UpdatedReplicas, *d.Spec.Replicas)
	}
}

func TestToolsDoNotWaitForMembersThatAreBehind(t *testing.T) {
	t.Parallel()
	f := fleet.Start(t, embed.Options{Sandboxes: 3, UnreadyAfter: 6 * time.Second})
	a, divided := newApp(t, f), newApp(t, f)
	ctx, cancel := context.WithTimeout(t.Context(), 4*fleet.Patience)
	defer cancel()
	a.apply(explainPolicy("schedulingMode: Duplicate"), appDeployment("web", 2, ""))
	divided.apply(appPolicy("Divide", 1, 1, 1), appDeployment("web", 3, ""))
	awaitObject(a.spot, "web", isRolledOut)
	awaitObject(divided.spot, "web", isRolledOut)

	require.NoError(t, f.Hub.StopSandbox(ctx, "member-3"))
	a.viewCommand("pause", "member-2").Must(t)
	unchanged := awaitObject(a.spot, "web", isRolledOut, saysBehind(`member-3 has been behind since \S+ \(not ready\) and has the current version`))
	assert.EqualValues(t, 1, unchanged.Generation)

	t.Log("an edit and new objects of each kind are complete without them")
	const pods = `selector: {matchLabels: {app: KIND}}, template: {metadata: {labels: {app: KIND}}, spec: {containers: [{name: app, image: "app:1"}]}}`
	a.apply(strings.ReplaceAll(appDeployment("web", 2, ""), "app:1", "app:2"),
		appDeployment("new", 1, "volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]"),
		`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`,
		`{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: set, labels: {BOUND}}, spec: {`+strings.ReplaceAll(pods, "KIND", "set")+`}}`,
		`{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: daemon, labels: {BOUND}}, spec: {`+strings.ReplaceAll(pods, "KIND", "daemon")+`}}`,
		`{apiVersion: v1, kind: Pod, metadata: {name: bare, labels: {BOUND}}, spec: {containers: [{name: app, image: "app:1"}]}}`)
	for name, kind := range map[string][2]string{
		"web": {"apps/v1", "Deployment"}, "new": {"apps/v1", "Deployment"}, "set": {"apps/v1", "StatefulSet"}, "daemon": {"apps/v1", "DaemonSet"},
		"data": {"v1", "PersistentVolumeClaim"}, "bare": {"v1", "Pod"},
	} {
		a.awaitAny(kind[0], kind[1], name, func(c *assert.CollectT, source *unstructured.Unstructured) {
			readsAs(kstatus.CurrentStatus)(c, source)
			assert.Contains(c, source.GetAnnotations()[annotation.Behind], "member-3")
		})
	}
	const left = ` and has an earlier version \(generation 1, app:1\)\.`
	const both = `member-2 has been behind since \S+ \(paused\)` + left + `\s+member-3 has been behind since \S+ \(not ready\)` + left
	awaitObject(a.spot, "web", isRolledOut, saysBehind("^"+both+"$"))
	awaitObject(a.spot, "new", saysBehind(`member-3 .* has not received it\.$`))
	assert.NotContains(t, awaitObject[appsv1.Deployment](a.in(1), "web").Annotations, annotation.Behind)
	a.awaitView("explain deployment/web", both, `does not wait for member-2, member-3\.`)
	a.awaitView("explain federatedcluster/member-3", `deployment/web -n \S+: has an earlier version \(generation 1, app:1\)`)
	a.awaitView("status", `member-3 has been behind since \S+ \(not ready\) and lacks`, `deployment/new -n \S+: has not received it`, `2/2 behind`)

	t.Log("under Divide the wait goes on, and the new replicas go where they can start")
	divided.apply(appDeployment("web", 9, ""))
	awaitObject(divided.in(1), "web", wantsReplicas(7), isRolledOut)
	awaitObject(divided.spot, "web", waitsFor("member-2, member-3"))
	divided.awaitView("explain deployment/web", "waits for member-2, member-3, since its replicas are divided")

	t.Log("a restart writes nothing")
	stored := func() (versions []string) {
		for _, object := range []client.Object{
			awaitObject[appsv1.Deployment](a.spot, "web"),
			awaitObject(a.spot, "web-deployments.apps", hasEntries("member-1=OK member-2=WaitingForResume member-3=ClusterNotReady")),
		} {
			versions = append(versions, object.GetResourceVersion())
		}
		return versions
	}
	a.awaitIdle()
	before := stored()
	// A slow start must not count as an outage.
	f.Options.UnreadyAfter = fleet.Patience
	f.Restart(t)
	a.apply(appDeployment("later", 1, ""))
	awaitObject(a.spot, "later", isRolledOut)
	a.awaitIdle()
	assert.Equal(t, before, stored())

	t.Log("a policy that says Wait waits, and its edit moves nothing")
	generation := awaitObject[corev1alpha1.FederatedObject](a.spot, "web-deployments.apps").Generation
	a.apply(explainPolicy("schedulingMode: Duplicate, absentMembers: Wait"))
	awaitObject(a.spot, "web", waitsFor("member-2, member-3"))
	assert.Equal(t, generation, awaitObject[corev1alpha1.FederatedObject](a.spot, "web-deployments.apps").Generation)

	a.viewCommand("resume", "member-2").Must(t)
	require.NoError(t, f.Hub.ResumeSandbox(ctx, "member-3"))
	assert.EqualValues(t, 2, awaitObject(a.spot, "web", isRolledOut, saysBehind("^$")).Generation)
	awaitObject(a.in(3), "new", isRolledOut)
	awaitObject[corev1.PersistentVolumeClaim](a.in(3), "data")
}
