// Package typed turns functions over Go types into admission plugins, which see creates and updates.
//
// As in a webhook's rules, the resource "widgets" leaves out subresources, and "widgets/status" names one.
package typed

import (
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/warning"
)

// Request is one write of a custom resource, and what its validation has found.
type Request[T any] struct {
	admission.Attributes
	// Old is nil for a create.
	Object, Old *T
	// Errors refuse the write as invalid. Without any, the client gets the Warnings.
	Errors   field.ErrorList
	Warnings []string
}

// Warnf adds a warning.
func (r *Request[T]) Warnf(format string, args ...any) {
	r.Warnings = append(r.Warnings, fmt.Sprintf(format, args...))
}

// Validating returns a plugin that calls validate once an object has passed its schema.
// An error from validate refuses the write too.
func Validating[T any](validate func(context.Context, *Request[T]) error, resources ...schema.GroupResource) admission.ValidationInterface {
	return validating[T]{resources, validate}
}

// Mutating returns a plugin that lets mutate edit an object before its schema is checked.
// A custom resource comes as *unstructured.Unstructured. For a create, old is nil.
func Mutating[T metav1.Object](mutate func(a admission.Attributes, object, old T) error, resources ...schema.GroupResource) admission.MutationInterface {
	return mutating[T]{resources, mutate}
}

// Decode reads a custom resource as its Go type. It returns nil for the old object of a create.
func Decode[T any](object runtime.Object) (*T, error) {
	custom, _ := object.(*unstructured.Unstructured)
	if custom == nil {
		return nil, nil
	}
	decoded := new(T)
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(custom.Object, decoded); err != nil {
		return nil, apierrors.NewBadRequest(fmt.Sprintf("%s %s cannot be read: %v", custom.GetKind(), custom.GetName(), err))
	}
	return decoded, nil
}

type rules []schema.GroupResource

func (rules) Handles(operation admission.Operation) bool {
	return operation == admission.Create || operation == admission.Update
}

func (r rules) match(a admission.Attributes) bool {
	requested := a.GetResource().GroupResource()
	if subresource := a.GetSubresource(); subresource != "" {
		requested.Resource += "/" + subresource
	}
	return slices.Contains(r, requested)
}

type validating[T any] struct {
	rules
	validate func(context.Context, *Request[T]) error
}

func (v validating[T]) Validate(ctx context.Context, a admission.Attributes, _ admission.ObjectInterfaces) (err error) {
	if !v.match(a) {
		return nil
	}
	r := &Request[T]{Attributes: a}
	if r.Object, err = Decode[T](a.GetObject()); err != nil {
		return err
	}
	if r.Old, err = Decode[T](a.GetOldObject()); err != nil {
		return err
	}
	err = v.validate(ctx, r)
	if len(r.Errors) > 0 {
		return apierrors.NewInvalid(a.GetKind().GroupKind(), a.GetName(), r.Errors)
	}
	for _, text := range r.Warnings {
		warning.AddWarning(ctx, "", text)
	}
	return err
}

type mutating[T metav1.Object] struct {
	rules
	mutate func(a admission.Attributes, object, old T) error
}

func (m mutating[T]) Admit(_ context.Context, a admission.Attributes, _ admission.ObjectInterfaces) error {
	if !m.match(a) {
		return nil
	}
	old, _ := a.GetOldObject().(T)
	return m.mutate(a, a.GetObject().(T), old)
}
