package deliver

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/catalog"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/decide/revision"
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
	member *member.Member
	// hub has the federated objects as this member is to hold them.
	hub   catalog.MemberView
	queue *queue.Queue[resource.Ref]
	// strays has the work of finding stray copies, which must not wait behind deliveries or delay them.
	strays  *queue.Queue[schema.GroupKind]
	running sync.WaitGroup

	mu       sync.RWMutex
	caches   map[schema.GroupKind]*copyCache
	results  map[resource.Ref]Result
	accepted map[resource.Ref]acceptance
	fights   map[resource.Ref]*fight
	// orders has, for each name, the progress of its Removals by their UIDs.
	orders map[resource.Ref]map[types.UID]progress
	// changedSince is when each undelivered change was stored, heldSince when a copy
	// first waited for its prerequisites, and straySince when a stray was first seen.
	changedSince, heldSince, straySince map[resource.Ref]time.Time
	// readings has the latest reading of each namespace's pods, for a moment.
	readings map[string]*usersReading

	// rechecks holds, by Ref, the recheck of each copy that has dropped fields or warnings.
	rechecks sync.Map
	// views holds, by Ref, a seenView for each staged object.
	views sync.Map
	// returned says that the member has had a session before, since the hub started.
	returned bool

	blockers  blockerWatches
	departure departure
	catchUp   catchUp
}

// task is one attempt on one copy.
type task struct {
	decide.Delivery
	// view is zero for a Removal, and for what an OwedJob keeps.
	view     revision.View
	ref      resource.Ref
	client   dynamic.ResourceInterface
	priority queue.Priority
	// past is set once the copy has been read.
	past decide.Past
	// fromCache says that the copy in hand has no managed fields, so nothing may be written from it.
	fromCache bool
	// order is set if the task carries out a Removal.
	order *order
	// owed says that the task sends an owed Job or one of its needs, whose source may have finished or gone.
	owed bool
}

func (d *Deliverer) serve(ctx context.Context, m *member.Member) {
	s := &session{
		Deliverer: d, member: m, hub: d.Catalog.In(m.Name), queue: queue.New(ctx, queue.Options[resource.Ref]{Name: "deliver", Group: resource.Ref.GetNamespace}),
		strays: queue.New(ctx, queue.Options[schema.GroupKind]{Name: "strays"}),
		caches: map[schema.GroupKind]*copyCache{}, results: map[resource.Ref]Result{}, accepted: map[resource.Ref]acceptance{}, fights: map[resource.Ref]*fight{},
		changedSince: map[resource.Ref]time.Time{}, heldSince: map[resource.Ref]time.Time{}, readings: map[string]*usersReading{},
		orders: map[resource.Ref]map[types.UID]progress{}, catchUp: catchUp{started: time.Now()},
	}
	_, s.returned = d.served.LoadOrStore(m.UID, true)
	d.sessions.Store(m.Name, s)
	defer d.sessions.Delete(m.Name)
	s.queueWaitingOrders()
	s.beginCatchUp(ctx)
	all := s.hub.AllFederated()
	for _, rollout := range d.Catalog.AllRollouts() {
		s.queue.Add(queue.Backlog, resource.UnitRef(rollout.Namespace, rollout.Spec.Policy))
	}
	s.queue.Add(queue.Backlog, s.involvedRefs(all)...)
	// A change that came just before the session is as fresh as one just after.
	s.queue.Add(queue.Normal, s.involvedRefs(slices.DeleteFunc(all, func(federated corev1alpha1.GenericFederatedObject) bool {
		return federated.GetStatus().SyncedGeneration == federated.GetGeneration()
	}))...)
	s.running.Go(func() { s.findStrays(ctx) })
	s.queue.Run(ctx, workersPerMember, s.handle)
	s.running.Wait()
}

func (s *session) involved(federated corev1alpha1.GenericFederatedObject) bool {
	return federated != nil && resource.IsInvolved(federated.GetSpec(), s.member.Name)
}

// involvedRefs names those of some federated objects that involve this member.
func (s *session) involvedRefs(federated []corev1alpha1.GenericFederatedObject) (refs []resource.Ref) {
	for _, object := range federated {
		if s.involved(object) {
			refs = append(refs, resource.SourceRef(object))
		}
	}
	return refs
}

func (s *session) addKind(kind schema.GroupKind) {
	s.queue.Add(queue.Backlog, s.involvedRefs(s.hub.FederatedOfKind(kind))...)
}

func (s *session) hubChanged(change catalog.Change) {
	s.debtsChanged(change)
	switch change.Topic {
	case catalog.Federated:
		if s.involved(change.After) {
			s.since(s.changedSince, change.Ref)
		} else if _, staged := s.views.Load(change.Ref); !staged && !s.involved(change.Before) && !s.concernedByOrders(change.Ref) {
			return
		}
		s.queue.Add(change.Priority, change.Ref)
	case catalog.Removal:
		if s.concernedByOrders(change.Ref) {
			s.queue.Add(change.Priority, change.Ref)
		}
	case catalog.Source:
		// Once a Job's or Pod's result is stored on the hub, its copy no longer needs the finalizer.
		if live := s.cached(change.Ref); live != nil && retained(live) {
			s.queue.Add(queue.Normal, change.Ref)
		}
	case catalog.Type:
		if s.Catalog.Type(change.Ref.GroupKind) == nil {
			s.unwatch(change.Ref.GroupKind)
		}
		s.addKind(change.Ref.GroupKind)
		s.strays.Add(queue.Backlog, change.Ref.GroupKind, reportKey)
	}
}

func (s *session) handle(ctx context.Context, ref resource.Ref, priority queue.Priority) (time.Duration, error) {
	if ref.GroupKind == resource.RolloutKind {
		s.followViews(ref, priority)
		return 0, nil
	}
	view := s.beginAttempt(ref, priority)
	federated, config, cluster := view.Federated, s.Catalog.Type(ref.GroupKind), s.Catalog.Member(s.member.Name)
	s.noteStray(ref)
	// The Removals are read after the federated object, so that a new object is never seen without the order for the old one.
	if s.superseded(ref, federated) && !view.HoldsRemovals() && !view.TakenBack {
		federated = nil
	}
	if after, served, err := s.serveDebts(ctx, ref, priority); served {
		return after, err
	}
	if removal := s.carryOutOrders(ctx, ref, priority); removal != nil {
		view.Federated = federated
		s.awaitOrder(ctx, ref, view, *removal, priority)
		return removal.after, removal.err
	}
	operation, cancel := context.WithTimeout(ctx, operationTimeout)
	defer cancel()
	switch {
	case config == nil || config.DeletionTimestamp != nil || cluster == nil || cluster.UID != s.member.UID:
		s.forget(ref)
		return 0, nil
	case cluster.DeletionTimestamp != nil && !cluster.Cascades():
		return 0, member.IgnorePaused(s.leaveRunning(operation, ref, config))
	case !s.involved(federated):
		s.forget(ref)
		return 0, nil
	}
	remove := cluster.DeletionTimestamp != nil || !resource.IsPlaced(federated.GetSpec(), s.member.Name)
	if !remove && (resource.DryRun(federated) || len(resource.PendingStages(federated)) > 0) {
		return 0, nil
	}

	copies := s.watch(ctx, config)
	if copies.State().Listing() {
		// The end of the listing queues every object of the kind, but would not keep a fresh change at the front.
		if priority < queue.Normal {
			return 0, nil
		}
		if remove || time.Since(copies.started) < longListing {
			return listingPoll, nil
		}
	}

	t := s.taskFor(ref, view, config, priority)
	var outcome outcome
	if remove {
		s.endFight(ref)
		outcome = s.remove(operation, t, cluster)
		s.watchBlocker(ctx, ref, outcome.blocker)
	} else {
		s.resumeFight(t)
		outcome = s.withRecheck(operation, t, s.showFight(t, s.apply(operation, t, copies)))
		if replacing := s.settleYielded(t, outcome); replacing {
			return 0, nil
		}
	}
	return s.conclude(ctx, t, outcome, remove)
}

// conclude publishes the outcome of an attempt, and says when to make the next.
func (s *session) conclude(ctx context.Context, t task, outcome outcome, remove bool) (time.Duration, error) {
	if errors.Is(outcome.err, member.ErrPaused) {
		outcome = awaitingResume(s.member.Name, remove)
	}
	if outcome.conclusive(ctx) {
		if !remove {
			outcome.Notices = noticesAfter(s.lastNotices(t), outcome)
		}
		if t.owed {
			t.view = s.view(t.ref)
		}
		outcome.UID, outcome.Generation, outcome.view = t.Federated.GetUID(), t.Federated.GetGeneration(), t.view.Key()
		s.publish(t.ref, outcome.Result, t.priority)
		return outcome.after, queue.Reported(outcome.err)
	}
	return outcome.after, outcome.err
}

// awaitingResume is not retried, since a new session follows the pause.
func awaitingResume(member string, remove bool) outcome {
	change := "written"
	if remove {
		change = "removed"
	}
	return resultOf(corev1alpha1.WaitingForResume, fmt.Sprintf(`The member is paused. Its copy is %s after "flotilla resume %s".`, change, member))
}

func (s *session) result(ref resource.Ref) (Result, bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	result, ok := s.results[ref]
	return result, ok
}

func (s *session) publish(ref resource.Ref, result Result, priority queue.Priority) {
	s.mu.Lock()
	previous := s.results[ref]
	s.results[ref] = result
	since, waited := s.changedSince[ref]
	// An edit reaches a contested copy like any other.
	arrived := result.Status == corev1alpha1.ClusterPropagationOK || result.Status == corev1alpha1.Contested
	if arrived || result.Gone {
		delete(s.changedSince, ref)
		delete(s.heldSince, ref)
	}
	s.mu.Unlock()

	if waited && arrived && result.Hash != previous.Hash {
		s.Delay.Observe(time.Since(since).Seconds())
	}
	if !reflect.DeepEqual(result, previous) {
		s.notify(ref, priority)
	}
}

func (s *session) forget(ref resource.Ref) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.rechecks.Delete(ref)
	delete(s.results, ref)
	delete(s.accepted, ref)
	delete(s.fights, ref)
	delete(s.changedSince, ref)
	delete(s.heldSince, ref)
}

// since starts an object's clock unless it runs already, and reads it.
func (s *session) since(clocks map[resource.Ref]time.Time, ref resource.Ref) time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, ok := clocks[ref]; !ok {
		clocks[ref] = time.Now()
	}
	return time.Since(clocks[ref])
}
