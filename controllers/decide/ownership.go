package decide

import (
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	networkingv1alpha1 "github.com/flotilla-sh/flotilla/api/networking/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/annotation"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// Conflict is why the hub leaves an object in a member alone.
type Conflict struct {
	Status  corev1alpha1.PropagationStatusType
	Message string
}

// Owns reports whether an object in the member is the hub's copy. One that has lost the managed label,
// by mistake or by being orphaned, is still known by its source's UID. One with another UID was
// made for an earlier source of this name, unless it has only inherited the marks of another copy.
func (d Delivery) Owns(live metav1.Object) bool {
	ofThisSource := live.GetAnnotations()[corev1alpha1.SourceUIDAnnotation] == string(resource.SourceUID(d.Federated))
	switch {
	case optedOut(live):
		return false
	case live.GetLabels()[corev1alpha1.ManagedLabel] == "true":
		return resource.ManagedBy(live, d.HubID) && (ofThisSource || !resource.Inherited(live))
	}
	return ofThisSource
}

// UsesAsItIs reports whether an object of the member's own stands in for the copy, and is never written to. A namespace
// does, since its labels decide what may run in it. That covers one which an earlier release adopted without being asked.
// So does a CRD, if the hub's only follows: its leaders need the kind to be served, whoever has defined it.
func (d Delivery) UsesAsItIs(live metav1.Object) bool {
	if d.Type.GVK().GroupKind() == resource.CRDKind {
		spec := d.Federated.GetSpec()
		onlyFollows := resource.Generated(d.Federated) && !union(ownMembers(spec)).Has(d.Member)
		return onlyFollows && !d.Owns(live) && d.Adopts(live) != nil
	}
	if d.Type.GVK().GroupKind() != resource.NamespaceKind || optedOut(live) {
		return false
	}
	madeByHub := d.Owns(live) && !corev1alpha1.AnnotationIsTrue(live.GetAnnotations(), corev1alpha1.AdoptedAnnotation)
	return !madeByHub && d.Adopts(live) != nil
}

func optedOut(live metav1.Object) bool {
	return corev1alpha1.LabelIsFalse(live.GetLabels(), corev1alpha1.ManagedLabel)
}

// MarkAdopted makes an object in the member the copy of this source, by its labels and annotations alone.
func (d Delivery) MarkAdopted(live metav1.Object) {
	live.SetLabels(labels.Merge(live.GetLabels(), labels.Set{corev1alpha1.ManagedLabel: "true"}))
	live.SetAnnotations(labels.Merge(live.GetAnnotations(), labels.Set{
		corev1alpha1.HubIDAnnotation: d.HubID, corev1alpha1.SourceUIDAnnotation: string(resource.SourceUID(d.Federated)),
	}))
	// A default account stays the member's own, so nothing that its author wrote is replaced.
	if !d.IsDefaultAccount() {
		live.SetAnnotations(labels.Merge(live.GetAnnotations(), labels.Set{corev1alpha1.AdoptedAnnotation: "true"}))
	}
}

// adoptionAnnotation reads what asks for an adoption. Earlier releases stored the
// internal annotations on every namespace's federated object, where nobody had asked.
func (d Delivery) adoptionAnnotation(internal, public string) string {
	if d.Type.GVK().GroupKind() == resource.NamespaceKind {
		return d.Federated.GetAnnotations()[public]
	}
	return effectiveAnnotation(d.Federated, internal, public)
}

// Adopts returns nil if the hub may take over an object that it does not own.
func (d Delivery) Adopts(live metav1.Object) *Conflict {
	if optedOut(live) {
		return &Conflict{corev1alpha1.ManagedLabelFalse, fmt.Sprintf(
			"The object of this name is labelled %s=false, so it is left alone. Remove that label to let the hub manage it.", corev1alpha1.ManagedLabel)}
	}
	// An import that the hub generated gives way to one that a user wrote, and keeps its address.
	generatedImport := live.GetLabels()[networkingv1alpha1.GeneratedImportLabel] != "" && d.Type.GVK().GroupKind() == resource.ServiceImportKind
	// The hub only adds its settings to a default account, unless another hub has.
	membersAccount := d.IsDefaultAccount() && live.GetLabels()[corev1alpha1.ManagedLabel] != "true"
	if generatedImport || membersAccount {
		return nil
	}
	exists := func(format string, args ...any) *Conflict {
		return &Conflict{corev1alpha1.AlreadyExists, "An object of this name exists that this hub does not manage. " + fmt.Sprintf(format, args...)}
	}

	example := fmt.Sprintf(`%s: '{"clusters":[%q]}'`, corev1alpha1.ClustersToAdoptAnnotation, d.Member)
	if d.adoptionAnnotation(corev1alpha1.InternalConflictResolutionAnnotation, corev1alpha1.ConflictResolutionAnnotation) != corev1alpha1.ConflictResolutionAdopt {
		if namespace := d.Federated.GetNamespace(); namespace != "" {
			return exists("Delete it there, or take it over with \"flotilla adopt -n %s --member %s\".", namespace, d.Member)
		}
		return exists("Delete it there, or adopt it with annotations %s: adopt and %s.", corev1alpha1.ConflictResolutionAnnotation, example)
	}
	text := d.adoptionAnnotation(corev1alpha1.InternalClustersToAdoptAnnotation, corev1alpha1.ClustersToAdoptAnnotation)
	if text == "" {
		return exists("Adoption also needs annotation %s.", example)
	}
	covers, err := annotation.ParseClustersToAdopt(text)
	if err != nil {
		return exists("Adoption needs an annotation such as %s, but this one cannot be read: %v.", example, err)
	}
	if covers(d.Member) {
		return nil
	}
	return exists("Annotation %s does not name %s.", corev1alpha1.ClustersToAdoptAnnotation, d.Member)
}
