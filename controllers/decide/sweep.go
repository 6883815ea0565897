package decide

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	infrastructurev1alpha1 "github.com/flotilla-sh/flotilla/api/infrastructure/v1alpha1"
	networkingv1alpha1 "github.com/flotilla-sh/flotilla/api/networking/v1alpha1"
	schedulingv1alpha1 "github.com/flotilla-sh/flotilla/api/scheduling/v1alpha1"
)

// HubGroup reports whether an API is one that the hub itself acts on.
func HubGroup(group string) bool {
	return slices.Contains([]string{corev1alpha1.GroupName, infrastructurev1alpha1.GroupName, networkingv1alpha1.GroupName, schedulingv1alpha1.GroupName}, group)
}

// Each cluster makes these for itself.
var localKinds = []schema.GroupKind{
	{Kind: "Event"}, {Group: "events.k8s.io", Kind: "Event"}, {Kind: "Endpoints"},
	{Group: "coordination.k8s.io", Kind: "Lease"}, {Group: "discovery.k8s.io", Kind: "EndpointSlice"},
	{Group: "apps", Kind: "ControllerRevision"}, serviceImportKind, NamespaceKind,
}

// These Secrets are credentials for the hub or for members, or Helm's records.
var hubSecretTypes = []string{
	"kubernetes.io/service-account-token", "bootstrap.kubernetes.io/token", "cluster.x-k8s.io/secret", "helm.sh/release.v1",
}

// ReservedNamespace reports whether nothing can bind a namespace as a whole.
func ReservedNamespace(name string) bool {
	return strings.HasPrefix(name, "kube-") || name == "kcp-system" || name == corev1alpha1.SystemNamespace
}

// sweepable reports whether an object may go to members without a label of its own.
func sweepable(world Hub, source *unstructured.Unstructured) bool {
	ref := RefOf(source)
	return sweepableKind(ref.GroupKind) && !Builtin(ref, source) && !hubSecret(source) && !recreatedByOwner(world, source)
}

func sweepableKind(kind schema.GroupKind) bool {
	clusterAPI := strings.HasSuffix("."+kind.Group, ".cluster.x-k8s.io")
	return !clusterAPI && !HubGroup(kind.Group) && !slices.Contains(localKinds, kind)
}

// Builtin reports whether Kubernetes or the hub made an object, so that every cluster has its own.
func Builtin(ref Ref, object metav1.Object) bool {
	labels := object.GetLabels()
	if labels["kubernetes.io/bootstrapping"] != "" || labels["kube-aggregator.kubernetes.io/automanaged"] != "" {
		return true
	}
	switch ref.GroupKind {
	case configMapKind:
		return ref.Name == "kube-root-ca.crt"
	case serviceAccountKind:
		return ref.Name == "default"
	case ServiceKind:
		return ref.Key() == "default/kubernetes"
	case clusterRoleKind, clusterRoleBindingKind:
		return strings.HasPrefix(ref.Name, "flotilla:")
	case CRDKind:
		_, group, _ := strings.Cut(ref.Name, ".")
		return HubGroup(group) || group == serviceImportKind.Group
	}
	return false
}

func hubSecret(source *unstructured.Unstructured) bool {
	if source.GroupVersionKind().GroupKind() != secretKind {
		return false
	}
	secretType, _, _ := unstructured.NestedString(source.Object, "type")
	return slices.Contains(hubSecretTypes, secretType) || source.GetLabels()["cluster.x-k8s.io/cluster-name"] != ""
}

// recreatedByOwner reports whether the object's controller goes to members too, and makes it again there.
func recreatedByOwner(world Hub, source *unstructured.Unstructured) bool {
	owner := metav1.GetControllerOfNoCopy(source)
	if owner == nil {
		return false
	}
	kind := schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).GroupKind()
	config := world.Type(kind)
	switch {
	case config == nil:
		return false
	case config.IsNamespaced():
		stays := world.Source(Ref{kind, source.GetNamespace(), owner.Name})
		return (stays == nil || !KeptOnHub(stays)) && (sweepableKind(kind) || kind == serviceImportKind)
	default:
		return world.Federated(Ref{kind, "", owner.Name}) != nil
	}
}
