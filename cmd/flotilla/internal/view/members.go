package view

import (
	"fmt"
	"maps"
	"slices"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/overview"
)

func (s state) explainMember(cluster *corev1alpha1.FederatedCluster) *Explanation {
	m := overview.MemberOf(cluster)
	var runs []string
	for _, o := range s.Decoded {
		if o.RunsPods && slices.Contains(o.Placed, m.Name) {
			runs = append(runs, o.Source().Key())
		}
	}
	state := map[overview.Health]string{overview.Healthy: "ready", overview.Failed: "not ready", overview.Progressing: "joining"}[m.Health]
	if m.Drained {
		state += " and drained"
	}
	if m.Paused {
		state += " and paused"
	}
	e := &Explanation{Health: m.Health, Summary: fmt.Sprintf("%s is %s, with %s.", m.Name, state, plural(len(runs), "workload"))}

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
	e.note("Behind", s.memberBehindLines(m.Name)...)
	e.note("Conditions", conditions...)
	e.note("Labels", labels...)
	e.note("Taints", m.Taints...)
	switch {
	case health.MemberReady(cluster) && health.LacksReadyNodes(cluster):
		e.next("To see what its nodes wait for:", ShellWords("kubectl", "--context", m.Name, "describe", "nodes"))
	case m.Health != overview.Healthy:
		e.next("To see how the hub reaches it:", kubectl(overview.RefTo(overview.MemberKind, "", m.Name), "get", "-o", "yaml"))
	case m.Paused:
		e.next("To see what waits for it:", ShellWords("flotilla", "resume", m.Name, "--dry-run"))
	case m.Drained:
		e.next("To give it work again:", ShellWords("flotilla", "uncordon", m.Name))
	default:
		e.next("To look inside:", ShellWords("kubectl", "--context", m.Name, "get", "pods", "-A"))
	}
	return e
}
