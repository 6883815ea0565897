package resource

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	infrastructurev1alpha1 "github.com/flotilla-sh/flotilla/api/infrastructure/v1alpha1"
	networkingv1alpha1 "github.com/flotilla-sh/flotilla/api/networking/v1alpha1"
	schedulingv1alpha1 "github.com/flotilla-sh/flotilla/api/scheduling/v1alpha1"
)

// The kinds that have rules of their own.
var (
	NamespaceKind = schema.GroupKind{Kind: "Namespace"}
	CRDKind       = schema.GroupKind{Group: "apiextensions.k8s.io", Kind: "CustomResourceDefinition"}
	ServiceKind   = schema.GroupKind{Kind: "Service"}

	ConfigMapKind          = schema.GroupKind{Kind: "ConfigMap"}
	SecretKind             = schema.GroupKind{Kind: "Secret"}
	PVCKind                = schema.GroupKind{Kind: "PersistentVolumeClaim"}
	PVKind                 = schema.GroupKind{Kind: "PersistentVolume"}
	ServiceAccountKind     = schema.GroupKind{Kind: "ServiceAccount"}
	PodKind                = schema.GroupKind{Kind: "Pod"}
	DaemonSetKind          = schema.GroupKind{Group: "apps", Kind: "DaemonSet"}
	JobKind                = schema.GroupKind{Group: "batch", Kind: "Job"}
	CronJobKind            = schema.GroupKind{Group: "batch", Kind: "CronJob"}
	IngressKind            = schema.GroupKind{Group: "networking.k8s.io", Kind: "Ingress"}
	AutoscalerKind         = schema.GroupKind{Group: "autoscaling", Kind: "HorizontalPodAutoscaler"}
	BudgetKind             = schema.GroupKind{Group: "policy", Kind: "PodDisruptionBudget"}
	RoleKind               = schema.GroupKind{Group: "rbac.authorization.k8s.io", Kind: "Role"}
	RoleBindingKind        = schema.GroupKind{Group: "rbac.authorization.k8s.io", Kind: "RoleBinding"}
	ClusterRoleKind        = schema.GroupKind{Group: "rbac.authorization.k8s.io", Kind: "ClusterRole"}
	ClusterRoleBindingKind = schema.GroupKind{Group: "rbac.authorization.k8s.io", Kind: "ClusterRoleBinding"}
	MutatingWebhookKind    = schema.GroupKind{Group: "admissionregistration.k8s.io", Kind: "MutatingWebhookConfiguration"}
	ValidatingWebhookKind  = schema.GroupKind{Group: "admissionregistration.k8s.io", Kind: "ValidatingWebhookConfiguration"}
	APIServiceKind         = schema.GroupKind{Group: "apiregistration.k8s.io", Kind: "APIService"}
	EndpointsKind          = schema.GroupKind{Kind: "Endpoints"}
	EndpointSliceKind      = schema.GroupKind{Group: "discovery.k8s.io", Kind: "EndpointSlice"}
	NetworkPolicyKind      = schema.GroupKind{Group: "networking.k8s.io", Kind: "NetworkPolicy"}
	ServiceImportKind      = schema.GroupKind{Group: "multicluster.x-k8s.io", Kind: "ServiceImport"}
)

// HubGroup reports whether an API is one that the hub itself acts on.
func HubGroup(group string) bool {
	return slices.Contains([]string{corev1alpha1.GroupName, fleetv1alpha1.GroupName, infrastructurev1alpha1.GroupName, networkingv1alpha1.GroupName, schedulingv1alpha1.GroupName}, group)
}

// ReservedNamespace reports whether a namespace is a system one, which is never placed as a whole.
func ReservedNamespace(name string) bool {
	return strings.HasPrefix(name, "kube-") || name == "kcp-system" || name == corev1alpha1.SystemNamespace
}

// TakesDefaultPolicies reports whether the labels that name a namespace's default policies have any effect on it.
func TakesDefaultPolicies(name string) bool {
	return !ReservedNamespace(name) || name == metav1.NamespaceSystem
}

// DefaultAccount is the ServiceAccount that every cluster makes in each namespace.
func DefaultAccount(namespace string) Ref { return Ref{ServiceAccountKind, namespace, "default"} }

// IsDefaultAccount reports whether an object is its namespace's DefaultAccount.
func IsDefaultAccount(ref Ref) bool { return ref == DefaultAccount(ref.Namespace) }

// Builtin reports whether Kubernetes or the hub made an object, so that every cluster has its own.
func Builtin(ref Ref, object metav1.Object) bool {
	labels := object.GetLabels()
	if labels["kubernetes.io/bootstrapping"] != "" || labels["kube-aggregator.kubernetes.io/automanaged"] != "" {
		return true
	}
	switch ref.GroupKind {
	case ConfigMapKind:
		return ref.Name == "kube-root-ca.crt"
	case ServiceAccountKind:
		return IsDefaultAccount(ref)
	case ServiceKind:
		return ref.Key() == "default/kubernetes"
	case ClusterRoleKind, ClusterRoleBindingKind:
		return strings.HasPrefix(ref.Name, "flotilla:")
	case CRDKind:
		_, group, _ := strings.Cut(ref.Name, ".")
		return HubGroup(group) || group == ServiceImportKind.Group
	}
	return false
}

// MayHaveCRD is false for a kind whose group has no dot, which that of a CRD always has.
func MayHaveCRD(kind schema.GroupKind) bool { return strings.Contains(kind.Group, ".") }

// IsCustom reports whether a kind is of a group that is not Kubernetes' own.
func IsCustom(kind schema.GroupKind) bool {
	return MayHaveCRD(kind) && !strings.HasSuffix(kind.Group, ".k8s.io")
}

// KeptOnHub reports whether a source is never propagated, whatever binds it.
func KeptOnHub(source *unstructured.Unstructured) bool {
	if source.GroupVersionKind().GroupKind() == NamespaceKind {
		switch source.GetName() {
		case "default", "kube-system", "kube-public", corev1alpha1.SystemNamespace:
			return true
		}
	}
	return source.GetNamespace() == corev1alpha1.SystemNamespace || corev1alpha1.AnnotationMayBeTrue(source.GetAnnotations(), corev1alpha1.NoFederatedResourceAnnotation)
}

// RunsOnce reports whether an object must not be made again once it has finished.
func RunsOnce(object *unstructured.Unstructured) bool {
	kind := object.GroupVersionKind().GroupKind()
	return kind == JobKind || kind == PodKind
}

// Started reports whether a Job's status shows that it has begun to run. Suspending a Job may clear its start time, but not its counts.
func Started(object *unstructured.Unstructured) bool {
	counted := CountAt(object, "status.active")+CountAt(object, "status.succeeded")+CountAt(object, "status.failed") > 0
	return object.GroupVersionKind().GroupKind() == JobKind && (counted || ValueAt(object.Object, "status", "startTime") != nil)
}

// Suspended reports whether a Job or a CronJob is told to start nothing.
func Suspended(object *unstructured.Unstructured) bool {
	return ValueAt(object.Object, "spec", "suspend") == true
}

// Finished reports whether a Job or a Pod has run to its end.
func Finished(object *unstructured.Unstructured) bool {
	switch object.GroupVersionKind().GroupKind() {
	case PodKind:
		phase := StringAt(object.Object, "status", "phase")
		return phase == "Succeeded" || phase == "Failed"
	case JobKind:
		return slices.ContainsFunc(ListAt(object.Object, "status", "conditions"), func(c map[string]any) bool {
			return (c["type"] == "Complete" || c["type"] == "Failed") && c["status"] == "True"
		})
	}
	return false
}
