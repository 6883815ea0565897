package plan

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
	mcsv1beta1 "sigs.k8s.io/mcs-api/pkg/apis/v1beta1"
)

// Merged is what all the exports of a Service add up to.
type Merged struct {
	Spec                mcsv1beta1.ServiceImportSpec
	Labels, Annotations map[string]string
	Conflicts           []Conflict
}

// Conflict is one thing that exports disagree on.
type Conflict struct {
	Reason  mcsv1beta1.ServiceExportConditionReason
	Message string
}

// takenFromOldest lists what is taken whole from the oldest export.
var takenFromOldest = []struct {
	reason mcsv1beta1.ServiceExportConditionReason
	field  string
	of     func(Export) any
}{
	{mcsv1beta1.ServiceExportReasonTypeConflict, "being headless", func(e Export) any { return e.Spec.Type }},
	{mcsv1beta1.ServiceExportReasonSessionAffinityConflict, "sessionAffinity", func(e Export) any { return e.Spec.SessionAffinity }},
	{mcsv1beta1.ServiceExportReasonSessionAffinityConfigConflict, "sessionAffinityConfig", func(e Export) any { return e.Spec.SessionAffinityConfig }},
	{mcsv1beta1.ServiceExportReasonLabelsConflict, "exportedLabels", func(e Export) any { return e.Labels }},
	{mcsv1beta1.ServiceExportReasonAnnotationsConflict, "exportedAnnotations", func(e Export) any { return e.Annotations }},
	{mcsv1beta1.ServiceExportReasonInternalTrafficPolicyConflict, "internalTrafficPolicy", func(e Export) any {
		// A member too old to know the field behaves as Cluster.
		return ptr.Deref(e.Spec.InternalTrafficPolicy, corev1.ServiceInternalTrafficPolicyCluster)
	}},
	{mcsv1beta1.ServiceExportReasonTrafficDistributionConflict, "trafficDistribution", func(e Export) any { return e.Spec.TrafficDistribution }},
}

// Merge adds up exports that are ordered oldest first. It returns nil for none.
func Merge(exports []Export) *Merged {
	if len(exports) == 0 {
		return nil
	}
	oldest := exports[0]
	m := &Merged{Spec: oldest.Spec, Labels: oldest.Labels, Annotations: oldest.Annotations}
	m.Spec.Ports, m.Spec.IPFamilies = []mcsv1beta1.ServicePort{}, nil
	for _, e := range exports {
		for _, port := range e.Spec.Ports {
			if !slices.ContainsFunc(m.Spec.Ports, func(taken mcsv1beta1.ServicePort) bool { return clash(taken, port) }) {
				m.Spec.Ports = append(m.Spec.Ports, port)
			}
		}
		for _, family := range e.Spec.IPFamilies {
			if !slices.Contains(m.Spec.IPFamilies, family) {
				m.Spec.IPFamilies = append(m.Spec.IPFamilies, family)
			}
		}
	}
	m.Spec.Ports = sorted(m.Spec.Ports)

	if others := differingMembers(exports, func(e Export) any { return sorted(e.Spec.Ports) }); others != "" {
		m.conflict(mcsv1beta1.ServiceExportReasonPortConflict,
			"The ports in %s differ from those in %s, the oldest export, which wins any clash. Each port reaches only the members that offer it.", others, oldest.Member)
	}
	for _, rule := range takenFromOldest {
		if others := differingMembers(exports, rule.of); others != "" {
			m.conflict(rule.reason, "On %s, %s has the oldest export and overrules %s.", rule.field, oldest.Member, others)
		}
	}
	if others := differingMembers(exports, func(e Export) any { return sets.List(sets.New(e.Spec.IPFamilies...)) }); others != "" {
		m.conflict(mcsv1beta1.ServiceExportReasonIPFamilyConflict,
			"The ipFamilies in %s differ from those in %s, the oldest export. Each family reaches only the members that have it.", others, oldest.Member)
	}
	return m
}

func (m *Merged) conflict(reason mcsv1beta1.ServiceExportConditionReason, format string, args ...any) {
	m.Conflicts = append(m.Conflicts, Conflict{reason, fmt.Sprintf(format, args...)})
}

// differingMembers names the members that differ from the oldest.
func differingMembers(exports []Export, of func(Export) any) string {
	var members []string
	for _, e := range exports[1:] {
		if !equality.Semantic.DeepEqual(of(exports[0]), of(e)) {
			members = append(members, e.Member)
		}
	}
	return joinNames(members)
}

func clash(a, b mcsv1beta1.ServicePort) bool {
	return a.Name == b.Name || protocolOf(a) == protocolOf(b) && a.Port == b.Port
}

func protocolOf(port mcsv1beta1.ServicePort) corev1.Protocol {
	return cmp.Or(port.Protocol, corev1.ProtocolTCP)
}

func sorted(ports []mcsv1beta1.ServicePort) []mcsv1beta1.ServicePort {
	ports = slices.Clone(ports)
	slices.SortFunc(ports, func(a, b mcsv1beta1.ServicePort) int {
		return cmp.Or(cmp.Compare(a.Port, b.Port), cmp.Compare(a.Protocol, b.Protocol))
	})
	return ports
}

// WithPlaceholders adds an export for each exporter whose exports have not been listed
// since the hub started. Each is made from the existing import, and ordered as in its
// status, so that a restart changes nothing.
func WithPlaceholders(known []Export, unlisted []string, imp *mcsv1beta1.ServiceImport) []Export {
	rank := func(member string) int {
		i := slices.IndexFunc(imp.Status.Clusters, func(c mcsv1beta1.ClusterStatus) bool { return c.Cluster == ClusterID(member) })
		if i < 0 {
			return len(imp.Status.Clusters)
		}
		return i
	}
	exports := slices.Clone(known)
	for _, member := range unlisted {
		placeholder := Export{
			Member: member, Spec: imp.Spec,
			Labels: selectKeys(imp.Labels, imp.Annotations[labelKeysAnnotation]), Annotations: selectKeys(imp.Annotations, imp.Annotations[annotationKeysAnnotation]),
		}
		placeholder.Spec.IPs = nil
		i := slices.IndexFunc(exports, func(e Export) bool { return rank(e.Member) > rank(member) })
		if i < 0 {
			i = len(exports)
		}
		exports = slices.Insert(exports, i, placeholder)
	}
	return exports
}

// RoutedPorts returns the ports of an exporter that an import's traffic may reach, for Provider.Ports.
// Whoever writes an import chooses its port numbers, so there the names alone decide.
func RoutedPorts(imp *mcsv1beta1.ServiceImport, export Export) map[PortKey]string {
	routes := map[PortKey]string{}
	for _, port := range imp.Spec.Ports {
		if slices.ContainsFunc(export.Spec.Ports, func(offered mcsv1beta1.ServicePort) bool {
			return offered.Name == port.Name && protocolOf(offered) == protocolOf(port) && (offered.Port == port.Port || !IsGenerated(imp))
		}) {
			name := derivedPortName(imp, port)
			// The second entry matches a consumer's existing copy, whose port is renamed already.
			routes[PortKey{port.Name, protocolOf(port)}] = name
			routes[PortKey{name, protocolOf(port)}] = name
		}
	}
	return routes
}

// derivedPortName names the unnamed port of a union, which a Service allows only on its own.
func derivedPortName(imp *mcsv1beta1.ServiceImport, port mcsv1beta1.ServicePort) string {
	if port.Name == "" && len(imp.Spec.Ports) > 1 {
		return "unnamed-" + hash("")
	}
	return port.Name
}
