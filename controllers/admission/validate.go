package admission

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/admission"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/catalog"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/decide/override"
	"github.com/flotilla-sh/flotilla/controllers/decide/schedule"
	"github.com/flotilla-sh/flotilla/controllers/member/enroll"
	"github.com/flotilla-sh/flotilla/controllers/message"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/controllers/webhook"
)

var specPath = field.NewPath("spec")

// verdict is what can never work, and what may not work yet.
type verdict struct {
	refusals field.ErrorList
	warnings []string
}

// checkOwnKind checks the objects that configure the hub. h is nil while the hub starts.
func checkOwnKind(ctx context.Context, h *hub, a admission.Attributes, object *unstructured.Unstructured) ([]string, error) {
	// What is stored already must stay editable, if only to be relabelled or deleted.
	if old, ok := a.GetOldObject().(*unstructured.Unstructured); ok && equality.Semantic.DeepEqual(old.Object["spec"], object.Object["spec"]) {
		return nil, nil
	}

	var v verdict
	var err error
	switch strings.TrimPrefix(a.GetKind().Kind, "Cluster") {
	case "PropagationPolicy":
		v, err = check(ctx, h, object, propagationPolicy)
	case "OverridePolicy":
		v, err = check(ctx, h, object, overridePolicy)
	case "SchedulingProfile":
		v, err = check(ctx, h, object, profile)
	case "SchedulerPluginWebhookConfiguration":
		v, err = check(ctx, h, object, func(_ context.Context, _ *hub, config *corev1alpha1.SchedulerPluginWebhookConfiguration) verdict {
			return verdict{refusals: webhook.Validate(config)}
		})
	case "FederatedCluster":
		if !byHub(a) {
			v, err = check(ctx, h, object, cluster)
		}
	case "FederatedTypeConfig":
		v, err = check(ctx, h, object, typeConfig)
	case "FederatedObject":
		if !byHub(a) {
			v, err = check(ctx, h, object, federatedObject)
		}
	}
	if len(v.refusals) > 0 {
		return nil, apierrors.NewInvalid(a.GetKind().GroupKind(), object.GetName(), v.refusals)
	}
	return v.warnings, err
}

func check[T any](ctx context.Context, h *hub, object *unstructured.Unstructured, rule func(context.Context, *hub, *T) verdict) (verdict, error) {
	typed, err := decode[T](object)
	if err != nil {
		return verdict{}, err
	}
	return rule(ctx, h, typed), nil
}

func propagationPolicy(ctx context.Context, h *hub, policy *corev1alpha1.PropagationPolicy) verdict {
	v := verdict{refusals: schedule.Validate(&policy.Spec, specPath)}
	if spec := policy.Spec; spec.SchedulingMode == corev1alpha1.SchedulingModeDuplicate {
		if spec.AutoMigration != nil {
			v.warnings = append(v.warnings, "spec.autoMigration moves replicas, so it has no effect under Duplicate.")
		}
		if spec.Failover != nil && spec.MaxClusters == nil {
			v.warnings = append(v.warnings, "spec.failover has no effect under Duplicate without maxClusters, since every member has a copy already.")
		}
	}
	if h == nil {
		return v
	}
	for i, placement := range policy.Spec.Placements {
		v.warnings = append(v.warnings, h.unknownMember(specPath.Child("placement").Index(i), placement.Cluster)...)
	}
	if name := policy.Spec.SchedulingProfile; name != "" && (&preview{hub: h, ctx: ctx}).Profile(name) == nil {
		v.warnings = append(v.warnings, fmt.Sprintf("spec.schedulingProfile: there is no SchedulingProfile %q, so nothing is scheduled by this policy yet.%s",
			name, message.Hint(name, h.Names(catalog.ProfileKind.Kind, ""))))
	}
	return v
}

func overridePolicy(_ context.Context, h *hub, policy *corev1alpha1.OverridePolicy) verdict {
	v := verdict{refusals: override.Validate(&policy.Spec, specPath)}
	for i, rule := range policy.Spec.OverrideRules {
		if h == nil || rule.TargetClusters == nil {
			continue
		}
		for _, name := range rule.TargetClusters.Clusters {
			v.warnings = append(v.warnings, h.unknownMember(specPath.Child("overrideRules").Index(i).Child("targetClusters"), name)...)
		}
	}
	return v
}

func (h *hub) unknownMember(path *field.Path, name string) []string {
	var names []string
	for _, member := range h.Members() {
		names = append(names, member.Name)
	}
	if slices.Contains(names, name) {
		return nil
	}
	return []string{fmt.Sprintf("%s: there is no member %q.%s", path, name, message.Hint(name, names))}
}

func profile(ctx context.Context, h *hub, profile *corev1alpha1.SchedulingProfile) verdict {
	v := verdict{refusals: schedule.ValidateProfile(&profile.Spec, specPath), warnings: schedule.ProfileWarnings(&profile.Spec)}
	if h == nil {
		return v
	}
	known := append(schedule.PluginNames(), h.Names(catalog.WebhookKind.Kind, "")...)
	for _, name := range decide.EnabledPlugins(&profile.Spec) {
		if !slices.Contains(known, name) && h.live.Get(ctx, client.ObjectKey{Name: name}, &corev1alpha1.SchedulerPluginWebhookConfiguration{}) != nil {
			v.warnings = append(v.warnings, fmt.Sprintf("spec.plugins: %q is neither a built-in plugin nor a webhook, so scheduling with this profile fails.%s",
				name, message.Hint(name, known)))
		}
	}
	return v
}

func cluster(_ context.Context, _ *hub, member *corev1alpha1.FederatedCluster) verdict {
	spec := member.Spec
	if spec.Connection != corev1alpha1.ConnectionAgent {
		return verdict{}
	}
	var v verdict
	if member.Annotations[enroll.KeyAnnotation] == "" {
		v.warnings = append(v.warnings, "An agent creates its own FederatedCluster, and cannot take over this one. Delete it, and run flotilla agent.")
	}
	if spec.APIEndpoint != "" || spec.SecretRef.Name != "" || spec.Insecure || spec.UseServiceAccountToken {
		v.warnings = append(v.warnings, "apiEndpoint, secretRef, insecure and useServiceAccount have no effect on a member with an agent.")
	}
	return v
}

func typeConfig(_ context.Context, h *hub, config *corev1alpha1.FederatedTypeConfig) verdict {
	var v verdict
	source, path := config.Spec.SourceType, specPath.Child("sourceType")
	if source.Group == corev1alpha1.GroupName {
		v.refusals = append(v.refusals, field.Invalid(path.Child("group"), source.Group, "the hub's own kinds cannot be propagated"))
	}
	if scopes := []string{"Namespaced", "Cluster"}; !slices.Contains(scopes, string(source.Scope)) {
		v.refusals = append(v.refusals, field.NotSupported(path.Child("scope"), source.Scope, scopes))
	}
	for name, value := range map[string]string{"version": source.Version, "kind": source.Kind, "pluralName": source.PluralName} {
		if value == "" {
			v.refusals = append(v.refusals, field.Required(path.Child(name), ""))
		}
	}
	if h == nil {
		return v
	}
	if rival := h.Type(config.GVK().GroupKind()); rival != nil && rival.Name != config.Name {
		v.warnings = append(v.warnings, fmt.Sprintf("FederatedTypeConfig %s covers %s already, so this one has no effect. Edit or delete that one.", rival.Name, source.Kind))
	}
	return v
}

func federatedObject(_ context.Context, h *hub, federated *corev1alpha1.FederatedObject) verdict {
	var v verdict
	head, path := resource.TemplateHead(federated), specPath.Child("template")
	if head.APIVersion == "" || head.Kind == "" || head.Name == "" {
		v.refusals = append(v.refusals, field.Required(path, "an object with apiVersion, kind and metadata.name"))
	}
	if head.Namespace != "" && head.Namespace != federated.Namespace {
		v.refusals = append(v.refusals, field.Invalid(path.Child("metadata", "namespace"), head.Namespace, "must be the federated object's own namespace"))
	}
	if labels := federated.Labels; !resource.Generated(federated) &&
		(len(federated.Spec.Follows) > 0 || labels[corev1alpha1.PropagationPolicyNameLabel]+labels[corev1alpha1.ClusterPropagationPolicyNameLabel] != "") {
		v.warnings = append(v.warnings, "A federated object without a source goes where spec.placements says; policy labels and spec.follows have no effect on it.")
	}
	if h == nil {
		return v
	}
	ref := resource.SourceRef(federated)
	if rival := h.Federated(ref); rival != nil && rival.GetName() != federated.Name {
		v.refusals = append(v.refusals, field.Forbidden(path, fmt.Sprintf("%s stands for %s already", rival.GetName(), ref)))
	}
	if h.Type(ref.GroupKind) == nil {
		v.warnings = append(v.warnings, notEnabled(ref.GroupKind))
	}
	return v
}
