// Package placement keeps Locations, Placements and the marks on namespaces as
// package choose decides them.
//
// It delivers nothing itself: the pipeline sends a namespace's objects to the
// members that are marked on it.
package placement

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/events"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/source"

	schedulingv1alpha1 "github.com/flotilla-sh/flotilla/api/scheduling/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/catalog"
	"github.com/flotilla-sh/flotilla/controllers/ctrl"
	"github.com/flotilla-sh/flotilla/controllers/deliver"
	"github.com/flotilla-sh/flotilla/controllers/placement/choose"
	"github.com/flotilla-sh/flotilla/controllers/queue"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// Config is what the controller needs of the hub.
type Config struct {
	Catalog       *catalog.Catalog
	Deliverer     *deliver.Deliverer
	HubStarted    time.Time
	FailoverAfter time.Duration
}

const (
	// fieldManager is how the admission plugin knows this controller's writes.
	fieldManager = "flotilla-placement"
	// A move brings a burst of changes to copies, which one pass can cover.
	progressDelay = 200 * time.Millisecond
	// One object that cannot be written must not delay a failover for long.
	longestRetry = 5 * time.Second
)

// reconciler handles every Placement in one pass, since each choice depends on the others.
type reconciler struct {
	Config
	client client.Client
	events events.EventRecorder
	// moving is true while some namespace waits for copies.
	moving atomic.Bool
}

// Setup adds the controller to a manager.
func Setup(manager ctrl.Manager, config Config) error {
	r := &reconciler{Config: config, client: client.WithFieldOwner(manager.GetClient(), fieldManager), events: manager.GetEventRecorder("flotilla.sh/placement")}
	everything := handler.EnqueueRequestsFromMapFunc(func(context.Context, client.Object) []ctrl.Request { return []ctrl.Request{{}} })
	return ctrl.NewControllerManagedBy(manager).Named("placement").
		WithOptions(controller.Options{RateLimiter: workqueue.NewTypedItemExponentialFailureRateLimiter[ctrl.Request](50*time.Millisecond, longestRetry)}).
		Watches(&schedulingv1alpha1.Location{}, everything).
		Watches(&schedulingv1alpha1.Placement{}, everything).
		Watches(&corev1.Namespace{}, everything).
		WatchesRawSource(source.Func(r.followPipeline)).
		Complete(r)
}

func (r *reconciler) followPipeline(_ context.Context, requests workqueue.TypedRateLimitingInterface[ctrl.Request]) error {
	progressed := func() {
		if r.moving.Load() {
			requests.AddAfter(ctrl.Request{}, progressDelay)
		}
	}
	r.Deliverer.Subscribe(func(resource.Ref, queue.Priority) { progressed() })
	r.Catalog.Subscribe(func(change catalog.Change) {
		if change.Topic == catalog.Members {
			requests.Add(ctrl.Request{})
		}
		progressed()
	})
	return nil
}

func (r *reconciler) Reconcile(ctx context.Context, _ ctrl.Request) (ctrl.Result, error) {
	if !r.Catalog.Wait(ctx) {
		return ctrl.Result{}, nil
	}
	in, err := r.read(ctx)
	if err != nil {
		return ctrl.Result{}, err
	}
	// Set first, so that progress made while planning is not missed.
	r.moving.Store(true)
	p := &progress{Config: r.Config}
	in.Behind = p.behind
	out := choose.Plan(in)
	r.moving.Store(p.swept != nil)

	// A conflict means that the cache is behind, and its catching up starts another pass.
	err = errors.Join(slices.DeleteFunc(r.store(ctx, in, out), func(err error) bool {
		return apierrors.IsConflict(err) || apierrors.IsNotFound(err) || ctx.Err() != nil
	})...)
	if err != nil || out.RecheckAt.IsZero() {
		return ctrl.Result{}, err
	}
	return ctrl.Result{RequeueAfter: max(time.Until(out.RecheckAt), time.Millisecond)}, nil
}

// read returns the cache's own objects, which must not be changed.
func (r *reconciler) read(ctx context.Context) (choose.Input, error) {
	var (
		locations  schedulingv1alpha1.LocationList
		placements schedulingv1alpha1.PlacementList
		namespaces corev1.NamespaceList
	)
	for _, list := range []client.ObjectList{&locations, &placements, &namespaces} {
		if err := r.client.List(ctx, list, client.UnsafeDisableDeepCopy); err != nil {
			return choose.Input{}, fmt.Errorf("read %T: %w", list, err)
		}
	}
	return choose.Input{
		Members: r.Catalog.Members(), Locations: pointers(locations.Items), Placements: pointers(placements.Items),
		Namespaces: slices.DeleteFunc(pointers(namespaces.Items), func(n *corev1.Namespace) bool { return resource.ReservedNamespace(n.Name) }),
		Now:        time.Now(), HubStarted: r.HubStarted, FailoverAfter: r.FailoverAfter,
	}, nil
}

func pointers[T any](items []T) []*T {
	result := make([]*T, len(items))
	for i := range items {
		result[i] = &items[i]
	}
	return result
}
