package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/test/fleet"
	"github.com/flotilla-sh/flotilla/test/stock"
)

// rolloutAs is "flotilla rollout" for a user who has only one role, in the app's namespace.
func (a app) rolloutAs(role string) stock.Command {
	user := securityGrant(a.t, a.fleet, role, a.namespace)
	fleet.Eventually(a.t, func(c *assert.CollectT) {
		assert.True(c, securityAllowed(c, a.t, a.fleet, user, a.namespace, "get", "fleetrollouts.fleet.flotilla.sh"))
	})
	return a.commandAs(user).With("rollout", "-n", a.namespace)
}

// printedPhase runs a command with -o json, and returns its revision and phase.
func printedPhase(t *testing.T, command stock.Command) string {
	t.Helper()
	var printed struct {
		Revision int64
		Phase    string
	}
	require.NoError(t, json.Unmarshal([]byte(command.With("-o", "json").Must(t)), &printed))
	return fmt.Sprint(printed.Revision, " ", printed.Phase)
}

func TestRolloutCommandsNeedOnlyANamespacesRoles(t *testing.T) {
	a := sharedApp(t)
	editor, viewer := a.rolloutAs("edit"), a.rolloutAs("view")
	const web = "deployment/web"
	settings := func(value string) string {
		return fmt.Sprintf(`{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {value: %q}}`, value)
	}
	using := func(deployment string) string {
		return strings.Replace(deployment, "containers:", "volumes: [{name: settings, configMap: {name: settings}}], containers:", 1)
	}

	t.Log("a rollout can be watched, and approved, from the moment of its apply")
	a.apply(stagedPolicy(canaryThenRest("", "approval: true")), settings("1"), using(webAt("1")))
	watch := viewer.With("status", "--watch", "configmap/settings").Background(t)
	a.awaitPhase(1, fleetv1alpha1.RolloutWaitingForApproval)
	assert.Regexp(t, `(?s)^WaitingForApproval: .*canary +member-1 +1 +Passed.*rest +member-3 +- +Waiting +It waits for approval.*`+
		`flotilla rollout approve propagationpolicy/main -n \S+ --revision 1`, viewer.With("status", "pp/main").Must(t))
	assert.Contains(t, viewer.With("approve", web).Fails(t), "takes the edit role")
	assert.Contains(t, editor.With("approve", web, "--revision", "2").Fails(t), "the latest revision is 1, not 2")
	assert.Contains(t, editor.With("approve", web).Must(t), "Stage rest is approved for revision 1.")
	require.NoError(t, watch.Wait(t.Context()))
	assert.Regexp(t, `(?s)\nComplete: .*rest +member-3 +1 +Passed`, watch.Stdout())
	assert.Contains(t, editor.With("undo", web).Fails(t), "no complete revision before it")

	t.Log("straight after an edit, the last revision's end is not taken for its end")
	a.apply(settings("2"))
	assert.NotContains(t, printedPhase(t, viewer.With("status", web)), "Complete")
	assert.Contains(t, editor.With("approve", "fleetrollout/main", "--stage", "rest").Must(t), "approved for revision 2")
	viewer.With("status", "--watch", web).Must(t)
	awaitObject[corev1.ConfigMap](a.in(3), "settings", holdsValue("2"))

	t.Log("an undo after a complete rollout goes to the revision before")
	assert.Equal(t, "2 RolledBack", printedPhase(t, editor.With("undo", web)))
	awaitObject[corev1.ConfigMap](a.in(3), "settings", holdsValue("1"))

	t.Log("a pause holds a newer revision, and a watch fails with the rollout")
	assert.Contains(t, editor.With("pause", web).Must(t), "Paused: ")
	a.apply(using(crashingWebAt("3")))
	a.awaitPhase(3, fleetv1alpha1.RolloutPaused)
	a.awaitVersions("1", "1", "1")
	assert.Contains(t, viewer.With("status", "--watch", web, "--timeout", "1ms").Fails(t), "has not ended after 1ms")
	assert.Contains(t, editor.With("resume", web).Must(t), "The pause is lifted.")
	result, _ := viewer.With("status", "--watch", web).Run(t.Context())
	assert.Equal(t, 1, result.ExitCode)
	assert.Regexp(t, `canary +member-1 +3 +Failed +.*web`, result.Stdout)
	assert.Contains(t, editor.With("resume", web).Must(t), "Revision 3 is tried again in member-1.")
	a.awaitRollout(func(c *assert.CollectT, r *fleetv1alpha1.FleetRollout) {
		assert.Equal(c, &fleetv1alpha1.RolloutRequest{ID: r.Status.HandledRequest, Action: fleetv1alpha1.ActionRetry, Revision: 3}, r.Spec.Request)
	})
	editor.With("undo", web).Must(t)
	assert.Regexp(t, `(?s)\n1 +\S+ +Complete \(good\) +member-1, member-2, member-3.*\n2 +\S+ +RolledBack +- .*settings.*\n3 +\S+ +RolledBack +- .*web`,
		viewer.With("history", web).Must(t))
}

func TestRolloutCommandsSayWhyThereIsNoRollout(t *testing.T) {
	a := sharedApp(t)
	viewer := a.rolloutAs("view")
	configMap := func(name, metadata string) string {
		return fmt.Sprintf(`{apiVersion: v1, kind: ConfigMap, metadata: {name: %s, %s}}`, name, metadata)
	}
	wide := "labels: {" + corev1alpha1.ClusterPropagationPolicyNameLabel + ": NS}"
	a.apply(explainPolicy("schedulingMode: Duplicate"), configMap("plain", "labels: {BOUND}"), configMap("unbound", ""),
		`{apiVersion: core.kubeadmiral.io/v1alpha1, kind: ClusterPropagationPolicy, metadata: {name: NS}, spec: {schedulingMode: Duplicate, rollout: {}}}`,
		configMap("staged", wide), configMap("urgent", wide+", annotations: {flotilla.sh/rollout: immediate}"))
	policy := "clusterpropagationpolicy/" + a.namespace

	assert.Contains(t, viewer.With("status", policy, "-o", "json").Must(t), `"name": "cluster.`+a.namespace+`"`)
	for typed, want := range map[string]string{
		"status configmap/plain":        "its PropagationPolicy main has no spec.rollout.*\n.* are of " + policy,
		"pause propagationpolicy/main":  "has no rollout: it has no spec.rollout",
		"undo configmap/unbound":        "nothing sends it to any member",
		"status configmap/urgent":       "annotated flotilla.sh/rollout=immediate",
		"history configmap/stagd":       `Did you mean "staged"`,
		"status secret/guessed":         `secrets "guessed" is forbidden`,
		"status cm/staged -n default":   "cannot get them in namespace default",
		"stauts configmap/staged":       `Did you mean "status"`,
		"status cm/staged --timeout 1s": "Add --watch",
	} {
		assert.Regexp(t, want, viewer.With(strings.Fields(typed)...).Fails(t), typed)
	}
	admin := stock.Command{Program: fleet.Binary(t), Env: []string{"KUBECONFIG=" + a.fleet.Hub.Kubeconfig(), "FLOTILLA_DATA_DIR="}}
	assert.Contains(t, admin.With("rollout", "status", policy, "-n", "default").Fails(t), "add -n "+a.namespace)
	assert.Equal(t, []string{policy, "configmap/staged", ":4"}, strings.Fields(admin.With("__complete", "rollout", "undo", "-n", a.namespace, "c").Must(t)))
}
