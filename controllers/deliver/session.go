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
	"github.com/flotilla-sh/flotilla/controllers/queue"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

const (
	workersPerMember = 6
	operationTimeout = 30 * time.Second
)

// session delivers to one member for as long as it stays reachable.
type session struct {
	*Deliverer
	member  *member.Member
	queue   *queue.Queue[resource.Ref]
	running sync.WaitGroup

	state   sync.RWMutex
	watches map[schema.GroupKind]*kindWatch
	results map[resource.Ref]Result
	// waiting is when each undelivered change was stored, and held when its copy was first put off for another's.
	waiting, held map[resource.Ref]time.Time
}

// task is one attempt on one copy.
type task struct {
	decide.Delivery
	ref      resource.Ref
	client   dynamic.ResourceInterface
	priority queue.Priority
}

func (d *Deliverer) serve(ctx context.Context, m *member.Member) {
	s := &session{
		Deliverer: d, member: m, queue: queue.New(ctx, queue.Options[resource.Ref]{Name: "deliver", Group: resource.Ref.GetNamespace}),
		watches: map[schema.GroupKind]*kindWatch{}, results: map[resource.Ref]Result{},
		waiting: map[resource.Ref]time.Time{}, held: map[resource.Ref]time.Time{},
	}
	d.setSession(m.Name, s)
	all := d.Catalog.AllFederated()
	s.addInvolved(queue.Backlog, all)
	// A change that came just before the session is as fresh as one just after.
	s.addInvolved(queue.Normal, slices.DeleteFunc(all, func(federated corev1alpha1.GenericFederatedObject) bool {
		return federated.GetStatus().SyncedGeneration == federated.GetGeneration()
	}))
	s.running.Go(func() { s.reportStrays(ctx) })
	s.queue.Run(ctx, workersPerMember, s.handle)
	s.running.Wait()
	d.setSession(m.Name, nil)
}

func (s *session) involved(federated corev1alpha1.GenericFederatedObject) bool {
	return federated != nil && resource.IsInvolved(federated.GetSpec(), s.member.Name)
}

func (s *session) addInvolved(priority queue.Priority, federated []corev1alpha1.GenericFederatedObject) {
	for _, object := range federated {
		if s.involved(object) {
			s.queue.Add(priority, resource.SourceRef(object))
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
		s.queue.Add(queue.Normal, change.Ref)
	case catalog.Source:
		// Once a run's result is stored on the hub, its copy may be let go.
		if live := s.cached(change.Ref); live != nil && retained(live) {
			s.queue.Add(queue.Normal, change.Ref)
		}
	case catalog.Type:
		if s.Catalog.Type(change.Ref.GroupKind) == nil {
			s.unwatch(change.Ref.GroupKind)
		}
		s.addInvolved(queue.Backlog, s.Catalog.FederatedOfKind(change.Ref.GroupKind))
	}
}

func (s *session) handle(ctx context.Context, ref resource.Ref, priority queue.Priority) (time.Duration, error) {
	federated, config, cluster := s.Catalog.Federated(ref), s.Catalog.Type(ref.GroupKind), s.Catalog.Member(s.member.Name)
	if !s.involved(federated) || config == nil || config.DeletionTimestamp != nil || cluster == nil || cluster.UID != s.member.UID {
		s.forget(ref)
		return 0, nil
	}
	leaving := cluster.DeletionTimestamp != nil
	remove := leaving || !resource.IsPlaced(federated.GetSpec(), s.member.Name)
	// Unjoining moves workloads elsewhere, but leaves this member's copies running unless told otherwise.
	if leaving && !cluster.Cascades() || !remove && (resource.DryRun(federated) || len(resource.PendingStages(federated)) > 0) {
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
		if priority != queue.Normal {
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

func (s *session) result(ref resource.Ref) (Result, bool) {
	s.state.RLock()
	defer s.state.RUnlock()
	result, ok := s.results[ref]
	return result, ok
}

func (s *session) publish(ref resource.Ref, result Result, priority queue.Priority) {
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
		s.Delay.Observe(time.Since(since).Seconds())
	}
	if result != previous {
		s.notify(ref, priority)
	}
}

func (s *session) forget(ref resource.Ref) {
	s.state.Lock()
	defer s.state.Unlock()
	delete(s.results, ref)
	delete(s.waiting, ref)
	delete(s.held, ref)
}

// since starts an object's clock unless it runs already, and reads it.
func (s *session) since(clocks map[resource.Ref]time.Time, ref resource.Ref) time.Duration {
	s.state.Lock()
	defer s.state.Unlock()
	if _, ok := clocks[ref]; !ok {
		clocks[ref] = time.Now()
	}
	return time.Since(clocks[ref])
}
