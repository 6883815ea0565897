package ingress

import (
	"context"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"sigs.k8s.io/controller-runtime/pkg/client"

	networkingv1alpha1 "github.com/flotilla-sh/flotilla/api/networking/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/problem"
	"github.com/flotilla-sh/flotilla/controllers/queue"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

const reporter = "gateway"

// statusUpdates holds a copy, with its new status, of each object that needs one.
type statusUpdates map[resource.Ref]client.Object

func (u statusUpdates) add(kind string, object client.Object) {
	u[resource.Ref{GroupKind: networkingv1alpha1.SchemeGroupVersion.WithKind(kind).GroupKind(), Namespace: object.GetNamespace(), Name: object.GetName()}] = object
}

func (p *plan) statusUpdates(unopened map[uint16]error) statusUpdates {
	updates := statusUpdates{}
	for _, s := range p.statuses {
		if !equality.Semantic.DeepEqual(s.object.Status, s.status) {
			object := s.object.DeepCopy()
			object.Status = s.status
			updates.add(networkingv1alpha1.ResourceKindMultiClusterIngress, object)
		}
	}
	for _, b := range p.balancerPlans {
		if status := b.status(p.address, unopened, p.now); !equality.Semantic.DeepEqual(b.object.Status, status) {
			object := b.object.DeepCopy()
			object.Status = status
			updates.add(networkingv1alpha1.ResourceKindMultiClusterService, object)
		}
	}
	return updates
}

// statusWriter writes the latest plan's statuses, each with retries of its own.
type statusWriter struct {
	client   client.StatusClient
	problems *problem.Recorder
	queue    *queue.Queue[resource.Ref]
	latest   atomic.Pointer[statusUpdates]
}

func newStatusWriter(ctx context.Context, hub client.StatusClient, problems *problem.Recorder) *statusWriter {
	w := &statusWriter{client: hub, problems: problems, queue: queue.New(ctx, queue.Options[resource.Ref]{Name: "ingress", MaxRetryDelay: 2 * time.Second})}
	w.latest.Store(&statusUpdates{})
	return w
}

func (w *statusWriter) replace(updates statusUpdates) {
	w.latest.Store(&updates)
	w.queue.Add(queue.Normal, slices.Collect(maps.Keys(updates))...)
}

func (w *statusWriter) run(ctx context.Context) {
	w.queue.Run(ctx, 1, func(ctx context.Context, ref resource.Ref, _ queue.Priority) (time.Duration, error) {
		object := (*w.latest.Load())[ref]
		if object == nil {
			w.problems.Clear(ref, reporter)
			return 0, nil
		}
		// After a conflict, the change that caused it brings a new plan, which the retry reads.
		err := client.IgnoreNotFound(w.client.Status().Update(ctx, object.DeepCopyObject().(client.Object)))
		about := problem.About(networkingv1alpha1.SchemeGroupVersion.WithKind(ref.Kind), object)
		return 0, w.problems.Report(ctx, about, reporter, "UpdateFailed", "The hub cannot update its status", err)
	})
}
