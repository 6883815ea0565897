package deliver

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// secretUserResources have no pods, and name Secrets that they need.
var secretUserResources = []schema.GroupVersionResource{networkingv1.SchemeGroupVersion.WithResource("ingresses"), corev1.SchemeGroupVersion.WithResource("serviceaccounts")}

// secretUsers returns those of a list's Ingresses or ServiceAccounts that keep a Secret in the member. An account
// of the member's own does not: it may never have a pod, and one that it has names the pull Secrets itself.
func (s *session) secretUsers(gvr schema.GroupVersionResource, objects []*unstructured.Unstructured, listVersion string) (users []user) {
	for _, object := range objects {
		membersAccount := object.GetKind() == resource.ServiceAccountKind.Kind && !resource.ManagedBy(object, s.HubID)
		if secrets := resource.NamedSecrets(object); len(secrets) > 0 && !membersAccount {
			users = append(users, user{blocker: newBlocker(gvr, object, listVersion), uses: secrets})
		}
	}
	return users
}

// releaseWithOrphan leaves a Secret that only follows in the member, if an Ingress or a ServiceAccount that names it has been
// left running there. The decision cannot tell, since that one may itself only have followed the workload that was orphaned.
func (s *session) releaseWithOrphan(ctx context.Context, t task, live *unstructured.Unstructured, users []user) *outcome {
	orphan := slices.IndexFunc(users, func(u user) bool {
		return resource.NamesSecrets(u.ref.GroupKind) && resource.ManagedBy(u, s.HubID) && !resource.Inherited(u) && !s.isCopy(u.memberObject)
	})
	if binding := t.Federated.GetSpec().Binding; orphan < 0 || binding == nil || binding.Via != "" {
		return nil
	}
	released := s.release(ctx, t, live)
	if released.Gone {
		s.event(t, corev1.EventTypeNormal, "SecretReleased", "Release", "It stays in %s, no longer managed, because %s was left there and names it.",
			t.Member, describe(users[orphan].ref, t.ref.Namespace))
	}
	return &released
}
