package simulate

import (
	"context"
	"sync"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
)

// A step brings one object up to date and says when to look again; zero means
// only after a change.
type step func(context.Context, cache.ObjectName) (time.Duration, error)

type queue = workqueue.TypedRateLimitingInterface[cache.ObjectName]

func newQueue() queue {
	// A node that keeps failing must still get to renew its lease.
	return workqueue.NewTypedRateLimitingQueue(
		workqueue.NewTypedItemExponentialFailureRateLimiter[cache.ObjectName](10*time.Millisecond, renewEvery))
}

// work drains q until ctx ends.
func work(ctx context.Context, q queue, workers int, do step) {
	var wg sync.WaitGroup
	for range workers {
		wg.Go(func() {
			for {
				name, closed := q.Get()
				if closed || ctx.Err() != nil {
					return
				}
				attempt(ctx, q, name, do)
				q.Done(name)
			}
		})
	}
	<-ctx.Done()
	q.ShutDown()
	wg.Wait()
}

func attempt(ctx context.Context, q queue, name cache.ObjectName, do step) {
	again, err := do(ctx, name)
	if err != nil {
		raced := apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err)
		if !raced && ctx.Err() == nil {
			logr.FromContextOrDiscard(ctx).Error(err, "Simulation step failed and will be retried", "object", name.String())
		}
		q.AddRateLimited(name)
		return
	}
	q.Forget(name)
	if again > 0 {
		q.AddAfter(name, again)
	}
}

// onChange calls changed with the name of every object that comes, changes or goes.
func onChange(informer cache.SharedInformer, changed func(cache.ObjectName)) error {
	notify := func(object any) {
		if name, err := cache.DeletionHandlingObjectToName(object); err == nil {
			changed(name)
		}
	}
	_, err := informer.AddEventHandlerWithResyncPeriod(cache.ResourceEventHandlerFuncs{
		AddFunc:    notify,
		UpdateFunc: func(_, object any) { notify(object) },
		DeleteFunc: notify,
	}, 0)
	return err
}
