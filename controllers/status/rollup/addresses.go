package rollup

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/equality"
)

func service(_ Input, source *corev1.Service, reports []report[corev1.Service]) corev1.ServiceStatus {
	status := corev1.ServiceStatus{Conditions: source.Status.Conditions}
	if source.Spec.Type == corev1.ServiceTypeLoadBalancer {
		for _, r := range reports {
			for _, address := range r.copy.Status.LoadBalancer.Ingress {
				// The hub fills this in for an older member, and would then always differ from us.
				if address.IP != "" && address.IPMode == nil {
					address.IPMode = new(corev1.LoadBalancerIPModeVIP)
				}
				status.LoadBalancer.Ingress = union(status.LoadBalancer.Ingress, address)
			}
		}
	}
	return status
}

func ingress(_ Input, _ *networkingv1.Ingress, reports []report[networkingv1.Ingress]) networkingv1.IngressStatus {
	var status networkingv1.IngressStatus
	for _, r := range reports {
		status.LoadBalancer.Ingress = union(status.LoadBalancer.Ingress, r.copy.Status.LoadBalancer.Ingress...)
	}
	return status
}

func union[T any](all []T, more ...T) []T {
	for _, item := range more {
		if !slices.ContainsFunc(all, func(have T) bool { return equality.Semantic.DeepEqual(have, item) }) {
			all = append(all, item)
		}
	}
	return all
}
