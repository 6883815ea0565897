package view

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/decide/override"
	"github.com/flotilla-sh/flotilla/controllers/message"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

func policyRef(policy corev1alpha1.GenericPropagationPolicy) Ref {
	kind := "PropagationPolicy"
	if policy.GetNamespace() == "" {
		kind = "Cluster" + kind
	}
	return refTo(corev1alpha1.Kind(kind), policy.GetNamespace(), policy.GetName())
}

func (s *state) policy(ref Ref) corev1alpha1.GenericPropagationPolicy {
	for _, policy := range s.policies {
		if policyRef(policy) == ref {
			return policy
		}
	}
	return nil
}

// strangers are the names in a policy that no member has.
func (s *state) strangers(policy corev1alpha1.GenericPropagationPolicy) []Problem {
	var problems []Problem
	for _, placement := range policy.GetSpec().Placements {
		if s.memberNamed[placement.Cluster] == nil {
			problems = append(problems, Problem{Warning, policyRef(policy), "", decide.ReasonUnknownMember,
				fmt.Sprintf("Policy %s names %q, which is not a member.%s", policy.GetName(), placement.Cluster, message.Hint(placement.Cluster, s.chosen(nil)))})
		}
	}
	return problems
}

// deferred runs the hub's decision again, to learn which changes the policy keeps from moving anything.
func (h *Hub) deferred(ctx context.Context, s *state, o *object, source *unstructured.Unstructured, policy corev1alpha1.GenericPropagationPolicy) []string {
	if policy == nil || source.GetName() == "" || s.types[o.groupKind()] == nil {
		return nil
	}
	world := &decide.Snapshot{
		Clusters: s.members, Namespaces: s.namespaceMap(), Types: s.types, Profiles: map[string]*corev1alpha1.SchedulingProfile{},
		PropagationPolicies: map[types.NamespacedName]*corev1alpha1.PropagationPolicySpec{{Namespace: policy.GetNamespace(), Name: policy.GetName()}: policy.GetSpec()},
		Sources:             map[resource.Ref]*unstructured.Unstructured{o.source(): source},
		Objects:             map[resource.Ref]corev1alpha1.GenericFederatedObject{o.source(): o.federated},
	}
	if name := policy.GetSpec().SchedulingProfile; name != "" {
		world.Profiles[name] = &corev1alpha1.SchedulingProfile{}
		if h.client.Get(ctx, client.ObjectKey{Name: name}, world.Profiles[name]) != nil {
			return nil // a missing one is among the object's problems
		}
	}
	world.Index()
	// Only the hub knows when a failover is due, so here none is.
	now := time.Now()
	result, _ := decide.Federate(ctx, world, decide.Settings{Now: now, HubStarted: now, FailoverAfter: time.Hour}, o.source())
	return result.Deferred
}

// overrideLines runs the rules again, because the hub stores their patches but not their origin.
func (h *Hub) overrideLines(ctx context.Context, s *state, o *object) []string {
	template, err := o.spec.TemplateObject()
	if err != nil || o.spec.Binding == nil {
		return nil
	}
	var lines []string
	world := &decide.Snapshot{OverridePolicies: map[types.NamespacedName]*corev1alpha1.OverridePolicySpec{}}
	for _, named := range o.spec.Binding.OverridePolicies {
		var policy corev1alpha1.GenericOverridePolicy = &corev1alpha1.OverridePolicy{}
		if named.Namespace == "" {
			policy = &corev1alpha1.ClusterOverridePolicy{}
		}
		key := client.ObjectKey{Namespace: named.Namespace, Name: named.Name}
		if err := h.client.Get(ctx, key, policy); err != nil {
			lines = append(lines, fmt.Sprintf("%s %s cannot be read: %v", named.Kind, named.Name, err))
			continue
		}
		world.OverridePolicies[key] = policy.GetSpec()
	}
	policies, _ := decide.OverridePolicies(world, o.source(), o.federated.GetLabels(), o.spec.Binding.OverridePolicies)

	var changes []string
	where := map[string][]string{}
	for _, name := range o.placed {
		if s.memberNamed[name] == nil {
			continue
		}
		result, _ := override.Patches(template, policies, s.memberNamed[name]) // a failure is among the object's problems
		for _, applied := range result.Applied {
			change := fmt.Sprintf("%s %s, overrideRules[%d] (%s) changes %s", applied.PolicyKind, applied.PolicyName, applied.Rule, applied.Overrider, applied.Path)
			if where[change] == nil {
				changes = append(changes, change)
			}
			where[change] = append(where[change], name)
		}
	}
	for _, change := range changes {
		lines = append(lines, fmt.Sprintf("%s in %s.", change, few(slices.Compact(where[change]))))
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

func (s *state) namespaceMap() map[string]*corev1.Namespace {
	byName := map[string]*corev1.Namespace{}
	for _, namespace := range s.namespaces {
		byName[namespace.Name] = namespace
	}
	return byName
}
