package deliver

import (
	"context"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/catalog"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/member"
	"github.com/flotilla-sh/flotilla/controllers/work"
)

const (
	workersPerMember = 6
	operationTimeout = 30 * time.Second
)

// session delivers to one member for as long as it stays reachable.
type session struct {
	*Deliverer
	member  *member.Member
	queue   *work.Queue[decide.Ref]
	running sync.WaitGroup

	state   sync.RWMutex
	watches map[schema.GroupKind]*kindWatch
	results map[decide.Ref]Result
	// waiting is when each undelivered change was stored, and held when its copy was first put off for another's.
	waiting, held map[decide.Ref]time.Time
}

// task is one attempt on one copy.
type task struct {
	decide.Delivery
	ref      decide.Ref
	client   dynamic.ResourceInterface
	priority work.Priority
}

func (d *Deliverer) serve(ctx context.Context, m *member.Member) {
	s := &session{
		Deliverer: d, member: m, queue: work.NewFairQueue(ctx, decide.Ref.GetNamespace),
		watches: map[schema.GroupKind]*kindWatch{}, results: map[decide.Ref]Result{},
		waiting: map[decide.Ref]time.Time{}, held: map[decide.Ref]time.Time{},
	}
	d.setSession(m.Name, s)
	all := d.Catalog.AllFederated()
	s.addInvolved(work.Backlog, all)
	// A change that came just before the session is as fresh as one just after.
	s.addInvolved(work.Fresh, slices.DeleteFunc(all, func(federated corev1alpha1.GenericFederatedObject) bool {
		return federated.GetStatus().SyncedGeneration == federated.GetGeneration()
	}))
	s.running.Go(func() { s.reportStrays(ctx) })
	s.queue.Run(ctx, workersPerMember, s.handle)
	s.running.Wait()
	d.setSession(m.Name, nil)
}

func (s *session) involved(federated corev1alpha1.GenericFederatedObject) bool {
	return federated != nil && decide.Involved(federated.GetSpec()).Has(s.member.Name)
}

func (s *session) addInvolved(priority work.Priority, federated []corev1alpha1.GenericFederatedObject) {
	for _, object := range federated {
		if s.involved(object) {
			s.queue.Add(priority, decide.SourceRef(object))
		}
	}
}

func (s *session) hubChanged(change catalog.Change) {
	switch change.Topic {
	case catalog.Federated:
		if s.involved(change.After) {
			s.since(s.waiting, change.Ref)
		} else if !s.involved(change.Before) {
			return
		}
		s.queue.Add(work.Fresh, change.Ref)
	case catalog.Source:
		// Once a run's result is stored on the hub, its copy may be let go.
		if live := s.cached(change.Ref); live != nil && retained(live) {
			s.queue.Add(work.Fresh, change.Ref)
		}
	case catalog.Type:
		if s.Catalog.Type(change.Ref.GroupKind) == nil {
			s.unwatch(change.Ref.GroupKind)
		}
		s.addInvolved(work.Backlog, s.Catalog.FederatedOfKind(change.Ref.GroupKind))
	}
}

func (s *session) handle(ctx context.Context, ref decide.Ref, priority work.Priority) (time.Duration, error) {
	federated, config, cluster := s.Catalog.Federated(ref), s.Catalog.Type(ref.GroupKind), s.Catalog.Member(s.member.Name)
	if !s.involved(federated) || config == nil || config.DeletionTimestamp != nil || cluster == nil || cluster.UID != s.member.UID {
		s.forget(ref)
		return 0, nil
	}
	leaving := cluster.DeletionTimestamp != nil
	remove := leaving || !decide.Placed(federated.GetSpec()).Has(s.member.Name)
	// Unjoining moves workloads elsewhere, but leaves this member's copies running unless told otherwise.
	if leaving && !cluster.Cascades() || !remove && (decide.DryRun(federated) || len(decide.PendingStages(federated)) > 0) {
		return 0, nil
	}

	t := task{
		Delivery: decide.Delivery{Federated: federated, Type: config, Member: s.member.Name, HubID: s.HubID},
		ref:      ref, client: s.member.Dynamic.Resource(config.GVR()).Namespace(ref.Namespace), priority: priority,
	}
	watch, err := s.watch(ctx, config)
	if err != nil {
		return 0, err
	}
	if !watch.Listed() && watch.Failure() == nil {
		// The listing queues every object of the kind, but would not keep a fresh change at the front.
		if priority != work.Fresh {
			return 0, nil
		}
		if remove || time.Since(watch.started) < longListing {
			return listingPoll, nil
		}
	}

	operation, cancel := context.WithTimeout(ctx, operationTimeout)
	defer cancel()
	var outcome outcome
	if remove {
		outcome = s.remove(operation, t)
	} else {
		outcome = s.apply(operation, t, watch)
	}
	// A conflict only means that the cache was behind, and the end of a session is no fault of the copy's.
	if outcome.Status != "" && ctx.Err() == nil && !apierrors.IsConflict(outcome.err) || outcome.Gone {
		outcome.UID, outcome.Generation = federated.GetUID(), federated.GetGeneration()
		s.publish(ref, outcome.Result, priority)
	}
	return outcome.after, outcome.err
}

func (s *session) result(ref decide.Ref) (Result, bool) {
	s.state.RLock()
	defer s.state.RUnlock()
	result, ok := s.results[ref]
	return result, ok
}

func (s *session) publish(ref decide.Ref, result Result, priority work.Priority) {
	s.state.Lock()
	previous := s.results[ref]
	s.results[ref] = result
	since, waited := s.waiting[ref]
	if result.Status == corev1alpha1.ClusterPropagationOK || result.Gone {
		delete(s.waiting, ref)
		delete(s.held, ref)
	}
	s.state.Unlock()

	if waited && result.Status == corev1alpha1.ClusterPropagationOK && result.Hash != previous.Hash {
		s.Metrics.Delivered(time.Since(since))
	}
	if result != previous {
		s.notify(ref, priority)
	}
}

func (s *session) forget(ref decide.Ref) {
	s.state.Lock()
	defer s.state.Unlock()
	delete(s.results, ref)
	delete(s.waiting, ref)
	delete(s.held, ref)
}

// since starts an object's clock unless it runs already, and reads it.
func (s *session) since(clocks map[decide.Ref]time.Time, ref decide.Ref) time.Duration {
	s.state.Lock()
	defer s.state.Unlock()
	if _, ok := clocks[ref]; !ok {
		clocks[ref] = time.Now()
	}
	return time.Since(clocks[ref])
}
