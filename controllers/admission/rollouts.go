package admission

import (
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/authentication/user"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/admission/typed"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/decide/stages"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

var rolloutResources = []string{"fleetrollouts", "fleetrevisions", "revisiontemplates"}

// guardRollouts lets users edit a FleetRollout's spec, and no other part of a rollout's record. The hub writes
// what that holds to members unchecked, and an owner or a finalizer would decide when the record goes.
func guardRollouts(a admission.Attributes) error {
	written := a.GetResource().GroupResource()
	if written.Group != fleetv1alpha1.GroupName || !slices.Contains(rolloutResources, written.Resource) || a.GetUserInfo().GetName() == user.APIServerUser {
		return nil
	}
	next, _ := a.GetObject().(*unstructured.Unstructured)
	if old, _ := a.GetOldObject().(*unstructured.Unstructured); old != nil && next != nil && onlySteers(old, next) {
		return nil
	}
	return apierrors.NewForbidden(written, a.GetName(), errors.New(
		`only the hub writes the record of a rollout: to steer one, edit the spec of its FleetRollout, or use "flotilla rollout"`))
}

// onlySteers also allows labels, annotations and the removal of finalizers.
func onlySteers(old, next *unstructured.Unstructured) bool {
	same := equality.Semantic.DeepEqual
	specAllowed := old.GetKind() == resource.RolloutKind.Kind || same(old.Object["spec"], next.Object["spec"])
	addsFinalizer := !sets.New(old.GetFinalizers()...).HasAll(next.GetFinalizers()...)
	return specAllowed && !addsFinalizer && same(old.Object["status"], next.Object["status"]) && same(old.GetOwnerReferences(), next.GetOwnerReferences())
}

// unfinished describes a unit's rollout if some member may lack its latest revision, and is "" otherwise.
func (h *hubState) unfinished(unit resource.Ref) string {
	rollout := h.Rollout(unit)
	if !stages.Unfinished(rollout) {
		return ""
	}
	return fmt.Sprintf("FleetRollout %s is %s", unit.Key(), rollout.Status.Phase)
}

// switchOffWarnings name the rollouts that a policy cuts short by losing its strategy.
func (h *hubState) switchOffWarnings(r *typed.Request[corev1alpha1.PropagationPolicy], users []corev1alpha1.GenericFederatedObject) (warnings []string) {
	if r.Object.Spec.Rollout != nil {
		return nil
	}
	units := sets.New[resource.Ref]()
	for _, federated := range users {
		if unit, staged := resource.UnitOf(federated); staged && *federated.GetSpec().Binding.Policy == federated.GetSpec().Rollout.Policy {
			units.Insert(unit)
		}
	}
	for unit := range units {
		if state := h.unfinished(unit); state != "" {
			warnings = append(warnings, state+". Without spec.rollout, its latest revision goes to every member at once.")
		}
	}
	return firstFew(warnings, "rollout", "rollouts")
}

// stagingWarnings say that a source skips the stages, where the user may not have meant that. stored may be nil.
func (h *hubState) stagingWarnings(source metav1.Object, stored corev1alpha1.GenericFederatedObject, result decide.Result) []string {
	if _, asked := source.GetAnnotations()[corev1alpha1.RolloutAnnotation]; asked || result.Object.GetSpec().Rollout != nil {
		return nil
	}
	if result.Unstaged == decide.UnstagedWithoutNamespace {
		return []string{unstagedWarning(resource.SourceRef(result.Object))}
	}
	if unit, staged := resource.UnitOf(stored); staged && h.unfinished(unit) != "" {
		return []string{h.unfinished(unit) + ". This object leaves it, so its latest version goes to every member at once."}
	}
	return nil
}

func unstagedWarning(ref resource.Ref) string {
	return fmt.Sprintf("Changes to %s %s skip the stages, since %s. To accept that, annotate it %s=%s.", ref.Kind, ref.Name, decide.UnstagedWithoutNamespace, corev1alpha1.RolloutAnnotation, corev1alpha1.RolloutImmediate)
}

// keptUntilTurn is a sentence to follow one about a deletion. It is "" if the federated object, which may be nil, is in no unit.
func keptUntilTurn(stored corev1alpha1.GenericFederatedObject) string {
	unit, staged := resource.UnitOf(stored)
	if !staged || resource.SourceRef(stored).GroupKind == resource.JobKind {
		return ""
	}
	return fmt.Sprintf(" Each keeps it until its turn in FleetRollout %s, unless the rest of the application is deleted too.", unit.Name)
}
