package member

import (
	"context"
	"fmt"

	"k8s.io/apiserver/pkg/admission"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
)

// MaxMembers is how many members a hub takes. Each costs it connections, caches and a probe every two seconds.
const MaxMembers = 500

// Admission refuses a member past the limit, however it tries to join.
func (f *Fleet) Admission() admission.ValidationInterface {
	return limit{Handler: admission.NewHandler(admission.Create), members: func() int { return len(f.all()) }}
}

type limit struct {
	*admission.Handler
	members func() int
}

func (l limit) Validate(_ context.Context, a admission.Attributes, _ admission.ObjectInterfaces) error {
	if a.GetResource().GroupResource() != corev1alpha1.Resource("federatedclusters") || l.members() < MaxMembers {
		return nil
	}
	return admission.NewForbidden(a, fmt.Errorf("this hub has reached its limit of %d members: unjoin one, or start another hub", MaxMembers))
}
