package member

import (
	"context"
	"sync"
)

// sessions hands each member's current session to the controllers that want it.
type sessions struct {
	mu            sync.RWMutex
	current       map[string]*session
	subscribers   []*subscriber
	unschedulable []func(member, namespace string)
	running       sync.WaitGroup
}

type session struct {
	member *Member
	ctx    context.Context
	cancel context.CancelFunc
}

type subscriber struct {
	run func(context.Context, *Member)
	// last is closed when the latest run for that member has returned.
	last map[string]chan struct{}
}

// Each calls run, in a goroutine of its own, for every joined and reachable
// member, now and later.
//
// ctx ends when the member leaves, its address or credentials change, it turns
// not Ready, or its tunnel drops. The next session starts the moment the member
// is reachable again, after the old run has returned. A blip in which a probe
// failed also starts a new one, so that nobody waits out a reflector's backoff.
// Sessions go on while the FederatedCluster is being deleted, until its
// cascading-delete finalizer is gone.
func (s *sessions) Each(run func(ctx context.Context, m *Member)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	sub := &subscriber{run: run, last: map[string]chan struct{}{}}
	s.subscribers = append(s.subscribers, sub)
	for _, current := range s.current {
		s.hand(current, sub)
	}
}

// Get returns the member's current session.
func (s *sessions) Get(name string) (*Member, bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	current, ok := s.current[name]
	if !ok {
		return nil, false
	}
	return current.member, true
}

// OnUnschedulable calls changed when a pod becomes, or stops being,
// unschedulable, and for those that already are when a session starts. It must not block.
func (s *sessions) OnUnschedulable(changed func(member, namespace string)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unschedulable = append(s.unschedulable, changed)
}

func (s *sessions) unschedulableChanged(member, namespace string) {
	s.mu.RLock()
	listeners := s.unschedulable
	s.mu.RUnlock()
	for _, changed := range listeners {
		changed(member, namespace)
	}
}

// begin starts a session, and returns the function that ends it.
func (s *sessions) begin(ctx context.Context, m *Member) (end func()) {
	next := &session{member: m}
	next.ctx, next.cancel = context.WithCancel(ctx)

	s.mu.Lock()
	defer s.mu.Unlock()
	if previous, ok := s.current[m.Name]; ok {
		previous.cancel()
	}
	if s.current == nil {
		s.current = map[string]*session{}
	}
	s.current[m.Name] = next
	for _, sub := range s.subscribers {
		s.hand(next, sub)
	}
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.current[m.Name] == next {
			delete(s.current, m.Name)
		}
		next.cancel()
	}
}

// hand needs the lock held.
func (s *sessions) hand(current *session, sub *subscriber) {
	name := current.member.Name
	previous, done := sub.last[name], make(chan struct{})
	sub.last[name] = done
	s.running.Go(func() {
		if previous != nil {
			<-previous
		}
		if current.ctx.Err() == nil {
			sub.run(current.ctx, current.member)
		}
		close(done)

		s.mu.Lock()
		defer s.mu.Unlock()
		if sub.last[name] == done {
			delete(sub.last, name)
		}
	})
}
