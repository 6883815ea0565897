package plan

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metav1validation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	mcsv1beta1 "sigs.k8s.io/mcs-api/pkg/apis/v1beta1"
)

// Export is one member's valid export.
type Export struct {
	Member  string
	Created time.Time
	// Spec is the import that this export alone would give, without addresses.
	Spec                mcsv1beta1.ServiceImportSpec
	Labels, Annotations map[string]string
	// Ignored are the exported keys that an import cannot carry.
	Ignored []string
}

// ExportOf returns nil unless the export is valid. service is nil if there is none.
func ExportOf(member string, export *mcsv1beta1.ServiceExport, service *corev1.Service) *Export {
	if export == nil || export.DeletionTimestamp != nil || validity(service).Status != metav1.ConditionTrue {
		return nil
	}
	e := &Export{Member: member, Created: export.CreationTimestamp.Time, Spec: mcsv1beta1.ServiceImportSpec{
		Type: mcsv1beta1.ClusterSetIP, IPFamilies: familiesOf(service),
		SessionAffinity: service.Spec.SessionAffinity, SessionAffinityConfig: service.Spec.SessionAffinityConfig,
		InternalTrafficPolicy: service.Spec.InternalTrafficPolicy, TrafficDistribution: service.Spec.TrafficDistribution,
	}}
	if service.Spec.ClusterIP == corev1.ClusterIPNone {
		e.Spec.Type = mcsv1beta1.Headless
	}
	for _, port := range service.Spec.Ports {
		e.Spec.Ports = append(e.Spec.Ports, mcsv1beta1.ServicePort{Name: port.Name, Protocol: port.Protocol, AppProtocol: port.AppProtocol, Port: port.Port})
	}
	e.Labels = e.filterMetadata(export.Spec.ExportedLabels, func(one map[string]string) bool { return len(metav1validation.ValidateLabels(one, nil)) == 0 })
	e.Annotations = e.filterMetadata(export.Spec.ExportedAnnotations, func(one map[string]string) bool { return len(validation.ValidateAnnotations(one, nil)) == 0 })
	return e
}

// filterMetadata leaves out what would get the import refused, and the hub's own keys, which no member may set in another.
func (e *Export) filterMetadata(exported map[string]string, legal func(map[string]string) bool) map[string]string {
	kept := map[string]string{}
	for _, key := range slices.Sorted(maps.Keys(exported)) {
		reserved := strings.HasPrefix(key, "flotilla.sh/") || strings.HasPrefix(key, "kubeadmiral.io/") || key == DerivedAnnotation
		if reserved || !legal(map[string]string{key: exported[key]}) {
			e.Ignored = append(e.Ignored, fmt.Sprintf("%.80q", key))
		} else {
			kept[key] = exported[key]
		}
	}
	return kept
}

// familiesOf also serves members from before dual stack, whose Services name no family.
func familiesOf(service *corev1.Service) []corev1.IPFamily {
	if len(service.Spec.IPFamilies) > 0 {
		return service.Spec.IPFamilies
	}
	return []corev1.IPFamily{familyOf(service.Spec.ClusterIP)}
}

func validity(service *corev1.Service) metav1.Condition {
	const valid = mcsv1beta1.ServiceExportConditionValid
	switch {
	case service == nil:
		return condition(valid, false, mcsv1beta1.ServiceExportReasonNoService, "This member has no Service of that name. Create it, or delete the export.")
	case service.Spec.Type == corev1.ServiceTypeExternalName:
		return condition(valid, false, mcsv1beta1.ServiceExportReasonInvalidServiceType, "An ExternalName Service has no endpoints to export.")
	case IsDerived(service):
		return condition(valid, false, mcsv1beta1.ServiceExportReasonNoService, "The Service of that name stands for an import. Export it where its pods run.")
	}
	return condition(valid, true, mcsv1beta1.ServiceExportReasonValid, "The Service can be exported.")
}

// ExportStatus is what an export's conditions depend on.
type ExportStatus struct {
	Service *corev1.Service
	// Export is nil unless it is valid.
	Export    *Export
	Simulated bool
	// Listed says that its slices are known, InvalidAddresses that some addresses were left out, and Err why none can be read.
	Listed, InvalidAddresses bool
	Err                      error
	// Merged is nil while some exporter's exports are not listed. The Conflict condition is then left as it is.
	Merged *Merged
}

// Conditions returns the export's conditions, without times or generation.
func (s ExportStatus) Conditions() []metav1.Condition {
	conditions := []metav1.Condition{validity(s.Service)}
	if s.Export == nil || s.Listed || s.Err != nil {
		conditions = append(conditions, s.readiness())
	}
	const conflict = mcsv1beta1.ServiceExportConditionConflict
	switch {
	case s.Export == nil || s.Merged != nil && len(s.Merged.Conflicts) == 0:
		conditions = append(conditions, condition(conflict, false, mcsv1beta1.ServiceExportReasonNoConflicts, "No other export disagrees with this one."))
	case s.Merged != nil:
		var reasons, messages []string
		for _, c := range s.Merged.Conflicts {
			reasons, messages = append(reasons, string(c.Reason)), append(messages, c.Message)
		}
		conditions = append(conditions, condition(conflict, true, strings.Join(reasons, ","), strings.Join(messages, " ")))
	}
	return conditions
}

func (s ExportStatus) readiness() metav1.Condition {
	const ready, failed = mcsv1beta1.ServiceExportConditionReady, mcsv1beta1.ServiceExportReasonFailed
	switch {
	case s.Export == nil:
		return condition(ready, false, failed, "The export is not valid.")
	case s.Err != nil:
		return condition(ready, false, failed, fmt.Sprintf("The Service's endpoints cannot be read: %v.", s.Err))
	case len(s.Export.Ignored) > 0:
		return condition(ready, false, failed, fmt.Sprintf(
			"The Service is exported without the labels or annotations %s, which are malformed or reserved. Correct or remove them.", joinNames(s.Export.Ignored)))
	case s.InvalidAddresses:
		return condition(ready, false, failed, "The Service is exported without some addresses, which "+notPodAddresses)
	case s.Simulated:
		return condition(ready, true, mcsv1beta1.ServiceExportReasonExported, "The Service is exported. This member is simulated, so its endpoints go only to other simulated members.")
	}
	return condition(ready, true, mcsv1beta1.ServiceExportReasonExported, "The Service is exported.")
}

const notPodAddresses = "are host names, or loopback, link-local, multicast or cloud metadata addresses."

// longestMessage is well within what a condition may hold.
const longestMessage = 4096

func condition[T, R ~string](kind T, holds bool, reason R, message string) metav1.Condition {
	c := metav1.Condition{Type: string(kind), Status: metav1.ConditionFalse, Reason: string(reason), Message: fmt.Sprintf("%.*s", longestMessage, message)}
	if holds {
		c.Status = metav1.ConditionTrue
	}
	return c
}

// ByAge orders exports oldest first. Timestamps have whole seconds, so the member's name breaks ties.
func ByAge(a, b Export) int {
	return cmp.Or(a.Created.Compare(b.Created), cmp.Compare(a.Member, b.Member))
}
