package overview

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/health"
)

// staged puts the Deployment in a unit whose revision 2 is in this phase. entry is the rest of oslo's.
func (h *stored) staged(t *testing.T, phase, entry string) {
	h.federated.Spec.Rollout = &corev1alpha1.RolloutMembership{Namespace: "shop", Policy: corev1alpha1.PolicyReference{Kind: "PropagationPolicy", Namespace: "shop", Name: "main"}}
	h.add(parse[fleetv1alpha1.FleetRollout](t, `{metadata: {namespace: shop, name: main}, spec: {policy: {kind: PropagationPolicy, namespace: shop, name: main}},
		status: {phase: `+phase+`, message: "Of deployment/web.", revision: 2, stages: [{name: all, state: Waiting}], members: [{cluster: oslo, uid: "", stage: all, `+entry+`}]}}`))
}

func TestAMemberThatWaitsForItsTurnIsNoProblem(t *testing.T) {
	for phase, tt := range map[string]struct {
		health   Health
		problems []string
	}{
		"Progressing":        {Progressing, nil},
		"WaitingForApproval": {Progressing, nil},
		"Paused":             {Progressing, nil},
		"Failed":             {Degraded, []string{"main RolloutFailed"}},
		"RolledBack":         {Degraded, []string{"main RolloutRolledBack"}},
	} {
		t.Run(phase, func(t *testing.T) {
			hub := healthyHub(t)
			hub.staged(t, phase, "revision: 1, state: Waiting")
			entry := &hub.federated.Status.Clusters[0]
			entry.Status, entry.Revision = corev1alpha1.WaitingForTurn, 1
			s := hub.state(t)
			f := s.Fleet()
			assert.Equal(t, tt.problems, reasons(f.Problems))
			assert.Equal(t, tt.problems, reasons(s.Diagnose(web).Problems))
			assert.Equal(t, tt.health, f.Workloads[0].Health)
			assert.Equal(t, []Copy{{Member: "oslo", Health: Healthy, Replicas: &Replicas{2, 2}, Revision: 1, Waiting: true}}, f.Workloads[0].Copies)
			require.Len(t, f.Rollouts, 1)
			assert.Equal(t, []Stage{{Name: "all", State: "Waiting", Members: []StageMember{{Name: "oslo", Revision: 1, State: "Waiting"}}}}, f.Rollouts[0].Stages)
		})
	}
}

func TestTheFaultThatStoppedARolloutIsNotListedTwice(t *testing.T) {
	for name, tt := range map[string]struct {
		phase, fault string
		want         []string
	}{
		"the fault":                      {"Failed", health.ReasonCrashLoop, []string{"main RolloutFailed"}},
		"another fault":                  {"Failed", health.ReasonOOMKilled, []string{"main RolloutFailed", "web " + health.ReasonOOMKilled}},
		"a fault that the rollout bears": {"Complete", health.ReasonCrashLoop, []string{"web " + health.ReasonCrashLoop}},
	} {
		t.Run(name, func(t *testing.T) {
			hub := healthyHub(t)
			hub.staged(t, tt.phase, "revision: 2, state: Failed, reason: "+health.ReasonCrashLoop)
			hub.federated.Status.Clusters[0].Problems = []corev1alpha1.CopyProblem{{Reason: tt.fault, Message: "why"}}
			assert.Equal(t, tt.want, reasons(hub.state(t).Fleet().Problems))
		})
	}
}
