package capi

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	crdclient "k8s.io/apiextensions-apiserver/pkg/client/clientset/clientset/typed/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/flotilla-sh/flotilla/controllers/kinds"
	"github.com/flotilla-sh/flotilla/controllers/watch"
)

// Reader reads Cluster API's objects from the hub. It answers from no cache: a
// Cluster applied just before its KinkCluster must already count.
type Reader struct {
	crds    crdclient.CustomResourceDefinitionsGetter
	dynamic dynamic.Interface
	changed func(namespace string)

	clusters, machines *kind
}

// kind follows one of Cluster API's CRDs, which may come and go.
type kind struct {
	crdName    string
	crd        *watch.Cache[*apiextensionsv1.CustomResourceDefinition]
	crdChanged chan struct{}
}

// NewReader returns a reader that, while it runs, calls changed whenever a Cluster or Machine comes, goes or is edited.
func NewReader(hub *rest.Config, changed func(namespace string)) (r *Reader, err error) {
	r = &Reader{changed: changed, clusters: newKind("clusters"), machines: newKind("machines")}
	if r.crds, err = crdclient.NewForConfig(hub); err == nil {
		r.dynamic, err = dynamic.NewForConfig(hub)
	}
	return r, err
}

func newKind(plural string) *kind {
	k := &kind{crdName: plural + "." + group, crdChanged: make(chan struct{}, 1)}
	k.crd = watch.New(watch.Options[*apiextensionsv1.CustomResourceDefinition]{LogAs: "CRD " + k.crdName, Changed: func(_, _ *apiextensionsv1.CustomResourceDefinition, _ bool) {
		select {
		case k.crdChanged <- struct{}{}:
		default:
		}
	}})
	return k
}

// Run watches until ctx ends.
func (r *Reader) Run(ctx context.Context) {
	var running sync.WaitGroup
	for _, k := range []*kind{r.clusters, r.machines} {
		source := watch.Of[*apiextensionsv1.CustomResourceDefinition](r.crds.CustomResourceDefinitions())
		source.FieldSelector = "metadata.name=" + k.crdName
		running.Go(func() { k.crd.Run(ctx, source) })
		running.Go(func() { r.watchObjects(ctx, k) })
	}
	running.Wait()
}

// Listed reports whether the reader knows yet which of the CRDs exist.
func (r *Reader) Listed() bool { return r.clusters.crd.State().Listed && r.machines.crd.State().Listed }

// watchObjects watches a kind's objects while it is served, and starts again whenever its CRD changes.
func (r *Reader) watchObjects(ctx context.Context, k *kind) {
	objects := watch.New(watch.Options[*metav1.ObjectMeta]{LogAs: k.crdName, Changed: func(before, after *metav1.ObjectMeta, _ bool) {
		if before == nil || after == nil || before.UID != after.UID || before.Generation != after.Generation || !maps.Equal(before.Labels, after.Labels) {
			r.changed(cmp.Or(after, before).Namespace)
		}
	}})
	for ctx.Err() == nil {
		var running sync.WaitGroup
		watching, stop := context.WithCancel(ctx)
		if resource := k.resource(); !resource.Empty() {
			running.Go(func() { objects.Run(watching, watch.From(r.dynamic.Resource(resource), metadataOf)) })
		} else {
			// The objects went with their CRD, perhaps before the watch could tell.
			for _, object := range objects.List() {
				r.changed(object.Namespace)
			}
		}
		select {
		case <-k.crdChanged:
		case <-ctx.Done():
		}
		stop()
		running.Wait()
	}
}

func metadataOf(u *unstructured.Unstructured) *metav1.ObjectMeta {
	return &metav1.ObjectMeta{
		Namespace: u.GetNamespace(), Name: u.GetName(), UID: u.GetUID(), ResourceVersion: u.GetResourceVersion(), Generation: u.GetGeneration(), Labels: u.GetLabels(),
	}
}

// resource is empty unless the CRD is being served.
func (k *kind) resource() (resource schema.GroupVersionResource) {
	crd := k.crd.Get(types.NamespacedName{Name: k.crdName})
	if crd == nil || !apihelpers.IsCRDConditionTrue(crd, apiextensionsv1.Established) {
		return resource
	}
	if version := kinds.PreferredVersion(crd); version != nil {
		resource = schema.GroupVersionResource{Group: group, Version: version.Name, Resource: crd.Spec.Names.Plural}
	}
	return resource
}

// Clusters returns the Clusters in a namespace.
func (r *Reader) Clusters(ctx context.Context, namespace string) (Clusters, error) {
	return r.list(ctx, r.clusters, namespace, fields.Everything())
}

// MachineOf returns the Machine that owns or refers to a KinkMachine, or nil.
func (r *Reader) MachineOf(ctx context.Context, kinkMachine metav1.Object) (*Object, error) {
	owner, selector := Owner(kinkMachine, "Machine"), fields.Everything()
	if owner != "" {
		selector = fields.OneTermEqualSelector("metadata.name", owner)
	}
	machines, err := r.list(ctx, r.machines, kinkMachine.GetNamespace(), selector)
	if i := slices.IndexFunc(machines, func(m Object) bool { return m.Name == owner }); i >= 0 {
		return &machines[i], nil
	}
	return referring(machines, Reference{"KinkMachine", kinkMachine.GetName()}), err
}

func (r *Reader) list(ctx context.Context, k *kind, namespace string, selector fields.Selector) ([]Object, error) {
	resource := k.resource()
	if resource.Empty() {
		return nil, nil
	}
	list, err := r.dynamic.Resource(resource).Namespace(namespace).List(ctx, metav1.ListOptions{FieldSelector: selector.String()})
	if err != nil {
		return nil, fmt.Errorf("list %s: %w", k.crdName, err)
	}
	objects := make([]Object, len(list.Items))
	for i, item := range list.Items {
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(item.Object, &objects[i]); err != nil {
			return nil, fmt.Errorf("read %s %s: %w", item.GetKind(), item.GetName(), err)
		}
	}
	return objects, nil
}
