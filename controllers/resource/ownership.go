package resource

import (
	"strings"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// FieldManager is the name under which the hub writes, to itself and to members.
const FieldManager = "flotilla"

// ByProduct reports whether objects of a kind only ever tell of others, so that they are nobody's loss.
func ByProduct(kind schema.GroupKind) bool {
	switch kind.String() {
	case "Event", "Event.events.k8s.io", "Endpoints", "Lease.coordination.k8s.io":
		return true
	}
	return strings.HasSuffix(kind.Group, "metrics.k8s.io")
}

// IsUnmanaged reports whether an object that is left in a member's namespace, once
// the hub's copies have gone, would be somebody's loss.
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
	// Endpoints are written by controllers, from Services.
	return object.GetLabels()["endpointslice.kubernetes.io/managed-by"] == ""
}

// ProblemLabel marks a Warning event that stands for as long as the hub itself
// cannot read or write the event's object. No status could say so there.
const ProblemLabel = "flotilla.sh/problem"

// ManagedBy reports whether an object in a member was written by the hub with this ID.
// Other hubs and other federation tools use the same labels, so no label is proof.
func ManagedBy(object metav1.Object, hubID string) bool {
	return hubID != "" && object.GetAnnotations()[corev1alpha1.HubIDAnnotation] == hubID
}
