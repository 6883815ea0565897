package server

import (
	"context"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/cacher"
)

// historyLimit is how many changes to one resource are kept for watchers that
// resume. One that is further behind lists again. It is one of the sizes that a
// cache's history takes as it doubles from 100.
const historyLimit = 3200

// cacheStorage is a resource's storage as its cache sees it.
//
// A cache keeps 75 seconds of changes, up to 100,000, and has no setting for fewer.
// So each change is stamped 75 s / historyLimit further into the future than the
// last, and the cache takes all but the latest historyLimit changes for old.
type cacheStorage struct {
	storage.Interface
	progressOnRead bool
	aged           atomic.Int64
}

// RequestWatchProgress asks for this cache alone where it can. The stock request
// is answered to every cache, so a few that lag make all of them lag and ask in turn.
func (s *cacheStorage) RequestWatchProgress(ctx context.Context) error {
	if !s.progressOnRead {
		return s.Interface.RequestWatchProgress(ctx)
	}
	_, err := s.GetCurrentResourceVersion(ctx)
	return err
}

// EnableResourceSizeEstimation keeps no size for each object: only priority and
// fairness would read those.
func (*cacheStorage) EnableResourceSizeEstimation(storage.KeysFunc) error { return nil }

func (s *cacheStorage) Watch(ctx context.Context, key string, options storage.ListOptions) (watch.Interface, error) {
	stored, err := s.Interface.Watch(ctx, key, options)
	if err != nil {
		return nil, err
	}
	return mapEvents(stored, s.age), nil
}

// mapEvents is not watch.Filter, whose goroutine is left behind when nobody takes its last event.
func mapEvents(stored watch.Interface, change func(watch.Event) watch.Event) watch.Interface {
	events := make(chan watch.Event)
	proxy := watch.NewProxyWatcher(events)
	go func() {
		defer close(events)
		defer stored.Stop()
		for {
			select {
			case <-proxy.StopChan():
				return
			case event, open := <-stored.ResultChan():
				if !open {
					return
				}
				select {
				case events <- change(event):
				case <-proxy.StopChan():
					return
				}
			}
		}
	}()
	return proxy
}

func (s *cacheStorage) age(event watch.Event) watch.Event {
	if change, ok := event.Object.(timedChange); ok && event.Type != watch.Bookmark {
		aged := s.aged.Add(int64(cacher.DefaultEventFreshDuration / historyLimit))
		event.Object = agedChange{change, change.RecordTime().Add(time.Duration(aged))}
	}
	return event
}

type timedChange interface {
	storage.WatchEventWithRecordTime
	metav1.ObjectMetaAccessor
}

type agedChange struct {
	timedChange
	at time.Time
}

func (c agedChange) RecordTime() time.Time { return c.at }
