package decide

import (
	"reflect"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	podresources "k8s.io/component-helpers/resource"

	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// This file takes out what the hub's API server has added to a source, where a member would refuse it.

// dropMergedLabelKeys undoes what the hub made of a Pod's matchLabelKeys and mismatchLabelKeys.
// Each member adds them to the selectors again, and refuses a key that is then there twice.
func dropMergedLabelKeys(pod *unstructured.Unstructured) {
	spec := resource.ObjectAt(pod.Object, "spec")
	terms := resource.ListAt(spec, "topologySpreadConstraints")
	for _, affinity := range []string{"podAffinity", "podAntiAffinity"} {
		terms = append(terms, resource.ListAt(spec, "affinity", affinity, "requiredDuringSchedulingIgnoredDuringExecution")...)
		for _, weighted := range resource.ListAt(spec, "affinity", affinity, "preferredDuringSchedulingIgnoredDuringExecution") {
			terms = append(terms, resource.ObjectAt(weighted, "podAffinityTerm"))
		}
	}
	labels := pod.GetLabels()
	for _, term := range terms {
		dropMergedKeys(term, "mismatchLabelKeys", metav1.LabelSelectorOpNotIn, labels)
		dropMergedKeys(term, "matchLabelKeys", metav1.LabelSelectorOpIn, labels)
	}
}

// dropMergedKeys removes the last expression for each key that a member would add one for.
// It does not compare values, since a Pod's labels may have changed since it was created.
func dropMergedKeys(term map[string]any, field string, operator metav1.LabelSelectorOperator, labels map[string]string) {
	keys, _, _ := unstructured.NestedStringSlice(term, field)
	selector := resource.ObjectAt(term, "labelSelector")
	for _, key := range keys {
		if _, labelled := labels[key]; !labelled {
			continue
		}
		expressions, _ := selector["matchExpressions"].([]any)
		for i, entry := range slices.Backward(expressions) {
			expression, _ := entry.(map[string]any)
			if values, _ := expression["values"].([]any); expression["key"] == key && expression["operator"] == string(operator) && len(values) == 1 {
				if selector["matchExpressions"] = slices.Delete(expressions, i, i+1); len(expressions) == 1 {
					delete(selector, "matchExpressions")
				}
				break
			}
		}
	}
}

// outdatedDefaults remove the values that the hub derived from a field which an override has since changed, where the two no longer go together.
var outdatedDefaults = map[schema.GroupKind]func(object, template map[string]any){
	{Group: appsv1.GroupName, Kind: "Deployment"}: func(object, template map[string]any) {
		if resource.StringAt(object, "spec", "strategy", "type") == string(appsv1.RecreateDeploymentStrategyType) {
			dropInherited(object, template, "spec", "strategy", "rollingUpdate")
		}
	},
	{Group: appsv1.GroupName, Kind: "StatefulSet"}: func(object, template map[string]any) {
		if resource.StringAt(object, "spec", "updateStrategy", "type") == string(appsv1.OnDeleteStatefulSetStrategyType) {
			dropInherited(object, template, "spec", "updateStrategy", "rollingUpdate")
		}
	},
	resource.JobKind: func(object, template map[string]any) {
		replacesEarly := resource.StringAt(object, "spec", "podReplacementPolicy") == string(batchv1.TerminatingOrFailed)
		if replacesEarly && resource.ValueAt(object, "spec", "podFailurePolicy") != nil {
			dropInherited(object, template, "spec", "podReplacementPolicy")
		}
	},
	resource.ServiceKind: dropDefaultsOfServiceType,
	resource.PVCKind:     dropMirroredDataSource,
	resource.PodKind:     dropPodDefaults,
}

// dropOutdatedDefaults is given a template with a member's overrides applied, and the template as it is stored.
func dropOutdatedDefaults(object *unstructured.Unstructured, template []byte) {
	if drop := outdatedDefaults[object.GroupVersionKind().GroupKind()]; drop != nil {
		drop(object.Object, resource.Decode(template))
	}
}

// inherited reports whether no override has changed a field.
func inherited(object, template map[string]any, path ...string) bool {
	return reflect.DeepEqual(resource.ValueAt(object, path...), resource.ValueAt(template, path...))
}

func dropInherited(object, template map[string]any, path ...string) {
	if inherited(object, template, path...) {
		unstructured.RemoveNestedField(object, path...)
	}
}

func dropDefaultsOfServiceType(object, template map[string]any) {
	serviceType := corev1.ServiceType(resource.StringAt(object, "spec", "type"))
	if serviceType != corev1.ServiceTypeLoadBalancer {
		dropInherited(object, template, "spec", "allocateLoadBalancerNodePorts")
	}
	// A member clears these two itself, and they would then count as fields that it drops.
	if serviceType == corev1.ServiceTypeExternalName {
		dropInherited(object, template, "spec", "internalTrafficPolicy")
	}
	if resource.StringAt(object, "spec", "sessionAffinity") == string(corev1.ServiceAffinityNone) {
		dropInherited(object, template, "spec", "sessionAffinityConfig")
	}
	externalIPs, _ := resource.ValueAt(object, "spec", "externalIPs").([]any)
	external := serviceType == corev1.ServiceTypeLoadBalancer || serviceType == corev1.ServiceTypeNodePort ||
		(serviceType != corev1.ServiceTypeExternalName && len(externalIPs) > 0)
	if !external {
		dropInherited(object, template, "spec", "externalTrafficPolicy")
	}
}

// dropMirroredDataSource serves an override of dataSource or dataSourceRef. The hub fills in each from the other, and they must agree.
func dropMirroredDataSource(object, template map[string]any) {
	switch {
	case !inherited(object, template, "spec", "dataSource"):
		dropInherited(object, template, "spec", "dataSourceRef")
	case !inherited(object, template, "spec", "dataSourceRef"):
		unstructured.RemoveNestedField(object, "spec", "dataSource")
	}
}

// dropPodDefaults covers what only a bare Pod has filled in: requests, host ports, AppArmor profiles and its own resources.
func dropPodDefaults(object, template map[string]any) {
	var pod, source corev1.Pod
	if runtime.DefaultUnstructuredConverter.FromUnstructured(object, &pod) != nil || runtime.DefaultUnstructuredConverter.FromUnstructured(template, &source) != nil {
		return // The member says what is wrong with it.
	}
	sourceContainers := slices.Concat(source.Spec.InitContainers, source.Spec.Containers)
	fields := slices.Concat(resource.ListAt(object, "spec", "initContainers"), resource.ListAt(object, "spec", "containers"))
	containers := slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers)
	for _, before := range sourceContainers {
		i := slices.IndexFunc(containers, func(c corev1.Container) bool { return c.Name == before.Name })
		if i < 0 || len(fields) != len(containers) {
			continue
		}
		lowerRequests(fields[i], containers[i].Resources, before.Resources)
		if pod.Spec.HostNetwork {
			dropOutdatedHostPorts(fields[i], before.Ports)
		}
		key := corev1.DeprecatedAppArmorBetaContainerAnnotationKeyPrefix + before.Name
		if was, is := source.Annotations[key], pod.Annotations[key]; was != "" && is != "" && was != is && reflect.DeepEqual(appArmorProfile(containers[i]), appArmorProfile(before)) {
			unstructured.RemoveNestedField(fields[i], "securityContext", "appArmorProfile")
		}
	}
	if pod.Spec.Resources != nil && inherited(object, template, "spec", "resources") {
		var options podresources.PodResourcesOptions
		raiseSums(resource.ObjectAt(object, "spec", "resources", "requests"), pod.Spec.Resources.Requests,
			podresources.AggregateContainerRequests(&source, options), podresources.AggregateContainerRequests(&pod, options))
		raiseSums(resource.ObjectAt(object, "spec", "resources", "limits"), pod.Spec.Resources.Limits,
			podresources.AggregateContainerLimits(&source, options), podresources.AggregateContainerLimits(&pod, options))
	}
}

// lowerRequests lowers with its limit a request that was the same as that. It is set and not removed, so that a resize carries it.
func lowerRequests(container map[string]any, now, before corev1.ResourceRequirements) {
	for name, limit := range now.Limits {
		request, requested := now.Requests[name]
		if requested && request.Cmp(limit) > 0 && request.Equal(before.Requests[name]) && request.Equal(before.Limits[name]) {
			resource.ObjectAt(container, "resources", "requests")[string(name)] = limit.String()
		}
	}
}

// dropOutdatedHostPorts serves a Pod in the host's network, whose host ports must be its container ports.
func dropOutdatedHostPorts(container map[string]any, before []corev1.ContainerPort) {
	for _, port := range resource.ListAt(container, "ports") {
		derived := slices.ContainsFunc(before, func(p corev1.ContainerPort) bool { return port["hostPort"] == int64(p.ContainerPort) })
		if derived && port["hostPort"] != port["containerPort"] {
			delete(port, "hostPort")
		}
	}
}

func appArmorProfile(container corev1.Container) *corev1.AppArmorProfile {
	if container.SecurityContext == nil {
		return nil
	}
	return container.SecurityContext.AppArmorProfile
}

// raiseSums makes those of a Pod's own amounts that were the sum of its containers' grow with that sum.
func raiseSums(fields map[string]any, amounts, sumsBefore, sums corev1.ResourceList) {
	for name, amount := range amounts {
		if sum := sums[name]; amount.Equal(sumsBefore[name]) && sum.Cmp(amount) > 0 {
			fields[string(name)] = sum.String()
		}
	}
}
