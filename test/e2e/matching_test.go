package e2e

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/decide/schedule"
	"github.com/flotilla-sh/flotilla/embed"
	"github.com/flotilla-sh/flotilla/test/fleet"
)

const (
	webObject   = "web-deployments.apps"
	guardObject = "guard-networkpolicies.networking.k8s.io"
	prodOnly    = "clusterSelector: {tier: prod}, "
)

func guardedWeb(replicas int) string {
	return appDeployment("web", replicas, "imagePullSecrets: [{name: key}]")
}

func keySecret(token string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: Secret, metadata: {name: key}, stringData: {token: %q}}`, token)
}

// newGuardedApp has a Deployment of two replicas, the Secret that follows it, and a NetworkPolicy.
func newGuardedApp(t *testing.T, f *fleet.Fleet, policy string) app {
	a := newApp(t, f)
	a.apply(explainPolicy(policy), keySecret("first"), guardedWeb(2),
		`{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: guard, labels: {BOUND}}, spec: {podSelector: {}}}`)
	return a
}

// awaitWhole waits until all three objects of a guarded app are in the same members.
func (a app) awaitWhole(placed, frozen, problems string) {
	a.t.Helper()
	awaitObject(a.spot, webObject, placedAndFrozen(placed, frozen, problems))
	awaitObject(a.spot, guardObject, placedAndFrozen(placed, frozen, problems))
	awaitObject(a.spot, "key-secrets", func(c *assert.CollectT, key *corev1alpha1.FederatedObject) {
		key.Spec.Problems = nil
		placedAndFrozen(placed, frozen, "")(c, key)
	})
}

func holdsToken(token string) func(*assert.CollectT, *corev1.Secret) {
	return func(c *assert.CollectT, s *corev1.Secret) { assert.Equal(c, token, string(s.Data["token"])) }
}

func labelMember(t *testing.T, f *fleet.Fleet, member, key, value string) {
	t.Helper()
	schedulingPatch(t, f.Client, &corev1alpha1.FederatedCluster{ObjectMeta: metav1.ObjectMeta{Name: member}}, fmt.Sprintf(`{"metadata": {"labels": {%q: %q}}}`, key, value))
}

func TestAMemberThatComesToFitGetsTheWholeApplicationOrNoneOfIt(t *testing.T) {
	t.Parallel()
	f := fleet.Start(t, embed.Options{Sandboxes: 2})
	labelMember(t, f, "member-1", "tier", "prod")
	const evenly = "placement: [{cluster: member-1, preferences: {weight: 1}}, {cluster: member-2, preferences: {weight: 1}}, {cluster: member-3, preferences: {weight: 1}}]"
	duplicated := newGuardedApp(t, f, prodOnly+"schedulingMode: Duplicate")
	closed := newGuardedApp(t, f, prodOnly+"schedulingMode: Duplicate, reschedulePolicy: {rescheduleWhen: {clusterJoined: false, clusterLabelsChanged: false}}")
	divided := newApp(t, f)
	divided.apply(explainPolicy(prodOnly+"schedulingMode: Divide, "+evenly), appDeployment("web", 2, ""))
	duplicated.awaitWhole("member-1", "", "")
	closed.awaitWhole("member-1", "", "")
	before := awaitObject(divided.in(1), "web", isRolledOut)

	t.Log("a Go program that reads and writes a policy keeps unset apart from false")
	for _, a := range []app{duplicated, closed} {
		editObject(a.spot, "main", func(p *corev1alpha1.PropagationPolicy) { p.Labels = map[string]string{"read": "yes"} })
		when := awaitObject[corev1alpha1.PropagationPolicy](a.spot, "main").Spec.ReschedulePolicy.Trigger
		explicit := a.namespace == closed.namespace
		assert.Equal(t, &corev1alpha1.RescheduleTrigger{PolicyContentChanged: true, ClusterJoinedSet: explicit, ClusterLabelsChangedSet: explicit}, when)
	}

	t.Log("one member comes to match, and another joins")
	labelMember(t, f, "member-2", "tier", "prod")
	require.NoError(t, f.Hub.AddSandbox(t.Context(), "member-3", map[string]string{"tier": "prod"}))
	const all = "member-1 member-2 member-3"
	duplicated.awaitWhole(all, "", "")
	awaitObject[networkingv1.NetworkPolicy](duplicated.in(3), "guard")
	awaitObject(duplicated.in(3), "web", isRolledOut)
	divided.awaitView("explain deployment/web", "member-3 joined after this decision, and gets replicas when")
	assert.Equal(t, before.Generation, awaitObject[appsv1.Deployment](divided.in(1), "web").Generation)
	divided.apply(appDeployment("web", 6, ""))
	for n := 1; n <= 3; n++ {
		awaitObject(divided.in(n), "web", wantsReplicas(2))
	}

	t.Log("with an explicit false, a scale lets neither in, and a rebalance of the policy lets in both")
	closed.awaitView("explain networkpolicy/guard", "member-2 .*did not match when this was decided")
	closed.apply(guardedWeb(3))
	awaitObject(closed.in(1), "web", wantsReplicas(3))
	closed.awaitWhole("member-1", "", "")
	closed.awaitView("explain deployment/web", "member-2 .*clusterLabelsChanged is false", "member-3 .*clusterJoined is false", "flotilla rebalance --policy main")
	assert.Contains(t, closed.flotilla("rebalance", "networkpolicy/guard").Must(t), "1 object that is missing from member-2, member-3")
	assert.Regexp(t, `binds 2 objects, and the rebalance has changed 1(?s:.*)deployment/web +member-1 +member-1, member-2, member-3`,
		closed.flotilla("rebalance", "--policy", "main").Must(t))
	closed.awaitWhole(all, "", "")
}

func TestAMemberThatStopsMatchingKeepsWhatItRunsAndGetsNoEdits(t *testing.T) {
	t.Parallel()
	f := fleet.Start(t, embed.Options{Sandboxes: 2})
	for member, region := range map[string]string{"member-1": "oslo", "member-2": "lima"} {
		labelMember(t, f, member, "tier", "prod")
		labelMember(t, f, member, "region", region)
	}
	const both, duplicate = "member-1 member-2", prodOnly + "schedulingMode: Duplicate, "
	inRegions := func(regions string) string {
		return duplicate + "clusterAffinity: [{matchExpressions: [{key: region, operator: In, values: [" + regions + "]}]}]"
	}
	plain := newGuardedApp(t, f, inRegions("oslo, lima"))
	sticky := newGuardedApp(t, f, duplicate+"reschedulePolicy: {disableRescheduling: true}")
	off := newGuardedApp(t, f, duplicate+"reschedulePolicy: {rescheduleWhen: {clusterLabelsChanged: false}}")
	on := newGuardedApp(t, f, duplicate+"reschedulePolicy: {rescheduleWhen: {clusterLabelsChanged: true}}")
	alone := newGuardedApp(t, f, duplicate+"placement: [{cluster: member-2}]")
	for _, a := range []app{plain, sticky, off, on} {
		a.awaitWhole(both, "", "")
	}
	alone.awaitWhole("member-2", "", "")

	t.Log("a typo in the selector")
	assert.Contains(t, plain.apply(explainPolicy(inRegions("oslo, lmia"))), `Did you mean "lima"?`)
	plain.awaitWhole(both, "", decide.ReasonMisnamedMember)
	assert.Contains(t, plain.flotilla("rebalance", "--policy", "main").Fails(t), "a problem keeps copies where they are")
	plain.apply(explainPolicy(inRegions("oslo, lima")))
	plain.awaitWhole(both, "", "")

	t.Log("a Secret that is edited right after the member's label does not reach it, until it matches again")
	last := "first"
	for round := range 3 {
		next := fmt.Sprint("round-", round)
		labelMember(t, f, "member-2", "tier", "dev")
		plain.apply(keySecret(next))
		awaitObject(plain.in(1), "key", holdsToken(next))
		plain.awaitWhole(both, "member-2", schedule.ProblemUnmatched)
		require.Equal(t, last, string(awaitObject[corev1.Secret](plain.in(2), "key").Data["token"]))
		labelMember(t, f, "member-2", "tier", "prod")
		awaitObject(plain.in(2), "key", holdsToken(next))
		plain.awaitWhole(both, "", "")
		last = next
	}

	t.Log("only an explicit true moves anything")
	web := awaitObject(plain.in(2), "web", isRolledOut)
	labelMember(t, f, "member-2", "tier", "dev")
	on.awaitWhole("member-1", "", "")
	for _, a := range []app{plain, sticky, off} {
		a.apply(guardedWeb(3), keySecret("rotated"))
		awaitObject(a.in(1), "web", wantsReplicas(3))
		awaitObject(a.in(1), "key", holdsToken("rotated"))
		a.awaitWhole(both, "member-2", schedule.ProblemUnmatched)
		assert.EqualValues(t, 2, *awaitObject[appsv1.Deployment](a.in(2), "web").Spec.Replicas)
		assert.NotEqual(t, "rotated", string(awaitObject[corev1.Secret](a.in(2), "key").Data["token"]))
	}
	assert.Equal(t, web.Generation, awaitObject[appsv1.Deployment](plain.in(2), "web").Generation)
	plain.awaitView("status", "member-2 no longer matches PropagationPolicy main")

	t.Log("the only member keeps the application through a rebalance, and its copies are repaired")
	alone.apply(keySecret("rotated"))
	assert.Contains(t, alone.flotilla("rebalance", "--policy", "main").Fails(t), "a problem keeps copies where they are")
	alone.awaitWhole("member-2", "member-2", schedule.ProblemUnmatched)
	deleteObject[corev1.Secret](alone.in(2), "key")
	awaitObject(alone.in(2), "key", holdsToken("first"))

	t.Log("a rebalance ends it, and so does a drain")
	plain.flotilla("rebalance", "--policy", "main").Must(t)
	plain.awaitWhole("member-1", "", "")
	awaitAbsent[appsv1.Deployment](plain.in(2), "web")
	editObject(plain.clusterWide(), "member-2", func(m *corev1alpha1.FederatedCluster) {
		m.Spec.Taints = []corev1.Taint{{Key: corev1alpha1.DrainTaint, Effect: corev1.TaintEffectNoExecute}}
	})
	for _, a := range []app{sticky, off} {
		a.awaitWhole("member-1", "", "")
	}
}

func TestAMemberThatLeavesAndRejoinsIsBroughtUpToDate(t *testing.T) {
	t.Parallel()
	f, config := fleet.Start(t, embed.Options{Sandboxes: 1}), fleet.Bare(t)
	joinByHand(t, f, "oslo", config)
	awaitReadiness(t, f, "oslo", true)
	open := newGuardedApp(t, f, "schedulingMode: Duplicate")
	closed := newGuardedApp(t, f, "schedulingMode: Duplicate, reschedulePolicy: {rescheduleWhen: {clusterJoined: false}}")
	divided := newApp(t, f)
	divided.apply(explainPolicy("schedulingMode: Divide, placement: [{cluster: member-1, preferences: {weight: 1}}, {cluster: oslo, preferences: {weight: 1}}]"),
		keySecret("first"), guardedWeb(2))
	inOslo := func(a app) spot { return spot{t, f.Member(t, "oslo"), a.namespace} }
	copies := map[string]*appsv1.Deployment{}
	for _, a := range []app{open, closed, divided} {
		copies[a.namespace] = awaitObject[appsv1.Deployment](inOslo(a), "web")
	}

	joinCLI(t, f, "unjoin", "oslo").Must(t)
	for _, a := range []app{open, closed} {
		a.apply(keySecret("second"), guardedWeb(3))
		a.awaitWhole("member-1", "", "")
	}
	divided.apply(keySecret("second"))
	awaitObject(divided.in(1), "web", wantsReplicas(2))

	joinByHand(t, f, "oslo", config)
	awaitReadiness(t, f, "oslo", true)
	for _, a := range []app{open, closed} {
		a.awaitWhole("member-1 oslo", "", "")
		awaitObject(inOslo(a), "key", holdsToken("second"))
		assert.Equal(t, copies[a.namespace].UID, awaitObject(inOslo(a), "web", wantsReplicas(3)).UID)
	}
	awaitObject(divided.spot, webObject, placedAndFrozen("member-1 oslo", "", schedule.ProblemSurplus))
	awaitObject(inOslo(divided), "key", holdsToken("second"))
	assert.Regexp(t, `member-1=2, oslo=1 +member-1=1, oslo=1`, divided.flotilla("rebalance", "--policy", "main").Must(t))
}

func TestRebalanceFindsAPolicyAndMovesAllOfItsObjectsOrNone(t *testing.T) {
	a := sharedApp(t)
	a.apply(appPolicy("Divide", 1, 1), appDeployment("web", 4, ""), appConfigMap("settings", "one"))
	awaitObject(a.in(2), "web", isRolledOut)
	awaitObject[corev1.ConfigMap](a.in(2), "settings")
	a.apply(appPolicy("Divide", 3, 1))
	a.awaitView("explain deployment/web", "avoidDisruption")

	assert.Contains(t, a.flotilla("rebalance", "--policy", "mian").Fails(t), `Did you mean "main"?`)
	assert.Contains(t, a.flotilla("rebalance", "--policy", "main", "deployment/web").Fails(t), "either")
	limited := a.commandWithRights(a.namespace, `{apiGroups: [core.kubeadmiral.io], resources: [propagationpolicies, federatedobjects], verbs: [get, list]},
		{apiGroups: [""], resources: [configmaps], verbs: [get, patch]}, {apiGroups: [apps], resources: [deployments], verbs: [get]}`)
	fleet.Eventually(t, func(c *assert.CollectT) {
		assert.Regexp(c, "cannot patch .*deployments.*\nNothing was rebalanced", limited.With("rebalance", "--policy", "main", "-n", a.namespace).Fails(t))
	})
	assert.NotContains(t, awaitObject[corev1.ConfigMap](a.spot, "settings").Annotations, corev1alpha1.RebalanceAnnotation)

	var changes []struct {
		Object        string
		Before, After map[string]int
	}
	require.NoError(t, json.Unmarshal([]byte(a.flotilla("rebalance", "--policy", "main", "-o", "json").Must(t)), &changes))
	require.Len(t, changes, 2)
	assert.Equal(t, a.namespace+"/deployment/web", changes[1].Object)
	assert.Equal(t, map[string]int{"member-1": 2, "member-2": 2}, changes[1].Before)
	assert.Equal(t, map[string]int{"member-1": 3, "member-2": 1}, changes[1].After)
	awaitObject(a.in(2), "web", wantsReplicas(1))
}
