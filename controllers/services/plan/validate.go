package plan

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/net"

	networkingv1alpha1 "github.com/flotilla-sh/flotilla/api/networking/v1alpha1"
)

var exposureTypes = sets.New(networkingv1alpha1.ExposureTypeCrossCluster, networkingv1alpha1.ExposureTypeLoadBalancer)

// Validate checks a MultiClusterService of either type. old is nil on creation.
func Validate(service, old *networkingv1alpha1.MultiClusterService) field.ErrorList {
	problems := invalid(field.NewPath("metadata", "name"), service.Name, validation.IsDNS1035Label(service.Name))
	spec, path := &service.Spec, field.NewPath("spec")

	for i, exposure := range spec.Types {
		if !exposureTypes.Has(exposure) {
			problems = append(problems, field.NotSupported(path.Child("types").Index(i), exposure, sets.List(exposureTypes)))
		}
	}
	switch types := sets.New(spec.Types...); {
	case len(types) == 0:
		problems = append(problems, field.Required(path.Child("types"), "choose CrossCluster or LoadBalancer"))
	case len(types) > 1:
		problems = append(problems, field.Invalid(path.Child("types"), spec.Types, "choose only one of CrossCluster and LoadBalancer"))
	case old != nil && !types.Equal(sets.New(old.Spec.Types...)):
		problems = append(problems, field.Invalid(path.Child("types"), spec.Types, "cannot be changed; delete the MultiClusterService and create it again"))
	}

	names := sets.New[string]()
	for i, port := range spec.Ports {
		at := path.Child("ports").Index(i)
		problems = append(problems, invalid(at.Child("port"), port.Port, validation.IsValidPortNum(int(port.Port)))...)
		if port.Name == "" {
			continue
		}
		problems = append(problems, invalid(at.Child("name"), port.Name, validation.IsDNS1123Label(port.Name))...)
		if names.Has(port.Name) {
			problems = append(problems, field.Duplicate(at.Child("name"), port.Name))
		}
		names.Insert(port.Name)
	}

	for i, member := range spec.ProviderClusters {
		problems = append(problems, invalid(path.Child("providerClusters").Index(i).Child("name"), member.Name, validation.IsDNS1123Subdomain(member.Name))...)
	}
	for i, member := range spec.ConsumerClusters {
		problems = append(problems, invalid(path.Child("consumerClusters").Index(i).Child("name"), member.Name, validation.IsDNS1123Subdomain(member.Name))...)
	}
	return problems
}

// ValidateStatus checks the addresses of a load balancer.
func ValidateStatus(status *corev1.ServiceStatus) field.ErrorList {
	var problems field.ErrorList
	for i, ingress := range status.LoadBalancer.Ingress {
		at := field.NewPath("status", "loadBalancer", "ingress").Index(i)
		if ingress.IP != "" && net.ParseIPSloppy(ingress.IP) == nil {
			problems = append(problems, field.Invalid(at.Child("ip"), ingress.IP, "must be an IP address"))
		}
		switch {
		case net.ParseIPSloppy(ingress.Hostname) != nil:
			problems = append(problems, field.Invalid(at.Child("hostname"), ingress.Hostname, "must be a DNS name; an IP address goes in ip"))
		case ingress.Hostname != "":
			problems = append(problems, invalid(at.Child("hostname"), ingress.Hostname, validation.IsDNS1123Subdomain(ingress.Hostname))...)
		}
	}
	return problems
}

// Warnings tells of deprecated fields, when a spec is written.
func Warnings(service, old *networkingv1alpha1.MultiClusterService) []string {
	spec := &service.Spec
	if old != nil && equality.Semantic.DeepEqual(*spec, old.Spec) {
		return nil
	}
	var warnings []string
	deprecated := func(name string, members []string, successor string, overruled bool) {
		switch {
		case len(members) == 0:
		case overruled:
			warnings = append(warnings, fmt.Sprintf("spec.%s is deprecated, and ignored because a newer field is set; use only spec.%s", name, successor))
		default:
			warnings = append(warnings, fmt.Sprintf("spec.%s is deprecated; it is read as spec.%s, which replaces it", name, successor))
		}
	}
	deprecated("serviceProvisionClusters", spec.ServiceProvisionClusters, "providerClusters", len(spec.ProviderClusters) > 0)
	deprecated("serviceConsumptionClusters", spec.ServiceConsumptionClusters, "consumerClusters", len(spec.ConsumerClusters) > 0)
	deprecated("range.clusterNames", spec.Range.ClusterNames, "consumerClusters", len(spec.ConsumerClusters)+len(spec.ServiceConsumptionClusters) > 0)
	return warnings
}

func invalid(path *field.Path, value any, messages []string) field.ErrorList {
	var problems field.ErrorList
	for _, message := range messages {
		problems = append(problems, field.Invalid(path, value, message))
	}
	return problems
}
