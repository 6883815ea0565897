package decide

import (
	"cmp"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
)

// Anchors are the objects that a source names and goes along with: a role
// binding's ServiceAccounts, a webhook's Service, an autoscaler's target, and
// the CronJob that a Job was made from.
func Anchors(source *unstructured.Unstructured, config *corev1alpha1.FederatedTypeConfig) []Ref {
	ref := RefOf(source)
	if IsAutoscaler(config) {
		target := objectAt(source.Object, strings.Split(config.Annotations[corev1alpha1.ScaleTargetRefPathAnnotation], ".")...)
		kind := schema.FromAPIVersionAndKind(stringAt(target, "apiVersion"), stringAt(target, "kind")).GroupKind()
		return []Ref{{kind, ref.Namespace, stringAt(target, "name")}}
	}

	var services []map[string]any
	switch ref.GroupKind {
	case roleBindingKind, clusterRoleBindingKind:
		return subjects(source)
	case jobKind:
		if owner := metav1.GetControllerOfNoCopy(source); owner != nil && owner.Kind == cronJobKind.Kind {
			return []Ref{{cronJobKind, ref.Namespace, owner.Name}}
		}
	case mutatingWebhookKind, validatingWebhookKind:
		for _, webhook := range listAt(source.Object, "webhooks") {
			services = append(services, objectAt(webhook, "clientConfig", "service"))
		}
	case apiServiceKind:
		services = append(services, objectAt(source.Object, "spec", "service"))
	case CRDKind:
		services = append(services, objectAt(source.Object, "spec", "conversion", "webhook", "clientConfig", "service"))
	}
	var anchors []Ref
	for _, service := range services {
		if service != nil {
			anchors = append(anchors, Ref{ServiceKind, stringAt(service, "namespace"), stringAt(service, "name")})
		}
	}
	return anchors
}

// Groundwork reports whether an anchored object should reach a member before the workloads of its anchor's namespace.
func Groundwork(anchor Ref) bool {
	return anchor.GroupKind == serviceAccountKind || anchor.GroupKind == ServiceKind
}

func subjects(source *unstructured.Unstructured) []Ref {
	if kind := source.GroupVersionKind().GroupKind(); kind != roleBindingKind && kind != clusterRoleBindingKind {
		return nil
	}
	var accounts []Ref
	for _, subject := range listAt(source.Object, "subjects") {
		if subject["kind"] == serviceAccountKind.Kind {
			accounts = append(accounts, Ref{serviceAccountKind, cmp.Or(stringAt(subject, "namespace"), source.GetNamespace()), stringAt(subject, "name")})
		}
	}
	return accounts
}

// IsAutoscaler reports whether a kind scales another object.
func IsAutoscaler(config *corev1alpha1.FederatedTypeConfig) bool {
	return config.Annotations[corev1alpha1.ScaleTargetRefPathAnnotation] != ""
}

// CentralizedUnsupported is what a centralised autoscaler is told.
const CentralizedUnsupported = "Centralised autoscaling is not supported, so this autoscaler stays on the hub. Remove label " +
	corev1alpha1.HPAModeLabel + " to run it in each member."

// Centralized reports whether an autoscaler asks to scale on the hub, which has no pod metrics.
func Centralized(source *unstructured.Unstructured, config *corev1alpha1.FederatedTypeConfig) bool {
	return IsAutoscaler(config) && source.GetLabels()[corev1alpha1.HPAModeLabel] == corev1alpha1.HPAModeCentralized
}

// autoscaled reports whether this object's autoscaler goes to members, so that its replicas are theirs to set.
func (f *federation) autoscaled() bool {
	if f.config.Spec.PathDefinition.ReplicasSpec == "" {
		return false
	}
	for _, ref := range f.world.Attached(f.ref) {
		config, source := f.world.Type(ref.GroupKind), f.world.Source(ref)
		if config == nil || source == nil || source.GetDeletionTimestamp() != nil || !IsAutoscaler(config) || Centralized(source, config) {
			continue
		}
		if f.leads && MayFollow(source) || Bind(f.world, source).Via != "" {
			return true
		}
	}
	return false
}
