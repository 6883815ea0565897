package admission

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/annotation"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/message"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// reviewGroups hold requests that look like objects, and are never stored.
var reviewGroups = []string{"authentication.k8s.io", "authorization.k8s.io"}

const withheldNamed = 6

func isStored(kind schema.GroupKind) bool {
	return !slices.Contains(reviewGroups, kind.Group) && kind.Kind != "Binding"
}

// isBound reports whether a source is propagated on its own account, and not only as another's follower.
func (h *hubState) isBound(source *unstructured.Unstructured) bool {
	isNamespace := source.GroupVersionKind().GroupKind() == resource.NamespaceKind
	return decide.Bind(h, source).Via != "" || (isNamespace && !resource.KeptOnHub(source))
}

// metadataOnly is enough to rule out most objects that are not bound, without the cost of toUnstructured.
func metadataOnly(kind schema.GroupVersionKind, namespace string, object metav1.Object) *unstructured.Unstructured {
	head := &unstructured.Unstructured{}
	head.SetGroupVersionKind(kind)
	head.SetNamespace(namespace)
	head.SetName(object.GetName())
	head.SetLabels(object.GetLabels())
	head.SetAnnotations(object.GetAnnotations())
	head.SetOwnerReferences(object.GetOwnerReferences())
	return head
}

// toUnstructured converts a request's object from the API server's internal type.
func toUnstructured(a admission.Attributes, o admission.ObjectInterfaces, object runtime.Object) (*unstructured.Unstructured, error) {
	if custom, ok := object.(*unstructured.Unstructured); ok {
		return custom, nil
	}
	versioned, err := o.GetObjectConvertor().ConvertToVersion(object, a.GetKind().GroupVersion())
	if err != nil {
		return nil, fmt.Errorf("convert to %s: %w", a.GetKind(), err)
	}
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(versioned)
	if err != nil {
		return nil, fmt.Errorf("read the %s: %w", a.GetKind().Kind, err)
	}
	source := &unstructured.Unstructured{Object: fields}
	source.SetGroupVersionKind(a.GetKind())
	source.SetNamespace(a.GetNamespace())
	return source, nil
}

// validateSource makes the decision that the hub is about to make, and returns its problems as warnings.
func (h *hubState) validateSource(ctx context.Context, a admission.Attributes, o admission.ObjectInterfaces, object metav1.Object) ([]string, error) {
	kind := a.GetKind().GroupKind()
	config := h.Type(kind)
	if config == nil {
		canBeEnabled := isStored(kind) && !resource.HubGroup(kind.Group)
		if canBeEnabled && h.isBound(metadataOnly(a.GetKind(), a.GetNamespace(), object)) {
			return []string{NotEnabled(kind)}, nil
		}
		return nil, nil
	}
	head, before, now := metadataOnly(a.GetKind(), a.GetNamespace(), object), metadataOf(a.GetOldObject()), annotation.Of(object)
	ref := resource.RefOf(head)
	if kind == resource.NamespaceKind {
		return (&preview{hubState: h, ctx: ctx}).namespaceWarnings(ref.Name, before, now), nil
	}
	// An object that is not bound may still have copies, from a binding that this write or an earlier one took away.
	stored, relabelled := h.federatedOf(ref, object), !maps.Equal(before.Labels, now.Labels) || !maps.Equal(before.Annotations, now.Annotations)
	inDoubt := stored != nil && (relabelled || len(stored.GetSpec().Problems) > 0)
	mayTravel := resource.IsAutoscaler(config) || h.isBound(head)
	if !mayTravel && !inDoubt {
		return nil, nil
	}
	source, err := toUnstructured(a, o, a.GetObject())
	if err != nil {
		return nil, err
	}

	world := &preview{hubState: h, ctx: ctx, source: source}
	if decide.Centralized(source, config) {
		return []string{decide.CentralizedUnsupported}, nil
	}
	result, err := decide.Federate(ctx, world, h.currentSettings(), ref)
	if err != nil || result.Object == nil {
		return nil, err
	}
	problems := result.Object.GetSpec().Problems
	if result.SkippedWebhook != "" {
		// Without the webhook's answer, overrides were tried on the stored template and not on this request's.
		problems = slices.DeleteFunc(problems, func(p corev1alpha1.Problem) bool {
			return p.Reason == decide.ReasonOverrideFailed || p.Reason == decide.ReasonOverrideUnmatched
		})
	}
	warnings := slices.Concat(messages(problems), sourceBindingWarnings(ref, before, now, stored, result.Object), autoscalerWarnings(world, source, config))
	if text := decide.DataLeftBehind(stored, result.Object); text != "" {
		warnings = append(warnings, text)
	}
	warnings = slices.Concat(warnings, h.stagingWarnings(source, stored, result), withheldWarnings(source))
	if !mayTravel {
		return warnings, nil
	}
	if stored != nil {
		warnings = append(warnings, scaleWarnings(a, o, result.Object, config, config.Spec.PathDefinition.ReplicasSpec)...)
	}
	if resource.StringAt(source.Object, "spec", "persistentVolumeClaimRetentionPolicy", "whenScaled") == "Delete" {
		warnings = append(warnings, "whenScaled: Delete has no effect on a scale-down from the hub, which deletes no volume claim. Delete unused claims in the members.")
	}
	return warnings, checkSize(source)
}

// checkSize measures the source itself: a decision that cannot be completed holds the stored template instead.
func checkSize(source *unstructured.Unstructured) error {
	template, err := decide.EncodeTemplate(decide.Template(source), apiextensionsv1.JSON{})
	if size := len(template.Raw); size > corev1alpha1.MaxTemplateBytes {
		return apierrors.NewRequestEntityTooLargeError(fmt.Sprintf(
			"%s comes to %d KiB as JSON, and the most that can be propagated is %d KiB; split it", resource.RefOf(source), size>>10, corev1alpha1.MaxTemplateBytes>>10))
	}
	return err
}

// withheldWarnings tells of the values in a source that no copy gets.
func withheldWarnings(source *unstructured.Unstructured) []string {
	withheld := decide.Withheld(source)
	if len(withheld) == 0 {
		return nil
	}
	text := fmt.Sprintf("What is valid in only one cluster is not sent to members, which issue their own: %s.", message.List(withheld, ", ", withheldNamed))
	if source.GroupVersionKind().GroupKind() == resource.SecretKind && slices.Contains(withheld, "data.token") {
		text += " To send this very token, put it in an Opaque Secret."
	}
	return []string{text}
}

func messages(problems []corev1alpha1.Problem) (texts []string) {
	for _, problem := range problems {
		texts = append(texts, problem.Message)
	}
	return texts
}

// NotEnabled is the warning for a bound object whose kind has no type config.
func NotEnabled(kind schema.GroupKind) string {
	return fmt.Sprintf("%s has no FederatedTypeConfig, so this object stays on the hub. Run \"flotilla enable %s\".", kind.Kind, strings.ToLower(kind.String()))
}

// autoscalerWarnings warns of an autoscaler whose target is divided among members.
func autoscalerWarnings(world decide.HubState, source *unstructured.Unstructured, config *corev1alpha1.FederatedTypeConfig) []string {
	if !resource.IsAutoscaler(config) {
		return nil
	}
	for _, leader := range resource.ReferencedLeaders(source, config) {
		target := world.Source(leader)
		if target == nil {
			continue
		}
		if named := decide.Bind(world, target).Policy; named != nil {
			if policy := world.PropagationPolicy(named.Namespace, named.Name); policy != nil && policy.SchedulingMode == corev1alpha1.SchedulingModeDivide {
				return []string{fmt.Sprintf("%s is divided among members, and this autoscaler's bounds apply to each of them, not to the total.", leader.Name)}
			}
		}
	}
	return nil
}
