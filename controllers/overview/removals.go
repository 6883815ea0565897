package overview

import (
	"cmp"
	"slices"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// withdrawals are the copies of an object that is still on the hub which have been ordered removed, and wait.
func withdrawals(o *Object) (waiting []Removal) {
	waits := []corev1alpha1.PropagationStatusType{corev1alpha1.WaitingForRemoval, corev1alpha1.WaitingForTurn, corev1alpha1.WaitingForResume, corev1alpha1.ClusterNotReady}
	for _, entry := range o.Federated.GetStatus().Clusters {
		if slices.Contains(waits, entry.Status) && !resource.IsPlaced(o.Spec, entry.Cluster) {
			waiting = append(waiting, Removal{Ref: o.Ref, Member: entry.Cluster, Message: entry.Message})
		}
	}
	return waiting
}

// deletions are the copies of deleted objects that members have yet to remove, and what keeps them from it.
func (s *State) deletions() (pending []Removal, problems []Problem) {
	for _, removal := range s.Removals {
		ref := RefOf(resource.RemovedRef(removal))
		for _, order := range removal.Spec.Members {
			cluster := s.Member(order.Cluster)
			if cluster == nil || cluster.UID != order.UID {
				continue
			}
			state := memberStatus(cluster, removal.Status.Members, "It is being removed.")
			if order.Release {
				state.Message += " The copy is left running, no longer managed."
			}
			pending = append(pending, Removal{Ref: ref, Member: order.Cluster, Message: state.Message, Deleted: true})
			switch {
			case state.Reason == health.ReasonRemovalBlocked:
				problems = append(problems, Problem{Warning, ref, order.Cluster, state.Reason, state.Message})
			case state.Reason != "" && health.DeliveryFailed(corev1alpha1.PropagationStatus{Status: corev1alpha1.PropagationStatusType(state.Reason)}):
				problems = append(problems, Problem{Error, ref, order.Cluster, state.Reason, "It has been deleted on the hub, but its copy cannot be removed: " + state.Message})
			}
		}
	}
	// A name may have been deleted more than once, and has one copy.
	slices.SortStableFunc(pending, func(a, b Removal) int { return cmp.Or(a.compare(b.Ref), cmp.Compare(a.Member, b.Member)) })
	return slices.CompactFunc(pending, func(a, b Removal) bool { return a.Ref == b.Ref && a.Member == b.Member }), problems
}

// memberStatus is a member's stored entry. What was stored for one that has since fallen behind is out of date, so that has no reason.
func memberStatus(cluster *corev1alpha1.FederatedCluster, stored []fleetv1alpha1.MemberStatus, otherwise string) fleetv1alpha1.MemberStatus {
	switch reason, _ := health.Behind(cluster); reason {
	case corev1alpha1.BehindNotReady:
		return fleetv1alpha1.MemberStatus{Message: "It waits for the member to return."}
	case corev1alpha1.BehindPaused:
		return fleetv1alpha1.MemberStatus{Message: "It waits for the member to be resumed."}
	}
	entry, _ := resource.StatusOf(stored, cluster.Name)
	entry.Message = cmp.Or(entry.Message, otherwise)
	return entry
}
