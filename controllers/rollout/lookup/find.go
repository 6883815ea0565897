package lookup

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/catalog"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

func find(hub *catalog.Catalog, q Question) Answer {
	switch q.Object.GroupKind {
	case resource.RolloutKind:
		return ifUnitExists(hub, q.Object, "")
	case corev1alpha1.Kind("PropagationPolicy"), corev1alpha1.Kind("ClusterPropagationPolicy"):
		policy := corev1alpha1.PolicyReference{Kind: q.Object.Kind, Namespace: q.Object.Namespace, Name: q.Object.Name}
		whyNot := "it binds nothing that is staged in namespace " + q.Namespace
		if spec := hub.PropagationPolicy(policy.Namespace, policy.Name); spec != nil && spec.Rollout == nil {
			whyNot = "it has no spec.rollout, so changes go to every member at once"
		}
		return ifUnitExists(hub, resource.UnitRef(q.Namespace, policy), whyNot)
	}

	federated, source := hub.Federated(q.Object), hub.Source(q.Object)
	if unit, staged := resource.UnitOf(federated); staged {
		return Answer{Namespace: unit.Namespace, Name: unit.Name}
	}
	if source != nil {
		return Answer{WhyNot: whyNotStaged(hub, source, federated)}
	}
	// Deleting an object is a change like any other, which its user may want to follow or undo.
	if revisions := hub.RevisionsListing(q.Object); len(revisions) > 0 {
		last := slices.MaxFunc(revisions, func(a, b *fleetv1alpha1.FleetRevision) int { return resource.CompareAge(a, b) })
		return ifUnitExists(hub, resource.UnitRef(last.Namespace, last.Spec.Policy), "")
	}
	return Answer{WhyNot: "its kind is not sent to members"}
}

func ifUnitExists(hub *catalog.Catalog, unit resource.Ref, whyNot string) Answer {
	if hub.Rollout(unit) == nil && len(hub.InUnit(unit)) == 0 {
		return Answer{WhyNot: whyNot}
	}
	return Answer{Namespace: unit.Namespace, Name: unit.Name}
}

// whyNotStaged explains a source whose federated object, which may be nil, is in no unit.
func whyNotStaged(hub *catalog.Catalog, source *unstructured.Unstructured, federated corev1alpha1.GenericFederatedObject) string {
	switch {
	case source.GroupVersionKind().GroupKind() == resource.NamespaceKind:
		return "a namespace is never staged"
	case federated == nil:
		return "nothing sends it to any member"
	case source.GetAnnotations()[corev1alpha1.RolloutAnnotation] == corev1alpha1.RolloutImmediate:
		return fmt.Sprintf("it is annotated %s=%s", corev1alpha1.RolloutAnnotation, corev1alpha1.RolloutImmediate)
	case resource.DryRun(federated):
		return "it is a dry run"
	}
	binding := federated.GetSpec().Binding
	switch {
	case binding != nil && binding.Via == corev1alpha1.BoundByPlacement:
		return "a Placement sends it, and only a policy has stages"
	case (binding == nil || binding.Policy == nil) && len(federated.GetSpec().Follows) > 0:
		return "nothing that it follows is in one"
	case binding == nil || binding.Policy == nil:
		return "no policy binds it"
	}
	policy := binding.Policy
	switch spec := hub.PropagationPolicy(policy.Namespace, policy.Name); {
	case spec == nil:
		return fmt.Sprintf("its %s %s does not exist", policy.Kind, policy.Name)
	case spec.Rollout == nil:
		return fmt.Sprintf("its %s %s has no spec.rollout, so changes go to every member at once", policy.Kind, policy.Name)
	case source.GetNamespace() == "":
		return "it is cluster-scoped, and goes along with no namespace, Helm release or workload that is staged"
	case resource.RunsOnce(source):
		return "it is a test or delete hook, a CronJob's run, or a Job from before its policy had spec.rollout"
	}
	return "it is a test or delete hook, or is held back by a problem that \"flotilla explain\" shows"
}
