package placement

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/authentication/user"

	schedulingv1alpha1 "github.com/flotilla-sh/flotilla/api/scheduling/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/admission/typed"
	"github.com/flotilla-sh/flotilla/controllers/placement/choose"
)

// Admission protects the labels and annotations that say where a namespace runs, and warns of selectors that can match nothing.
func Admission() admission.Interface {
	return admission.NewChainHandler(
		typed.Mutating(keepMarks, corev1.Resource("namespaces"), corev1.Resource("namespaces/status"), corev1.Resource("namespaces/finalize")),
		typed.Validating(func(_ context.Context, r *typed.Request[schedulingv1alpha1.Placement]) error {
			if !byController(r) {
				r.Warnings = choose.PlacementWarnings(&r.Object.Spec)
			}
			return nil
		}, schedulingv1alpha1.Resource("placements")),
		typed.Validating(func(_ context.Context, r *typed.Request[schedulingv1alpha1.Location]) error {
			if !byController(r) {
				r.Warnings = choose.LocationWarnings(&r.Object.Spec)
			}
			return nil
		}, schedulingv1alpha1.Resource("locations")),
	)
}

// keepMarks undoes anyone else's change to a namespace's marks. They are the only record
// of where the namespace runs, so replacing it from a file would otherwise make the hub forget that.
func keepMarks(a admission.Attributes, namespace, old metav1.Object) error {
	var marks choose.Marks
	if old != nil {
		marks = choose.MarksOf(old)
	}
	if !byController(a) && !marks.Equal(choose.MarksOf(namespace)) {
		marks.PutOn(namespace)
	}
	return nil
}

// byController reports whether the placement controller made a request. It checks both field manager
// and user: anyone can name a field manager, and a program that embeds the hub has the hub's identity.
func byController(a admission.Attributes) bool {
	options, ok := a.GetOperationOptions().(*metav1.UpdateOptions)
	return ok && options.FieldManager == fieldManager && a.GetUserInfo().GetName() == user.APIServerUser
}
