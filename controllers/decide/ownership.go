package decide

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	networkingv1alpha1 "github.com/flotilla-sh/flotilla/api/networking/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// Conflict is why the hub leaves an object in a member alone.
type Conflict struct {
	Status  corev1alpha1.PropagationStatusType
	Message string
}

// Owns reports whether an object in the member is the hub's copy. One that has
// lost the managed label, by mistake or by being orphaned, is still known by its source's UID.
func (d Delivery) Owns(live metav1.Object) bool {
	switch labels := live.GetLabels(); {
	case corev1alpha1.LabelIsFalse(labels, corev1alpha1.ManagedLabel):
		return false
	case labels[corev1alpha1.ManagedLabel] == "true":
		return resource.ManagedBy(live, d.HubID)
	}
	return live.GetAnnotations()[corev1alpha1.SourceUIDAnnotation] == string(resource.SourceUID(d.Federated))
}

// Ownerless reports whether an object is labelled as managed but names no hub, as KubeAdmiral's copies are.
// The hub takes such an object over without being asked, and does not mark it as adopted.
func Ownerless(live metav1.Object) bool {
	return live.GetLabels()[corev1alpha1.ManagedLabel] == "true" && live.GetAnnotations()[corev1alpha1.HubIDAnnotation] == ""
}

// Adopts returns nil if the hub may take over an object that it does not own.
func (d Delivery) Adopts(live metav1.Object) *Conflict {
	if corev1alpha1.LabelIsFalse(live.GetLabels(), corev1alpha1.ManagedLabel) {
		return &Conflict{corev1alpha1.ManagedLabelFalse, fmt.Sprintf(
			"The object of this name is labelled %s=false, so it is left alone. Remove that label to let the hub manage it.", corev1alpha1.ManagedLabel)}
	}
	// An import that the hub generated gives way to one that a user wrote, and keeps its address.
	generatedImport := live.GetLabels()[networkingv1alpha1.GeneratedImportLabel] != "" && d.Type.GVK().GroupKind() == resource.ServiceImportKind
	if generatedImport || Ownerless(live) {
		return nil
	}
	exists := func(format string, args ...any) *Conflict {
		return &Conflict{corev1alpha1.AlreadyExists, "An object of this name exists that this hub does not manage. " + fmt.Sprintf(format, args...)}
	}

	example := fmt.Sprintf(`%s: '{"clusters":[%q]}'`, corev1alpha1.ClustersToAdoptAnnotation, d.Member)
	if effectiveAnnotation(d.Federated, corev1alpha1.InternalConflictResolutionAnnotation, corev1alpha1.ConflictResolutionAnnotation) != corev1alpha1.ConflictResolutionAdopt {
		return exists("Delete it there, or adopt it with annotations %s: adopt and %s.", corev1alpha1.ConflictResolutionAnnotation, example)
	}
	text := effectiveAnnotation(d.Federated, corev1alpha1.InternalClustersToAdoptAnnotation, corev1alpha1.ClustersToAdoptAnnotation)
	if text == "" {
		return exists("Adoption also needs annotation %s.", example)
	}
	var adopt struct {
		Clusters []string `json:"clusters"`
		Regexp   string   `json:"regexp"`
	}
	if err := json.Unmarshal([]byte(text), &adopt); err != nil {
		return exists("Adoption needs JSON such as %s, but: %v.", example, err)
	}
	pattern, err := regexp.Compile(adopt.Regexp)
	if err != nil {
		return exists("The regexp in annotation %s is invalid: %v.", corev1alpha1.ClustersToAdoptAnnotation, err)
	}
	if slices.Contains(adopt.Clusters, d.Member) || (adopt.Regexp != "" && pattern.MatchString(d.Member)) {
		return nil
	}
	return exists("Annotation %s does not name %s.", corev1alpha1.ClustersToAdoptAnnotation, d.Member)
}
