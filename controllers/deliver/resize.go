package deliver

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// prepareResize runs before an update. A Pod's resources change only through a subresource of their own.
func prepareResize(ctx context.Context, t task, live, wanted *unstructured.Unstructured) error {
	if t.ref.GroupKind != resource.PodKind {
		return nil
	}
	resized := t.Resized(live)
	if equality.Semantic.DeepEqual(resized, live) {
		return nil
	}
	resized, err := t.client.Update(ctx, resized, metav1.UpdateOptions{FieldManager: resource.FieldManager}, "resize")
	if err != nil {
		// It is not wrapped: a member without the subresource says NotFound, though the Pod is there.
		return fmt.Errorf("resize it: %s", err.Error())
	}
	next, _, err := t.Merge(resized, t.past)
	if err == nil {
		*wanted = *next
	}
	return err
}
