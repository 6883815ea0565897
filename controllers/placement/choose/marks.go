package choose

import (
	"maps"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	schedulingv1alpha1 "github.com/flotilla-sh/flotilla/api/scheduling/v1alpha1"
)

// Marks are the labels and annotations that send a namespace to members.
type Marks struct {
	Labels, Annotations map[string]string
}

func isStateLabel(key string) bool {
	return strings.HasPrefix(key, schedulingv1alpha1.StateLabelPrefix)
}

func isMarkAnnotation(key string) bool {
	return key == schedulingv1alpha1.PlacementAnnotationKey || key == schedulingv1alpha1.RecordAnnotation ||
		strings.HasPrefix(key, schedulingv1alpha1.DeletionAnnotationPrefix)
}

// MarksOf returns the marks that a namespace carries.
func MarksOf(namespace metav1.Object) Marks {
	return Marks{Labels: only(namespace.GetLabels(), isStateLabel), Annotations: only(namespace.GetAnnotations(), isMarkAnnotation)}
}

// Equal reports whether both hold the same marks.
func (m Marks) Equal(other Marks) bool {
	return maps.Equal(m.Labels, other.Labels) && maps.Equal(m.Annotations, other.Annotations)
}

// PutOn replaces a namespace's marks and leaves the rest of its metadata alone.
func (m Marks) PutOn(namespace metav1.Object) {
	labels := only(namespace.GetLabels(), func(key string) bool { return !isStateLabel(key) })
	annotations := only(namespace.GetAnnotations(), func(key string) bool { return !isMarkAnnotation(key) })
	maps.Copy(labels, m.Labels)
	maps.Copy(annotations, m.Annotations)
	namespace.SetLabels(labels)
	namespace.SetAnnotations(annotations)
}

func only(all map[string]string, keep func(key string) bool) map[string]string {
	kept := map[string]string{}
	for key, value := range all {
		if keep(key) {
			kept[key] = value
		}
	}
	return kept
}
