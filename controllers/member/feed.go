package member

import (
	"context"
	"fmt"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"github.com/flotilla-sh/flotilla/controllers/mirror"
)

// A feed is a trimmed cache of one resource that knows whether it can be read.
type feed struct {
	informer cache.SharedIndexInformer
	err      atomic.Pointer[error]
}

// newFeed calls changed with nil for the side of a change on which the object does not exist.
func newFeed[T any, Object interface {
	*T
	runtime.Object
}, List runtime.Object](
	resource, fieldSelector string,
	list func(context.Context, metav1.ListOptions) (List, error),
	follow func(context.Context, metav1.ListOptions) (watch.Interface, error),
	trim func(Object) Object,
	changed func(before, after Object),
) *feed {
	m := &feed{}
	note := func(err error) {
		if err != nil && !apierrors.IsResourceExpired(err) && !apierrors.IsGone(err) {
			m.err.Store(new(fmt.Errorf("read its %s: %w", resource, err)))
		}
	}
	m.informer = cache.NewSharedIndexInformer(&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			options.FieldSelector = fieldSelector
			if options.Continue == "" {
				// Older members answer a list at a version in one piece, however large.
				options.ResourceVersion, options.Limit = "", 500
			}
			page, err := list(ctx, options)
			note(err)
			return page, err
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			options.FieldSelector = fieldSelector
			events, err := follow(ctx, options)
			if err == nil {
				m.err.Store(nil)
			} else if options.SendInitialEvents == nil { // A member that cannot stream a list is asked for a plain one.
				note(err)
			}
			return events, err
		},
	}, Object(new(T)), 0, cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc})

	// These fail only on an informer that has been started.
	_ = m.informer.SetWatchErrorHandlerWithContext(func(context.Context, *cache.Reflector, error) {})
	_ = m.informer.SetTransform(func(object any) (any, error) {
		if typed, ok := object.(Object); ok {
			return trim(typed), nil
		}
		return object, nil
	})
	_, _ = m.informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(object any) { changed(nil, object.(Object)) },
		UpdateFunc: func(before, after any) { changed(before.(Object), after.(Object)) },
		DeleteFunc: func(object any) { changed(mirror.Deleted[Object](object), nil) },
	})
	return m
}
