package decide

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide/merge"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// mergeable is the part of an object that is merged field by field. It shares the object's values, except for labels and annotations.
func mergeable(object *unstructured.Unstructured) map[string]any {
	if object == nil {
		return nil
	}
	fields := maps.Clone(object.Object)
	delete(fields, "status")
	metadata := map[string]any{}
	for _, name := range []string{"labels", "annotations"} {
		metadata[name] = maps.Clone(resource.ObjectAt(object.Object, "metadata", name))
	}
	fields["metadata"] = metadata
	return fields
}

// keyRecords are the annotations that list the keys of the labels and annotations which the hub sent.
var keyRecords = map[string]string{"labels": corev1alpha1.PropagatedLabelKeysAnnotation, "annotations": corev1alpha1.PropagatedAnnotationKeysAnnotation}

// mergeWith writes an object that the hub sends over its copy.
func (d Delivery) mergeWith(object, live *unstructured.Unstructured, rules merge.Rules, past Past) (*unstructured.Unstructured, []merge.Revert) {
	keepAllocated(object, live)
	keepIssued(object, live)
	if object.GroupVersionKind().GroupKind() == resource.PodKind {
		keepPodSpec(object.Object, live.Object)
	}
	notes := live.GetAnnotations()
	theirs := merge.Live{
		Object: mergeable(live), ManagedFields: live.GetManagedFields(), Record: cmp.Or(notes[corev1alpha1.SentFieldsAnnotation], past.Record),
		Unchanged: past.Unchanged, Refused: past.Refused, Adopted: corev1alpha1.AnnotationIsTrue(notes, corev1alpha1.AdoptedAnnotation) || !d.Owns(live),
	}
	if past.Accepted != nil && past.Accepted.GetAPIVersion() == live.GetAPIVersion() {
		theirs.Accepted = mergeable(past.Accepted)
	}
	for name, record := range keyRecords {
		for key := range strings.SplitSeq(notes[record], ",") {
			if resource.ValueAt(object.Object, "metadata", name, key) == nil && !slices.Contains(rules.Retained, "metadata."+name+"."+key) {
				delete(resource.ObjectAt(theirs.Object, "metadata", name), key)
			}
		}
	}

	fields, reverts := rules.Merge(mergeable(object), theirs)
	merged := &unstructured.Unstructured{Object: runtime.DeepCopyJSON(fields)}
	mergedLabels, annotations := labels.Merge(merged.GetLabels(), labels.Set{corev1alpha1.ManagedLabel: "true"}), labels.Merge(merged.GetAnnotations(), nil)
	// No retained path covers the hub's own notes.
	for key, value := range object.GetAnnotations() {
		if slices.Contains(Bookkeeping, key) {
			annotations[key] = value
		}
	}
	merged.Object["metadata"] = object.Object["metadata"]
	merged.SetLabels(mergedLabels)
	merged.SetAnnotations(annotations)
	if len(merged.GetOwnerReferences()) == 0 {
		merged.SetOwnerReferences(live.GetOwnerReferences())
	}
	merged.SetUID(live.GetUID())
	merged.SetResourceVersion(live.GetResourceVersion())

	dropOutdatedBinding(merged, live)

	// Without a status subresource, an update would wipe the status.
	keep(merged.Object, object.Object, "status")
	keep(merged.Object, live.Object, "status")
	if d.crossesZero(object, live) {
		_ = unstructured.SetNestedField(merged.Object, d.hubReplicas(object), strings.Split(d.Type.Spec.PathDefinition.ReplicasSpec, ".")...) // As in keep.
	}
	return merged, reverts
}

// SameMetadata compares labels and annotations, whose changes do not raise a copy's generation.
// It leaves out the record of what was sent, which a copy that is in order can do without.
func SameMetadata(wanted, live *unstructured.Unstructured) bool {
	annotations := func(object *unstructured.Unstructured) map[string]string {
		all := object.GetAnnotations()
		delete(all, corev1alpha1.SentFieldsAnnotation)
		return all
	}
	return maps.Equal(wanted.GetLabels(), live.GetLabels()) && maps.Equal(annotations(wanted), annotations(live))
}

// SameCopy reports whether writing wanted over live would change nothing.
func SameCopy(wanted, live *unstructured.Unstructured) bool {
	return slices.Equal(wanted.GetFinalizers(), live.GetFinalizers()) && SameContent(wanted, live)
}

// SameContent reports whether two versions of a copy are equal in all that a merge looks at.
func SameContent(a, b *unstructured.Unstructured) bool {
	return equality.Semantic.DeepEqual(mergeable(a), mergeable(b))
}
