package view

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"sync"
	"time"

	"k8s.io/client-go/discovery"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	// pulse is how often the hub is asked whether it is there: a watch does not notice soon.
	pulse        = 2 * time.Second
	pulseTimeout = 15 * time.Second
	// exportPulse is how often members are asked for imports, of which the hub has no record.
	exportPulse = 10 * time.Second
	// redraw is the least time between two snapshots.
	redraw = 100 * time.Millisecond
)

// Live follows a hub. While that is away, it keeps the last fleet and says so.
type Live struct {
	hub       *Hub
	namespace string

	mu       sync.Mutex
	state    *state
	fleet    *Fleet
	err      error
	outdated chan struct{}
}

// Watch returns once the fleet has been read, and follows it until ctx ends.
func (h *Hub) Watch(ctx context.Context, namespace string) (*Live, error) {
	// A plain read reports a refusal at once, where a watch would try for ever.
	s, err := h.read(ctx, namespace)
	if err != nil {
		return nil, err
	}
	l := &Live{hub: h, namespace: namespace, state: s, fleet: s.fleet(), outdated: make(chan struct{})}
	go func() {
		// Starting afresh after an outage spares the wait for each watch's backoff.
		for {
			err := l.follow(ctx)
			if ctx.Err() != nil {
				return
			}
			l.publish(l.latest(), err)
			pause(ctx, pulse)
		}
	}()
	return l, nil
}

// Fleet returns a snapshot, which must not be changed, and a channel that is closed when it is out of date.
func (l *Live) Fleet() (*Fleet, <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.fleet, l.outdated
}

// Err says why the hub cannot be reached, if it cannot.
func (l *Live) Err() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.err
}

// Explain is Hub.Explain on the latest snapshot.
func (l *Live) Explain(ctx context.Context, ref Ref) (*Explanation, error) {
	return l.hub.explain(ctx, l.latest(), ref)
}

func (l *Live) latest() *state {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.state
}

func (l *Live) publish(s *state, err error) {
	fleet := s.fleet()
	l.mu.Lock()
	defer l.mu.Unlock()
	close(l.outdated)
	l.state, l.fleet, l.err, l.outdated = s, fleet, err, make(chan struct{})
}

// follow publishes each change until the hub stops answering.
func (l *Live) follow(ctx context.Context) error {
	if err := l.hub.ping(ctx); err != nil {
		return err
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	go func() {
		for pause(ctx, pulse) {
			if err := l.hub.ping(ctx); err != nil {
				fail(err)
			}
		}
	}()
	changed := make(chan struct{}, 1)
	objects, err := l.hub.startCache(ctx, l.namespace, changed)
	if err != nil {
		return errors.Join(err, context.Cause(ctx))
	}
	exported := make(chan []export)
	go func() {
		for pause(ctx, exportPulse) {
			select {
			case exported <- l.hub.readExports(ctx, l.latest().members, l.namespace):
			case <-ctx.Done():
			}
		}
	}()

	exports := l.latest().exports
	for {
		began := time.Now()
		s, err := readState(ctx, objects, "", l.latest())
		if err != nil {
			return err
		}
		s.exports = exports
		l.publish(s, nil)
		pause(ctx, max(redraw, time.Since(began)))
		for waiting := true; waiting; {
			select {
			case <-ctx.Done():
				return context.Cause(ctx)
			case <-changed:
				waiting = false
			case exports = <-exported:
				waiting = reflect.DeepEqual(exports, s.exports)
			}
		}
	}
}

// startCache returns a full cache of every kind in a state, which signals each change.
func (h *Hub) startCache(ctx context.Context, namespace string, changed chan<- struct{}) (client.Reader, error) {
	options := cache.Options{
		HTTPClient: h.http, Scheme: h.client.Scheme(), Mapper: h.client.RESTMapper(),
		DefaultTransform: cache.TransformStripManagedFields(), DefaultUnsafeDisableDeepCopy: new(true),
		DefaultWatchErrorHandler: func(context.Context, *toolscache.Reflector, error) {}, // the pulse reports an outage
	}
	if namespace != "" {
		options.DefaultNamespaces = map[string]cache.Config{namespace: {}}
	}
	objects, err := cache.New(h.config, options)
	if err != nil {
		return nil, err
	}
	signal := func(any) {
		select {
		case changed <- struct{}{}:
		default:
		}
	}
	for _, list := range new(lists).all() {
		kind, err := h.client.GroupVersionKindFor(list)
		if err != nil {
			return nil, err
		}
		kind.Kind = strings.TrimSuffix(kind.Kind, "List")
		informer, err := objects.GetInformerForKind(ctx, kind)
		if err == nil {
			_, err = informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{AddFunc: signal, UpdateFunc: func(_, o any) { signal(o) }, DeleteFunc: signal})
		}
		if err != nil {
			return nil, fmt.Errorf("watch %s: %w", kind.Kind, err)
		}
	}
	go func() { _ = objects.Start(ctx) }() // fails only if started twice
	if !objects.WaitForCacheSync(ctx) {
		return nil, errors.New("the hub's objects could not be listed")
	}
	return objects, nil
}

func (h *Hub) ping(ctx context.Context) error {
	c, err := discovery.NewDiscoveryClientForConfigAndClient(h.config, h.http)
	if err != nil {
		return err
	}
	return c.RESTClient().Get().AbsPath("/version").Timeout(pulseTimeout).MaxRetries(0).Do(ctx).Error()
}

// pause reports whether ctx outlived it.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err() == nil
}
