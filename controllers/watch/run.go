package watch

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	apiwatch "k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/flotilla-sh/flotilla/storage/logfilter"
)

const (
	// Pages start small, since one object can take 2 MiB, and double.
	firstPage, largestPage = 50, 500

	firstRetry, lastRetry = 25 * time.Millisecond, 2 * time.Second
	// A resource that a server lacks is asked for less often. Retry cuts that short.
	lastRetryIfNotFound = 15 * time.Second
	// steadyAfter is how long failures must go on, or a watch must last, to be more than a hiccup.
	steadyAfter  = time.Second
	watchTimeout = 5 * time.Minute
	// replyTimeout, for a page or the start of a watch, is a little more than an API server gives itself for a request.
	replyTimeout = 70 * time.Second
)

// ErrReplyTooLarge, wrapped by a client's transport, makes a cache ask for smaller pages.
var ErrReplyTooLarge = errors.New("the reply is too large")

var (
	errWatchClosed = errors.New("the server closes each watch at once")
	errNoReply     = errors.New("the server does not answer a list or watch request")
)

// Source is where a Cache's objects come from.
type Source[T Object] struct {
	List  func(context.Context, metav1.ListOptions) (runtime.Object, error)
	Watch func(context.Context, metav1.ListOptions) (apiwatch.Interface, error)
	// Transform turns an object as it arrives into what the cache holds. It must keep the name, UID and resource version.
	Transform func(runtime.Object) (T, error)

	LabelSelector, FieldSelector string
}

// Client is a typed, dynamic or metadata client for one resource.
type Client[List runtime.Object] interface {
	List(context.Context, metav1.ListOptions) (List, error)
	Watch(context.Context, metav1.ListOptions) (apiwatch.Interface, error)
}

// From returns a source that reads through client, and keeps what trim returns of each object.
func From[List runtime.Object, Sent any, T Object](client Client[List], trim func(Sent) T) Source[T] {
	return Source[T]{
		List: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			return client.List(ctx, options)
		},
		Watch: client.Watch,
		Transform: func(object runtime.Object) (kept T, err error) {
			sent, ok := object.(Sent)
			if !ok {
				return kept, fmt.Errorf("got a %T in place of a %T", object, sent)
			}
			return trim(sent), nil
		},
	}
}

// Of returns a source that reads through client, and keeps each object but for its managed fields.
func Of[T Object, List runtime.Object](client Client[List]) Source[T] {
	return From(client, func(object T) T {
		object.SetManagedFields(nil)
		return object
	})
}

// KindClient lists and watches any kind that has a Go type.
type KindClient interface {
	List(context.Context, client.ObjectList, ...client.ListOption) error
	Watch(context.Context, client.ObjectList, ...client.ListOption) (apiwatch.Interface, error)
}

// Kind is a Client for the kind of an empty list, in one namespace or in all.
type Kind struct {
	Client    KindClient
	Empty     client.ObjectList
	Namespace string
}

// List implements Client.
func (k Kind) List(ctx context.Context, options metav1.ListOptions) (client.ObjectList, error) {
	page := k.Empty.DeepCopyObject().(client.ObjectList)
	return page, k.Client.List(ctx, page, &client.ListOptions{Namespace: k.Namespace, Limit: options.Limit, Continue: options.Continue, Raw: &options})
}

// Watch implements Client.
func (k Kind) Watch(ctx context.Context, options metav1.ListOptions) (apiwatch.Interface, error) {
	return k.Client.Watch(ctx, k.Empty, &client.ListOptions{Namespace: k.Namespace, Raw: &options})
}

// Run keeps the cache current until ctx ends. Only one Run may go on at a time.
//
// It uses plain lists, which every server has. client-go's reflector would hold a
// whole list in its decoded form, and does not tell its caller of every failing watch.
func (c *Cache[T]) Run(ctx context.Context, source Source[T]) {
	defer c.update(func() { c.state.Synced, c.state.Err = false, nil })
	// client-go logs some of the errors that it returns, and State tells of those that last.
	log := logr.FromContextOrDiscard(ctx)
	ctx = logr.NewContext(ctx, logfilter.Debug(log))
	r := &run[T]{cache: c, source: source, maxPage: largestPage}
	var backoff time.Duration
	for {
		began := time.Now()
		version, err := r.list(ctx)
		listed, listing := err == nil, time.Since(began)
		for err == nil {
			version, err = r.watch(ctx, version)
		}
		if ctx.Err() != nil {
			return
		}

		if r.failingSince.IsZero() {
			r.failingSince, backoff = time.Now(), firstRetry
		}
		lasting := time.Since(r.failingSince) >= steadyAfter
		if lasting || errors.Is(err, errNoReply) {
			c.setErr(err, log)
		}
		delay := min(backoff, lastRetry)
		if apierrors.IsNotFound(err) {
			delay = backoff
		} else if lasting && listed {
			// A server that lists but cannot watch must not be kept busy listing.
			delay = max(delay, 4*listing)
		}
		backoff = min(2*backoff, lastRetryIfNotFound)
		select {
		case <-ctx.Done():
			return
		case <-c.retry:
			backoff = firstRetry
		case <-time.After(delay):
		}
	}
}

// Retry has a failing cache try again now, because the cause may have gone.
func (c *Cache[T]) Retry() {
	select {
	case c.retry <- struct{}{}:
	default:
	}
}

// run is the state of one call of Run.
type run[T Object] struct {
	cache   *Cache[T]
	source  Source[T]
	maxPage int64
	// failingSince is when the first attempt after the last steady watch failed.
	failingSince time.Time
}

// list fills the cache, page by page, and returns the list's resource version.
func (r *run[T]) list(ctx context.Context) (string, error) {
	// With no resource version, every server pages, and a lagging one cannot take the cache back in time.
	options := metav1.ListOptions{LabelSelector: r.source.LabelSelector, FieldSelector: r.source.FieldSelector, Limit: min(firstPage, r.maxPage)}
	var objects []T
	for {
		page, err := r.page(ctx, options)
		if errors.Is(err, ErrReplyTooLarge) && options.Limit > 1 {
			r.maxPage = options.Limit / 2
			options.Limit = r.maxPage
			continue
		}
		if err != nil {
			return "", err
		}
		err = meta.EachListItemWithAlloc(page, func(item runtime.Object) error {
			object, err := r.source.Transform(item)
			objects = append(objects, object)
			return err
		})
		list, listErr := meta.ListAccessor(page)
		if err := errors.Join(err, listErr); err != nil {
			return "", err
		}
		if list.GetContinue() == "" {
			r.cache.replace(objects, list.GetResourceVersion())
			return list.GetResourceVersion(), nil
		}
		options.Continue, options.Limit = list.GetContinue(), min(2*options.Limit, r.maxPage)
	}
}

func (r *run[T]) page(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
	ctx, cancel := context.WithTimeout(ctx, replyTimeout)
	defer cancel()
	page, err := r.source.List(ctx, options)
	if err != nil && ctx.Err() != nil {
		return nil, errNoReply
	}
	return page, err
}

// watch follows one watch to its end, and returns the resource version from which to go on.
func (r *run[T]) watch(ctx context.Context, version string) (string, error) {
	timeout := watchTimeout + rand.N(watchTimeout)
	// The deadline ends a watch on a connection that has died in silence.
	ctx, cancel := context.WithTimeout(ctx, timeout+time.Minute)
	defer cancel()
	unanswered := time.AfterFunc(replyTimeout, cancel)
	events, err := r.source.Watch(ctx, metav1.ListOptions{
		LabelSelector: r.source.LabelSelector, FieldSelector: r.source.FieldSelector,
		ResourceVersion: version, AllowWatchBookmarks: true, TimeoutSeconds: new(int64(timeout.Seconds())),
	})
	if answered := unanswered.Stop(); err != nil && !answered {
		return version, errNoReply
	} else if err != nil {
		return version, err
	}
	defer events.Stop()

	// A server may accept a watch and fail it at once, so only one that lasts ends a failure.
	steady := time.After(steadyAfter)
	for {
		select {
		case <-ctx.Done():
			return version, ctx.Err()
		case <-steady:
			steady, r.failingSince = nil, time.Time{}
			r.cache.setErr(nil, logr.Discard())
		case event, open := <-events.ResultChan():
			switch {
			case !open && steady != nil:
				return version, errWatchClosed
			case !open:
				return version, nil
			}
			if err := r.apply(event); err != nil {
				return version, err
			}
			version = r.cache.version // Only this goroutine writes it.
		}
	}
}

func (r *run[T]) apply(event apiwatch.Event) error {
	if event.Type == apiwatch.Error {
		return apierrors.FromObject(event.Object)
	}
	sent, err := meta.Accessor(event.Object)
	if err != nil {
		return err
	}
	c, name, version := r.cache, NameOf(sent), sent.GetResourceVersion()
	var before, after T
	if event.Type == apiwatch.Added || event.Type == apiwatch.Modified {
		if after, err = r.source.Transform(event.Object); err != nil {
			return err
		}
	}
	c.update(func() {
		c.version = version
		if event.Type != apiwatch.Bookmark {
			before = c.set(name, after)
		}
	})
	if before != after {
		c.options.Changed(before, after, false)
	}
	return nil
}
