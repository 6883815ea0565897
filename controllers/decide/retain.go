package decide

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/annotation"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// filledByMember are the fields that a member sets when the source leaves them empty.
var filledByMember = map[schema.GroupKind][]string{
	resource.ServiceKind:        {"spec.clusterIP", "spec.clusterIPs", "spec.ipFamilies", "spec.ipFamilyPolicy", "spec.healthCheckNodePort", "spec.loadBalancerClass"},
	resource.ServiceAccountKind: {"secrets", "imagePullSecrets"},
	resource.PVCKind:            {"spec.storageClassName", "spec.volumeAttributesClassName", "spec.volumeName"},
	resource.IngressKind:        {"spec.ingressClassName"},
	resource.APIServiceKind:     {"spec.caBundle"},
	resource.ServiceImportKind:  {"spec.ips", "spec.ipFamilies"},
	resource.PVKind:             {"spec.claimRef"},
}

// memberRules keep those of the member's fields that a plain path cannot describe.
var memberRules = map[schema.GroupKind]func(object, live map[string]any){
	resource.ServiceKind:           keepNodePorts,
	resource.PodKind:               keepPodSpec,
	resource.MutatingWebhookKind:   keepCABundles,
	resource.ValidatingWebhookKind: keepCABundles,
	resource.NamespaceKind:         func(object, live map[string]any) { keep(object, live, "spec") },
	resource.JobKind:               keepJobLabels,
	resource.PVCKind:               keepUnboundSize,
	resource.ClusterRoleKind: func(object, live map[string]any) {
		if object["aggregationRule"] != nil {
			keep(object, live, "rules")
		}
	},
	resource.SecretKind: func(object, live map[string]any) {
		if object["type"] == "kubernetes.io/service-account-token" {
			keep(object, live, "data")
		}
	},
	resource.CRDKind: func(object, live map[string]any) {
		if resource.StringAt(object, "spec", "conversion", "strategy") == "Webhook" {
			keepIfEmpty(object, live, "spec.conversion.webhook.clientConfig.caBundle")
		}
	},
}

// retainedPaths are the fields that keep the member's value, whatever the source says.
func (d Delivery) retainedPaths() []string {
	paths := slices.Clip(d.Type.Spec.RetainFields)
	if text, set := d.Federated.GetAnnotations()[corev1alpha1.RetainFieldsAnnotation]; set {
		own, _ := annotation.ParseRetainFields(text) // What cannot be read is the object's problem already.
		paths = append(paths, own...)
	}
	if replicas := d.Type.Spec.PathDefinition.ReplicasSpec; replicas != "" && corev1alpha1.AnnotationMayBeTrue(d.Federated.GetAnnotations(), corev1alpha1.RetainReplicasAnnotation) {
		paths = append(paths, replicas)
	}
	return paths
}

func (d Delivery) retain(object, live *unstructured.Unstructured) {
	// Without a status subresource, an update would wipe the status.
	keep(object.Object, live.Object, "status")
	for _, path := range d.retainedPaths() {
		if path != d.Type.Spec.PathDefinition.ReplicasSpec || !d.crossesZero(object, live) {
			keep(object.Object, live.Object, path)
		}
	}
	kind := object.GroupVersionKind().GroupKind()
	for _, path := range filledByMember[kind] {
		keepIfEmpty(object.Object, live.Object, path)
	}
	if rule := memberRules[kind]; rule != nil {
		rule(object.Object, live.Object)
	}
	if corev1alpha1.AnnotationIsTrue(live.GetAnnotations(), corev1alpha1.AdoptedAnnotation) {
		keepRestartTime(object.Object, live.Object)
	}
}

// keepRestartTime keeps what "kubectl rollout restart" left in a pod template. No manifest has it, and dropping it would restart the pods.
func keepRestartTime(object, live map[string]any) {
	path := []string{"spec", "template", "metadata", "annotations", "kubectl.kubernetes.io/restartedAt"}
	if restarted := resource.StringAt(live, path...); restarted != "" && resource.StringAt(object, path...) == "" {
		_ = unstructured.SetNestedField(object, restarted, path...) // As in keep.
	}
}

// keep copies the value at a path from the member's object, if that has one.
func keep(object, live map[string]any, dotted string) {
	path := strings.Split(dotted, ".")
	if value := resource.ValueAt(live, path...); value != nil {
		// This fails only if the source has something other than an object along the path, and then the source's value stands.
		_ = unstructured.SetNestedField(object, value, path...)
	}
}

func keepIfEmpty(object, live map[string]any, dotted string) {
	value := resource.ValueAt(object, strings.Split(dotted, ".")...)
	if list, isList := value.([]any); value == nil || value == "" || (isList && len(list) == 0) {
		keep(object, live, dotted)
	}
}

func keepNodePorts(object, live map[string]any) {
	for _, port := range resource.ListAt(object, "spec", "ports") {
		for _, had := range resource.ListAt(live, "spec", "ports") {
			if port["name"] == had["name"] && port["protocol"] == had["protocol"] && port["port"] == had["port"] {
				keepIfEmpty(port, had, "nodePort")
			}
		}
	}
}

func keepCABundles(object, live map[string]any) {
	for _, webhook := range resource.ListAt(object, "webhooks") {
		for _, had := range resource.ListAt(live, "webhooks") {
			if webhook["name"] == had["name"] {
				keepIfEmpty(webhook, had, "clientConfig.caBundle")
			}
		}
	}
}

// keepPodSpec starts from the member's spec, with all that its admission added,
// and applies the few changes that a running pod allows.
func keepPodSpec(object, live map[string]any) {
	wanted, spec := resource.ObjectAt(object, "spec"), runtime.DeepCopyJSON(resource.ObjectAt(live, "spec"))
	for _, field := range []string{"containers", "initContainers"} {
		for _, container := range resource.ListAt(spec, field) {
			for _, ours := range resource.ListAt(wanted, field) {
				if container["name"] == ours["name"] {
					container["image"] = ours["image"]
				}
			}
		}
	}
	keep(spec, wanted, "activeDeadlineSeconds")
	narrowGatedPod(spec, wanted)
	if wanted["schedulingGates"] == nil {
		delete(spec, "schedulingGates")
	}
	for _, toleration := range resource.ListAt(wanted, "tolerations") {
		if have, _ := spec["tolerations"].([]any); !slices.ContainsFunc(have, func(t any) bool { return equality.Semantic.DeepEqual(t, toleration) }) {
			spec["tolerations"] = append(have, toleration)
		}
	}
	object["spec"] = spec
}
