package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/embed"
	"github.com/flotilla-sh/flotilla/test/fleet"
)

func TestARolloutThatCannotWorkIsRefusedWithItsFieldsPath(t *testing.T) {
	a := sharedApp(t)
	var tooMany []string
	for i := range 33 {
		tooMany = append(tooMany, fmt.Sprintf("{name: s%d}", i))
	}
	for _, tt := range []struct{ rollout, path string }{
		{"deadline: -1s", "deadline"},
		{"deadline: 0s", "deadline"},
		{"deadline: 10 minutes", "deadline"},
		{"deadline: 600", "deadline"},
		{"maxFailures: -1", "maxFailures"},
		{"maxFailures: 1.5", "maxFailures"},
		{"maxFailures: 99999999999", "maxFailures"},
		{"maxFailures: some", "maxFailures"},
		{"onFailure: Ignore", "onFailure"},
		{"stages: [{soak: 1m}]", "stages[0].name"},
		{"stages: [{name: a}, {name: a}]", "stages[1].name"},
		{"stages: [{name: a, soak: -1m}]", "stages[0].soak"},
		{"stages: [{name: a, soak: 1d}]", "stages[0].soak"},
		{"stages: [{name: a, maxConcurrent: 0}]", "stages[0].maxConcurrent"},
		{"stages: [{name: a, maxConcurrent: 150%}]", "stages[0].maxConcurrent"},
		{"stages: [{name: a, clusterSelector: {ring: a b}}]", "stages[0].clusterSelector"},
		{"stages: [{name: a, clusterSelector: {matchLabels: {ring: canary}}}]", "stages[0].clusterSelector"},
		{"stages: [" + strings.Join(tooMany, ", ") + "]", "stages"},
	} {
		for _, kind := range []string{"PropagationPolicy", "ClusterPropagationPolicy"} {
			_, err := a.fleet.TryApply(t, a.namespace, a.manifest(strings.Replace(stagedPolicy(tt.rollout), "PropagationPolicy", kind, 1)))
			assert.ErrorContains(t, err, "spec.rollout."+tt.path, "%s with %s", kind, tt.rollout)
		}
	}

	const noCanary = `spec.rollout.stages[0]: stage "canary" matches no member, so there is no canary`
	policy := stagedPolicy("stages: [{name: canary, clusterSelector: {ring: " + a.namespace + "}}]")
	result, _ := a.flotilla("plan", "-f", "-").Input(a.manifest(policy, webAt("1"))).Run(t.Context())
	assert.Contains(t, result.Stderr, noCanary)
	assert.Contains(t, result.Stdout, "  1. canary: skipped, since it has no members\n  2. rest: member-1, member-2, member-3, 1 at a time\n  There is no canary")
	assert.Contains(t, a.apply(policy), noCanary)
}

func TestAnEditorSteersARolloutAndNoRoleReadsItsRevisions(t *testing.T) {
	a := sharedApp(t)
	ctx, f := t.Context(), a.fleet
	const password = "the-staged-password"
	a.apply(stagedPolicy("stages: [{name: all, approval: true}]"), `{apiVersion: v1, kind: Secret, metadata: {name: database, labels: {BOUND}}, stringData: {password: `+password+`}}`)
	rollout := a.awaitPhase(1, fleetv1alpha1.RolloutWaitingForApproval)

	users := map[string]string{}
	for _, role := range []string{"view", "edit", "admin"} {
		users[role] = securityGrant(t, f, role, a.namespace)
		may := func(c require.TestingT, verb, resource string) bool {
			return securityAllowed(c, t, f, users[role], a.namespace, verb, resource+".fleet.flotilla.sh")
		}
		fleet.Eventually(t, func(c *assert.CollectT) {
			assert.True(c, may(c, "get", "fleetrollouts") && may(c, "watch", "fleetrollouts"))
			assert.Equal(c, role != "view", may(c, "update", "fleetrollouts") && may(c, "patch", "fleetrollouts"))
		}, role)
		for resource, verbs := range map[string]string{
			"fleetrollouts": "create delete deletecollection", "fleetrollouts/status": "update patch",
			"fleetrevisions": "get list watch create update patch delete", "revisiontemplates": "get list watch create update patch delete",
		} {
			for verb := range strings.FieldsSeq(verbs) {
				assert.False(t, may(t, verb, resource), "%s may %s %s", role, verb, resource)
			}
		}
	}

	editor, err := client.New(securityAs(f, users["edit"]), client.Options{Scheme: embed.Scheme(), Mapper: a.client.RESTMapper()})
	require.NoError(t, err)
	patch := func(text string) error {
		return editor.Patch(ctx, rollout, client.RawPatch(types.MergePatchType, []byte(text)))
	}
	assert.ErrorContains(t, patch(`{"metadata":{"ownerReferences":[{"apiVersion":"v1","kind":"ConfigMap","name":"gone","uid":"gone"}]}}`), "only the hub writes")
	require.NoError(t, patch(`{"spec":{"approvals":[{"revision":1,"stage":"all"}]},"status":{"goodRevision":7}}`))
	text, err := json.Marshal(a.awaitPhase(1, fleetv1alpha1.RolloutComplete))
	require.NoError(t, err)
	assert.Contains(t, string(text), `"goodRevision":1`)
	assert.NotContains(t, string(text), password)

	for _, plural := range []string{"fleetrollouts", "fleetrevisions", "revisiontemplates"} {
		crd := &apiextensionsv1.CustomResourceDefinition{ObjectMeta: metav1.ObjectMeta{Name: plural + ".fleet.flotilla.sh"}}
		assert.True(t, apierrors.IsForbidden(a.client.Delete(ctx, crd, client.DryRunAll)), plural)
	}
}

func TestNoEditOrMistakeEscapesTheStages(t *testing.T) {
	a := sharedApp(t)
	settings := func(value string) string { return withoutLabel(appConfigMap("settings", value)) }
	certificate := func(value string) string {
		return strings.Replace(appConfigMap("certificate", value), "metadata: {", "metadata: {annotations: {flotilla.sh/rollout: immediate}, ", 1)
	}
	image := func(tag string) string {
		return `{apiVersion: core.kubeadmiral.io/v1alpha1, kind: OverridePolicy, metadata: {name: sites},
			spec: {overrideRules: [{overriders: {jsonpatch: [{path: /spec/template/spec/containers/0/image, value: "app:` + tag + `"}]}}]}}`
	}
	web := func(replicas int) string {
		return strings.Replace(appDeployment("web", replicas, "volumes: [{name: v, configMap: {name: settings}}]"), "BOUND", "BOUND, kubeadmiral.io/override-policy-name: sites", 1)
	}
	awaitValues := func(name string, values ...string) {
		t.Helper()
		for i, value := range values {
			awaitObject(a.in(i+1), name, func(c *assert.CollectT, held *corev1.ConfigMap) { assert.Equal(c, value, held.Data["value"]) })
		}
	}
	plain, staged := explainPolicy("schedulingMode: Duplicate"), stagedPolicy(canaryThenRest("soak: 1s", "approval: true"))
	a.apply(plain, image("old"), settings("old"), certificate("old"), web(1))
	a.awaitVersions("old", "old", "old")
	awaitValues("settings", "old", "old", "old")
	pods := awaitObject[appsv1.Deployment](a.in(2), "web").Spec.Template
	assertUntouched := func() {
		t.Helper()
		a.awaitVersions("new", "old", "old")
		awaitValues("settings", "new", "old", "old")
		assert.Equal(t, pods, awaitObject[appsv1.Deployment](a.in(2), "web").Spec.Template)
	}

	t.Log("edits that come right behind the switch")
	edits := []string{staged, image("new"), settings("new"), certificate("new")}
	planned := a.planText(edits...)
	assert.Contains(t, planned, "Rollout main in "+a.namespace+" takes the change to configmap/settings, deployment/web in this order:\n"+
		"  1. canary: member-1; soak 1s\n  2. rest: waits for approval; member-2, member-3, all at once\n  The same files give it these stages.")
	assert.Contains(t, planned, "configmap/certificate in "+a.namespace+"\n  This skips the stages, since it is annotated flotilla.sh/rollout: immediate.\n")
	a.apply(edits...)
	a.awaitRollout(func(c *assert.CollectT, r *fleetv1alpha1.FleetRollout) {
		assert.Equal(c, fleetv1alpha1.RolloutWaitingForApproval, r.Status.Phase)
	})
	awaitValues("certificate", "new", "new", "new")
	assertUntouched()

	t.Log("what the plan says of changes that skip the stages")
	scaled := a.planText(web(2))
	assert.Contains(t, scaled, "This skips the stages, as any change of replica counts or placement does.")
	assert.NotContains(t, scaled, "Rollout main")
	assert.Contains(t, a.planText(strings.Replace(web(1), "name: settings", "name: certificate", 1)), "takes the change to configmap/settings, deployment/web in this order")
	assert.NotContains(t, a.planText(strings.Replace(staged, "rollout:", "disableFollowerScheduling: true, rollout:", 1)), "Rollout main")
	assert.Contains(t, a.planText(explainPolicy("schedulingMode: Duplicate, rollout: null")), "skips the stages, since they leave it while it is WaitingForApproval")
	deletion, _ := a.flotilla("plan", "--delete", "-f", "-").Input(a.manifest(web(1))).Run(t.Context())
	assert.Contains(t, deletion.Stdout, "skips the stages, since the whole application is deleted")

	t.Log("the policy is deleted in mid-rollout, and made again")
	deleteObject[corev1alpha1.PropagationPolicy](a.spot, "main")
	for _, name := range []string{"web-deployments.apps", "settings-configmaps"} {
		a.awaitDecided(name, func(c *assert.CollectT, spec *corev1alpha1.FederatedObjectSpec) {
			assert.Len(c, resource.Frozen(spec), 3)
		})
	}
	deleteObject[corev1.ConfigMap](a.in(3), "settings")
	assertUntouched()
	a.apply(staged)
	a.awaitDecided("web-deployments.apps", func(c *assert.CollectT, spec *corev1alpha1.FederatedObjectSpec) { assert.Empty(c, spec.Frozen) })
	assertUntouched()

	t.Log("the workload moves to another policy's unit")
	second := func(policy string) string { return strings.Replace(policy, "name: main", "name: second", 1) }
	a.apply(second(staged), strings.Replace(web(1), "BOUND", corev1alpha1.PropagationPolicyNameLabel+": second", 1))
	awaitObject(a.spot, "second", func(c *assert.CollectT, r *fleetv1alpha1.FleetRollout) {
		assert.Equal(c, fleetv1alpha1.RolloutWaitingForApproval, r.Status.Phase)
	})
	awaitAbsent[fleetv1alpha1.FleetRollout](a.spot, "main")
	assertUntouched()

	t.Log("switching rollout off is an order")
	assert.Contains(t, a.apply(second(plain)), "its latest revision goes to every member at once")
	a.awaitVersions("new", "new", "new")
	awaitValues("settings", "new", "new", "new")
	awaitAbsent[fleetv1alpha1.FleetRollout](a.spot, "second")
}

func TestThePlanKnowsAReturnToTheGoodRevision(t *testing.T) {
	a := sharedApp(t)
	a.apply(stagedPolicy("stages: [{name: all, maxConcurrent: 100%, approval: true}], deadline: 1h, onFailure: Rollback"), appConfigMap("settings", "good"))
	a.approveStage(1, "all")
	a.awaitPhase(1, fleetv1alpha1.RolloutComplete)
	a.apply(appConfigMap("settings", "bad"))
	a.awaitPhase(2, fleetv1alpha1.RolloutWaitingForApproval)

	assert.Contains(t, a.planText(appConfigMap("settings", "good")), "the change to configmap/settings skips the stages, since it is a return to revision 1, the last good one.\n")
	result, _ := a.flotilla("plan", "-o", "json", "-f", "-").Input(a.manifest(appConfigMap("settings", "better"))).Run(t.Context())
	var plan struct{ Rollouts json.RawMessage }
	require.NoError(t, json.Unmarshal([]byte(result.Stdout), &plan), result.Stderr)
	assert.JSONEq(t, `[{"namespace": "`+a.namespace+`", "name": "main", "objects": ["configmap/settings"],
		"stages": [{"name": "all", "members": ["member-1", "member-2", "member-3"], "maxConcurrent": 3, "approval": true}],
		"notes": ["Revision 2 is WaitingForApproval. The differences below are from that one, and members that lack it get its changes too.",
			"Each member has 1h0m0s to complete it, and it rolls back after the first failure."]}]`, string(plan.Rollouts))
}
