package placement

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/deliver"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// progress tells, for one pass, how far the copies of moving namespaces have come.
type progress struct {
	Config
	// swept holds the objects that each namespace's Placements send; nil until asked for.
	swept map[string][]corev1alpha1.GenericFederatedObject
}

// behind names the first object that keeps a namespace on its outgoing member.
func (p *progress) behind(namespace, outgoing, incoming string) string {
	if member := p.Catalog.Member(incoming); member == nil || !member.IsReady() {
		return "it is not ready"
	}
	member := p.Catalog.Member(outgoing)
	serving := member != nil && member.IsReady()
	for _, federated := range p.sweptIn(namespace) {
		ref := resource.SourceRef(federated)
		// What has finished, or is now kept on the hub, is never sent again.
		if source := p.Catalog.Source(ref); source == nil || source.GetDeletionTimestamp() != nil || resource.Finished(source) || resource.KeptOnHub(source) {
			continue
		}
		next, config := p.Deliverer.State(incoming, ref, federated), p.Catalog.Type(ref.GroupKind)
		switch {
		case next.Tried && next.Status != corev1alpha1.ClusterPropagationOK && next.Message != "":
			return fmt.Sprintf("%s %s cannot be applied (%s)", ref.Kind, ref.Name, strings.TrimSuffix(next.Message, "."))
		case !next.Current() || !resource.IsPlaced(federated.GetSpec(), incoming):
			return fmt.Sprintf("%s %s is not applied yet", ref.Kind, ref.Name)
		case config != nil && config.Spec.PathDefinition.ReadyReplicasStatus != "":
			if !replaces(next.Copy.Decode(), p.Deliverer.State(outgoing, ref, federated), serving, config.Spec.PathDefinition) {
				return fmt.Sprintf("%s %s has too few ready replicas", ref.Kind, ref.Name)
			}
		}
	}
	return ""
}

// replaces reports whether a workload's new copy serves as much as its old one.
func replaces(next *unstructured.Unstructured, old deliver.CopyState, serving bool, paths corev1alpha1.PathDefinition) bool {
	needed := resource.CountAt(next, paths.ReplicasSpec)
	switch {
	case !serving:
		needed = 0
	case old.Copy != nil:
		needed = min(needed, resource.CountAt(old.Copy.Decode(), paths.ReadyReplicasStatus))
	case old.Tried && old.Status != corev1alpha1.ClusterPropagationOK:
		needed = 0
	}
	// Otherwise the old copy is not known yet, as after a restart, and may be serving in full.
	observed := resource.CountAt(next, "status.observedGeneration")
	// A custom resource need not report a generation.
	current := observed >= next.GetGeneration() || observed == 0 && next.GroupVersionKind().Group != "apps"
	return current && resource.CountAt(next, paths.ReadyReplicasStatus) >= needed
}

func (p *progress) sweptIn(namespace string) []corev1alpha1.GenericFederatedObject {
	if p.swept != nil {
		return p.swept[namespace]
	}
	p.swept = map[string][]corev1alpha1.GenericFederatedObject{}
	all := p.Catalog.AllFederated()
	slices.SortFunc(all, func(a, b corev1alpha1.GenericFederatedObject) int {
		return cmp.Or(cmp.Compare(a.GetName(), b.GetName()), cmp.Compare(a.GetNamespace(), b.GetNamespace()))
	})
	for _, federated := range all {
		spec := federated.GetSpec()
		if spec.Binding != nil && spec.Binding.Via == corev1alpha1.BoundByPlacement && !resource.DryRun(federated) && len(resource.PlacedBy(spec, corev1alpha1.PlacementController)) > 0 {
			p.swept[spec.Binding.Namespace] = append(p.swept[spec.Binding.Namespace], federated)
		}
	}
	return p.swept[namespace]
}
