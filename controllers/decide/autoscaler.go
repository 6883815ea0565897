package decide

import (
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// CentralizedUnsupported is the message for an autoscaler that asks to be centralised.
const CentralizedUnsupported = "Centralised autoscaling is not supported, so this autoscaler stays on the hub. Remove label " +
	corev1alpha1.HPAModeLabel + " to run it in each member."

// Centralized reports whether an autoscaler asks to scale on the hub, which has no pod metrics.
func Centralized(source *unstructured.Unstructured, config *corev1alpha1.FederatedTypeConfig) bool {
	return resource.IsAutoscaler(config) && source.GetLabels()[corev1alpha1.HPAModeLabel] == corev1alpha1.HPAModeCentralized
}

// autoscaled reports whether this object's autoscaler goes to members, so that its replicas are theirs to set.
func (f *federation) autoscaled(leads bool) bool {
	if f.config.Spec.PathDefinition.ReplicasSpec == "" {
		return false
	}
	for _, ref := range f.world.Attached(f.ref) {
		config, source := f.world.Type(ref.GroupKind), f.world.Source(ref)
		if config == nil || source == nil || source.GetDeletionTimestamp() != nil || !resource.IsAutoscaler(config) || Centralized(source, config) {
			continue
		}
		if (leads && MayFollow(source)) || Bind(f.world, source).Via != "" {
			return true
		}
	}
	return false
}
