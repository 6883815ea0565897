package federate

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/deliver"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/problem"
	"github.com/flotilla-sh/flotilla/controllers/queue"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// slowRemoval is the age from which a Removal shows each member's progress. A younger one is written only
// once all current members are done, so a plain deletion costs the same for any number of members.
const slowRemoval = 3 * time.Second

func (c *Controller) addRemovalsOf(priority queue.Priority, ref resource.Ref) {
	if len(c.Catalog.Removals(ref)) > 0 {
		c.removals.AddAfter(reportBatch, priority, ref)
	}
}

func (c *Controller) addAllRemovals() {
	for _, removal := range c.Catalog.AllRemovals() {
		c.removals.Add(queue.Backlog, resource.RemovedRef(removal))
	}
}

// reconcileRemovals stores how far the members have got with the orders for one name.
func (c *Controller) reconcileRemovals(ctx context.Context, ref resource.Ref, _ queue.Priority) (again time.Duration, failures error) {
	removals, federated := c.Catalog.Removals(ref), c.Catalog.Federated(ref)
	for i, removal := range removals {
		// While its federated object places the copies, a member that is let off the order would get its copy back.
		if federated != nil && resource.SourceUID(federated) == removal.Spec.Object.UID && len(resource.Involved(federated.GetSpec())) > 0 {
			continue
		}
		untilSlow := time.Until(removal.CreationTimestamp.Add(slowRemoval))
		next := progress{
			removal: removal, earlier: removals[:i], later: removals[i+1:], slow: untilSlow <= 0, member: c.Catalog.Member,
			state: func(member string) deliver.CopyState { return c.Copies.Removal(member, removal) },
		}.next()
		if untilSlow > 0 && awaitsCurrentMember(next) {
			again = min(cmp.Or(again, untilSlow), untilSlow)
		}
		failures = errors.Join(failures, c.Problems.Report(ctx, problem.About(fleetv1alpha1.GroupVersion.WithKind("Removal"), removal),
			Reporter, "RemovalUpdateFailed", "The hub cannot record which members have removed their copies of "+ref.String(), c.storeRemoval(ctx, removal, next)))
	}
	return again, failures
}

// storeRemoval takes one step towards next. A change of spec comes back as an event, which brings the status.
func (c *Controller) storeRemoval(ctx context.Context, stored, next *fleetv1alpha1.Removal) (err error) {
	switch {
	case len(next.Spec.Members) == 0:
		return client.IgnoreNotFound(c.Hub.Delete(ctx, next, client.Preconditions{UID: &stored.UID}))
	case !slices.Equal(stored.Spec.Members, next.Spec.Members):
		err = c.Hub.Update(ctx, next)
	case !equality.Semantic.DeepEqual(stored.Status, next.Status):
		err = c.Hub.Status().Update(ctx, next)
	default:
		return nil
	}
	return client.IgnoreNotFound(c.Catalog.AfterWrite(ctx, next, err, func() { c.addRemovalsOf(queue.Backlog, resource.RemovedRef(stored)) }))
}

// progress is what is known of one Removal.
type progress struct {
	removal *fleetv1alpha1.Removal
	// earlier and later are the other orders for the same name.
	earlier, later []*fleetv1alpha1.Removal
	slow           bool
	// member returns nil for one that has left.
	member func(name string) *corev1alpha1.FederatedCluster
	state  func(member string) deliver.CopyState
}

// next returns the Removal as it should be stored. One without members is to be deleted.
func (p progress) next() *fleetv1alpha1.Removal {
	next := p.removal.DeepCopy()
	next.Spec.Members, next.Status.Members = nil, nil
	var pending []fleetv1alpha1.RemovalMember
	busy := false
	for _, order := range p.removal.Spec.Members {
		member := p.member(order.Cluster)
		if member == nil || member.UID != order.UID || p.superseded(order, member) {
			continue
		}
		seen, behind := p.state(order.Cluster), health.IsBehind(member)
		order.Behind = order.Behind || (behind && !seen.Gone)
		next.Spec.Members = append(next.Spec.Members, order)
		if seen.Gone {
			continue
		}
		pending, busy = append(pending, order), busy || !behind
		if status, waits := p.statusOf(member, seen, behind); waits {
			next.Status.Members = append(next.Status.Members, status)
		}
	}
	if p.slow || !busy {
		next.Spec.Members = pending
	}
	return next
}

// superseded reports whether a later order will do all that this one would, once the member is back.
// With one among them that has another effect, each must find the copy that it is meant for.
func (p progress) superseded(order fleetv1alpha1.RemovalMember, member *corev1alpha1.FederatedCluster) bool {
	hasOrder := func(other *fleetv1alpha1.Removal) bool {
		_, found := resource.OrderFor(other, member)
		return found
	}
	differs := func(other *fleetv1alpha1.Removal) bool {
		theirs, found := resource.OrderFor(other, member)
		sparesTheSame := other.Spec.ReleaseAdopted == p.removal.Spec.ReleaseAdopted && other.Spec.OrphanPods == p.removal.Spec.OrphanPods
		return found && (theirs != order || !sparesTheSame)
	}
	return order.Behind && slices.ContainsFunc(p.later, hasOrder) && !slices.ContainsFunc(slices.Concat(p.earlier, p.later), differs)
}

// statusOf says what a member waits for. What is stored stands until the member says otherwise, so a restart writes nothing.
func (p progress) statusOf(cluster *corev1alpha1.FederatedCluster, seen deliver.CopyState, behind bool) (status fleetv1alpha1.MemberStatus, waits bool) {
	member := cluster.Name
	switch {
	case p.slow && !behind && seen.Blocked:
		return fleetv1alpha1.MemberStatus{Cluster: member, Reason: health.ReasonRemovalBlocked, Message: seen.Message}, true
	case p.slow && !behind && seen.Status != "":
		return fleetv1alpha1.MemberStatus{Cluster: member, Reason: string(seen.Status), Message: seen.Message}, true
	case health.JustReplaced(cluster):
		return status, false
	}
	return resource.StatusOf(p.removal.Status.Members, member)
}
