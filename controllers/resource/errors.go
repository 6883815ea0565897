package resource

import (
	"errors"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// IgnoreDeleted drops the failures that come of an object or its namespace being deleted.
func IgnoreDeleted(err error) error {
	if apierrors.IsNotFound(err) || apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		return nil
	}
	return err
}

// IsUnserved tells a NotFound for a whole resource from one that names the object.
func IsUnserved(err error, name string) bool {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	return ok && apierrors.IsNotFound(err) && (status.Status().Details == nil || status.Status().Details.Name != name || apierrors.IsUnexpectedServerError(err))
}
