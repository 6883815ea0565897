package decide

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// localKinds are those that each cluster makes for itself.
var localKinds = []schema.GroupKind{
	{Kind: "Event"}, {Group: "events.k8s.io", Kind: "Event"}, resource.EndpointsKind, {Group: "coordination.k8s.io", Kind: "Lease"},
	{Group: "apps", Kind: "ControllerRevision"}, resource.ServiceImportKind, resource.NamespaceKind,
}

const helmRecordType = "helm.sh/release.v1"

// hubSecretTypes hold credentials for the hub or for members, or Helm's records.
var hubSecretTypes = []string{string(corev1.SecretTypeServiceAccountToken), string(corev1.SecretTypeBootstrapToken), "cluster.x-k8s.io/secret", helmRecordType}

// inheritsBinding reports whether an object without a label of its own takes its namespace's policy or Placement.
func inheritsBinding(world HubState, source *unstructured.Unstructured) bool {
	return whyNotInherited(world, source) == ""
}

// whyNotInherited is a clause that says why an object does not take its namespace's binding, or "" if it does.
func whyNotInherited(world HubState, source *unstructured.Unstructured) string {
	switch ref := resource.RefOf(source); {
	case ref.GroupKind == resource.EndpointsKind:
		return "each member keeps its own Endpoints"
	case slices.Contains(localKinds, ref.GroupKind):
		return "each member makes its own objects of this kind"
	case !kindInheritsBinding(ref.GroupKind):
		return "objects of this kind are acted on in the hub"
	case membersHaveOwn(source):
		return "every cluster has its own"
	case ref.GroupKind == resource.EndpointSliceKind && resource.GeneratedSlice(source):
		return "its managed-by label names a controller that makes each member's own"
	case hubSecret(source):
		return "Secrets like it hold credentials for the hub or for a member"
	case recreatedByOwner(world, source):
		return "its controller, " + metav1.GetControllerOfNoCopy(source).Kind + " " + metav1.GetControllerOfNoCopy(source).Name + ", is expected to make it again in each member"
	}
	return ""
}

// LeftBehind says why an object does not go where the rest of its namespace does, and the way out.
// It is "" for one that is bound, has opted out, or is only ever meant for the hub.
func LeftBehind(world HubState, source *unstructured.Unstructured) string {
	ref, namespace := resource.RefOf(source), world.Namespace(source.GetNamespace())
	if !placedAsWhole(namespace) && !bindsReleases(namespace) {
		return ""
	}
	meantForHub := resource.HubGroup(ref.Group) || ref.Kind == "Event" || (hubSecret(source) && resource.StringAt(source.Object, "type") == helmRecordType)
	isHubsService := ref.GroupKind == resource.ServiceKind && resource.Builtin(ref, source)
	if meantForHub || isHubsService || resource.KeptOnHub(source) || Bind(world, source).Via != "" {
		return ""
	}
	why, wayOut := whyNotInherited(world, source), "To send it all the same, give it label "+corev1alpha1.PropagationPolicyNameLabel+"."
	switch {
	case bindsReleases(namespace) && why != "":
		return "" // Such as a join token, which belongs in kube-system.
	case bindsReleases(namespace):
		why = "its default policy binds only the objects of Helm releases that are installed in it, and what those use"
	case ref.GroupKind == resource.EndpointsKind:
		wayOut = "Write the addresses as an EndpointSlice, which goes along."
	case world.Type(ref.GroupKind) == nil || membersHaveOwn(source):
		wayOut = "If the members need it, create it there."
	}
	return fmt.Sprintf("%s %s stays on the hub although namespace %s is bound: %s. %s", ref.Kind, ref.Name, namespace.Name, why, wayOut)
}

// membersHaveOwn is resource.Builtin but for the default ServiceAccount. The hub makes none, so one there holds a user's settings.
func membersHaveOwn(source *unstructured.Unstructured) bool {
	ref := resource.RefOf(source)
	return resource.Builtin(ref, source) && !resource.IsDefaultAccount(ref)
}

func kindInheritsBinding(kind schema.GroupKind) bool {
	clusterAPI := strings.HasSuffix("."+kind.Group, ".cluster.x-k8s.io")
	return !clusterAPI && !resource.HubGroup(kind.Group) && !slices.Contains(localKinds, kind)
}

func hubSecret(source *unstructured.Unstructured) bool {
	if source.GroupVersionKind().GroupKind() != resource.SecretKind {
		return false
	}
	return slices.Contains(hubSecretTypes, resource.StringAt(source.Object, "type")) || source.GetLabels()["cluster.x-k8s.io/cluster-name"] != ""
}

// recreatedByOwner reports whether the object's controller goes to members too, and makes it again there.
func recreatedByOwner(world HubState, source *unstructured.Unstructured) bool {
	owner := metav1.GetControllerOfNoCopy(source)
	if owner == nil {
		return false
	}
	kind := schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).GroupKind()
	config := world.Type(kind)
	switch {
	case config == nil, kind == resource.ServiceKind && source.GroupVersionKind().GroupKind() == resource.EndpointSliceKind:
		// Kubernetes makes again only the slices that GeneratedSlice knows.
		return false
	case config.IsNamespaced():
		parent := world.Source(resource.Ref{GroupKind: kind, Namespace: source.GetNamespace(), Name: owner.Name})
		return (parent == nil || !resource.KeptOnHub(parent)) && (kindInheritsBinding(kind) || kind == resource.ServiceImportKind)
	default:
		return world.Federated(resource.Ref{GroupKind: kind, Name: owner.Name}) != nil
	}
}
