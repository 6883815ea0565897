package admission

import (
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/admission"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/admission/typed"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/kinds"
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
			return recordWithdrawals(a.GetOldObject(), object)
		}
	}
	return nil
}

// recordWithdrawals adds to spec.withdrawn the members that a user or a third-party controller
// has taken out of a federated object's placements. Without an entry there, no copy is deleted.
func recordWithdrawals(old runtime.Object, object *unstructured.Unstructured) error {
	before, err := typed.Decode[corev1alpha1.FederatedObject](old)
	if err != nil {
		return err
	}
	after, err := typed.Decode[corev1alpha1.FederatedObject](object)
	if err != nil {
		return err
	}
	// A client that does not know the field must not lose what is in it.
	after.Spec.Withdrawn = before.Spec.Withdrawn
	decide.Withdraw(&before.Spec, &after.Spec)

	spec, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&corev1alpha1.GenericFederatedObjectSpec{Withdrawn: after.Spec.Withdrawn})
	if err != nil {
		return err
	}
	if spec["withdrawn"] == nil {
		unstructured.RemoveNestedField(object.Object, "spec", "withdrawn")
		return nil
	}
	return unstructured.SetNestedField(object.Object, spec["withdrawn"], "spec", "withdrawn")
}
