package owed

import (
	"cmp"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide/revision"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

const (
	// recordLead is how much sooner the hub may see the end of a Helm release than its edits.
	recordLead = 3 * time.Second
	// unrecordedRelease is how long after a hook's end its release may still make edits, if no record tells.
	unrecordedRelease = time.Minute
)

// isStaged reports whether the Job that has the name now goes through stages. Every member then owes it, and runs it in its turn.
func (l ledger) isStaged() bool {
	return l.federated != nil && l.federated.GetSpec().Rollout != nil
}

// rolloutOf returns the FleetRollout that an owed Job goes through, or nil.
func (l ledger) rolloutOf(owed *fleetv1alpha1.OwedJob) *fleetv1alpha1.FleetRollout {
	if unit, staged := resource.UnitOfOwed(owed); staged {
		return l.hub.Rollout(unit)
	}
	return nil
}

func (l ledger) turnOf(owed *fleetv1alpha1.OwedJob, debt fleetv1alpha1.OwingMember) revision.JobTurn {
	i := slices.IndexFunc(l.members, func(member *corev1alpha1.FederatedCluster) bool { return member.UID == debt.UID })
	if i < 0 {
		return revision.JobDue
	}
	return revision.TurnOfOwed(l.hub, l.members[i], owed)
}

// joinRollout notes the unit of a Job that has yet to end.
func (l ledger) joinRollout(owed *fleetv1alpha1.OwedJob) {
	mark, spec := l.federated.GetSpec().Rollout, &owed.Spec
	switch {
	case mark == nil:
		spec.Rollout = nil
	case spec.Rollout == nil:
		spec.Rollout = &fleetv1alpha1.OwedRollout{Policy: mark.Policy, Hook: mark.Hook, Exempt: l.origin.neverOwed, ReleaseVersion: l.origin.pendingVersion}
		if l.origin.neverOwed {
			spec.Release = nil // The uninstall that it may be part of must not cancel it.
		}
	default:
		spec.Rollout.Policy = mark.Policy
	}
}

// endStaged notes how a staged Job ends on the hub. A failure stays stored, since it fails the member's turn even once the Job has gone.
func (l ledger) endStaged(owed *fleetv1alpha1.OwedJob) {
	kept := owed.Spec.Rollout
	kept.Failed = len(l.end.Failed) > 0 && (kept.Hook || len(l.end.Completed) == 0)
	// After any other hook's failure, its tool makes none of the edits that it was for.
	if kept.Exempt || kept.Failed && kept.Hook && owed.Spec.Turn != fleetv1alpha1.AfterWorkloads {
		owed.Spec.Members = nil
	}
}

// followRollout brings what an OwedJob says of its rollout up to date. It reports false if nobody is ever to run the Job.
func (l ledger) followRollout(owed *fleetv1alpha1.OwedJob) (wanted bool) {
	unit, staged := resource.UnitOfOwed(owed)
	if !staged {
		// A hook that belongs to its moment may have been stored anew just before its end was shown.
		return owed.Spec.Rollout == nil
	}
	kept, rollout := owed.Spec.Rollout, l.rolloutOf(owed)
	entry, assigned := revision.JobEntry(rollout, owed.Spec.Job.UID)
	if revision.LeftStages(l.hub, owed) {
		owed.Spec.Rollout = nil
		return !kept.Failed && !kept.ReleaseFailed
	}
	if assigned && len(kept.Workloads) == 0 {
		kept.Workloads = l.workloadsOf(unit)
	}
	if !assigned && kept.Hook && owed.Spec.Finished && kept.ReleaseEnd == nil {
		l.noteReleaseEnd(owed)
	}
	retried := false
	for _, debt := range owed.Spec.Members {
		retried = retried || debt.Retries > 0
		if debt.Retries > 0 && l.state(owed, debt.Cluster).Reason == fleetv1alpha1.RunComplete {
			kept.Failed = false
		}
	}
	kept.Cancelled = entry.Cancelled || kept.Hook && kept.Failed && !retried

	uninstalled := rollout == nil && len(kept.Workloads) > 0 && len(l.hub.InUnit(unit)) == 0
	return !revision.Dropped(entry) && !uninstalled
}

func (l ledger) workloadsOf(unit resource.Ref) (workloads []corev1alpha1.Need) {
	for _, federated := range l.hub.Workloads(unit.Namespace) {
		ref := resource.SourceRef(federated)
		if of, _ := resource.UnitOf(federated); of == unit && ref.GroupKind != resource.JobKind && ref.GroupKind != resource.PVCKind {
			workloads = append(workloads, corev1alpha1.Need{Group: ref.Group, Kind: ref.Kind, Namespace: ref.Namespace, Name: ref.Name})
		}
	}
	slices.SortFunc(workloads, func(a, b corev1alpha1.Need) int {
		return cmp.Compare(resource.NeedRef(a).String(), resource.NeedRef(b).String())
	})
	return workloads
}

// awaitsRelease reports whether Helm's record has yet to tell how the release of an owed hook ends.
func awaitsRelease(owed *fleetv1alpha1.OwedJob) bool {
	kept := owed.Spec.Rollout
	return kept != nil && kept.ReleaseVersion != 0 && kept.ReleaseEnd == nil && owed.Spec.Release != nil
}

func (l ledger) noteReleaseEnd(owed *fleetv1alpha1.OwedJob) {
	kept := owed.Spec.Rollout
	switch status, read := l.releaseStatus[owed.Name]; {
	case !awaitsRelease(owed):
		kept.ReleaseEnd = new(metav1.NewTime(l.now.Add(unrecordedRelease)).Rfc3339Copy())
	case read && !strings.HasPrefix(status, pendingPrefix):
		kept.ReleaseEnd, kept.ReleaseFailed = new(metav1.NewTime(l.now.Add(recordLead)).Rfc3339Copy()), status == statusFailed
	}
}

// retryAsked reports whether a rollout, which may be nil, has carried out a Retry that an owed Job has yet to follow.
func retryAsked(rollout *fleetv1alpha1.FleetRollout, owed *fleetv1alpha1.OwedJob) bool {
	if rollout == nil || rollout.Spec.Request == nil || owed.Spec.Rollout == nil {
		return false
	}
	request := rollout.Spec.Request
	carriedOut := request.ID == rollout.Status.HandledRequest && request.Revision == rollout.Status.Revision
	return request.Action == fleetv1alpha1.ActionRetry && carriedOut && request.ID != owed.Spec.Rollout.HandledRequest
}

// followRetry repeats the failed runs of a revision that is tried again.
func (l ledger) followRetry(owed *fleetv1alpha1.OwedJob) (repeated []string) {
	rollout := l.rolloutOf(owed)
	if !retryAsked(rollout, owed) {
		return nil
	}
	owed.Spec.Rollout.HandledRequest = rollout.Spec.Request.ID
	for i, debt := range owed.Spec.Members {
		if l.state(owed, debt.Cluster).Reason == fleetv1alpha1.RunFailed {
			owed.Spec.Members[i].Retries++
			repeated = append(repeated, debt.Cluster)
		}
	}
	return repeated
}

// standsIn reports whether a later Job of a name settles a member's debt of an earlier one.
// A staged one may yet be rolled back, and the member then needs the earlier one after all.
func (l ledger) standsIn(later *fleetv1alpha1.OwedJob, debt fleetv1alpha1.OwingMember) bool {
	if _, staged := resource.UnitOfOwed(later); !staged {
		return later.Spec.Finished
	}
	rollout := l.rolloutOf(later)
	entry, assigned := revision.JobEntry(rollout, later.Spec.Job.UID)
	good := assigned && entry.Revision <= rollout.Status.GoodRevision && l.turnOf(later, debt) == revision.JobDue
	return later.Spec.Finished && (good || l.state(later, debt.Cluster).Reason == fleetv1alpha1.RunComplete)
}

// withSharedAsBefore keeps the versions of what a Job shares with its unit as they were when it got its revision, so that none is of a later one.
func (l ledger) withSharedAsBefore(owed *fleetv1alpha1.OwedJob, needs []fleetv1alpha1.KeptObject) []fleetv1alpha1.KeptObject {
	if _, assigned := revision.JobEntry(l.rolloutOf(owed), owed.Spec.Job.UID); !assigned {
		return needs
	}
	needs = slices.Clone(needs)
	for i, need := range needs {
		before := slices.IndexFunc(owed.Spec.Needs, func(old fleetv1alpha1.KeptObject) bool { return resource.KeptRef(old) == resource.KeptRef(need) })
		if before >= 0 && resource.SharedWithUnit(need) {
			needs[i] = owed.Spec.Needs[before]
		}
	}
	return needs
}
