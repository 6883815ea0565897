package resource

import (
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
)

// FieldManager is the name under which the hub writes, to itself and to members.
const FieldManager = "flotilla"

// ByProduct reports whether objects of a kind only report on other objects, so that deleting them loses nothing.
func ByProduct(kind schema.GroupKind) bool {
	switch kind.String() {
	case "Event", "Event.events.k8s.io", "Endpoints", "Lease.coordination.k8s.io":
		return true
	}
	return strings.HasSuffix(kind.Group, "metrics.k8s.io")
}

// IsUnmanaged reports whether an object left in a member's namespace, once the hub's copies
// have gone, was made by a user and not by a controller. Deleting the namespace would lose it.
func IsUnmanaged(ref Ref, object metav1.Object) bool {
	if object.GetDeletionTimestamp() != nil || len(object.GetOwnerReferences()) > 0 || Builtin(ref, object) {
		return false
	}
	switch ref.GroupKind {
	case SecretKind:
		return object.GetAnnotations()["kubernetes.io/service-account.name"] == ""
	case ServiceImportKind:
		return false
	}
	// A controller writes the EndpointSlices that have this label.
	return object.GetLabels()["endpointslice.kubernetes.io/managed-by"] == ""
}

// ProblemLabel marks a Warning event that is kept for as long as the hub cannot
// read or write the event's object, and so cannot report that in its status.
const ProblemLabel = "flotilla.sh/problem"

// ManagedBy reports whether an object in a member was written by the hub with this ID.
// Other hubs and other federation tools use the same labels, so no label is proof.
func ManagedBy(object metav1.Object, hubID string) bool {
	return hubID != "" && object.GetAnnotations()[corev1alpha1.HubIDAnnotation] == hubID
}
