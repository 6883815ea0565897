package observed

import (
	"context"
	"time"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
)

const (
	firstRetry = 25 * time.Millisecond
	lastRetry  = 15 * time.Second
	// lasting is how long attempts must go on failing to count as more than a hiccup.
	lasting = time.Second
)

// Source is where a Cache's objects come from.
type Source[T metav1.Object] struct {
	List  func(context.Context, metav1.ListOptions) (runtime.Object, error)
	Watch func(context.Context, metav1.ListOptions) (watch.Interface, error)
	// Keep turns an object as it arrives into what the cache holds.
	Keep func(any) (T, error)
}

// Follow keeps the cache current until ctx ends. Only one may run at a time.
func (c *Cache[T]) Follow(ctx context.Context, source Source[T]) {
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.state.Fresh, c.state.Err = false, nil
	}()

	feed := &feed[T]{cache: c, source: source}
	log := logr.FromContextOrDiscard(ctx).V(1)
	for delay := firstRetry; ; delay = min(2*delay, lastRetry) {
		began := time.Now()
		err := cache.NewReflectorWithOptions(feed, nil, feed, cache.ReflectorOptions{Logger: &log}).ListAndWatchWithContext(logr.NewContext(ctx, log))
		switch {
		case ctx.Err() != nil:
			return
		case err == nil:
		case feed.failingSince.IsZero():
			feed.failingSince = time.Now()
		case time.Since(feed.failingSince) >= lasting:
			c.setErr(err)
		}
		if time.Since(began) > lastRetry {
			delay = firstRetry
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(delay):
		}
	}
}

// setErr keeps the first of a run of errors, whose texts may differ while the facts do not.
func (c *Cache[T]) setErr(err error) {
	c.mu.Lock()
	differs := (c.state.Err == nil) != (err == nil)
	if differs {
		c.state.Err = err
	}
	c.mu.Unlock()
	if differs {
		c.settled()
	}
}

// feed is both ends of a reflector.
type feed[T metav1.Object] struct {
	cache  *Cache[T]
	source Source[T]
	// failingSince is when the first attempt after the last good watch failed.
	failingSince time.Time
}

// IsWatchListSemanticsUnSupported asks for plain lists: the oldest members would never end a streamed one.
func (f *feed[T]) IsWatchListSemanticsUnSupported() bool { return true }

func (f *feed[T]) ListWithContext(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
	// A lagging API server must not take the cache back in time.
	options.ResourceVersion = ""
	return f.source.List(ctx, options)
}

func (f *feed[T]) WatchWithContext(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	events, err := f.source.Watch(ctx, options)
	if err == nil {
		f.failingSince = time.Time{}
		f.cache.setErr(nil)
	}
	return events, err
}

// List and Watch complete cache.ListerWatcher. The reflector prefers the two above.
func (f *feed[T]) List(options metav1.ListOptions) (runtime.Object, error) {
	return f.ListWithContext(context.Background(), options)
}

func (f *feed[T]) Watch(options metav1.ListOptions) (watch.Interface, error) {
	return f.WatchWithContext(context.Background(), options)
}

func (f *feed[T]) Add(object any) error    { return f.observe(object, false) }
func (f *feed[T]) Update(object any) error { return f.observe(object, false) }
func (f *feed[T]) Delete(object any) error { return f.observe(object, true) }
func (f *feed[T]) Resync() error           { return nil }

func (f *feed[T]) observe(object any, deleted bool) error {
	kept, err := f.source.Keep(object)
	if err == nil {
		f.cache.observe(kept, deleted)
	}
	return err
}

func (f *feed[T]) Replace(objects []any, version string) error {
	kept := make([]T, len(objects))
	for i, object := range objects {
		var err error
		if kept[i], err = f.source.Keep(object); err != nil {
			return err
		}
	}
	f.cache.replace(kept, version)
	return nil
}
