package decide

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// LostBinding returns what placed a source's copies, if nothing binds it now. A label that names no policy binds nothing.
// binding is the source's present one, and stored may be nil.
func LostBinding(world HubState, binding corev1alpha1.Binding, stored corev1alpha1.GenericFederatedObject) *corev1alpha1.Binding {
	if stored == nil || resource.SourceRef(stored).GroupKind == resource.NamespaceKind || resource.DryRun(stored) {
		return nil
	}
	previous := stored.GetSpec()
	last := previous.LostBinding
	switch policy := binding.Policy; {
	case policy != nil && world.PropagationPolicy(policy.Namespace, policy.Name) == nil:
		last = &binding
	case binding.Via != "":
		return nil
	case orZero(previous.Binding).Via != "":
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
func (f *federation) reportUnbound(lost *corev1alpha1.Binding, binding corev1alpha1.Binding, frozen sets.Set[string]) {
	if lost == nil {
		return
	}
	if binding.Policy != nil && binding.Policy == lost.Policy {
		f.problems = append(f.problems, missing(ReasonPolicyNotFound, *binding.Policy, f.world))
		return
	}
	var cause string
	switch {
	case resource.KeptOnHub(f.source):
		cause = "It is annotated " + corev1alpha1.NoFederatedResourceAnnotation
	case lost.Via == corev1alpha1.BoundByLabel:
		cause = "It has lost the label that named " + policyName(*lost.Policy)
	case lost.Via == corev1alpha1.BoundByPlacement:
		cause = "No Placement sends it with namespace " + lost.Namespace + " any more"
	case lost.Policy != nil:
		cause = fmt.Sprintf("Label %s of namespace %s no longer binds it to %s", corev1alpha1.DefaultPropagationPolicyLabel, lost.Namespace, policyName(*lost.Policy))
	case lost.Namespace != "":
		cause = "Namespace " + lost.Namespace + ", which it went along with, is no longer bound"
	default:
		cause = "It is annotated " + corev1alpha1.DisableFollowingAnnotation
	}
	where := ""
	if len(frozen) > 0 {
		where = " in " + memberNames(frozen)
	}
	f.problem(ReasonUnbound, "%s, so its copies%s stay and get no edits. Bind it again, or remove them with \"%s\".", cause, where, f.withdrawCommand(lost.Namespace))
}

// withdrawCommand covers the whole namespace, if that is what lost the binding.
func (f *federation) withdrawCommand(formerNamespace string) string {
	if formerNamespace != "" && f.world.Namespace(formerNamespace) != nil {
		return "flotilla withdraw namespace/" + formerNamespace
	}
	return "flotilla withdraw " + f.argument()
}

func (f *federation) argument() string { return Argument(f.ref) }

// Argument names a source on a command line.
func Argument(ref resource.Ref) string {
	argument := strings.ToLower(ref.Kind) + "/" + ref.Name
	if ref.Namespace != "" {
		argument += " -n " + ref.Namespace
	}
	return argument
}
