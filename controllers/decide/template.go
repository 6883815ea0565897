package decide

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	schedulingv1alpha1 "github.com/flotilla-sh/flotilla/api/scheduling/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/annotation"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// movedLabels and movedAnnotations instruct the hub. They go on the federated object and never reach copies.
var (
	movedLabels = []string{
		corev1alpha1.PropagationPolicyNameLabel, corev1alpha1.ClusterPropagationPolicyNameLabel,
		corev1alpha1.OverridePolicyNameLabel, corev1alpha1.ClusterOverridePolicyNameLabel,
	}
	movedAnnotations = append(prefixed("kubeadmiral.io/",
		"retain-replicas", "orphan", "conflict-resolution", "clusters-to-adopt", "dry-run", "followers", "disable-following",
		"no-auto-propagation", "no-scheduling", "scheduling-mode", "sticky-cluster", "placements", "tolerations",
		"clusterSelector", "affinity", "maxClusters", "migration-configuration", "follows-object",
	), corev1alpha1.RebalanceAnnotation, corev1alpha1.WithdrawAnnotation, corev1alpha1.MovableAnnotation, corev1alpha1.AwaitsRebalanceAnnotation,
		corev1alpha1.RetainFieldsAnnotation, corev1alpha1.RolloutAnnotation)
)

// hubOnlyKeys are labels and annotations that are true only of the hub's object. If a copy
// had a GitOps tool's, the same tool running in the member would prune it.
var hubOnlyKeys = slices.Concat(movedLabels, movedAnnotations,
	prefixed("kubeadmiral.io/", "scheduling", "applied-migration-configuration", "latest-replicaset-digests", "managed", "adopted"),
	[]string{
		corev1alpha1.DefaultPropagationPolicyLabel, corev1alpha1.DefaultOverridePolicyLabel, HubReplicasAnnotation, annotation.Behind,
		"kubectl.kubernetes.io/last-applied-configuration", "deprecated.daemonset.template.generation", "deployment.kubernetes.io/revision",
		"argocd.argoproj.io/tracking-id", "argocd.argoproj.io/instance", "applyset.kubernetes.io/part-of", "config.k8s.io/owning-inventory",
		"scheduling.kcp.io/placement", schedulingv1alpha1.RecordAnnotation, "resourcetemplate.karmada.io/claimed-by",
	})

var hubOnlyPrefixes = []string{
	"kustomize.toolkit.fluxcd.io/", "helm.toolkit.fluxcd.io/",
	"state.workload.kcp.io/", "deletion.internal.workload.kcp.io/", "multiclusterservice.karmada.io/",
}

func prefixed(prefix string, names ...string) []string {
	for i := range names {
		names[i] = prefix + names[i]
	}
	return names
}

// Template is a source without what belongs to the hub.
func Template(source *unstructured.Unstructured) *unstructured.Unstructured {
	template, _ := splitTemplate(source)
	return template
}

// Withheld returns the dotted paths of a source's values that are not sent, because they are valid in one cluster only.
func Withheld(source *unstructured.Unstructured) []string {
	_, withheld := splitTemplate(source)
	return withheld
}

func splitTemplate(source *unstructured.Unstructured) (template *unstructured.Unstructured, withheld []string) {
	template = &unstructured.Unstructured{Object: map[string]any{}}
	for field, value := range source.Object {
		if field != "metadata" && field != "status" {
			template.Object[field] = runtime.DeepCopyJSONValue(value)
		}
	}
	template.SetName(source.GetName())
	template.SetNamespace(source.GetNamespace())
	template.SetGeneration(source.GetGeneration())
	template.SetLabels(withoutHubKeys(source.GetLabels()))
	template.SetAnnotations(withoutHubKeys(source.GetAnnotations()))
	if drop := dropAllocated[source.GroupVersionKind().GroupKind()]; drop != nil {
		drop(template, source)
	}
	return template, dropIssued(template, source)
}

func withoutHubKeys(entries map[string]string) map[string]string {
	maps.DeleteFunc(entries, func(key, _ string) bool {
		return slices.Contains(hubOnlyKeys, key) || slices.ContainsFunc(hubOnlyPrefixes, func(p string) bool { return strings.HasPrefix(key, p) })
	})
	if len(entries) == 0 {
		return nil
	}
	return entries
}

// dropAllocated removes what the hub filled in, and each member must fill in for itself.
var dropAllocated = map[schema.GroupKind]func(template, source *unstructured.Unstructured){
	resource.ServiceKind: dropServiceAllocations,
	resource.JobKind:     dropJobSelector,
	resource.PodKind: func(template, _ *unstructured.Unstructured) {
		unstructured.RemoveNestedField(template.Object, "spec", "ephemeralContainers")
		dropMergedLabelKeys(template)
	},
	resource.ClusterRoleKind: func(template, _ *unstructured.Unstructured) {
		if template.Object["aggregationRule"] != nil {
			delete(template.Object, "rules")
		}
	},
}

// dropServiceAllocations removes the addresses and ports that the hub's API server allocated. Those have no field manager.
func dropServiceAllocations(template, source *unstructured.Unstructured) {
	spec := resource.ObjectAt(template.Object, "spec")
	if spec["clusterIP"] != "None" {
		delete(spec, "clusterIP")
		delete(spec, "clusterIPs")
	}
	owners := resource.ListAt(source.Object, "metadata", "managedFields")
	chosen := func(path ...string) bool {
		return slices.ContainsFunc(owners, func(owner map[string]any) bool {
			return resource.ValueAt(resource.ObjectAt(owner, "fieldsV1", "f:spec"), path...) != nil
		})
	}
	for _, field := range []string{"healthCheckNodePort", "ipFamilies", "ipFamilyPolicy"} {
		if !chosen("f:" + field) {
			delete(spec, field)
		}
	}
	for _, port := range resource.ListAt(spec, "ports") {
		number, _ := port["port"].(int64)
		protocol, _ := port["protocol"].(string)
		if !chosen("f:ports", `k:{"port":`+strconv.FormatInt(number, 10)+`,"protocol":"`+protocol+`"}`, "f:nodePort") {
			delete(port, "nodePort")
		}
	}
}

func dropJobSelector(template, _ *unstructured.Unstructured) {
	spec := resource.ObjectAt(template.Object, "spec")
	if spec["manualSelector"] == true {
		return
	}
	delete(spec, "selector")
	for _, labels := range []map[string]any{resource.ObjectAt(spec, "template", "metadata", "labels"), resource.ObjectAt(template.Object, "metadata", "labels")} {
		delete(labels, "controller-uid")
		delete(labels, "batch.kubernetes.io/controller-uid")
	}
}
