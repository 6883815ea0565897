package e2e

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/embed"
	"github.com/flotilla-sh/flotilla/test/fleet"
)

// awaitPause waits until a member's Paused condition has this reason.
func (a app) awaitPause(member, reason string) *corev1alpha1.FederatedCluster {
	a.t.Helper()
	return awaitObject(a.clusterWide(), member, func(c *assert.CollectT, m *corev1alpha1.FederatedCluster) {
		assert.Equal(c, reason, m.Condition(corev1alpha1.ClusterPaused).Reason)
	})
}

// pendingCopies runs "flotilla resume -o json" for one member, and returns each object's action by kind/name.
func (a app) pendingCopies(args ...string) map[string]string {
	a.t.Helper()
	type ref struct{ Kind, Name string }
	var report struct {
		Members []struct {
			NoPreview     string
			UnknownCopies []ref
			Objects       []struct {
				ref
				Copies []struct{ Action string }
			}
		}
	}
	require.NoError(a.t, json.Unmarshal([]byte(a.viewCommand("resume", "-o", "json").With(args...).Must(a.t)), &report))
	require.Len(a.t, report.Members, 1)
	require.Empty(a.t, report.Members[0].NoPreview)
	actions := map[string]string{}
	for _, object := range report.Members[0].Objects {
		actions[object.Kind+"/"+object.Name] = object.Copies[0].Action
	}
	for _, unknown := range report.Members[0].UnknownCopies {
		actions[unknown.Kind+"/"+unknown.Name] = "unknown"
	}
	return actions
}

func pauseSecret(password string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: Secret, metadata: {name: login, labels: {BOUND}}, stringData: {password: %s}}`, password)
}

func TestAPausedMemberGetsNoWritesUntilItIsResumed(t *testing.T) {
	t.Parallel()
	f := fleet.Start(t, embed.Options{UnreadyAfter: fleet.Patience})
	g, a := joinGated(t, f, "member-1"), newApp(t, f)
	a.apply(appPolicy("Duplicate", 1), appDeployment("web", 2, ""), appConfigMap("edited", "1"), appConfigMap("deleted", "1"), pauseSecret("first-password"))
	for _, name := range []string{"web-deployments.apps", "edited-configmaps", "deleted-configmaps", "login-secrets"} {
		awaitObject(a.spot, name, hasEntries("member-1=OK"))
	}

	// The command outlasts a write that is under way.
	arrived, held := make(chan struct{}, 1), make(chan struct{})
	g.refuse.Store(new(func(r *http.Request) bool {
		if r.Method == http.MethodPut && strings.HasSuffix(r.URL.Path, "/edited") {
			arrived <- struct{}{}
			select {
			case <-held:
			case <-t.Context().Done():
			}
		}
		return false
	}))
	a.apply(appConfigMap("edited", "2"))
	<-arrived
	assert.Contains(t, a.viewCommand("pause", "member-1", "--timeout", "500ms").Fails(t), "a write to it has yet to end")
	close(held)
	g.fail(nil)
	assert.Contains(t, a.viewCommand("pause", "member-1", "--message", "etcd upgrade").Must(t), "member-1 is paused")
	writes := g.writes.Load() + g.claimWrites.Load()

	a.apply(appConfigMap("edited", "3"), appConfigMap("created", "1"), pauseSecret("second-password"))
	deleted := awaitObject[corev1.ConfigMap](a.spot, "deleted")
	deleteObject[corev1.ConfigMap](a.spot, "deleted")
	awaitObject(a.spot, "web-deployments.apps", hasEntries("member-1=OK"))
	deleteObject[appsv1.Deployment](g.in(a), "web")
	f.Restart(t)
	for _, name := range []string{"web-deployments.apps", "edited-configmaps", "created-configmaps", "login-secrets"} {
		awaitObject(a.spot, name, hasEntries("member-1=WaitingForResume"))
	}
	a.awaitOrder(deleted, "member-1")
	a.awaitView("status", `1 problem\.`, `member-1 is paused, so the hub writes nothing to it\. etcd upgrade\.`, `Ready,Paused \(Requested\)`)
	a.awaitWarning("edited")
	assert.Contains(t, a.viewCommand("unjoin", "member-1").Fails(t), "is paused")
	assert.Contains(t, a.viewCommand("resume", "membr-1").Fails(t), "member-1")

	preview := a.viewCommand("resume", "member-1", "--dry-run").Must(t)
	assert.Contains(t, preview, "2 to create, 2 to change, 1 to delete")
	for _, password := range []string{"first-password", "second-password"} {
		assert.NotContains(t, preview, password)
		assert.NotContains(t, preview, base64.StdEncoding.EncodeToString([]byte(password)))
	}
	assert.Equal(t, writes, g.writes.Load()+g.claimWrites.Load())
	awaitObject(g.in(a), "edited", holdsValue("2"))

	assert.Equal(t, map[string]string{
		"Deployment/web": "create", "ConfigMap/created": "create", "ConfigMap/edited": "change", "Secret/login": "change", "ConfigMap/deleted": "delete",
	}, a.pendingCopies("member-1"))
	awaitObject(g.in(a), "edited", holdsValue("3"))
	awaitObject[corev1.ConfigMap](g.in(a), "created")
	awaitObject[appsv1.Deployment](g.in(a), "web")
	awaitAbsent[corev1.ConfigMap](g.in(a), "deleted")
	fleet.Eventually(t, func(c *assert.CollectT) { assert.Empty(c, a.ordersFor(c, deleted)) })
	assert.Contains(t, a.viewCommand("resume", "--all").Must(t), "No member is paused.")

	// A paused member that is deleted leaves only once it is resumed.
	a.viewCommand("pause", "member-1").Must(t)
	writes = g.writes.Load() + g.claimWrites.Load()
	deleteObject[corev1alpha1.FederatedCluster](a.clusterWide(), "member-1")
	a.awaitView("status", "It cannot leave until")
	assert.Equal(t, writes, g.writes.Load()+g.claimWrites.Load())
	a.viewCommand("resume", "member-1").Must(t)
	awaitAbsent[corev1alpha1.FederatedCluster](a.clusterWide(), "member-1")
}

func TestAPausedMemberDoesNotFailOver(t *testing.T) {
	t.Parallel()
	f := fleet.Start(t, embed.Options{Sandboxes: 3, UnreadyAfter: 6 * time.Second, FailoverAfter: 2 * time.Second})
	a, witness := newApp(t, f), newApp(t, f)
	policy := func(member string) string {
		return explainPolicy(`schedulingMode: Divide, failover: {}, placement: [{cluster: member-1, preferences: {weight: 1}}, {cluster: ` + member + `, preferences: {weight: 1}}]`)
	}
	a.apply(policy("member-2"), appDeployment("web", 2, ""))
	witness.apply(policy("member-3"), appDeployment("web", 2, ""))
	awaitObject(a.in(1), "web", wantsReplicas(1))
	awaitObject(witness.in(1), "web", wantsReplicas(1))

	// member-3 stops after member-2, so by the time that it has failed over, member-2 would have.
	a.viewCommand("pause", "member-2").Must(t)
	ctx, cancel := context.WithTimeout(t.Context(), fleet.Patience)
	defer cancel()
	require.NoError(t, f.Hub.StopSandbox(ctx, "member-2"))
	require.NoError(t, f.Hub.StopSandbox(ctx, "member-3"))
	awaitReadiness(t, f, "member-2", false)
	awaitObject(witness.in(1), "web", wantsReplicas(2))
	assert.EqualValues(t, 1, *awaitObject[appsv1.Deployment](a.in(1), "web").Spec.Replicas)

	assert.Contains(t, a.viewCommand("resume", "member-2").Must(t), "Cannot preview what will change there: it is not ready.")
	resumed := a.awaitPause("member-2", "Resumed").Condition(corev1alpha1.ClusterPaused).LastTransitionTime
	awaitObject(a.in(1), "web", wantsReplicas(2))
	assert.GreaterOrEqual(t, time.Since(resumed.Time), f.Options.FailoverAfter, "the wait starts anew")
}

func TestMovesAndServicesWaitForAPausedMember(t *testing.T) {
	t.Parallel()
	f := fleet.Start(t, embed.Options{Sandboxes: 2, HandoverTimeout: time.Millisecond})
	a := newApp(t, f)
	a.apply(appPolicy("Duplicate", 1), appDeployment("web", 1, ""))
	awaitObject(a.in(1), "web", isRolledOut)
	awaitObject[corev1.Namespace](a.in(2).clusterWide(), a.namespace)

	a.viewCommand("pause", "member-2").Must(t)
	a.apply(appPolicy("Duplicate", 0, 1), servicesExposure(""),
		`{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {selector: {app: web}, ports: [{port: 80}]}}`)
	awaitObject(a.spot, "web-deployments.apps", hasEntries("member-1=OK member-2=WaitingForResume"))
	awaitObject(a.spot, "web", exposureSays("ServiceApplied=False", "Waiting for member-2 to be resumed."))
	awaitObject(a.in(1), "web", wantsReplicas(1))

	a.viewCommand("resume", "--all").Must(t)
	awaitObject(a.in(2), "web", isRolledOut)
	awaitAbsent[appsv1.Deployment](a.in(1), "web")
	awaitObject(a.spot, "web", exposureSays("EndpointSliceDispatched=True", ""))
}
