package sandbox

import (
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/admission"

	infrav1 "github.com/flotilla-sh/flotilla/api/infrastructure/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/admission/typed"
	"github.com/flotilla-sh/flotilla/controllers/sandbox/allocate"
	"github.com/flotilla-sh/flotilla/controllers/sandbox/capi"
)

// Admission returns the hub's admission plugin for the Kink kinds. It refuses what could never run, and warns of what will have no effect.
func (s *Sandboxes) Admission() admission.Interface {
	spec, template := field.NewPath("spec"), field.NewPath("spec", "template")
	return admission.NewChainHandler(
		typed.Mutating(keepFilledInFields, infrav1.Resource("kinkclusters"), infrav1.Resource("kinkmachines")),
		validating("kinkclusters", func(v *validator, cluster, old *infrav1.KinkCluster) { v.cluster(cluster, old, spec) }),
		validating("kinkmachines", func(v *validator, machine, old *infrav1.KinkMachine) { v.machine(machine, old, spec) }),
		validating("kinkclustertemplates", func(v *validator, t, _ *infrav1.KinkClusterTemplate) { v.clusterTemplate(&t.Spec.Template, template) }),
		validating("kinkmachinetemplates", func(v *validator, t, _ *infrav1.KinkMachineTemplate) { v.machineTemplate(&t.Spec.Template, template) }),
		typed.Validating(s.checkLimit, infrav1.Resource("kinkclusters")),
	)
}

func validating[T any](plural string, validate func(v *validator, object, old *T)) admission.Interface {
	return typed.Validating(func(_ context.Context, r *typed.Request[T]) error {
		var found validator
		validate(&found, r.Object, r.Old)
		r.Errors, r.Warnings = found.errs, found.warnings
		return nil
	}, infrav1.Resource(plural))
}

// defaultedFields lists, by kind, the fields of the spec that the controllers fill in.
var defaultedFields = map[string][][]string{
	"KinkCluster": {
		{"spec", "controlPlaneEndpoint", "host"}, {"spec", "controlPlaneEndpoint", "port"},
		{"spec", "podCIDR"}, {"spec", "serviceCIDR"}, {"spec", "memberName"},
	},
	"KinkMachine": {{"spec", "providerID"}},
}

// templateFields lists what a KinkCluster may have from its template, which is applied only once.
var templateFields = [][]string{{"spec", "machineGroups"}, {"spec", "join"}}

// keepFilledInFields puts back filled-in values that an update drops, as replacing an object from its manifest does.
func keepFilledInFields(a admission.Attributes, object, old *unstructured.Unstructured) error {
	if old == nil {
		return nil
	}
	paths := defaultedFields[a.GetKind().Kind]
	if template, _, _ := unstructured.NestedString(old.Object, "spec", "templateName"); template != "" {
		paths = slices.Concat(paths, templateFields)
	}
	for _, path := range paths {
		value, _, _ := unstructured.NestedFieldNoCopy(object.Object, path...)
		previous, had, _ := unstructured.NestedFieldNoCopy(old.Object, path...)
		if had && (value == nil || value == "" || value == int64(0)) {
			_ = unstructured.SetNestedField(object.Object, previous, path...) // The schema refuses a malformed spec.
		}
	}
	return nil
}

// checkLimit refuses a new sandbox past the limit. Concurrent creates can all pass; those that are too many get no address ranges, and do not start.
func (s *Sandboxes) checkLimit(ctx context.Context, r *typed.Request[infrav1.KinkCluster]) error {
	if r.Old != nil || capi.ManagedElsewhere(r.Object) {
		return nil
	}
	if s.options.SharedDatastore {
		r.Warnings = []string{noSandboxesOnSharedDatastore}
		return nil
	}
	select {
	case <-s.connected:
	case <-ctx.Done():
		return apierrors.NewServiceUnavailable("the hub is still starting")
	}
	var all infrav1.KinkClusterList
	if err := s.client.List(ctx, &all); err != nil {
		return apierrors.NewInternalError(fmt.Errorf("count sandboxes: %w", err))
	}
	others := slices.DeleteFunc(all.Items, func(other infrav1.KinkCluster) bool {
		same := other.Namespace == r.GetNamespace() && other.Name == r.GetName()
		return same || other.DeletionTimestamp != nil || capi.ManagedElsewhere(&other)
	})
	if len(others) >= allocate.Limit {
		return admission.NewForbidden(r, fmt.Errorf("%w, stopped ones included; delete a KinkCluster first", allocate.ErrLimit))
	}
	return nil
}
