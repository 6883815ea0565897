package decide

import (
	"context"
	"errors"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide/schedule"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/message"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// placeByPolicy asks the scheduler, and keeps the previous members if it cannot decide.
func (f *federation) placeByPolicy(ctx context.Context, binding corev1alpha1.Binding, boundByNamespace bool) placement {
	in, ok := f.schedulingInput(binding, boundByNamespace)
	if !ok {
		return f.stall()
	}
	if running := f.forgottenShares(); len(running) > 0 {
		in = schedule.Recall(in, running)
	}
	in, pins := f.pinToData(in)
	outcome, err := schedule.Decide(ctx, in)
	// Members that have stopped matching get no edits, whether or not the rest can be decided.
	stall := func() placement {
		own := f.stall()
		own.frozen = own.frozen.Union(sets.New(outcome.Unmatched...))
		return own
	}
	if skipped, ok := errors.AsType[schedule.SkippedWebhookError](err); ok {
		f.result.SkippedWebhook = string(skipped)
		return f.stall()
	}
	if err != nil {
		f.result.Retry = err
		f.reportSchedulingFailure(err)
		return stall()
	}
	if f.reportMisnamed(*binding.Policy, outcome) {
		return stall()
	}

	f.problems = append(f.problems, outcome.Problems...)
	f.reportUnknown(*binding.Policy, outcome.Unknown)
	f.result.Deferred = outcome.Deferred
	f.recheckAt(outcome.RecheckAt)
	if outcome.AppliedMigration != "" {
		f.annotations[corev1alpha1.AppliedMigrationConfigurationAnnotation] = outcome.AppliedMigration
	}

	target, leads := chosen(outcome.Decision), !in.Policy.DisableFollowerScheduling
	if len(target) == 0 && len(resource.PlacedBy(f.previous, corev1alpha1.PlacementController)) > 0 && len(outcome.Problems) > 0 {
		// No member fits, and the scheduler cannot keep members that a Placement chose before the policy took over.
		return f.previousPlacement(leads)
	}
	own := placement{
		members: map[string]sets.Set[string]{corev1alpha1.SchedulerController: sets.KeySet(target)}, decision: outcome.Decision, leads: leads,
		frozen: sets.New(outcome.Unmatched...), mayReturn: sets.New[string](),
	}
	own.pinned = slices.DeleteFunc(pins, func(pin corev1alpha1.Pin) bool {
		return !own.members[corev1alpha1.SchedulerController].Has(pin.Cluster)
	})
	for _, entry := range orZero(outcome.Decision).Members {
		member := f.member(entry.Cluster)
		if entry.Reason == schedule.ReasonFailedOver && orZero(in.Policy.Failover).Failback && member != nil && !health.MemberAvailable(member) {
			own.mayReturn.Insert(entry.Cluster)
		}
	}
	return f.withHandover(own, target, binding)
}

// schedulingInput reports false, with a problem, if the policy, its profile or a webhook cannot be had.
func (f *federation) schedulingInput(binding corev1alpha1.Binding, boundByNamespace bool) (schedule.Input, bool) {
	named := *binding.Policy
	policy := f.world.PropagationPolicy(named.Namespace, named.Name)
	if policy == nil {
		f.problems = append(f.problems, missing(ReasonPolicyNotFound, named, f.world))
		return schedule.Input{}, false
	}
	policy = policyFor(policy, binding, f.config)

	in := schedule.Input{
		Source: f.source, Type: f.config, PolicyKind: named.Kind, PolicyName: named.Name, PolicyNamespace: named.Namespace, Policy: policy,
		CopyIn:  func(member string) *unstructured.Unstructured { return f.world.Observe(member, f.ref).Copy },
		Members: f.world.Members(), Previous: f.previous.Decision, Migration: f.estimateCapacity(policy), Undelivered: f.undelivered(),
		AppliedMigration: f.storedAnnotation(corev1alpha1.AppliedMigrationConfigurationAnnotation),
		Now:              f.settings.Now, HubStarted: f.settings.HubStarted, FailoverAfter: f.settings.FailoverAfter, SkipWebhooks: f.settings.SkipWebhooks,
	}
	if boundByNamespace && f.hasPropagatedCRD() {
		in.Members = f.assumeServed(in.Members)
	}
	if name := policy.SchedulingProfile; name != "" {
		if in.Profile = f.world.Profile(name); in.Profile == nil {
			f.problem(ReasonProfileNotFound, "%s names SchedulingProfile %s, which does not exist. Copies stay as they are until it does.%s",
				policyName(named), name, message.Hint(name, f.world.Names("SchedulingProfile", "")))
			return in, false
		}
		in.Webhooks = map[string]schedule.Webhook{}
		for _, plugin := range EnabledPlugins(&in.Profile.Spec) {
			webhook, err := f.world.Webhook(plugin)
			if err != nil {
				f.problem(ReasonSchedulingFailed, "Webhook %s cannot be used, so copies stay as they are: %v.", plugin, err)
				return in, false
			}
			in.Webhooks[plugin] = webhook
		}
	}
	return in, true
}

// undelivered names the members that are behind, and have never received the object.
func (f *federation) undelivered() (members []string) {
	if f.stored == nil {
		return nil
	}
	for _, entry := range f.stored.GetStatus().Clusters {
		if entry.Behind != nil && entry.Behind.Version == health.NeverDelivered {
			members = append(members, entry.Cluster)
		}
	}
	return members
}

// policyFor returns a policy as it applies to a kind. A namespace's default covers every kind, so Divide is no mistake for one without replicas.
func policyFor(policy *corev1alpha1.PropagationPolicySpec, binding corev1alpha1.Binding, config *corev1alpha1.FederatedTypeConfig) *corev1alpha1.PropagationPolicySpec {
	if binding.Via == corev1alpha1.BoundByNamespace && config.Spec.PathDefinition.ReplicasSpec == "" {
		policy = policy.DeepCopy()
		policy.SchedulingMode = corev1alpha1.SchedulingModeDuplicate
	}
	return policy
}

// EnabledPlugins names the plugins that a profile adds.
func EnabledPlugins(profile *corev1alpha1.SchedulingProfileSpec) []string {
	plugins := orZero(profile.Plugins)
	names := sets.New[string]()
	for _, plugin := range slices.Concat(plugins.Filter.Enabled, plugins.Score.Enabled, plugins.Select.Enabled) {
		names.Insert(plugin.Name)
	}
	return sets.List(names)
}

// assumeServed lets a custom resource choose members that lack its API, since its CRD follows it there.
func (f *federation) assumeServed(members []*corev1alpha1.FederatedCluster) []*corev1alpha1.FederatedCluster {
	assumed := make([]*corev1alpha1.FederatedCluster, len(members))
	for i, member := range members {
		assumed[i] = member
		served := member.Status.APIResourceTypes
		if neverSeen := len(served) == 0 && !member.IsReady(); !neverSeen && !slices.Contains(served, f.config.Spec.SourceType) {
			assumed[i] = new(*member)
			assumed[i].Status.APIResourceTypes = append(slices.Clip(served), f.config.Spec.SourceType)
		}
	}
	return assumed
}

// stall repeats the previous placement and the annotations that went with it.
func (f *federation) stall() placement {
	for _, key := range []string{corev1alpha1.AppliedMigrationConfigurationAnnotation, corev1alpha1.AutoMigrationInfoAnnotation} {
		if value := f.storedAnnotation(key); value != "" {
			f.annotations[key] = value
		}
	}
	own := f.previousPlacement(f.storedAnnotation(corev1alpha1.EnableFollowerSchedulingAnnotation) == "true")
	own.stalled = true
	return own
}

// shares maps members to their replicas; nil stands for the whole object.
type shares map[string]*int64

func chosen(decision *corev1alpha1.Decision) shares {
	target := shares{}
	for _, member := range orZero(decision).Members {
		if member.Chosen {
			target[member.Cluster] = member.Replicas
		}
	}
	return target
}

func whole(members sets.Set[string]) shares {
	target := shares{}
	for name := range members {
		target[name] = nil
	}
	return target
}
