package overview

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/deliver"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/member"
)

// MemberOf describes a member.
func MemberOf(cluster *corev1alpha1.FederatedCluster) Member {
	resources := cluster.Status.Resources
	m := Member{
		Name: cluster.Name, Health: Healthy, Version: cluster.Status.KubernetesVersion, Connection: string(cmp.Or(cluster.Spec.Connection, corev1alpha1.ConnectionDirect)),
		Simulated: cluster.Status.Simulated, Labels: cluster.Labels, Nodes: ptr.Deref(resources.SchedulableNodes, 0),
		MilliCPU:    Capacity{resources.Allocatable.Cpu().MilliValue(), resources.Available.Cpu().MilliValue()},
		MemoryBytes: Capacity{resources.Allocatable.Memory().Value(), resources.Available.Memory().Value()},
	}
	if health.IsSandbox(cluster) {
		m.Connection = "Sandbox"
	}
	for _, taint := range cluster.Spec.Taints {
		m.Taints = append(m.Taints, taint.ToString())
		m.Drained = m.Drained || taint.Key == corev1alpha1.DrainTaint
	}

	if pause := cluster.Spec.Pause; pause != nil {
		m.Paused, m.PauseReason = true, pause.Reason
	}
	if reason, since := health.Behind(cluster); reason != "" && cluster.IsJoined() {
		m.BehindSince = since.UTC()
	}
	switch failed := failedCondition(cluster); {
	case failed != nil:
		m.Health, m.Message = Failed, failed.Message
		if failed.Type == corev1alpha1.ClusterReady && resources.SchedulableNodes != nil {
			m.StaleSince = failed.LastTransitionTime.UTC()
		}
	case !health.MemberReady(cluster):
		m.Health, m.Message = Progressing, "The hub has not heard from it yet."
	case cluster.DeletionTimestamp != nil:
		m.Message = "It is being unjoined."
	}
	return m
}

func failedCondition(cluster *corev1alpha1.FederatedCluster) *corev1alpha1.ClusterCondition {
	for _, kind := range []corev1alpha1.ClusterConditionType{corev1alpha1.ClusterJoined, corev1alpha1.ClusterReady, corev1alpha1.ClusterNodesReady} {
		if c := cluster.Condition(kind); c != nil && c.Status != corev1.ConditionTrue {
			return c
		}
	}
	return nil
}

func memberProblems(cluster *corev1alpha1.FederatedCluster) []Problem {
	ref := RefTo(MemberKind, "", cluster.Name)
	// A pause is listed once, and not for each object that waits, so that it is not forgotten.
	var problems []Problem
	if cluster.Spec.Pause != nil {
		problems = append(problems, Problem{Warning, ref, cluster.Name, string(corev1alpha1.ClusterPaused), member.DescribePause(cluster)})
	}
	if c := failedCondition(cluster); c != nil {
		state := "is not ready"
		if c.Type == corev1alpha1.ClusterJoined {
			state = "has not joined"
		}
		problems = slices.Insert(problems, 0, Problem{Error, ref, cluster.Name, c.Reason, fmt.Sprintf("%s %s: %s", cluster.Name, state, c.Message)})
		if c.Type != corev1alpha1.ClusterNodesReady {
			return problems // Its other conditions are out of date.
		}
	}
	for _, c := range cluster.Status.Conditions {
		wrong := corev1.ConditionFalse
		if c.Type == deliver.ConditionUnknownCopies {
			wrong = corev1.ConditionTrue
		}
		toldElsewhere := slices.Contains([]corev1alpha1.ClusterConditionType{
			corev1alpha1.ClusterOffline, corev1alpha1.ClusterPaused, corev1alpha1.ClusterNodesReady, member.ConditionAPIsDiscovered,
			member.ConditionPendingRemovals, member.ConditionOwedJobs,
		}, c.Type)
		if c.Status == wrong && !toldElsewhere {
			problems = append(problems, Problem{Warning, ref, cluster.Name, c.Reason, c.Message})
		}
	}
	return problems
}

// discoveryProblems has one if a member does not say whether it serves a kind that the hub propagates.
// An API that the hub has no use for, as that of a metrics server, may fail without harm.
func (s *State) discoveryProblems(cluster *corev1alpha1.FederatedCluster) []Problem {
	c := cluster.Condition(member.ConditionAPIsDiscovered)
	if c == nil || !health.MemberReady(cluster) {
		return nil
	}
	for _, config := range s.Types {
		if member.Undiscovered(cluster, config.GVK().GroupVersion()) {
			return []Problem{{Warning, RefTo(MemberKind, "", cluster.Name), cluster.Name, c.Reason, c.Message}}
		}
	}
	return nil
}
