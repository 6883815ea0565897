package sandbox

import (
	"context"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/metadata"

	infraclient "github.com/flotilla-sh/flotilla/api/client/clientset/versioned/typed/infrastructure/v1alpha1"
	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	infrav1 "github.com/flotilla-sh/flotilla/api/infrastructure/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/problem"
	"github.com/flotilla-sh/flotilla/controllers/queue"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/controllers/sandbox/capi"
	"github.com/flotilla-sh/flotilla/controllers/watch"
)

// workers is more than one, because stopping a sandbox keeps a worker for a moment.
const workers = 8

// Start runs the controllers until ctx ends.
func (s *Sandboxes) Start(ctx context.Context) error {
	kinks, err := infraclient.NewForConfig(s.config)
	if err != nil {
		return err
	}
	objects, err := metadata.NewForConfig(s.config)
	if err != nil {
		return err
	}
	if s.capi, err = capi.NewReader(s.config, s.enqueueNamespace); err != nil {
		return err
	}
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { s.capi.Run(ctx) })
	running.Go(func() { s.clusters.Run(ctx, watch.Of[*infrav1.KinkCluster](kinks.KinkClusters(""))) })
	running.Go(func() { s.machines.Run(ctx, watch.Of[*infrav1.KinkMachine](kinks.KinkMachines(""))) })

	// These watches only start reconciles, which read what they need from the hub.
	secrets := corev1.SchemeGroupVersion.WithResource("secrets")
	for _, trigger := range []struct {
		resource      schema.GroupVersionResource
		fieldSelector string
		changed       func(metav1.Object)
	}{
		{secrets, "type=" + infrav1.KubeconfigSecretType, s.enqueueOwner},
		{secrets, "metadata.namespace=" + corev1alpha1.SystemNamespace, s.enqueueOwner},
		{corev1alpha1.SchemeGroupVersion.WithResource("federatedclusters"), "", s.enqueueOwner},
		{infrav1.GroupVersion.WithResource("kinkclustertemplates"), "", s.templateChanged},
		{infrav1.GroupVersion.WithResource("kinkmachinetemplates"), "", s.templateChanged},
	} {
		source := watch.Of[*metav1.PartialObjectMetadata](objects.Resource(trigger.resource))
		source.FieldSelector = trigger.fieldSelector
		running.Go(func() {
			newCache[*metav1.PartialObjectMetadata](trigger.resource.Resource, trigger.changed).Run(ctx, source)
		})
	}

	// A kubelet deletes the Node of every machine that the cache lacks, so nothing may run before the caches are full.
	if wait.PollUntilContextCancel(ctx, pollInterval, true, func(context.Context) (bool, error) {
		return s.clusters.State().Listed && s.machines.State().Listed && s.capi.Listed(), nil
	}) == nil {
		running.Go(func() {
			s.clusterQueue.Run(ctx, workers, reporting(s.options.Problems, "KinkCluster", s.clusters, s.reconcileCluster))
		})
		running.Go(func() {
			s.machineQueue.Run(ctx, workers, reporting(s.options.Problems, "KinkMachine", s.machines, s.reconcileMachine))
		})
	}
	return nil
}

// reporting makes the failure of a reconcile its object's problem.
func reporting[T watch.Object](problems *problem.Recorder, kind string, objects *watch.Cache[T],
	reconcile func(context.Context, types.NamespacedName) (time.Duration, error),
) queue.Handler[types.NamespacedName] {
	return func(ctx context.Context, key types.NamespacedName, _ queue.Priority) (time.Duration, error) {
		again, err := reconcile(ctx, key)
		if apierrors.IsNotFound(err) {
			return again, err // The cache is behind a deletion.
		}
		var object metav1.Object = &metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name}
		if cached := objects.Get(key); cached != *new(T) {
			object = cached
		}
		return again, problems.Report(ctx, problem.About(infrav1.GroupVersion.WithKind(kind), object), "sandbox", "ReconcileFailed", "The hub cannot bring it up to date", err)
	}
}

// newCache returns a cache, indexed by namespace, that calls changed with each side of every change.
func newCache[T watch.Object](name string, changed func(metav1.Object)) *watch.Cache[T] {
	return watch.New(watch.Options[T]{
		LogAs: name,
		Index: func(object T) []string { return []string{object.GetNamespace()} },
		Changed: func(before, after T, _ bool) {
			for _, object := range []T{before, after} {
				if object != *new(T) {
					changed(object)
				}
			}
		},
	})
}

func (s *Sandboxes) clusterChanged(cluster metav1.Object) {
	s.clusterQueue.Add(queue.Normal, watch.NameOf(cluster))
	s.enqueueMachinesOf(watch.NameOf(cluster))
}

func (s *Sandboxes) machineChanged(machine metav1.Object) {
	s.machineQueue.Add(queue.Normal, watch.NameOf(machine))
	if owner := metav1.GetControllerOf(machine); owner != nil && owner.Kind == "KinkCluster" {
		s.clusterQueue.Add(queue.Normal, types.NamespacedName{Namespace: machine.GetNamespace(), Name: owner.Name})
	}
}

func (s *Sandboxes) templateChanged(template metav1.Object) {
	s.enqueueNamespace(template.GetNamespace())
}

// enqueueOwner enqueues the KinkCluster that a member or Secret was made for.
func (s *Sandboxes) enqueueOwner(object metav1.Object) {
	if key, ok := s.keyOf(types.UID(object.GetAnnotations()[infrav1.KinkClusterUIDAnnotation])); ok {
		s.clusterQueue.Add(queue.Normal, key)
	}
}

func (s *Sandboxes) enqueueNamespace(namespace string) {
	for _, cluster := range s.clusters.ByIndex(namespace) {
		s.clusterQueue.Add(queue.Normal, watch.NameOf(cluster))
	}
	for _, machine := range s.machines.ByIndex(namespace) {
		s.machineQueue.Add(queue.Normal, watch.NameOf(machine))
	}
}

// enqueueMachinesOf enqueues the machines that are bound to a cluster, or might yet be.
func (s *Sandboxes) enqueueMachinesOf(cluster types.NamespacedName) {
	for _, machine := range s.machinesByAge(cluster.Namespace) {
		if boundTo := machine.Status.KinkCluster; boundTo == "" || boundTo == cluster.Name {
			s.machineQueue.Add(queue.Normal, watch.NameOf(machine))
		}
	}
}

// machinesByAge lists the oldest first, so that of two machines that want the same thing, the older gets it.
func (s *Sandboxes) machinesByAge(namespace string) []*infrav1.KinkMachine {
	machines := s.machines.ByIndex(namespace)
	slices.SortFunc(machines, func(a, b *infrav1.KinkMachine) int { return resource.CompareAge(a, b) })
	return machines
}
