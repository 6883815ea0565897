package deliver

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// withAdditions gives an outcome the notice of what others have added to a workload's copy, or clears it.
func withAdditions(o outcome, t task, live *unstructured.Unstructured) outcome {
	return o.withNotice(health.ReasonWorkloadExtended, decide.DescribeGrants(t.Additions(live).Standing))
}

// needsManagers reports whether a cached copy has additions, whose authors only the member can name.
func needsManagers(t task, cached *unstructured.Unstructured) bool {
	found := t.Additions(cached)
	return len(found.Standing)+len(found.Injected) > 0
}

// announceInjected tells once of what a member's admission has put in a new Pod.
func (s *session) announceInjected(t task, created *unstructured.Unstructured) {
	if t.ref.GroupKind != resource.PodKind {
		return
	}
	if text := decide.DescribeGrants(t.Additions(created).Injected); text != "" {
		s.event(t, corev1.EventTypeWarning, "PodInjected", "Create", "%s: %.700s", t.Member, text)
	}
}
