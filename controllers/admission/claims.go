package admission

import (
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	apiresource "k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/admission"
	internalcore "k8s.io/kubernetes/pkg/apis/core"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// validateShrink stands in for Kubernetes' rule that a volume claim's request stays above its capacity, which the hub's API server leaves out.
// It makes one exception, for taking back an expansion that a member has refused. state is nil while the hub starts.
func validateShrink(ctx context.Context, a admission.Attributes, state *hubState) error {
	claim, isClaim := a.GetObject().(*internalcore.PersistentVolumeClaim)
	old, isUpdate := a.GetOldObject().(*internalcore.PersistentVolumeClaim)
	if !isClaim || !isUpdate {
		return nil
	}
	size := claim.Spec.Resources.Requests[internalcore.ResourceStorage]
	if size.Cmp(old.Spec.Resources.Requests[internalcore.ResourceStorage]) >= 0 || size.Cmp(old.Status.Capacity[internalcore.ResourceStorage]) > 0 {
		return nil
	}
	var refused bool
	var larger []string
	if state != nil {
		refused, larger = state.claimsAgainst(resource.Ref{GroupKind: resource.PVCKind, Namespace: claim.Namespace, Name: claim.Name}, size)
	}
	if !refused {
		return apierrors.NewInvalid(resource.PVCKind, claim.Name, field.ErrorList{field.Forbidden(field.NewPath("spec", "resources", "requests", string(corev1.ResourceStorage)),
			"field can not be less than status.capacity, except to go back to the size in a member that has refused to expand it")})
	}
	if len(larger) > 0 {
		warn(ctx, []string{fmt.Sprintf("A volume claim does not shrink, so it stays at %s.", strings.Join(larger, " and "))})
	}
	return nil
}

// claimsAgainst reports whether a member refuses the update of a copy that asks for no more than size, and names the copies that ask for more.
func (h *hubState) claimsAgainst(ref resource.Ref, size apiresource.Quantity) (refused bool, larger []string) {
	federated := h.Federated(ref)
	if federated == nil {
		return false, nil
	}
	for _, member := range federated.GetSpec().Clusters() {
		state := h.copies.State(member, ref, federated)
		if state.Copy == nil {
			continue
		}
		request, err := apiresource.ParseQuantity(resource.StringAt(state.Copy.Decode().Object, "spec", "resources", "requests", "storage"))
		switch {
		case err != nil:
		case request.Cmp(size) > 0:
			larger = append(larger, fmt.Sprintf("%s in %s", request.String(), member))
		case state.Status == corev1alpha1.UpdateFailed || health.Delivery(federated, member).Status == corev1alpha1.UpdateFailed:
			refused = true
		}
	}
	return refused, larger
}
