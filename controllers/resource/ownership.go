package resource

import (
	"slices"
	"strings"

	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	networkingv1alpha1 "github.com/flotilla-sh/flotilla/api/networking/v1alpha1"
)

// FieldManager is the name under which the hub writes, to itself and to members.
const FieldManager = "flotilla"

// ByProduct reports whether objects of a kind only report on other objects, so that deleting them loses nothing.
func ByProduct(kind schema.GroupKind) bool {
	switch kind.String() {
	case "Event", "Event.events.k8s.io", "Endpoints", "Lease.coordination.k8s.io":
		return true
	}
	return strings.HasSuffix(kind.Group, "metrics.k8s.io")
}

// Provided reports whether Kubernetes, a distribution, a mesh or the hub's own networking has
// put an object in a member's namespace unasked, so that deleting the namespace loses nobody's work.
func Provided(ref Ref, object, namespace metav1.Object) bool {
	labels, annotations := object.GetLabels(), object.GetAnnotations()
	// Elsewhere "builder" and "deployer" are names like any other.
	openShift := namespace.GetAnnotations()["openshift.io/sa.scc.uid-range"] != ""
	if Builtin(ref, object) || slices.Contains(providedAnywhere[ref.GroupKind], ref.Name) || (openShift && slices.Contains(providedByOpenShift[ref.GroupKind], ref.Name)) {
		return true
	}
	switch ref.GroupKind {
	case ConfigMapKind:
		// Istio's root certificate can be given another name, but keeps this label.
		return labels[trustBundleLabel] != "" || labels["istio.io/config"] == "true"
	case RoleBindingKind, NetworkPolicyKind, networkAttachmentKind:
		// OpenShift Service Mesh copies these into each namespace of a mesh.
		return labels["maistra.io/member-of"] != ""
	case SecretKind:
		// A ServiceAccount's tokens and pull secrets go with it, and it counts for itself.
		return annotations["kubernetes.io/service-account.name"] != "" || annotations["openshift.io/internal-registry-auth-token.service-account"] != "" || labels[trustBundleLabel] != ""
	case ServiceImportKind:
		return labels[networkingv1alpha1.GeneratedImportLabel] != ""
	case EndpointSliceKind:
		return GeneratedSlice(object)
	case schema.GroupKind{Group: "operators.coreos.com", Kind: "ClusterServiceVersion"}:
		return labels["olm.copiedFrom"] != ""
	}
	return false
}

// GeneratedSlice reports whether Kubernetes or the hub's networking made an EndpointSlice, as they do in each member.
func GeneratedSlice(slice metav1.Object) bool {
	manager := slice.GetLabels()[discoveryv1.LabelManagedBy]
	return strings.HasSuffix(manager, "-controller.k8s.io") || manager == networkingv1alpha1.EndpointSliceDispatchController
}

// trustBundleLabel is on the CA bundles that trust-manager writes to every namespace.
const trustBundleLabel = "trust.cert-manager.io/bundle"

var (
	networkAttachmentKind = schema.GroupKind{Group: "k8s.cni.cncf.io", Kind: "NetworkAttachmentDefinition"}

	providedAnywhere = map[schema.GroupKind][]string{
		ConfigMapKind: {"istio-ca-root-cert", "istio-ca-crl", "openshift-service-ca.crt"},
		// Under Multus, a mesh's network plugin needs one of these in each namespace.
		networkAttachmentKind: {"istio-cni", "kuma-cni", "linkerd-cni"},
	}

	providedByOpenShift = map[schema.GroupKind][]string{
		ConfigMapKind:      {"odh-trusted-ca-bundle", "odh-kserve-custom-ca-bundle"},
		ServiceAccountKind: {"builder", "deployer", "pipeline"},
		RoleBindingKind:    {"system:image-pullers", "system:image-builders", "system:deployers", "openshift-pipelines-edit", "pipelines-scc-rolebinding"},
	}
)

const (
	// ClaimOfCopyAnnotation on a volume claim in a member has the ID of the hub whose copy made it.
	ClaimOfCopyAnnotation = "flotilla.sh/claim-of-copy"
	// KeptAnnotation on a member that has been unjoined with its copies lists what stays in it, one object a line.
	KeptAnnotation = "flotilla.sh/kept"
)

// HelmHookAnnotation is on the objects that Helm makes around a release's installation, upgrade, test or deletion.
const HelmHookAnnotation = "helm.sh/hook"

// Helm names the release on every object that it installs, hooks aside.
const (
	HelmReleaseNameAnnotation      = "meta.helm.sh/release-name"
	HelmReleaseNamespaceAnnotation = "meta.helm.sh/release-namespace"
)

// ProblemLabel marks a Warning event that is kept for as long as the hub cannot
// read or write the event's object, and so cannot report that in its status.
const ProblemLabel = "flotilla.sh/problem"

// ManagedBy reports whether an object in a member was written by the hub with this ID.
// Other hubs and other federation tools use the same labels, so no label is proof.
func ManagedBy(object metav1.Object, hubID string) bool {
	return hubID != "" && object.GetAnnotations()[corev1alpha1.HubIDAnnotation] == hubID
}

// Inherited reports whether an object in a member has the hub's labels and annotations only because a controller there
// copied them from a copy. It needs the object's managed fields to tell that of one without an owner.
func Inherited(object metav1.Object) bool {
	if len(object.GetManagedFields()) == 0 {
		return len(object.GetOwnerReferences()) > 0
	}
	return !WrittenByHub(object)
}

// WrittenByHub reports whether an object's managed fields show that some hub has written to it.
func WrittenByHub(object metav1.Object) bool {
	return slices.ContainsFunc(object.GetManagedFields(), func(writer metav1.ManagedFieldsEntry) bool { return writer.Manager == FieldManager })
}
