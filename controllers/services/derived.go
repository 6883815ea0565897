package services

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	mcsv1beta1 "sigs.k8s.io/mcs-api/pkg/apis/v1beta1"

	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/controllers/services/plan"
	"github.com/flotilla-sh/flotilla/controllers/watch"
)

// reconcileDerived writes the import's derived Service. It returns the one that exists, if any, even with an error. merged is nil without exports.
func (r *memberReconciler) reconcileDerived(ctx context.Context, service types.NamespacedName, imp *mcsv1beta1.ServiceImport, merged *plan.Merged) (*corev1.Service, error) {
	var families []corev1.IPFamily
	if merged != nil {
		families = merged.Spec.IPFamilies
	}
	existing := r.derivedServices(service)
	wanted := plan.DerivedService(imp, plan.DerivedName(imp, r.nameTaken(service), existing), families)

	var live *corev1.Service
	for _, derived := range existing {
		if plan.CanUpdate(wanted, derived, imp) {
			live = derived
		} else if err := r.dryRunReplacement(ctx, wanted, derived, imp); err != nil {
			return derived, err
		} else if err := r.deleteDerived(ctx, derived); err != nil {
			return nil, err
		}
	}
	if live == nil {
		return r.createDerived(ctx, wanted, imp)
	}
	updated, err := r.withFallback(plan.AsAccepted(wanted, live, r.version()), func(wanted *corev1.Service) (*corev1.Service, error) {
		if next := plan.DerivedUpdate(wanted, live); next != nil {
			return r.member.Kube.CoreV1().Services(service.Namespace).Update(ctx, next, metav1.UpdateOptions{})
		}
		return live, nil
	})
	if err != nil {
		return live, fmt.Errorf("update Service %s: %w", live.Name, err)
	}
	if updated != live {
		awaitCache(ctx, r.services.WaitFor, updated)
	}
	return updated, nil
}

// withFallback writes a derived Service, and again with an older trafficDistribution if the member refuses its own.
// The member's version does not tell, since a feature gate decides.
func (r *memberReconciler) withFallback(wanted *corev1.Service, write func(*corev1.Service) (*corev1.Service, error)) (*corev1.Service, error) {
	written, err := write(wanted)
	if apierrors.IsInvalid(err) && strings.Contains(err.Error(), "trafficDistribution") {
		if older := plan.Fallback(wanted, r.version()); older != nil {
			return write(older)
		}
	}
	return written, err
}

// version is the member's Kubernetes version, or empty while that is not known.
func (r *memberReconciler) version() string {
	for _, cluster := range r.controller.Catalog.Members() {
		if cluster.Name == r.member.Name {
			return cluster.Status.KubernetesVersion
		}
	}
	return ""
}

// dryRunReplacement checks that the member would accept the addresses and families of an import that a user wrote, before the working Service is deleted.
func (r *memberReconciler) dryRunReplacement(ctx context.Context, wanted, working *corev1.Service, imp *mcsv1beta1.ServiceImport) error {
	if plan.IsGenerated(imp) {
		return nil
	}
	trial := wanted.DeepCopy()
	trial.Name, trial.GenerateName = "", "trial-"
	if len(trial.Spec.ClusterIPs) > 0 && (plan.OwnsIPs(imp) || slices.ContainsFunc(trial.Spec.ClusterIPs, func(ip string) bool { return slices.Contains(working.Spec.ClusterIPs, ip) })) {
		trial.Spec.ClusterIP, trial.Spec.ClusterIPs = "", nil
	}
	if _, err := r.createService(ctx, trial, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}); err != nil {
		return fmt.Errorf("replace Service %s, which stays: %w", working.Name, err)
	}
	return nil
}

// nameTaken reports whether the member has, or is about to get, a Service of its own by the import's name.
func (r *memberReconciler) nameTaken(service types.NamespacedName) bool {
	local, federated := r.services.Get(service), r.controller.Catalog.FederatedService(service)
	return (local != nil && !plan.IsDerived(local)) || (federated != nil && resource.IsPlaced(&federated.Spec, r.member.Name))
}

func (r *memberReconciler) createDerived(ctx context.Context, wanted *corev1.Service, imp *mcsv1beta1.ServiceImport) (*corev1.Service, error) {
	if other := r.services.Get(watch.NameOf(wanted)); other != nil && !plan.IsDerived(other) {
		return nil, fmt.Errorf("create Service %s: somebody else's has that name", wanted.Name)
	}
	created, err := r.createService(ctx, wanted, metav1.CreateOptions{})
	if apierrors.IsInvalid(err) && len(wanted.Spec.ClusterIPs) > 0 && plan.OwnsIPs(imp) {
		// The import's old address has gone to another Service, so let the member choose a new one.
		wanted.Spec.ClusterIP, wanted.Spec.ClusterIPs = "", nil
		created, err = r.createService(ctx, wanted, metav1.CreateOptions{})
	}
	if err != nil {
		return nil, fmt.Errorf("create Service %s: %w", wanted.Name, err)
	}
	awaitCache(ctx, r.services.WaitFor, created)
	return created, nil
}

func (r *memberReconciler) createService(ctx context.Context, wanted *corev1.Service, options metav1.CreateOptions) (*corev1.Service, error) {
	return r.withFallback(wanted, func(service *corev1.Service) (*corev1.Service, error) {
		return r.member.Kube.CoreV1().Services(service.Namespace).Create(ctx, service, options)
	})
}

func (r *memberReconciler) deleteDerived(ctx context.Context, derived *corev1.Service) error {
	err := r.member.Kube.CoreV1().Services(derived.Namespace).Delete(ctx, derived.Name, *metav1.NewPreconditionDeleteOptions(string(derived.UID)))
	if client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("delete Service %s: %w", derived.Name, err)
	}
	awaitCache(ctx, r.services.WaitForDeletion, derived)
	return nil
}

// familyRefused reports whether a member turned a Service down for its IP families.
func familyRefused(err error) bool {
	var refusal *apierrors.StatusError
	return errors.As(err, &refusal) && refusal.ErrStatus.Details != nil &&
		slices.ContainsFunc(refusal.ErrStatus.Details.Causes, func(cause metav1.StatusCause) bool { return strings.HasPrefix(cause.Field, "spec.ipFamil") })
}
