package choose

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// SentWith returns the namespace with which Placements sent an object, and the members where they
// did, even if they no longer select it. federated may be nil. A started Job that stayed behind is in none.
func SentWith(federated corev1alpha1.GenericFederatedObject) (namespace string, members sets.Set[string]) {
	if federated == nil {
		return "", nil
	}
	spec := federated.GetSpec()
	binding := cmp.Or(spec.LostBinding, spec.Binding)
	startedJob := slices.ContainsFunc(spec.Pinned, func(pin corev1alpha1.Pin) bool { return pin.Reason == corev1alpha1.PinnedByJob })
	if binding == nil || binding.Via != corev1alpha1.BoundByPlacement || startedJob || resource.DryRun(federated) {
		return "", nil
	}
	return binding.Namespace, resource.PlacedBy(spec, corev1alpha1.PlacementController)
}

// objectsOf returns the federated objects in a namespace, and those that are sent with it.
func (p *planner) objectsOf(namespace string) []corev1alpha1.GenericFederatedObject {
	if p.objects == nil {
		p.objects = map[string][]corev1alpha1.GenericFederatedObject{}
		for _, federated := range p.Federated() {
			sentWith, _ := SentWith(federated)
			name := cmp.Or(sentWith, federated.GetNamespace())
			p.objects[name] = append(p.objects[name], federated)
		}
	}
	return p.objects[namespace]
}

// runsIn reports whether a member has anything that Placements sent with a namespace, finished Jobs aside.
func (p *planner) runsIn(namespace, member string) bool {
	return slices.ContainsFunc(p.objectsOf(namespace), func(federated corev1alpha1.GenericFederatedObject) bool {
		if _, members := SentWith(federated); !members.Has(member) {
			return false
		}
		source := p.Source(resource.SourceRef(federated))
		return source == nil || !resource.Finished(source)
	})
}
