package owed

import (
	"cmp"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide/revision"
	"github.com/flotilla-sh/flotilla/controllers/decide/turn"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

const (
	// With a dash and this much of its UID, a Job's name still fits that of an object.
	nameLength, uidLength = 240, 8
)

// ledger is all that is known about the Jobs of one name. Its methods do no I/O.
type ledger struct {
	ref     resource.Ref
	members []*corev1alpha1.FederatedCluster
	// job is the one that has the name now, and federated its federated object. Either may be nil.
	job       *unstructured.Unstructured
	federated corev1alpha1.GenericFederatedObject
	// completed are the members in which job is known to be complete.
	completed sets.Set[string]
	// end is set if the hub is about to show the end of job.
	end *End
	// origin is set only for a job that has no OwedJob yet.
	origin origin

	inNamespace []*fleetv1alpha1.OwedJob
	// runs are the states that the members report now.
	runs        map[run]fleetv1alpha1.MemberStatus
	uninstalled sets.Set[fleetv1alpha1.Release]

	hub revision.JobHub
	// releaseStatus has, by the name of each OwedJob that awaitsRelease, the status of the version that made the hook.
	releaseStatus map[string]string
	now           time.Time
}

// run names one member's run of one OwedJob.
type run struct{ owed, member string }

// change is one OwedJob as it is stored and as it should be. Either may be nil.
type change struct{ stored, next *fleetv1alpha1.OwedJob }

func (c change) name() string { return cmp.Or(c.stored, c.next).Name }

// changes returns every OwedJob of the name. Each change relies only on what is stored already, so the hub may stop between any two.
func (l ledger) changes(debtors []fleetv1alpha1.OwingMember, needs []fleetv1alpha1.KeptObject) (changes []change) {
	if l.current() == nil && len(debtors) > 0 && l.isOwed() {
		fresh := &fleetv1alpha1.OwedJob{
			ObjectMeta: metav1.ObjectMeta{Namespace: l.ref.Namespace, Name: nameFor(l.job)},
			Spec:       fleetv1alpha1.OwedJobSpec{Turn: l.origin.turn, Release: l.origin.release},
		}
		if next := l.revise(l.refresh(fresh, debtors, needs)); next != nil {
			changes = append(changes, change{next: next})
		}
	}
	for _, stored := range l.stored() {
		next := stored.DeepCopy()
		if stored == l.current() && l.followsJob() {
			next = l.refresh(next, debtors, needs)
		}
		changes = append(changes, change{stored, l.revise(next)})
	}
	return changes
}

// isOwed is false for a hook that belongs to its moment, unless it is staged: only a debt starts a staged Job.
func (l ledger) isOwed() bool { return !l.origin.neverOwed || l.isStaged() }

func nameFor(job metav1.Object) string {
	name, uid := job.GetName(), string(job.GetUID())
	return strings.TrimRight(name[:min(len(name), nameLength)], ".") + "-" + uid[:min(len(uid), uidLength)]
}

// stored returns the OwedJobs of this name.
func (l ledger) stored() (named []*fleetv1alpha1.OwedJob) {
	for _, owed := range l.inNamespace {
		if owed.Spec.Job.Name == l.ref.Name {
			named = append(named, owed)
		}
	}
	return named
}

// current returns the OwedJob of the Job that has the name now, or nil.
func (l ledger) current() *fleetv1alpha1.OwedJob {
	for _, owed := range l.inNamespace {
		if owed.Spec.Job.Name == l.ref.Name && l.isLive(owed.Spec.Job.UID) {
			return owed
		}
	}
	return nil
}

func (l ledger) isLive(uid types.UID) bool {
	return l.job != nil && l.job.GetUID() == uid && l.job.GetDeletionTimestamp() == nil
}

// releases returns those that the OwedJobs of this name belong to.
func (l ledger) releases() []fleetv1alpha1.Release {
	releases := sets.New[fleetv1alpha1.Release]()
	if l.origin.release != nil {
		releases.Insert(*l.origin.release)
	}
	for _, owed := range l.stored() {
		if owed.Spec.Release != nil {
			releases.Insert(*owed.Spec.Release)
		}
	}
	return releases.UnsortedList()
}

// followsJob reports whether what is owed still changes with the Job. At its end its followers leave, which must change nothing.
func (l ledger) followsJob() bool {
	if l.federated == nil || resource.Finished(l.job) || len(resource.PendingStages(l.federated)) > 0 {
		return false
	}
	current := l.current()
	return current == nil || !current.Spec.Finished || l.end != nil
}

// debtors returns the members that owe the run of a Job which has yet to end.
func (l ledger) debtors() (debtors []fleetv1alpha1.OwingMember) {
	if !l.followsJob() || !resource.CanBeOwed(l.job, l.federated) {
		return nil
	}
	// A member that still owes an earlier Job must run this one after it.
	owesEarlier := sets.New[types.UID]()
	for _, owed := range l.inNamespace {
		if owed.Spec.Job.UID == l.job.GetUID() || !isOlder(owed, turn.Changed(l.federated), l.ref.Name) {
			continue
		}
		for _, debt := range owed.Spec.Members {
			// A Job that is suspended, or that awaits its stage, holds up nothing but its own name.
			state := l.state(owed, debt.Cluster).Reason
			setAside := owed.Spec.Job.Name != l.ref.Name && (state == fleetv1alpha1.RunSuspended || l.turnOf(owed, debt).Dormant())
			if !debt.Skipped && state != fleetv1alpha1.RunComplete && !setAside {
				owesEarlier.Insert(debt.UID)
			}
		}
	}

	current := cmp.Or(l.current(), &fleetv1alpha1.OwedJob{})
	placed := resource.Placed(l.federated.GetSpec())
	for _, member := range l.members {
		if !placed.Has(member.Name) || !member.IsJoined() {
			continue
		}
		absent := l.isStaged() || health.IsBehind(member) || l.end != nil && slices.Contains(l.end.Missed, member.Name)
		if debt, owes := resource.DebtOf(current, member); owes {
			debtors = append(debtors, debt)
		} else if owesEarlier.Has(member.UID) || absent && !l.completed.Has(member.Name) {
			debtors = append(debtors, fleetv1alpha1.OwingMember{Cluster: member.Name, UID: member.UID})
		}
	}
	return debtors
}

// isOlder reports whether an owed Job came before the one that has a name now, and was made at a moment.
func isOlder(owed *fleetv1alpha1.OwedJob, made corev1alpha1.Moment, name string) bool {
	return owed.Spec.Job.Name == name || turn.Compare(owed.Spec.Made, made) < 0
}

// refresh makes an OwedJob say what the Job that has yet to end says.
func (l ledger) refresh(owed *fleetv1alpha1.OwedJob, debtors []fleetv1alpha1.OwingMember, needs []fleetv1alpha1.KeptObject) *fleetv1alpha1.OwedJob {
	spec := &owed.Spec
	spec.Members, spec.Made = slices.Clone(debtors), turn.Changed(l.federated)
	spec.Job = keep(l.federated, namesOf(debtors))
	l.joinRollout(owed)
	spec.Needs = withinRoom(spec.Job, withVanished(l.withSharedAsBefore(owed, needs), spec.Needs))
	if spec.Turn == "" && l.replacesFailure(debtors) {
		spec.Turn = fleetv1alpha1.BeforeWorkloads // The workloads that waited for the failed run wait for this one.
	}
	if l.end != nil {
		spec.Finished = true
		if spec.Rollout != nil {
			l.endStaged(owed)
		} else if l.failedOnItsOwn(debtors) {
			spec.Members = nil
		}
	}
	return owed
}

func (l ledger) replacesFailure(debtors []fleetv1alpha1.OwingMember) bool {
	return slices.ContainsFunc(l.stored(), func(earlier *fleetv1alpha1.OwedJob) bool {
		return earlier != l.current() && slices.ContainsFunc(debtors, func(debt fleetv1alpha1.OwingMember) bool {
			return l.state(earlier, debt.Cluster).Reason == fleetv1alpha1.RunFailed
		})
	})
}

// failedOnItsOwn reports whether a Job ends as a failure that nobody should repeat. If only members that were catching up have
// tried it, it stays owed, so that it holds their workloads. A hook does not, since its tool sees the failure and goes no further.
func (l ledger) failedOnItsOwn(debtors []fleetv1alpha1.OwingMember) bool {
	return len(l.end.Completed) == 0 && (resource.IsHook(l.job) || !namesOf(debtors).HasAll(l.end.Failed...))
}

// revise ends the debts that are paid or void, and takes the states of the others. It returns nil if none is left.
func (l ledger) revise(owed *fleetv1alpha1.OwedJob) *fleetv1alpha1.OwedJob {
	spec := &owed.Spec
	live := l.isLive(spec.Job.UID)
	running := live && !resource.Finished(l.job)
	if !spec.Finished && !running {
		// It was deleted before its end, or its end was shown before the member fell behind.
		if spec.Finished = live && isComplete(l.job.Object); !spec.Finished {
			return nil
		}
	}
	if spec.Release != nil && l.uninstalled.Has(*spec.Release) && isLastOfRelease(owed, l.inNamespace) {
		// Helm leaves a running hook behind. Without these entries it would be owed anew.
		for i := range spec.Members {
			spec.Members[i].Skipped = true
		}
	}

	repeated := l.followRetry(owed)
	// A Job that has yet to end would be owed anew.
	if wanted := l.followRollout(owed); !wanted && !running {
		return nil
	}

	var states []fleetv1alpha1.MemberStatus
	spec.Members = slices.DeleteFunc(spec.Members, func(debt fleetv1alpha1.OwingMember) bool {
		state := l.state(owed, debt.Cluster)
		paid := debt.Skipped || state.Reason == fleetv1alpha1.RunComplete
		superseded, supersedes := l.otherDebts(owed, debt)
		if !l.isMember(debt) || superseded || paid && !running && !supersedes {
			return true
		}
		if state.Reason != "" && !slices.Contains(repeated, debt.Cluster) {
			states = append(states, state)
		}
		return false
	})
	if owed.Status.Members = states; len(spec.Members) == 0 {
		return nil
	}
	return owed
}

// isLastOfRelease reports whether no Job of the same release is owed after this one. An uninstall
// cancels from the last to the first, since a member would start a Job once the one before it had gone.
func isLastOfRelease(owed *fleetv1alpha1.OwedJob, inNamespace []*fleetv1alpha1.OwedJob) bool {
	return !slices.ContainsFunc(inNamespace, func(other *fleetv1alpha1.OwedJob) bool {
		open := slices.ContainsFunc(other.Spec.Members, func(debt fleetv1alpha1.OwingMember) bool { return !debt.Skipped })
		return open && other.Name != owed.Name && ptr.Equal(other.Spec.Release, owed.Spec.Release) && runsAfter(other, owed)
	})
}

// runsAfter orders the Jobs of a release by their age, with the post- hooks last.
func runsAfter(a, b *fleetv1alpha1.OwedJob) bool {
	if post := a.Spec.Turn == fleetv1alpha1.AfterWorkloads; post != (b.Spec.Turn == fleetv1alpha1.AfterWorkloads) {
		return post
	}
	return cmp.Or(turn.Compare(a.Spec.Made, b.Spec.Made), resource.CompareAge(a, b)) > 0
}

// otherDebts reports whether a member owes a later Job of this name that has finished, and whether it owes an earlier one.
func (l ledger) otherDebts(owed *fleetv1alpha1.OwedJob, debt fleetv1alpha1.OwingMember) (superseded, supersedes bool) {
	for _, other := range l.stored() {
		owes := slices.ContainsFunc(other.Spec.Members, func(d fleetv1alpha1.OwingMember) bool { return d.UID == debt.UID })
		if other.Name == owed.Name || !owes {
			continue
		}
		if l.compareAge(other, owed) < 0 {
			supersedes = true
		} else if l.standsIn(other, debt) {
			superseded = true
		}
	}
	return superseded, supersedes
}

// compareAge orders two OwedJobs of one name. The Job that has the name now is the latest, whatever the clock said.
func (l ledger) compareAge(a, b *fleetv1alpha1.OwedJob) int {
	switch {
	case l.isLive(a.Spec.Job.UID):
		return 1
	case l.isLive(b.Spec.Job.UID):
		return -1
	}
	return cmp.Or(turn.Compare(a.Spec.Made, b.Spec.Made), resource.CompareAge(a, b))
}

func (l ledger) isMember(debt fleetv1alpha1.OwingMember) bool {
	return slices.ContainsFunc(l.members, func(member *corev1alpha1.FederatedCluster) bool {
		return member.Name == debt.Cluster && member.UID == debt.UID && member.DeletionTimestamp == nil
	})
}

// state is how a member's run stands. The stored state holds while the member is silent, and for good once it is Complete.
func (l ledger) state(owed *fleetv1alpha1.OwedJob, member string) (state fleetv1alpha1.MemberStatus) {
	// A new cluster starts afresh the runs that the member's old one left unfinished.
	replaced := slices.ContainsFunc(l.members, func(m *corev1alpha1.FederatedCluster) bool { return m.Name == member && health.JustReplaced(m) })
	if stored, found := resource.StatusOf(owed.Status.Members, member); found && (!replaced || stored.Reason == fleetv1alpha1.RunComplete) {
		state = stored
	}
	if reported, known := l.runs[run{owed.Name, member}]; known && state.Reason != fleetv1alpha1.RunComplete {
		state = reported
	}
	if l.isLive(owed.Spec.Job.UID) && l.completed.Has(member) && state.Reason != fleetv1alpha1.RunComplete {
		state = fleetv1alpha1.MemberStatus{Reason: fleetv1alpha1.RunComplete}
	}
	state.Cluster = member
	return state
}

func namesOf(debtors []fleetv1alpha1.OwingMember) sets.Set[string] {
	names := sets.New[string]()
	for _, debt := range debtors {
		names.Insert(debt.Cluster)
	}
	return names
}

func isComplete(job map[string]any) bool {
	return health.Checker{Kind: resource.JobKind}.Check(job).State == health.Complete
}

// completedIn returns the members whose last report of a Job was that it is complete.
func completedIn(collected corev1alpha1.GenericCollectedStatus, federated corev1alpha1.GenericFederatedObject) sets.Set[string] {
	members := sets.New[string]()
	// The record of an earlier Job of the name may be on its way out.
	if !metav1.IsControlledBy(collected, federated) {
		return members
	}
	for _, report := range collected.GetStatus().Clusters {
		if isComplete(resource.Decode(report.CollectedFields.Raw)) {
			members.Insert(report.Cluster)
		}
	}
	return members
}
