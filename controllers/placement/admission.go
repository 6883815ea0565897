package placement

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/warning"

	schedulingv1alpha1 "github.com/flotilla-sh/flotilla/api/scheduling/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/placement/choose"
)

// Admission keeps a namespace's marks through everyone else's writes, and warns
// of selectors that can match nothing. The marks are the only record of where a
// namespace runs, so replacing it from a file would otherwise withdraw it.
func Admission() admission.MutationInterface {
	return plugin{admission.NewHandler(admission.Create, admission.Update)}
}

type plugin struct {
	*admission.Handler
}

func (plugin) Admit(ctx context.Context, a admission.Attributes, _ admission.ObjectInterfaces) error {
	var warnings []string
	switch a.GetResource().GroupResource() {
	case schema.GroupResource{Resource: "namespaces"}:
		return keepMarks(a)
	case schedulingv1alpha1.Resource("placements"):
		var placement schedulingv1alpha1.Placement
		if decodeEdit(a, &placement) {
			warnings = choose.PlacementWarnings(&placement.Spec)
		}
	case schedulingv1alpha1.Resource("locations"):
		var location schedulingv1alpha1.Location
		if decodeEdit(a, &location) {
			warnings = choose.LocationWarnings(&location.Spec)
		}
	}
	for _, text := range warnings {
		warning.AddWarning(ctx, "", text)
	}
	return nil
}

// decodeEdit reads a user's write. What cannot be read is left to the schema to refuse.
func decodeEdit(a admission.Attributes, into runtime.Object) bool {
	object, ok := a.GetObject().(*unstructured.Unstructured)
	return ok && a.GetSubresource() == "" && !ours(a) && runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, into) == nil
}

func keepMarks(a admission.Attributes) error {
	if ours(a) {
		return nil
	}
	namespace, err := meta.Accessor(a.GetObject())
	if err != nil {
		return fmt.Errorf("read the namespace: %w", err)
	}
	var marks choose.Marks
	if a.GetOperation() == admission.Update {
		old, err := meta.Accessor(a.GetOldObject())
		if err != nil {
			return fmt.Errorf("read the stored namespace: %w", err)
		}
		marks = choose.MarksOf(old)
	}
	if !marks.Equal(choose.MarksOf(namespace)) {
		marks.PutOn(namespace)
	}
	return nil
}

// ours needs both tests: anyone can name a field manager, and a program that
// embeds the hub shares its identity.
func ours(a admission.Attributes) bool {
	options, ok := a.GetOperationOptions().(*metav1.UpdateOptions)
	return ok && options.FieldManager == fieldManager && a.GetUserInfo().GetName() == user.APIServerUser
}
