package ingress

import (
	"fmt"

	networkingv1 "k8s.io/api/networking/v1"

	networkingv1alpha1 "github.com/flotilla-sh/flotilla/api/networking/v1alpha1"
)

const (
	ourClass        = "flotilla" // needs no IngressClass
	ourController   = "flotilla.sh/gateway"
	classAnnotation = "kubernetes.io/ingress.class"
)

// otherClass says why the gateway leaves ingress alone, or nothing if it serves it.
func otherClass(ingress *networkingv1alpha1.MultiClusterIngress, classes []*networkingv1.IngressClass) string {
	name, origin := ingress.Annotations[classAnnotation], "Class"
	if ingress.Spec.IngressClassName != nil {
		name = *ingress.Spec.IngressClassName
	}
	if name == "" {
		name, origin = defaultClass(classes), "The default class"
	}
	if name == "" || name == ourClass {
		return ""
	}
	for _, class := range classes {
		if class.Name != name {
			continue
		}
		if class.Spec.Controller == ourController {
			return ""
		}
		return fmt.Sprintf("%s %q belongs to controller %s. For the built-in gateway, set ingressClassName to %s.", origin, name, class.Spec.Controller, ourClass)
	}
	return fmt.Sprintf("There is no IngressClass %q. For the built-in gateway, set ingressClassName to %s, or create that class with controller %s.", name, ourClass, ourController)
}

// defaultClass is empty unless exactly one class is marked as the default.
func defaultClass(classes []*networkingv1.IngressClass) (name string) {
	for _, class := range classes {
		if class.Annotations[networkingv1.AnnotationIsDefaultIngressClass] != "true" {
			continue
		}
		if name != "" {
			return ""
		}
		name = class.Name
	}
	return name
}
