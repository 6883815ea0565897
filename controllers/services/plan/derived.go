package plan

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/net"
	mcsv1beta1 "sigs.k8s.io/mcs-api/pkg/apis/v1beta1"

	networkingv1alpha1 "github.com/flotilla-sh/flotilla/api/networking/v1alpha1"
)

// IsDerived reports whether the hub made a Service to stand for an import.
// One with another name has only inherited the annotation, as a mesh's mirror of a derived Service does.
func IsDerived(service *corev1.Service) bool {
	imp := types.NamespacedName{Namespace: service.Namespace, Name: service.Annotations[ImportAnnotation]}
	return imp.Name != "" && (service.Name == imp.Name || service.Name == HashedName(imp))
}

// DerivedName names an import's derived Service. One that a user wrote gets its own
// name, as under KubeAdmiral, unless that is taken. existing are its derived Services now.
func DerivedName(imp *mcsv1beta1.ServiceImport, taken bool, existing []*corev1.Service) string {
	hashed := HashedName(types.NamespacedName{Namespace: imp.Namespace, Name: imp.Name})
	// A Service that once had to take the hashed name keeps it, so that its clients are not cut off twice.
	renamed := slices.ContainsFunc(existing, func(s *corev1.Service) bool {
		return s.Name == hashed && metav1.IsControlledBy(s, imp) && s.Annotations[networkingv1alpha1.DerivedServiceAnnotation] != ""
	})
	if IsGenerated(imp) || taken || renamed || len(validation.IsDNS1035Label(imp.Name)) > 0 {
		return hashed
	}
	return imp.Name
}

// DerivedService returns the Service through which kube-proxy and DNS serve an
// import, as it should be created. families are the exporters'.
func DerivedService(imp *mcsv1beta1.ServiceImport, name string, families []corev1.IPFamily) *corev1.Service {
	service := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: imp.Namespace, Name: name, OwnerReferences: ownedBy(imp),
			Labels: map[string]string{ImportLabel: "true"}, Annotations: map[string]string{ImportAnnotation: imp.Name},
		},
		Spec: corev1.ServiceSpec{
			Type: corev1.ServiceTypeClusterIP, SessionAffinity: corev1.ServiceAffinityNone,
			InternalTrafficPolicy: new(corev1.ServiceInternalTrafficPolicyCluster),
		},
	}
	if !IsGenerated(imp) {
		service.Annotations[networkingv1alpha1.DerivedServiceAnnotation] = imp.Name
	}
	spec := &service.Spec
	for _, port := range imp.Spec.Ports {
		spec.Ports = append(spec.Ports, corev1.ServicePort{
			Name: derivedPortName(imp, port), Protocol: protocolOf(port), AppProtocol: port.AppProtocol, Port: port.Port, TargetPort: intstr.FromInt32(port.Port),
		})
	}

	if imp.Spec.Type == mcsv1beta1.Headless {
		spec.ClusterIP = corev1.ClusterIPNone
	} else {
		setTrafficPolicy(spec, imp.Spec)
		setAddresses(spec, imp, families)
	}
	service.Annotations[digestAnnotation] = digest(spec.Ports, spec.InternalTrafficPolicy, spec.TrafficDistribution)
	return service
}

// setTrafficPolicy spells out the member's defaults, so that the stored Service compares equal.
func setTrafficPolicy(spec *corev1.ServiceSpec, from mcsv1beta1.ServiceImportSpec) {
	spec.InternalTrafficPolicy, spec.TrafficDistribution = cmp.Or(from.InternalTrafficPolicy, spec.InternalTrafficPolicy), from.TrafficDistribution
	if from.SessionAffinity != corev1.ServiceAffinityClientIP {
		return
	}
	timeout := new(corev1.DefaultClientIPServiceAffinitySeconds)
	if config := from.SessionAffinityConfig; config != nil && config.ClientIP != nil {
		timeout = cmp.Or(config.ClientIP.TimeoutSeconds, timeout)
	}
	spec.SessionAffinity = corev1.ServiceAffinityClientIP
	spec.SessionAffinityConfig = &corev1.SessionAffinityConfig{ClientIP: &corev1.ClientIPConfig{TimeoutSeconds: timeout}}
}

// setAddresses chooses the IP families, and asks for the addresses that the import already has.
func setAddresses(spec *corev1.ServiceSpec, imp *mcsv1beta1.ServiceImport, families []corev1.IPFamily) {
	userChosen := !IsGenerated(imp) && (len(imp.Spec.IPFamilies) > 0 || !OwnsIPs(imp))
	if userChosen {
		families = imp.Spec.IPFamilies
	}
	if userChosen && len(families) == 0 {
		for _, ip := range imp.Spec.IPs {
			families = append(families, familyOf(ip))
		}
	}
	switch {
	case len(families) == 1:
		spec.IPFamilyPolicy, spec.IPFamilies = new(corev1.IPFamilyPolicySingleStack), families
	case len(families) > 1 && userChosen:
		spec.IPFamilyPolicy, spec.IPFamilies = new(corev1.IPFamilyPolicyRequireDualStack), families
	case len(families) > 1:
		// The member uses whichever families it supports.
		spec.IPFamilyPolicy = new(corev1.IPFamilyPolicyPreferDualStack)
	}

	// An import keeps its addresses, even if its derived Service is deleted.
	for i, ip := range imp.Spec.IPs {
		if spec.IPFamilies != nil && (i >= len(spec.IPFamilies) || spec.IPFamilies[i] != familyOf(ip)) {
			break
		}
		spec.ClusterIPs = append(spec.ClusterIPs, ip)
		spec.ClusterIP = spec.ClusterIPs[0]
	}
}

func familyOf(ip string) corev1.IPFamily {
	if net.IsIPv6String(ip) {
		return corev1.IPv6Protocol
	}
	return corev1.IPv4Protocol
}

func addressesOf(service *corev1.Service) []string {
	switch {
	case service.Spec.ClusterIP == corev1.ClusterIPNone:
		return nil
	case len(service.Spec.ClusterIPs) > 0:
		return service.Spec.ClusterIPs
	}
	return []string{service.Spec.ClusterIP}
}

// CanUpdate reports whether live can be updated into wanted. A Service's first address never changes.
func CanUpdate(wanted, live *corev1.Service, imp *mcsv1beta1.ServiceImport) bool {
	return wanted.Name == live.Name &&
		(wanted.Spec.ClusterIP == corev1.ClusterIPNone) == (live.Spec.ClusterIP == corev1.ClusterIPNone) &&
		(len(wanted.Spec.IPFamilies) == 0 || wanted.Spec.IPFamilies[0] == familiesOf(live)[0]) &&
		(OwnsIPs(imp) || wanted.Spec.ClusterIP == "" || wanted.Spec.ClusterIP == live.Spec.ClusterIP)
}

// DerivedUpdate returns live brought in line with wanted, or nil if it is.
func DerivedUpdate(wanted, live *corev1.Service) *corev1.Service {
	next := live.DeepCopy()
	next.OwnerReferences = wanted.OwnerReferences
	delete(next.Annotations, fallbackAnnotation)
	next.Labels, next.Annotations = labels.Merge(next.Labels, wanted.Labels), labels.Merge(next.Annotations, wanted.Annotations)
	to, from := &next.Spec, wanted.Spec.DeepCopy()
	to.Type, to.Selector, to.Ports = from.Type, nil, from.Ports
	to.SessionAffinity, to.SessionAffinityConfig = from.SessionAffinity, from.SessionAffinityConfig
	to.InternalTrafficPolicy, to.TrafficDistribution = from.InternalTrafficPolicy, from.TrafficDistribution
	switch policy := from.IPFamilyPolicy; {
	case policy == nil || to.IPFamilyPolicy == nil:
	case *policy != corev1.IPFamilyPolicySingleStack && *to.IPFamilyPolicy == corev1.IPFamilyPolicySingleStack:
		to.IPFamilyPolicy = policy
	case *policy == corev1.IPFamilyPolicySingleStack && len(to.ClusterIPs) > 1:
		to.IPFamilyPolicy, to.IPFamilies, to.ClusterIPs = policy, to.IPFamilies[:1], to.ClusterIPs[:1]
	}

	// Older members drop these fields. The digest annotation changes when one of them does.
	stored := next.DeepCopy()
	ignoreIfDropped(&stored.Spec.InternalTrafficPolicy, live.Spec.InternalTrafficPolicy)
	ignoreIfDropped(&stored.Spec.TrafficDistribution, live.Spec.TrafficDistribution)
	if !slices.ContainsFunc(live.Spec.Ports, func(port corev1.ServicePort) bool { return port.AppProtocol != nil }) {
		for i := range stored.Spec.Ports {
			stored.Spec.Ports[i].AppProtocol = nil
		}
	}
	if equality.Semantic.DeepEqual(stored, live) {
		return nil
	}
	return next
}
