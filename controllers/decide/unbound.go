package decide

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// LostBinding returns what placed a source's copies, if that no longer binds it and the user has chosen nothing
// in its place. A label that names no policy binds nothing. binding is the source's present one, and stored may be nil.
func LostBinding(world HubState, binding corev1alpha1.Binding, stored corev1alpha1.GenericFederatedObject) *corev1alpha1.Binding {
	if stored == nil || resource.SourceRef(stored).GroupKind == resource.NamespaceKind || resource.DryRun(stored) {
		return nil
	}
	previous := stored.GetSpec()
	last := previous.LostBinding
	switch policy := binding.Policy; {
	case fallsBack(binding, stored):
		last = cmp.Or(last, previous.Binding)
	case policy != nil && world.PropagationPolicy(policy.Namespace, policy.Name) == nil:
		last = &binding
	case binding.Via != "":
		return nil
	case orZero(last).Via == "" && orZero(previous.Binding).Via != "":
		last = previous.Binding
	}
	if last == nil || len(union(ownMembers(previous))) == 0 {
		return nil
	}
	return &corev1alpha1.Binding{Via: last.Via, Namespace: last.Namespace, Policy: last.Policy}
}

// withdrawOrdered reports whether the user has asked for unbound copies to be removed: on the source,
// on its namespace, or on the namespace that used to bind it.
func (f *federation) withdrawOrdered(formerNamespace string) bool {
	if corev1alpha1.AnnotationIsTrue(f.source.GetAnnotations(), corev1alpha1.WithdrawAnnotation) {
		return true
	}
	return slices.ContainsFunc([]string{f.ref.Namespace, formerNamespace}, func(name string) bool {
		return name != "" && corev1alpha1.AnnotationIsTrue(orZero(f.world.Namespace(name)).Annotations, corev1alpha1.WithdrawAnnotation)
	})
}

// reportUnbound says what a source has lost, and gives both ways out.
func (f *federation) reportUnbound(lost *corev1alpha1.Binding, binding corev1alpha1.Binding, leaders leaders, frozen sets.Set[string]) {
	if lost == nil {
		return
	}
	if binding.Policy != nil && sameBinding(binding, *lost) {
		f.problems = append(f.problems, missing(ReasonPolicyNotFound, *binding.Policy, f.world))
		return
	}
	effect := "its copies in " + memberNames(frozen) + " stay and get no edits"
	if len(frozen) == 0 {
		effect = "its copies get edits only for as long as something else takes it along"
	}
	wayOut := "Bind it again, or remove them with"
	switch {
	case leaders.unresolved.Name != "" || Centralized(f.source, f.config):
		wayOut = "Correct that, or remove them with"
	case binding.Policy != nil:
		wayOut = "Bind it again, or leave it to " + policyName(*binding.Policy) + " with"
	case binding.Via != "":
		wayOut = "Bind it again, or leave it to its namespace's Placement with"
	}
	text := fmt.Sprintf("%s, so %s. %s %q. %s", f.lossCause(*lost, leaders), effect, wayOut, f.withdrawCommand(lost.Namespace), f.labelMistake(*lost))
	f.problem(ReasonUnbound, "%s", strings.TrimSpace(text))
}

func (f *federation) lossCause(lost corev1alpha1.Binding, leaders leaders) string {
	switch {
	case resource.KeptOnHub(f.source):
		return "It is annotated " + corev1alpha1.NoFederatedResourceAnnotation
	case Centralized(f.source, f.config):
		return "It is labelled " + corev1alpha1.HPAModeLabel
	case lost.Via == corev1alpha1.BoundByLabel:
		return "It has lost the label that named " + policyName(*lost.Policy)
	case lost.Via == corev1alpha1.BoundByPlacement:
		return "No Placement sends it with namespace " + lost.Namespace + " any more"
	case lost.Policy != nil:
		return fmt.Sprintf("Label %s of namespace %s no longer binds it to %s", corev1alpha1.DefaultPropagationPolicyLabel, lost.Namespace, policyName(*lost.Policy))
	case lost.Namespace != "":
		return "Namespace " + lost.Namespace + ", which it went along with, is no longer bound"
	case leaders.unresolved.Name != "":
		return fmt.Sprintf("It now refers to %s %q, which is not on the hub", leaders.unresolved.Kind, leaders.unresolved.Name)
	}
	return "It is annotated " + corev1alpha1.DisableFollowingAnnotation
}

// withdrawCommand covers the whole namespace, if that is what lost the binding.
func (f *federation) withdrawCommand(formerNamespace string) string {
	if formerNamespace != "" && f.world.Namespace(formerNamespace) != nil {
		return "flotilla withdraw namespace/" + formerNamespace
	}
	return "flotilla withdraw " + f.ref.Argument()
}
