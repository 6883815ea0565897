package rollup_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"

	"github.com/flotilla-sh/flotilla/controllers/status/rollup"
)

// skipLast stops waiting for the last member.
func skipLast(in rollup.Input) rollup.Input {
	last := len(in.Reports) - 1
	in.Reports, in.Skipped = in.Reports[:last], in.Reports[last:]
	return in
}

func TestToolsReadTheHubAsIfASkippedMemberWereNotThere(t *testing.T) {
	for name, kind := range waitedOn {
		t.Run(name, func(t *testing.T) {
			for current := range kind.states {
				alone := kind.fleetIn(t, current)
				status[map[string]any](t, alone)
				check := func(skipped string) {
					in := skipLast(kind.fleetIn(t, current, skipped))
					status[map[string]any](t, in)
					assert.Equal(t, kstatusOf(t, alone.Source), kstatusOf(t, in.Source), "%s beside a skipped one that is %s", current, skipped)
					assert.Equal(t, argoHealth(alone.Source), argoHealth(in.Source), "%s beside a skipped one that is %s", current, skipped)
				}
				check(away)
				for skipped := range kind.states {
					check(skipped)
				}
			}
		})
	}
}

func TestADeploymentNamesTheMembersThatItDoesNotWaitFor(t *testing.T) {
	s := status[appsv1.DeploymentStatus](t, skipLast(input(t, deployment, "spec: {replicas: 3}", counts(3, 3, 3, 3, 2), "")))
	assert.Equal(t, "Every member that is not behind runs the current version. Not waiting for m1.", s.Conditions[1].Message)
}

func TestASkippedMemberKeepsItsAddressAndItsVolume(t *testing.T) {
	at := func(host string) string { return "status: {loadBalancer: {ingress: [{hostname: " + host + "}]}}" }
	service := status[corev1.ServiceStatus](t, skipLast(input(t, "apiVersion: v1, kind: Service", "spec: {type: LoadBalancer}", at("a"), at("b"))))
	assert.Equal(t, []corev1.LoadBalancerIngress{{Hostname: "a"}, {Hostname: "b"}}, service.LoadBalancer.Ingress)

	claim := skipLast(input(t, "apiVersion: v1, kind: PersistentVolumeClaim", "status: {phase: Bound}", "status: {phase: Pending}", ""))
	claim.Skipped[0].Used = true
	assert.Equal(t, corev1.ClaimBound, status[corev1.PersistentVolumeClaimStatus](t, claim).Phase)

	volume := skipLast(input(t, "apiVersion: v1, kind: PersistentVolume", "status: {phase: Bound}", "status: {phase: Available}", ""))
	assert.Equal(t, corev1.VolumeBound, status[corev1.PersistentVolumeStatus](t, volume).Phase)
}

func TestABudgetIsObservedWithoutASkippedMemberButGuardsItsPods(t *testing.T) {
	in := skipLast(input(t, budget, "", needsTwo(3), ""))
	s := status[policyv1.PodDisruptionBudgetStatus](t, in)
	assert.EqualValues(t, 2, s.ObservedGeneration)
	assert.EqualValues(t, 1, s.DisruptionsAllowed)
	in.GuardsPods = true
	assert.Zero(t, status[policyv1.PodDisruptionBudgetStatus](t, in).DisruptionsAllowed)
}

func TestAPodsEndStandsWhenASkippedMemberReturnsWithItRunning(t *testing.T) {
	all := input(t, "apiVersion: v1, kind: Pod", "", "status: {phase: Succeeded}", "status: {phase: Running}")
	assert.Equal(t, corev1.PodSucceeded, status[corev1.PodStatus](t, skipLast(all)).Phase)
	assert.Equal(t, corev1.PodSucceeded, status[corev1.PodStatus](t, all).Phase)
}
