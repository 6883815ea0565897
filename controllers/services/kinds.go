package services

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/controller-runtime/pkg/client"
	mcsv1beta1 "sigs.k8s.io/mcs-api/pkg/apis/v1beta1"
	"sigs.k8s.io/yaml"

	"github.com/flotilla-sh/flotilla/controllers/services/observed"
	"github.com/flotilla-sh/flotilla/controllers/services/plan"
)

type pointer[T any] interface {
	*T
	client.Object
}

// standardKind reads and writes a member's ServiceExports or ServiceImports. Their
// two versions share one schema, so the v1beta1 types serve for both.
type standardKind[T any, P pointer[T]] struct {
	dynamic    dynamic.Interface
	plural     string
	definition []byte
	cache      *observed.Cache[P]
	// alpha is set for a member with an old CRD that the hub may not upgrade.
	alpha atomic.Bool
}

func newStandardKind[T any, P pointer[T]](member dynamic.Interface, plural string, definition []byte, cache *observed.Cache[P]) *standardKind[T, P] {
	return &standardKind[T, P]{dynamic: member, plural: plural, definition: definition, cache: cache}
}

func version(alpha bool) schema.GroupVersion {
	if alpha {
		return schema.GroupVersion{Group: mcsv1beta1.GroupName, Version: "v1alpha1"}
	}
	return mcsv1beta1.SchemeGroupVersion
}

func (k *standardKind[T, P]) in(namespace string) dynamic.ResourceInterface {
	return k.dynamic.Resource(version(k.alpha.Load()).WithResource(k.plural)).Namespace(namespace)
}

func (k *standardKind[T, P]) source() observed.Source[P] {
	return observed.Source[P]{
		List: k.list,
		Watch: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			return k.in(metav1.NamespaceAll).Watch(ctx, options)
		},
		Keep: k.keep,
	}
}

// list sees to the CRD first. Deleting one ends its watches, so it is put back too.
func (k *standardKind[T, P]) list(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
	// Credentials that may not touch CRDs are enough where somebody has installed them.
	installErr := k.install(ctx)
	// The old version is asked first: a CRD that came to be served between the two
	// questions would otherwise pass for one that lacks the new.
	_, oldErr := k.dynamic.Resource(version(true).WithResource(k.plural)).List(ctx, metav1.ListOptions{Limit: 1})
	list, err := k.dynamic.Resource(version(false).WithResource(k.plural)).List(ctx, options)
	alpha := apierrors.IsNotFound(err) && oldErr == nil
	if alpha {
		list, err = k.dynamic.Resource(version(true).WithResource(k.plural)).List(ctx, options)
	}
	switch {
	case apierrors.IsNotFound(err):
		return nil, cmp.Or(installErr, fmt.Errorf("the CRD of %s is not established", k.plural))
	case err != nil:
		return nil, err
	}
	k.alpha.Store(alpha)
	return list, nil
}

func (k *standardKind[T, P]) install(ctx context.Context) error {
	ours := &unstructured.Unstructured{}
	if err := yaml.Unmarshal(k.definition, ours); err != nil {
		return fmt.Errorf("read the CRD of %s: %w", k.plural, err)
	}
	definitions := k.dynamic.Resource(apiextensionsv1.SchemeGroupVersion.WithResource("customresourcedefinitions"))
	live, err := definitions.Get(ctx, ours.GetName(), metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		_, err = definitions.Create(ctx, ours, metav1.CreateOptions{})
	case err == nil && plan.Supersedes(ours.GetLabels(), live.GetLabels()):
		live.Object["spec"] = ours.Object["spec"]
		live.SetLabels(labels.Merge(live.GetLabels(), ours.GetLabels()))
		_, err = definitions.Update(ctx, live, metav1.UpdateOptions{})
	}
	if err != nil {
		return fmt.Errorf("install CRD %s: %w", ours.GetName(), err)
	}
	return nil
}

func (k *standardKind[T, P]) keep(object any) (P, error) {
	typed := new(T)
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.(*unstructured.Unstructured).Object, typed); err != nil {
		return nil, fmt.Errorf("read one of %s: %w", k.plural, err)
	}
	P(typed).SetManagedFields(nil)
	return typed, nil
}

func (k *standardKind[T, P]) written(reply *unstructured.Unstructured, err error) (P, error) {
	if err != nil {
		return nil, fmt.Errorf("write to %s: %w", k.plural, err)
	}
	typed, err := k.keep(reply)
	if err == nil {
		k.cache.Wrote(typed)
	}
	return typed, err
}

func (k *standardKind[T, P]) create(ctx context.Context, kind string, object P) (P, error) {
	object.GetObjectKind().SetGroupVersionKind(version(k.alpha.Load()).WithKind(kind))
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
	if err != nil {
		return nil, err
	}
	return k.written(k.in(object.GetNamespace()).Create(ctx, &unstructured.Unstructured{Object: content}, metav1.CreateOptions{}))
}

// change writes the difference, if any. A patch spares the fields that a newer CRD has and our types lack.
func (k *standardKind[T, P]) change(ctx context.Context, before, after P, subresource ...string) (P, error) {
	if equality.Semantic.DeepEqual(before, after) {
		return before, nil
	}
	patch, err := guarded(before).Data(after)
	if err != nil {
		return nil, err
	}
	return k.written(k.in(before.GetNamespace()).Patch(ctx, before.GetName(), types.MergePatchType, patch, metav1.PatchOptions{}, subresource...))
}

func (k *standardKind[T, P]) delete(ctx context.Context, object P) error {
	// Somebody may have taken it over since it was read.
	options := metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: new(object.GetUID()), ResourceVersion: new(object.GetResourceVersion())}}
	if err := k.in(object.GetNamespace()).Delete(ctx, object.GetName(), options); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("delete from %s: %w", k.plural, err)
	}
	k.cache.Deleted(object)
	return nil
}
