package admission

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	schedulingv1alpha1 "github.com/flotilla-sh/flotilla/api/scheduling/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/admission/typed"
	"github.com/flotilla-sh/flotilla/controllers/annotation"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/message"
	"github.com/flotilla-sh/flotilla/controllers/placement/choose"
	"github.com/flotilla-sh/flotilla/controllers/placement/record"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

const stillBound = "Annotation " + corev1alpha1.WithdrawAnnotation + " has no effect for now, since this is still bound. It removes the copies as soon as the binding is taken away."

var placementKind = schedulingv1alpha1.Kind("Placement")

// bindsAgain reports whether a write names a policy anew, or gives a namespace a Placement's first marks.
func bindsAgain(kind schema.GroupKind, before, now annotation.Metadata) bool {
	named := func(label string) bool { return now.Labels[label] != "" && now.Labels[label] != before.Labels[label] }
	if kind == resource.NamespaceKind {
		return named(corev1alpha1.DefaultPropagationPolicyLabel) || (marked(now) && !marked(before))
	}
	return slices.ContainsFunc(decide.BindingLabels, named)
}

func marked(namespace annotation.Metadata) bool {
	return len(choose.MarksOf(&metav1.ObjectMeta{Labels: namespace.Labels}).Labels) > 0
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
	bound := len(spec.Follows) > 0 || (spec.Binding != nil && spec.Binding.Via != "")
	switch {
	case withdraws(now) && !withdraws(before) && bound && (stored == nil || stored.GetSpec().LostBinding == nil) && placed(next).IsSuperset(placed(stored)) && !has(decide.ReasonInvalidAnnotation):
		return []string{stillBound}
	case spec.LostBinding != nil && !maps.Equal(before.Labels, now.Labels) && stored != nil && stored.GetSpec().LostBinding == nil && !has(decide.ReasonUnbound):
		return []string{fmt.Sprintf("Its copies stay and get no edits. To remove them instead, run \"flotilla withdraw %s\".", ref.Argument())}
	}
	return nil
}

// namespaceWarnings say what a write to a namespace does to the copies of its contents.
func (p *preview) namespaceWarnings(name string, before, now annotation.Metadata) []string {
	warnings := messages(decide.DefaultPolicyProblems(p, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: now.Labels}}))
	stored := p.Namespace(name)
	if stored == nil || !resource.TakesDefaultPolicies(name) {
		return warnings
	}
	bound := func(m annotation.Metadata) bool {
		if policy := m.Labels[corev1alpha1.DefaultPropagationPolicyLabel]; policy != "" {
			return p.PropagationPolicy(name, policy) != nil || p.PropagationPolicy("", policy) != nil
		}
		return !resource.ReservedNamespace(name) && selected(m.Labels, p.Placements()...)
	}
	if bound(now) && !bound(before) {
		warnings = append(warnings, p.contentsWarnings(p.ctx, stored, now.Labels, p.Placements()...)...)
	}
	switch {
	case !bound(now):
		if bound(before) {
			warnings = append(warnings, p.unboundNamespaceWarning(name, now)...)
		}
	case withdraws(now) && !withdraws(before):
		// One of several bindings may have gone, and then the withdrawal has its effect.
		lost := func(federated corev1alpha1.GenericFederatedObject) bool {
			return federated.GetSpec().LostBinding != nil
		}
		placementGone := slices.ContainsFunc(slices.Collect(maps.Values(record.Of(stored))), func(entry record.Entry) bool { return entry.Unbound })
		if !placementGone && !slices.ContainsFunc(p.FederatedIn(name), lost) {
			warnings = append(warnings, stillBound)
		}
	case now.Labels[corev1alpha1.DefaultPropagationPolicyLabel] != before.Labels[corev1alpha1.DefaultPropagationPolicyLabel]:
		if now.Labels[corev1alpha1.DefaultPropagationPolicyLabel] == "" && len(p.sentWith(name)) > 0 {
			warnings = append(warnings, fallbackWarning("The Placement", name))
		}
		next := stored.DeepCopy()
		next.Labels, next.Annotations = now.Labels, now.Annotations
		warnings = append(warnings, p.removalWarnings(p.ctx, "This change to namespace "+name, p.sentWith(name), change{}, change{namespace: next})...)
	}
	return warnings
}

// sentWith returns the objects of a namespace that have copies because of its binding, present or lost.
func (h *hubState) sentWith(namespace string) []corev1alpha1.GenericFederatedObject {
	return slices.DeleteFunc(h.FederatedIn(namespace), func(federated corev1alpha1.GenericFederatedObject) bool {
		spec := federated.GetSpec()
		binding := cmp.Or(spec.LostBinding, spec.Binding)
		return binding == nil || binding.Namespace != namespace || len(spec.Placements) == 0
	})
}

// unboundNamespaceWarning is for a namespace that loses its binding. It is empty if that affects no copy.
func (h *hubState) unboundNamespaceWarning(name string, m annotation.Metadata) []string {
	switch objects := len(h.sentWith(name)); {
	case objects == 0:
		return nil
	case withdraws(m):
		return []string{fmt.Sprintf("Namespace %s is no longer bound and is annotated %s, so the copies of %d of its objects are removed.", name, corev1alpha1.WithdrawAnnotation, objects)}
	default:
		return []string{fmt.Sprintf("Namespace %s is no longer bound, so the copies of %d of its objects stay and get no edits. Bind it again, or remove them with \"flotilla withdraw namespace/%[1]s\".", name, objects)}
	}
}

// fallbackWarning is for a namespace that loses its policy, and has another binding left.
func fallbackWarning(left, namespace string) string {
	return fmt.Sprintf("%s takes over only the objects that lose nothing by it. The others stay and get no edits until you run \"flotilla withdraw namespace/%s\".", left, namespace)
}

// selected reports whether a Placement selects a namespace, by its spec or by the earlier selector that is still in force.
func selected(namespace labels.Set, placements ...*schedulingv1alpha1.Placement) bool {
	matches := func(selector *metav1.LabelSelector) bool {
		parsed, err := metav1.LabelSelectorAsSelector(selector)
		return err == nil && parsed.Matches(namespace)
	}
	return slices.ContainsFunc(placements, func(p *schedulingv1alpha1.Placement) bool {
		return matches(p.Spec.NamespaceSelector) || matches(p.Status.NamespaceSelector)
	})
}

func (h *hubState) validatePlacement(ctx context.Context, r *typed.Request[schedulingv1alpha1.Placement]) error {
	if r.Old != nil && equality.Semantic.DeepEqual(r.Old.Spec.NamespaceSelector, r.Object.Spec.NamespaceSelector) {
		return nil
	}
	// While a new selector matches no namespace, the last one stays in force.
	next := &schedulingv1alpha1.Placement{Spec: r.Object.Spec}
	if r.Old != nil && slices.ContainsFunc(h.Namespaces(), func(namespace *corev1.Namespace) bool { return selected(namespace.Labels, next) }) {
		r.Warnings = h.deselectionWarnings(r.Object.Name, next)
	}
	r.Warnings = append(r.Warnings, h.selectionWarnings(ctx, next)...)
	return nil
}

// deselectionWarnings name the namespaces that lose their binding when a Placement becomes next, which is nil for a deletion.
func (h *hubState) deselectionWarnings(name string, next *schedulingv1alpha1.Placement) (warnings []string) {
	var old, remaining []*schedulingv1alpha1.Placement
	for _, placement := range h.Placements() {
		if placement.Name == name {
			old = append(old, placement)
		} else {
			remaining = append(remaining, placement)
		}
	}
	if next != nil {
		remaining = append(remaining, next)
	}
	for _, namespace := range h.Namespaces() {
		byPlacement := namespace.DeletionTimestamp == nil && namespace.Labels[corev1alpha1.DefaultPropagationPolicyLabel] == ""
		if byPlacement && selected(namespace.Labels, old...) && !selected(namespace.Labels, remaining...) {
			warnings = append(warnings, h.unboundNamespaceWarning(namespace.Name, annotation.Of(namespace))...)
		}
	}
	return firstFew(warnings, "namespace", "namespaces")
}

// policyDeletionWarnings count the objects that lose their binding with a policy, and say what its cluster-wide namesake removes by taking over the others.
func (h *hubState) policyDeletionWarnings(ctx context.Context, policy resource.Ref) (warnings []string) {
	key, unbound := types.NamespacedName{Namespace: policy.Namespace, Name: policy.Name}, 0
	hasNamesake := policy.Namespace != "" && h.PropagationPolicy("", policy.Name) != nil
	var takenOver []corev1alpha1.GenericFederatedObject
	for _, user := range h.usersOf(key) {
		if spec := user.GetSpec(); hasNamesake && spec.Binding.Via == corev1alpha1.BoundByNamespace {
			takenOver = append(takenOver, user)
		} else if len(spec.Placements) > 0 {
			unbound++
		}
	}
	if unbound > 0 {
		warnings = []string{fmt.Sprintf("Without %s %s, the copies of %s stay and get no edits. Create it again, or remove them with \"flotilla withdraw\".",
			policy.Kind, policy.Name, message.Count(unbound, "object", "objects"))}
	}
	if len(takenOver) > 0 {
		warnings = append(warnings, fallbackWarning("ClusterPropagationPolicy "+policy.Name, policy.Namespace))
	}
	subject := fmt.Sprintf("ClusterPropagationPolicy %s takes over, and", policy.Name)
	return append(warnings, h.removalWarnings(ctx, subject, takenOver, change{}, change{policyKey: key})...)
}
