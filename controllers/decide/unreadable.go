package decide

import (
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/annotation"
	"github.com/flotilla-sh/flotilla/controllers/decide/schedule"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

func (f *federation) mistakes() []corev1alpha1.Problem {
	return mistakesIn(f.ref.GroupKind, annotation.Of(f.source), f.stored)
}

// mistakesIn returns a source's instructions that cannot be followed: values that cannot be read, and keys that
// an edit has replaced by a near miss. A stall keeps the former key on the federated object, which may be nil.
func mistakesIn(kind schema.GroupKind, metadata annotation.Metadata, stored corev1alpha1.GenericFederatedObject) (problems []corev1alpha1.Problem) {
	add := func(what fmt.Stringer) {
		problems = append(problems, corev1alpha1.Problem{Reason: ReasonInvalidAnnotation,
			Message: what.String() + " Until you correct it, copies stay as they are, and are left running if this object is deleted."})
	}
	for _, bad := range annotation.Unreadable(kind, metadata) {
		add(bad)
	}
	if stored == nil {
		return problems
	}
	for _, typo := range annotation.Replaced(kind, annotation.Of(stored), metadata) {
		stoodBeside := false
		if template, err := stored.GetSpec().TemplateObject(); err == nil {
			_, stoodBeside = annotation.Of(template).Lookup(typo.Written)
		}
		// Without its policy label, the object has simply lost its binding.
		unbound := slices.Contains(BindingLabels, typo.Meant.Name)
		if !stoodBeside && !unbound {
			add(typo)
		}
	}
	return problems
}

// BindingLabels are the labels with which an object names its own propagation policy.
var BindingLabels = []string{corev1alpha1.PropagationPolicyNameLabel, corev1alpha1.ClusterPropagationPolicyNameLabel}

// heldBack reports whether a source must stay as it was last decided.
func (f *federation) heldBack() bool {
	if len(f.mistakes()) > 0 {
		return true
	}
	awaits := slices.Contains(corev1alpha1.AwaitingRebalance(f.source.GetAnnotations()), corev1alpha1.NoFederatedResourceAnnotation)
	return resource.KeptOnHub(f.source) && (awaits || (f.stored != nil && f.ref.GroupKind == resource.NamespaceKind))
}

// holdBack repeats the stored decision, with the problems that stop a new one.
// A source without copies has a federated object only to show them.
func (f *federation) holdBack() (corev1alpha1.GenericFederatedObject, error) {
	f.problems = f.mistakes()
	f.reportReinterpreted()
	if len(resource.Involved(f.previous)) == 0 && (len(f.problems) == 0 || !f.wantedButForAnnotations()) {
		return nil, nil
	}
	if f.stored == nil {
		template := Template(f.source).Object
		if resource.KeptOnHub(f.source) {
			// Whoever may read federated objects has no business with its contents.
			template = map[string]any{"apiVersion": template["apiVersion"], "kind": template["kind"], "metadata": template["metadata"]}
		}
		spec := &corev1alpha1.GenericFederatedObjectSpec{Binding: new(Bind(f.world, f.source)), Problems: f.problems}
		var err error
		if spec.Template, err = EncodeTemplate(&unstructured.Unstructured{Object: template}, f.previous.Template); err != nil {
			return nil, fmt.Errorf("take the template of %s: %w", f.ref, err)
		}
		return f.assemble(spec, false), nil
	}

	object, spec := clone(f.stored), f.previousSpec()
	spec.Needs, spec.Withdrawn, spec.Problems, spec.Placements = f.previous.Needs, f.unfinishedWithdrawals(), f.problems, nil
	for _, entry := range f.previous.Placements {
		f.addPlacement(spec, entry.Controller, resource.PlacedBy(f.previous, entry.Controller))
	}
	spec.Rollout = f.keptMembership()
	*object.GetSpec() = *spec
	// "flotilla rebalance" waits for its request to show here, and then prints the problems.
	object.SetAnnotations(withMoved(object.GetAnnotations(), f.source.GetAnnotations(), []string{corev1alpha1.RebalanceAnnotation}))
	f.recordOrphanPolicy(object)
	return object, nil
}

// wantedButForAnnotations reports whether something would send the source to members, if no annotation in doubt kept it back.
func (f *federation) wantedButForAnnotations() bool {
	annotations := f.source.GetAnnotations()
	for _, bad := range annotation.Unreadable(f.ref.GroupKind, annotation.Metadata{Annotations: annotations}) {
		delete(annotations, bad.Key.Name)
	}
	delete(annotations, corev1alpha1.AwaitsRebalanceAnnotation)
	trial := *f
	trial.source = f.source.DeepCopy()
	trial.source.SetAnnotations(annotations)
	if resource.KeptOnHub(trial.source) {
		return false
	}
	binding := Bind(f.world, trial.source)
	return binding.Via != "" || f.ref.GroupKind == resource.NamespaceKind || f.multiClusterService() != nil || len(trial.findLeaders(binding).members) > 0
}

// reportReinterpreted names the annotations that keep the meaning which they had before an upgrade.
func (f *federation) reportReinterpreted() {
	annotations := f.source.GetAnnotations()
	for _, key := range corev1alpha1.AwaitingRebalance(annotations) {
		f.problem(schedule.ProblemAwaitsRebalance, "Annotation %s is %.20q, which an earlier release did not read as written, and nothing has changed yet. Run \"flotilla rebalance %s\" to let it take effect, or change the value.",
			key, annotations[key], f.ref.Argument())
	}
}

// handWrittenProblems are the values on a hand-written federated object that cannot be read.
func handWrittenProblems(federated metav1.Object) (problems []corev1alpha1.Problem) {
	if resource.Generated(federated) {
		return nil
	}
	for _, bad := range annotation.Unreadable(annotation.FederatedObjectKind, annotation.Of(federated)) {
		problems = append(problems, corev1alpha1.Problem{Reason: ReasonInvalidAnnotation, Message: bad.String() + " Until you correct it, no copy is deleted."})
	}
	return problems
}
