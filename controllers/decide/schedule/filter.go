package schedule

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/health"
)

// filter runs the built-in filters; the first rejection wins. Failover is the
// policy's and not a plugin, so no profile can switch it off.
func (p plugins) filter(w *workload, m *member) verdict {
	// Where every fitting member gets a copy, so does one without a ready node: the object may be its network plugin.
	avoided := m.lacksNodes && w.choosesAmongMembers()
	stillFailed := m.before.Reason == ReasonFailedOver && (!m.ready || avoided) && w.Policy.Failover != nil
	for _, plugin := range p.filters {
		if plugin.filter == nil {
			continue
		}
		// A member that was failed over keeps that reason, and not NotReady, until it is Ready again.
		if v := plugin.filter(w, m); v.reason != "" && (!stillFailed || v.reason != ReasonNotReady) {
			return v
		}
	}
	if stillFailed || m.failed(w.Now) {
		return verdict{ReasonFailedOver, "failed over while it was not ready"}
	}
	if avoided && !m.running {
		return noReadyNodeVerdict
	}
	return verdict{}
}

func filterAPIResources(w *workload, m *member) verdict {
	// When a type config follows its CRD to a new version, a member that has only the old one keeps its copy.
	sameKind := func(r corev1alpha1.APIResource) bool { return r.GVK().GroupKind() == w.Type.GVK().GroupKind() }
	// So does one whose new cluster may have yet to get the CRD.
	keepsCopy := m.before.Chosen && (slices.ContainsFunc(m.Status.APIResourceTypes, sameKind) || health.JustReplaced(m.FederatedCluster))
	if m.serves(w) || keepsCopy {
		return verdict{}
	}
	if !m.ready && len(m.Status.APIResourceTypes) == 0 {
		// Its APIs are unknown, which is not the same as missing.
		return filterReady(w, m)
	}
	return verdict{ReasonAPIMissing, fmt.Sprintf("does not serve %s %s", w.Source.GetAPIVersion(), w.Source.GetKind())}
}

// serves reports whether the member has the workload's kind in the type config's version.
func (m *member) serves(w *workload) bool {
	return slices.ContainsFunc(m.Status.APIResourceTypes, func(r corev1alpha1.APIResource) bool { return r.GVK() == w.Type.GVK() })
}

func filterTaints(_ *workload, m *member) verdict {
	switch t := m.taints; {
	case t.expired:
		return verdict{ReasonTainted, fmt.Sprintf("has had taint %s for longer than the policy tolerates", t.noExecute.ToString())}
	case t.noExecute != nil, t.noSchedule != nil && !m.running:
		return verdict{ReasonTainted, fmt.Sprintf("has taint %s, which the policy does not tolerate", cmp.Or(t.noExecute, t.noSchedule).ToString())}
	}
	return verdict{}
}

func filterPlacement(w *workload, m *member) verdict {
	listed := func(p corev1alpha1.DesiredPlacement) bool { return p.Cluster == m.Name }
	if len(w.placements) > 0 && !slices.ContainsFunc(w.placements, listed) {
		return verdict{ReasonNotInPlacement, "not in the placement list"}
	}
	return verdict{}
}

// filterAffinity passes an unmatched member, so that its labels hide no failure or taint. place deals with it.
func filterAffinity(_ *workload, m *member) verdict {
	if m.mismatch != "" && !m.unmatched {
		return verdict{ReasonLabelsMismatch, m.mismatch}
	}
	return verdict{}
}

var notReadyVerdict = verdict{ReasonNotReady, "not ready"}

// filterReady passes a member that is away where every fitting member gets a copy, so that it can catch up when it returns.
func filterReady(w *workload, m *member) verdict {
	catchesUp := !w.choosesAmongMembers() && len(m.Status.APIResourceTypes) > 0
	if !m.ready && !m.running && !catchesUp {
		return notReadyVerdict
	}
	return verdict{}
}

func filterTerminating(_ *workload, m *member) verdict {
	if m.DeletionTimestamp != nil {
		return verdict{ReasonTerminating, "leaving the fleet"}
	}
	return verdict{}
}

func filterEvicted(w *workload, m *member) verdict {
	if slices.ContainsFunc(w.manual.evictedAt(w.Now), func(e eviction) bool { return e.Cluster == m.Name }) {
		return verdict{ReasonEvicted, "drained by annotation " + corev1alpha1.MigrationConfigurationAnnotation}
	}
	return verdict{}
}

func filterResources(w *workload, m *member) verdict {
	if m.running {
		return verdict{}
	}
	for _, name := range slices.Sorted(maps.Keys(w.request)) {
		counted := name == corev1.ResourceCPU || name == corev1.ResourceMemory || strings.Contains(string(name), "/")
		needed := w.request[name]
		if _, available := m.capacity(w, name); counted && needed.Sign() > 0 && available.Cmp(needed) < 0 {
			return verdict{ReasonInsufficientResources, fmt.Sprintf("has less free %s than the %s that one pod needs", name, needed.String())}
		}
	}
	return verdict{}
}

func filterKatalyst(w *workload, m *member) verdict {
	if !m.running && katalystResource(w.request) != "" && katalystResource(m.Status.Resources.Allocatable) == "" {
		return verdict{ReasonInsufficientResources, "has no Katalyst resources"}
	}
	return verdict{}
}
