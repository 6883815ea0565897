package owed

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/catalog"
	"github.com/flotilla-sh/flotilla/controllers/decide/revision"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// Standing is how a Job that a member has yet to complete stands there.
type Standing struct {
	Job resource.Ref
	// Revision is the one that the Job belongs to.
	Revision int64
	// Known is false until the member has reported on it.
	Known, Failed bool
	// Message is a sentence that names the Job.
	Message string
}

// Outstanding returns the Jobs that a member must still complete in order to pass the revision that a rollout has given it.
// Those that are skipped, suspended or cancelled are not among them.
func Outstanding(contents *catalog.Catalog, copies Copies, rollout *fleetv1alpha1.FleetRollout, member *corev1alpha1.FederatedCluster) (outstanding []Standing) {
	for _, entry := range rollout.Status.Jobs {
		if revision.TurnByRevision(rollout, member, entry.UID) != revision.JobDue {
			continue
		}
		ref := resource.Ref{GroupKind: resource.JobKind, Namespace: rollout.Namespace, Name: entry.Name}
		// The source is read first: a Job's end is shown only once its OwedJob is stored.
		source, federated, named := contents.Source(ref), contents.Federated(ref), contents.OwedWith(ref)
		standing, open := Standing{}, false
		if i := slices.IndexFunc(named, func(owed *fleetv1alpha1.OwedJob) bool { return owed.Spec.Job.UID == entry.UID }); i >= 0 && (named[i].Spec.Finished || isDebtor(named[i], member)) {
			standing, open = standingOfDebt(copies, rollout, member, named[i])
		} else if source != nil && source.GetUID() == entry.UID && federated != nil && resource.IsPlaced(federated.GetSpec(), member.Name) {
			standing, open = standingOfCopy(copies, member.Name, federated, resource.Finished(source))
		}
		if standing.Job, standing.Revision = ref, entry.Revision; open {
			outstanding = append(outstanding, standing)
		}
	}
	return outstanding
}

func isDebtor(owed *fleetv1alpha1.OwedJob, member *corev1alpha1.FederatedCluster) bool {
	_, found := resource.DebtOf(owed, member)
	return found
}

func standingOfDebt(copies Copies, rollout *fleetv1alpha1.FleetRollout, member *corev1alpha1.FederatedCluster, owed *fleetv1alpha1.OwedJob) (_ Standing, open bool) {
	debt, found := resource.DebtOf(owed, member)
	stored, _ := resource.StatusOf(owed.Status.Members, member.Name)
	// Only the member's own report is of the present try.
	run, known := copies.Run(member.Name, owed)
	name := resource.KeptRef(owed.Spec.Job).KindName()
	switch {
	case !found || debt.Skipped || stored.Reason == fleetv1alpha1.RunComplete || run.Reason == fleetv1alpha1.RunComplete || run.Reason == fleetv1alpha1.RunSuspended:
		return Standing{}, false
	case !known || retryAsked(rollout, owed):
		return Standing{Message: name + " has yet to start."}, true
	case run.Reason == fleetv1alpha1.RunFailed:
		return Standing{Known: true, Failed: true, Message: run.Message}, true
	case run.Reason == fleetv1alpha1.RunRunning:
		return Standing{Known: true, Message: name + " is running."}, true
	case run.Reason != fleetv1alpha1.RunWaiting:
		return Standing{Known: true, Message: run.Message}, true
	}
	// A hook whose failure in the first stage has been put up with is run nowhere else.
	kept := owed.Spec.Rollout
	return Standing{Known: true, Message: strings.TrimSpace(name + " has yet to start. " + run.Message)}, kept == nil || !kept.Hook || !kept.Failed || debt.Retries > 0
}

// standingOfCopy is for a Job that the member does not owe: it is under Divide, or has only just been placed there.
func standingOfCopy(copies Copies, member string, federated corev1alpha1.GenericFederatedObject, ended bool) (_ Standing, open bool) {
	ref := resource.SourceRef(federated)
	seen := copies.State(member, ref, federated)
	if seen.Copy == nil {
		return Standing{Known: seen.Tried, Message: strings.TrimSpace(ref.KindName() + " has yet to start. " + seen.Message)}, !ended
	}
	live := seen.Copy.Decode()
	switch status := (health.Checker{Kind: resource.JobKind}).Check(live.Object); status.State {
	case health.Complete:
		return Standing{}, false
	case health.Failing:
		return Standing{Known: true, Failed: true, Message: fmt.Sprintf("%s has failed: %s", ref.KindName(), cmp.Or(status.Message, "It gives no reason."))}, true
	}
	return Standing{Known: true, Message: ref.KindName() + " is running."}, !resource.Suspended(live)
}

// UnitsOf returns the units that the Jobs of a name are in, whether or not the hub still holds them.
func UnitsOf(contents *catalog.Catalog, job resource.Ref) (units []resource.Ref) {
	if unit, staged := resource.UnitOf(contents.Federated(job)); staged {
		units = append(units, unit)
	}
	for _, owed := range contents.OwedWith(job) {
		if unit, staged := resource.UnitOfOwed(owed); staged && !slices.Contains(units, unit) {
			units = append(units, unit)
		}
	}
	return units
}
