package decide

import (
	"cmp"
	"maps"
	"slices"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// membership returns the unit whose stages the source's changes go through, or nil if they go everywhere at once.
// lost is the binding that the source has lost, if any. joining is left to the caller.
func (f *federation) membership(binding corev1alpha1.Binding, lost *corev1alpha1.Binding, leaders leaders) *corev1alpha1.RolloutMembership {
	if (f.previous.Rollout == nil && !f.world.AnyRollout()) || f.whyExempt() != "" {
		return nil
	}
	kept, own := f.keptMembership(), f.ownUnit(binding)
	led, onlyJobs := f.leadersUnit(leaders, kept)
	// Nobody has chosen to take such a source out of its unit, and to do so would send its latest version to every member.
	unchosen := lost != nil || leaders.lostBinding != nil || f.policyMissing(binding) || (binding.Via == "" && len(leaders.members) == 0)

	var unit *corev1alpha1.RolloutMembership
	switch {
	case unchosen && kept != nil:
		return kept
	case binding.Via == corev1alpha1.BoundByLabel && f.stages(binding.Policy):
		unit = cmp.Or(own, led, kept)
	default:
		unit = cmp.Or(led, own)
	}
	if unit == nil {
		return f.outlastLeaders(kept, binding, leaders)
	}
	hook := resource.IsHook(f.source) || (led != nil && onlyJobs && !f.hasPods())
	return &corev1alpha1.RolloutMembership{Namespace: unit.Namespace, Policy: unit.Policy, Hook: hook}
}

// outlastLeaders keeps a source with a binding of its own in the unit of the leaders that it has lost, for as long
// as some member holds another version. Their pods may still use it there, and the present version has not passed.
func (f *federation) outlastLeaders(kept *corev1alpha1.RolloutMembership, binding corev1alpha1.Binding, leaders leaders) *corev1alpha1.RolloutMembership {
	if kept == nil || kept.Hook || len(leaders.members) > 0 || !sameBinding(binding, orZero(f.previous.Binding)) {
		return nil
	}
	for member := range resource.Placed(f.previous).Difference(resource.Frozen(f.previous)) {
		if held, _ := f.world.HeldBy(member, f.stored); held != f.stored {
			return kept
		}
	}
	return nil
}

// whyExempt is a clause that says why the source is in no unit whatever binds it, or "" if it may be in one.
func (f *federation) whyExempt() string {
	isJob := f.ref.GroupKind == resource.JobKind
	switch {
	case f.source.GetAnnotations()[corev1alpha1.RolloutAnnotation] == corev1alpha1.RolloutImmediate:
		return "it is annotated " + corev1alpha1.RolloutAnnotation + ": " + corev1alpha1.RolloutImmediate
	case f.ref.GroupKind == resource.NamespaceKind:
		return "namespaces are never staged"
	case resource.IsDeleteOrTestHook(f.source):
		return "it is a delete or test hook"
	case f.dryRun():
		return "it is a dry run"
	case isJob && len(resource.ReferencedLeaders(f.source, f.config)) > 0:
		return "it is a run of a CronJob"
	case isJob && f.previous.Rollout == nil && f.hasCopies():
		return "the Job was sent before it had any"
	}
	return ""
}

// hasCopies reports whether the stored decision has sent the source anywhere.
func (f *federation) hasCopies() bool {
	return len(f.previous.Placements) > 0 && !resource.DryRun(f.stored)
}

// stages reports whether a policy, which may be nil, exists and has a rollout.
func (f *federation) stages(named *corev1alpha1.PolicyReference) bool {
	return named != nil && orZero(f.world.PropagationPolicy(named.Namespace, named.Name)).Rollout != nil
}

func (f *federation) policyMissing(binding corev1alpha1.Binding) bool {
	return binding.Policy != nil && f.world.PropagationPolicy(binding.Policy.Namespace, binding.Policy.Name) == nil
}

// canHoldUnit reports whether a namespace is the source's own, or another in which a FleetRollout can be stored.
func (f *federation) canHoldUnit(name string) bool {
	if name == "" || name == f.ref.Namespace {
		return name != ""
	}
	namespace := f.world.Namespace(name)
	return namespace != nil && namespace.DeletionTimestamp == nil
}

// ownUnit returns the unit of the source's own binding, or nil.
func (f *federation) ownUnit(binding corev1alpha1.Binding) *corev1alpha1.RolloutMembership {
	namespace := cmp.Or(binding.Namespace, f.ref.Namespace, f.source.GetAnnotations()[resource.HelmReleaseNamespaceAnnotation])
	if !f.stages(binding.Policy) || !f.canHoldUnit(namespace) {
		return nil
	}
	return &corev1alpha1.RolloutMembership{Namespace: namespace, Policy: *binding.Policy}
}

// keptMembership returns the stored membership, unless the user has taken rollout out of its policy or deleted its namespace.
func (f *federation) keptMembership() *corev1alpha1.RolloutMembership {
	stored := f.previous.Rollout
	if stored == nil || !f.canHoldUnit(stored.Namespace) {
		return nil
	}
	if policy := f.world.PropagationPolicy(stored.Policy.Namespace, stored.Policy.Name); policy != nil && policy.Rollout == nil {
		return nil
	}
	kept := *stored
	kept.Joining = stored.Joining && !f.world.Joined(f.stored)
	return &kept
}

// leadersUnit returns the stored unit if some leader is still in it, or else the leaders' first by name.
// onlyJobs says that the source has leaders, and that all are Jobs or hooks.
func (f *federation) leadersUnit(leaders leaders, kept *corev1alpha1.RolloutMembership) (unit *corev1alpha1.RolloutMembership, onlyJobs bool) {
	units := map[resource.Ref]*corev1alpha1.RolloutMembership{}
	onlyJobs = len(leaders.members) > 0
	for _, ref := range slices.SortedFunc(maps.Keys(leaders.members), compareRefs) {
		theirs := kept // A leader without a federated object still runs as it did.
		if leader := f.world.Federated(ref); leader != nil {
			theirs = f.membershipAhead(leader)
		}
		if theirs != nil {
			units[unitRef(theirs)] = theirs
		}
		onlyJobs = onlyJobs && (ref.GroupKind == resource.JobKind || orZero(theirs).Hook)
	}
	switch {
	case len(units) == 0:
		return nil, onlyJobs
	case kept != nil && units[unitRef(kept)] != nil:
		return kept, onlyJobs
	}
	return units[slices.MinFunc(slices.Collect(maps.Keys(units)), compareRefs)], onlyJobs
}

func unitRef(membership *corev1alpha1.RolloutMembership) resource.Ref {
	return resource.UnitRef(membership.Namespace, membership.Policy)
}

// whyUnstaged is Result.Unstaged for a source that is in no unit.
func (f *federation) whyUnstaged(binding corev1alpha1.Binding, leaders leaders) string {
	if !f.world.AnyRollout() {
		return ""
	}
	if f.stages(binding.Policy) {
		return cmp.Or(f.whyExempt(), UnstagedWithoutNamespace)
	}
	if led, _ := f.leadersUnit(leaders, nil); led != nil {
		return f.whyExempt()
	}
	return ""
}

// UnstagedWithoutNamespace is the one Result.Unstaged that the user may not have meant.
const UnstagedWithoutNamespace = "it is cluster-scoped, and no namespace, Helm release or staged object takes it along"
