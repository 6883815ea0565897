package ingress

import (
	"context"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/kubernetes/pkg/apis/networking"
	conversion "k8s.io/kubernetes/pkg/apis/networking/v1"
	"k8s.io/kubernetes/pkg/apis/networking/validation"

	networkingv1alpha1 "github.com/flotilla-sh/flotilla/api/networking/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/admission/typed"
)

const nginxAnnotationPrefix = "nginx.ingress.kubernetes.io/"

// Admission validates a MultiClusterIngress by the rules of an Ingress.
func Admission() admission.Interface {
	const plural = networkingv1alpha1.ResourcePluralMultiClusterIngress
	return admission.NewChainHandler(
		typed.Validating(validateSpec, networkingv1alpha1.Resource(plural)),
		typed.Validating(validateStatus, networkingv1alpha1.Resource(plural+"/status")),
	)
}

func validateSpec(_ context.Context, r *typed.Request[networkingv1alpha1.MultiClusterIngress]) error {
	var spec networking.IngressSpec
	if err := conversion.Convert_v1_IngressSpec_To_networking_IngressSpec(&r.Object.Spec, &spec, nil); err != nil {
		return err
	}
	r.Errors = validation.ValidateIngressSpec(&spec, field.NewPath("spec"), validation.IngressValidationOptions{})
	for _, key := range slices.Sorted(maps.Keys(r.Object.Annotations)) {
		if strings.HasPrefix(key, nginxAnnotationPrefix) {
			r.Warnf("annotation %s has no effect on flotilla's gateway", key)
		}
	}
	for _, backend := range backendsOf(r.Object) {
		if backend.Resource != nil {
			r.Warnf("flotilla's gateway answers 503 for backend %s %s: it serves only Services", backend.Resource.Kind, backend.Resource.Name)
		}
	}
	return nil
}

func validateStatus(_ context.Context, r *typed.Request[networkingv1alpha1.MultiClusterIngress]) error {
	var status networking.IngressLoadBalancerStatus
	if err := conversion.Convert_v1_IngressLoadBalancerStatus_To_networking_IngressLoadBalancerStatus(&r.Object.Status.LoadBalancer, &status, nil); err != nil {
		return err
	}
	r.Errors = validation.ValidateIngressLoadBalancerStatus(&status, nil, field.NewPath("status", "loadBalancer"))
	return nil
}
