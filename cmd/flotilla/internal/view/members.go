package view

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/deliver"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/member"
)

func memberOf(cluster *corev1alpha1.FederatedCluster) Member {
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
	for _, kind := range []corev1alpha1.ClusterConditionType{corev1alpha1.ClusterJoined, corev1alpha1.ClusterReady} {
		if c := cluster.Condition(kind); c != nil && c.Status != corev1.ConditionTrue {
			return c
		}
	}
	return nil
}

func memberProblems(cluster *corev1alpha1.FederatedCluster) []Problem {
	ref := refTo(memberKind, "", cluster.Name)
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
		return slices.Insert(problems, 0, Problem{Error, ref, cluster.Name, c.Reason, fmt.Sprintf("%s %s: %s", cluster.Name, state, c.Message)})
	}
	for _, c := range cluster.Status.Conditions {
		wrong := corev1.ConditionFalse
		if c.Type == deliver.ConditionUnknownCopies {
			wrong = corev1.ConditionTrue
		}
		if c.Status == wrong && c.Type != corev1alpha1.ClusterOffline && c.Type != corev1alpha1.ClusterPaused {
			problems = append(problems, Problem{Warning, ref, cluster.Name, c.Reason, c.Message})
		}
	}
	return problems
}

func (s *state) explainMember(cluster *corev1alpha1.FederatedCluster) *Explanation {
	m := memberOf(cluster)
	var runs []string
	for _, o := range s.objects {
		if o.runsPods && slices.Contains(o.placed, m.Name) {
			runs = append(runs, o.source().Key())
		}
	}
	state := map[Health]string{Healthy: "ready", Failed: "not ready", Progressing: "joining"}[m.Health]
	if m.Drained {
		state += " and drained"
	}
	if m.Paused {
		state += " and paused"
	}
	e := &Explanation{Health: m.Health, Summary: fmt.Sprintf("%s is %s, with %s.", m.Name, state, plural(len(runs), "workload")), Problems: memberProblems(cluster)}

	var labels, conditions []string
	for _, key := range slices.Sorted(maps.Keys(m.Labels)) {
		labels = append(labels, key+"="+m.Labels[key])
	}
	for _, c := range cluster.Status.Conditions {
		conditions = append(conditions, fmt.Sprintf("%s=%s: %s", c.Type, c.Status, c.Message))
	}
	if len(runs) > 0 {
		e.note("Workloads", shortList(runs))
	}
	e.note("Conditions", conditions...)
	e.note("Labels", labels...)
	e.note("Taints", m.Taints...)
	switch {
	case m.Health != Healthy:
		e.next("To see how the hub reaches it:", refTo(memberKind, "", m.Name).kubectl("get", "-o", "yaml"))
	case m.Paused:
		e.next("To see what waits for it:", ShellWords("flotilla", "resume", m.Name, "--dry-run"))
	case m.Drained:
		e.next("To give it work again:", ShellWords("flotilla", "uncordon", m.Name))
	default:
		e.next("To look inside:", ShellWords("kubectl", "--context", m.Name, "get", "pods", "-A"))
	}
	return e
}
