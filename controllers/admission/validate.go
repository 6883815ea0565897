package admission

import (
	"context"
	"fmt"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/admission"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/admission/typed"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/decide/override"
	"github.com/flotilla-sh/flotilla/controllers/decide/schedule"
	"github.com/flotilla-sh/flotilla/controllers/decide/stages"
	"github.com/flotilla-sh/flotilla/controllers/kinds"
	"github.com/flotilla-sh/flotilla/controllers/member/access"
	"github.com/flotilla-sh/flotilla/controllers/message"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/controllers/webhook"
)

var specPath = field.NewPath("spec")

// coreValidator validates the objects of the hub's core API group. Its state is nil while the hub starts.
type coreValidator struct{ state *hubState }

func (v coreValidator) validate(ctx context.Context, a admission.Attributes, o admission.ObjectInterfaces) error {
	if kind := strings.TrimPrefix(a.GetKind().Kind, "Cluster"); byHub(a) && (kind == "FederatedObject" || kind == "FederatedCluster") {
		return nil
	}
	// A stored object must stay editable even if its spec is no longer valid, if only to be relabelled.
	object := a.GetObject().(*unstructured.Unstructured)
	if old, ok := a.GetOldObject().(*unstructured.Unstructured); ok && equality.Semantic.DeepEqual(old.Object["spec"], object.Object["spec"]) {
		return nil
	}
	core := corev1alpha1.Resource
	return admission.NewChainHandler(
		typed.Validating(v.propagationPolicy, core("propagationpolicies"), core("clusterpropagationpolicies")),
		typed.Validating(v.overridePolicy, core("overridepolicies"), core("clusteroverridepolicies")),
		typed.Validating(v.federatedObject, core("federatedobjects"), core("clusterfederatedobjects")),
		typed.Validating(v.profile, core("schedulingprofiles")),
		typed.Validating(v.webhook, core("schedulerpluginwebhookconfigurations")),
		typed.Validating(v.cluster, core("federatedclusters")),
		typed.Validating(v.typeConfig, core("federatedtypeconfigs")),
	).Validate(ctx, a, o)
}

func (v coreValidator) propagationPolicy(ctx context.Context, r *typed.Request[corev1alpha1.PropagationPolicy]) error {
	spec := &r.Object.Spec
	r.Errors = append(schedule.Validate(spec, specPath), stages.Validate(spec.Rollout, specPath.Child("rollout"))...)
	if spec.SchedulingMode == corev1alpha1.SchedulingModeDuplicate {
		if spec.AutoMigration != nil {
			r.Warnf("spec.autoMigration moves replicas, so it has no effect under Duplicate.")
		}
		if spec.Failover != nil && spec.MaxClusters == nil {
			r.Warnf("spec.failover has no effect under Duplicate without maxClusters, since every member has a copy already.")
		}
	}
	if v.state == nil {
		return nil
	}
	for i, placement := range spec.Placements {
		r.Warnings = append(r.Warnings, v.unknownMembers(specPath.Child("placement").Index(i), placement.Cluster)...)
	}
	r.Warnings = append(r.Warnings, stages.Warnings(spec, v.state.Members(), specPath.Child("rollout"))...)
	if name := spec.SchedulingProfile; name != "" && (&preview{hubState: v.state, ctx: ctx}).Profile(name) == nil {
		r.Warnf("spec.schedulingProfile: there is no SchedulingProfile %q, so nothing is scheduled by this policy yet.%s",
			name, message.Hint(name, v.state.Names("SchedulingProfile", "")))
	}
	if len(r.Errors) == 0 {
		r.Warnings = append(r.Warnings, v.state.policyWriteWarnings(ctx, r)...)
	}
	return nil
}

func (v coreValidator) overridePolicy(_ context.Context, r *typed.Request[corev1alpha1.OverridePolicy]) error {
	r.Errors = override.Validate(&r.Object.Spec, specPath)
	for i, rule := range r.Object.Spec.OverrideRules {
		if v.state != nil && rule.TargetClusters != nil {
			r.Warnings = append(r.Warnings, v.unknownMembers(specPath.Child("overrideRules").Index(i).Child("targetClusters"), rule.TargetClusters.Clusters...)...)
		}
	}
	return nil
}

func (v coreValidator) unknownMembers(path *field.Path, names ...string) (warnings []string) {
	var known []string
	for _, member := range v.state.Members() {
		known = append(known, member.Name)
	}
	for _, name := range names {
		if !slices.Contains(known, name) {
			warnings = append(warnings, fmt.Sprintf("%s: there is no member %q.%s", path, name, message.Hint(name, known)))
		}
	}
	return warnings
}

func (v coreValidator) profile(ctx context.Context, r *typed.Request[corev1alpha1.SchedulingProfile]) error {
	spec := &r.Object.Spec
	r.Errors, r.Warnings = schedule.ValidateProfile(spec, specPath), schedule.ProfileWarnings(spec)
	if v.state == nil {
		return nil
	}
	known := append(schedule.PluginNames(), v.state.Names("SchedulerPluginWebhookConfiguration", "")...)
	for _, name := range decide.EnabledPlugins(spec) {
		if !slices.Contains(known, name) && v.state.live.Get(ctx, client.ObjectKey{Name: name}, &corev1alpha1.SchedulerPluginWebhookConfiguration{}) != nil {
			r.Warnf("spec.plugins: %q is neither a built-in plugin nor a webhook, so scheduling with this profile fails.%s", name, message.Hint(name, known))
		}
	}
	return nil
}

func (coreValidator) webhook(_ context.Context, r *typed.Request[corev1alpha1.SchedulerPluginWebhookConfiguration]) error {
	r.Errors = webhook.Validate(r.Object)
	return nil
}

func (coreValidator) cluster(_ context.Context, r *typed.Request[corev1alpha1.FederatedCluster]) error {
	spec := &r.Object.Spec
	if spec.Connection != corev1alpha1.ConnectionAgent {
		return nil
	}
	if r.Object.Annotations[access.AgentKeyAnnotation] == "" {
		r.Warnf("An agent creates its own FederatedCluster, and cannot take over this one unless it has the output of: flotilla kubeconfig --join --replace %s", r.Object.Name)
	}
	if spec.APIEndpoint != "" || spec.SecretRef.Name != "" || spec.Insecure || spec.UseServiceAccountToken {
		r.Warnf("apiEndpoint, secretRef, insecure and useServiceAccount have no effect on a member with an agent.")
	}
	return nil
}

func (v coreValidator) typeConfig(ctx context.Context, r *typed.Request[corev1alpha1.FederatedTypeConfig]) error {
	source, path := r.Object.Spec.SourceType, specPath.Child("sourceType")
	if source.Group == corev1alpha1.GroupName || source.Group == fleetv1alpha1.GroupName {
		r.Errors = append(r.Errors, field.Invalid(path.Child("group"), source.Group, "the hub's own kinds cannot be propagated"))
	}
	if scopes := []string{"Namespaced", "Cluster"}; !slices.Contains(scopes, string(source.Scope)) {
		r.Errors = append(r.Errors, field.NotSupported(path.Child("scope"), source.Scope, scopes))
	}
	for name, value := range map[string]string{"version": source.Version, "kind": source.Kind, "pluralName": source.PluralName} {
		if value == "" {
			r.Errors = append(r.Errors, field.Required(path.Child(name), ""))
		}
	}
	templates := r.Object.Spec.PathDefinition.PodTemplates
	for i, template := range templates {
		if slices.Contains(strings.Split(template, "."), "") || strings.ContainsAny(template, "[]{}$, ") {
			r.Errors = append(r.Errors, field.Invalid(specPath.Child("pathDefinition", "podTemplates").Index(i), template,
				"must be a dotted path, with * for every entry of a list or a map, such as spec.workers.*.template"))
		}
	}
	if len(templates) > 0 && !r.Object.IsNamespaced() {
		r.Warnf("spec.pathDefinition.podTemplates has no effect on a cluster-scoped kind, since what pods use is in a namespace.")
	}
	if v.state == nil {
		return nil
	}
	crd := &apiextensionsv1.CustomResourceDefinition{}
	if len(templates) > 0 && len(r.Errors) == 0 && v.state.live.Get(ctx, client.ObjectKey{Name: resource.CRDRef(r.Object).Name}, crd) == nil {
		r.Warnings = append(r.Warnings, kinds.PodTemplateMistakes(r.Object, crd)...)
	}
	if inForce := v.state.Type(r.Object.GVK().GroupKind()); inForce != nil && inForce.Name != r.Object.Name {
		r.Warnf("FederatedTypeConfig %s covers %s already, so this one has no effect. Edit or delete that one.", inForce.Name, source.Kind)
	}
	return nil
}

func (v coreValidator) federatedObject(_ context.Context, r *typed.Request[corev1alpha1.FederatedObject]) error {
	federated := r.Object
	head, path := resource.TemplateHead(federated), specPath.Child("template")
	if head.APIVersion == "" || head.Kind == "" || head.Name == "" {
		r.Errors = append(r.Errors, field.Required(path, "an object with apiVersion, kind and metadata.name"))
	}
	if head.Namespace != "" && head.Namespace != federated.Namespace {
		r.Errors = append(r.Errors, field.Invalid(path.Child("metadata", "namespace"), head.Namespace, "must be the federated object's own namespace"))
	}
	if !resource.Generated(federated) && federated.Spec.Rollout != nil {
		r.Errors = append(r.Errors, field.Forbidden(specPath.Child("rollout"), "only an object with a source and a policy can be staged"))
	}
	namesPolicy := federated.Labels[corev1alpha1.PropagationPolicyNameLabel] != "" || federated.Labels[corev1alpha1.ClusterPropagationPolicyNameLabel] != ""
	if !resource.Generated(federated) && (namesPolicy || len(federated.Spec.Follows) > 0) {
		r.Warnf("A federated object without a source goes where spec.placements says; policy labels and spec.follows have no effect on it.")
	}
	if v.state == nil {
		return nil
	}
	ref := resource.SourceRef(federated)
	if existing := v.state.Federated(ref); existing != nil && existing.GetName() != federated.Name {
		r.Errors = append(r.Errors, field.Forbidden(path, fmt.Sprintf("%s stands for %s already", existing.GetName(), ref)))
	}
	if v.state.Type(ref.GroupKind) == nil {
		r.Warnings = append(r.Warnings, NotEnabled(ref.GroupKind))
	}
	return nil
}
