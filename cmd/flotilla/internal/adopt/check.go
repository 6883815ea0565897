package adopt

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/message"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// refusal says why an object may not be taken over, whatever it holds. The result is empty if it may.
func refusal(delivery decide.Delivery, live *unstructured.Unstructured, fromHub string) (Result, string) {
	owner, hubID := metav1.GetControllerOfNoCopy(live), live.GetAnnotations()[corev1alpha1.HubIDAnnotation]
	// A hub takes the label off a copy that it releases.
	ofAnotherHub := live.GetLabels()[corev1alpha1.ManagedLabel] == "true" && !slices.Contains([]string{"", delivery.HubID, fromHub}, hubID)
	switch conflict := delivery.Adopts(live); {
	case conflict != nil && conflict.Status == corev1alpha1.ManagedLabelFalse:
		return OptedOut, conflict.Message
	case live.GetDeletionTimestamp() != nil:
		return NotAdopted, "It is being deleted there."
	case owner != nil:
		return NotAdopted, fmt.Sprintf("It belongs to %s %s there, whose controller would fight the hub over it.", owner.Kind, owner.Name)
	case ofAnotherHub:
		return NotAdopted, fmt.Sprintf("It is another hub's copy. If that hub no longer manages it, add --from-hub %s.", hubID)
	case resource.DryRun(delivery.Federated):
		return NotAdopted, fmt.Sprintf("Its source is a dry run. Remove annotation %s first.", corev1alpha1.DryRunAnnotation)
	case len(resource.PendingStages(delivery.Federated)) > 0:
		return NotAdopted, "A controller has yet to process its source, so the hub's version is not final."
	}
	return "", ""
}

// podFields are the fields, by kind, whose change restarts or stops pods. Any other kind has only spec.template.
var podFields = map[string][]string{
	"Deployment.apps":       {"spec.template", "spec.paused"},
	"StatefulSet.apps":      {"spec.template", "spec.ordinals", "spec.updateStrategy.type", "spec.updateStrategy.rollingUpdate.partition"},
	"DaemonSet.apps":        {"spec.template", "spec.updateStrategy.type"},
	"ReplicationController": {"spec.template", "spec.selector"},
	"Job.batch":             {"spec.template", "spec.parallelism", "spec.suspend", "spec.activeDeadlineSeconds"},
	"Pod":                   {"spec.containers", "spec.initContainers", "spec.activeDeadlineSeconds"},
}

// addressFields are those of a Service by which its clients reach it, apart from node ports.
var addressFields = []string{"spec.type", "spec.clusterIPs", "spec.externalIPs", "spec.externalName", "spec.loadBalancerIP"}

// disruption says what running pods or their clients would suffer if live became next, or returns "".
func disruption(config *corev1alpha1.FederatedTypeConfig, live, next *unstructured.Unstructured) string {
	kind := config.GVK().GroupKind()
	fields, harm := podFields[kind.String()], "restart or stop pods"
	if kind == resource.ServiceKind {
		fields, harm = addressFields, "change its address"
	} else if fields == nil {
		fields = []string{"spec.template"}
	}
	var changed []string
	for _, field := range fields {
		path := strings.Split(field, ".")
		changed = append(changed, differences(field, resource.ValueAt(live.Object, path...), resource.ValueAt(next.Object, path...))...)
	}
	if kind == resource.ServiceKind && !nodePorts(next).IsSuperset(nodePorts(live)) {
		changed = append(changed, "spec.ports")
	}
	if len(changed) > 0 {
		return fmt.Sprintf("The hub's version would %s: it differs in %s. Make the source or its overrides match.", harm, message.List(changed, ", ", fieldsNamed))
	}
	if path := config.Spec.PathDefinition.ReplicasSpec; path != "" && resource.CountAt(next, path) < resource.CountAt(live, path) {
		return fmt.Sprintf("The hub's version would stop pods: it has %d replicas there, and %d run. Make the source or its policy match.",
			resource.CountAt(next, path), resource.CountAt(live, path))
	}
	return ""
}

func nodePorts(service *unstructured.Unstructured) sets.Set[int64] {
	numbers := sets.New[int64]()
	for _, port := range resource.ListAt(service.Object, "spec", "ports") {
		if number, ok := port["nodePort"].(int64); ok {
			numbers.Insert(number)
		}
	}
	return numbers
}

// changedFields names what differs outside metadata and status. It shows no values, which may be a Secret's.
func changedFields(live, next *unstructured.Unstructured) []string {
	content := func(object *unstructured.Unstructured) map[string]any {
		fields := maps.Clone(object.Object)
		delete(fields, "metadata")
		delete(fields, "status")
		return fields
	}
	return differences("", content(live), content(next))
}

// differences returns the deepest paths at which two JSON values differ.
func differences(path string, before, after any) (paths []string) {
	if equality.Semantic.DeepEqual(before, after) {
		return nil
	}
	switch before := before.(type) {
	case map[string]any:
		if after, ok := after.(map[string]any); ok {
			for _, key := range sets.List(sets.KeySet(before).Union(sets.KeySet(after))) {
				paths = append(paths, differences(strings.TrimPrefix(path+"."+key, "."), before[key], after[key])...)
			}
			return paths
		}
	case []any:
		if after, ok := after.([]any); ok && len(after) == len(before) {
			for i := range before {
				paths = append(paths, differences(fmt.Sprintf("%s[%d]", path, i), before[i], after[i])...)
			}
			return paths
		}
	}
	return []string{path}
}
