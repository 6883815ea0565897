package resource

import (
	"cmp"
	"strings"

	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
)

// ReferencedLeaders are the objects that a source names and follows to members: a role
// binding's ServiceAccounts, a webhook's or an EndpointSlice's Service, an autoscaler's target, and
// the CronJob that a Job was made from.
func ReferencedLeaders(source *unstructured.Unstructured, config *corev1alpha1.FederatedTypeConfig) []Ref {
	ref := RefOf(source)
	if IsAutoscaler(config) {
		target := ObjectAt(source.Object, strings.Split(config.Annotations[corev1alpha1.ScaleTargetRefPathAnnotation], ".")...)
		kind := schema.FromAPIVersionAndKind(StringAt(target, "apiVersion"), StringAt(target, "kind")).GroupKind()
		return []Ref{{kind, ref.Namespace, StringAt(target, "name")}}
	}

	var services []map[string]any
	switch ref.GroupKind {
	case RoleBindingKind, ClusterRoleBindingKind:
		return ServiceAccountSubjects(source)
	case JobKind:
		if owner := metav1.GetControllerOfNoCopy(source); owner != nil && owner.Kind == CronJobKind.Kind {
			return []Ref{{CronJobKind, ref.Namespace, owner.Name}}
		}
	case EndpointSliceKind:
		if name := source.GetLabels()[discoveryv1.LabelServiceName]; name != "" {
			return []Ref{{ServiceKind, ref.Namespace, name}}
		}
	case MutatingWebhookKind, ValidatingWebhookKind:
		for _, webhook := range ListAt(source.Object, "webhooks") {
			services = append(services, ObjectAt(webhook, "clientConfig", "service"))
		}
	case APIServiceKind:
		services = append(services, ObjectAt(source.Object, "spec", "service"))
	case CRDKind:
		services = append(services, ObjectAt(source.Object, "spec", "conversion", "webhook", "clientConfig", "service"))
	}
	var leaders []Ref
	for _, service := range services {
		if service != nil {
			leaders = append(leaders, Ref{ServiceKind, StringAt(service, "namespace"), StringAt(service, "name")})
		}
	}
	return leaders
}

// IsPrerequisite reports whether the objects that name this leader, such as a role binding or a
// webhook configuration, should reach a member before the workloads of the leader's namespace.
func IsPrerequisite(leader Ref) bool {
	return leader.GroupKind == ServiceAccountKind || leader.GroupKind == ServiceKind
}

// ServiceAccountSubjects returns the ServiceAccounts that a RoleBinding or ClusterRoleBinding names.
func ServiceAccountSubjects(source *unstructured.Unstructured) []Ref {
	if kind := source.GroupVersionKind().GroupKind(); kind != RoleBindingKind && kind != ClusterRoleBindingKind {
		return nil
	}
	var accounts []Ref
	for _, subject := range ListAt(source.Object, "subjects") {
		if subject["kind"] == ServiceAccountKind.Kind {
			accounts = append(accounts, Ref{ServiceAccountKind, cmp.Or(StringAt(subject, "namespace"), source.GetNamespace()), StringAt(subject, "name")})
		}
	}
	return accounts
}

// IsAutoscaler reports whether a kind scales another object.
func IsAutoscaler(config *corev1alpha1.FederatedTypeConfig) bool {
	return config.Annotations[corev1alpha1.ScaleTargetRefPathAnnotation] != ""
}
