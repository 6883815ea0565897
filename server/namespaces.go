package server

import (
	"errors"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/kubernetes/pkg/controller/namespace/deletion"
)

// namespaceGrace lets creates that admission has already passed reach storage
// before their namespace is emptied. The stock five seconds are for other API
// servers to catch up.
const namespaceGrace = time.Second

// deleteNamespaces runs Kubernetes' namespace deleter from a queue of our own,
// which looks again sooner when finalizers have held something back.
func (p *Plane) deleteNamespaces(objects metadata.Interface) error {
	// The deleter's constructor ends the process if discovery gives it nothing.
	first, err := p.discoveryIndex.resources.ServerPreferredNamespacedResources()
	if err != nil {
		return err
	}
	discover := func() ([]*metav1.APIResourceList, error) { return first, nil }
	deleter := deletion.NewNamespacedResourcesDeleter(p.life, p.client.CoreV1().Namespaces(), objects, p.client.CoreV1(),
		func() ([]*metav1.APIResourceList, error) { return discover() }, corev1.FinalizerKubernetes)
	discover = p.discoveryIndex.resources.ServerPreferredNamespacedResources

	queue := workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[string](250*time.Millisecond, 10*time.Second))
	p.workers.Go(func() {
		<-p.life.Done()
		queue.ShutDown()
	})
	enqueue := func(object any) {
		if namespace := object.(*corev1.Namespace); namespace.DeletionTimestamp != nil {
			queue.AddAfter(namespace.Name, namespaceGrace)
		}
	}
	if _, err := p.informers.Core().V1().Namespaces().Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    enqueue,
		UpdateFunc: func(_, object any) { enqueue(object) },
	}); err != nil {
		return err
	}

	for range 4 {
		p.workers.Go(func() {
			for name, closed := queue.Get(); !closed; name, closed = queue.Get() {
				if err := deleter.Delete(p.life, name); err == nil {
					queue.Forget(name)
				} else {
					if remaining := new(deletion.ResourcesRemainingError); !errors.As(err, &remaining) {
						// The namespace's conditions say the same to its user.
						logr.FromContextOrDiscard(p.life).Info("A namespace cannot be deleted yet", "namespace", name, "err", err)
					}
					queue.AddRateLimited(name)
				}
				queue.Done(name)
			}
		})
	}
	return nil
}
