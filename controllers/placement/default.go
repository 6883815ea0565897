package placement

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	schedulingv1alpha1 "github.com/flotilla-sh/flotilla/api/scheduling/v1alpha1"
)

// CreateDefaultLocation makes Location default, which holds every member, once
// in the life of a hub's data: deleting it is final. hub must not read from a cache.
func CreateDefaultLocation(ctx context.Context, hub client.Client) error {
	record := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: corev1alpha1.SystemNamespace, Name: "flotilla-default-location"}}
	if err := hub.Get(ctx, client.ObjectKeyFromObject(record), record); err == nil {
		return nil
	} else if !apierrors.IsNotFound(err) {
		return fmt.Errorf("read the record of the default Location: %w", err)
	}
	location := &schedulingv1alpha1.Location{
		ObjectMeta: metav1.ObjectMeta{Name: "default"},
		Spec:       schedulingv1alpha1.LocationSpec{Description: "Every member of the fleet"},
	}
	// The record comes last, so that a crash in between loses nothing.
	for _, object := range []client.Object{location, record} {
		if err := hub.Create(ctx, object); client.IgnoreAlreadyExists(err) != nil {
			return fmt.Errorf("create the default Location: %w", err)
		}
	}
	return nil
}
