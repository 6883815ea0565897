package services

import (
	"cmp"
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/warning"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	networkingv1alpha1 "github.com/flotilla-sh/flotilla/api/networking/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/services/plan"
)

type plugin struct{ *admission.Handler }

// Admission defaults and checks MultiClusterServices of both types.
func Admission() admission.Interface {
	return plugin{admission.NewHandler(admission.Create, admission.Update)}
}

func concerns(a admission.Attributes) bool {
	return a.GetResource().GroupResource() == networkingv1alpha1.Resource(networkingv1alpha1.ResourcePluralMultiClusterService)
}

// Admit implements admission.MutationInterface.
func (plugin) Admit(_ context.Context, a admission.Attributes, _ admission.ObjectInterfaces) error {
	object, ok := a.GetObject().(*unstructured.Unstructured)
	if !ok || !concerns(a) || a.GetSubresource() != "" {
		return nil
	}
	const id = networkingv1alpha1.MultiClusterServicePermanentIDLabel
	var previous string
	if old, ok := a.GetOldObject().(metav1.Object); ok {
		previous = old.GetLabels()[id]
	}
	labels := object.GetLabels()
	if labels == nil {
		labels = map[string]string{}
	}
	labels[id] = cmp.Or(labels[id], previous, string(uuid.NewUUID()))
	object.SetLabels(labels)

	// The schema has not been checked yet, and has the better message for a malformed object.
	service, err := decodeService(object)
	if err == nil && a.GetOperation() == admission.Create && service.Spec.Has(networkingv1alpha1.ExposureTypeCrossCluster) {
		controllerutil.AddFinalizer(object, networkingv1alpha1.MultiClusterServiceFinalizer)
	}
	return nil
}

// Validate implements admission.ValidationInterface.
func (plugin) Validate(ctx context.Context, a admission.Attributes, _ admission.ObjectInterfaces) error {
	if !concerns(a) {
		return nil
	}
	service, err := decodeService(a.GetObject())
	if err != nil {
		return apierrors.NewBadRequest(err.Error())
	}
	var old *networkingv1alpha1.MultiClusterService
	if a.GetOperation() == admission.Update {
		if old, err = decodeService(a.GetOldObject()); err != nil {
			return err
		}
	}

	problems := plan.ValidateStatus(&service.Status)
	if a.GetSubresource() == "" {
		problems = plan.Validate(service, old)
		for _, text := range plan.Warnings(service, old) {
			warning.AddWarning(ctx, "", text)
		}
	}
	if len(problems) > 0 {
		return apierrors.NewInvalid(a.GetKind().GroupKind(), service.Name, problems)
	}
	return nil
}

func decodeService(object any) (*networkingv1alpha1.MultiClusterService, error) {
	return decode[networkingv1alpha1.MultiClusterService](object)
}

// decode turns a custom resource, as the API machinery hands it over, into its type.
func decode[T any](object any) (*T, error) {
	content, ok := object.(*unstructured.Unstructured)
	if !ok {
		return nil, fmt.Errorf("got a %T in place of a custom resource", object)
	}
	typed := new(T)
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(content.Object, typed); err != nil {
		return nil, fmt.Errorf("read %s %s/%s: %w", content.GetKind(), content.GetNamespace(), content.GetName(), err)
	}
	return typed, nil
}
