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
		validating("kinkclusters", func(f *findings, cluster, old *infrav1.KinkCluster) { f.cluster(cluster, old, spec) }),
		validating("kinkmachines", func(f *findings, machine, old *infrav1.KinkMachine) { f.machine(machine, old, spec) }),
		validating("kinkclustertemplates", func(f *findings, t, _ *infrav1.KinkClusterTemplate) { f.clusterTemplate(&t.Spec.Template, template) }),
		validating("kinkmachinetemplates", func(f *findings, t, _ *infrav1.KinkMachineTemplate) { f.machineTemplate(&t.Spec.Template, template) }),
		typed.Validating(s.checkLimit, infrav1.Resource("kinkclusters")),
	)
}

func validating[T any](plural string, validate func(f *findings, object, old *T)) admission.Interface {
	return typed.Validating(func(_ context.Context, r *typed.Request[T]) error {
		var found findings
		validate(&found, r.Object, r.Old)
		r.Errors, r.Warnings = found.errs, found.warnings
		return nil
	}, infrav1.Resource(plural))
}

// filledIn lists, by kind, the fields of the spec that the controllers fill in.
var filledIn = map[string][][]string{
	"KinkCluster": {
		{"spec", "controlPlaneEndpoint", "host"}, {"spec", "controlPlaneEndpoint", "port"},
		{"spec", "podCIDR"}, {"spec", "serviceCIDR"}, {"spec", "memberName"},
	},
	"KinkMachine": {{"spec", "providerID"}},
}

// fromTemplate lists what a KinkCluster may have from its template, which is applied only once.
var fromTemplate = [][]string{{"spec", "machineGroups"}, {"spec", "join"}}

// keepFilledInFields puts back filled-in values that an update drops, as replacing an object from its manifest does.
func keepFilledInFields(a admission.Attributes, object, old *unstructured.Unstructured) error {
	if old == nil {
		return nil
	}
	paths := filledIn[a.GetKind().Kind]
	if template, _, _ := unstructured.NestedString(old.Object, "spec", "templateName"); template != "" {
		paths = slices.Concat(paths, fromTemplate)
	}
	for _, path := range paths {
		value, _, _ := unstructured.NestedFieldNoCopy(object.Object, path...)
		earlier, had, _ := unstructured.NestedFieldNoCopy(old.Object, path...)
		if had && (value == nil || value == "" || value == int64(0)) {
			_ = unstructured.SetNestedField(object.Object, earlier, path...) // The schema refuses a malformed spec.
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
