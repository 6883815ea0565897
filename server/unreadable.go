package server

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/storage"

	"github.com/flotilla-sh/flotilla/storage/logfilter"
)

// Each version of a custom resource has a cache, which cannot fill while a
// single stored object cannot be decoded, as when a conversion webhook is down.
// Kubernetes then logs each attempt, and refuses every list of that version,
// which keeps every namespace from being deleted. Here the failure is reported
// once, and lists are read from storage, so only those that meet such an object fail.

const retryUnreadable = 2 * time.Second

// markingCodec tells a failure to decode from a failure of storage.
type markingCodec struct{ runtime.Codec }

func (c markingCodec) Decode(data []byte, defaults *schema.GroupVersionKind, into runtime.Object) (runtime.Object, *schema.GroupVersionKind, error) {
	object, kind, err := c.Codec.Decode(data, defaults, into)
	if err != nil {
		err = fmt.Errorf("%w: %w", logfilter.ErrUnreadable, err)
	}
	return object, kind, err
}

// retryingStorage is storage as a cache reads it. A list that meets an unreadable object is repeated until it succeeds.
type retryingStorage struct {
	storage.Interface
	// report is called with the cause when the list begins to fail, and with nil when it no longer does.
	report  func(cause error)
	stopped chan struct{}
	failure atomic.Pointer[error]
}

func (s *retryingStorage) GetList(ctx context.Context, key string, options storage.ListOptions, list runtime.Object) error {
	err := s.Interface.GetList(ctx, key, options, list)
	if !errors.Is(err, logfilter.ErrUnreadable) {
		return err
	}
	s.failure.Store(new(err))
	s.report(err)
	defer s.report(nil)
	defer s.failure.Store(nil)
	for err != nil {
		select {
		case <-s.stopped:
			return err
		case <-time.After(retryUnreadable):
		}
		// A list that fails midway leaves the items before the failure.
		if err := meta.SetList(list, nil); err != nil {
			return err
		}
		// A page's revision may be compacted meanwhile. The cache then starts its list again.
		if err = s.Interface.GetList(ctx, key, options, list); apierrors.IsResourceExpired(err) {
			break
		}
	}
	return err
}

// err returns why the cache cannot fill, or nil.
func (s *retryingStorage) err() error {
	if failure := s.failure.Load(); failure != nil {
		return *failure
	}
	return nil
}

// unreadableCRDs counts the failing caches of each CRD, so that a CRD is reported once.
type unreadableCRDs struct {
	mu      sync.Mutex
	failing map[schema.GroupResource]int
}

func (p *Plane) reportUnreadable(resource schema.GroupResource, cause error) {
	u := &p.unreadable
	u.mu.Lock()
	defer u.mu.Unlock()
	before := u.failing[resource]
	if cause != nil {
		u.failing[resource]++
	} else {
		u.failing[resource]--
	}
	// A stop ends the retries, but not the failure.
	if changed := before == 0 || u.failing[resource] == 0; !changed || p.life.Err() != nil {
		return
	}
	var crd metav1.Object = &metav1.ObjectMeta{Name: resource.String()}
	if cached, err := p.api.crds.Get(resource.String()); err == nil {
		crd = cached
	}
	if p.config.Unreadable != nil {
		p.config.Unreadable(crd, cause)
	} else if cause != nil {
		p.config.Log.Error(cause, "The objects of a CRD cannot be listed", "crd", crd.GetName())
	}
}
