package schedule

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"
)

const gpu corev1.ResourceName = "nvidia.com/gpu"

// PodRequest returns what one pod of this spec takes from a node. A limit
// stands in for a missing request, as it will once the pod is created.
func PodRequest(spec *corev1.PodSpec) corev1.ResourceList {
	if spec == nil {
		return corev1.ResourceList{}
	}
	pod := &corev1.Pod{Spec: *spec}
	pod.Spec.Containers = limitsAsRequests(spec.Containers)
	pod.Spec.InitContainers = limitsAsRequests(spec.InitContainers)
	return resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})
}

func limitsAsRequests(containers []corev1.Container) []corev1.Container {
	containers = slices.Clone(containers)
	for i := range containers {
		requests := corev1.ResourceList{}
		maps.Copy(requests, containers[i].Resources.Limits)
		maps.Copy(requests, containers[i].Resources.Requests)
		containers[i].Resources.Requests = requests
	}
	return containers
}

// katalystResource returns the first Katalyst resource in the list, or "".
func katalystResource(resources corev1.ResourceList) corev1.ResourceName {
	for _, name := range slices.Sorted(maps.Keys(resources)) {
		if amount := resources[name]; strings.HasPrefix(string(name), "resource.katalyst.kubewharf.io/") && amount.Sign() > 0 {
			return name
		}
	}
	return ""
}

func (w *workload) wantsGPU() bool {
	amount := w.request[gpu]
	return amount.Sign() > 0
}
