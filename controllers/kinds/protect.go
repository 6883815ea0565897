package kinds

import (
	"context"
	"errors"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/admission"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/api/crds"
)

// ownCRDs leaves out those of Options.CRDs, which are the embedding program's.
var ownCRDs = sync.OnceValue(func() sets.Set[string] {
	names := sets.New[string]()
	for _, crd := range crds.All() {
		names.Insert(crd.Name)
	}
	return names
})

// Protection is an admission plugin that refuses to delete the hub's own namespace and CRDs.
type Protection struct{}

// Handles implements admission.Interface.
func (Protection) Handles(operation admission.Operation) bool { return operation == admission.Delete }

// Validate implements admission.ValidationInterface. The deletion of a collection
// names no object, but comes here once for each of them, as the old object.
func (Protection) Validate(_ context.Context, a admission.Attributes, _ admission.ObjectInterfaces) error {
	object, ok := a.GetOldObject().(metav1.Object)
	// A deletion that an earlier release let begin must be able to end.
	if !ok || object.GetDeletionTimestamp() != nil {
		return nil
	}
	switch deleted, name := a.GetResource().GroupResource(), object.GetName(); {
	case deleted == corev1.Resource("namespaces") && name == corev1alpha1.SystemNamespace:
		return apierrors.NewForbidden(deleted, name, errors.New(
			`this is the hub's own namespace, which holds the members' credentials, so it cannot be deleted: to remove a member, run "flotilla unjoin NAME"`))
	case deleted == apiextensionsv1.Resource("customresourcedefinitions") && ownCRDs().Has(name):
		return apierrors.NewForbidden(deleted, name, errors.New(
			"this is one of the hub's own CRDs, and every object of its kind would go with it, so it cannot be deleted: delete the objects that you no longer want instead"))
	}
	return nil
}
