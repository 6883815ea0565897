package sandbox

import (
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/warning"

	infrav1 "github.com/flotilla-sh/flotilla/api/infrastructure/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/sandbox/allocate"
	"github.com/flotilla-sh/flotilla/controllers/sandbox/capi"
)

// Admission returns the hub's admission plugin for the Kink kinds.
func (s *Sandboxes) Admission() admission.Interface {
	return &gate{admission.NewHandler(admission.Create, admission.Update), s}
}

type gate struct {
	*admission.Handler
	sandboxes *Sandboxes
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

func concernsUs(a admission.Attributes) bool {
	return a.GetResource().Group == infrav1.GroupName && a.GetSubresource() == ""
}

// Admit puts back filled-in values that an update drops, as replacing an object from its manifest does.
func (*gate) Admit(_ context.Context, a admission.Attributes, _ admission.ObjectInterfaces) error {
	object, isNew := a.GetObject().(*unstructured.Unstructured)
	old, isOld := a.GetOldObject().(*unstructured.Unstructured)
	if !concernsUs(a) || !isNew || !isOld {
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
			_ = unstructured.SetNestedField(object.Object, earlier, path...) // a misshapen spec is for validation to refuse
		}
	}
	return nil
}

// Validate refuses what could never run, and warns of what will have no effect.
func (g *gate) Validate(ctx context.Context, a admission.Attributes, _ admission.ObjectInterfaces) error {
	if !concernsUs(a) {
		return nil
	}
	var found findings
	var err error
	spec, stamp := field.NewPath("spec"), field.NewPath("spec", "template")
	switch a.GetKind().Kind {
	case "KinkCluster":
		err = check(a, func(cluster, old *infrav1.KinkCluster) error {
			found.cluster(cluster, old, spec)
			if old != nil || capi.ManagedElsewhere(cluster) {
				return nil
			}
			return g.checkRoom(ctx, a)
		})
	case "KinkMachine":
		err = check(a, func(machine, old *infrav1.KinkMachine) error {
			found.machine(machine, old, spec)
			return nil
		})
	case "KinkClusterTemplate":
		err = check(a, func(template, _ *infrav1.KinkClusterTemplate) error {
			found.clusterTemplate(&template.Spec.Template, stamp)
			return nil
		})
	case "KinkMachineTemplate":
		err = check(a, func(template, _ *infrav1.KinkMachineTemplate) error {
			found.machineTemplate(&template.Spec.Template, stamp)
			return nil
		})
	}
	if len(found.errs) > 0 {
		return apierrors.NewInvalid(a.GetKind().GroupKind(), a.GetName(), found.errs)
	}
	for _, text := range found.warnings {
		warning.AddWarning(ctx, "", text)
	}
	return err
}

// check calls do with the typed object and, for an update, its predecessor.
func check[T any](a admission.Attributes, do func(object, old *T) error) error {
	var typed [2]*T
	for i, object := range []runtime.Object{a.GetObject(), a.GetOldObject()} {
		if raw, ok := object.(*unstructured.Unstructured); ok {
			typed[i] = new(T)
			if err := runtime.DefaultUnstructuredConverter.FromUnstructured(raw.Object, typed[i]); err != nil {
				return apierrors.NewBadRequest(fmt.Sprintf("%s %s cannot be read: %v", a.GetKind().Kind, a.GetName(), err))
			}
		}
	}
	return do(typed[0], typed[1])
}

// checkRoom refuses a sandbox past the limit. Creates that race can slip by, and are then held by the ledger.
func (g *gate) checkRoom(ctx context.Context, a admission.Attributes) error {
	s := g.sandboxes
	if s.options.SharedDatastore {
		warning.AddWarning(ctx, "", noSandboxesOnSharedDatastore)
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
	others := 0
	for i := range all.Items {
		other := &all.Items[i]
		same := other.Namespace == a.GetNamespace() && other.Name == a.GetName()
		if !same && other.DeletionTimestamp == nil && !capi.ManagedElsewhere(other) {
			others++
		}
	}
	if others >= allocate.Limit {
		return admission.NewForbidden(a, fmt.Errorf("%w, stopped ones included; delete a KinkCluster first", allocate.ErrLimit))
	}
	return nil
}
