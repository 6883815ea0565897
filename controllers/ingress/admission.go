package ingress

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/warning"
	"k8s.io/kubernetes/pkg/apis/networking"
	conversion "k8s.io/kubernetes/pkg/apis/networking/v1"
	"k8s.io/kubernetes/pkg/apis/networking/validation"

	networkingv1alpha1 "github.com/flotilla-sh/flotilla/api/networking/v1alpha1"
)

const nginxAnnotations = "nginx.ingress.kubernetes.io/"

type validator struct{ *admission.Handler }

// Admission holds a MultiClusterIngress to the rules of an Ingress.
func Admission() admission.Interface {
	return validator{admission.NewHandler(admission.Create, admission.Update)}
}

func (validator) Validate(ctx context.Context, a admission.Attributes, _ admission.ObjectInterfaces) error {
	object, ok := a.GetObject().(*unstructured.Unstructured)
	if !ok || a.GetResource().GroupResource() != networkingv1alpha1.Resource(networkingv1alpha1.ResourcePluralMultiClusterIngress) {
		return nil
	}
	var ingress networkingv1alpha1.MultiClusterIngress
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &ingress); err != nil {
		return apierrors.NewBadRequest(err.Error())
	}

	validate := validateSpec
	if a.GetSubresource() == "status" {
		validate = validateStatus
	}
	problems, err := validate(&ingress)
	if err != nil {
		return err
	}
	if len(problems) > 0 {
		return apierrors.NewInvalid(a.GetKind().GroupKind(), ingress.Name, problems)
	}
	if a.GetSubresource() == "" {
		for _, text := range warnings(&ingress) {
			warning.AddWarning(ctx, "", text)
		}
	}
	return nil
}

func validateSpec(ingress *networkingv1alpha1.MultiClusterIngress) (field.ErrorList, error) {
	var spec networking.IngressSpec
	if err := conversion.Convert_v1_IngressSpec_To_networking_IngressSpec(&ingress.Spec, &spec, nil); err != nil {
		return nil, err
	}
	return validation.ValidateIngressSpec(&spec, field.NewPath("spec"), validation.IngressValidationOptions{}), nil
}

func validateStatus(ingress *networkingv1alpha1.MultiClusterIngress) (field.ErrorList, error) {
	var status networking.IngressLoadBalancerStatus
	if err := conversion.Convert_v1_IngressLoadBalancerStatus_To_networking_IngressLoadBalancerStatus(&ingress.Status.LoadBalancer, &status, nil); err != nil {
		return nil, err
	}
	return validation.ValidateIngressLoadBalancerStatus(&status, nil, field.NewPath("status", "loadBalancer")), nil
}

func warnings(ingress *networkingv1alpha1.MultiClusterIngress) []string {
	var texts []string
	for _, key := range slices.Sorted(maps.Keys(ingress.Annotations)) {
		if strings.HasPrefix(key, nginxAnnotations) {
			texts = append(texts, fmt.Sprintf("annotation %s has no effect on flotilla's gateway", key))
		}
	}
	for _, backend := range backendsOf(ingress) {
		if backend.Resource != nil {
			texts = append(texts, fmt.Sprintf("flotilla's gateway answers 503 for backend %s %s: it serves only Services", backend.Resource.Kind, backend.Resource.Name))
		}
	}
	return texts
}
