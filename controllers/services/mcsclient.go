package services

import (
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
	apiwatch "k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/controller-runtime/pkg/client"
	mcsv1beta1 "sigs.k8s.io/mcs-api/pkg/apis/v1beta1"
	"sigs.k8s.io/yaml"

	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/controllers/services/endpoints"
	"github.com/flotilla-sh/flotilla/controllers/services/plan"
	"github.com/flotilla-sh/flotilla/controllers/watch"
)

type pointer[T any] interface {
	*T
	client.Object
}

// mcsClient reads and writes a member's ServiceExports or ServiceImports. Their
// two versions share one schema, so the v1beta1 types serve for both.
type mcsClient[T any, P pointer[T]] struct {
	dynamic    dynamic.Interface
	plural     string
	definition []byte
	cache      *watch.Cache[P]
	// alpha is set for a member with an old CRD that the hub may not upgrade.
	alpha atomic.Bool
}

func newMCSClient[T any, P pointer[T]](member dynamic.Interface, plural string, definition []byte, cache *watch.Cache[P]) *mcsClient[T, P] {
	return &mcsClient[T, P]{dynamic: member, plural: plural, definition: definition, cache: cache}
}

func version(alpha bool) schema.GroupVersion {
	if alpha {
		return schema.GroupVersion{Group: mcsv1beta1.GroupName, Version: "v1alpha1"}
	}
	return mcsv1beta1.SchemeGroupVersion
}

func (c *mcsClient[T, P]) in(namespace string) dynamic.ResourceInterface {
	return c.dynamic.Resource(version(c.alpha.Load()).WithResource(c.plural)).Namespace(namespace)
}

func (c *mcsClient[T, P]) source() watch.Source[P] {
	return watch.Source[P]{
		List: c.list,
		Watch: func(ctx context.Context, options metav1.ListOptions) (apiwatch.Interface, error) {
			return c.in(metav1.NamespaceAll).Watch(ctx, options)
		},
		Transform: c.decode,
	}
}

// list installs the CRD before its first page. Deleting a CRD ends its watches, so it is put back too.
func (c *mcsClient[T, P]) list(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
	if options.Continue != "" {
		return c.in(metav1.NamespaceAll).List(ctx, options)
	}
	// Credentials that may not touch CRDs are enough where somebody has installed them.
	installErr := c.install(ctx)
	// The old version is asked first: a CRD that came to be served between the two
	// questions would otherwise pass for one that lacks the new.
	_, oldErr := c.dynamic.Resource(version(true).WithResource(c.plural)).List(ctx, metav1.ListOptions{Limit: 1})
	list, err := c.dynamic.Resource(version(false).WithResource(c.plural)).List(ctx, options)
	alpha := apierrors.IsNotFound(err) && oldErr == nil
	if alpha {
		list, err = c.dynamic.Resource(version(true).WithResource(c.plural)).List(ctx, options)
	}
	switch {
	case apierrors.IsNotFound(err) && installErr != nil:
		return nil, endpoints.NotServed(installErr.Error())
	case apierrors.IsNotFound(err):
		return nil, endpoints.NotServed("the CRD of " + c.plural + " is not established")
	case err != nil:
		return nil, err
	}
	c.alpha.Store(alpha)
	return list, nil
}

// install creates the CRD, or upgrades one that a hub has installed. The member's own is used as it is.
func (c *mcsClient[T, P]) install(ctx context.Context) error {
	ours := &unstructured.Unstructured{}
	if err := yaml.Unmarshal(c.definition, ours); err != nil {
		return fmt.Errorf("read the CRD of %s: %w", c.plural, err)
	}
	definitions := c.dynamic.Resource(apiextensionsv1.SchemeGroupVersion.WithResource("customresourcedefinitions"))
	live, err := definitions.Get(ctx, ours.GetName(), metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		_, err = definitions.Create(ctx, ours, metav1.CreateOptions{FieldManager: resource.FieldManager})
	case err == nil && resource.WrittenByHub(live) && plan.Supersedes(ours.GetLabels(), live.GetLabels()):
		live.Object["spec"] = ours.Object["spec"]
		live.SetLabels(labels.Merge(live.GetLabels(), ours.GetLabels()))
		_, err = definitions.Update(ctx, live, metav1.UpdateOptions{FieldManager: resource.FieldManager})
	}
	if err != nil {
		return fmt.Errorf("install CRD %s: %w", ours.GetName(), err)
	}
	return nil
}

func (c *mcsClient[T, P]) decode(object runtime.Object) (P, error) {
	content, ok := object.(*unstructured.Unstructured)
	if !ok {
		return nil, fmt.Errorf("got a %T in place of a custom resource", object)
	}
	content.SetManagedFields(nil)
	typed := new(T)
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(content.Object, typed); err != nil {
		return nil, fmt.Errorf("read %s %s: %w", content.GetKind(), watch.NameOf(content), err)
	}
	return typed, nil
}

// afterWrite decodes the member's reply to a write, once the cache has seen it.
func (c *mcsClient[T, P]) afterWrite(ctx context.Context, reply *unstructured.Unstructured, err error) (P, error) {
	if err != nil {
		return nil, fmt.Errorf("write to %s: %w", c.plural, err)
	}
	awaitCache(ctx, c.cache.WaitFor, reply)
	return c.decode(reply)
}

func (c *mcsClient[T, P]) create(ctx context.Context, kind string, object P) (P, error) {
	object.GetObjectKind().SetGroupVersionKind(version(c.alpha.Load()).WithKind(kind))
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
	if err != nil {
		return nil, err
	}
	reply, err := c.in(object.GetNamespace()).Create(ctx, &unstructured.Unstructured{Object: content}, metav1.CreateOptions{})
	return c.afterWrite(ctx, reply, err)
}

// patch writes the difference, if any. A patch spares the fields that a newer CRD has and our types lack.
func (c *mcsClient[T, P]) patch(ctx context.Context, before, after P, subresource ...string) (P, error) {
	if equality.Semantic.DeepEqual(before, after) {
		return before, nil
	}
	patch, err := optimisticPatch(before).Data(after)
	if err != nil {
		return nil, err
	}
	reply, err := c.in(before.GetNamespace()).Patch(ctx, before.GetName(), types.MergePatchType, patch, metav1.PatchOptions{}, subresource...)
	return c.afterWrite(ctx, reply, err)
}

func (c *mcsClient[T, P]) delete(ctx context.Context, object P) error {
	// The preconditions spare an import that a user has taken over since it was read.
	options := metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: new(object.GetUID()), ResourceVersion: new(object.GetResourceVersion())}}
	if err := c.in(object.GetNamespace()).Delete(ctx, object.GetName(), options); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("delete from %s: %w", c.plural, err)
	}
	awaitCache(ctx, c.cache.WaitForDeletion, object)
	return nil
}
