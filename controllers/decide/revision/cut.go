package revision

import (
	"maps"
	"slices"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// The annotations of a FleetRevision.
const (
	// EndedAnnotation is on a unit's last revision once the unit has ended. Objects that come back start afresh.
	EndedAnnotation = "flotilla.sh/ended"
	// CommonAnnotation is on the good revision while no member is ahead of it, so that a deleted FleetRollout can be made again.
	CommonAnnotation = "flotilla.sh/common"
)

// Step is what a unit's objects call for.
type Step int

// The steps.
const (
	// StepNone says that the latest revision has all there is.
	StepNone Step = iota
	// StepBaseline stores what the members hold already. It does not wait for quiet.
	StepBaseline
	// StepRevise makes a revision that goes through the stages.
	StepRevise
	// StepUninstall makes a last revision of the hooks, Jobs, storage and CRDs that are left, which no gate holds up.
	StepUninstall
	// StepEnd ends the unit.
	StepEnd
	// StepFoldHooks puts the present hooks in the latest revision, or in the first, once their release has ended.
	StepFoldHooks
)

// Pending is the difference between a unit's objects and its latest revision.
type Pending struct {
	Step Step
	// Fingerprint changes with each further edit.
	Fingerprint string
	// AwaitsHook says that only hooks have changed so far, and that the rest of their release waits for a hook Job.
	AwaitsHook bool
}

// Pending says what the unit's objects call for, once its revisions are as Amended returns them.
func (u *Unit) Pending() Pending {
	next, jobs := u.next(), NewJobs(u.hub, u.ref, u.status.Jobs)
	edits, hooks := cutDifferences(u.listed, next)
	var step Step
	switch {
	case u.isEmpty():
		step = StepEnd
	case (u.HasEnded() || (len(u.Stored) == 0 && u.status.Revision == 0)) && len(u.joining()) > 0:
		step = StepBaseline
	case len(edits) > 0 && len(jobs) == 0 && u.isUninstalled(next):
		step = StepUninstall
	case len(edits) > 0 || len(jobs) > 0:
		step = StepRevise
	case len(hooks) > 0:
		step = StepFoldHooks
	}
	var digests []string
	for _, ref := range slices.Concat(edits, hooks) {
		digests = append(digests, ref.String(), next[ref].entry.Digest)
	}
	isNoHook := func(ref resource.Ref) bool {
		now, stays := next[ref]
		return !now.entry.Hook && (stays || !u.listed[ref].entry.Hook)
	}
	awaitsHook := step == StepRevise && len(jobs) == 0 && !slices.ContainsFunc(edits, isNoHook) && u.runsHook()
	return Pending{Step: step, Fingerprint: resource.Digest(step, digests, jobs), AwaitsHook: awaitsHook}
}

// next returns what a revision that is made now lists.
func (u *Unit) next() map[resource.Ref]listing {
	next := maps.Clone(u.present)
	for ref := range u.carried {
		next[ref] = u.listed[ref]
	}
	return next
}

func (u *Unit) joining() map[resource.Ref]listing {
	joining := maps.Clone(u.present)
	maps.DeleteFunc(joining, func(_ resource.Ref, now listing) bool { return !now.federated.GetSpec().Rollout.Joining })
	return joining
}

// cutDifferences returns the objects that differ between two lists, sorted, with the hooks that no workload uses apart.
func cutDifferences(before, after map[resource.Ref]listing) (edits, hooks []resource.Ref) {
	isContent := func(ref resource.Ref, listings map[resource.Ref]listing) bool {
		objects := make([]fleetv1alpha1.RevisionObject, 0, len(listings))
		for _, l := range listings {
			objects = append(objects, l.entry)
		}
		return IsContent(objects, ref)
	}
	add := func(ref resource.Ref, l listing) {
		if l.entry.Hook && !isContent(ref, before) && !isContent(ref, after) {
			hooks = append(hooks, ref)
		} else {
			edits = append(edits, ref)
		}
	}
	for ref, now := range after {
		if before[ref].entry.Digest != now.entry.Digest {
			add(ref, now)
		}
	}
	for ref, was := range before {
		if _, stays := after[ref]; !stays {
			add(ref, was)
		}
	}
	slices.SortFunc(edits, listingOrder)
	slices.SortFunc(hooks, listingOrder)
	return edits, hooks
}

// isEmpty reports whether nothing is left to stage. A Job that has left the hub may still have stages to go, unless it went with its application.
func (u *Unit) isEmpty() bool {
	for ref := range u.carried {
		if !u.wentWithItsKind(ref) {
			return false
		}
	}
	if len(u.present) > 0 || u.unlistable {
		return false
	}
	return u.HasEnded() || u.hadApplication() || !JobsOwed(u.hub, u.ref)
}

// isUninstalled reports whether the next revision would be the first without the unit's application.
func (u *Unit) isUninstalled(next map[resource.Ref]listing) bool {
	for ref, l := range next {
		if !outlastsUninstall(l.entry) && !u.wentWithItsKind(ref) {
			return false
		}
	}
	for ref, was := range u.listed {
		if _, stays := next[ref]; !stays && !outlastsUninstall(was.entry) && !u.departed.Has(ref) {
			return true
		}
	}
	return false
}

func (u *Unit) hadApplication() bool {
	return u.Latest != nil && slices.ContainsFunc(u.Latest.Spec.Objects, func(entry fleetv1alpha1.RevisionObject) bool { return !outlastsUninstall(entry) })
}

// wentWithItsKind reports whether an object is of a custom kind that has lost its type config, as when its CRD is deleted.
func (u *Unit) wentWithItsKind(ref resource.Ref) bool {
	return resource.MayHaveCRD(ref.GroupKind) && u.hub.Type(ref.GroupKind) == nil
}

// outlastsUninstall reports whether an object is of a sort that tools leave behind.
func outlastsUninstall(entry fleetv1alpha1.RevisionObject) bool {
	kind := resource.RevisionRef(entry).GroupKind
	return entry.Hook || resource.IsStorage(kind) || kind == resource.CRDKind
}

// Draft returns the revision that a step makes. That of StepFoldHooks is the latest one, amended, if there is one.
func (u *Unit) Draft(step Step) *fleetv1alpha1.FleetRevision {
	listings := u.next()
	if step == StepFoldHooks && u.Latest != nil {
		_, hooks := cutDifferences(u.listed, listings)
		folded := maps.Clone(u.listed)
		for _, ref := range hooks {
			delete(folded, ref)
			if now, stays := listings[ref]; stays {
				folded[ref] = now
			}
		}
		return withListings(u.Latest, folded)
	}

	number := u.status.Revision + 1
	if newest := u.newest(); newest != nil {
		number = max(number, newest.Spec.Revision+1)
	}
	draft := &fleetv1alpha1.FleetRevision{
		ObjectMeta: metav1.ObjectMeta{Namespace: u.ref.Namespace, Name: resource.ObjectName(u.ref.Name, strconv.FormatInt(number, 10))},
		Spec:       fleetv1alpha1.FleetRevisionSpec{Policy: u.policy, Revision: number, Salt: u.salt, Baseline: step == StepBaseline || step == StepUninstall},
	}
	if step == StepBaseline {
		return withListings(draft, u.joining())
	}
	for _, job := range NewJobs(u.hub, u.ref, u.status.Jobs) {
		draft.Spec.Jobs = append(draft.Spec.Jobs, job.UID)
	}
	return withListings(draft, listings)
}
