package view

import (
	"context"
	"reflect"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/flotilla-sh/flotilla/cmd/flotilla/internal/hubclient"
	"github.com/flotilla-sh/flotilla/controllers/overview"
	"github.com/flotilla-sh/flotilla/controllers/snapshot"
	"github.com/flotilla-sh/flotilla/controllers/watch"
)

const (
	// The hub is pinged, because a watch is slow to notice that it has gone.
	pingInterval = 2 * time.Second
	pingTimeout  = 15 * time.Second
	// pollInterval is how often the part of a state that is not watched is read again.
	pollInterval = 10 * time.Second
	// redrawInterval is the least time between two versions of the fleet.
	redrawInterval = 100 * time.Millisecond
)

// Live follows a hub. While the hub cannot be reached, it keeps the last fleet.
type Live struct {
	hub       *hubclient.Client
	namespace string
	latest    atomic.Pointer[liveVersion]
}

type liveVersion struct {
	*overview.State
	fleet    *overview.Fleet
	err      error
	outdated chan struct{}
}

// Watch returns once the fleet has been read, and follows it until ctx ends.
func Watch(ctx context.Context, hub *hubclient.Client, namespace string) (*Live, error) {
	s, err := overview.Read(ctx, reach(hub), namespace)
	if err != nil {
		return nil, err
	}
	l := &Live{hub: hub, namespace: namespace}
	l.publish(s, nil)
	// After an outage the watches are started again, since they may be on dead connections.
	go wait.UntilWithContext(ctx, func(ctx context.Context) {
		if err := l.follow(ctx); ctx.Err() == nil {
			l.publish(l.latest.Load().State, err)
		}
	}, pingInterval)
	return l, nil
}

// Fleet returns the latest fleet, which must not be changed, and a channel that is closed when
// that is out of date. The error says why the hub cannot be reached, if it cannot.
func (l *Live) Fleet() (*overview.Fleet, <-chan struct{}, error) {
	latest := l.latest.Load()
	return latest.fleet, latest.outdated, latest.err
}

// Explain explains an object from the latest state.
func (l *Live) Explain(ctx context.Context, ref overview.Ref) (*Explanation, error) {
	return state{l.latest.Load().State}.explain(ctx, l.hub, ref)
}

func (l *Live) publish(s *overview.State, err error) {
	if previous := l.latest.Swap(&liveVersion{s, s.Fleet(), err, make(chan struct{})}); previous != nil {
		close(previous.outdated)
	}
}

// follow publishes each change until the hub stops answering, or a watch keeps failing.
func (l *Live) follow(ctx context.Context) error {
	if err := l.ping(ctx); err != nil {
		return err
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	every := func(interval time.Duration, do func(context.Context) error) {
		fail(wait.PollUntilContextCancel(ctx, interval, false, func(ctx context.Context) (bool, error) { return false, do(ctx) }))
	}
	go every(pingInterval, l.ping)

	changed := make(chan struct{}, 1)
	signal := func() {
		select {
		case changed <- struct{}{}:
		default:
		}
	}
	var caches []*watch.Cache[client.Object]
	kinds := snapshot.StatusKinds()
	for _, kind := range kinds {
		cache := watch.New(watch.Options[client.Object]{Changed: func(_, _ client.Object, _ bool) { signal() }, StateChanged: signal})
		go cache.Run(ctx, watch.Of[client.Object](watch.Kind{Client: l.hub, Empty: kind, Namespace: l.namespace}))
		caches = append(caches, cache)
	}
	var lastPolled atomic.Pointer[overview.Polled]
	lastPolled.Store(new(l.latest.Load().Polled))
	go every(pollInterval, func(ctx context.Context) error {
		next, err := overview.Poll(ctx, reach(l.hub), l.latest.Load().Contents, l.namespace)
		if err == nil && !reflect.DeepEqual(lastPolled.Swap(&next), &next) {
			signal()
		}
		return err
	})

	for ctx.Err() == nil {
		began := time.Now()
		contents, listed := snapshot.NewIn(l.namespace), true
		for i, cache := range caches {
			state := cache.State()
			if !state.Listed && snapshot.Dispensable(kinds[i], state.Err) {
				continue
			}
			// For a caller who may list but not watch, the cache keeps listing.
			if state.Err != nil && (!state.Listed || !apierrors.IsForbidden(state.Err)) {
				return state.Err
			}
			listed = listed && state.Listed
			for _, object := range cache.List() {
				if err := contents.Set(object, true); err != nil {
					return err
				}
			}
		}
		if listed {
			l.publish(overview.NewState(contents, *lastPolled.Load(), l.latest.Load().ObjectOf), nil)
		}
		// In a large, busy fleet, sleep for as long as the work took, so as to use at most half a core.
		time.Sleep(max(redrawInterval, time.Since(began)))
		select {
		case <-ctx.Done():
		case <-changed:
		}
	}
	return context.Cause(ctx)
}

func (l *Live) ping(ctx context.Context) error {
	return l.hub.Kube.Discovery().RESTClient().Get().AbsPath("/version").Timeout(pingTimeout).MaxRetries(0).Do(ctx).Error()
}
