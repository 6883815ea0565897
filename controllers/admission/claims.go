package admission

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// relabelled is the hub as it will be once a namespace has its new labels.
type relabelled struct {
	decide.World
	namespace *corev1.Namespace
}

func (r relabelled) Namespace(name string) *corev1.Namespace {
	if name == r.namespace.Name {
		return r.namespace
	}
	return r.World.Namespace(name)
}

// dataLeftByNamespace warns of each workload that a namespace's new default policy takes away from its data.
func dataLeftByNamespace(ctx context.Context, world decide.World, settings decide.Settings, name string, labels map[string]string) (warnings []string) {
	stored := world.Namespace(name)
	if stored == nil || stored.Labels[corev1alpha1.DefaultPropagationPolicyLabel] == labels[corev1alpha1.DefaultPropagationPolicyLabel] {
		return nil
	}
	next := relabelled{world, stored.DeepCopy()}
	next.namespace.Labels = labels
	for _, workload := range world.Workloads(name) {
		ref := resource.SourceRef(workload)
		if len(workload.GetSpec().VolumeClaims) == 0 || world.Type(ref.GroupKind) == nil {
			continue
		}
		if result, err := decide.Federate(ctx, next, settings, ref); err == nil {
			warnings = append(warnings, dataLeft(workload, result)...)
		}
	}
	return warnings
}

func dataLeft(stored corev1alpha1.GenericFederatedObject, result decide.Result) []string {
	if warning := decide.DataLeftBehind(stored, result.Object); warning != "" {
		return []string{warning}
	}
	return nil
}
