package admission

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	schedulingv1alpha1 "github.com/flotilla-sh/flotilla/api/scheduling/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/annotation"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

const stillBound = "Annotation " + corev1alpha1.WithdrawAnnotation + " has no effect for now, since this is still bound. It removes the copies as soon as the binding is taken away."

// bindsAgain reports whether a write names a policy anew, or gives a namespace a Placement's first marks.
func bindsAgain(kind schema.GroupKind, before, now annotation.Metadata) bool {
	named := func(label string) bool { return now.Labels[label] != "" && now.Labels[label] != before.Labels[label] }
	if kind == resource.NamespaceKind {
		return named(corev1alpha1.DefaultPropagationPolicyLabel) || (marked(now) && !marked(before))
	}
	return slices.ContainsFunc(decide.BindingLabels, named)
}

func marked(namespace annotation.Metadata) bool {
	for key := range namespace.Labels {
		if strings.HasPrefix(key, schedulingv1alpha1.StateLabelPrefix) {
			return true
		}
	}
	return false
}

func withdraws(m annotation.Metadata) bool {
	return corev1alpha1.AnnotationIsTrue(m.Annotations, corev1alpha1.WithdrawAnnotation)
}

// sourceBindingWarnings say what the decision's own problems leave out about a lost binding or a withdrawal.
func sourceBindingWarnings(ref resource.Ref, before, now annotation.Metadata, stored, next corev1alpha1.GenericFederatedObject) []string {
	spec := next.GetSpec()
	has := func(reason string) bool {
		return slices.ContainsFunc(spec.Problems, func(p corev1alpha1.Problem) bool { return p.Reason == reason })
	}
	switch {
	case withdraws(now) && !withdraws(before) && len(spec.Placements) > 0 && !has(decide.ReasonInvalidAnnotation):
		return []string{stillBound}
	case spec.LostBinding != nil && !maps.Equal(before.Labels, now.Labels) && stored != nil && stored.GetSpec().LostBinding == nil && !has(decide.ReasonUnbound):
		return []string{fmt.Sprintf("Its copies stay and get no edits. To remove them instead, run \"flotilla withdraw %s\".", decide.Argument(ref))}
	}
	return nil
}

// namespaceBindingWarnings say what a write to a namespace does to the copies of its contents.
func (p *preview) namespaceBindingWarnings(name string, before, now annotation.Metadata) []string {
	bound := func(m annotation.Metadata) bool {
		if policy := m.Labels[corev1alpha1.DefaultPropagationPolicyLabel]; policy != "" {
			return p.PropagationPolicy(name, policy) != nil || p.PropagationPolicy("", policy) != nil
		}
		return marked(m)
	}
	switch {
	case resource.ReservedNamespace(name):
		return nil
	case bound(now) && withdraws(now) && !withdraws(before):
		return []string{stillBound}
	case bound(now) || !bound(before):
		return nil
	}
	objects := 0
	for _, federated := range p.FederatedIn(name) {
		if spec := federated.GetSpec(); spec.Binding != nil && spec.Binding.Namespace == name && len(spec.Placements) > 0 {
			objects++
		}
	}
	switch {
	case objects == 0:
		return nil
	case withdraws(now):
		return []string{fmt.Sprintf("Namespace %s is no longer bound and is annotated %s, so the copies of %d of its objects are removed.", name, corev1alpha1.WithdrawAnnotation, objects)}
	}
	return []string{fmt.Sprintf("Namespace %s is no longer bound, so the copies of %d of its objects stay and get no edits. Bind it again, or remove them with \"flotilla withdraw namespace/%[1]s\".", name, objects)}
}

// namespaceWarnings are all the warnings that a write to a namespace gets for its policies and bindings.
func (p *preview) namespaceWarnings(name string, before, now annotation.Metadata) []string {
	problems := decide.DefaultPolicyProblems(p, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: now.Labels}})
	return append(messages(problems), p.namespaceBindingWarnings(name, before, now)...)
}
