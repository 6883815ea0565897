package decide

import (
	"cmp"

	"k8s.io/apimachinery/pkg/util/sets"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide/schedule"
	"github.com/flotilla-sh/flotilla/controllers/placement/record"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// lookahead holds what one decision has worked out about its leaders' next decisions. A thousand leaders may share a policy.
type lookahead struct {
	checks map[labelCheckKey]*schedule.LabelCheck
	frozen map[resource.Ref]sets.Set[string]
	units  map[resource.Ref]*corev1alpha1.RolloutMembership
	// outOfLocation has the answers of outOfLocation, by namespace.
	outOfLocation map[string][]string
}

// labelCheckKey is everything about a leader that its schedule.LabelCheck depends on.
type labelCheckKey struct {
	policy                              corev1alpha1.PolicyReference
	via                                 corev1alpha1.BindingSource
	config                              *corev1alpha1.FederatedTypeConfig
	selector, affinity, awaitsRebalance string
}

func (f *federation) startLookahead() {
	if f.ahead == nil {
		f.ahead = &lookahead{
			checks: map[labelCheckKey]*schedule.LabelCheck{}, frozen: map[resource.Ref]sets.Set[string]{},
			units: map[resource.Ref]*corev1alpha1.RolloutMembership{}, outOfLocation: map[string][]string{},
		}
	}
}

// nextDecision returns the inputs of a leader's next decision, or nil if its source or its kind has gone or is going.
func (f *federation) nextDecision(leader corev1alpha1.GenericFederatedObject) *federation {
	ref := resource.SourceRef(leader)
	next := &federation{
		world: f.world, settings: f.settings, ref: ref, config: f.world.Type(ref.GroupKind), source: f.world.Source(ref),
		stored: leader, previous: leader.GetSpec(), annotations: map[string]string{}, ahead: f.ahead,
	}
	if next.config == nil || next.source == nil || next.source.GetDeletionTimestamp() != nil {
		return nil
	}
	return next
}

// membershipAhead returns the unit that a leader is in, or will be by its next decision. After rollout
// is switched on, a follower may be decided before its leader, and an edit must not slip through meanwhile.
func (f *federation) membershipAhead(leader corev1alpha1.GenericFederatedObject) *corev1alpha1.RolloutMembership {
	f.startLookahead()
	ref := resource.SourceRef(leader)
	if known, ok := f.ahead.units[ref]; ok || leader.GetSpec().Rollout != nil {
		return cmp.Or(leader.GetSpec().Rollout, known)
	}
	// Noting this first ends any circle of leaders.
	f.ahead.units[ref] = nil
	if next := f.nextDecision(leader); next != nil && resource.Generated(leader) {
		binding := Bind(f.world, next.source)
		f.ahead.units[ref] = next.membership(binding, nil, next.findLeaders(binding))
	}
	return f.ahead.units[ref]
}

// frozenAhead returns the members where a leader is frozen, or will be by its next decision. After a member
// is relabelled, a follower may be decided before its leader, and an edit must not slip through meanwhile.
func (f *federation) frozenAhead(leader corev1alpha1.GenericFederatedObject) sets.Set[string] {
	f.startLookahead()
	ref, spec := resource.SourceRef(leader), leader.GetSpec()
	if known, ok := f.ahead.frozen[ref]; ok {
		return known
	}
	stored := resource.Frozen(spec)
	// Noting this first ends any circle of leaders.
	f.ahead.frozen[ref] = stored

	unmatched := f.unmatchedAhead(leader)
	if len(spec.Follows) == 0 {
		return stored.Insert(unmatched...)
	}
	// The leader follows others in turn, as a ServiceAccount does.
	next := f.nextDecision(leader)
	// One that is being deleted stops following too, but that freezes nothing.
	if next == nil {
		return stored.Insert(unmatched...)
	}
	own := placement{frozen: stored.Clone().Insert(unmatched...)}
	f.ahead.frozen[ref] = stored.Union(next.frozenMembers(spec, own, next.findLeaders(orZero(spec.Binding)), true))
	return f.ahead.frozen[ref]
}

// unmatchedAhead returns the members whose labels have stopped matching a leader's policy or Location since its last decision.
func (f *federation) unmatchedAhead(leader corev1alpha1.GenericFederatedObject) []string {
	binding, decision := orZero(leader.GetSpec().Binding), leader.GetSpec().Decision
	if binding.Via == corev1alpha1.BoundByPlacement {
		return f.outOfLocation(binding.Namespace)
	}
	if binding.Policy == nil || decision == nil {
		return nil
	}
	named, annotations := *binding.Policy, leader.GetAnnotations()
	key := labelCheckKey{
		policy: named, via: binding.Via, config: f.world.Type(resource.SourceRef(leader).GroupKind),
		selector: annotations[corev1alpha1.ClusterSelectorAnnotation], affinity: annotations[corev1alpha1.AffinityAnnotation],
		awaitsRebalance: annotations[corev1alpha1.AwaitsRebalanceAnnotation],
	}
	if f.ahead.checks[key] == nil {
		policy := f.world.PropagationPolicy(named.Namespace, named.Name)
		if policy == nil || key.config == nil {
			return nil
		}
		in := schedule.Input{PolicyKind: named.Kind, PolicyName: named.Name, Policy: policyFor(policy, binding, key.config), Members: f.world.Members()}
		if policy.SchedulingProfile != "" {
			in.Profile = f.world.Profile(policy.SchedulingProfile)
		}
		f.ahead.checks[key] = schedule.NewLabelCheck(in, annotations)
	}
	return f.ahead.checks[key].Unmatched(decision)
}

// outOfLocation returns the members that have a Placement's namespace, and whose labels have stopped matching its Location.
func (f *federation) outOfLocation(name string) []string {
	members, known := f.ahead.outOfLocation[name]
	if namespace := f.world.Namespace(name); !known && namespace != nil {
		for cluster, entry := range record.Of(namespace) {
			if member := f.member(cluster); member != nil && entry.Unmatched(member) {
				members = append(members, cluster)
			}
		}
		f.ahead.outOfLocation[name] = members
	}
	return members
}
