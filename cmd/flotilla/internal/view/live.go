package view

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/flotilla-sh/flotilla/cmd/flotilla/internal/hubclient"
	"github.com/flotilla-sh/flotilla/cmd/flotilla/internal/snapshot"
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
	*state
	fleet    *Fleet
	err      error
	outdated chan struct{}
}

// Watch returns once the fleet has been read, and follows it until ctx ends.
func Watch(ctx context.Context, hub *hubclient.Client, namespace string) (*Live, error) {
	// A plain read reports a refusal at once, where a watch would try for ever.
	s, err := readState(ctx, hub, namespace)
	if err != nil {
		return nil, err
	}
	l := &Live{hub: hub, namespace: namespace}
	l.publish(s, nil)
	// After an outage the watches are started again, which is faster than their backoff.
	go wait.UntilWithContext(ctx, func(ctx context.Context) {
		if err := l.follow(ctx); ctx.Err() == nil {
			l.publish(l.latest.Load().state, err)
		}
	}, pingInterval)
	return l, nil
}

// Fleet returns the latest fleet, which must not be changed, and a channel that is closed when
// that is out of date. The error says why the hub cannot be reached, if it cannot.
func (l *Live) Fleet() (*Fleet, <-chan struct{}, error) {
	latest := l.latest.Load()
	return latest.fleet, latest.outdated, latest.err
}

// Explain explains an object from the latest state.
func (l *Live) Explain(ctx context.Context, ref Ref) (*Explanation, error) {
	return l.latest.Load().explain(ctx, l.hub, ref)
}

func (l *Live) publish(s *state, err error) {
	if previous := l.latest.Swap(&liveVersion{s, s.fleet(), err, make(chan struct{})}); previous != nil {
		close(previous.outdated)
	}
}

// follow publishes each change until the hub stops answering.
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
	signal := func(any) {
		select {
		case changed <- struct{}{}:
		default:
		}
	}
	objects, err := l.startCache(ctx, signal)
	if err != nil {
		return errors.Join(err, context.Cause(ctx))
	}
	var lastPolled atomic.Pointer[polled]
	lastPolled.Store(new(l.latest.Load().polled))
	go every(pollInterval, func(ctx context.Context) error {
		next, err := poll(ctx, l.hub, l.latest.Load().Clusters, l.namespace)
		if err == nil && !reflect.DeepEqual(lastPolled.Swap(&next), &next) {
			signal(nil)
		}
		return err
	})

	for ctx.Err() == nil {
		began := time.Now()
		contents, err := snapshot.Load(ctx, objects, "", snapshot.StatusKinds()...)
		if err != nil {
			return err
		}
		l.publish(newState(contents, *lastPolled.Load(), l.latest.Load().objectOf), nil)
		// In a large, busy fleet, sleep for as long as the work took, so as to use at most half a core.
		time.Sleep(max(redrawInterval, time.Since(began)))
		select {
		case <-ctx.Done():
		case <-changed:
		}
	}
	return context.Cause(ctx)
}

// startCache returns a synced cache of the kinds in a state, which calls changed for each event.
func (l *Live) startCache(ctx context.Context, changed func(any)) (client.Reader, error) {
	options := cache.Options{
		Scheme: l.hub.Scheme(), Mapper: l.hub.RESTMapper(),
		DefaultTransform: cache.TransformStripManagedFields(), DefaultUnsafeDisableDeepCopy: new(true),
		DefaultWatchErrorHandler: func(context.Context, *toolscache.Reflector, error) {}, // The ping reports an outage.
	}
	if l.namespace != "" {
		options.DefaultNamespaces = map[string]cache.Config{l.namespace: {}}
	}
	objects, err := cache.New(l.hub.Config, options)
	if err != nil {
		return nil, err
	}
	for _, list := range snapshot.StatusKinds() {
		kind, err := l.hub.GroupVersionKindFor(list)
		if err != nil {
			return nil, err
		}
		kind.Kind = strings.TrimSuffix(kind.Kind, "List")
		informer, err := objects.GetInformerForKind(ctx, kind)
		if err == nil {
			_, err = informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{AddFunc: changed, UpdateFunc: func(_, o any) { changed(o) }, DeleteFunc: changed})
		}
		if err != nil {
			return nil, fmt.Errorf("watch %s: %w", kind.Kind, err)
		}
	}
	go func() { _ = objects.Start(ctx) }() // It fails only if started twice.
	if !objects.WaitForCacheSync(ctx) {
		return nil, errors.New("the hub's objects could not be listed")
	}
	return objects, nil
}

func (l *Live) ping(ctx context.Context) error {
	return l.hub.Kube.Discovery().RESTClient().Get().AbsPath("/version").Timeout(pingTimeout).MaxRetries(0).Do(ctx).Error()
}
