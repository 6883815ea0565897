package schedule

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide/match"
)

// filter runs the built-in filters; the first rejection wins. Failover is the
// policy's and not a plugin, so no profile can switch it off.
func (p plugins) filter(w *workload, m *member) verdict {
	away := m.before.Reason == ReasonFailedOver && !m.ready && w.Policy.Failover != nil
	failedOver := verdict{ReasonFailedOver, "failed over while it was not ready"}
	for _, plugin := range p.filters {
		if plugin.filter == nil {
			continue
		}
		if v := plugin.filter(w, m); v.reason != "" && (!away || v.reason != ReasonNotReady) {
			return v
		}
	}
	if away || m.failed(w.Now) {
		return failedOver
	}
	return verdict{}
}

func filterAPIResources(w *workload, m *member) verdict {
	if m.serves(w) {
		return verdict{}
	}
	if !m.ready && len(m.Status.APIResourceTypes) == 0 {
		// Its APIs are unknown, which is not the same as missing.
		return filterReady(w, m)
	}
	return verdict{ReasonAPIMissing, fmt.Sprintf("does not serve %s %s", w.Source.GetAPIVersion(), w.Source.GetKind())}
}

func (m *member) serves(w *workload) bool {
	kind := w.Type.Spec.SourceType
	return slices.ContainsFunc(m.Status.APIResourceTypes, func(r corev1alpha1.APIResource) bool {
		return r.Kind == kind.Kind && r.Group == kind.Group && r.Version == kind.Version
	})
}

func filterTaints(_ *workload, m *member) verdict {
	switch t := m.taints; {
	case t.expired:
		return verdict{ReasonTainted, fmt.Sprintf("has had taint %s for longer than the policy tolerates", t.evicting.ToString())}
	case t.evicting != nil:
		return verdict{ReasonTainted, fmt.Sprintf("has taint %s, which the policy does not tolerate", t.evicting.ToString())}
	case t.cordoning != nil && !m.holds:
		return verdict{ReasonTainted, fmt.Sprintf("has taint %s, which the policy does not tolerate", t.cordoning.ToString())}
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

func filterAffinity(w *workload, m *member) verdict {
	if why := match.Selector(w.selector, m.FederatedCluster); why != "" {
		return verdict{ReasonLabelsMismatch, why}
	}
	if why := match.Terms(w.required, m.FederatedCluster); why != "" {
		return verdict{ReasonLabelsMismatch, why}
	}
	return verdict{}
}

func filterReady(_ *workload, m *member) verdict {
	if !m.ready && !m.holds {
		return verdict{ReasonNotReady, "not ready"}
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
	if slices.ContainsFunc(w.drains.evictedAt(w.Now), func(e eviction) bool { return e.Cluster == m.Name }) {
		return verdict{ReasonEvicted, "drained by annotation " + corev1alpha1.MigrationConfigurationAnnotation}
	}
	return verdict{}
}

func filterResources(w *workload, m *member) verdict {
	if m.holds {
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
	if !m.holds && katalystResource(w.request) != "" && katalystResource(m.Status.Resources.Allocatable) == "" {
		return verdict{ReasonInsufficientResources, "has no Katalyst resources"}
	}
	return verdict{}
}
