package decide

import (
	"cmp"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide/schedule"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// narrowingAnnotations choose members in place of the policy.
var narrowingAnnotations = []string{corev1alpha1.PlacementsAnnotation, corev1alpha1.ClusterSelectorAnnotation, corev1alpha1.AffinityAnnotation}

// scope is what says which members an object may go to.
type scope struct {
	binding     corev1alpha1.Binding
	annotations map[string]string
}

func scopeOf(federated corev1alpha1.GenericFederatedObject) scope {
	spec := federated.GetSpec()
	return scope{orZero(cmp.Or(spec.LostBinding, spec.Binding)), federated.GetAnnotations()}
}

// isOwn reports whether the object itself says where it goes, and not only its namespace.
func (s scope) isOwn() bool {
	narrowed := slices.ContainsFunc(narrowingAnnotations, func(key string) bool { return s.annotations[key] != "" })
	return s.binding.Via == corev1alpha1.BoundByLabel || (s.binding.Policy != nil && narrowed)
}

// same reports whether both allow the same members, whichever of them each is given.
func (s scope) same(other scope) bool {
	return ptr.Equal(s.binding.Policy, other.binding.Policy) &&
		!slices.ContainsFunc(narrowingAnnotations, func(key string) bool { return s.annotations[key] != other.annotations[key] })
}

// sentBy returns the members that an object has from a binding with the wanted scope: its own, or
// that of a workload which it follows, as a ServiceAccount or an Ingress may.
func (f *federation) sentBy(wanted, own scope, spec *corev1alpha1.GenericFederatedObjectSpec) sets.Set[string] {
	members := sets.New[string]()
	if wanted.same(own) {
		members = placedUnled(spec)
	}
	for _, named := range spec.Follows {
		if leader := f.world.Federated(resource.LeaderRef(named)); leader != nil && wanted.same(scopeOf(leader)) {
			maps.Copy(members, placedUnled(leader.GetSpec()))
		}
	}
	return members
}

// placedUnled returns an object's members, except those where it is only because it follows another.
func placedUnled(spec *corev1alpha1.GenericFederatedObjectSpec) sets.Set[string] {
	led := resource.PlacedBy(spec, corev1alpha1.FollowerController).Difference(union(ownMembers(spec)))
	return resource.Placed(spec).Difference(led)
}

// confineSecret keeps a Secret with a binding of its own from following a workload beyond it.
func (f *federation) confineSecret(found *leaders, own placement, binding *corev1alpha1.Binding) {
	secret := scope{*binding, f.source.GetAnnotations()}
	if f.ref.GroupKind != resource.SecretKind || len(found.members) == 0 || !secret.isOwn() {
		return
	}
	// It also stays with a workload in a member that its policy allows and has only passed over, as in a drain.
	allowed, followed := own.allMembers(), resource.PlacedBy(f.previous, corev1alpha1.FollowerController)
	for _, entry := range orZero(own.decision).Members {
		if followed.Has(entry.Cluster) && entry.Reason != schedule.ReasonNotInPlacement && entry.Reason != schedule.ReasonLabelsMismatch {
			allowed.Insert(entry.Cluster)
		}
	}
	for _, leader := range f.world.Needing(f.ref) {
		maps.Copy(allowed, f.sentBy(secret, scopeOf(leader), leader.GetSpec()).Intersection(found.members[resource.SourceRef(leader)]))
	}

	// An earlier release let it follow anywhere. Those copies get no new data, and go when the user says so.
	beyond := sets.New[string]()
	if f.stored != nil && scopeOf(f.stored).isOwn() && !f.rebalanceOrdered() {
		beyond = followed.Difference(union(ownMembers(f.previous))).Difference(allowed).Intersection(union(found.members))
	}
	if own.stalled || len(own.allMembers()) == 0 {
		// A binding that cannot be followed, as after a typo, takes it from no member.
		beyond = followed.Difference(allowed)
	} else if len(beyond) > 0 {
		f.problem(schedule.ProblemAwaitsRebalance, "It followed a workload to %s, beyond its own binding, and gets no edits there. Widen the binding, or remove it there with \"flotilla rebalance %s\".",
			memberNames(beyond), f.ref.Argument())
	}
	for ref, members := range found.members {
		found.members[ref] = members.Intersection(allowed.Union(beyond))
	}
	found.edited, found.frozen = found.edited.Intersection(allowed).Difference(own.frozen), found.frozen.Union(beyond)
}

// rebalanceOrdered reports whether the source asks for a rebalance that no stored decision has seen.
func (f *federation) rebalanceOrdered() bool {
	token := f.source.GetAnnotations()[corev1alpha1.RebalanceAnnotation]
	return token != "" && token != f.storedAnnotation(corev1alpha1.RebalanceAnnotation)
}

// checkSecrets reports the Secrets that an object needs in members where their own bindings do not let them go.
func (f *federation) checkSecrets(spec *corev1alpha1.GenericFederatedObjectSpec, members sets.Set[string], binding corev1alpha1.Binding) {
	for _, need := range spec.Needs {
		ref := resource.NeedRef(need)
		if ref.GroupKind != resource.SecretKind {
			continue
		}
		secret := f.world.Federated(ref)
		if secret == nil || !scopeOf(secret).isOwn() {
			continue
		}
		allowed := resource.Placed(secret.GetSpec()).Union(f.sentBy(scopeOf(secret), scope{binding, f.source.GetAnnotations()}, spec))
		if lacking := NeededAmong(need, members).Difference(allowed); len(lacking) > 0 {
			f.problem(ReasonSecretNotAllowed, "It needs Secret %s in %s, but that Secret has a binding of its own, which does not send it there. Widen that binding, or keep this object away.",
				need.Name, memberNames(lacking))
		}
	}
}
