package deliver

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"reflect"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/decide/revision"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/member"
	"github.com/flotilla-sh/flotilla/controllers/queue"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// order is this member's part in a Removal.
type order struct {
	*fleetv1alpha1.Removal
	entry fleetv1alpha1.RemovalMember
	progress
}

// progress is what a session knows of one order.
type progress struct {
	Result
	// source is the UID of the deleted object.
	source types.UID
	// late says that the member has been behind since the order was given, or may have been.
	late bool
	// yields says that the copy is left to a new object or to another order; refused, that the member has refused to have it written over.
	yields, refused bool
	firstTried      time.Time
	// swept says that the restored copies in a deleted namespace have been removed.
	swept bool
}

// Removal says how an order to remove a deleted object's copy stands in a member.
func (d *Deliverer) Removal(memberName string, removal *fleetv1alpha1.Removal) CopyState {
	s, view := d.session(memberName), d.Catalog.For(memberName, resource.RemovedRef(removal))
	if s == nil {
		return CopyState{View: view}
	}
	result := s.progressOf(removal).Result
	if view.HoldsRemovals() && !result.Gone {
		result = keptByRevision(view)
	}
	return CopyState{Reachable: true, Tried: result.Gone || result.Status != "", Result: result, View: view}
}

func (s *session) progressOf(removal *fleetv1alpha1.Removal) progress {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.orders[resource.RemovedRef(removal)][removal.UID]
}

// noteProgress records how far an order has got, and tells the subscribers if its result is new.
func (s *session) noteProgress(o order, priority queue.Priority) {
	ref := resource.RemovedRef(o.Removal)
	o.source = o.Spec.Object.UID
	s.mu.Lock()
	if s.orders[ref] == nil {
		s.orders[ref] = map[types.UID]progress{}
	}
	previous := s.orders[ref][o.Removal.UID]
	s.orders[ref][o.Removal.UID] = o.progress
	s.mu.Unlock()
	if !reflect.DeepEqual(o.Result, previous.Result) {
		s.notify(ref, priority)
	}
}

// unfinished returns those of some Removals that this member has yet to carry out, be it now or at its turn in a rollout.
func (s *session) unfinished(removals []*fleetv1alpha1.Removal) (orders []order) {
	cluster := s.Catalog.Member(s.member.Name)
	// A member that is unjoined without its copies keeps them all.
	if cluster == nil || cluster.UID != s.member.UID || (cluster.DeletionTimestamp != nil && !cluster.Cascades()) {
		return nil
	}
	for _, removal := range removals {
		entry, ordered := resource.OrderFor(removal, cluster)
		if p := s.progressOf(removal); ordered && !p.Gone {
			p.late = p.late || entry.Behind || health.IsBehind(cluster) || s.wasStaged(removal)
			orders = append(orders, order{removal, entry, p})
		}
	}
	return orders
}

// wasStaged reports whether a revision lists a deleted object. The member may then have kept its copy for a while, as one that is behind does.
func (s *session) wasStaged(removal *fleetv1alpha1.Removal) bool {
	ref := resource.RemovedRef(removal)
	return slices.ContainsFunc(s.Catalog.RevisionsListing(ref), func(stored *fleetv1alpha1.FleetRevision) bool {
		return revision.IsContent(stored.Spec.Objects, ref)
	})
}

// pendingOrders returns the orders for one name that are to be carried out now, oldest first.
func (s *session) pendingOrders(ref resource.Ref) []order {
	orders := s.unfinished(s.Catalog.Removals(ref))
	if len(orders) > 0 && s.view(ref).HoldsRemovals() {
		return nil
	}
	return orders
}

// queueWaitingOrders starts a session on the orders that were given before it. The member was out of reach for some of
// their time, though the hub may not have marked it as behind, or not yet.
func (s *session) queueWaitingOrders() {
	for _, o := range s.unfinished(s.Catalog.AllRemovals()) {
		o.late = true
		s.noteProgress(o, queue.Backlog)
		s.queue.Add(queue.Backlog, resource.RemovedRef(o.Removal))
	}
}

// concernedByOrders reports whether this member has an order for a name, or remembers one.
func (s *session) concernedByOrders(ref resource.Ref) bool {
	s.mu.RLock()
	remembered := len(s.orders[ref]) > 0
	s.mu.RUnlock()
	return remembered || len(s.unfinished(s.Catalog.Removals(ref))) > 0
}

// superseded reports whether a federated object, which may be nil, is that of a source whose deletion a Removal has taken over.
// It forgets the orders that have ended, except the one that says so: the catalog may drop a Removal before the federated object.
func (s *session) superseded(ref resource.Ref, federated corev1alpha1.GenericFederatedObject) bool {
	isSource := func(uid types.UID) bool { return federated != nil && uid == resource.SourceUID(federated) }
	removals := s.Catalog.Removals(ref)
	found := slices.ContainsFunc(removals, func(r *fleetv1alpha1.Removal) bool { return isSource(r.Spec.Object.UID) })
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.orders[ref], func(uid types.UID, p progress) bool {
		found = found || isSource(p.source)
		return !isSource(p.source) && !slices.ContainsFunc(removals, func(r *fleetv1alpha1.Removal) bool { return r.UID == uid })
	})
	if len(s.orders[ref]) == 0 {
		delete(s.orders, ref)
	}
	return found
}

// carryOutOrders makes one attempt on each order for a name. It returns the outcome of
// one that the name's federated object has to wait for, or nil. ctx is the session's.
func (s *session) carryOutOrders(ctx context.Context, ref resource.Ref, priority queue.Priority) (unfinished *outcome) {
	for _, o := range s.pendingOrders(ref) {
		attempt := s.carryOut(ctx, &o, priority)
		if errors.Is(attempt.err, member.ErrPaused) {
			attempt = awaitingResume(s.member.Name, true)
		}
		o.yields, o.firstTried = attempt.yields, cmp.Or(o.firstTried, time.Now())
		if attempt.conclusive(ctx) {
			o.Result, attempt.err = attempt.Result, queue.Reported(attempt.err)
		}
		s.noteProgress(o, priority)
		if !attempt.Gone && !attempt.yields && unfinished == nil {
			unfinished = &attempt
		}
	}
	return unfinished
}

// carryOut makes one attempt on one order. ctx is the session's.
func (s *session) carryOut(ctx context.Context, o *order, priority queue.Priority) outcome {
	ref, cluster := resource.RemovedRef(o.Removal), s.Catalog.Member(s.member.Name)
	if cluster == nil {
		return outcome{}
	}
	// A member that missed both orders still holds the first copy, and the later one asks to leave it running.
	o.entry.Release = o.entry.Release || o.late && slices.ContainsFunc(s.pendingOrders(ref), func(other order) bool {
		return other.entry.Release && !other.CreationTimestamp.Before(&o.CreationTimestamp)
	})
	t := task{Delivery: decide.Ordered(o.Removal, o.entry, s.HubID), ref: ref, priority: priority, order: o}
	if config := s.Catalog.Type(ref.GroupKind); config != nil && config.DeletionTimestamp == nil {
		t.Type = config
		s.watch(ctx, config)
	}
	t.client = s.member.Dynamic.Resource(t.Type.GVR()).Namespace(ref.Namespace)

	operation, cancel := context.WithTimeout(ctx, operationTimeout)
	defer cancel()
	return s.remove(operation, t, cluster)
}

// awaitOrder tells why a name's new federated object, if it has one, is not delivered yet.
func (s *session) awaitOrder(ctx context.Context, ref resource.Ref, view revision.View, removal outcome, priority queue.Priority) {
	federated := view.Federated
	if !s.involved(federated) || !removal.conclusive(ctx) {
		return
	}
	var result Result
	switch removal.Status {
	case corev1alpha1.WaitingForResume:
		result = awaitingResume(s.member.Name, false).Result
	case corev1alpha1.WaitingForTurn:
		result = removal.Result
	default:
		result = resultOf(corev1alpha1.WaitingForRemoval, "The copy of a deleted object of this name goes first. "+removal.Message).Result
	}
	result.UID, result.Generation, result.view = federated.GetUID(), federated.GetGeneration(), view.Key()
	s.publish(ref, result, priority)
}

// settleYielded follows an attempt to deliver an object. It ends the orders whose copy has been written over, and resumes those where that is refused.
func (s *session) settleYielded(t task, attempt outcome) (replacing bool) {
	unserved := attempt.Status == corev1alpha1.CreationFailed && apierrors.IsNotFound(s.cacheFailure(t.ref.GroupKind))
	refused := unserved || (attempt.Status == corev1alpha1.UpdateFailed && isRefusal(attempt.err))
	for _, o := range s.pendingOrders(t.ref) {
		switch {
		case !o.yields:
			continue
		case attempt.Status == corev1alpha1.ClusterPropagationOK || attempt.Hash == t.Hash():
			o.Result = gone.Result
		case refused:
			o.refused, replacing = true, true
			s.queue.Add(t.priority, t.ref)
		}
		s.noteProgress(o, t.priority)
	}
	return replacing
}

// orderedToGo reports whether a Removal will delete an object that is one of the hub's copies.
func (s *session) orderedToGo(object memberObject) bool {
	return slices.ContainsFunc(s.pendingOrders(object.ref), func(o order) bool {
		return !o.yields && !decide.Orphans(decide.Ordered(o.Removal, o.entry, s.HubID).Federated, s.member.Name, object)
	})
}
