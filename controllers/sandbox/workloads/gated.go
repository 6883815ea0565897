package workloads

import (
	"context"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/informers/apps"
	"k8s.io/client-go/informers/batch"
	"k8s.io/client-go/informers/coordination"
	"k8s.io/client-go/informers/core"
	"k8s.io/client-go/informers/discovery"
	"k8s.io/client-go/informers/internalinterfaces"
	"k8s.io/client-go/informers/policy"
	"k8s.io/client-go/informers/storage"
	"k8s.io/client-go/tools/cache"
)

// construct builds a controller, and keeps events from it until that is done.
//
// Kubernetes' constructors add their handlers before they have filled in the
// controller, trusting that informers start later. Ours are running already, and
// an early event would crash the process.
func (entry controller) construct(ctx context.Context, c Cluster) (runFunc, error) {
	built := make(chan struct{})
	defer close(built)
	c.Informers = gatedFactory{c.Informers, built}
	return entry.build(ctx, c)
}

// gatedFactory covers every API group that a controller here watches.
type gatedFactory struct {
	informers.SharedInformerFactory
	built <-chan struct{}
}

func (f gatedFactory) InformerFor(object runtime.Object, create internalinterfaces.NewInformerFunc) cache.SharedIndexInformer {
	return gatedInformer{f.SharedInformerFactory.InformerFor(object, create), f.built}
}

func (f gatedFactory) Apps() apps.Interface { return apps.New(f, metav1.NamespaceAll, nil) }

func (f gatedFactory) Batch() batch.Interface { return batch.New(f, metav1.NamespaceAll, nil) }

func (f gatedFactory) Coordination() coordination.Interface {
	return coordination.New(f, metav1.NamespaceAll, nil)
}

func (f gatedFactory) Core() core.Interface { return core.New(f, metav1.NamespaceAll, nil) }

func (f gatedFactory) Discovery() discovery.Interface {
	return discovery.New(f, metav1.NamespaceAll, nil)
}

func (f gatedFactory) Policy() policy.Interface { return policy.New(f, metav1.NamespaceAll, nil) }

func (f gatedFactory) Storage() storage.Interface { return storage.New(f, metav1.NamespaceAll, nil) }

type gatedInformer struct {
	cache.SharedIndexInformer
	built <-chan struct{}
}

func (i gatedInformer) AddEventHandler(handler cache.ResourceEventHandler) (cache.ResourceEventHandlerRegistration, error) {
	return i.AddEventHandlerWithOptions(handler, cache.HandlerOptions{})
}

func (i gatedInformer) AddEventHandlerWithResyncPeriod(handler cache.ResourceEventHandler, period time.Duration) (cache.ResourceEventHandlerRegistration, error) {
	return i.AddEventHandlerWithOptions(handler, cache.HandlerOptions{ResyncPeriod: &period})
}

func (i gatedInformer) AddEventHandlerWithOptions(handler cache.ResourceEventHandler, options cache.HandlerOptions) (cache.ResourceEventHandlerRegistration, error) {
	// A handler may block: each has a goroutine and a backlog of its own.
	opened := func() cache.ResourceEventHandler {
		<-i.built
		return handler
	}
	return i.SharedIndexInformer.AddEventHandlerWithOptions(cache.ResourceEventHandlerDetailedFuncs{
		AddFunc:    func(object any, initial bool) { opened().OnAdd(object, initial) },
		UpdateFunc: func(before, after any) { opened().OnUpdate(before, after) },
		DeleteFunc: func(object any) { opened().OnDelete(object) },
	}, options)
}
