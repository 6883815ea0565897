package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/overview"
	"github.com/flotilla-sh/flotilla/embed"
	"github.com/flotilla-sh/flotilla/test/fleet"
)

// completedJobs names the Jobs that a member has run to their end. Its events outlive a Job that was deleted.
func (s spot) completedJobs(t require.TestingT) (names []string) {
	var events corev1.EventList
	require.NoError(t, s.client.List(s.t.Context(), &events, client.InNamespace(s.namespace), client.MatchingFields{"involvedObject.kind": "Job", "reason": "Completed"}))
	for _, event := range events.Items {
		names = append(names, event.InvolvedObject.Name)
	}
	return names
}

// awaitNothingOwed waits until no Job is owed, and member-1 and on have each completed these, which are separated by spaces.
func (a app) awaitNothingOwed(completed ...string) {
	a.t.Helper()
	fleet.Eventually(a.t, func(c *assert.CollectT) {
		assert.Empty(c, a.owedJobsByName(c))
		for i, names := range completed {
			assert.ElementsMatch(c, strings.Fields(names), a.in(i+1).completedJobs(c), "member-%d", i+1)
		}
	})
}

// awaitListedRuns waits until the overview lists these owed runs, as "job member", and no problem with one.
func (a app) awaitListedRuns(want ...string) {
	a.t.Helper()
	a.awaitOverview(func(c *assert.CollectT, shown overview.Fleet) {
		var runs []string
		for _, run := range shown.OwedJobs {
			if run.Namespace == a.namespace {
				runs = append(runs, run.Name+" "+run.Member)
			}
		}
		assert.Equal(c, want, runs)
		assert.NotContains(c, strings.Join(listedProblems(shown), " "), "Job")
	})
}

func TestAStagedJobEndsWithTheFirstStageAndRunsElsewhereAheadOfItsWorkloads(t *testing.T) {
	a := sharedApp(t)
	a.apply(stagedPolicy(canaryThenRest("", "approval: true")), webAt("1"))
	a.approveStage(1, "rest")
	a.awaitPhase(1, fleetv1alpha1.RolloutComplete)

	// The Job expires on the hub, and its script is deleted, before the others have their turn.
	a.apply(scriptOf("migrate"), endlessJob("migrate", "", "ttlSecondsAfterFinished: 0"), webAt("2"))
	endRun(a.in(1), "migrate", 0)
	awaitAbsent[batchv1.Job](a.spot, "migrate")
	deleteObject[corev1.ConfigMap](a.spot, "script")
	a.awaitPhase(2, fleetv1alpha1.RolloutWaitingForApproval)
	a.awaitListedRuns("migrate member-2", "migrate member-3")
	awaitAbsent[batchv1.Job](a.in(2), "migrate")
	awaitAbsent[corev1.ConfigMap](a.in(2), "script")

	// A failed run fails the member, which keeps its workloads.
	a.approveStage(2, "rest")
	awaitObject(a.in(2), "script", holdsValue("migrate"))
	endRun(a.in(2), "migrate", 0)
	a.awaitVersions("2", "2", "1")
	endRun(a.in(3), "migrate", 1)
	failed := a.awaitPhase(2, fleetv1alpha1.RolloutFailed)
	assert.Contains(t, failed.Status.Members[2].Message, "job/migrate")
	a.awaitVersions("2", "2", "1")

	// To try the revision again repeats that run, and no other.
	a.requestRollout(fleetv1alpha1.ActionRetry)
	endRun(a.in(3), "migrate", 0)
	a.awaitPhase(2, fleetv1alpha1.RolloutComplete)
	a.awaitVersions("2", "2", "2")
	a.awaitNothingOwed("migrate", "migrate", "migrate")
	awaitAbsent[batchv1.Job](a.in(3), "migrate")
	awaitAbsent[corev1.ConfigMap](a.in(3), "script")
}

func TestARollbackCancelsTheJobsStillOwed(t *testing.T) {
	a := sharedApp(t)
	a.apply(stagedPolicy(canaryThenRest("", "")+", onFailure: Rollback"), webAt("1"))
	a.awaitPhase(1, fleetv1alpha1.RolloutComplete)

	a.apply(briefJob("migrate", "", "", ""), crashingWebAt("2"))
	a.awaitPhase(2, fleetv1alpha1.RolloutRolledBack)
	awaitObject(a.spot, "migrate", completesWith("Completed in member-1. It did not wait for member-2, member-3."))
	a.awaitVersions("1", "1", "1")
	a.awaitListedRuns()

	// A newer revision does not bring it back.
	a.apply(webAt("3"))
	a.awaitPhase(3, fleetv1alpha1.RolloutComplete)
	a.awaitNothingOwed("migrate", "", "")
}

func TestAJobThatFailsInTheFirstStageGoesNoFurtherAndHoldsUpNoFix(t *testing.T) {
	a := sharedApp(t)
	a.apply(stagedPolicy(canaryThenRest("", "")), webAt("1"))
	a.awaitPhase(1, fleetv1alpha1.RolloutComplete)

	a.apply(scriptOf("migrate"), endlessJob("migrate", "", "ttlSecondsAfterFinished: 0"), webAt("2"))
	endRun(a.in(1), "migrate", 1)
	awaitAbsent[batchv1.Job](a.spot, "migrate")
	a.awaitPhase(2, fleetv1alpha1.RolloutFailed, hasMembers("member-1=2/Failed member-2=1/Waiting member-3=1/Waiting"))
	a.awaitVersions("1", "1", "1")

	// A tool makes its edits only once its hook has ended.
	a.apply(briefJob("repair", "", "argocd.argoproj.io/hook: PreSync", ""))
	a.missHook("repair")
	assert.Empty(t, a.in(2).completedJobs(t))
	a.apply(webAt("3"))
	a.awaitPhase(3, fleetv1alpha1.RolloutComplete)
	a.awaitNothingOwed("repair", "repair", "repair")
}

func TestAJobAloneGoesThroughTheStagesUntilTheyAreSwitchedOff(t *testing.T) {
	a := sharedApp(t)
	a.apply(stagedPolicy("stages: ["+stageOf("canary", 1, "")+", "+stageOf("early", 2, "approval: true")+", {name: rest, approval: true}]"),
		strings.Replace(briefJob("report", "", "", ""), "backoffLimit: 0", "ttlSecondsAfterFinished: 0", 1))
	awaitAbsent[batchv1.Job](a.spot, "report")
	a.awaitListedRuns("report member-2", "report member-3")
	a.approveStage(1, "early")
	a.awaitPhase(1, fleetv1alpha1.RolloutWaitingForApproval, hasMembers("member-1=1/Passed member-2=1/Passed member-3=0/Waiting"))
	a.awaitListedRuns("report member-3")

	a.apply(explainPolicy("schedulingMode: Duplicate"))
	a.awaitNothingOwed("report", "report", "report")
	awaitAbsent[batchv1.Job](a.in(3), "report")
	awaitAbsent[fleetv1alpha1.FleetRollout](a.spot, "main")
}

func TestADividedJobStartsInEachMembersTurn(t *testing.T) {
	t.Parallel()
	a := newApp(t, stagedFleet(t, embed.Options{Sandboxes: 2}))
	editObject(a.clusterWide(), "jobs.batch", func(config *corev1alpha1.FederatedTypeConfig) {
		config.Spec.PathDefinition.ReplicasSpec = "spec.parallelism"
	})
	a.apply(strings.Replace(appPolicy("Divide", 1, 1), "spec: {", "spec: {rollout: {"+canaryThenRest("", "approval: true")+"}, ", 1),
		strings.Replace(briefJob("render", "", "", ""), "backoffLimit: 0", "parallelism: 2", 1))
	a.awaitPhase(1, fleetv1alpha1.RolloutWaitingForApproval)
	a.awaitNothingOwed("render", "")
	awaitObject(a.spot, "render-jobs.batch", hasEntries("member-1=OK member-2=WaitingForTurn"))

	// A hook's shares all run at once, with what they need.
	a.apply(scriptOf("prepare"), endlessJob("prepare", "helm.sh/hook: pre-upgrade", "parallelism: 2"))
	for n := 1; n <= 2; n++ {
		awaitObject(a.in(n), "script", holdsValue("prepare"))
		endRun(a.in(n), "prepare", 0)
	}
	a.missHook("prepare")

	a.approveStage(1, "rest")
	awaitObject(a.spot, "render", completesWith("Completed in member-1, member-2."))
	a.awaitPhase(1, fleetv1alpha1.RolloutComplete)
}
