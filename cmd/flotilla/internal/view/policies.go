package view

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/cmd/flotilla/internal/snapshot"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/decide/override"
	"github.com/flotilla-sh/flotilla/controllers/message"
)

// policyRef names a propagation policy. One without a namespace is cluster-wide.
func policyRef(key types.NamespacedName) Ref {
	if key.Namespace == "" {
		return refTo(corev1alpha1.Kind("ClusterPropagationPolicy"), "", key.Name)
	}
	return refTo(corev1alpha1.Kind("PropagationPolicy"), key.Namespace, key.Name)
}

// unknownMembers has a problem for each name in a propagation policy that no member has. Other kinds have none.
func (s *state) unknownMembers(ref Ref) (problems []Problem) {
	key := types.NamespacedName{Namespace: ref.Namespace, Name: ref.Name}
	if s.PropagationPolicies[key] == nil || policyRef(key) != ref {
		return nil
	}
	for _, placement := range s.PropagationPolicies[key].Placements {
		if s.Member(placement.Cluster) == nil {
			problems = append(problems, Problem{Warning, ref, "", decide.ReasonUnknownMember,
				fmt.Sprintf("Policy %s names %q, which is not a member.%s", ref.Name, placement.Cluster, message.Hint(placement.Cluster, s.MemberNames()))})
		}
	}
	return problems
}

// overrideLines runs the override rules again, because the hub stores their patches but not which rule made each.
func (s *state) overrideLines(world *snapshot.World, o *object) (lines []string) {
	template, err := o.spec.TemplateObject()
	if err != nil || o.spec.Binding == nil {
		return nil
	}
	policies, _ := decide.OverridePolicies(world, o.source(), o.federated.GetLabels(), o.spec.Binding.OverridePolicies)
	if world.Err != nil {
		lines = append(lines, fmt.Sprintf("An override policy cannot be read: %v", world.Err))
	}

	var changes []string
	where := map[string][]string{}
	for _, name := range o.placed {
		if s.Member(name) == nil {
			continue
		}
		result, _ := override.Patches(template, policies, s.Member(name)) // a failure is among the object's problems
		for _, applied := range result.Applied {
			change := fmt.Sprintf("%s %s, overrideRules[%d] (%s) changes %s", applied.PolicyKind, applied.PolicyName, applied.Rule, applied.Overrider, applied.Path)
			if where[change] == nil {
				changes = append(changes, change)
			}
			where[change] = append(where[change], name)
		}
	}
	for _, change := range changes {
		lines = append(lines, fmt.Sprintf("%s in %s.", change, shortList(slices.Compact(where[change]))))
	}
	if len(lines) == 0 && len(policies) > 0 {
		return []string{"No rule changes any copy."}
	}
	return lines
}

// boundTo names the objects that a policy applies to.
func (s *state) boundTo(policy Ref) []string {
	named := corev1alpha1.PolicyReference{Kind: policy.Kind, Namespace: policy.Namespace, Name: policy.Name}
	var names []string
	for _, o := range s.objects {
		if b := o.spec.Binding; b != nil && (b.Policy != nil && *b.Policy == named || slices.Contains(b.OverridePolicies, named)) {
			names = append(names, o.Argument())
		}
	}
	return names
}
