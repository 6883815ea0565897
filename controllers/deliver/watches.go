package deliver

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/mirror"
	"github.com/flotilla-sh/flotilla/controllers/queue"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

const (
	listingPoll = 10 * time.Millisecond
	// longListing is how long a fresh change waits for a member's copies to be listed.
	longListing = 200 * time.Millisecond
)

// kindWatch mirrors the copies of one kind. It starts when the member first gets one.
type kindWatch struct {
	*mirror.Watch
	config  *corev1alpha1.FederatedTypeConfig
	started time.Time
}

func (s *session) watch(ctx context.Context, config *corev1alpha1.FederatedTypeConfig) (*kindWatch, error) {
	kind := config.GVK().GroupKind()
	s.state.Lock()
	defer s.state.Unlock()
	if w := s.watches[kind]; w != nil {
		if w.config.Spec.SourceType == config.Spec.SourceType {
			return w, nil
		}
		w.Stop()
	}

	watch, err := mirror.Start(ctx, &s.running, mirror.Options{
		Client: s.member.Dynamic, Type: config, Copies: true, Changed: s.copyChanged,
		Settled: func() { s.addInvolved(queue.Backlog, s.Catalog.FederatedOfKind(kind)) },
	})
	if err != nil {
		return nil, fmt.Errorf("watch %s in %s: %w", config.Name, s.member.Name, err)
	}
	s.watches[kind] = &kindWatch{watch, config, time.Now()}
	return s.watches[kind], nil
}

func (s *session) unwatch(kind schema.GroupKind) {
	s.state.Lock()
	defer s.state.Unlock()
	if w := s.watches[kind]; w != nil {
		w.Stop()
		delete(s.watches, kind)
	}
}

func (s *session) cached(ref resource.Ref) *mirror.Object {
	s.state.RLock()
	w := s.watches[ref.GroupKind]
	s.state.RUnlock()
	if w == nil {
		return nil
	}
	return w.Get(ref)
}

func (s *session) copyChanged(before, after *mirror.Object, listed bool) {
	ref := cmp.Or(after, before).Ref
	if listed {
		// It was written ahead of the listing, so nobody has seen its status yet.
		if s.attempted(ref) {
			s.notify(ref, queue.Normal)
		}
		return
	}
	s.queue.Add(queue.Normal, ref)
	s.notify(ref, queue.Normal)

	// What failed for want of this object need not wait out its backoff.
	switch {
	case ref.GroupKind == resource.NamespaceKind && before == nil:
		s.addInvolved(queue.Backlog, s.Catalog.FederatedIn(ref.Name))
	case ref.GroupKind == resource.CRDKind && after != nil:
		s.rewatch(ref)
	}
}

func (s *session) rewatch(crd resource.Ref) {
	for _, config := range s.Catalog.Types() {
		if resource.CRDRef(config) != crd {
			continue
		}
		kind := config.GVK().GroupKind()
		s.state.RLock()
		w := s.watches[kind]
		s.state.RUnlock()
		if w != nil && w.Failure() != nil {
			s.unwatch(kind)
		}
		s.addInvolved(queue.Backlog, s.Catalog.FederatedOfKind(kind))
	}
}
