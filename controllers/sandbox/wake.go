package sandbox

import (
	"context"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	infrav1 "github.com/flotilla-sh/flotilla/api/infrastructure/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/ctrl"
)

// A waker is a source of reconciles for news that no watch on the hub brings.
type waker struct {
	queue atomic.Pointer[workqueue.TypedRateLimitingInterface[ctrl.Request]]
}

func (w *waker) Start(_ context.Context, queue workqueue.TypedRateLimitingInterface[ctrl.Request]) error {
	w.queue.Store(&queue)
	return nil
}

// wake does nothing before the controller starts, which looks at every object anyway.
func (w *waker) wake(requests ...ctrl.Request) {
	if queue := w.queue.Load(); queue != nil {
		for _, request := range requests {
			(*queue).Add(request)
		}
	}
}

func (w *waker) String() string { return "news from sandboxes" }

func (s *Sandboxes) wakeNamespace(ctx context.Context, namespace string) {
	s.clusterQueue.wake(s.clustersIn(ctx, namespace)...)
	s.machineQueue.wake(s.machinesIn(ctx, namespace, func(string) bool { return true })...)
}

func (s *Sandboxes) clustersBeside(ctx context.Context, object client.Object) []ctrl.Request {
	return s.clustersIn(ctx, object.GetNamespace())
}

// machinesOf returns the machines that are bound to a cluster, or might yet be.
func (s *Sandboxes) machinesOf(ctx context.Context, cluster client.Object) []ctrl.Request {
	return s.machinesIn(ctx, cluster.GetNamespace(), func(boundTo string) bool { return boundTo == "" || boundTo == cluster.GetName() })
}

func (s *Sandboxes) clustersIn(ctx context.Context, namespace string) (requests []ctrl.Request) {
	var list infrav1.KinkClusterList
	_ = s.client.List(ctx, &list, client.InNamespace(namespace), client.UnsafeDisableDeepCopy) // the cache fails only when stopping
	for i := range list.Items {
		requests = append(requests, ctrl.Request{NamespacedName: client.ObjectKeyFromObject(&list.Items[i])})
	}
	return requests
}

func (s *Sandboxes) machinesIn(ctx context.Context, namespace string, wanted func(boundTo string) bool) (requests []ctrl.Request) {
	var list infrav1.KinkMachineList
	_ = s.client.List(ctx, &list, client.InNamespace(namespace), client.UnsafeDisableDeepCopy) // the cache fails only when stopping
	for i := range list.Items {
		if machine := &list.Items[i]; wanted(machine.Status.KinkCluster) {
			requests = append(requests, ctrl.Request{NamespacedName: client.ObjectKeyFromObject(machine)})
		}
	}
	return requests
}

// clusterBehind finds the KinkCluster that a member or Secret was made for.
func (s *Sandboxes) clusterBehind(_ context.Context, object client.Object) []ctrl.Request {
	if key, ok := s.keyOf(types.UID(object.GetAnnotations()[infrav1.KinkClusterUIDAnnotation])); ok {
		return []ctrl.Request{{NamespacedName: key}}
	}
	return nil
}

// retryRaces keeps out of the log the errors that only mean that the cache is a
// moment behind, or that the object's namespace or the hub is going away.
func retryRaces(do reconcile.Func) reconcile.Func {
	return func(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
		result, err := do(ctx, request)
		switch {
		case err == nil:
			return result, nil
		case ctx.Err() != nil:
			return ctrl.Result{}, nil
		case apierrors.IsConflict(err), apierrors.IsAlreadyExists(err), apierrors.IsNotFound(err):
			return ctrl.Result{RequeueAfter: 100 * time.Millisecond}, nil
		case apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause):
			return ctrl.Result{RequeueAfter: retryProblem}, nil
		}
		return ctrl.Result{}, err
	}
}
