package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	kstatus "sigs.k8s.io/cli-utils/pkg/kstatus/status"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/embed"
	"github.com/flotilla-sh/flotilla/test/fleet"
)

// configuredWorkload has pods that need the key "value" of ConfigMap "settings", and mount Secret "certificate".
func configuredWorkload(kind, name string) string {
	return fmt.Sprintf(`{apiVersion: apps/v1, kind: %s, metadata: {name: %[2]s, labels: {BOUND}}, spec: {selector: {matchLabels: {app: %[2]s}},
		template: {metadata: {labels: {app: %[2]s}}, spec: {volumes: [{name: tls, secret: {secretName: certificate}}],
		containers: [{name: app, image: "app:1", env: [{name: VALUE, valueFrom: {configMapKeyRef: {name: settings, key: value}}}]}]}}}}`, kind, name)
}

func immediateCertificate(value string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: Secret, metadata: {name: certificate, annotations: {flotilla.sh/rollout: immediate}}, stringData: {value: %q}}`, value)
}

// progresses checks the reason and the message of a Deployment's condition Progressing.
func progresses(pattern string) func(*assert.CollectT, *appsv1.Deployment) {
	return func(c *assert.CollectT, d *appsv1.Deployment) {
		require.Len(c, d.Status.Conditions, 2)
		assert.Regexp(c, pattern, d.Status.Conditions[1].Reason+": "+d.Status.Conditions[1].Message)
	}
}

// podsByMember holds the pods of some workloads in member-1 and on, by workload.
type podsByMember []map[string][]types.UID

func (a app) podsOf(members int, workloads ...string) (pods podsByMember) {
	for n := 1; n <= members; n++ {
		pods = append(pods, map[string][]types.UID{})
		for _, workload := range workloads {
			pods[n-1][workload] = a.in(n).podUIDs(workload)
		}
	}
	return pods
}

// awaitRestarts waits until exactly these members have replaced all their pods, and the others have the same as before.
func (a app) awaitRestarts(before podsByMember, members ...int) (after podsByMember) {
	a.t.Helper()
	var workloads []string
	for workload := range before[0] {
		workloads = append(workloads, workload)
	}
	fleet.Eventually(a.t, func(c *assert.CollectT) {
		after = a.podsOf(len(before), workloads...)
		for i := range before {
			for workload, old := range before[i] {
				if !slices.Contains(members, i+1) {
					assert.Equal(c, old, after[i][workload], "%s in member-%d", workload, i+1)
					continue
				}
				assert.Len(c, after[i][workload], len(old), "%s in member-%d", workload, i+1)
				for _, uid := range old {
					assert.NotContains(c, after[i][workload], uid, "%s in member-%d", workload, i+1)
				}
			}
		}
	})
	return after
}

// awaitStaging waits until every member's copy of a Deployment is, or is not, written as a staged one, and has been acted on.
func (a app) awaitStaging(name string, staged bool) {
	a.t.Helper()
	for n := 1; n <= 3; n++ {
		awaitObject(a.in(n), name, isRolledOut, func(c *assert.CollectT, d *appsv1.Deployment) {
			assert.Equal(c, staged, d.Annotations["flotilla.sh/config-digests"] != "")
		})
	}
}

func TestAChangeOfConfigurationRestartsPodsInTurnAndToolsWaitForIt(t *testing.T) {
	a := sharedApp(t)
	kinds := map[string]string{"web": "Deployment", "set": "StatefulSet", "daemon": "DaemonSet"}
	allReadAs := func(want kstatus.Status) {
		t.Helper()
		for name, kind := range kinds {
			a.awaitAny("apps/v1", kind, name, readsAs(want))
		}
	}
	a.apply(explainPolicy("schedulingMode: Duplicate"), appConfigMap("settings", "1"), immediateCertificate("1"), appDeployment("other", 1, ""),
		configuredWorkload("Deployment", "web"), configuredWorkload("StatefulSet", "set"), configuredWorkload("DaemonSet", "daemon"),
		strings.Replace(configuredWorkload("Deployment", "late"), "labels: {BOUND}", "labels: {BOUND}, annotations: {flotilla.sh/rollout: immediate}", 1))
	allReadAs(kstatus.CurrentStatus)
	awaitObject(a.spot, "late", isRolledOut)
	latePods := a.podsOf(3, "late")
	pods := a.podsOf(3, "web", "set", "daemon")

	t.Log("neither switching on nor an immediate object restarts a pod")
	a.apply(stagedPolicy(canaryThenRest("", "approval: true") + ", onFailure: Rollback"))
	a.awaitPhase(1, fleetv1alpha1.RolloutComplete)
	a.apply(immediateCertificate("2"))
	for n := 1; n <= 3; n++ {
		awaitObject(a.in(n), "certificate", func(c *assert.CollectT, s *corev1.Secret) { assert.Equal(c, "2", string(s.Data["value"])) })
	}
	a.awaitStaging("web", true)
	a.awaitRestarts(pods)

	t.Log("a ConfigMap's change restarts the canary, and the hub's workloads wait for the rest")
	a.apply(appConfigMap("settings", "2"))
	a.awaitPhase(2, fleetv1alpha1.RolloutWaitingForApproval)
	pods = a.awaitRestarts(pods, 1)
	awaitObject(a.spot, "web", progresses("^ReplicaSetUpdated: Revision 2 waits for approval of stage rest"))
	allReadAs(kstatus.InProgressStatus)
	awaitObject(a.spot, "settings-configmaps", hasEntries("member-1=OK member-2=WaitingForTurn member-3=WaitingForTurn"), func(c *assert.CollectT, f *corev1alpha1.FederatedObject) {
		require.Len(c, f.Status.Clusters, 3)
		assert.Equal(c, "It keeps the version of revision 1, until stage rest is approved.", f.Status.Clusters[1].Message)
	})
	a.awaitView("status", `main +WaitingForApproval +2 +rest +1 of 3 members`)
	assert.Empty(t, a.statusProblems(t, "main"))
	a.awaitView("explain configmap/settings", `up to date in 1 of 3`, `member-1 +2 `, `member-2 +1 .*waits for its turn`, `flotilla rollout approve propagationpolicy/main -n `+a.namespace)

	t.Log("a workload that the revision leaves alone is scaled as usual")
	a.apply(appDeployment("other", 2, ""))
	awaitObject(a.spot, "other", wantsReplicas(2), isRolledOut)

	a.approveStage(2, "rest")
	allReadAs(kstatus.CurrentStatus)
	assert.Equal(t, fleetv1alpha1.RolloutComplete, a.awaitRollout().Status.Phase, "tools stopped waiting before the end")
	a.awaitRestarts(pods, 2, 3)

	t.Log("a workload that joins the unit after a change is not restarted for it")
	editObject(a.spot, "late", func(d *appsv1.Deployment) { delete(d.Annotations, corev1alpha1.RolloutAnnotation) })
	a.awaitStaging("late", true)
	a.awaitRestarts(latePods)

	t.Log("a bad ConfigMap fails the Deployment, and its rollback leaves the other members' pods alone")
	// A StatefulSet or a DaemonSet would stop its pod first. A slow hub may make several revisions of these edits.
	deleteObject[appsv1.StatefulSet](a.spot, "set")
	deleteObject[appsv1.DaemonSet](a.spot, "daemon")
	deleteObject[appsv1.Deployment](a.spot, "late")
	pods = a.podsOf(3, "web")
	good := awaitObject[appsv1.Deployment](a.in(1), "web").Spec.Template
	a.apply(strings.Replace(appConfigMap("settings", "3"), "value:", "misspelt:", 1))
	a.awaitRollout(hasMembers("member-1=2/RolledBack member-2=2/Waiting member-3=2/Waiting"))
	awaitObject(a.spot, "web", progresses(`^ProgressDeadlineExceeded: Revision \d failed in member-1.*has no key`), func(c *assert.CollectT, d *appsv1.Deployment) {
		assert.Equal(c, d.Generation, d.Status.ObservedGeneration)
	})
	awaitObject(a.spot, "other", isRolledOut)
	// The canary's stuck pod may start, and replace the old one, once the ConfigMap is back.
	awaitObject(a.in(1), "web", isRolledOut, func(c *assert.CollectT, d *appsv1.Deployment) { assert.Equal(c, good, d.Spec.Template) })
	pods[0]["web"] = a.in(1).podUIDs("web")
	a.awaitRestarts(pods)
	fleet.Eventually(t, func(c *assert.CollectT) {
		assert.Len(c, a.statusProblems(c, "main"), 1)
		assert.Empty(c, a.statusProblems(c, "web"))
	})

	t.Log("switching off restarts no pod either")
	a.apply(appConfigMap("settings", "2"), explainPolicy("schedulingMode: Duplicate"))
	a.awaitStaging("web", false)
	awaitObject(a.spot, "web", isRolledOut)
	a.awaitRestarts(pods)
}

func TestAWaitingRolloutsStatusSurvivesARestartAndAnAbsentMemberRestartsLater(t *testing.T) {
	t.Parallel()
	f := stagedFleet(t, embed.Options{Sandboxes: 3, UnreadyAfter: fleet.Patience})
	a := newApp(t, f)
	a.apply(explainPolicy("schedulingMode: Duplicate"), appConfigMap("settings", "1"), immediateCertificate("1"), configuredWorkload("Deployment", "web"), appDeployment("image", 1, ""))
	awaitObject(a.spot, "web", isRolledOut)
	awaitObject(a.spot, "image", isRolledOut)
	pods := a.podsOf(3, "web")

	a.viewCommand("pause", "member-3").Must(t)
	a.apply(stagedPolicy(canaryThenRest("", "approval: true")))
	a.awaitPhase(1, fleetv1alpha1.RolloutComplete)
	a.apply(appConfigMap("settings", "2"), strings.Replace(appDeployment("image", 1, ""), "app:1", "app:2", 1))
	a.awaitPhase(2, fleetv1alpha1.RolloutWaitingForApproval)
	pods = a.awaitRestarts(pods, 1)

	t.Log("a restart writes nothing")
	stored := func() (versions []string) {
		waiting := progresses("waits for approval")
		for _, object := range []client.Object{
			awaitObject(a.spot, "web", waiting), awaitObject(a.spot, "image", waiting),
			awaitObject(a.spot, "image-deployments.apps", hasEntries("member-1=OK member-2=WaitingForTurn member-3=WaitingForTurn")),
			awaitObject[corev1alpha1.FederatedObject](a.spot, "web-deployments.apps"),
			awaitObject[corev1alpha1.FederatedObject](a.spot, "settings-configmaps"),
		} {
			versions = append(versions, object.GetName()+"@"+object.GetResourceVersion())
		}
		return versions
	}
	// The report on a later object follows those that were due before it.
	settle := func(name string) {
		later := newApp(t, f)
		later.apply(explainPolicy("schedulingMode: Duplicate"), appDeployment(name, 1, ""))
		awaitObject(later.spot, name, isRolledOut)
		a.awaitIdle()
	}
	settle("before")
	before := stored()
	f.Restart(t)
	a.client = f.Client
	settle("after")
	assert.Equal(t, before, stored())

	t.Log("the rollout ends without the member that is passed over")
	a.approveStage(2, "rest")
	awaitObject(a.spot, "web", isRolledOut, progresses("Not waiting for member-3"))
	pods = a.awaitRestarts(pods, 2)

	t.Log("its copy has never been written as a staged one, and still restarts")
	a.viewCommand("resume", "member-3").Must(t)
	a.awaitRestarts(pods, 3)
	awaitObject(a.spot, "web", isRolledOut, saysBehind("^$"))
}
