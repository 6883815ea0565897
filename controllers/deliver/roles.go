package deliver

import (
	"context"
	"fmt"
	"slices"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// ownRolePoll is how often the hub lists a member's ClusterRoles while one of them keeps a copy out.
const ownRolePoll = time.Minute

// spareOwnRoles keeps out a ClusterRole that only comes with an aggregated one, if an aggregated
// role of the member's own would take its rules too. It returns nil if the copy may be created.
func (s *session) spareOwnRoles(ctx context.Context, t task, wanted *unstructured.Unstructured) *outcome {
	if t.ref.GroupKind != resource.ClusterRoleKind || !t.IsOnlyAPart(s.hub.Needing(t.ref)) {
		return nil
	}
	roles, _, err := s.listWhole(ctx, rbacv1.SchemeGroupVersion.WithResource("clusterroles"), "")
	if err != nil {
		return new(failed(corev1alpha1.RetrievalFailed, corev1alpha1.RetrievalFailed, err))
	}
	// A name that is taken is a conflict or an adoption like any other.
	if slices.ContainsFunc(roles, func(role *unstructured.Unstructured) bool { return role.GetName() == t.ref.Name }) {
		return nil
	}
	for _, object := range roles {
		if role := resource.AsRole(object); role != nil && !resource.ManagedBy(role, s.HubID) && resource.Aggregates(role, wanted) {
			return new(waiting(corev1alpha1.CreationFailed, fmt.Sprintf(
				"It would add its rules to ClusterRole %s, which is the member's own. To send it all the same, give it label %s.",
				role.Name, corev1alpha1.ClusterPropagationPolicyNameLabel), ownRolePoll))
		}
	}
	return nil
}
