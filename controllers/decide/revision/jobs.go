package revision

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide/turn"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// postHookLead is how much sooner the hub may see a post- hook than the edits that came before it. Its time is only known to the second.
const postHookLead = 2 * time.Second

// JobHub is what the hub stores of a unit's Jobs. A lookup returns nil for what does not exist.
type JobHub interface {
	StageHub
	Source(ref resource.Ref) *unstructured.Unstructured
	Federated(ref resource.Ref) corev1alpha1.GenericFederatedObject
	InUnit(unit resource.Ref) []corev1alpha1.GenericFederatedObject
	OwedIn(namespace string) []*fleetv1alpha1.OwedJob
}

// JobStep is what one pass has made of a unit's revisions.
type JobStep struct {
	// Latest is the latest revision, a new one included, or 0.
	Latest int64
	// New says that no stored status names Latest yet, and that it goes through the stages.
	New bool
	// Ends says that the unit has ended, or that this pass has found it uninstalled.
	Ends bool
	// Quiet says that the unit has no edit that is in no revision, not even one that the hub has yet to decide.
	Quiet bool
	Now   time.Time
}

// JobAssignment says which revision each of a unit's Jobs belongs to.
type JobAssignment struct {
	// Jobs is the rollout's next status.jobs.
	Jobs []fleetv1alpha1.RolloutJob
	// HooksWait says that a hook waits for its release's revision.
	HooksWait bool
	// LookAgainIn is 0 unless the mere passing of time will change the answer.
	LookAgainIn time.Duration
}

// unitJob is a Job that is on the hub and has yet to complete there, or that a member owes.
type unitJob struct {
	name string
	uid  types.UID
	hook bool
	// failed says that it has failed on the hub.
	failed bool
	// owed is nil under Divide, and for a moment after the Job is made.
	owed *fleetv1alpha1.OwedJob
}

func (j unitJob) at(revision int64) fleetv1alpha1.RolloutJob {
	return fleetv1alpha1.RolloutJob{Name: j.name, UID: j.uid, Revision: revision}
}

func (j unitJob) indexIn(entries []fleetv1alpha1.RolloutJob) int {
	return slices.IndexFunc(entries, func(entry fleetv1alpha1.RolloutJob) bool { return entry.UID == j.uid })
}

func (j unitJob) dropped() fleetv1alpha1.RolloutJob {
	return fleetv1alpha1.RolloutJob{Name: j.name, UID: j.uid, Cancelled: true}
}

// Dropped reports whether a Job is cancelled for good, so that no retry brings it back.
func Dropped(entry fleetv1alpha1.RolloutJob) bool { return entry.Cancelled && entry.Revision == 0 }

// unitJobs returns a unit's Jobs, sorted by name.
func unitJobs(hub JobHub, unit resource.Ref) (jobs []unitJob) {
	// The sources are read first: a Job's end is shown only once its OwedJob is stored.
	for _, federated := range hub.InUnit(unit) {
		ref := resource.SourceRef(federated)
		if ref.GroupKind != resource.JobKind {
			continue
		}
		if source := hub.Source(ref); source != nil && source.GetUID() == resource.SourceUID(federated) {
			if state := (health.Checker{Kind: resource.JobKind}).Check(source.Object).State; state != health.Complete {
				jobs = append(jobs, unitJob{name: ref.Name, uid: source.GetUID(), hook: federated.GetSpec().Rollout.Hook, failed: resource.Finished(source)})
			}
		}
	}
	for _, owed := range hub.OwedIn(unit.Namespace) {
		jobs = slices.DeleteFunc(jobs, func(job unitJob) bool { return job.uid == owed.Spec.Job.UID && owed.Spec.Rollout != nil })
		if of, _ := resource.UnitOfOwed(owed); of == unit {
			jobs = append(jobs, unitJob{owed.Spec.Job.Name, owed.Spec.Job.UID, owed.Spec.Rollout.Hook, owed.Spec.Rollout.Failed, owed})
		}
	}
	slices.SortFunc(jobs, func(a, b unitJob) int { return cmp.Or(cmp.Compare(a.name, b.name), cmp.Compare(a.uid, b.uid)) })
	return jobs
}

// JobsOwed reports whether a member still owes one of a unit's Jobs.
func JobsOwed(hub JobHub, unit resource.Ref) bool {
	return slices.ContainsFunc(hub.OwedIn(unit.Namespace), func(owed *fleetv1alpha1.OwedJob) bool {
		of, _ := resource.UnitOfOwed(owed)
		return of == unit
	})
}

// NewJobs returns the Jobs that call for a new revision, given a rollout's status.jobs. They are sorted by name.
func NewJobs(hub JobHub, unit resource.Ref, stored []fleetv1alpha1.RolloutJob) (fresh []fleetv1alpha1.RolloutJob) {
	for _, job := range unitJobs(hub, unit) {
		if job.indexIn(stored) < 0 && !job.hook && !job.failed {
			fresh = append(fresh, job.at(0))
		}
	}
	return fresh
}

// AssignJobs brings a rollout's status.jobs up to date.
func AssignJobs(hub JobHub, unit resource.Ref, stored []fleetv1alpha1.RolloutJob, step JobStep) (next JobAssignment) {
	jobs := unitJobs(hub, unit)
	waiting := slices.DeleteFunc(slices.Clone(jobs), func(job unitJob) bool { return !job.hook || job.indexIn(stored) >= 0 })
	for _, job := range jobs {
		i := job.indexIn(stored)
		switch {
		case i >= 0 && (step.Ends || step.New && (stored[i].Cancelled || job.failed)):
			next.Jobs = append(next.Jobs, job.dropped())
		case i >= 0:
			next.Jobs = append(next.Jobs, stored[i])
		case job.failed && job.owed == nil, step.Ends:
		case step.New:
			next.Jobs = append(next.Jobs, job.at(step.Latest))
		case job.hook:
			next.addHook(job, waiting, step)
		}
	}
	return next
}

// addHook gives a hook the latest revision, once it is clear that its release brings no other.
func (a *JobAssignment) addHook(job unitJob, waiting []unitJob, step JobStep) {
	end, known := releaseEnd(job, waiting)
	switch wait := end.Sub(step.Now); {
	case known && wait > 0:
		a.HooksWait, a.LookAgainIn = true, min(wait, cmp.Or(a.LookAgainIn, wait))
	case !known || !step.Quiet:
		a.HooksWait = true
	case job.owed.Spec.Rollout.ReleaseFailed:
		a.Jobs = append(a.Jobs, job.dropped())
	default:
		a.Jobs = append(a.Jobs, job.at(step.Latest))
	}
}

// releaseEnd returns the time by which a hook's release has made all its edits, if that is known.
// The waiting hooks of one release share that time, or a member could run a later one first.
func releaseEnd(job unitJob, waiting []unitJob) (end time.Time, known bool) {
	if job.owed == nil {
		return end, false
	}
	known = true
	var postEnd time.Time
	for _, other := range waiting {
		if other.owed == nil || !sameRelease(job.owed, other.owed) {
			continue
		}
		switch spec := other.owed.Spec; {
		case spec.Turn == fleetv1alpha1.AfterWorkloads:
			// A post- hook comes after the edits.
			if at := spec.Made.Time.Add(postHookLead); turn.Compare(spec.Made, job.owed.Spec.Made) >= 0 && at.After(postEnd) {
				postEnd = at
			}
		case spec.Rollout.ReleaseEnd == nil:
			known = false
		case spec.Rollout.ReleaseEnd.After(end):
			end = spec.Rollout.ReleaseEnd.Time
		}
	}
	if !postEnd.IsZero() {
		return postEnd, true
	}
	return end, known
}

// sameRelease takes all hooks that no record of Helm's accounts for as those of one release.
func sameRelease(a, b *fleetv1alpha1.OwedJob) bool {
	version := a.Spec.Rollout.ReleaseVersion
	return version == b.Spec.Rollout.ReleaseVersion && (version == 0 || ptr.Equal(a.Spec.Release, b.Spec.Release))
}
