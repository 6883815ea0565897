package deliver

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// withdrawSettings takes the hub's settings off a member's default ServiceAccount. Deleting the
// account would lose the member's own, and void the tokens of every pod that runs under it.
func (s *session) withdrawSettings(ctx context.Context, t task, live *unstructured.Unstructured, why cause) outcome {
	if why == moved || why == unjoined {
		if instead, err := s.awaitUsers(ctx, t, live, why); err != nil {
			return deletionFailed(err)
		} else if instead != nil {
			return *instead
		}
	}
	if _, err := t.client.Update(ctx, t.WithoutSettings(live), metav1.UpdateOptions{FieldManager: resource.FieldManager}); client.IgnoreNotFound(err) != nil {
		return deletionFailed(err)
	}
	return gone
}
