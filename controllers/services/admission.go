package services

import (
	"cmp"
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apiserver/pkg/admission"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	networkingv1alpha1 "github.com/flotilla-sh/flotilla/api/networking/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/admission/typed"
	"github.com/flotilla-sh/flotilla/controllers/services/plan"
)

// Admission defaults and validates MultiClusterServices of both types.
func Admission() admission.Interface {
	const plural = networkingv1alpha1.ResourcePluralMultiClusterService
	return admission.NewChainHandler(
		typed.Mutating(setDefaults, networkingv1alpha1.Resource(plural)),
		typed.Validating(func(_ context.Context, r *typed.Request[networkingv1alpha1.MultiClusterService]) error {
			r.Errors, r.Warnings = plan.Validate(r.Object, r.Old), plan.Warnings(r.Object, r.Old)
			return nil
		}, networkingv1alpha1.Resource(plural)),
		typed.Validating(func(_ context.Context, r *typed.Request[networkingv1alpha1.MultiClusterService]) error {
			r.Errors = plan.ValidateStatus(&r.Object.Status)
			return nil
		}, networkingv1alpha1.Resource(plural+"/status")),
	)
}

// setDefaults gives a MultiClusterService its permanent ID, and a new CrossCluster one its finalizer.
func setDefaults(_ admission.Attributes, service, old *unstructured.Unstructured) error {
	const label = networkingv1alpha1.MultiClusterServicePermanentIDLabel
	id := service.GetLabels()[label]
	// A malformed list is left to the schema, which has the better message.
	types, _, _ := unstructured.NestedStringSlice(service.Object, "spec", "types")
	if old != nil {
		id = cmp.Or(id, old.GetLabels()[label])
	} else if slices.Contains(types, string(networkingv1alpha1.ExposureTypeCrossCluster)) {
		controllerutil.AddFinalizer(service, networkingv1alpha1.MultiClusterServiceFinalizer)
	}
	service.SetLabels(labels.Merge(service.GetLabels(), labels.Set{label: cmp.Or(id, string(uuid.NewUUID()))}))
	return nil
}
