package e2e

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide/stages"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/member/proxy"
	"github.com/flotilla-sh/flotilla/embed"
	"github.com/flotilla-sh/flotilla/test/fleet"
	"github.com/flotilla-sh/flotilla/test/stock"
)

// killableApp is an app on a hub that runs as the real program, with two sandboxes.
type killableApp struct {
	app
	hub *stock.Hub
}

func newKillableApp(t *testing.T) killableApp {
	hub := stock.TestHub(t, stock.HubOptions{Binary: fleet.Binary(t), Args: []string{"--sandbox", "2", "--unready-after", "6s"}})
	c, err := client.NewWithWatch(hub.Config, client.Options{Scheme: embed.Scheme()})
	require.NoError(t, err)
	f := &fleet.Fleet{Client: c, Options: embed.Options{Sandboxes: 2}}
	require.NoError(t, f.LabelSandboxes())
	return killableApp{newApp(t, f), hub}
}

func (k killableApp) kill() {
	k.t.Helper()
	k.hub.Kill()
	require.NoError(k.t, k.hub.Start(k.t.Context()))
}

// in reaches member-n through the hub.
func (k killableApp) in(n int) spot {
	config := rest.CopyConfig(k.hub.Config)
	config.Host += proxy.Path(fmt.Sprint("member-", n))
	c, err := client.New(config, client.Options{Scheme: embed.Scheme()})
	require.NoError(k.t, err)
	return spot{k.t, c, k.namespace}
}

func (k killableApp) pauseMember(name, pause string) {
	schedulingPatch(k.t, k.client, &corev1alpha1.FederatedCluster{ObjectMeta: metav1.ObjectMeta{Name: name}}, `{"spec": {"pause": `+pause+`}}`)
}

func TestARolloutSurvivesKillsOfTheHubAndMembersThatAreAway(t *testing.T) {
	t.Parallel()
	k := newKillableApp(t)
	policy := func(more, canary string) string { return stagedPolicy(more + canaryThenRest(canary, "")) }
	k.apply(policy("", ""), webAt("1"))
	k.awaitPhase(1, fleetv1alpha1.RolloutComplete)
	untouched := k.in(2).podUIDs("web")

	t.Log("a restart at rest writes nothing")
	atRest := k.awaitRollout()
	k.kill()
	// The command answers once the controller has gone over the unit.
	k.hub.Flotilla("rollout", "status", "deployment/web", "-n", k.namespace, "--kubeconfig", k.hub.Kubeconfig).Must(t)
	assert.Equal(t, atRest, k.awaitRollout())

	t.Log("an edit that is in no revision yet survives a kill, and goes no further than the canary")
	k.apply(policy("", "soak: 1h"), webAt("2"))
	k.kill()
	soaking := k.awaitPhase(2, fleetv1alpha1.RolloutProgressing, hasMembers("member-1=2/Soaking member-2=1/Waiting"))

	t.Log("a kill in a soak keeps its clock")
	k.kill()
	assert.Equal(t, untouched, k.in(2).podUIDs("web"))
	k.pauseMember("member-2", "{}")
	k.apply(policy("", "soak: 1s"))

	t.Log("a member that is paused is passed over, and catches up")
	complete := k.awaitPhase(2, fleetv1alpha1.RolloutComplete, hasMembers("member-1=2/Passed member-2=2/PassedOver"))
	assert.Equal(t, soaking.Status.Members[0].Since, complete.Status.Members[0].Since)
	assert.Equal(t, soaking.Status.Members[0].CompleteSince, complete.Status.Members[0].CompleteSince)
	awaitObject(k.in(2), "web", runsVersion("1"))
	k.pauseMember("member-2", "null")
	k.awaitRollout(hasMembers("member-1=2/Passed member-2=2/Passed"))
	awaitObject(k.in(2), "web", runsVersion("2"), isRolledOut)
	untouched = k.in(2).podUIDs("web")

	t.Log("a canary that is away waves nothing through")
	k.pauseMember("member-1", "{}")
	k.apply(policy("onFailure: Rollback, ", ""), crashingWebAt("3"), appConfigMap("added", "3"))
	k.awaitPhase(3, fleetv1alpha1.RolloutProgressing, hasMembers("member-1=2/PassedOver member-2=2/Waiting"))

	t.Log("a kill just as a rollback is ordered does not stop that")
	k.pauseMember("member-1", "null")
	k.awaitPhase(3, fleetv1alpha1.RolloutRolledBack, memberSays(1, health.ReasonCrashLoop))
	k.kill()
	k.awaitPhase(3, fleetv1alpha1.RolloutRolledBack, hasMembers("member-1=2/RolledBack member-2=2/Waiting"))
	awaitObject(k.in(1), "web", runsVersion("2"))
	awaitAbsent[corev1.ConfigMap](k.in(1), "added")

	t.Log("a canary that falls silent with the revision holds the rollout, and fails at its deadline")
	k.apply(policy("", "soak: 1h"), webAt("4"))
	k.awaitPhase(4, fleetv1alpha1.RolloutProgressing, hasMembers("member-1=4/Soaking member-2=2/Waiting"))
	failoverStop(t, k.fleet, "member-1", true)
	k.awaitPhase(4, fleetv1alpha1.RolloutProgressing, hasMembers("member-1=4/Updating member-2=2/Waiting"), memberSays(1, "", "silent"))
	k.apply(policy("deadline: 1s, ", "soak: 1h"))
	k.awaitPhase(4, fleetv1alpha1.RolloutFailed, hasMembers("member-1=4/Failed member-2=2/Waiting"), memberSays(1, stages.ReasonSilent))
	assert.Equal(t, untouched, k.in(2).podUIDs("web"))

	t.Log("an undo reaches it when it returns, and the status then says so")
	says := func(text string) rolloutCheck {
		return func(c *assert.CollectT, r *fleetv1alpha1.FleetRollout) { assert.Contains(c, r.Status.Message, text) }
	}
	k.requestRollout(fleetv1alpha1.ActionUndo)
	k.awaitPhase(4, fleetv1alpha1.RolloutRolledBack, says("Revision 2 has yet to reach member-1."))
	failoverStop(t, k.fleet, "member-1", false)
	k.awaitPhase(4, fleetv1alpha1.RolloutRolledBack, says("The fleet is back at revision 2."))
	awaitObject(k.in(1), "web", runsVersion("2"))
}
