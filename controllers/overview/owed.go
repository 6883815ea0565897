package overview

import (
	"cmp"
	"slices"
	"strings"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// owedReason begins the reason of a problem with an owed run. Its state follows.
const owedReason = "OwedJob"

// owedJobs are the runs that members owe, oldest first in each namespace, and those of them that need a person.
func (s *State) owedJobs() (runs []OwedJob, problems []Problem) {
	for _, owed := range s.OwedJobs {
		ref := RefOf(resource.KeptRef(owed.Spec.Job))
		for _, debt := range owed.Spec.Members {
			cluster := s.Member(debt.Cluster)
			if cluster == nil || cluster.UID != debt.UID || !resource.Owes(owed, cluster) {
				continue
			}
			state := memberStatus(cluster, owed.Status.Members, "The member is catching up.")
			switch state.Reason = cmp.Or(state.Reason, fleetv1alpha1.RunWaiting); state.Reason {
			case fleetv1alpha1.RunComplete:
				continue
			case fleetv1alpha1.RunWaiting, fleetv1alpha1.RunRunning, fleetv1alpha1.RunSuspended:
			case fleetv1alpha1.RunFailed:
				problems = append(problems, Problem{Error, ref, debt.Cluster, owedReason + state.Reason, state.Message})
			default:
				problems = append(problems, Problem{Warning, ref, debt.Cluster, owedReason + state.Reason, state.Message})
			}
			runs = append(runs, OwedJob{Ref: ref, Member: debt.Cluster, Made: owed.Spec.Made.Time.UTC(), State: state.Reason, Message: state.Message})
		}
	}
	slices.SortStableFunc(runs, func(a, b OwedJob) int { return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), a.Made.Compare(b.Made)) })
	return runs, problems
}

// holdsUp reports whether a problem is of an owed run that an object waits for, or that a member owes.
func (s *State) holdsUp(p Problem, ref Ref) bool {
	if !strings.HasPrefix(p.Reason, owedReason) {
		return false
	}
	if o := s.ObjectOf[ref.Source()]; o != nil {
		return p.Object.Namespace == ref.Namespace && health.Delivery(o.Federated, p.Member).Status == corev1alpha1.WaitingForTurn
	}
	return ref == RefTo(MemberKind, "", p.Member)
}

// owesRun reports whether a member has yet to run a Job that is on the hub.
func (s *State) owesRun(o *Object, member string) bool {
	cluster := s.Member(member)
	return o.GroupKind() == resource.JobKind && cluster != nil && slices.ContainsFunc(s.OwedJobs, func(owed *fleetv1alpha1.OwedJob) bool {
		return owed.Spec.Job.UID == resource.SourceUID(o.Federated) && resource.Owes(owed, cluster)
	})
}

// endedWithout reports whether a Job or Pod has ended on the hub, and will not be run to its end in a member. Only then does its entry have a message.
func endedWithout(o *Object, entry corev1alpha1.PropagationStatus) bool {
	runsOnce := o.GroupKind() == resource.JobKind || o.GroupKind() == resource.PodKind
	settled := entry.Status == corev1alpha1.ClusterPropagationOK && entry.Message != "" && len(health.Failures(entry)) == 0
	return runsOnce && settled && o.reports != nil && o.reports[entry.Cluster].State != health.Complete
}
