package admission

import (
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/admission"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/admission/typed"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/kinds"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// mutateCoreKind keeps the hub's own records on an object of its core API group.
func mutateCoreKind(a admission.Attributes, object *unstructured.Unstructured) error {
	creating := a.GetOperation() == admission.Create
	switch kind := strings.TrimPrefix(a.GetKind().Kind, "Cluster"); {
	case kind == "FederatedTypeConfig" && !isTerminating(a):
		controllerutil.AddFinalizer(object, kinds.Finalizer)
	case byHub(a) && creating && (kind == "FederatedObject" || kind == "CollectedStatus" || kind == "PropagatedVersion"):
		// The API server tracks no field managers for an object created without any, and tracking is most of the cost of a write.
		object.SetManagedFields(nil)
	case kind == "FederatedObject" && !byHub(a):
		if !isTerminating(a) {
			controllerutil.AddFinalizer(object, corev1alpha1.SyncFinalizer)
		}
		if !creating {
			return keepDecision(a.GetOldObject(), object)
		}
	}
	return nil
}

// decisionRecords are the fields of a federated object's spec from which the next decision learns what runs where, and why.
var decisionRecords = []string{"decision", "binding", "lostBinding", "needs", "held", "pinned", "volumeClaims", "frozen", "rollout"}

// keepDecision lets a user or a third-party controller take out of a federated object only the placements that
// the hub did not make. It adds those members to spec.withdrawn: without an entry there, no copy is deleted.
func keepDecision(old runtime.Object, object *unstructured.Unstructured) error {
	before, err := typed.Decode[corev1alpha1.FederatedObject](old)
	if err != nil {
		return err
	}
	after, err := typed.Decode[corev1alpha1.FederatedObject](object)
	if err != nil {
		return err
	}
	// A client that does not know a field must not lose what is in it.
	kept, fields := before.Spec, []string{"withdrawn"}
	kept.Placements = after.Spec.Placements
	if resource.Generated(before) && resource.Generated(after) {
		fields = append(fields, slices.DeleteFunc(slices.Clone(decisionRecords), func(field string) bool { return resource.ValueAt(object.Object, "spec", field) != nil })...)
		for _, entry := range before.Spec.Placements {
			if decide.IsBuiltinController(entry.Controller) && !resource.PlacedBy(&kept, entry.Controller).IsSuperset(resource.PlacedBy(&before.Spec, entry.Controller)) {
				kept.Placements = append(slices.DeleteFunc(kept.Placements, func(edited corev1alpha1.PlacementWithController) bool { return edited.Controller == entry.Controller }), entry)
				fields = append(fields, "placements")
			}
		}
	}
	decide.Withdraw(&before.Spec, &kept)

	kept.Template = apiextensionsv1.JSON{}
	spec, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&kept)
	if err != nil {
		return err
	}
	for _, field := range fields {
		if spec[field] == nil {
			unstructured.RemoveNestedField(object.Object, "spec", field)
		} else if err := unstructured.SetNestedField(object.Object, spec[field], "spec", field); err != nil {
			return err
		}
	}
	return nil
}
