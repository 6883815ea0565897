package decide

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// CentralizedUnsupported is the message for an autoscaler that asks to be centralised.
const CentralizedUnsupported = "Centralised autoscaling is not supported, so this autoscaler stays on the hub. Remove label " +
	corev1alpha1.HPAModeLabel + " to run it in each member."

// autoscalerAnnotation on a workload's federated object names its autoscaler, as KIND.GROUP/NAME.
const autoscalerAnnotation = "internal.flotilla.sh/autoscaler"

// Centralized reports whether an autoscaler asks to scale on the hub, which has no pod metrics.
func Centralized(source *unstructured.Unstructured, config *corev1alpha1.FederatedTypeConfig) bool {
	return resource.IsAutoscaler(config) && source.GetLabels()[corev1alpha1.HPAModeLabel] == corev1alpha1.HPAModeCentralized
}

// autoscaler returns the autoscalerAnnotation of an object whose replicas are the members' to set, and "" for any other.
func (f *federation) autoscaler(leads bool) string {
	if f.config.Spec.PathDefinition.ReplicasSpec == "" {
		return ""
	}
	for _, ref := range slices.SortedFunc(slices.Values(f.world.Attached(f.ref)), compareRefs) {
		config, source := f.world.Type(ref.GroupKind), f.world.Source(ref)
		if config == nil || source == nil || source.GetDeletionTimestamp() != nil || !resource.IsAutoscaler(config) || Centralized(source, config) {
			continue
		}
		if (leads && MayFollow(source)) || Bind(f.world, source).Via != "" {
			return ref.GroupKind.String() + "/" + ref.Name
		}
	}
	former := f.storedAnnotation(autoscalerAnnotation)
	if former != "" && f.stillScales(AutoscalerOf(f.ref, f.stored.GetAnnotations())) {
		return former
	}
	return ""
}

// AutoscalerOf names a workload's autoscaler, given the annotations of its federated object. It is zero if there is none.
func AutoscalerOf(workload resource.Ref, annotations map[string]string) resource.Ref {
	if kind, name, found := strings.Cut(annotations[autoscalerAnnotation], "/"); found {
		return resource.Ref{GroupKind: schema.ParseGroupKind(kind), Namespace: workload.Namespace, Name: name}
	}
	return resource.Ref{}
}

// SetAutoscaler makes the annotations of a workload's federated object name another autoscaler, or with the zero Ref none. source may be nil.
func SetAutoscaler(annotations map[string]string, autoscaler resource.Ref, source *unstructured.Unstructured) {
	var wanted map[string]string
	if autoscaler != (resource.Ref{}) {
		wanted = map[string]string{autoscalerAnnotation: autoscaler.GroupKind.String() + "/" + autoscaler.Name, corev1alpha1.RetainReplicasAnnotation: "true"}
	} else if source != nil {
		wanted = source.GetAnnotations()
	}
	withMoved(annotations, wanted, []string{autoscalerAnnotation, corev1alpha1.RetainReplicasAnnotation})
}

// stillScales reports whether an autoscaler has stopped being this object's only by a mistake, or
// still has copies that scale it. Going back to the hub's replica count would then stop pods.
func (f *federation) stillScales(autoscaler resource.Ref) bool {
	config := f.world.Type(autoscaler.GroupKind)
	if config == nil || config.DeletionTimestamp != nil {
		return true
	}
	source, federated := f.world.Source(autoscaler), f.world.Federated(autoscaler)
	if source == nil || federated == nil || len(federated.GetSpec().Placements) == 0 {
		return false
	}
	template, err := federated.GetSpec().TemplateObject()
	if err != nil {
		return true
	}
	return slices.Contains(resource.ReferencedLeaders(template, config), f.ref) || !slices.ContainsFunc(resource.ReferencedLeaders(source, config), f.world.HasSource)
}
