package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/controller-runtime/pkg/client"

	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide/stages"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/test/fleet"
)

// memberSays checks the reason of member-n's entry, and words of its message.
func memberSays(n int, reason string, words ...string) rolloutCheck {
	return func(c *assert.CollectT, r *fleetv1alpha1.FleetRollout) {
		entry := r.Status.Members[n-1]
		assert.Equal(c, reason, entry.Reason, "%+v", entry)
		for _, word := range words {
			assert.Contains(c, entry.Message, word)
		}
	}
}

// annotatePods changes how the running pods of a workload in a sandbox behave.
func (s spot) annotatePods(workload, key, value string) {
	s.t.Helper()
	var pods corev1.PodList
	require.NoError(s.t, s.client.List(s.t.Context(), &pods, client.InNamespace(s.namespace), client.MatchingLabels{"app": workload}))
	require.NotEmpty(s.t, pods.Items)
	for _, pod := range pods.Items {
		patch := fmt.Appendf(nil, `{"metadata": {"annotations": {%q: %q}}}`, key, value)
		require.NoError(s.t, client.IgnoreNotFound(s.client.Patch(s.t.Context(), &pod, client.RawPatch(types.MergePatchType, patch))))
	}
}

// passedBefore asserts that one member had soaked when another got the revision.
func passedBefore(t *testing.T, first fleetv1alpha1.RolloutMember, soak time.Duration, second fleetv1alpha1.RolloutMember) {
	t.Helper()
	assert.False(t, second.Since.Time.Before(first.CompleteSince.Add(soak)), "%+v came before %+v had passed", second, first)
}

const allPassed = "member-1=%[1]d/Passed member-2=%[1]d/Passed member-3=%[1]d/Passed"

// awaitComplete waits until the three members of the shared fleet have passed a revision.
func (s spot) awaitComplete(revision int64) *fleetv1alpha1.FleetRollout {
	s.t.Helper()
	return s.awaitPhase(revision, fleetv1alpha1.RolloutComplete, hasMembers(fmt.Sprintf(allPassed, revision)))
}

func TestStagesGoInOrderAndEachRevisionNeedsItsOwnApproval(t *testing.T) {
	a := sharedApp(t)
	a.apply(stagedPolicy(fmt.Sprintf("stages: [%s, %s, %s, %s]",
		stageOf("nobody", 9, "approval: true"), stageOf("canary", 3, "soak: 1s"), stageOf("again", 3, ""), stageOf("gated", 2, "approval: true"))), webAt("1"))

	t.Log("the first revision goes through the stages too, and empty ones are skipped")
	a.awaitPhase(1, fleetv1alpha1.RolloutWaitingForApproval, hasMembers("member-1=0/Waiting member-2=0/Waiting member-3=1/Passed"))
	awaitAbsent[appsv1.Deployment](a.in(2), "web")
	a.approveStage(1, "gated")
	members := a.awaitComplete(1).Status.Members
	assert.Equal(t, []string{"rest", "gated", "canary"}, []string{members[0].Stage, members[1].Stage, members[2].Stage})
	passedBefore(t, members[2], time.Second, members[1])
	passedBefore(t, members[1], 0, members[0])

	t.Log("the next revision waits again, and a newer one starts from the first stage without that one's approval")
	a.apply(webAt("2"))
	a.awaitPhase(2, fleetv1alpha1.RolloutWaitingForApproval, hasMembers("member-1=1/Waiting member-2=1/Waiting member-3=2/Passed"))
	a.steer(func(r *fleetv1alpha1.FleetRollout) { r.Spec.Paused = true })
	a.approveStage(2, "gated")
	a.awaitPhase(2, fleetv1alpha1.RolloutPaused, hasMembers("member-1=1/Waiting member-2=1/Waiting member-3=2/Passed"))
	a.apply(webAt("3"))
	a.awaitPhase(3, fleetv1alpha1.RolloutPaused)
	a.awaitVersions("1", "1", "2")
	a.steer(func(r *fleetv1alpha1.FleetRollout) { r.Spec.Paused = false })
	a.awaitPhase(3, fleetv1alpha1.RolloutWaitingForApproval, hasMembers("member-1=1/Waiting member-2=1/Waiting member-3=3/Passed"))

	t.Log("scaling waits for no stage, and breaks no member that has passed")
	a.apply(strings.Replace(webAt("3"), "replicas: 1", "replicas: 3", 1))
	awaitObject(a.in(1), "web", wantsReplicas(3), runsVersion("1"))
	a.approveStage(3, "gated")
	assert.True(t, meta.IsStatusConditionTrue(a.awaitComplete(3).Status.Conditions, stages.ConditionComplete))
	a.awaitVersions("3", "3", "3")

	t.Log("an undo of a complete rollout goes to the good revision before it, at once and without editing the source")
	a.requestRollout(fleetv1alpha1.ActionUndo)
	a.awaitPhase(3, fleetv1alpha1.RolloutRolledBack, hasMembers("member-1=1/RolledBack member-2=1/RolledBack member-3=1/RolledBack"))
	a.awaitVersions("1", "1", "1")
	awaitObject(a.in(1), "web", wantsReplicas(3))
	awaitObject(a.spot, "web", runsVersion("3"))
}

func TestAFailurePausesUntilARetryOrANewerChange(t *testing.T) {
	a := sharedApp(t)
	a.apply(stagedPolicy("onFailure: Rollback"), crashingWebAt("1"))

	t.Log("with no good revision, Rollback pauses")
	a.awaitPhase(1, fleetv1alpha1.RolloutFailed, hasMembers("member-1=1/Failed member-2=0/Waiting member-3=0/Waiting"), memberSays(1, health.ReasonCrashLoop, "Deployment web"))

	t.Log("the old pods' crashes are not held against a fix that is slow to become ready")
	a.apply(stagedPolicy(""), strings.Replace(crashingWebAt("2"), `exit-code: "1"`, `ready: "false"`, 1))
	a.awaitPhase(2, fleetv1alpha1.RolloutProgressing, hasMembers("member-1=2/Updating member-2=0/Waiting member-3=0/Waiting"), memberSays(1, "", "older version"))
	a.apply(webAt("3"))
	members := a.awaitComplete(3).Status.Members
	passedBefore(t, members[0], 0, members[1])
	passedBefore(t, members[1], 0, members[2])
	untouched := a.in(2).podUIDs("web")

	t.Log("pods that never become ready fail at the deadline, and a retry checks them again")
	a.apply(stagedPolicy("deadline: 2s, "+canaryThenRest("", "approval: true")), strings.Replace(crashingWebAt("4"), `exit-code: "1"`, `ready: "false"`, 1))
	failed := a.awaitPhase(4, fleetv1alpha1.RolloutFailed, hasMembers("member-1=4/Failed member-2=3/Waiting member-3=3/Waiting"), memberSays(1, stages.ReasonDeadline))
	assert.True(t, meta.IsStatusConditionTrue(failed.Status.Conditions, stages.ConditionFailed))
	a.apply(stagedPolicy(canaryThenRest("", "approval: true")))
	fleet.Eventually(t, func(c *assert.CollectT) { assert.Len(c, a.in(1).podUIDs("web"), 2) })
	a.in(1).annotatePods("web", "flotilla.sh/ready", "true")
	a.requestRollout(fleetv1alpha1.ActionRetry)
	a.awaitPhase(4, fleetv1alpha1.RolloutWaitingForApproval, hasMembers("member-1=4/Passed member-2=3/Waiting member-3=3/Waiting"))

	t.Log("a member that has passed, and breaks, fails the rollout")
	a.in(1).annotatePods("web", "flotilla.sh/exit-code", "1")
	a.awaitPhase(4, fleetv1alpha1.RolloutFailed, memberSays(1, health.ReasonCrashLoop))

	t.Log("a return to the good revision skips the approval")
	a.apply(webAt("3"))
	a.awaitComplete(5)
	a.awaitVersions("3", "3", "3")
	assert.Equal(t, untouched, a.in(2).podUIDs("web"))
}

func TestABadRevisionIsRolledBackAndTheOtherMembersNeverSeeIt(t *testing.T) {
	a := sharedApp(t)
	a.apply(stagedPolicy("onFailure: Rollback, "+canaryThenRest("", "")), webAt("1"), appDeployment("worker", 1, ""), appConfigMap("dropped", "1"))
	a.awaitComplete(1)
	before := slices.Concat(a.in(1).podUIDs("web"), a.in(2).podUIDs("web"), a.in(3).podUIDs("web"))
	const rolledBack = "member-1=1/RolledBack member-2=1/Waiting member-3=1/Waiting"

	a.apply(webAt("missing"), appConfigMap("added", "2"))
	deleteObject[corev1.ConfigMap](a.spot, "dropped")
	a.awaitPhase(2, fleetv1alpha1.RolloutRolledBack, hasMembers(rolledBack), memberSays(1, health.ReasonImagePull, "app:missing"))
	a.awaitVersions("1", "1", "1")
	awaitAbsent[corev1.ConfigMap](a.in(1), "added")
	awaitObject[corev1.ConfigMap](a.in(1), "dropped")
	awaitObject(a.spot, "web", runsVersion("missing"))
	assert.Equal(t, before, slices.Concat(a.in(1).podUIDs("web"), a.in(2).podUIDs("web"), a.in(3).podUIDs("web")))
	a.awaitWarning("main", stages.EventMemberFailed, stages.EventFailed, stages.EventRolledBack)
	a.awaitWarning("web", stages.EventFailed, "member-1")
	kube, err := kubernetes.NewForConfig(a.fleet.Hub.RESTConfig())
	require.NoError(t, err)
	metrics, err := kube.RESTClient().Get().AbsPath("/metrics").DoRaw(t.Context())
	require.NoError(t, err)
	assert.Regexp(t, `flotilla_rollouts\{phase="RolledBack"\} [1-9]`, string(metrics))
	assert.Regexp(t, `flotilla_rollout_outcomes_total\{outcome="RolledBack"\} [1-9]`, string(metrics))

	t.Log("a change that the member refuses fails at once")
	a.apply(webAt("3"), `{apiVersion: core.kubeadmiral.io/v1alpha1, kind: OverridePolicy, metadata: {name: typo}, spec: {overrideRules: [
		{overriders: {jsonpatch: [{operator: add, path: /spec/minReadySeconds, value: -1}]}}]}}`)
	editObject(a.spot, "web", func(d *appsv1.Deployment) { d.Labels["kubeadmiral.io/override-policy-name"] = "typo" })
	a.awaitRollout(hasMembers(rolledBack), memberSays(1, "UpdateFailed", "minReadySeconds"))

	t.Log("a workload that was already failing, and is unchanged, blocks nothing")
	a.in(1).annotatePods("worker", "flotilla.sh/exit-code", "1")
	awaitObject(a.spot, "worker-deployments.apps", hasCopyProblems("member-1=CrashLoopBackOff"))
	editObject(a.spot, "web", func(d *appsv1.Deployment) { delete(d.Labels, "kubeadmiral.io/override-policy-name") })
	a.awaitRollout(func(c *assert.CollectT, r *fleetv1alpha1.FleetRollout) {
		assert.Equal(c, fleetv1alpha1.RolloutComplete, r.Status.Phase, "%+v", r.Status)
	})
	a.awaitVersions("3", "3", "3")
	awaitAbsent[corev1.ConfigMap](a.in(3), "dropped")
}

func TestACanaryWithoutPodsProvesNothing(t *testing.T) {
	a := sharedApp(t)
	canaryReplicas := func(count int) string {
		return fmt.Sprintf(`{apiVersion: core.kubeadmiral.io/v1alpha1, kind: OverridePolicy, metadata: {name: sizes}, spec: {overrideRules: [
			{targetClusters: {clusters: [member-1]}, overriders: {jsonpatch: [{operator: replace, path: /spec/replicas, value: %d}]}}]}}`, count)
	}
	a.apply(stagedPolicy(canaryThenRest("", "")), canaryReplicas(0), strings.Replace(webAt("1"), "BOUND", "BOUND, kubeadmiral.io/override-policy-name: sizes", 1))
	a.awaitPhase(1, fleetv1alpha1.RolloutProgressing, hasMembers("member-1=1/Passed member-2=0/Waiting member-3=0/Waiting"))
	a.apply(canaryReplicas(1))
	a.awaitComplete(1)
}
