package decide

import (
	"fmt"
	"slices"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apiresource "k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// This file has the fields that Kubernetes lets change only while an object is in a certain state.

// podResourcesAnnotation on a Pod's copy is a digest of the resources that the hub sent, which the member may have changed since.
const podResourcesAnnotation = "flotilla.sh/propagated-resources"

const claimSizePath = "spec.resources.requests.storage"

// recordPodResources adds podResourcesAnnotation to the annotations of a Pod's copy.
func recordPodResources(object *unstructured.Unstructured, annotations map[string]string) {
	if object.GroupVersionKind().GroupKind() != resource.PodKind {
		return
	}
	spec := resource.ObjectAt(object.Object, "spec")
	amounts := []map[string]any{resource.ObjectAt(spec, "resources")}
	for _, container := range slices.Concat(resource.ListAt(spec, "initContainers"), resource.ListAt(spec, "containers")) {
		amounts = append(amounts, resource.ObjectAt(container, "resources"))
	}
	annotations[podResourcesAnnotation] = resource.Digest(amounts)
}

// holdBack takes out of what the hub sends what the copy cannot take in its present state.
func holdBack(object, live *unstructured.Unstructured) {
	switch object.GroupVersionKind().GroupKind() {
	case resource.PVCKind:
		keepUnboundSize(object.Object, live.Object)
		keepExpandedSize(object.Object, live.Object)
	case resource.JobKind:
		// A Job that was adopted in a member older than Kubernetes 1.27 lacks this label.
		if path := []string{"spec", "template", "metadata", "labels", batchv1.JobNameLabel}; resource.ValueAt(live.Object, path...) == nil {
			unstructured.RemoveNestedField(object.Object, path...)
		}
	}
}

// keepUnboundSize holds an expansion back until the member's claim is bound. A member refuses it before that, and a claim that nothing uses may never bind.
func keepUnboundSize(object, live map[string]any) {
	if resource.StringAt(live, "status", "phase") == string(corev1.ClaimPending) {
		keep(object, live, claimSizePath)
		unstructured.RemoveNestedField(object, "spec", "volumeAttributesClassName")
		keep(object, live, "spec.volumeAttributesClassName")
	}
}

// keepExpandedSize serves an expansion that is taken back because another member refused it.
func keepExpandedSize(object, live map[string]any) {
	if cannotShrink(object, live) {
		keep(object, live, claimSizePath)
	}
}

// cannotShrink reports whether a member would refuse a claim's smaller request. That may go down only as far as it stays above the volume's capacity.
func cannotShrink(object, live map[string]any) bool {
	size := func(claim map[string]any, path ...string) *apiresource.Quantity {
		quantity, _ := apiresource.ParseQuantity(resource.StringAt(claim, append(path, "storage")...)) // It is zero if there is none.
		return &quantity
	}
	wanted := size(object, "spec", "resources", "requests")
	return !wanted.IsZero() && wanted.Cmp(*size(live, "spec", "resources", "requests")) < 0 && wanted.Cmp(*size(live, "status", "capacity")) <= 0
}

// SizeKept says why a volume claim's copy asks for more than the hub sends. It is empty for any other copy.
func (d Delivery) SizeKept(live *unstructured.Unstructured) string {
	if d.Type.GVK().GroupKind() != resource.PVCKind || d.Retains(claimSizePath) {
		return ""
	}
	sent, err := d.sent(nil)
	if err != nil || !cannotShrink(sent.Object, live.Object) {
		return ""
	}
	path := strings.Split(claimSizePath, ".")
	kept := resource.StringAt(live.Object, path...)
	return fmt.Sprintf("The claim stays at %s, not %s, since a volume does not shrink. Ask for %s in this member with an override, or add %s to the source's annotation %s.",
		kept, resource.StringAt(sent.Object, path...), kept, claimSizePath, corev1alpha1.RetainFieldsAnnotation)
}

// Resized returns a member's Pod with the CPU and memory that its source now asks for. Unless those have
// changed on the hub since the last write it is returned as it is, since the member may resize its pods too.
func (d Delivery) Resized(live *unstructured.Unstructured) *unstructured.Unstructured {
	resized := live.DeepCopy()
	wanted, err := d.Copy(nil)
	if err != nil {
		return resized
	}
	if sent := live.GetAnnotations()[podResourcesAnnotation]; sent == "" || sent == wanted.GetAnnotations()[podResourcesAnnotation] {
		return resized
	}
	keepAmounts := func(to, from map[string]any) {
		for _, path := range []string{"resources.requests.cpu", "resources.requests.memory", "resources.limits.cpu", "resources.limits.memory"} {
			keep(to, from, path)
		}
	}
	keepAmounts(resource.ObjectAt(resized.Object, "spec"), resource.ObjectAt(wanted.Object, "spec"))
	for _, field := range []string{"containers", "initContainers"} {
		for _, container := range resource.ListAt(resized.Object, "spec", field) {
			for _, ours := range resource.ListAt(wanted.Object, "spec", field) {
				if container["name"] == ours["name"] {
					keepAmounts(container, ours)
				}
			}
		}
	}
	return resized
}

// keepPodSpec starts from the member's spec, and applies the few changes that a Pod allows.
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
	has := func(spec map[string]any, field string, entry any) bool {
		entries, _ := spec[field].([]any)
		return slices.ContainsFunc(entries, func(other any) bool { return equality.Semantic.DeepEqual(other, entry) })
	}
	// A gate can only be taken away. The merge keeps those that the hub never sent.
	if gates, gated := spec["schedulingGates"].([]any); gated {
		spec["schedulingGates"] = slices.DeleteFunc(gates, func(gate any) bool { return !has(wanted, "schedulingGates", gate) })
	}
	for _, toleration := range resource.ListAt(wanted, "tolerations") {
		if have, _ := spec["tolerations"].([]any); !has(spec, "tolerations", toleration) {
			spec["tolerations"] = append(have, toleration)
		}
	}
	object["spec"] = spec
}

// narrowGatedPod gives a Pod that still has scheduling gates the nodes that its source has since been narrowed to.
func narrowGatedPod(spec, wanted map[string]any) {
	if spec["schedulingGates"] == nil {
		return
	}
	keep(spec, wanted, "affinity.nodeAffinity")
	for key, value := range resource.ObjectAt(wanted, "nodeSelector") {
		_ = unstructured.SetNestedField(spec, value, "nodeSelector", key) // As in keep.
	}
}
