package rollout

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"sync"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/catalog"
	"github.com/flotilla-sh/flotilla/controllers/decide/revision"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// reviser turns the edits of units into stored revisions. It must not be called for one unit twice at once.
type reviser struct {
	catalog *catalog.Catalog
	hub     client.Client
	// federating reports whether sources in a namespace wait for a decision. It may be nil.
	federating func(namespace string) bool
	// units holds a *unitMemory for each unit.
	units sync.Map
}

// unitMemory is what a restart loses at no cost but another wait for quiet.
type unitMemory struct {
	revision.Memory
	burst burst
	// tidied identifies the state in which tidy last found nothing to do.
	tidied string
}

// revised is a unit with its revisions up to date.
type revised struct {
	// Rollout is the stored one. It is nil if there is no such unit, or its namespace is being deleted.
	Rollout *fleetv1alpha1.FleetRollout
	// Status is the rollout's, with collecting, jobs and the history's entries brought up to date.
	Status fleetv1alpha1.FleetRolloutStatus
	// Latest is nil while the first revision is being collected.
	Latest *fleetv1alpha1.FleetRevision
	// Baseline says that Latest goes to every member at once, and is good as it stands.
	Baseline bool
	// SameAsGood says that Latest is new, returns to the good revision's content, and brings no Job but hooks.
	SameAsGood bool
	// Ended says that no member is to have a revision any more.
	Ended bool
	// Problem says why the revisions cannot be brought up to date. Those that are stored go on through the stages.
	Problem string
	// Again is when to look again, or 0.
	Again time.Duration

	// empty says that the unit has ended, and nothing has come back.
	empty bool
}

func (r *revised) lookAgainIn(wait time.Duration) {
	if wait > 0 {
		r.Again = min(wait, cmp.Or(r.Again, wait))
	}
}

// revise stores what a unit's objects call for. The catalog has seen all that its result names.
func (r *reviser) revise(ctx context.Context, ref resource.Ref) (got revised, err error) {
	// 1. Read the unit. The namespace's deletion takes its rollout, revisions and templates along.
	if namespace := r.catalog.Namespace(ref.Namespace); namespace != nil && namespace.DeletionTimestamp != nil {
		r.units.Delete(ref)
		return got, nil
	}
	memory := r.memoryOf(ref)
	unit := revision.Survey(r.catalog, ref, &memory.Memory)
	if got.Rollout = r.catalog.Rollout(ref); got.Rollout == nil {
		if unit.Pending().Step == revision.StepEnd {
			return got, r.remove(ctx, ref, nil)
		}
		if got.Rollout, err = r.createRollout(ctx, ref, unit.Policy()); got.Rollout == nil {
			return revised{Again: refusedRetry}, err
		}
	}

	// 2. Amend the stored revisions, and take the next step once the edits have settled.
	pass := &revisePass{reviser: r, ref: ref, memory: memory, unit: unit, got: &got}
	if err := pass.store(ctx); isLag(err) {
		got.lookAgainIn(lagRetry)
	} else if err != nil {
		got.Problem = fmt.Sprintf("Edits get no revision, and so reach no member: %v.", err)
		got.lookAgainIn(refusedRetry)
	}

	// 3. Say what the stages are to go by.
	pass.report()
	return got, nil
}

func (r *reviser) memoryOf(ref resource.Ref) *unitMemory {
	memory, found := r.units.Load(ref)
	if !found {
		memory = &unitMemory{Memory: revision.Memory{Salt: rand.Text()}}
		r.units.Store(ref, memory)
	}
	return memory.(*unitMemory)
}

// revisePass is one call of revise.
type revisePass struct {
	*reviser
	ref    resource.Ref
	memory *unitMemory
	// unit is read again after each write.
	unit *revision.Unit
	got  *revised
}

func (p *revisePass) survey() { p.unit = revision.Survey(p.catalog, p.ref, &p.memory.Memory) }

// store makes the writes that are due.
func (p *revisePass) store(ctx context.Context) error {
	if err := p.createTemplates(ctx, p.unit.MissingTemplates(p.unit.Stored...)); err != nil {
		return err
	}
	// An edit may be what makes room again, so one that cannot be amended holds up the next only for the longest burst.
	var unamended error
	if amended := p.unit.Amended(); len(amended) > 0 {
		unamended = p.storeRevisions(ctx, p.unit, amended...)
		if p.survey(); isLag(unamended) {
			return unamended
		}
	}

	// The stages must learn of each revision, so the next waits for a status that names the last.
	pending, status := p.pending(), &p.got.Rollout.Status
	unnamed := p.unit.Latest != nil && p.unit.Latest.Spec.Revision > status.Revision
	if pending.Step == revision.StepNone || (pending.Step == revision.StepEnd && p.hasEnded()) {
		p.memory.burst = burst{}
		return unamended
	}
	wait, err := p.settle(ctx, pending)
	if p.got.lookAgainIn(wait); err != nil || wait > 0 || (unnamed && pending.Step != revision.StepEnd) {
		return cmp.Or(err, unamended)
	}

	defer p.survey()
	if pending.Step != revision.StepEnd {
		err = p.storeRevisions(ctx, p.unit, p.unit.Draft(pending.Step))
	} else if !p.hasEnded() {
		err = p.annotate(ctx, p.unit.Stored[len(p.unit.Stored)-1], revision.EndedAnnotation, true)
	}
	if err == nil {
		p.memory.burst = burst{}
	}
	return cmp.Or(err, unamended)
}

// pending is the unit's, but it also asks for a first revision for hook Jobs whose release has ended without one.
func (p *revisePass) pending() revision.Pending {
	pending := p.unit.Pending()
	if pending.Step == revision.StepNone && p.unit.Latest == nil {
		waitsForOne := func(job fleetv1alpha1.RolloutJob) bool { return job.Revision == 0 && !job.Cancelled }
		if slices.ContainsFunc(p.assignJobs(revision.JobStep{Quiet: true}).Jobs, waitsForOne) {
			pending.Step = revision.StepRevise
		}
	}
	return pending
}

// hasEnded reports whether the end of an empty unit needs no further write.
func (p *revisePass) hasEnded() bool { return len(p.unit.Stored) == 0 || p.unit.HasEnded() }

func (p *revisePass) assignJobs(step revision.JobStep) revision.JobAssignment {
	step.Now = time.Now()
	assignment := revision.AssignJobs(p.catalog, p.ref, p.got.Rollout.Status.Jobs, step)
	p.got.lookAgainIn(assignment.LookAgainIn)
	return assignment
}

// report fills in the result from the revisions that the catalog has.
func (p *revisePass) report() {
	got, step := p.got, p.pending().Step
	got.Status = *got.Rollout.Status.DeepCopy()
	status := &got.Status
	got.empty = step == revision.StepEnd && p.hasEnded()
	got.Ended = got.empty || p.unit.HasEnded()
	status.Collecting = !got.empty && step != revision.StepNone && step != revision.StepFoldHooks

	var good *fleetv1alpha1.FleetRevision
	got.Latest = p.unit.Latest
	for _, stored := range p.unit.Stored {
		if stored.Spec.Revision == status.GoodRevision {
			good = stored
		}
		// A rollout that has been made again first learns what every member has.
		if status.Revision == 0 && p.unit.Latest != nil && stored.Annotations[revision.CommonAnnotation] != "" {
			got.Latest, got.Baseline = stored, true
		}
	}
	if good == nil {
		status.GoodRevision = 0
	}

	jobs := revision.JobStep{Ends: got.empty}
	if latest := got.Latest; latest != nil {
		isNew := latest.Spec.Revision > status.Revision
		got.Baseline = got.Baseline || latest.Spec.Baseline
		got.SameAsGood = isNew && revision.Restores(latest, good)
		jobs.Latest, jobs.New = latest.Spec.Revision, isNew && !got.Baseline
		jobs.Ends = jobs.Ends || (isNew && latest.Spec.Baseline && p.followsApplication(latest))
		jobs.Quiet = !status.Collecting && latest == p.unit.Latest && !p.isFederating(p.ref)
		if !jobs.Quiet && !status.Collecting && p.assignJobs(jobs).HooksWait {
			got.lookAgainIn(lagRetry)
		}
	}
	status.Jobs, status.History = p.assignJobs(jobs).Jobs, p.unit.History(jobs.Latest)
}

// followsApplication tells the last revision of an uninstall from the baseline of a unit that has started afresh.
func (p *revisePass) followsApplication(baseline *fleetv1alpha1.FleetRevision) bool {
	at := slices.Index(p.unit.Stored, baseline)
	return at > 0 && p.unit.Stored[at-1].Annotations[revision.EndedAnnotation] == ""
}
