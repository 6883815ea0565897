package capi

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/metadata/metadatainformer"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"github.com/flotilla-sh/flotilla/controllers/ctrl"
)

const (
	clustersCRD = "clusters." + group
	machinesCRD = "machines." + group
)

// Reader reads Cluster API's objects from the hub. It does not cache them: a
// Cluster applied just before its KinkCluster must already count.
type Reader struct {
	cache    client.Reader
	dynamic  dynamic.Interface
	metadata metadata.Interface
	changed  func(ctx context.Context, namespace string)

	mu      sync.Mutex
	watches map[string]watch
	running sync.WaitGroup
}

type watch struct {
	resource schema.GroupVersionResource
	stop     context.CancelFunc
}

// Setup calls changed whenever a Cluster or Machine in a namespace comes, goes
// or is edited, for as long as their CRDs exist.
func Setup(manager ctrl.Manager, changed func(ctx context.Context, namespace string)) (*Reader, error) {
	r := &Reader{cache: manager.GetCache(), changed: changed, watches: map[string]watch{}}
	var err error
	if r.dynamic, err = dynamic.NewForConfigAndClient(manager.GetConfig(), manager.GetHTTPClient()); err != nil {
		return nil, err
	}
	if r.metadata, err = metadata.NewForConfigAndClient(manager.GetConfig(), manager.GetHTTPClient()); err != nil {
		return nil, err
	}
	ours := predicate.NewPredicateFuncs(func(crd client.Object) bool { return crd.GetName() == clustersCRD || crd.GetName() == machinesCRD })
	return r, ctrl.NewControllerManagedBy(manager).Named("cluster-api-kinds").
		For(&apiextensionsv1.CustomResourceDefinition{}, builder.WithPredicates(ours)).Complete(r)
}

// Reconcile keeps one watch on the objects of a CRD.
func (r *Reader) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	resource, err := r.resource(ctx, request.Name)
	r.mu.Lock()
	defer r.mu.Unlock()
	current := r.watches[request.Name]
	if err != nil || resource == current.resource {
		return ctrl.Result{}, err
	}
	if current.stop != nil {
		current.stop()
		delete(r.watches, request.Name)
	}
	if resource.Empty() {
		return ctrl.Result{}, nil
	}

	// A reconcile's context lasts as long as its controller.
	ctx, stop := context.WithCancel(ctx)
	r.watches[request.Name] = watch{resource, stop}
	notify := func(object any) {
		if name, err := cache.DeletionHandlingObjectToName(object); err == nil {
			r.changed(ctx, name.Namespace)
		}
	}
	informer := metadatainformer.NewFilteredMetadataInformer(r.metadata, resource, metav1.NamespaceAll, 0, nil, nil).Informer()
	_, err = informer.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: notify, DeleteFunc: notify, UpdateFunc: func(before, after any) {
		b, a := before.(metav1.Object), after.(metav1.Object)
		if b.GetGeneration() != a.GetGeneration() || !maps.Equal(b.GetLabels(), a.GetLabels()) {
			notify(after)
		}
	}})
	r.running.Go(func() { informer.RunWithContext(ctx) })
	return ctrl.Result{}, err
}

// Wait returns when the watches have ended, after the manager has stopped.
func (r *Reader) Wait() { r.running.Wait() }

// resource is empty unless the CRD is being served. It prefers the stored
// version, which needs no conversion webhook.
func (r *Reader) resource(ctx context.Context, name string) (schema.GroupVersionResource, error) {
	var crd apiextensionsv1.CustomResourceDefinition
	err := r.cache.Get(ctx, client.ObjectKey{Name: name}, &crd, client.UnsafeDisableDeepCopy)
	if err != nil || !apihelpers.IsCRDConditionTrue(&crd, apiextensionsv1.Established) {
		return schema.GroupVersionResource{}, client.IgnoreNotFound(err)
	}
	var resource schema.GroupVersionResource
	for _, version := range crd.Spec.Versions {
		if version.Served && (version.Storage || resource.Empty()) {
			resource = schema.GroupVersionResource{Group: group, Version: version.Name, Resource: crd.Spec.Names.Plural}
		}
	}
	return resource, nil
}

// Clusters returns the Clusters in a namespace.
func (r *Reader) Clusters(ctx context.Context, namespace string) (Clusters, error) {
	return r.list(ctx, clustersCRD, namespace, fields.Everything())
}

// MachineOf returns the Machine that owns or refers to a KinkMachine, or nil.
func (r *Reader) MachineOf(ctx context.Context, kinkMachine metav1.Object) (*Object, error) {
	owner, selector := Owner(kinkMachine, "Machine"), fields.Everything()
	if owner != "" {
		selector = fields.OneTermEqualSelector("metadata.name", owner)
	}
	machines, err := r.list(ctx, machinesCRD, kinkMachine.GetNamespace(), selector)
	if i := slices.IndexFunc(machines, func(m Object) bool { return m.Name == owner }); i >= 0 {
		return &machines[i], nil
	}
	return referring(machines, Reference{"KinkMachine", kinkMachine.GetName()}), err
}

func (r *Reader) list(ctx context.Context, crd, namespace string, selector fields.Selector) ([]Object, error) {
	resource, err := r.resource(ctx, crd)
	if resource.Empty() {
		return nil, err
	}
	list, err := r.dynamic.Resource(resource).Namespace(namespace).List(ctx, metav1.ListOptions{FieldSelector: selector.String()})
	if err != nil {
		return nil, fmt.Errorf("list %s: %w", crd, err)
	}
	objects := make([]Object, len(list.Items))
	for i, item := range list.Items {
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(item.Object, &objects[i]); err != nil {
			return nil, fmt.Errorf("read %s %s: %w", item.GetKind(), item.GetName(), err)
		}
	}
	return objects, nil
}
