package decide

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide/schedule"
	"github.com/flotilla-sh/flotilla/controllers/message"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// schedule places an object by its propagation policy.
func (f *federation) schedule(ctx context.Context, binding corev1alpha1.Binding) {
	in, ok := f.schedulingInput(binding)
	if !ok {
		f.stall()
		return
	}
	outcome, err := schedule.Decide(ctx, in)
	if skipped, ok := errors.AsType[skippedWebhook](err); ok {
		f.result.SkippedWebhook = string(skipped)
		f.stall()
		return
	}
	if err != nil {
		f.result.Retry = err
		f.schedulingFailed(err)
		f.stall()
		return
	}
	if f.misnamed(*binding.Policy, outcome) {
		f.stall()
		return
	}

	f.leads = !in.Policy.DisableFollowerScheduling
	f.spec.Problems = append(f.spec.Problems, outcome.Problems...)
	f.reportUnknown(*binding.Policy, outcome.Unknown)
	f.result.Deferred = outcome.Deferred
	f.recheckAt(outcome.RecheckAt)
	if outcome.AppliedMigration != "" {
		f.notes[corev1alpha1.AppliedMigrationConfigurationAnnotation] = outcome.AppliedMigration
	}

	target := chosen(outcome.Decision)
	if len(target) == 0 && len(resource.PlacedBy(f.previous, corev1alpha1.PlacementController)) > 0 && len(outcome.Problems) > 0 {
		// The scheduler knows nothing of where a Placement ran this before the policy took over.
		f.keepOwn()
		return
	}
	f.spec.Decision = outcome.Decision
	f.place(corev1alpha1.SchedulerController, sets.KeySet(target))
	f.handOver(target)
}

func (f *federation) schedulingInput(binding corev1alpha1.Binding) (schedule.Input, bool) {
	named := *binding.Policy
	policy := f.world.PropagationPolicy(named.Namespace, named.Name)
	if policy == nil {
		f.spec.Problems = append(f.spec.Problems, missing(ReasonPolicyNotFound, named, f.world))
		return schedule.Input{}, false
	}
	if binding.Via == corev1alpha1.BoundByNamespace && f.config.Spec.PathDefinition.ReplicasSpec == "" {
		// A namespace's default covers every kind, so Divide is no mistake here.
		policy = policy.DeepCopy()
		policy.SchedulingMode = corev1alpha1.SchedulingModeDuplicate
	}

	in := schedule.Input{
		Source: f.source, Type: f.config, PolicyKind: named.Kind, PolicyName: named.Name, Policy: policy,
		Members: f.world.Members(), Previous: f.previous.Decision, Migration: f.estimate(policy),
		AppliedMigration: f.storedAnnotation(corev1alpha1.AppliedMigrationConfigurationAnnotation),
		Now:              f.settings.Now, HubStarted: f.settings.HubStarted, FailoverAfter: f.settings.FailoverAfter,
	}
	if _, travelling := f.travellingCRD(); travelling {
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
			if webhook != nil && f.settings.SkipWebhooks {
				webhook = skippedWebhook(plugin)
			}
			if webhook != nil {
				in.Webhooks[plugin] = webhook
			}
		}
	}
	return in, true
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
		if served := member.Status.APIResourceTypes; !slices.Contains(served, f.config.Spec.SourceType) {
			assumed[i] = new(*member)
			assumed[i].Status.APIResourceTypes = append(slices.Clip(served), f.config.Spec.SourceType)
		}
	}
	return assumed
}

// stall keeps the members that were chosen last, and holds back edits.
func (f *federation) stall() {
	f.stalled = true
	f.leads = f.storedAnnotation(corev1alpha1.EnableFollowerSchedulingAnnotation) == "true"
	for _, key := range []string{corev1alpha1.AppliedMigrationConfigurationAnnotation, corev1alpha1.AutoMigrationInfoAnnotation} {
		if value := f.storedAnnotation(key); value != "" {
			f.notes[key] = value
		}
	}
	f.keepOwn()
}

func (f *federation) keepOwn() {
	f.spec.Decision, f.spec.Held = f.previous.Decision, f.previous.Held
	for _, controller := range []string{corev1alpha1.SchedulerController, corev1alpha1.PlacementController, resource.HandoverController} {
		f.place(controller, resource.PlacedBy(f.previous, controller))
	}
	for _, group := range f.previous.Overrides {
		if group.Controller == corev1alpha1.SchedulerController {
			f.addOverrides(group)
		}
	}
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

// patchReplicas gives each member its share.
func (f *federation) patchReplicas(running shares) {
	group := corev1alpha1.OverrideWithController{Controller: corev1alpha1.SchedulerController}
	path := "/" + strings.ReplaceAll(f.config.Spec.PathDefinition.ReplicasSpec, ".", "/")
	for _, name := range sets.List(sets.KeySet(running)) {
		if running[name] == nil || f.member(name) == nil {
			continue
		}
		count, _ := json.Marshal(*running[name]) // A number always encodes.
		group.Override = append(group.Override, corev1alpha1.ClusterReferenceWithPatches{
			Cluster: name, Patches: []corev1alpha1.OverridePatch{{Op: "replace", Path: path, Value: apiextensionsv1.JSON{Raw: count}}},
		})
	}
	f.addOverrides(group)
}
