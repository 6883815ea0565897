package owed

import (
	"context"
	"errors"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/authentication/user"

	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/admission/typed"
)

// Admission lets users retry and skip a run, and nothing else. The hub writes what an OwedJob keeps to members unchecked.
func Admission() admission.ValidationInterface {
	owedJobs := fleetv1alpha1.Resource("owedjobs")
	return typed.Validating(func(_ context.Context, r *typed.Request[fleetv1alpha1.OwedJob]) error {
		if r.GetUserInfo().GetName() == user.APIServerUser || r.Old != nil && onlyRetriesOrSkips(r.Old, r.Object) {
			return nil
		}
		return apierrors.NewForbidden(owedJobs, r.GetName(), errors.New(`only the hub writes OwedJobs: to repeat or give up a member's run, use "flotilla retry" or "flotilla skip"`))
	}, owedJobs, fleetv1alpha1.Resource("owedjobs/status"))
}

// onlyRetriesOrSkips also allows labels, annotations and the removal of finalizers. Neither a retry nor a skip can be taken back.
func onlyRetriesOrSkips(old, next *fleetv1alpha1.OwedJob) bool {
	allowed := old.Spec
	allowed.Members = slices.Clone(old.Spec.Members)
	for i := range min(len(allowed.Members), len(next.Spec.Members)) {
		debt, asked := &allowed.Members[i], next.Spec.Members[i]
		debt.Retries, debt.Skipped = max(debt.Retries, asked.Retries), debt.Skipped || asked.Skipped
	}
	addsFinalizer := slices.ContainsFunc(next.Finalizers, func(name string) bool { return !slices.Contains(old.Finalizers, name) })
	same := equality.Semantic.DeepEqual
	return !addsFinalizer && same(allowed, next.Spec) && same(old.Status, next.Status) && same(old.OwnerReferences, next.OwnerReferences)
}
